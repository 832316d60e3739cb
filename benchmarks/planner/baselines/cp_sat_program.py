"""``IntegerProgram`` on CP-SAT, so that both libraries get one model."""

from ortools.sat.python import cp_model

from heat_sched_plugins.planning.solver.exact.highs import SolverStatus


class CpSatProgram:
    """:param lightweight: disable linearization, probing and symmetry."""

    def __init__(self, lightweight: bool = False) -> None:
        self._model = cp_model.CpModel()
        self._solver = cp_model.CpSolver()
        parameters = self._solver.parameters
        parameters.num_workers = 1
        if lightweight:
            parameters.linearization_level = 0
            parameters.cp_model_probing_level = 0
            parameters.symmetry_level = 0
        self.build_sum = cp_model.LinearExpr.sum
        self.add_constraint = self._model.add
        self.set_objective = self._model.minimize
        self.get_value = self._solver.value

    def add_variable(self, upper_bound: int) -> cp_model.IntVar:
        return self._model.new_int_var(0, upper_bound, '')

    def solve(self, work_limit: float, time_limit: float) -> SolverStatus:
        self._solver.parameters.max_deterministic_time = work_limit
        self._solver.parameters.max_time_in_seconds = time_limit
        status = self._solver.solve(self._model)
        return SolverStatus[self._solver.status_name(status)]
