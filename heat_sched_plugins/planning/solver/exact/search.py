"""Run the exact solver on a presolved subproblem."""

from heat_sched_plugins.planning.solver.constraints.base import (
    LinearExpression,
)
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact.highs import (
    IntegerProgram,
    SolverStatus,
)
from heat_sched_plugins.planning.solver.exact.model import PlacementModel
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.search_state import Cost

#: What each proof is worth if the model excludes valid plans.
_UNPROVED_STATUSES = {
    SolverStatus.INFEASIBLE: SolverStatus.UNKNOWN,
    SolverStatus.OPTIMAL: SolverStatus.FEASIBLE,
}


class ExactSearch:
    """A search on one integer program.

    Each ``work_limit`` is in deterministic seconds, so runs are reproducible.
    """

    def __init__(
        self,
        presolved: PresolvedProblem,
        deadline: Deadline,
        program: IntegerProgram | None = None,
    ) -> None:
        self._deadline = deadline
        self.variable_count = presolved.variable_count
        self._program = program or IntegerProgram()
        self._model = PlacementModel(presolved, self._program, deadline)
        #: Each member's host in the last solution.
        self.hosts: list[int] | None = None

    def find_solution(self, work_limit: float) -> SolverStatus:
        """Search for a plan that satisfies the hard policies."""
        status = self._program.solve(
            work_limit, self._deadline.remaining_seconds
        )
        if status in (SolverStatus.OPTIMAL, SolverStatus.FEASIBLE):
            self.hosts = self._model.extract_hosts()
        if self._model.is_overconstrained:
            return _UNPROVED_STATUSES.get(status, status)
        return status

    def minimize_shortfall(
        self, cost: Cost, work_limit: float
    ) -> SolverStatus:
        """Search for a plan with a lower soft shortfall than ``cost``."""
        shortfall = self._model.encode_soft_shortfall()
        return self._minimize_objective(shortfall, cost[0], work_limit)

    def minimize_traffic(self, cost: Cost, work_limit: float) -> SolverStatus:
        """Search for a lower traffic cost at no higher soft shortfall."""
        self._model.add_inequality(
            self._model.encode_soft_shortfall(), cost[0]
        )
        traffic_cost = self._model.encode_traffic_cost()
        return self._minimize_objective(traffic_cost, cost[1], work_limit)

    def _minimize_objective(
        self, objective: LinearExpression, incumbent: int, work_limit: float
    ) -> SolverStatus:
        self._model.add_inequality(objective, incumbent - 1)
        self._program.set_objective(objective)
        return self.find_solution(work_limit)
