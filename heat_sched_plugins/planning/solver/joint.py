"""The entry point of the built-in backend."""

from heat_sched_plugins.model.problem import Problem, Result, Status
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.explain.message import build_rejection
from heat_sched_plugins.planning.solver.explain.oracle import FeasibilityOracle
from heat_sched_plugins.planning.solver.feasibility import find_feasible
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.optimization import optimize_plan
from heat_sched_plugins.planning.solver.search_state import SearchState
from heat_sched_plugins.planning.solver.subproblem import Subproblem


class JointSolver:
    """The backend that places all members of a request together."""

    def solve(self, problem: Problem) -> Result:
        """Find a feasible plan and optimize it, or explain its absence."""
        deadline = Deadline(problem.time_limit)
        indexed = IndexedProblem(problem)
        state = SearchState(Subproblem(indexed, problem.request.policies))
        feasibility = find_feasible(state, deadline)
        if feasibility.status is Status.INFEASIBLE:
            oracle = FeasibilityOracle(indexed, deadline)
            return build_rejection(oracle, feasibility.conflict)
        if feasibility.status is Status.UNKNOWN:
            return Result(
                Status.UNKNOWN,
                reason=(
                    f'No placement was found within the time limit of '
                    f'{problem.time_limit:g} s, and the request was not '
                    f'proved infeasible.'
                ),
            )
        is_optimal = optimize_plan(state, deadline)
        placements = indexed.build_placements(state.hosts)
        return Result(Status.PLACED, placements, optimal=is_optimal)
