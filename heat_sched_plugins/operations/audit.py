"""Find the violated policies and the failed members of all stacks."""

from collections.abc import Iterator
from typing import NamedTuple

from heat_sched_plugins import exception, report
from heat_sched_plugins.conductor import member_health
from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.conductor.shared_capacity import SharedCapacity
from heat_sched_plugins.db import plan_store
from heat_sched_plugins.model.group_ids import is_foreign_path
from heat_sched_plugins.operations import stack_lookup
from heat_sched_plugins.report.summary import get_natural_sort_key

#: The state of a violated soft policy.
SOFT_VIOLATION_STATE = 'short'
#: The state of a stack that cannot be checked.
UNKNOWN_STATE = 'unknown'


class Finding(NamedTuple):
    """A row of ``heat-sched audit``. The field names are its columns."""

    stack: str
    stack_id: str
    project: str
    policy: str
    #: "broken", SOFT_VIOLATION_STATE, UNKNOWN_STATE, or that of a HealthEntry.
    state: str
    shortfall: int | None
    hosts: list[str]
    detail: str


def iter_findings() -> Iterator[Finding]:
    """Yield the findings of all stacks, and one for each unchecked stack."""
    plans = [plan for plan in plan_store.list_plans() if plan.document]
    if not plans:
        return
    stack_names = stack_lookup.get_stack_names()
    capacity = SharedCapacity.from_plans(plans)
    for plan in plans:
        stack_id = plan.root_stack_id
        columns = stack_names.get(stack_id, ''), stack_id, plan.project_id
        try:
            status = stack_lookup.get_placement_status(stack_id, capacity)
        except (
            exception.ConfigurationError,
            exception.ServerUnreachable,
        ) as error:
            yield Finding(*columns, '', UNKNOWN_STATE, None, [], str(error))
        else:
            if status:
                yield from iter_stack_findings(status, columns[0])


def iter_stack_findings(
    status: PlacementStatus, stack_name: str = ''
) -> Iterator[Finding]:
    """Yield the violated policies, failed members and policies at risk."""
    plan = status.plan
    stack_columns = stack_name, plan.root_stack_id, plan.project_id
    summary = report.build_operator_summary(
        status.problem, status.placements, status.assessment
    )
    for policy in summary['policies']:
        # The policy of a shared group is reported under its own stack.
        if policy['shortfall'] and not is_foreign_path(policy['path']):
            hosts = {status.placements[path] for path in policy['involved']}
            yield Finding(
                *stack_columns,
                policy['path'],
                policy['state'],
                policy['shortfall'],
                sorted(hosts, key=get_natural_sort_key),
                policy['detail'],
            )
    for entry in member_health.list_health_entries(status):
        if not is_foreign_path(entry['policy'] or entry['members'][0]):
            hosts = {
                status.placements[path]
                for path in entry['members']
                if path in status.placements
            }
            yield Finding(
                *stack_columns,
                entry['policy'],
                entry['state'],
                None,
                sorted(hosts, key=get_natural_sort_key),
                entry['detail'],
            )
