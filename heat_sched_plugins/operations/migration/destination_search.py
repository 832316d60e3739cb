"""Select the servers to migrate, and their hosts, with the built-in solver."""

import collections
import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from heat_sched_plugins import checker, exception
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import ZONE, Cloud, Host
from heat_sched_plugins.model.problem import Problem, Status
from heat_sched_plugins.model.request import Group, Policy
from heat_sched_plugins.operations.migration.problem import MigrationProblem
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.numa.search import solve_with_hardware
from heat_sched_plugins.planning.solver.joint import JointSolver

# One migration fewer outweighs everything but the minimized policies, and a
# relaxed hard policy outweighs the soft ones.
_SAME_HOST_WEIGHT = 1_000_000
_RELAXED_POLICY_WEIGHT = 1_000
_SAME_ZONE_WEIGHT = 1


class Goal(NamedTuple):
    """What the moves must achieve. All other hard policies must hold."""

    #: The servers that must move.
    required_paths: Collection[str]
    #: The servers that may move.
    optional_paths: Collection[str]
    #: Violated hard policies that may remain violated.
    relaxed_policies: Collection[str] = ()
    #: Hard or soft policies whose shortfall outweighs any number of moves.
    minimized_policies: Collection[str] = ()


class _HostPreference(NamedTuple):
    """A soft requirement that some servers be on certain hosts."""

    name: str
    paths: tuple[str, ...]
    hosts: frozenset[str]
    weight: int


def select_destinations(
    migration_problem: MigrationProblem,
    required_paths: Collection[str],
    optional_paths: Collection[str],
    relaxed_policies: Collection[str],
    time_limit: float,
    minimized_policies: Collection[str] = (),
) -> dict[str, str]:
    """Return the destination of each server that is to migrate, by path.

    ``Goal`` describes the parameters.

    :raises SchedulingFailed: if the other hard policies cannot be satisfied.
    """
    current_hosts = migration_problem.placements
    sources = {
        path: current_hosts[path]
        for path in (*required_paths, *optional_paths)
    }
    weights = dict.fromkeys(relaxed_policies, _RELAXED_POLICY_WEIGHT) | {
        policy.path: policy.weight
        * _SAME_HOST_WEIGHT
        * (len(optional_paths) + 1)
        for policy in migration_problem.request.policies
        if policy.path in minimized_policies
    }
    problem = _build_problem(
        migration_problem, sources, optional_paths, weights, time_limit
    )
    problem = _add_preferences(problem, sources, optional_paths)
    result = solve_with_hardware(problem, JointSolver().solve)
    if result.status is not Status.PLACED:
        raise exception.SchedulingFailed(result.reason)
    placements = dict(result.placements)
    soft_cost = checker.validate_plan(problem, placements).soft_cost
    # On a large problem, the search may leave an unnecessary migration.
    for path in optional_paths:
        if placements[path] != sources[path]:
            reverted = placements | {path: sources[path]}
            with contextlib.suppress(exception.BackendFailed):
                new_cost = checker.validate_plan(problem, reverted).soft_cost
                if new_cost <= soft_cost:
                    placements, soft_cost = reverted, new_cost
    return {
        path: placements[path]
        for path, source in sources.items()
        if placements[path] != source
    }


def _build_problem(
    migration_problem: MigrationProblem,
    sources: Mapping[str, str],
    optional_paths: Collection[str],
    weights: Mapping[str, int],
    time_limit: float,
) -> Problem:
    """Return the problem in which the servers in ``sources`` are unplaced.

    :param weights: by path, the policies that become soft with that weight.
    """
    request = migration_problem.request
    members = dict(request.members)
    for path in sources:
        members[path] = dataclasses.replace(members[path], host=None)
    request = dataclasses.replace(
        request,
        members=members,
        policies=tuple(
            dataclasses.replace(policy, soft=True, weight=weights[policy.path])
            if policy.path in weights
            else policy
            for policy in request.policies
        ),
    )
    problem = matching.build_problem(
        request, migration_problem.cloud, time_limit=time_limit
    )
    shapes = dict(problem.shapes)
    demands_by_source = collections.defaultdict(list)
    for path, source in sources.items():
        shape = shapes[path]
        demands_by_source[source].append(shape.demand)
        if path in optional_paths and source not in shape.hosts:
            shapes[path] = dataclasses.replace(
                shape, hosts=shape.hosts | {source}
            )
    hosts = tuple(
        _remove_usage(host, demands_by_source[host.name])
        if host.name in demands_by_source
        else host
        for host in problem.cloud.hosts
    )
    cloud = dataclasses.replace(problem.cloud, hosts=hosts)
    return dataclasses.replace(problem, cloud=cloud, shapes=shapes)


def _remove_usage(host: Host, demands: list[Mapping[str, int]]) -> Host:
    """Return the host without the servers that have these demands."""
    inventories = {}
    for resource_class, inventory in host.inventory.items():
        freed = sum(demand.get(resource_class, 0) for demand in demands)
        # Usage is capped, so that the servers of an overloaded host may stay.
        used = max(min(inventory.used, inventory.capacity) - freed, 0)
        inventories[resource_class] = dataclasses.replace(inventory, used=used)
    return dataclasses.replace(
        host,
        inventory=inventories,
        server_count=max(host.server_count - len(demands), 0),
        # The nodes and devices of these servers are unknown, so they may stay.
        hardware=None,
    )


def _add_preferences(
    problem: Problem,
    sources: Mapping[str, str],
    optional_paths: Collection[str],
) -> Problem:
    """Add soft policies that keep servers on their hosts or in their zones."""
    groups = dict(problem.request.groups)
    matches = dict(problem.matches)
    soft_policies: list[Policy] = []
    for name, paths, hosts, weight in _iter_preferences(
        problem.cloud, sources, optional_paths
    ):
        groups[name] = Group(name, paths)
        matches[name] = hosts
        soft_policies.append(
            policies.Require(
                path=name, group=name, soft=True, weight=weight, specs={}
            )
        )
    request = dataclasses.replace(
        problem.request,
        groups=groups,
        policies=(*problem.request.policies, *soft_policies),
    )
    return dataclasses.replace(problem, request=request, matches=matches)


def _iter_preferences(
    cloud: Cloud, sources: Mapping[str, str], optional_paths: Collection[str]
) -> Iterator[_HostPreference]:
    for path in optional_paths:
        yield _HostPreference(
            f'{path} stays',
            (path,),
            frozenset([sources[path]]),
            _SAME_HOST_WEIGHT,
        )
    paths_by_zone = collections.defaultdict(list)
    for path, source in sources.items():
        paths_by_zone[cloud.get_host(source).get_domain(ZONE)].append(path)
    for zone, paths in paths_by_zone.items():
        hosts = frozenset(
            host.name for host in cloud.hosts if host.get_domain(ZONE) == zone
        )
        yield _HostPreference(
            f'zone {zone} is kept', tuple(paths), hosts, _SAME_ZONE_WEIGHT
        )
