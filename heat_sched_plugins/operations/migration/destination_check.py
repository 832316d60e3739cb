"""Have Nova's scheduler run its filters for a plan, before any move."""

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from heat_sched_plugins.db import layout_requests, published_documents
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.operations.migration.problem import (
    Method,
    MigrationProblem,
    Move,
)

#: Limits the time for which one request occupies the scheduler.
_MAX_HOSTS_PER_REQUEST = 100
#: After a rejection, this many servers are probed on every host.
_MAX_SWEPT_SERVERS = 20


class ProbeUnavailable(Exception):
    """No scheduler has answered, or it is of an older release."""


class Rejection(NamedTuple):
    """A host that one of Nova's filters rejects for a server."""

    path: str
    host: str
    filter_name: str


def find_rejections(
    problem: MigrationProblem, moves: Sequence[Move]
) -> list[Rejection]:
    """Return the rejected moves, and the hosts that a new plan must avoid.

    The result is empty if the filters accept every move.

    :raises ProbeUnavailable: if the moves cannot be checked.
    """
    rejections = _probe_moves(
        problem, ((m.path, m.destination) for m in moves)
    )
    if not rejections:
        return []
    hosts = [
        host.name
        for host in problem.cloud.hosts
        if host.kind is Kind.SERVER and not host.unavailable_reason
    ]
    paths = list(dict.fromkeys(rejection.path for rejection in rejections))
    rejections += _probe_moves(
        problem,
        (
            (path, host)
            for path in paths[:_MAX_SWEPT_SERVERS]
            for host in hosts
        ),
    )
    # A host that rejects one server is likely to reject the others.
    rejected_hosts = {rejection.host for rejection in rejections}
    labels = {problem.movable[move.path] for move in moves}
    rejections += _probe_moves(
        problem,
        (
            (path, host)
            for path, label in problem.movable.items()
            if label in labels and path not in paths[:_MAX_SWEPT_SERVERS]
            for host in rejected_hosts
        ),
    )
    return sorted(set(rejections))


def describe_rejections(rejections: Iterable[Rejection]) -> Iterator[str]:
    """Yield a sentence for each filter and set of hosts."""
    hosts = collections.defaultdict(list)
    for rejection in rejections:
        hosts[rejection.filter_name, rejection.path].append(rejection.host)
    paths = collections.defaultdict(list)
    for (filter_name, path), names in hosts.items():
        paths[filter_name, format_names(names)].append(path)
    for (filter_name, host_names), server_paths in paths.items():
        yield (
            f"Nova's {filter_name} rejects {host_names} for "
            f'{format_names(server_paths)}.'
        )


def _probe_moves(
    problem: MigrationProblem, pairs: Iterable[tuple[str, str]]
) -> list[Rejection]:
    """:param pairs: the path of a server, and a destination."""
    paths_by_host = collections.defaultdict(list)
    for path, host in pairs:
        if host != problem.request.members[path].host:
            paths_by_host[host].append(path)
    hosts, rejections = list(paths_by_host), []
    for start in range(0, len(hosts), _MAX_HOSTS_PER_REQUEST):
        keys = {
            (problem.server_ids[path], uuid): (path, host)
            for host in hosts[start : start + _MAX_HOSTS_PER_REQUEST]
            if (uuid := problem.cloud.by_name[host].uuid)
            for path in paths_by_host[host]
        }
        rejections += [
            Rejection(*keys[server_id, uuid], filter_name)
            for server_id, filters in _send_probe(keys).items()
            for uuid, filter_name in filters.items()
        ]
    return [
        rejection
        for rejection in rejections
        if rejection.filter_name != layout_requests.HYPERVISOR_CHECK
        or problem.get_method(rejection.path) is Method.LIVE
    ]


def _send_probe(
    pairs: Collection[tuple[str, str]],
) -> dict[str, dict[str, str]]:
    """:param pairs: the UUIDs of a server and of a compute node."""
    destinations: dict[str, list[str]] = {}
    for server_id, uuid in pairs:
        destinations.setdefault(server_id, []).append(uuid)
    if published_documents.get_scheduler_rules() is not None:
        reply = layout_requests.request_layouts([], [], destinations)
        if reply and 'rejections' in reply:
            return reply['rejections']
    raise ProbeUnavailable
