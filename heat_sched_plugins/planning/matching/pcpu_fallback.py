"""Let one pinned server use either a host's PCPU or another host's VCPU.

A shape has one demand for all its hosts. So each of the two classes gets a
synthetic counterpart, which has the real inventory on the hosts that pin CPUs
of that class, and is never exhausted on the others.
"""

import dataclasses

from heat_sched_plugins.model.cloud import Cloud, Host, Inventory, Kind
from heat_sched_plugins.model.problem import Problem, Shape
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.model.scheduler_rules import ASSUMED_RULES
from heat_sched_plugins.planning.matching.problem_builder import build_problem
from heat_sched_plugins.planning.matching.resource_requests import (
    has_dedicated_cpus,
)

_SYNTHETIC_CLASSES = {
    'PCPU': 'PCPU on hosts with PCPU',
    'VCPU': 'VCPU on hosts without PCPU',
}


def add_pcpu_fallback(problem: Problem, cloud: Cloud) -> Problem | None:
    """Add the hosts of Nova's fallback query to the new pinned servers.

    :param cloud: the cloud from which ``problem`` was built.
    :returns: None if no server gains a host.
    """
    if not (fallbacks := _match_fallback_hosts(problem, cloud)):
        return None
    new_shapes = {
        key: _extend_shape(*key)
        for key in {(s, fallbacks.get(p)) for p, s in problem.shapes.items()}
    }
    shapes = {
        path: new_shapes[shape, fallbacks.get(path)]
        for path, shape in problem.shapes.items()
    }
    inexhaustible = {
        name: Inventory(sum(s.demand.get(name, 0) for s in shapes.values()))
        for name in _SYNTHETIC_CLASSES.values()
    }

    def extend_host(host: Host) -> Host:
        name = 'PCPU' if 'PCPU' in host.inventory else 'VCPU'
        if host.kind is not Kind.SERVER or name not in host.inventory:
            return host
        inventory = {**host.inventory, **inexhaustible}
        inventory[_SYNTHETIC_CLASSES[name]] = host.inventory[name]
        return dataclasses.replace(host, inventory=inventory)

    hosts = tuple(map(extend_host, problem.cloud.hosts))
    return dataclasses.replace(
        problem,
        cloud=dataclasses.replace(problem.cloud, hosts=hosts),
        shapes=shapes,
        limit_classes=problem.limit_classes.union(inexhaustible),
    )


def _match_fallback_hosts(problem: Problem, cloud: Cloud) -> dict[str, Shape]:
    """Return, by path, the shape of a pinned server on hosts without PCPU."""
    pinned = [
        member
        for path, member in problem.request.members.items()
        if 'PCPU' in problem.shapes[path].demand
        and member.host is None
        and has_dedicated_cpus(member)
    ]
    rules = cloud.rules or ASSUMED_RULES
    if not pinned or rules.disable_fallback_pcpu_query:
        return {}
    pcpu_hosts = frozenset(
        h.name for h in cloud.hosts if 'PCPU' in h.inventory
    )
    members = {
        member.path: dataclasses.replace(
            member, avoid_hosts=member.avoid_hosts | pcpu_hosts
        )
        for member in pinned
    }
    request = Request(members, {}, project=problem.request.project)
    shapes = build_problem(request, cloud).shapes
    return {path: shape for path, shape in shapes.items() if shape.hosts}


def _extend_shape(shape: Shape, fallback: Shape | None) -> Shape:
    demand = dict(shape.demand)
    for name, synthetic_name in _SYNTHETIC_CLASSES.items():
        if name in demand:
            demand[synthetic_name] = demand[name]
    if not fallback:
        return dataclasses.replace(shape, demand=demand)
    del demand['PCPU']
    demand[_SYNTHETIC_CLASSES['VCPU']] = fallback.demand.get('VCPU', 0)
    return dataclasses.replace(
        shape, demand=demand, hosts=shape.hosts | fallback.hosts
    )
