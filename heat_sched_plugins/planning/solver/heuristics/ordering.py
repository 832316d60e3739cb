"""The order in which the greedy passes assign members."""

import collections
from collections.abc import Sequence

import numpy as np

from heat_sched_plugins.planning.solver.components import (
    find_connected_components,
)
from heat_sched_plugins.planning.solver.search_state import SearchState


def sort_by_difficulty(state: SearchState) -> list[int]:
    """Sort members by the fraction of their allowed capacity that they use.

    The largest fraction is first, after the members of the constraints with
    ``is_assigned_first``.
    """
    subproblem, indexed = state.subproblem, state.indexed
    capacities = {}
    fractions = collections.defaultdict[int, float](float)
    for member in subproblem.members:
        allowed = subproblem.allowed_hosts[member]
        if id(allowed) not in capacities:
            capacity = float(np.dot(state.free_sizes, allowed))
            capacities[id(allowed)] = capacity or 1.0
        fractions[member] = (
            indexed.member_sizes[member] / capacities[id(allowed)]
        )
    difficulties = dict(fractions)
    for component in state.components:
        # The whole component must fit in one domain, which is harder when
        # the domains have fewer hosts.
        difficulty = sum(fractions[member] for member in component.members)
        difficulty *= (component.level.no_domain / len(indexed.hosts)) ** 0.5
        for member in component.members:
            difficulties[member] = max(difficulties.get(member, 0), difficulty)
    prioritized = {
        member
        for constraint in subproblem.constraints
        if constraint.is_assigned_first
        for member in constraint.members
    }
    return sorted(
        subproblem.members,
        key=lambda m: (m not in prioritized, -difficulties[m], -fractions[m]),
    )


def group_attracted_members(
    state: SearchState, order: Sequence[int]
) -> list[int]:
    """Make members consecutive in ``order`` if separating them has a cost."""
    attracting = [
        constraint
        for constraint in state.subproblem.constraints
        if constraint.has_traffic_cost
        or (constraint.domain_limit and not constraint.is_hard)
    ]
    if not attracting:
        return list(order)
    attracting.sort(key=lambda constraint: -constraint.cost_per_distance)
    clusters = {}
    for constraints in find_connected_components(
        attracting, lambda constraint: constraint.members
    ):
        cluster = state.list_unassigned(
            m for c in constraints for m in c.members
        )
        clusters.update(dict.fromkeys(cluster, cluster))
    grouped: dict[int, None] = {}
    for member in order:
        if member not in grouped:
            grouped.update(dict.fromkeys(clusters.get(member, [member])))
    return list(grouped)
