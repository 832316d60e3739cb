"""Solve the requests of a live stack, and reuse solutions that are valid."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Mapping

from heat_sched_plugins import checker, conf, exception, planning
from heat_sched_plugins.db.documents import StoredSolution
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import (
    Preference,
    Problem,
    Result,
    Status,
)
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import backends, matching
from heat_sched_plugins.stacks.request_builder import (
    RELAXED_HARD_POLICY_WEIGHT,
)

#: The maximum shortfall that a plan may leave, by the path of a hard policy.
Tolerances = Mapping[str, int]


def solve_request(
    request: Request,
    cloud: Cloud,
    prefer: Preference | None = None,
    isolate: bool = True,
) -> planning.Outcome:
    """Solve a request with the configured backend and time limit.

    :param prefer: overrides ``[heat_sched] prefer``.
    :param isolate: if False, a built-in backend runs in this process.
    """
    backend = conf.CONF.backend
    return planning.plan(
        request,
        cloud,
        backend=backend,
        prefer=prefer or Preference(conf.CONF.prefer),
        time_limit=conf.CONF.time_limit,
        isolate=isolate or not backends.find_backend(backend).is_built_in,
    )


def validate_placements(
    request: Request, cloud: Cloud, placements: Mapping[str, str]
) -> planning.Outcome | None:
    """Return the outcome for given placements, or None if they are invalid."""
    problem = matching.build_problem(request, cloud)
    try:
        assessment = checker.validate_plan(problem, placements)
    except exception.BackendFailed:
        return None
    result = Result(Status.PLACED, placements)
    return planning.Outcome(problem, result, assessment, 0)


class CachingSolver:
    """Solves the requests of one plan, unless a cached solution is valid.

    :param cached_solutions: the ``solutions`` of the operation's admission.
    :param get_tolerances: called for a problem that has no solution.
    """

    def __init__(
        self,
        cached_solutions: Mapping[str, StoredSolution],
        get_tolerances: Callable[[Problem], Tolerances],
    ) -> None:
        self._cached_solutions = cached_solutions
        self._get_tolerances = get_tolerances
        #: The solutions that this solver has computed, by request digest.
        self.solutions: dict[str, StoredSolution] = {}

    def solve(
        self, request: Request, cloud: Cloud, isolate: bool = True
    ) -> planning.Outcome:
        """Solve a request. Without a solution, ``assessment`` is None."""
        digest = hashlib.sha256(repr(request).encode()).hexdigest()[:32]
        solution = self._cached_solutions.get(digest)
        if solution and (cached := _reuse_solution(solution, request, cloud)):
            return cached
        outcome = solve_request(request, cloud, isolate=isolate)
        tolerances: Tolerances = {}
        if not outcome.assessment and (
            tolerances := self._get_tolerances(outcome.problem)
        ):
            relaxed_outcome = solve_request(
                _relax_policies(request, tolerances), cloud, isolate=isolate
            )
            if _is_within_tolerances(relaxed_outcome, tolerances):
                outcome = relaxed_outcome
        hosts = {
            path: host
            for path, host in outcome.result.placements.items()
            if not request.members[path].host
        }
        if outcome.assessment and hosts:
            self.solutions[digest] = {'hosts': hosts, 'tolerances': tolerances}
        return outcome


def _reuse_solution(
    solution: StoredSolution, request: Request, cloud: Cloud
) -> planning.Outcome | None:
    tolerances = solution['tolerances']
    existing_hosts = {p: m.host for p, m in request.members.items() if m.host}
    outcome = validate_placements(
        _relax_policies(request, tolerances),
        cloud,
        existing_hosts | solution['hosts'],
    )
    is_valid = outcome and _is_within_tolerances(outcome, tolerances)
    return outcome if is_valid else None


def _is_within_tolerances(
    outcome: planning.Outcome, tolerances: Tolerances
) -> bool:
    assessment = outcome.assessment
    return assessment is not None and all(
        assessment.shortfalls[path] <= max_shortfall
        for path, max_shortfall in tolerances.items()
    )


def _relax_policies(request: Request, paths: Collection[str]) -> Request:
    relaxed_policies = tuple(
        dataclasses.replace(
            policy, soft=True, weight=RELAXED_HARD_POLICY_WEIGHT
        )
        if policy.path in paths
        else policy
        for policy in request.policies
    )
    return dataclasses.replace(request, policies=relaxed_policies)
