"""A lower bound on the number of migrations that a repair needs."""

import dataclasses
from collections.abc import Container, Iterable, Mapping

from heat_sched_plugins import checker
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Policy


def select_minimum_moves(
    problem: Problem,
    placements: Mapping[str, str],
    violated_policies: Container[str],
) -> dict[str, str]:
    """Return servers to move, such that no repair moves fewer.

    Moving them is not always sufficient. The counts of two policies add up
    only if their groups are disjoint.

    :returns: by path, the level at which the server must change its domain.
    """
    builder = checker.ViewBuilder(problem, placements)
    candidates = []
    for policy in problem.request.policies:
        if policy.path in violated_policies:
            view = builder.build_view(policy)
            # A domain with no eligible host stops counting once it is empty.
            if not policy.balances_domains or view.spread_domains <= (
                builder.get_eligible_domains(policy)
            ):
                leaves = _select_leaves(policy, view)
                candidates.append((dict.fromkeys(leaves, policy.level), view))
    candidates.sort(key=lambda candidate: -len(candidate[0]))
    moves: dict[str, str] = {}
    counted_leaves: set[str] = set()
    for policy_moves, view in candidates:
        if counted_leaves.isdisjoint(view.domains):
            moves |= policy_moves
            counted_leaves.update(view.domains)
    return moves


def _select_leaves(policy: Policy, view: GroupView) -> list[str]:
    """Return as many leaves as the policy needs to move, or fewer."""
    if policy.selects_hosts:
        return sorted(view.unmatched_servers)
    # One move of a leaf that two direct members share can count for both.
    if sum(map(len, view.direct_members)) > len(view.domains):
        return []
    leaves_by_domain = {
        domain: [
            [
                leaf
                for leaf in view.direct_members[index]
                if view.domains[leaf] == domain
            ]
            for index in sorted(indexes)
        ]
        for domain, indexes in view.members_by_domain.items()
    }
    if limit := policy.members_per_domain_limit:
        return [
            leaf
            for members in leaves_by_domain.values()
            for leaf in _drop_largest(members, limit)
        ]
    domain_leaves = {
        domain: _drop_largest(members, 0)
        for domain, members in leaves_by_domain.items()
    }
    if limit := policy.domain_limit:
        return _drop_largest(domain_leaves.values(), limit)
    if (
        policy.balances_domains
        and len(view.direct_members) == len(view.domains)
        and not view.members_without_domain
    ):
        return _select_balancing_moves(policy, view, domain_leaves)
    return []


def _drop_largest(leaf_lists: Iterable[list[str]], count: int) -> list[str]:
    """Return the leaves of all lists but the ``count`` longest."""
    remaining = sorted(leaf_lists, key=len, reverse=True)[count:]
    return [leaf for leaves in remaining for leaf in leaves]


def _select_balancing_moves(
    policy: Policy, view: GroupView, domain_leaves: Mapping[str, list[str]]
) -> list[str]:
    """Move from the fullest domain to the emptiest, until that suffices."""
    leaves_by_domain = {
        domain: list(domain_leaves.get(domain, ()))
        for domain in sorted(view.spread_domains)
    }
    moved_leaves = []
    while policy.compute_shortfall(view):
        domains = sorted(
            leaves_by_domain, key=lambda d: len(leaves_by_domain[d])
        )
        source, destination = (leaves_by_domain[domains[i]] for i in (-1, 0))
        if len(source) - len(destination) < 2:
            return []
        leaf = source.pop()
        destination.append(leaf)
        moved_leaves.append(leaf)
        view = dataclasses.replace(
            view, domains={**view.domains, leaf: domains[0]}
        )
    return moved_leaves
