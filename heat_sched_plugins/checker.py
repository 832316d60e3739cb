"""Evaluate placements against the policy definitions.

The checker shares no code with the solver, so that each can test the other.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from heat_sched_plugins.exception import BackendFailed
from heat_sched_plugins.model.cloud import HOST, Kind
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.numa_order import find_create_order
from heat_sched_plugins.model.plan_warnings import build_warnings
from heat_sched_plugins.model.policies.violations import format_violations
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.model.topology import is_outside_domain

#: Host name by member path.
Placements = Mapping[str, str]


class NoCreateOrder(BackendFailed):
    """Nova's NUMA and PCI claims reject a host's new members in any order."""


@dataclass(frozen=True)
class Assessment:
    """How well placements satisfy the policies of a request."""

    #: By the path of every policy; 0 if it is satisfied.
    shortfalls: Mapping[str, int] = field(default_factory=dict)
    #: The sum of weight x shortfall over the soft policies.
    soft_cost: int = 0
    traffic_cost: int = 0
    #: By the path of each violated policy, a sentence that explains the
    #: violation. It names no domain, so project members may see it.
    details: Mapping[str, str] = field(default_factory=dict)
    #: By the path of each violated policy, the servers and volumes involved.
    involved: Mapping[str, Set[str]] = field(default_factory=dict)
    #: By host name, the new members that need NUMA nodes or PCI devices, in an
    #: order in which Nova accepts them. Only ``validate_plan`` sets it.
    create_order: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The requirements that the plan cannot check, in sentences that name no
    #: host. Only ``validate_plan`` sets it.
    warnings: tuple[str, ...] = ()


class PolicyContext(NamedTuple):
    """The facts about the cloud that are stored with a plan's policies.

    The scheduler filter needs them to check a move without a cloud snapshot.
    """

    #: By the path of each policy that ``balances_domains``, its domains.
    spread_domains: Mapping[str, frozenset[str]]
    #: By the path of each policy that ``selects_hosts``, its host names.
    matching_hosts: Mapping[str, frozenset[str]]
    #: Mbit/s by (level, domain). Empty unless a policy ``limits_link_load``.
    links: Mapping[tuple[str, str], int]


def assess(problem: Problem, placements: Placements) -> Assessment:
    """Evaluate every policy. Members without a placement are ignored."""
    builder = ViewBuilder(problem, placements)
    shortfalls, details, involved = {}, {}, {}
    soft_cost = traffic_cost = 0
    for policy in problem.request.policies:
        view = builder.build_view(policy)
        shortfalls[policy.path] = shortfall = policy.compute_shortfall(view)
        if shortfall:
            violations = list(policy.iter_violations(view))
            details[policy.path] = format_violations(policy, violations)
            involved[policy.path] = {
                leaf for violation in violations for leaf in violation.leaves
            }
        if policy.soft:
            soft_cost += policy.weight * shortfall
        if policy.has_traffic:
            domains_by_level = [
                builder.get_domains(policy.group, level)
                for level in (HOST, *reversed(problem.cloud.levels))
            ]
            traffic_cost += policy.compute_traffic_cost(
                view.direct_members, domains_by_level
            )
    return Assessment(shortfalls, soft_cost, traffic_cost, details, involved)


def validate_plan(problem: Problem, placements: Placements) -> Assessment:
    """Validate a backend's plan and return its assessment.

    :raises BackendFailed: if a member is missing, unknown, moved or on an
        ineligible host, a host is overfull, or a hard policy is violated.
    :raises NoCreateOrder: if it is valid except for NUMA nodes or devices.
    """
    _validate_members(problem, placements)
    _validate_capacity(problem, placements)
    assessment = assess(problem, placements)
    for policy in problem.request.policies:
        if not policy.soft and assessment.shortfalls[policy.path]:
            raise _build_plan_error(assessment.details[policy.path])
    return replace(
        assessment,
        create_order=_find_create_orders(problem, placements),
        warnings=build_warnings(problem, placements),
    )


def compute_spread_domains(
    problem: Problem, policy: Policy, placements: Placements
) -> frozenset[str]:
    """Return the domains over which a policy balances its group."""
    builder = ViewBuilder(problem, placements)
    used_domains = builder.get_domains(policy.group, policy.level).values()
    return builder.get_eligible_domains(policy) | _omit_none(used_domains)


def pin_spread_domains(
    problem: Problem, policy: Policy, placements: Placements
) -> Policy:
    """Return the policy with its spread domains fixed at their current value.

    The result is for ``assess`` after members are removed, not for a backend.
    A policy that balances no domains is returned unchanged.
    """
    if not policy.balances_domains:
        return policy
    domains = compute_spread_domains(problem, policy, placements)
    return policy.pin_spread_domains(domains)


def build_policy_context(
    problem: Problem, policies: Sequence[Policy], placements: Placements
) -> PolicyContext:
    """Return the context to store with a plan that has ``policies``."""
    needs_links = any(policy.limits_link_load for policy in policies)
    return PolicyContext(
        spread_domains={
            policy.path: compute_spread_domains(problem, policy, placements)
            for policy in policies
            if policy.balances_domains
        },
        matching_hosts=problem.matches,
        links=problem.cloud.links if needs_links else {},
    )


def _build_plan_error(reason: str) -> BackendFailed:
    return BackendFailed(
        f'The placement backend returned an invalid plan. {reason}'
    )


def _validate_members(problem: Problem, placements: Placements) -> None:
    members = problem.request.members
    if missing_paths := [path for path in members if path not in placements]:
        raise _build_plan_error(f'It omits {format_names(missing_paths)}.')
    # Report only the count: a faulty backend may use host names as keys.
    if unknown_count := len(placements) - len(members):
        raise _build_plan_error(
            f'It places {format_count(unknown_count, "unknown member")}.'
        )
    for path, member in members.items():
        shape = problem.shapes[path]
        if member.host is None:
            if placements[path] not in shape.hosts:
                raise _build_plan_error(
                    f'The host of {path} is not eligible for {shape.label}.'
                )
        elif placements[path] != member.host:
            raise _build_plan_error(f'It moves the existing member {path}.')


def _validate_capacity(problem: Problem, placements: Placements) -> None:
    new_members_by_host = defaultdict(list)
    for path, member in problem.request.members.items():
        if member.host is None:
            new_members_by_host[placements[path]].append(path)
    for host_name, paths in new_members_by_host.items():
        demand: dict[str, int] = defaultdict(int)
        for path in paths:
            for resource_class, amount in problem.shapes[path].demand.items():
                demand[resource_class] += amount
        host = problem.cloud.by_name[host_name]
        for resource_class, amount in demand.items():
            inventory = host.inventory.get(resource_class)
            if amount > (inventory.free if inventory else 0):
                raise _build_plan_error(
                    f'The host of {format_names(paths)} has insufficient '
                    f'{resource_class}.'
                )


def _find_create_orders(
    problem: Problem, placements: Placements
) -> dict[str, tuple[str, ...]]:
    guests_by_host = defaultdict(list)
    for path, member in problem.request.members.items():
        if member.host is None and (guest := problem.shapes[path].guest):
            guests_by_host[placements[path]].append((member, guest))
    orders = {}
    for host_name, guests in guests_by_host.items():
        if not (hardware := problem.cloud.by_name[host_name].hardware):
            continue
        paths = [member.path for member, _ in guests]
        indexes = find_create_order(
            hardware, [(m.create_stage, guest) for m, guest in guests]
        )
        if indexes is None:
            raise NoCreateOrder(
                f'The NUMA nodes and PCI devices of their host cannot fit '
                f'{format_names(paths)}.'
            )
        orders[host_name] = tuple(paths[index] for index in indexes)
    return orders


def _omit_none(domains: Iterable[str | None]) -> frozenset[str]:
    return frozenset(domain for domain in domains if domain is not None)


class ViewBuilder:
    """Builds the view of each policy, and caches what the views share."""

    def __init__(self, problem: Problem, placements: Placements) -> None:
        self._problem = problem
        self._request = problem.request
        self._member_hosts = {
            path: problem.cloud.get_host(host_name)
            for path, host_name in placements.items()
            if path in problem.request.members
        }
        self._get_hosts_by_domain = functools.cache(self._index_hosts)
        self._get_host_domains = functools.cache(self._list_host_domains)
        self._get_server_counts = functools.cache(self._count_servers)

    def get_domains(self, group: str, level: str) -> dict[str, str | None]:
        """Return the domain at ``level`` of each placed leaf of ``group``."""
        return {
            leaf: self._member_hosts[leaf].get_domain(level)
            for leaf in self._request.get_leaves(group)
            if leaf in self._member_hosts
        }

    def build_view(self, policy: Policy) -> GroupView:
        """Return the view with the fields that the policy's traits select."""
        domains = (
            self._get_qualified_domains(policy)
            if policy.colocates_members
            else self.get_domains(policy.group, policy.level)
        )
        view = GroupView(self._get_direct_members(policy.group), domains)
        if policy.balances_domains:
            eligible_domains = self.get_eligible_domains(policy)
            view = replace(view, spread_domains=eligible_domains)
        if policy.excludes_other_servers:
            view = self._add_shared_domains(view, policy)
        if policy.selects_hosts:
            matching_hosts = self._problem.matches[policy.path]
            unmatched_servers = {
                server
                for server in self._filter_servers(domains)
                if self._member_hosts[server].name not in matching_hosts
            }
            view = replace(view, unmatched_servers=unmatched_servers)
        if policy.has_traffic:
            link_count = self._overloaded_link_counts[policy.path]
            view = replace(view, overloaded_link_count=link_count)
        if policy.pins_members:
            members = self._request.members
            displaced_leaves = {
                leaf
                for leaf in domains
                if is_outside_domain(
                    self._member_hosts[leaf].location,
                    members[leaf].pinned_domains.get(policy.level, {}),
                )
            }
            view = replace(view, displaced_leaves=displaced_leaves)
        return view

    def get_eligible_domains(self, policy: Policy) -> frozenset[str]:
        """Return the domains with a host that the policy's group may use.

        Hard policies that confine the whole group narrow the result.
        """
        leaves = self._request.get_leaves(policy.group)
        if not leaves:
            return frozenset()
        allowed_host_sets = [
            self._get_allowed_hosts(confining_policy)
            for confining_policy, confined_leaves in (
                self._confining_policies.get(leaves[0], ())
            )
            if confined_leaves.issuperset(leaves)
        ]
        candidate_host_sets = {
            self._problem.shapes[leaf].hosts
            for leaf in leaves
            if leaf in self._member_hosts
        }
        domain_sets = {
            self._get_host_domains(
                functools.reduce(
                    frozenset.intersection, allowed_host_sets, host_names
                ),
                policy.level,
            )
            for host_names in candidate_host_sets
        }
        if len(domain_sets) == 1:
            return domain_sets.pop()
        return frozenset().union(*domain_sets)

    def _add_shared_domains(
        self, view: GroupView, policy: Policy
    ) -> GroupView:
        servers = self._filter_servers(view.domains)
        group_counts = Counter(view.domains[server] for server in servers)
        total_counts = self._get_server_counts(policy.level)
        return replace(
            view,
            volumes=view.domains.keys() - servers,
            shared_domains=_omit_none(
                domain
                for domain, count in group_counts.items()
                if total_counts[domain] > count
            ),
        )

    def _get_qualified_domains(self, policy: Policy) -> dict[str, str | None]:
        cloud, hosts = self._problem.cloud, self._member_hosts
        return {
            leaf: cloud.get_qualified_domain(hosts[leaf], policy.level)
            for leaf in self._request.get_leaves(policy.group)
            if leaf in hosts
        }

    def _get_direct_members(self, group: str) -> list[list[str]]:
        placed_leaves = (
            [leaf for leaf in leaves if leaf in self._member_hosts]
            for leaves in self._request.get_direct_members(group)
        )
        return [leaves for leaves in placed_leaves if leaves]

    def _filter_servers(self, paths: Iterable[str]) -> set[str]:
        members = self._request.members
        return {path for path in paths if members[path].kind is Kind.SERVER}

    @functools.cached_property
    def _confining_policies(
        self,
    ) -> Mapping[str, list[tuple[Policy, frozenset[str]]]]:
        """By leaf, the hard policies that limit its hosts, and their scope."""
        policies_by_leaf: dict[str, list[tuple[Policy, frozenset[str]]]]
        policies_by_leaf = defaultdict(list)
        for policy in self._request.policies:
            if not policy.soft and (
                policy.colocates_members or policy.selects_hosts
            ):
                leaves = frozenset(self._request.get_leaves(policy.group))
                for leaf in leaves:
                    policies_by_leaf[leaf].append((policy, leaves))
        return policies_by_leaf

    def _get_allowed_hosts(self, policy: Policy) -> frozenset[str]:
        if policy.selects_hosts:
            return self._problem.matches[policy.path]
        hosts_by_domain = self._get_hosts_by_domain(policy.level)
        used_domains = _omit_none(self._get_qualified_domains(policy).values())
        return frozenset().union(
            *(hosts_by_domain.get(domain, ()) for domain in used_domains)
        )

    def _index_hosts(self, level: str) -> Mapping[str | None, list[str]]:
        """Return the host names by qualified domain."""
        cloud = self._problem.cloud
        index = defaultdict(list)
        for host in cloud.hosts:
            index[cloud.get_qualified_domain(host, level)].append(host.name)
        return index

    def _list_host_domains(
        self, host_names: frozenset[str], level: str
    ) -> frozenset[str]:
        hosts = self._problem.cloud.by_name
        return _omit_none(
            {hosts[name].get_domain(level) for name in host_names}
        )

    def _count_servers(self, level: str) -> Counter[str | None]:
        """Return the number of servers by domain, non-members included."""
        members = self._request.members
        existing_counts = Counter(
            members[path].host for path in self._filter_servers(members)
        )
        counts = Counter(
            self._member_hosts[path].get_domain(level)
            for path in self._filter_servers(self._member_hosts)
        )
        for host in self._problem.cloud.hosts:
            if host.kind is Kind.SERVER and host.server_count:
                member_count = existing_counts.get(host.name, 0)
                non_member_count = max(host.server_count - member_count, 0)
                counts[host.get_domain(level)] += non_member_count
        return counts

    @functools.cached_property
    def _overloaded_link_counts(self) -> Counter[str]:
        """By policy path, the number of overloaded links that it uses."""
        capacities = self._problem.cloud.links
        link_loads: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        levels = {level for level, _ in capacities}
        for policy in self._request.policies:
            if policy.limits_link_load:
                for level in levels:
                    loads = policy.compute_link_loads(
                        self._get_direct_members(policy.group),
                        self.get_domains(policy.group, level),
                    )
                    for domain, load in loads.items():
                        link_loads[level, domain][policy.path] = load
        return Counter(
            path
            for link, load_by_policy in link_loads.items()
            if link in capacities
            and sum(load_by_policy.values()) > capacities[link]
            for path in load_by_policy
        )
