"""The adapter for the HiGHS solver."""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import Any

import highspy
import numpy as np

from heat_sched_plugins.planning.solver.constraints.base import (
    LinearExpression,
)
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.indexed_problem import IntArray, Vector

#: HiGHS has no work limit, but polls for an interrupt at points that do not
#: depend on time. A poll's work is a factor times the size of the model: its
#: coefficients plus an overhead. Polls are rarer at the root than in the tree.
_ROOT_POLL_WORK = 3e-6
_TREE_POLL_WORK = 4e-7
_POLL_OVERHEAD = 200
#: HiGHS's tolerance of 1e-6 times a coefficient must stay well below 1. A row
#: with a larger coefficient than this is split into digits.
_MAX_COEFFICIENT = 2**14
_DIGIT_BASE = 2**10
#: The work limit of the search that checks a proof of infeasibility.
_CONFIRMATION_WORK_LIMIT = 0.3

#: A lower bound, an upper bound, and the coefficient of each variable.
_Row = tuple[float, float, dict[int, int]]


class SolverStatus(enum.Enum):
    """The result of a search."""

    OPTIMAL = enum.auto()
    FEASIBLE = enum.auto()
    INFEASIBLE = enum.auto()
    UNKNOWN = enum.auto()


def _create_solver(**options: object) -> Any:
    solver: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in {'output_flag': False, 'threads': 1, **options}.items():
        solver.setOptionValue(name, value)
    return solver


