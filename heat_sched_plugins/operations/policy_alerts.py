"""Send a notification and a stack event when a policy's state changes.

The notification precedes the database write, so a crash between the two
repeats a notification and never loses one.
"""

from collections.abc import Iterator

from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.db import locks, queue_entries, reported_violations
from heat_sched_plugins.model.group_ids import is_foreign_path
from heat_sched_plugins.operations import stack_lookup
from heat_sched_plugins.report.summary import get_natural_sort_key
from heat_sched_plugins.stacks import heat_db, heat_service


def report_changes(status: PlacementStatus) -> list[str]:
    """Report each changed policy of a stack; return a message for each.

    :param status: may be stale. It only selects the stacks that are locked
        and assessed again, so concurrent callers report a change once.
    """
    stack_id = status.plan.root_stack_id
    if not _list_changed_paths(status) or _is_operation_running(stack_id):
        return []
    with locks.lock_stack(stack_id):
        current_status = stack_lookup.get_placement_status(stack_id)
        if not current_status or _is_operation_running(stack_id):
            return []
        return list(_send_alerts(current_status))


def _list_changed_paths(status: PlacementStatus) -> list[str]:
    # The policy of a shared group is reported under its own stack.
    violated_paths = {
        path for path in status.assessment.details if not is_foreign_path(path)
    }
    reported_paths = reported_violations.list_paths(status.plan.root_stack_id)
    return sorted(violated_paths ^ reported_paths)


def _is_operation_running(stack_id: str) -> bool:
    """An update or a delete has transient violations, unless it is queued."""
    row = heat_db.find_stack_row(heat_service.get_admin_context(), stack_id)
    return bool(
        row
        and row.status == 'IN_PROGRESS'
        and not queue_entries.get_queue_entry(stack_id)
    )


def _send_alerts(status: PlacementStatus) -> Iterator[str]:
    stack_id, assessment = status.plan.root_stack_id, status.assessment
    policies = {p.path: p for p in status.problem.request.policies}
    # A shared group's policy outlasts its stack, which then has no row.
    row = heat_db.find_stack_row(heat_service.get_admin_context(), stack_id)
    for path in _list_changed_paths(status):
        policy, detail = policies.get(path), assessment.details.get(path)
        message = detail or (
            f'Policy {path} ({policy.type}) is satisfied again.'
            if policy
            else f'Policy {path} no longer exists.'
        )
        if row:
            stack = heat_service.load_stack(stack_id)
            resource = heat_service.find_resource(stack, path)
            heat_service.add_event(resource, message)
        heat_service.send_notification(
            'policy.violated' if detail else 'policy.satisfied',
            {
                'tenant_id': status.plan.project_id,
                'stack_identity': stack_id,
                'stack_name': row.name if row else None,
                'policy': path,
                'type': policy.type if policy else None,
                'soft': policy.soft if policy else None,
                'shortfall': assessment.shortfalls.get(path, 0),
                'members': sorted(
                    assessment.involved.get(path, ()), key=get_natural_sort_key
                ),
                'message': message,
            },
        )
        if detail:
            reported_violations.add_path(stack_id, path)
        else:
            reported_violations.delete_path(stack_id, path)
        yield message
