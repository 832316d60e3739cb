"""Summarize a placed request as plain data, for operators or for members.

The keys of the TypedDicts are public: they appear in JSON and YAML output and
in resource attributes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from heat_sched_plugins.checker import Assessment, Placements
from heat_sched_plugins.model.cloud import HOST, ZONE, Host
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Policy, Request

FORMAT_VERSION = 1

#: In a cloud of at most this many hosts, operators also see the unused ones.
_MAX_HOSTS_TO_SHOW_UNUSED = 32

#: Domain by level; None if the host has no domain at that level.
_Location = Mapping[str, str | None]

#: ``kept``: satisfied. ``short``: soft and violated. ``broken``: hard and
#: violated.
PolicyState = Literal['kept', 'short', 'broken']


class ResourceLoad(TypedDict):
    """The usage of one resource class of a host once the plan is applied."""

    capacity: int
    #: The amount that the request's members use.
    stack: int
    #: The amount that all other consumers use.
    others: int


class DomainEntry(TypedDict):
    """A node of the tree of domains. The leaves are hosts."""

    level: str
    #: None for the hosts that have no domain at this level.
    name: str | None
    domains: list['DomainEntry']
    #: Empty except on hosts.
    members: list[str]
    load: NotRequired[dict[str, ResourceLoad]]
    #: By path in ``members``, the known names of the servers in Nova.
    names: NotRequired[dict[str, str]]


class MemberEntry(TypedDict):
    """The kind of a member, and its domain at each level."""

    kind: str
    domains: dict[str, str | None]


class PolicyEntry(TypedDict):
    """A policy and the result of its evaluation."""

    path: str
    type: str
    group: str
    level: str | None
    state: PolicyState
    shortfall: int
    detail: str
    involved: list[str]


class FailureImpact(TypedDict):
    """The members that the failure of one domain affects."""

    level: str
    name: str
    members: list[str]
    #: By affected group: [affected direct members, all direct members].
    groups: dict[str, list[int]]


class HealthEntry(TypedDict):
    """A member that has failed, or a policy that its failure puts at risk."""

    #: ``down``: on a host that is down. ``error``: otherwise in ERROR.
    state: Literal['down', 'error', 'at-risk']
    #: Empty unless the state is ``at-risk``.
    policy: str
    #: The failed members.
    members: list[str]
    detail: str


class Summary(TypedDict):
    """The placement of one root stack."""

    version: int
    #: The levels of the tree, outermost first.
    levels: list[str]
    domains: list[DomainEntry]
    members: dict[str, MemberEntry]
    #: The direct members of each group.
    groups: dict[str, list[str]]
    policies: list[PolicyEntry]
    losses: list[FailureImpact]
    #: Absent if it would be empty.
    health: NotRequired[list[HealthEntry]]
    #: Present and True in a dry run.
    predicted: NotRequired[bool]


def build_operator_summary(
    problem: Problem, placements: Placements, assessment: Assessment
) -> Summary:
    """Return a summary with real domain names and the load of each host."""
    member_hosts = _get_member_hosts(problem, placements)
    visible_hosts = {host.name: host for host in member_hosts.values()}
    if len(problem.cloud.hosts) <= _MAX_HOSTS_TO_SHOW_UNUSED:
        visible_hosts.update(problem.cloud.by_name)
    levels = problem.cloud.all_levels
    host_locations = {
        name: {level: host.get_domain(level) for level in levels}
        for name, host in visible_hosts.items()
    }
    locations = {
        path: host_locations[host.name] for path, host in member_hosts.items()
    }
    summary = _build_summary(problem, assessment, locations, levels)
    host_entries = {
        name: _build_domain_entry(HOST, name) for name in visible_hosts
    }
    for path, host in member_hosts.items():
        host_entries[host.name]['members'].append(path)
    for name, entry in host_entries.items():
        entry['load'] = _compute_loads(
            problem, visible_hosts[name], entry['members']
        )
    summary['domains'] = _build_domain_tree(
        problem.cloud.levels,
        [
            (host_locations[name], entry)
            for name, entry in host_entries.items()
        ],
    )
    return summary


def build_member_summary(
    problem: Problem,
    placements: Placements,
    assessment: Assessment,
    get_alias: Callable[[str, str], str],
    hidden_levels: Collection[str] = (),
    server_names: Mapping[str, str] | None = None,
) -> Summary:
    """Return a summary for project members: no load, and only zones by name.

    :param get_alias: returns the project's alias for a level and a domain.
    :param hidden_levels: the levels to omit. If ``host`` is one, the hosts of
        each domain are merged into one unnamed entry.
    :param server_names: by path, the names in Nova.
    """

    def get_visible_name(host: Host, level: str) -> str | None:
        name = host.get_domain(level)
        if name is None or level == ZONE:
            return name
        return get_alias(level, name)

    cloud = problem.cloud
    levels = [
        level for level in cloud.all_levels if level not in hidden_levels
    ]
    nested_levels = [
        level for level in cloud.levels if level not in hidden_levels
    ]
    locations = {
        path: {level: get_visible_name(host, level) for level in levels}
        for path, host in _get_member_hosts(problem, placements).items()
    }
    summary = _build_summary(problem, assessment, locations, levels)
    host_entries: dict[tuple[str | None, ...], tuple[_Location, DomainEntry]]
    host_entries = {}
    for path, location in locations.items():
        key = tuple(map(location.get, (*nested_levels, HOST)))
        _, entry = host_entries.setdefault(
            key, (location, _build_domain_entry(HOST, location.get(HOST)))
        )
        entry['members'].append(path)
        if server_names and path in server_names:
            entry.setdefault('names', {})[path] = server_names[path]
    summary['domains'] = _build_domain_tree(
        nested_levels, host_entries.values()
    )
    return summary


def get_natural_sort_key(
    name: str | None,
) -> tuple[bool, list[tuple[int, str]]]:
    """Return a key that sorts h2 before h10, and None last."""
    # The parts at odd indexes are numbers, which sort by length first.
    parts = re.split('([0-9]+)', name or '')
    return name is None, [
        (len(part) * (index % 2), part) for index, part in enumerate(parts)
    ]


def _get_member_hosts(
    problem: Problem, placements: Placements
) -> dict[str, Host]:
    return {
        path: problem.cloud.get_host(placements[path])
        for path in sorted(problem.request.members, key=get_natural_sort_key)
        if path in placements
    }


def _build_summary(
    problem: Problem,
    assessment: Assessment,
    locations: Mapping[str, _Location],
    levels: Sequence[str],
) -> Summary:
    """Return a summary whose ``domains`` is still empty."""
    request, tree_levels = problem.request, (*problem.cloud.levels, HOST)
    return {
        'version': FORMAT_VERSION,
        'levels': [level for level in tree_levels if level in levels],
        'domains': [],
        'members': {
            path: {
                'kind': request.members[path].kind.value,
                'domains': dict(location),
            }
            for path, location in locations.items()
        },
        'groups': {
            path: list(group.members) for path, group in request.groups.items()
        },
        'policies': [
            _build_policy_entry(policy, assessment)
            for policy in request.policies
        ],
        'losses': _compute_failure_impacts(request, levels, locations),
    }


def _build_policy_entry(policy: Policy, assessment: Assessment) -> PolicyEntry:
    shortfall = assessment.shortfalls[policy.path]
    involved = assessment.involved.get(policy.path, ())
    state: PolicyState = 'kept'
    if shortfall:
        state = 'short' if policy.soft else 'broken'
    return {
        'path': policy.path,
        'type': policy.type,
        'group': policy.group,
        'level': policy.level if policy.has_level else None,
        'state': state,
        'shortfall': shortfall,
        'detail': assessment.details.get(policy.path, ''),
        'involved': sorted(involved, key=get_natural_sort_key),
    }


def _compute_failure_impacts(
    request: Request, levels: Sequence[str], locations: Mapping[str, _Location]
) -> list[FailureImpact]:
    # By leaf, the group and the index of each direct member that contains it.
    memberships = defaultdict(list)
    group_sizes: Counter[str] = Counter()
    for group in request.groups:
        for index, leaves in enumerate(request.get_direct_members(group)):
            placed_leaves = [leaf for leaf in leaves if leaf in locations]
            group_sizes[group] += bool(placed_leaves)
            for leaf in placed_leaves:
                memberships[leaf].append((group, index))
    impacts: list[FailureImpact] = []
    for level in levels:
        leaves_by_domain = defaultdict(list)
        for path, location in locations.items():
            if (domain := location[level]) is not None:
                leaves_by_domain[domain].append(path)
        for domain in sorted(leaves_by_domain, key=get_natural_sort_key):
            failed_members = {
                membership
                for leaf in leaves_by_domain[domain]
                for membership in memberships[leaf]
            }
            failed_counts = Counter(
                group for group, _ in sorted(failed_members)
            )
            impacts.append(
                {
                    'level': level,
                    'name': domain,
                    'members': leaves_by_domain[domain],
                    'groups': {
                        group: [count, group_sizes[group]]
                        for group, count in failed_counts.items()
                    },
                }
            )
    return impacts


def _build_domain_entry(level: str, name: str | None) -> DomainEntry:
    return {'level': level, 'name': name, 'domains': [], 'members': []}


def _build_domain_tree(
    levels: Sequence[str], hosts: Iterable[tuple[_Location, DomainEntry]]
) -> list[DomainEntry]:
    if not levels:
        entries = [entry for _, entry in hosts]
    else:
        hosts_by_domain = defaultdict(list)
        for location, entry in hosts:
            hosts_by_domain[location[levels[0]]].append((location, entry))
        entries = [
            _build_domain_entry(levels[0], name) for name in hosts_by_domain
        ]
        for entry in entries:
            entry['domains'] = _build_domain_tree(
                levels[1:], hosts_by_domain[entry['name']]
            )
    # Sort by the visible name, so that the order reveals no real name.
    return sorted(
        entries, key=lambda entry: get_natural_sort_key(entry['name'])
    )


def _compute_loads(
    problem: Problem, host: Host, paths: Iterable[str]
) -> dict[str, ResourceLoad]:
    new_usage: Counter[str] = Counter()
    existing_usage: Counter[str] = Counter()
    for path in paths:
        is_on_host = problem.request.members[path].host == host.name
        usage = existing_usage if is_on_host else new_usage
        usage.update(problem.shapes[path].demand)
    return {
        name: {
            'capacity': inventory.capacity,
            'stack': new_usage[name] + existing_usage[name],
            'others': max(inventory.used - existing_usage[name], 0),
        }
        for name, inventory in host.inventory.items()
        # Placement's classes are upper case; the planner's own are not.
        if inventory.capacity and name.isupper()
    }