class IntegerProgram:
    """An integer linear program with integer coefficients."""

    def __init__(self) -> None:
        self._solver = _create_solver(mip_rel_gap=0.0)
        self._upper_bounds: list[int] = []
        self._rows: list[_Row] = []
        self._objective: LinearExpression = None
        self._values: list[int] = []
        self._seeds = itertools.count()

    def add_variable(self, upper_bound: int) -> LinearExpression:
        """Add an integer variable from 0 to ``upper_bound``."""
        self._upper_bounds.append(upper_bound)
        return highspy.highs_var(len(self._upper_bounds) - 1, self._solver)

    def build_sum(
        self, values: Sequence[LinearExpression]
    ) -> LinearExpression:
        """Return the sum of ``values`` as one expression."""
        return self._solver.qsum(values, 0)

    def add_constraint(self, comparison: Any) -> None:
        """Require a comparison (``<=``, ``>=`` or ``==``) to be true."""
        if isinstance(comparison, bool):
            comparison = self.build_sum([]) >= int(not comparison)
        coefficients = _merge_coefficients(comparison)
        self._add_row(coefficients, *comparison.bounds)

    def _add_row(
        self, coefficients: dict[int, int], lower: float, upper: float
    ) -> None:
        # Dividing by the common factor makes the row independent of the unit
        # of a resource, and rounding its bounds tightens the relaxation.
        divisor = math.gcd(*coefficients.values()) or 1
        row = {i: value // divisor for i, value in coefficients.items()}
        lower = lower if math.isinf(lower) else -(-lower // divisor)
        upper = upper if math.isinf(upper) else upper // divisor
        if max(map(abs, row.values()), default=0) <= _MAX_COEFFICIENT:
            self._rows.append((lower, upper, row))
            return
        if not math.isinf(upper):
            self._add_digit_rows(row, upper)
        if not math.isinf(lower):
            self._add_digit_rows({i: -n for i, n in row.items()}, -lower)

    def _add_digit_rows(self, row: dict[int, int], upper: float) -> None:
        """Bound the low and the high digits of a sum, joined by a carry."""
        base = _DIGIT_BASE
        carry = self.add_variable(
            sum(self._upper_bounds[i] for i in row)
        ).index
        low = {i: value % base for i, value in row.items()}
        high = {i: value // base for i, value in row.items()}
        self._add_row({**low, carry: -base}, -math.inf, upper % base)
        self._add_row({**high, carry: 1}, -math.inf, upper // base)

    def set_objective(self, cost: LinearExpression) -> None:
        """Set the expression to minimize."""
        self._objective = cost

    def solve(self, work_limit: float, time_limit: float) -> SolverStatus:
        """Search on one thread until the result is known or a limit expires.

        :param work_limit: in deterministic units of roughly a second.
        :param time_limit: in wall-clock seconds.
        """
        deadline = Deadline(time_limit)
        status = self._run_solver(work_limit, time_limit, 'on')
        if status is SolverStatus.INFEASIBLE and self._objective is None:
            # HiGHS's presolve rejects a few feasible models with large
            # coefficients, so a search without it may overrule the proof.
            second_status = self._run_solver(
                min(work_limit, _CONFIRMATION_WORK_LIMIT),
                deadline.remaining_seconds,
                'off',
            )
            if second_status is not SolverStatus.UNKNOWN:
                return second_status
        return status

    def _run_solver(
        self, work_limit: float, time_limit: float, presolve: str
    ) -> SolverStatus:
        if not time_limit:
            return SolverStatus.UNKNOWN
        solver = self._solver
        self._load_model()
        solver.setOptionValue('presolve', presolve)
        solver.setOptionValue('time_limit', float(time_limit))
        # A new seed keeps a second search from repeating the first.
        solver.setOptionValue('random_seed', next(self._seeds))
        remaining = work_limit / (solver.getNumNz() + _POLL_OVERHEAD)

        def count_work(event: Any) -> None:
            nonlocal remaining
            is_root = not event.data_out.mip_node_count
            remaining -= _ROOT_POLL_WORK if is_root else _TREE_POLL_WORK
            event.interrupt(remaining < 0)

        solver.cbMipInterrupt.subscribe(count_work)
        solver.run()
        solver.cbMipInterrupt.clear()
        status, solution = solver.getModelStatus(), solver.getSolution()
        if status == highspy.HighsModelStatus.kInfeasible:
            return SolverStatus.INFEASIBLE
        if not solution.value_valid:
            return SolverStatus.UNKNOWN
        self._values = [round(value) for value in solution.col_value]
        # HiGHS accepts a solution within floating-point tolerances.
        if not all(
            lower <= sum(self._values[i] * n for i, n in row.items()) <= upper
            for lower, upper, row in self._rows
        ):
            return SolverStatus.UNKNOWN
        if status == highspy.HighsModelStatus.kOptimal:
            return SolverStatus.OPTIMAL
        return SolverStatus.FEASIBLE

    def get_value(self, variable: LinearExpression) -> int:
        """Return the value of ``variable`` in the last solution."""
        return self._values[int(variable)]

    def _load_model(self) -> None:
        solver = self._solver
        solver.clearModel()
        # HiGHS ignores the rows of a model without variables.
        upper_bounds = self._upper_bounds or [0]
        count = len(upper_bounds)
        solver.addVars(count, np.zeros(count), upper_bounds)
        solver.changeColsIntegrality(
            count, np.arange(count), np.ones(count, np.uint8)
        )
        if self._objective is not None:
            costs = _merge_coefficients(self.build_sum([self._objective]))
            solver.changeColsCost(len(costs), [*costs], [*costs.values()])
        rows = [row for _, _, row in self._rows]
        starts = [0, *itertools.accumulate(map(len, rows))]
        solver.addRows(
            len(rows),
            [lower for lower, _, _ in self._rows],
            [upper for _, upper, _ in self._rows],
            starts.pop(),
            starts,
            [index for row in rows for index in row],
            [value for row in rows for value in row.values()],
        )


def _merge_coefficients(expression: LinearExpression) -> dict[int, int]:
    coefficients: dict[int, int] = {}
    for index, value in zip(expression.idxs, expression.vals, strict=True):
        coefficients[index] = coefficients.get(index, 0) + int(value)
    return coefficients


class LinearProgram:
    """Minimizes ``costs @ x`` for ``matrix @ x >= bounds`` and ``x >= 0``.

    Columns can be added and removed; each solve starts from the last basis.
    """

    def __init__(self, row_count: int) -> None:
        self._solver = _create_solver(presolve='off', simplex_strategy=0)
        zeros = np.zeros(row_count)
        self._solver.addRows(row_count, zeros, zeros, 0, [], [], [])
        #: The simplex iterations of all solves.
        self.iteration_count = 0

    def add_columns(self, costs: Vector, columns: Vector) -> None:
        """Append a variable for each row of the dense array ``columns``."""
        count = len(columns)
        variables, rows = columns.nonzero()
        self._solver.addCols(
            count,
            costs,
            np.zeros(count),
            np.full(count, np.inf),
            len(rows),
            np.searchsorted(variables, np.arange(count)),
            rows,
            columns[variables, rows],
        )

    def remove_columns(self, indexes: IntArray) -> None:
        """Remove the variables at the ascending ``indexes``."""
        self._solver.deleteCols(len(indexes), indexes)

    def set_bounds(self, bounds: Vector) -> None:
        """Set the lower bound of each row."""
        count = len(bounds)
        self._solver.changeRowsBounds(
            count, np.arange(count), bounds, np.full(count, np.inf)
        )

    def solve(self) -> tuple[Vector, Vector]:
        """Return the value of each variable and the dual value of each row."""
        self._solver.run()
        self.iteration_count += self._solver.getInfo().simplex_iteration_count
        solution = self._solver.getSolution()
        return np.array(solution.col_value), np.array(solution.row_dual)
