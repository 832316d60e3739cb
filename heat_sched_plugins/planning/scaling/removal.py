"""Remove members from a problem by path prefix."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

from heat_sched_plugins import checker
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Group, Member


def index_by_prefix(
    paths: Iterable[str], prefixes: Iterable[str]
) -> dict[str, list[str]]:
    """Map each prefix to the ``paths`` that are equal to it or below it."""
    index: dict[str, list[str]] = {prefix: [] for prefix in prefixes}
    for path in paths:
        ancestor = path
        while ancestor:
            if ancestor in index:
                index[ancestor].append(path)
            ancestor = ancestor.rpartition('/')[0]
    return index


def remove_members(
    problem: Problem,
    prefixes: Iterable[str],
    placements: Mapping[str, str] | None = None,
) -> Problem:
    """Return the problem without anything at or below ``prefixes``.

    The result is for ``checker.assess``, not for a backend: each ``spread``
    keeps the domains that it had before the removal, and no capacity is freed.

    :param placements: the hosts before the removal, which determine those
        domains. The default is each member's ``host``.
    """
    request = problem.request
    if placements is None:
        placements = {p: m.host for p, m in request.members.items() if m.host}
    policy_paths = (policy.path for policy in request.policies)
    index = index_by_prefix(
        (*request.members, *request.groups, *policy_paths), prefixes
    )
    removed = set(index).union(*index.values())

    def filter_paths(paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(path for path in paths if path not in removed)

    members = {p: request.members[p] for p in filter_paths(request.members)}
    remaining = dataclasses.replace(
        request,
        members=members,
        groups={
            path: Group(path, filter_paths(request.groups[path].members))
            for path in filter_paths(request.groups)
        },
        policies=tuple(
            checker.pin_spread_domains(problem, policy, placements)
            for policy in request.policies
            if removed.isdisjoint((policy.path, policy.group))
        ),
    )
    deleted = (m for path, m in request.members.items() if path in removed)
    return dataclasses.replace(
        problem,
        cloud=_subtract_servers(problem.cloud, deleted),
        request=remaining,
        shapes={path: problem.shapes[path] for path in members},
    )


def _subtract_servers(cloud: Cloud, members: Iterable[Member]) -> Cloud:
    """Reduce ``Host.server_count``, which ``exclusive`` depends on."""
    counts = Counter(m.host for m in members if m.kind is Kind.SERVER)
    hosts = (
        dataclasses.replace(
            host, server_count=max(host.server_count - counts[host.name], 0)
        )
        if host.name in counts
        else host
        for host in cloud.hosts
    )
    return dataclasses.replace(cloud, hosts=tuple(hosts))
