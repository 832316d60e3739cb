"""Check that the storage fits the volumes of block device mappings.

Nova creates those volumes without a scheduler hint, so a plan cannot place
them. The check only proves that no placement exists.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from heat_sched_plugins.model.cloud import VOLUME_GB, Cloud, Kind
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.model.problem import Problem, Status
from heat_sched_plugins.model.request import Member, Request
from heat_sched_plugins.planning import matching, planner

#: In seconds. If it expires, the volumes are assumed to fit.
_TIME_LIMIT = 2.0


def find_storage_shortage(
    new_members: Sequence[Member], cloud: Cloud
) -> str | None:
    """Return why the new members' volumes do not fit, or None.

    :param cloud: if it has no volume backend, its storage is unknown.
    """
    servers = [
        member
        for member in new_members
        if member.kind is Kind.SERVER and member.new_volumes
    ]
    pools = tuple(host for host in cloud.hosts if host.kind is Kind.VOLUME)
    if not (servers and pools):
        return None
    volumes = {volume.path: volume for volume in iter_volumes(new_members)}
    request = Request(volumes)
    storage = dataclasses.replace(cloud, hosts=pools)
    if _fits_greedily(matching.build_problem(request, storage)):
        return None
    result = planner.plan(request, storage, time_limit=_TIME_LIMIT).result
    if result.status is not Status.INFEASIBLE:
        return None
    sizes = [
        volume.size for server in servers for volume in server.new_volumes
    ]
    return (
        f'The volume storage is insufficient for the '
        f'{format_count(len(sizes), "volume")} ({sum(sizes)} GiB) in the '
        f'block device mappings of {format_names([s.path for s in servers])}. '
        f'{result.reason}'
    )


def iter_volumes(members: Iterable[Member]) -> Iterator[Member]:
    """Yield the volumes, and one for each that Nova creates for a server."""
    for member in members:
        if member.kind is Kind.VOLUME:
            yield member
            continue
        for number, volume in enumerate(member.new_volumes, 1):
            yield Member(
                f'volume {number} of {member.path}',
                Kind.VOLUME,
                size=volume.size,
                volume_specs=volume.specs,
            )


def _fits_greedily(problem: Problem) -> bool:
    """Put each volume, the largest first, on its emptiest eligible pool."""
    free = collections.Counter(
        {
            pool.name: pool.inventory[VOLUME_GB].free
            for pool in problem.cloud.hosts
        }
    )
    volumes = problem.request.members.values()
    for volume in sorted(volumes, key=lambda volume: -volume.size):
        pools = sorted(problem.shapes[volume.path].hosts)
        pool = max(pools, key=free.__getitem__, default='')
        free[pool] -= volume.size
        if free[pool] < 0:
            return False
    return True
