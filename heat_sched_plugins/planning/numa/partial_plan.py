"""Keep the part of a plan that fits, so that a backend places the rest."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from heat_sched_plugins.model.cloud import Host, Kind
from heat_sched_plugins.model.numa import Hardware
from heat_sched_plugins.model.numa_fit import fit_guest
from heat_sched_plugins.model.numa_order import GuestClass, find_create_order
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.planning.numa.limits import get_new_guests


def select_evicted(
    hardware: Hardware, guests: Mapping[str, GuestClass], kept_count: int
) -> list[str]:
    """Return the paths without which the other guests have an order.

    :param guests: by path, those that should stay first.
    :param kept_count: the number of leading guests that are known to fit.
    """
    kept = list(guests.values())[:kept_count]
    evicted: dict[str, GuestClass] = {}
    for path, guest_class in list(guests.items())[kept_count:]:
        if guest_class not in evicted.values() and find_create_order(
            hardware, [*kept, guest_class]
        ):
            kept.append(guest_class)
        else:
            evicted[path] = guest_class
    return list(evicted)


def fix_members(problem: Problem, placements: Mapping[str, str]) -> Problem:
    """Return the problem in which the members in ``placements`` exist."""
    members = dict(problem.request.members)
    paths_by_host = defaultdict(list)
    for path, host_name in placements.items():
        if members[path].host is None:
            members[path] = dataclasses.replace(members[path], host=host_name)
            paths_by_host[host_name].append(path)
    guests = get_new_guests(problem)
    hosts = tuple(
        _add_members(problem, host, paths_by_host[host.name], guests)
        if host.name in paths_by_host
        else host
        for host in problem.cloud.hosts
    )
    return dataclasses.replace(
        problem,
        cloud=dataclasses.replace(problem.cloud, hosts=hosts),
        request=dataclasses.replace(problem.request, members=members),
    )


def _add_members(
    problem: Problem,
    host: Host,
    paths: Sequence[str],
    guests: Mapping[str, GuestClass],
) -> Host:
    demand: Counter[str] = Counter()
    for path in paths:
        demand.update(problem.shapes[path].demand)
    hardware = host.hardware
    if hardware:
        classes = [guests[path] for path in paths if path in guests]
        for index in find_create_order(hardware, classes) or ():
            if fit := fit_guest(hardware, classes[index].guest):
                hardware = fit.hardware
    return dataclasses.replace(
        host,
        inventory={
            name: dataclasses.replace(record, used=record.used + demand[name])
            for name, record in host.inventory.items()
        },
        server_count=host.server_count
        + len(paths) * (host.kind is Kind.SERVER),
        hardware=hardware,
    )
