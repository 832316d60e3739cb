"""Make the placeholder allocations in Placement match the assignments.

Each public function is a generator that yields a message for each change.
"""

from collections.abc import Iterator

from heat_sched_plugins import clients
from heat_sched_plugins.clients import nova_api, sessions
from heat_sched_plugins.clients.provider_reader import ProviderReader
from heat_sched_plugins.conductor import placeholders
from heat_sched_plugins.db import assignment_store, locks
from heat_sched_plugins.db.models import Assignment, AssignmentState


def delete_orphaned_placeholders() -> Iterator[str]:
    """Delete the placeholder allocations that have no assignment."""
    placement = sessions.get_placement_client()
    session = sessions.get_session()
    consumer_fields = {
        'project_id': str(session.get_project_id()),
        'user_id': str(session.get_user_id()),
        'consumer_type': placeholders.CONSUMER_TYPE,
    }
    usages = placement.get_json('/usages', **consumer_fields)['usages']
    usage = usages.get(placeholders.CONSUMER_TYPE, {})
    expected_count = sum(map(_has_allocations, _list_assigned_consumers()))
    if usage.get('consumer_count', 0) <= expected_count:
        return
    # Placement cannot list consumers by type, so every consumer is examined.
    providers = ProviderReader(placement, {})
    providers.load_allocations(providers.states.values())
    consumer_uuids = {
        consumer_uuid
        for state in providers.states.values()
        for consumer_uuid in state.allocations or ()
    }
    consumer_uuids -= nova_api.list_server_ids()
    # An assignment is written before its placeholder, so it is read last.
    for consumer_uuid in sorted(consumer_uuids - _list_assigned_consumers()):
        consumer = placement.get_json(f'/allocations/{consumer_uuid}')
        if consumer_fields.items() <= consumer.items():
            placement.delete_allocation(consumer_uuid)
            yield (
                f'Deleted placeholder allocation {consumer_uuid}, which has '
                f'no assignment.'
            )


def restore_missing_placeholders() -> Iterator[str]:
    """Recreate the deleted placeholder allocations of planned assignments.

    ``nova-manage placement audit`` is one thing that deletes them.
    """
    for assignment in assignment_store.list_by_state(AssignmentState.PLANNED):
        consumer_uuid = assignment.placeholder_consumer_uuid
        if consumer_uuid and not _has_allocations(consumer_uuid):
            with locks.lock_stack(assignment.root_stack_id):
                if not _has_allocations(consumer_uuid) and (
                    message := _restore_placeholder(assignment)
                ):
                    yield f'Stack {assignment.root_stack_id}: {message}'


def _restore_placeholder(assignment: Assignment) -> str | None:
    # No resource can acquire an invalidated assignment, so the new placeholder
    # cannot block the assignment's own server.
    if not assignment_store.invalidate_assignment(assignment.ticket):
        return None
    try:
        placeholders.create_placeholders(
            [assignment], sessions.get_snapshot_reader().read_snapshot()
        )
    except (clients.AllocationConflict, KeyError):
        # No member matches its assignment after this, so the next one to be
        # created replans the whole stack.
        assignment_store.clear_spec_hashes(assignment.root_stack_id)
        placeholders.discard_assignments([assignment])
        return (
            f'the capacity for {assignment.path} is no longer free; it will '
            f'be planned again.'
        )
    if not assignment_store.revalidate_assignment(assignment.ticket):
        # The stack's operation has failed in the meantime.
        placeholders.delete_placeholders([assignment])
        return None
    return f'restored the placeholder allocation for {assignment.path}.'


def _list_assigned_consumers() -> set[str]:
    return {
        assignment.placeholder_consumer_uuid
        for assignment in assignment_store.list_pending_assignments()
        if assignment.placeholder_consumer_uuid
    }


def _has_allocations(consumer_uuid: str) -> bool:
    placement = sessions.get_placement_client()
    consumer = placement.get_json(f'/allocations/{consumer_uuid}')
    return bool(consumer['allocations'])
