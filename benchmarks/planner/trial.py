"""Time one solver on one case, and validate its answer with the checker."""

import dataclasses
import importlib
import multiprocessing
import os
import resource
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.planner.baselines import rebalancer_search
from benchmarks.planner.stack import Case
from heat_sched_plugins import checker, planning
from heat_sched_plugins.exception import BackendFailed
from heat_sched_plugins.model.problem import Result, Status
from heat_sched_plugins.planning import backends, matching

Value = TypeVar('Value')
Solve = Callable[[Case], Result]

PLANNER = 'planner'
LOOP = 'plain loop'
NOVA = 'Nova'
REBALANCER = 'Rebalancer'
CP_SAT = 'textbook CP-SAT'
HIGHS = 'textbook HiGHS'
REDUCED_CP_SAT = 'reduced CP-SAT'
REDUCED_HIGHS = 'reduced HiGHS'

_BASELINES = {
    LOOP: ('filter_loop', 'solve_case'),
    NOVA: ('nova_scheduler', 'solve_case'),
    CP_SAT: ('programs', 'solve_textbook_cp_sat'),
    HIGHS: ('programs', 'solve_textbook_highs'),
    REDUCED_CP_SAT: ('programs', 'solve_reduced_cp_sat'),
    REDUCED_HIGHS: ('programs', 'solve_reduced_highs'),
}

#: A plan's traffic cost may be this multiple of the planted one.
_TRAFFIC_MARGIN = 1.05


class Trial(NamedTuple):
    #: "correct", or the kind of failure.
    verdict: str
    seconds: float
    cpu_seconds: float
    peak_mib: float
    #: As a multiple of the planted answer's, if that has any.
    traffic_cost: float | None


def call_in_new_process(
    function: Callable[..., Value], *arguments: Any
) -> Value:
    """Call with cold caches, as a real plan is, and with its own memory."""
    # NumPy's idle BLAS threads spin after its import, which adds CPU time.
    os.environ['OPENBLAS_NUM_THREADS'] = '1'
    with multiprocessing.get_context('spawn').Pool(1) as pool:
        return pool.apply(function, arguments)


def load_solver(solver_name: str) -> Solve:
    if solver_name == PLANNER:
        importlib.import_module('heat_sched_plugins.planning.solver.joint')
        importlib.import_module('heat_sched_plugins.planning.planner')
        return lambda case: (
            planning.plan(case.request, case.cloud, prefer=case.prefer).result
        )
    module, name = _BASELINES[solver_name]
    # Nova's dependencies warn at length when they are imported.
    with warnings.catch_warnings(record=True):
        baseline = importlib.import_module(f'.baselines.{module}', __package__)
    return getattr(baseline, name)


def run_trial(
    solver_name: str,
    build_case: Callable[[], Case],
    rebalancer_python: Path | None = None,
) -> Trial:
    if solver_name == REBALANCER:
        case = build_case()
        result, *usage = rebalancer_search.measure_case(
            case, rebalancer_python
        )
    else:
        solve, case = load_solver(solver_name), build_case()
        result, *usage = _measure_case(case, solve)
    verdict, traffic_cost = evaluate_result(case, result)
    return Trial(verdict, *usage, traffic_cost)


def _measure_case(
    case: Case, solve: Solve
) -> tuple[Result, float, float, float]:
    """Return the result, the seconds, the CPU seconds and the peak MiB."""
    # Finding the installed backends is part of starting, not of solving.
    backends.find_backend('joint')
    wall, cpu = time.perf_counter(), time.process_time()
    result = solve(case)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return result, wall, cpu, peak_mib


def evaluate_result(case: Case, result: Result) -> tuple[str, float | None]:
    """Return the verdict, and the traffic cost over the planted answer's."""
    problem = matching.build_problem(case.request, case.cloud)
    planted_cost = 0
    if case.planted:
        rest = [
            p for p in case.request.policies if p.path not in case.conflict
        ]
        request = dataclasses.replace(case.request, policies=tuple(rest))
        feasible = dataclasses.replace(problem, request=request)
        planted_cost = checker.validate_plan(
            feasible, case.planted
        ).traffic_cost
    if result.status is Status.UNKNOWN:
        return 'no answer', None
    if result.status is Status.INFEASIBLE:
        if not case.conflict:
            return 'wrongly rejected', None
        named = set(result.conflict) == case.conflict
        return 'correct' if named else 'unexplained', None
    try:
        cost = checker.validate_plan(problem, result.placements).traffic_cost
    except BackendFailed:
        return 'violated a policy', None
    if not planted_cost:
        return 'correct', None
    ratio = cost / planted_cost
    return 'correct' if ratio <= _TRAFFIC_MARGIN else 'too costly', ratio
