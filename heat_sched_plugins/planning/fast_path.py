"""Skip the backend if the members' known hosts are an optimal plan."""

from heat_sched_plugins import checker
from heat_sched_plugins.exception import BackendFailed
from heat_sched_plugins.model.problem import Problem, Result, Status


def try_known_hosts(
    problem: Problem,
) -> tuple[Result, checker.Assessment] | None:
    """Place each member on its ``host`` or ``previous_host``, if optimal."""
    members = problem.request.members
    placements = {}
    for path, member in members.items():
        if not (host := member.host or member.previous_host):
            return None
        placements[path] = host
    try:
        assessment = checker.validate_plan(problem, placements)
    except BackendFailed:
        return None
    existing = {p: member.host for p, member in members.items() if member.host}
    if len(existing) < len(members):
        if assessment.soft_cost:
            return None
        # The traffic among the existing members is a lower bound.
        if assessment.traffic_cost and (
            assessment.traffic_cost
            > checker.assess(problem, existing).traffic_cost
        ):
            return None
    return Result(Status.PLACED, placements, optimal=True), assessment
