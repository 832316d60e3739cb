"""Order the destinations of a move by the server's soft policies."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence, Set

from heat_sched_plugins.filters.move_check import (
    pinned_domains,
    policy_filters,
)
from heat_sched_plugins.filters.move_check.context import MoveContext
from heat_sched_plugins.filters.move_check.evaluator import MoveEvaluator
from heat_sched_plugins.filters.protocols import CandidateHost, CandidateT
from heat_sched_plugins.model.cloud import HOST, Kind
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import Policy


def sort_by_soft_cost(
    context: MoveContext,
    hosts: Sequence[CandidateT],
    shared_domains: Mapping[str, Set[str]],
) -> list[CandidateT]:
    """Sort as a plan does: by weighted shortfall, then by traffic cost.

    Hosts of equal cost keep their order. A moving peer counts at its most
    recent destination.

    :param shared_domains: by the path of each soft policy that
        ``excludes_other_servers``, the domains with a non-member server.
    """
    soft_costs, traffic_costs = [0] * len(hosts), [0] * len(hosts)
    for policy in context.soft_policies:
        if policy.has_traffic:
            costs = _compute_traffic_costs(context, policy, hosts)
            traffic_costs = list(map(operator.add, traffic_costs, costs))
            continue
        view = policy_filters.build_expected_view(context, policy)
        if policy.selects_hosts:
            shortfalls = _compute_match_shortfalls(
                context, policy, view, hosts
            )
        elif policy.pins_members:
            shortfalls = pinned_domains.compute_shortfalls(
                context, policy, view, hosts
            )
        else:
            if policy.excludes_other_servers:
                view = dataclasses.replace(
                    view,
                    volumes=_get_volumes(context, view),
                    shared_domains=shared_domains[policy.path],
                )
            evaluator = MoveEvaluator(policy, view, context.path)
            domains = context.get_candidate_domains(policy, hosts)
            shortfalls = list(map(evaluator.compute_shortfall, domains))
        for index, shortfall in enumerate(shortfalls):
            soft_costs[index] += policy.weight * shortfall
    indexes = sorted(
        range(len(hosts)),
        key=lambda index: (soft_costs[index], traffic_costs[index]),
    )
    return [hosts[index] for index in indexes]


def _get_volumes(context: MoveContext, view: GroupView) -> set[str]:
    return {
        path
        for path, assignment in context.assignments.items()
        if assignment.kind is Kind.VOLUME and path in view.domains
    }


def _compute_match_shortfalls(
    context: MoveContext,
    policy: Policy,
    view: GroupView,
    hosts: Sequence[CandidateHost],
) -> list[int]:
    matching_hosts = context.document.matching_hosts[policy.path]
    peers = view.domains.keys() - _get_volumes(context, view) - {context.path}
    unmatched_peers = {
        path
        for path in peers
        if context.assignments[path].host not in matching_hosts
    }
    if_matching, if_not_matching = (
        policy.compute_shortfall(
            dataclasses.replace(view, unmatched_servers=servers)
        )
        for servers in (unmatched_peers, unmatched_peers | {context.path})
    )
    return [
        if_matching if host.nodename in matching_hosts else if_not_matching
        for host in hosts
    ]


def _compute_traffic_costs(
    context: MoveContext, policy: Policy, hosts: Sequence[CandidateHost]
) -> list[int]:
    levels = (HOST, *reversed(context.nested_levels))
    outcome = {
        path: locations[-1:] for path, locations in context.locations.items()
    }
    views = [
        context.build_view(
            policy.group, operator.methodcaller('get', level), outcome
        )
        for level in levels
    ]

    @functools.cache
    def compute_cost(location: tuple[str | None, ...]) -> int:
        return policy.compute_traffic_cost(
            views[0].direct_members,
            [
                {**view.domains, context.path: domain}
                for view, domain in zip(views, location, strict=True)
            ],
        )

    # A domain with no member is as far from every peer as no domain.
    columns: list[list[str | None]] = [
        [
            domain if domain in view.members_by_domain else None
            for domain in context.topology.get_candidate_domains(hosts, level)
        ]
        for level, view in zip(levels, views, strict=True)
    ]
    return list(map(compute_cost, zip(*columns, strict=True)))
