"""The violations of hard policies that do not block a stack's operations."""

from collections.abc import Mapping, Sequence

from heat_sched_plugins import checker
from heat_sched_plugins.conductor import placement_status
from heat_sched_plugins.db import assignment_store, plan_store
from heat_sched_plugins.db.models import Assignment, Plan
from heat_sched_plugins.model.problem import Problem


def get_tolerances(
    plan: Plan,
    assignments: Sequence[Assignment],
    hosts: Mapping[str, str],
    problem: Problem,
) -> dict[str, int]:
    """Return the maximum shortfall of each unchanged hard policy, by path.

    A policy that is already violated, as by a forced migration, may stay so
    if the operation does not increase its shortfall. A ``spread`` may also be
    violated by the removal of members from the template. A ``pin`` may stay
    violated only by members that the operation does not place again.

    :param plan: the stack's last plan, and ``assignments`` its assignments.
    :param hosts: the current host of each existing member, by path.
    """
    document = plan_store.load_document(plan)
    if not document or document.is_partial:
        return {}
    hosts_by_assignment = {
        assignment: host
        for assignment in assignments
        if assignment.state in assignment_store.ACTIVE_STATES
        and (host := hosts.get(assignment.path, assignment.host))
        in problem.cloud.by_name
    }
    status = placement_status.assess_assignments(
        plan,
        document,
        list(hosts_by_assignment),
        problem.cloud,
        {a.ticket: host for a, host in hosts_by_assignment.items()},
    )
    after_removals = checker.assess(problem, status.placements).shortfalls
    tolerances = {}
    for policy in problem.request.policies:
        if not policy.soft and policy in document.policies:
            shortfall = status.assessment.shortfalls[policy.path]
            if policy.balances_domains:
                shortfall = max(shortfall, after_removals[policy.path])
            if policy.pins_members:
                fixed_shortfall = _assess_fixed_members(problem)[policy.path]
                shortfall = min(shortfall, fixed_shortfall)
            if shortfall:
                tolerances[policy.path] = shortfall
    return tolerances


def _assess_fixed_members(problem: Problem) -> Mapping[str, int]:
    members = problem.request.members
    hosts = {path: m.host for path, m in members.items() if m.host}
    return checker.assess(problem, hosts).shortfalls
