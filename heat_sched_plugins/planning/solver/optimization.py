"""Reduce the cost of a feasible plan until further gains are unlikely."""

import contextlib

from heat_sched_plugins.planning.solver.constraints.base import Constraint
from heat_sched_plugins.planning.solver.deadline import (
    Deadline,
    DeadlineExceeded,
)
from heat_sched_plugins.planning.solver.exact.highs import SolverStatus
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.exact.search import ExactSearch
from heat_sched_plugins.planning.solver.heuristics.lns import (
    LargeNeighborhoodSearch,
)
from heat_sched_plugins.planning.solver.heuristics.traffic_search import (
    TrafficSearch,
)
from heat_sched_plugins.planning.solver.search_state import (
    Cost,
    SearchState,
    sum_costs,
)

#: The exact solver optimizes a model of at most this number of variables.
_MAX_EXACT_VARIABLES = 600
#: Its deterministic seconds per objective, as a fraction of the time limit.
_EXACT_WORK_FRACTION = 0.05


def optimize_plan(state: SearchState, deadline: Deadline) -> bool:
    """Improve the plan in ``state``; return whether it is proved optimal."""
    subproblem = state.subproblem
    if (
        not any(state.get_cost(subproblem.constraints))
        or not subproblem.members
    ):
        return True
    min_costs = _compute_min_costs(state)
    lower_bound = sum_costs(min_costs)
    if state.get_cost(min_costs)[0] > lower_bound[0]:
        soft = {c: n for c, n in min_costs.items() if not c.has_traffic_cost}
        _run_search(LargeNeighborhoodSearch(state, soft, deadline), state)
    if state.get_cost(min_costs)[1] > lower_bound[1]:
        _run_search(TrafficSearch(state, lower_bound[1], deadline), state)
    with contextlib.suppress(DeadlineExceeded):
        return state.get_cost(min_costs) == lower_bound or _optimize_exactly(
            state, lower_bound, deadline
        )
    return False


def _run_search(
    search: LargeNeighborhoodSearch | TrafficSearch, state: SearchState
) -> None:
    """Leave the best plan in ``state``, even if the deadline expires."""
    with contextlib.suppress(DeadlineExceeded):
        search.improve_plan()
    state.move_members(enumerate(search.best_hosts))


def _compute_min_costs(state: SearchState) -> dict[Constraint, int]:
    """Return a lower bound on the cost of each constraint that has a cost."""
    plan = list(state.hosts)
    state.unassign_all()
    min_costs: dict[Constraint, int] = {}
    for constraint in state.subproblem.constraints:
        if constraint.has_traffic_cost:
            min_costs[constraint] = constraint.get_cost()
        elif not constraint.is_hard:
            min_shortfall = constraint.get_lower_bound(state)
            min_costs[constraint] = constraint.policy.weight * min_shortfall
    state.move_members(enumerate(plan))
    return min_costs


def _optimize_exactly(
    state: SearchState, lower_bound: Cost, deadline: Deadline
) -> bool:
    """Minimize each objective in order, if the exact model is small.

    :returns: whether the plan in ``state`` is now proved optimal.
    """
    constraints = state.subproblem.constraints
    pair_count = sum(constraint.pair_count for constraint in constraints)
    # Each pair needs a variable, and presolving a large problem is slow.
    if pair_count > _MAX_EXACT_VARIABLES:
        return False
    presolved = PresolvedProblem(state.subproblem)
    host_count = len(
        {h for c in presolved.equivalence_classes for h in c.max_counts}
    )
    variable_count = presolved.variable_count + pair_count * host_count
    if variable_count > _MAX_EXACT_VARIABLES:
        return False
    is_optimal = True
    work_limit = _EXACT_WORK_FRACTION * deadline.time_limit
    minimizers = ExactSearch.minimize_shortfall, ExactSearch.minimize_traffic
    for objective, minimize in enumerate(minimizers):
        cost = state.get_cost(constraints)
        if cost[objective] > lower_bound[objective]:
            search = ExactSearch(presolved, deadline)
            is_optimal &= minimize(search, cost, work_limit) in (
                SolverStatus.OPTIMAL,
                SolverStatus.INFEASIBLE,
            )
            if search.hosts:
                state.move_members(enumerate(search.hosts))
    return is_optimal
