"""Check a move against a policy that ``pins_members``."""

import dataclasses
from collections.abc import Sequence

from heat_sched_plugins.filters.move_check.context import MoveContext
from heat_sched_plugins.filters.move_check.topology import DomainMap
from heat_sched_plugins.filters.protocols import CandidateHost, CandidateT
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.model.topology import (
    get_domain_location,
    is_outside_domain,
)


def is_displaced(
    context: MoveContext, policy: Policy, path: str, location: DomainMap
) -> bool:
    """Return whether ``location`` is outside a member's pinned domain."""
    pinned = context.document.pinned_domains.get(path, {}).get(policy.level)
    # Another stack may have just added the policy to a shared group.
    pinned = pinned or get_domain_location(
        context.locations[path][0], policy.level, context.nested_levels
    )
    return policy.level not in location or is_outside_domain(location, pinned)


def filter_pinned_hosts(
    context: MoveContext, policy: Policy, hosts: Sequence[CandidateT]
) -> list[CandidateT]:
    """Return the hosts in the server's pinned domain."""
    locations = map(context.topology.get_candidate_location, hosts)
    return [
        host
        for host, location in zip(hosts, locations, strict=True)
        if not is_displaced(context, policy, context.path, location)
    ]


def compute_shortfalls(
    context: MoveContext,
    policy: Policy,
    view: GroupView,
    hosts: Sequence[CandidateHost],
) -> list[int]:
    """Return the policy's shortfall with the server on each host."""
    displaced_peers = {
        path
        for path in view.domains.keys() - {context.path}
        if is_displaced(context, policy, path, context.locations[path][-1])
    }
    # Only the set of displaced leaves differs between the two cases.
    domains = {**view.domains, context.path: context.path}
    if_pinned, if_displaced = (
        policy.compute_shortfall(
            dataclasses.replace(view, domains=domains, displaced_leaves=leaves)
        )
        for leaves in (displaced_peers, displaced_peers | {context.path})
    )
    return [
        if_displaced
        if is_displaced(context, policy, context.path, location)
        else if_pinned
        for location in map(context.topology.get_candidate_location, hosts)
    ]
