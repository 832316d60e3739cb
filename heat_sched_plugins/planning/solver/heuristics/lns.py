"""Reduce the soft shortfall of a plan by large-neighborhood search."""

import random
from collections.abc import Mapping

from heat_sched_plugins.model.problem import Preference
from heat_sched_plugins.planning.solver.constraints.base import Constraint
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.heuristics.greedy import (
    assign_greedily,
)
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    HostSelector,
)
from heat_sched_plugins.planning.solver.heuristics.neighborhoods import (
    Neighborhood,
    NeighborhoodSampler,
)
from heat_sched_plugins.planning.solver.indexed_problem import UNASSIGNED
from heat_sched_plugins.planning.solver.search_state import SearchState

#: The work budget for each second of the time limit. One unit assigns one
#: member on a small cloud. The whole budget takes over half of the limit.
_WORK_PER_SECOND = 15_000
#: The step limit of each short round. They repeat while they make progress.
_MAX_SHORT_ROUND_STEPS = 300
#: The steps per member in each of the long rounds that follow.
_LONG_ROUND_STEPS_PER_MEMBER = (10, 40, 160)
#: If more than this fraction of the steps fail, capacity is scarce and the
#: search tolerates one more stalled round.
_SCARCE_FAILURE_RATE = 0.1


class LargeNeighborhoodSearch:
    """Improves the complete plan in ``state``. ``best_hosts`` is the result.

    :param min_costs: a lower bound for the cost of each soft constraint.
    """

    def __init__(
        self,
        state: SearchState,
        min_costs: Mapping[Constraint, int],
        deadline: Deadline,
    ) -> None:
        self._state = state
        self._min_costs = min_costs
        self._deadline = deadline
        self._rng = random.Random(0)
        self._selector = HostSelector(state, Preference.PACK, rng=self._rng)
        self._sampler = NeighborhoodSampler(state, self._rng)
        self._constraints = list(min_costs)
        self._cost = self._best_cost = state.get_cost(min_costs)[0]
        self._lower_bound = sum(min_costs.values())
        self._remaining_work = _WORK_PER_SECOND * deadline.time_limit
        self._step_count = self._failure_count = 0
        self.best_hosts = list(state.hosts)

    def improve_plan(self) -> None:
        """Search until the lower bound, a stall or the end of the budget."""
        members = {m for c in self._constraints for m in c.members}
        member_count = len(
            members.intersection(self._state.subproblem.members)
        )
        while self._run_round(min(_MAX_SHORT_ROUND_STEPS, 5 * member_count)):
            pass
        is_scarce = (
            self._failure_count > _SCARCE_FAILURE_RATE * self._step_count
        )
        remaining_stalls = 2 if is_scarce else 1
        for steps_per_member in _LONG_ROUND_STEPS_PER_MEMBER:
            if remaining_stalls and not self._run_round(
                steps_per_member * member_count
            ):
                remaining_stalls -= 1

    def _run_round(self, step_count: int) -> bool:
        """Return whether ``step_count`` steps reduced the shortfall."""
        initial_cost = self._cost
        for _ in range(step_count):
            if self._cost <= self._lower_bound or self._remaining_work < 0:
                return False
            self._try_neighborhood(
                self._sampler.sample_neighborhood(
                    self._sample_improvable_constraint()
                )
            )
            if self._cost < self._best_cost:
                self._best_cost = self._cost
                self.best_hosts = list(self._state.hosts)
        return self._cost < initial_cost

    def _sample_improvable_constraint(self) -> Constraint:
        while True:
            constraint = self._rng.choice(self._constraints)
            if constraint.get_cost() > self._min_costs[constraint]:
                return constraint

    def _try_neighborhood(self, neighborhood: Neighborhood) -> None:
        """Reassign the members, and revert if the shortfall rises."""
        state = self._state
        members, first_member_hosts = neighborhood
        old_hosts = [(member, state.hosts[member]) for member in members]
        constraints = {
            c for m in members for c in state.constraints_by_member[m]
        }
        self._record_work(members)
        old_cost = state.get_cost(constraints)[0]
        state.move_members((member, UNASSIGNED) for member in members)
        if assign_greedily(
            self._selector,
            members,
            self._deadline,
            fail_fast=True,
            first_member_hosts=first_member_hosts,
        ):
            self._failure_count += 1
        elif (new_cost := state.get_cost(constraints)[0]) <= old_cost:
            self._cost += new_cost - old_cost
            self._sampler.record_moves(old_hosts)
            return
        state.move_members(old_hosts)

    def _record_work(self, members: list[int]) -> None:
        """Deduct a step's work, which grows with hosts and constraints."""
        state = self._state
        constraint_work = sum(
            constraint.work_per_assignment
            for member in members
            for constraint in state.constraints_by_member[member]
        )
        host_factor = 1 + len(state.free_sizes) / 2000
        self._step_count += 1
        self._remaining_work -= (
            (1 + len(members) + constraint_work) / 3 * host_factor
        )
