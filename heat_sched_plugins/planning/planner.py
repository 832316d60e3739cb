"""Build the problem, run a backend, and validate and refine its plan."""

import functools
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from heat_sched_plugins import checker
from heat_sched_plugins.exception import BackendFailed, InvalidInput
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import (
    DEFAULT_TIME_LIMIT,
    Preference,
    Problem,
    Result,
    Status,
)
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import (
    backends,
    fast_path,
    isolation,
    matching,
)
from heat_sched_plugins.planning.numa.search import solve_with_hardware
from heat_sched_plugins.planning.refinement import refine_plan
from heat_sched_plugins.planning.result_validation import validate_result

LOG = logging.getLogger(__name__)

#: In seconds.
MAX_TIME_LIMIT = 86_400


@dataclass(frozen=True)
class Outcome:
    """The problem that ``plan`` built, and its validated result."""

    problem: Problem
    result: Result
    #: None unless the status is ``PLACED``.
    assessment: checker.Assessment | None
    #: The time taken to build, solve and validate the problem.
    solve_seconds: float


def plan(
    request: Request,
    cloud: Cloud,
    *,
    backend: str = 'joint',
    prefer: Preference = Preference.SPREAD,
    time_limit: float = DEFAULT_TIME_LIMIT,
    isolate: bool = False,
) -> Outcome:
    """Place the request's members, or return the reason why that failed.

    :param backend: the name of an entry point in ``heat_sched.backends``.
    :param time_limit: the backend's time limit, in seconds.
    :param isolate: run the backend in a subprocess, with a timeout.
    :raises InvalidInput: if the request or ``time_limit`` is invalid.
    :raises ConfigurationError: if ``backend`` is not installed.
    :raises BackendFailed: if the backend raises, times out or returns an
        invalid result.
    """
    if not (math.isfinite(time_limit) and 0 < time_limit <= MAX_TIME_LIMIT):
        raise InvalidInput(
            f'The time limit must be above 0 and at most {MAX_TIME_LIMIT} '
            f'seconds, not {time_limit}.'
        )
    plugin = backends.find_backend(backend)
    solve_problem: Callable[[Problem], object]
    if isolate:
        solve_problem = functools.partial(
            isolation.solve_in_subprocess, plugin
        )
    else:
        solve_problem = plugin.load_solver()
    start_time = time.perf_counter()
    problem = matching.build_problem(request, cloud, prefer, time_limit)
    limited_problem = matching.add_build_limits(problem)
    result, assessment = _run_solver(limited_problem, plugin, solve_problem)
    if assessment or limited_problem is problem:
        problem = limited_problem
    else:
        result, assessment = _run_solver(problem, plugin, solve_problem)
    if not assessment and (
        extended := matching.add_pcpu_fallback(problem, cloud)
    ):
        extended_result, assessment = _run_solver(
            extended, plugin, solve_problem
        )
        # The first rejection is the one that names Placement's classes.
        if extended_result.status is not Status.INFEASIBLE:
            problem, result = extended, extended_result
    solve_seconds = time.perf_counter() - start_time
    return Outcome(problem, result, assessment, solve_seconds)


def _run_solver(
    problem: Problem,
    plugin: backends.BackendPlugin,
    solve_problem: Callable[[Problem], object],
) -> tuple[Result, checker.Assessment | None]:
    """Return the validated and refined result."""
    if known_plan := fast_path.try_known_hosts(problem):
        return known_plan
    raw_result: object = None

    def run_backend(backend_problem: Problem) -> Result:
        nonlocal raw_result
        raw_result = None
        raw_result = solve_problem(backend_problem)
        return validate_result(raw_result, problem, plugin.is_built_in)

    try:
        result = solve_with_hardware(problem, run_backend)
        assessment = None
        if result.status is Status.PLACED:
            assessment = checker.validate_plan(problem, result.placements)
    except BackendFailed as error:
        if raw_result is not None:
            LOG.error(
                'Backend %s returned %r. %s',
                plugin.entry_point.name,
                raw_result,
                error,
            )
        raise
    if assessment:
        return refine_plan(problem, result, assessment)
    return result, None
