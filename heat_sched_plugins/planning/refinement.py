"""Apply the preferences that rank below the costs to any backend's plan."""

import dataclasses
import logging
from collections.abc import Mapping

from heat_sched_plugins import checker
from heat_sched_plugins.exception import BackendFailed
from heat_sched_plugins.model.problem import Problem, Result
from heat_sched_plugins.planning.numa.search import add_capacity_limits
from heat_sched_plugins.planning.scaling.index_order import order_indexes
from heat_sched_plugins.planning.solver.heuristics.proximity import (
    minimize_displacement,
)

LOG = logging.getLogger(__name__)


def refine_plan(
    problem: Problem, result: Result, assessment: checker.Assessment
) -> tuple[Result, checker.Assessment]:
    """Apply ``previous_host`` and ``indexed_groups`` to a validated plan."""
    for refine in (_apply_previous_hosts, order_indexes):
        placements = refine(problem, result.placements)
        if placements == result.placements:
            continue
        try:
            assessment = checker.validate_plan(problem, placements)
        except checker.NoCreateOrder as error:
            LOG.debug('Discarding a refined plan. %s', error)
        except BackendFailed:
            LOG.exception(
                'Discarding the invalid refined plan %r.', placements
            )
        else:
            result = dataclasses.replace(result, placements=placements)
    return result, assessment


def _apply_previous_hosts(
    problem: Problem, placements: Mapping[str, str]
) -> Mapping[str, str]:
    if any(
        member.host is None
        and member.previous_host in problem.cloud.by_name
        and member.previous_host != placements[path]
        for path, member in problem.request.members.items()
    ):
        return minimize_displacement(add_capacity_limits(problem), placements)
    return placements
