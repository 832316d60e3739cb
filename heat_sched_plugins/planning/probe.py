"""A fast feasibility test, without optimization or explanation."""

import numpy as np

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import (
    Preference,
    Problem,
    Result,
    Status,
)
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.numa.search import solve_with_hardware
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.feasibility import find_feasible
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.search_state import SearchState
from heat_sched_plugins.planning.solver.subproblem import Subproblem


def find_placement(request: Request, cloud: Cloud) -> dict[str, str] | None:
    """Return a placement that satisfies the hard policies.

    :returns: None if a short search finds none. That is not a proof.
    """
    problem = matching.build_problem(request, cloud, Preference.PACK)
    result = solve_with_hardware(problem, _solve_briefly)
    return dict(result.placements) if result.status is Status.PLACED else None


def _solve_briefly(problem: Problem) -> Result:
    placements = _search_placement(problem)
    if placements is None:
        return Result(Status.UNKNOWN)
    return Result(Status.PLACED, placements)


def _search_placement(problem: Problem) -> dict[str, str] | None:
    indexed = IndexedProblem(problem)
    hard_policies = [p for p in problem.request.policies if not p.soft]
    state = SearchState(Subproblem(indexed, hard_policies))
    if (
        not hard_policies
        and len({indexed.shapes[m] for m in indexed.new_members}) == 1
    ):
        return _pack_identical_members(state)
    if any(c.lacks_capacity(state) for c in state.subproblem.constraints):
        return None
    result = find_feasible(state, Deadline(problem.time_limit), max_rounds=2)
    if result.status is not Status.PLACED:
        return None
    return indexed.build_placements(state.hosts)


def _pack_identical_members(state: SearchState) -> dict[str, str] | None:
    """Fill the fullest hosts first with identical, unconstrained members."""
    members = state.indexed.new_members
    host_order = np.argsort(state.free_sizes, kind='stable')
    cumulative = state.get_max_members_per_host(members)[host_order].cumsum()
    if not cumulative.size or cumulative[-1] < len(members):
        return None
    positions = cumulative.searchsorted(np.arange(len(members)), 'right')
    hosts = list(state.hosts)
    for member, host in zip(
        members, host_order[positions].tolist(), strict=True
    ):
        hosts[member] = host
    return state.indexed.build_placements(hosts)
