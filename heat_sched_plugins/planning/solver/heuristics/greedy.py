"""Assign members one at a time, and each affinity component atomically."""

from collections.abc import Sequence

import numpy as np

from heat_sched_plugins.planning.solver.affinity_components import (
    AffinityComponent,
)
from heat_sched_plugins.planning.solver.capacity_bounds import (
    find_viable_hosts,
)
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    HostSelector,
)
from heat_sched_plugins.planning.solver.indexed_problem import UNASSIGNED, Mask

#: The domains to try for one component, and the hosts to try for one member.
_MAX_ATTEMPTS = 8


def assign_greedily(
    selector: HostSelector,
    order: Sequence[int],
    deadline: Deadline,
    *,
    fail_fast: bool = False,
    first_member_hosts: Mask | None = None,
) -> list[int]:
    """Assign the unassigned members in ``order``; return those that remain.

    :param fail_fast: stop at the first member that gets no host.
    :param first_member_hosts: restricts the hosts of ``order[0]``.
    """
    state = selector.state
    assigner = _GreedyAssigner(selector, order, deadline)
    if first_member_hosts is not None and not assigner.assign_member(
        order[0], first_member_hosts
    ):
        return state.list_unassigned(order)
    skipped = set()
    for member in order:
        if member not in skipped and not assigner.assign_member(member):
            if fail_fast:
                break
            for component in state.components_by_member[member]:
                if not component.used_domains:
                    skipped.update(component.members)
    return state.list_unassigned(order)


class _GreedyAssigner:
    def __init__(
        self, selector: HostSelector, order: Sequence[int], deadline: Deadline
    ) -> None:
        self._selector = selector
        self._state = selector.state
        self._deadline = deadline
        self._ranks = {member: rank for rank, member in enumerate(order)}
        #: The members assigned so far, in order, for backtracking.
        self._trail: list[int] = []
        #: Nested components multiply their attempts, so the total is limited.
        self._backtrack_budget = _MAX_ATTEMPTS * len(order)

    def assign_member(self, member: int, mask: Mask | None = None) -> bool:
        """Assign a member and its components; return whether all fit."""
        if self._state.hosts[member] != UNASSIGNED:
            return True
        unassigned_components = [
            component
            for component in self._state.components_by_member[member]
            if component.max_domains == 1 and not component.used_domains
        ]
        return self._assign_components(member, unassigned_components, mask)

    def _assign_components(
        self,
        first_member: int,
        components: Sequence[AffinityComponent],
        mask: Mask | None,
    ) -> bool:
        """Assign ``first_member``, then its components in its domains."""
        if not components:
            return self._assign_best_host(first_member, mask)
        component, *inner_components = components
        level = component.level
        members = sorted(component.members, key=self._ranks.__getitem__)
        for attempt in range(_MAX_ATTEMPTS):
            trail_length = len(self._trail)
            if not self._assign_components(
                first_member, inner_components, mask
            ):
                return False
            domain = level.domain_by_host[self._state.hosts[first_member]]
            if all(map(self.assign_member, members)):
                return True
            self._backtrack_to(trail_length)
            if self._backtrack_budget < 0:
                break
            mask = (level.domains != domain) & (True if mask is None else mask)
            if attempt == 0 and not self._selector.allows_overload:
                mask &= find_viable_hosts(self._state, component)
        return False

    def _assign_best_host(self, member: int, mask: Mask | None) -> bool:
        state = self._state
        for _ in range(_MAX_ATTEMPTS):
            self._deadline.raise_if_expired()
            host = self._selector.select_host(member, mask)
            if host == UNASSIGNED:
                break
            state.assign_member(member, host)
            # The selector uses estimates, so check the actual shortfalls.
            if not state.has_violation([member]):
                self._trail.append(member)
                return True
            state.unassign_member(member)
            other_hosts = np.arange(len(state.free_sizes)) != host
            mask = other_hosts if mask is None else other_hosts & mask
        return False

    def _backtrack_to(self, trail_length: int) -> None:
        self._backtrack_budget -= len(self._trail) - trail_length
        while len(self._trail) > trail_length:
            self._state.unassign_member(self._trail.pop())
