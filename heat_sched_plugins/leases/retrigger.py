"""Send deferred resources back to Heat's engines; see ``leases.deferral``."""

import datetime
from collections.abc import Iterator

from heat.common import exception as heat_exception
from oslo_utils import timeutils

from heat_sched_plugins.db import queue_entries
from heat_sched_plugins.db.models import QueueEntry, QueueState
from heat_sched_plugins.stacks import heat_db, heat_service
from heat_sched_plugins.stacks.heat_rows import ResourceRow, StackRow

#: After this time, a message is assumed to have been lost with its engine.
_RESEND_INTERVAL = datetime.timedelta(seconds=20)
#: How long a newer traversal has to inherit the queue entry of an older one.
_TAKEOVER_TIMEOUT = datetime.timedelta(minutes=10)

_STOPPED_REASON = 'Not placed, because the stack stopped while it was waiting.'
_INVALID_CREDENTIALS_REASON = (
    'The credentials that Heat stored for the stack became invalid while it '
    'was waiting. Update the stack to renew them.'
)


def is_traversal_running(entry: QueueEntry) -> bool:
    """Return whether the traversal that created ``entry`` is still running."""
    stack_row = _find_stack_row(entry.traversal_stack_id)
    return _get_running_traversal_id(stack_row) == entry.traversal_id


def cancel_if_stopped(entry: QueueEntry) -> Iterator[str]:
    """Cancel an ended traversal's entry, unless a newer one may inherit it."""
    threshold = timeutils.utcnow() - _TAKEOVER_TIMEOUT
    for stack_id in {entry.root_stack_id, entry.traversal_stack_id}:
        stack_row = _find_stack_row(stack_id)
        if (
            stack_row
            and _get_running_traversal_id(stack_row)
            and (stack_row.updated_at or stack_row.created_at) > threshold
        ):
            return
    if queue_entries.cancel_entry(entry):
        yield 'removed from the queue, because its operation has stopped.'


def iter_deferred_resources(
    root_stack_id: str,
) -> Iterator[tuple[ResourceRow, str]]:
    """Yield each unfinished deferred resource, with its traversal's id."""
    for row in heat_service.list_resource_rows(root_stack_id):
        traversal_ids = [
            item.value
            for item in row.data
            if item.key == heat_db.DEFERRED_TRAVERSAL_KEY
        ]
        is_unfinished = row.status == 'IN_PROGRESS' or row.action == 'INIT'
        if traversal_ids and is_unfinished and row.action != 'DELETE':
            yield row, traversal_ids[0]


def retrigger_resources(entry: QueueEntry) -> Iterator[str]:
    """Retrigger the deferred resources of a DISPATCHED or COMPLETED entry.

    A COMPLETED entry is deleted once no deferred resource is left.
    """
    now = timeutils.utcnow()
    is_due = (
        not entry.retriggered_at
        or now > entry.retriggered_at + _RESEND_INTERVAL
    )
    awaits_newer_traversal = False
    targets: list[tuple[ResourceRow, StackRow]] = []
    for row, traversal_id in iter_deferred_resources(entry.root_stack_id):
        stack_row = _find_stack_row(row.stack_id)
        running_id = _get_running_traversal_id(stack_row)
        if stack_row and running_id == traversal_id:
            targets.append((row, stack_row))
        elif running_id:
            awaits_newer_traversal |= not row.engine_id
        elif row.action != 'INIT':
            heat_service.set_resource_state(
                row, row.action, 'FAILED', _STOPPED_REASON
            )
    if targets and is_due:
        try:
            context = heat_service.get_owner_context(entry.root_stack_id)
        except heat_exception.AuthorizationFailure:
            stack_ids = {stack_row.id for _, stack_row in targets}
            for stack_id in {entry.root_stack_id, *stack_ids}:
                _fail_for_invalid_credentials(stack_id)
            yield 'its stored credentials are invalid.'
            return
        for row, stack_row in targets:
            heat_service.retrigger_resource(context, row, stack_row)
        queue_entries.record_retrigger(entry, now)
    if entry.state is QueueState.COMPLETED and not (
        targets or awaits_newer_traversal
    ):
        queue_entries.delete_entry(entry)


def _find_stack_row(stack_id: str) -> StackRow | None:
    return heat_db.find_stack_row(heat_service.get_admin_context(), stack_id)


def _get_running_traversal_id(stack_row: StackRow | None) -> str | None:
    traversal = heat_db.get_running_traversal(stack_row) if stack_row else None
    return traversal.traversal_id if traversal else None


def _fail_for_invalid_credentials(stack_id: str) -> None:
    stack = heat_service.load_stack(stack_id)
    if stack.status == stack.IN_PROGRESS:
        stack.state_set(
            stack.action, stack.FAILED, _INVALID_CREDENTIALS_REASON
        )
