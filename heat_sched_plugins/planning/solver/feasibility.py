"""Find a plan that satisfies the hard policies, or prove that none exists."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from heat_sched_plugins.model.problem import Preference, Status
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.components import (
    find_connected_components,
)
from heat_sched_plugins.planning.solver.counting_proofs import prove_infeasible
from heat_sched_plugins.planning.solver.deadline import (
    Deadline,
    DeadlineExceeded,
)
from heat_sched_plugins.planning.solver.exact.core import extract_core
from heat_sched_plugins.planning.solver.exact.diving import PatternDive
from heat_sched_plugins.planning.solver.exact.highs import SolverStatus
from heat_sched_plugins.planning.solver.exact.patterns import PatternPool
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.exact.search import ExactSearch
from heat_sched_plugins.planning.solver.heuristics.greedy import (
    assign_greedily,
)
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    HostSelector,
    OverloadingHostSelector,
)
from heat_sched_plugins.planning.solver.heuristics.ordering import (
    group_attracted_members,
    sort_by_difficulty,
)
from heat_sched_plugins.planning.solver.heuristics.overload_repair import (
    OverloadRepair,
)
from heat_sched_plugins.planning.solver.heuristics.pattern_selection import (
    PatternHostSelector,
)
from heat_sched_plugins.planning.solver.indexed_problem import UNASSIGNED
from heat_sched_plugins.planning.solver.search_state import SearchState
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: Greedy passes that pack. Each starts with the members that failed before.
_PACKING_PASSES = 3
#: In the first round, a repair stops after this many steps without progress,
#: for each member and in total.
_STALLED_STEPS_PER_MEMBER = 2
_MAX_STALLED_STEPS = 700
#: The repairs of each round start from the greedy plan (False) or from the
#: patterns of a dive (True). Patterns ignore the policies, so they seldom suit
#: affinity components, whose first round has no dive.
_STARTS = (False, True, True, False, True)
_FIRST_STARTS_WITH_COMPONENTS = (False, False)
#: Without components, the first repair has at most this many steps.
_MAX_STEPS_BEFORE_DIVE = 600
#: The simplex iterations of a dive in the first round.
_DIVE_ITERATIONS = 30_000
#: The exact solver's work limit in the first round.
_EXACT_WORK_LIMIT = 3.0
#: The largest exact model to build, for each second of the time limit.
_MAX_VARIABLES_PER_SECOND = 10_000


class FeasibilityResult(NamedTuple):
    """Whether a subproblem has a plan."""

    status: Status
    #: If infeasible, hard policies that suffice for the proof.
    conflict: Sequence[Policy] = ()


def find_feasible(
    state: SearchState, deadline: Deadline, max_rounds: int | None = None
) -> FeasibilityResult:
    """Search for a feasible plan, with the cheapest methods first.

    :param state: must have no new member assigned. It holds the plan if the
        status is ``PLACED``.
    :param max_rounds: limits the rounds of overload repair and exact search,
        each twice as long as the last. By default they run until ``deadline``.
    """
    with contextlib.suppress(DeadlineExceeded):
        for result in _FeasibilitySearch(state, deadline).iter_results(
            max_rounds
        ):
            if result.status is not Status.UNKNOWN:
                return result
    return FeasibilityResult(Status.UNKNOWN)


class _FeasibilitySearch:
    def __init__(self, state: SearchState, deadline: Deadline) -> None:
        self._state = state
        self._subproblem = state.subproblem
        self._deadline = deadline
        self._order = sort_by_difficulty(state)
        #: The members that got no host in some pass, most recent first.
        self._failed_members: list[int] = []
        self._seeds = itertools.count()

    def iter_results(
        self, max_rounds: int | None
    ) -> Iterator[FeasibilityResult]:
        """Yield each method's result. Stop at the first conclusive one."""
        state = self._state
        if any(
            constraint.is_hard and constraint.get_shortfall()
            for constraint in self._subproblem.constraints
        ):
            yield self._build_infeasible_result()
        selector = HostSelector(state, state.indexed.problem.prefer)
        order = group_attracted_members(state, self._order)
        yield self._run_greedy_pass(selector, order, fail_fast=True)
        if prove_infeasible(state):
            yield self._build_infeasible_result()
        state.is_capacity_scarce = True
        # The proofs have restricted the allowed hosts of the components.
        self._order = sort_by_difficulty(state)
        selector = self._build_packing_selector()
        for retry in range(_PACKING_PASSES):
            order = (
                [*self._failed_members, *self._order] if retry else self._order
            )
            yield self._run_greedy_pass(selector, list(dict.fromkeys(order)))
        yield from self._solve_components()

        is_repairable = not assign_greedily(
            OverloadingHostSelector(state), self._order, self._deadline
        )
        greedy_plan = list(enumerate(state.hosts))
        exact_results = self._iter_exact_results()
        for round_index in itertools.islice(itertools.count(), max_rounds):
            if is_repairable:
                yield from self._repair_plans(greedy_plan, 2**round_index)
            if result := next(exact_results, None):
                yield result
            elif not is_repairable:
                return

    def _repair_plans(
        self, greedy_plan: Sequence[tuple[int, int]], work_factor: int
    ) -> Iterator[FeasibilityResult]:
        """Yield the result of each repair of one round."""
        state = self._state
        starts: Sequence[bool] = _STARTS
        if state.components and work_factor == 1:
            starts = _FIRST_STARTS_WITH_COMPONENTS
        stalled_steps = min(
            _STALLED_STEPS_PER_MEMBER * len(self._order), _MAX_STALLED_STEPS
        )
        for uses_patterns in starts:
            seed = next(self._seeds)
            if not uses_patterns:
                state.move_members(greedy_plan)
            elif not self._assign_patterns(seed, work_factor):
                continue
            is_short = seed == 0 and not state.components
            if OverloadRepair(state, self._deadline, seed).remove_overloads(
                stalled_steps * work_factor,
                _MAX_STEPS_BEFORE_DIVE if is_short else math.inf,
            ):
                yield FeasibilityResult(Status.PLACED)

    def _assign_patterns(self, seed: int, work_factor: int) -> bool:
        """Assign the members by a dive; return whether all got a host."""
        pool = self._pattern_pool
        if not len(pool.classes):
            return False
        dive = PatternDive(pool, self._deadline, seed)
        patterns = dive.choose_patterns(_DIVE_ITERATIONS * work_factor)
        if not patterns:
            return False
        self._state.unassign_all()
        selector = PatternHostSelector(self._state, pool, patterns)
        return not assign_greedily(selector, self._order, self._deadline)

    @functools.cached_property
    def _pattern_pool(self) -> PatternPool:
        return PatternPool(self._subproblem, self._deadline)

    def _build_infeasible_result(self) -> FeasibilityResult:
        hard_policies = [p for p in self._subproblem.policies if not p.soft]
        return FeasibilityResult(Status.INFEASIBLE, hard_policies)

    def _build_packing_selector(self) -> HostSelector:
        return HostSelector(self._state, Preference.PACK, use_costs=False)

    def _run_greedy_pass(
        self,
        selector: HostSelector,
        order: Sequence[int],
        fail_fast: bool = False,
    ) -> FeasibilityResult:
        failed = assign_greedily(
            selector, order, self._deadline, fail_fast=fail_fast
        )
        if not failed:
            return FeasibilityResult(Status.PLACED)
        if not fail_fast:
            self._failed_members = list(
                dict.fromkeys([*failed, *self._failed_members])
            )
        self._state.unassign_all()
        return FeasibilityResult(Status.UNKNOWN)

    def _solve_components(self) -> Iterator[FeasibilityResult]:
        """Solve separately each component on which the greedy passes fail.

        The components of the hard constraints interact only through capacity,
        so an infeasible one proves the subproblem infeasible. The plan of a
        feasible one stays in the state, as a start for the overload repair.
        """
        state = self._state
        selector = self._build_packing_selector()
        hard = [c for c in self._subproblem.constraints if c.is_hard]
        assignments: list[tuple[int, int]] = []
        for constraints in find_connected_components(
            hard, lambda constraint: constraint.units_by_member
        ):
            member_set = {m for c in constraints for m in c.units_by_member}
            members = [m for m in self._order if m in member_set]
            is_whole = len(members) == len(self._order)
            if is_whole or member_set.isdisjoint(self._failed_members):
                continue
            failed = assign_greedily(
                selector, members, self._deadline, fail_fast=True
            )
            state.move_members((member, UNASSIGNED) for member in members)
            if failed:
                policies = [constraint.policy for constraint in constraints]
                substate = SearchState(
                    Subproblem(state.indexed, policies, members)
                )
                result = find_feasible(substate, self._deadline, max_rounds=2)
                if result.status is Status.INFEASIBLE:
                    yield result
                elif result.status is Status.PLACED:
                    assignments += ((m, substate.hosts[m]) for m in members)
        state.move_members(assignments)
        if state.has_violation(member for member, _ in assignments):
            state.unassign_all()

    def _iter_exact_searches(self) -> Iterator[ExactSearch]:
        """Yield a search of the subproblem's core, then one of the whole."""
        whole = self._subproblem
        core = extract_core(whole)
        is_smaller = 0 < len(core.members) < len(whole.members)
        max_variables = _MAX_VARIABLES_PER_SECOND * self._deadline.time_limit
        for subproblem in (core, whole) if is_smaller else (whole,):
            presolved = PresolvedProblem(subproblem)
            if presolved.variable_count > max_variables:
                return
            yield ExactSearch(presolved, self._deadline)

    def _iter_exact_results(self) -> Iterator[FeasibilityResult]:
        """Yield one result per round, doubling the work limit each time."""
        work_limit = _EXACT_WORK_LIMIT
        selector = self._build_packing_selector()
        for search in self._iter_exact_searches():
            while search.find_solution(work_limit) is SolverStatus.UNKNOWN:
                self._deadline.raise_if_expired()
                yield FeasibilityResult(Status.UNKNOWN)
                work_limit *= 2
            if search.hosts is None:
                yield self._build_infeasible_result()
                return
            self._state.move_members(enumerate(search.hosts))
            if not assign_greedily(selector, self._order, self._deadline):
                yield FeasibilityResult(Status.PLACED)
