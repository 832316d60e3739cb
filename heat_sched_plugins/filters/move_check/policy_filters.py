"""Filter candidate hosts by one hard policy of a server.

By default a policy is enforced through its shortfall. The properties of
``Policy`` select the other checks.
"""

import dataclasses
import functools
import operator
from collections.abc import Container, Iterator, Sequence

from heat_sched_plugins.filters.move_check import link_capacity, pinned_domains
from heat_sched_plugins.filters.move_check.context import (
    MemberLocations,
    MoveContext,
)
from heat_sched_plugins.filters.move_check.evaluator import MoveEvaluator
from heat_sched_plugins.filters.protocols import CandidateT
from heat_sched_plugins.model.cloud import HOST
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import Policy


def filter_by_policy(
    context: MoveContext, policy: Policy, hosts: Sequence[CandidateT]
) -> Sequence[CandidateT]:
    """Return the hosts on which the policy's shortfall would not grow."""
    if policy.has_traffic:
        return link_capacity.filter_by_link_capacity(context, hosts)
    if policy.selects_hosts:
        if context.node not in context.document.matching_hosts[policy.path]:
            return hosts
        return filter_improving_hosts(context, policy, hosts)
    # As in planning, a host with no domain at the level is not a destination.
    domains = context.topology.get_candidate_domains(hosts, policy.level)
    hosts = [
        host
        for host, domain in zip(hosts, domains, strict=True)
        if domain is not None
        or context.topology.get_host_name(host) == context.source[HOST]
    ]
    if policy.pins_members:
        if pinned_domains.is_displaced(
            context, policy, context.path, context.source
        ):
            return hosts
        return filter_improving_hosts(context, policy, hosts)
    if policy.reserves_domains:
        # The rest depends on non-members: FilterRequest.filter_by_exclusivity.
        return hosts
    if context.is_first_boot and policy.balances_domains:
        # The group is balanced only once all its members are planned.
        paths = context.document.get_leaves(policy.group)
        if not paths <= context.locations.keys():
            return hosts
    is_drain = is_draining(context, policy)
    for view in _iter_views(context, policy, skip_unavailable=is_drain):
        # A server that is not on its host, or cannot stay there, must not
        # count in the shortfall that the destination is compared with.
        baseline = (
            _remove_leaves(view, {context.path})
            if is_drain or context.is_first_boot
            else view
        )
        max_shortfall = policy.compute_shortfall(baseline)
        if peers := _get_drained_peers(context, policy, view):
            view = _remove_leaves(view, peers)
            remainder = _remove_leaves(view, {context.path})
            max_shortfall = min(
                max_shortfall, policy.compute_shortfall(remainder)
            )
        hosts = _filter_by_shortfall(
            context, policy, view, max_shortfall, hosts
        )
    return hosts


def filter_improving_hosts(
    context: MoveContext, policy: Policy, hosts: Sequence[CandidateT]
) -> Sequence[CandidateT]:
    """Return the hosts that satisfy the policy or reduce its shortfall."""
    if policy.selects_hosts:
        matching_hosts = context.document.matching_hosts[policy.path]
        return [host for host in hosts if host.nodename in matching_hosts]
    if policy.pins_members:
        return pinned_domains.filter_pinned_hosts(context, policy, hosts)
    if policy.has_traffic or policy.reserves_domains:
        return hosts
    view = build_expected_view(context, policy)
    shortfall = policy.compute_shortfall(view)
    if not (shortfall or is_draining(context, policy)):
        return hosts
    return _filter_by_shortfall(
        context, policy, view, max(shortfall - 1, 0), hosts
    )


def build_expected_view(context: MoveContext, policy: Policy) -> GroupView:
    """Return the group's view if the moves of all peers succeed."""
    return next(_iter_views(context, policy))


def is_draining(context: MoveContext, policy: Policy) -> bool:
    """Return whether a co-located server must leave an unavailable host."""
    return policy.colocates_members and context.is_on_unavailable_host(
        context.path, context.source
    )


def _iter_views(
    context: MoveContext, policy: Policy, skip_unavailable: bool = False
) -> Iterator[GroupView]:
    """Yield the group's view for each outcome of the peers' moves.

    :param skip_unavailable: omit the peers on unavailable hosts.
    """
    paths = context.document.get_leaves(policy.group)
    get_domain = functools.partial(context.get_domain, policy)
    # Two hosts of one domain can differ in their availability.
    get_key = operator.itemgetter(HOST) if skip_unavailable else get_domain
    spread_domains = _get_available_spread_domains(context, policy)
    outcomes = context.iter_move_outcomes(paths, get_key)
    for index, outcome in enumerate(outcomes):
        key = (policy.path, skip_unavailable, index)
        if key not in context.view_cache:
            if skip_unavailable:
                outcome = _remove_unavailable_peers(context, outcome)
            context.view_cache[key] = dataclasses.replace(
                context.build_view(policy.group, get_domain, outcome),
                spread_domains=spread_domains,
            )
        yield context.view_cache[key]


def _remove_unavailable_peers(
    context: MoveContext, outcome: MemberLocations
) -> MemberLocations:
    return {
        path: [
            location
            for location in locations
            if path == context.path
            or not context.is_on_unavailable_host(path, location)
        ]
        for path, locations in outcome.items()
    }


def _get_available_spread_domains(
    context: MoveContext, policy: Policy
) -> frozenset[str]:
    """Return the planned spread domains that have an available host."""
    if not policy.balances_domains:
        return frozenset()
    available_hosts = (
        host
        for host, is_available in context.host_availability.items()
        if is_available
    )
    return context.document.spread_domains[policy.path].intersection(
        context.topology.get_domains(available_hosts, policy.level)
    )


def _get_drained_peers(
    context: MoveContext, policy: Policy, view: GroupView
) -> set[str]:
    """Return the peers that must leave a balanced domain with the server.

    Their domain has no available host. If they counted, each departure would
    increase the skew, and only the last member could leave.
    """
    if not policy.balances_domains or context.is_first_boot:
        return set()
    paths = {
        path
        for path, domain in view.domains.items()
        if domain not in view.spread_domains
        and path in context.locations
        and context.is_on_unavailable_host(path, context.locations[path][0])
    }
    return paths - {context.path} if context.path in paths else set()


def _remove_leaves(view: GroupView, paths: Container[str]) -> GroupView:
    direct_members = (
        [leaf for leaf in leaves if leaf not in paths]
        for leaves in view.direct_members
    )
    return dataclasses.replace(
        view,
        direct_members=[leaves for leaves in direct_members if leaves],
        domains={
            leaf: domain
            for leaf, domain in view.domains.items()
            if leaf not in paths
        },
    )


def _filter_by_shortfall(
    context: MoveContext,
    policy: Policy,
    view: GroupView,
    max_shortfall: int,
    hosts: Sequence[CandidateT],
) -> list[CandidateT]:
    evaluator = MoveEvaluator(policy, view, context.path)
    domains = context.get_candidate_domains(policy, hosts)
    excluded_domains = {
        domain
        for domain in set(domains)
        if evaluator.compute_shortfall(domain) > max_shortfall
    }
    return [
        host
        for host, domain in zip(hosts, domains, strict=True)
        if domain not in excluded_domains
    ]
