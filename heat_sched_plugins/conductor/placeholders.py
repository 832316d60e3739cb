"""Create and delete the placeholder allocations of assignments in Placement.

The ``discard_*`` functions delete assignments together with their
placeholders. The placeholder is always deleted first, so that no placeholder
exists without the row that references it.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence

from oslo_utils import timeutils

from heat_sched_plugins.clients import sessions
from heat_sched_plugins.conductor import provider_allocations
from heat_sched_plugins.db import assignment_store, domain_store, plan_store
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model.cloud import Cloud

CONSUMER_TYPE = 'HEAT_SCHED_HOLD'


def create_placeholders(
    assignments: Iterable[Assignment], cloud: Cloud
) -> None:
    """Allocate the capacity of all the assignments atomically.

    The service project owns the allocations, so they use no tenant's quota.

    :raises AllocationConflict: if some of the capacity is no longer free.
    """
    assignments_by_host = collections.defaultdict(list)
    for assignment in assignments:
        if assignment.placeholder_consumer_uuid:
            assignments_by_host[assignment.host].append(assignment)
    allocations = {}
    for name, host_assignments in assignments_by_host.items():
        if (host := cloud.by_name[name]).uuid:
            allocations.update(
                provider_allocations.build_allocations(host, host_assignments)
            )
    session = sessions.get_session()
    sessions.get_placement_client().put_allocations(
        allocations,
        str(session.get_project_id()),
        str(session.get_user_id()),
        CONSUMER_TYPE,
    )


def delete_placeholders(assignments: Iterable[Assignment]) -> None:
    """Delete only the allocations. Plans still count the assignments."""
    for assignment in assignments:
        consumer_uuid = assignment.placeholder_consumer_uuid
        is_pending = assignment.state in assignment_store.PENDING_STATES
        if consumer_uuid and is_pending:
            sessions.get_placement_client().delete_allocation(consumer_uuid)


def discard_assignments(assignments: Sequence[Assignment]) -> None:
    """Delete assignments in any state, with their placeholders."""
    delete_placeholders(assignments)
    assignment_store.delete_assignments(assignments)
    _update_dependent_rows(assignments)


def discard_unchanged(assignments: Sequence[Assignment]) -> None:
    """Discard assignments, but keep a row that has changed since its read."""
    delete_placeholders(assignments)
    assignment_store.delete_unchanged(assignments)
    _update_dependent_rows(assignments)


def discard_unacquired(root_stack_id: str, traversal_id: str | None) -> None:
    """Discard the assignments that a failed traversal has not acquired."""
    assignment_store.invalidate_by_traversal(root_stack_id, traversal_id)
    discard_unchanged(
        assignment_store.list_by_traversal(
            root_stack_id, traversal_id, AssignmentState.INVALIDATED
        )
    )


def purge_stack(root_stack_id: str) -> None:
    """Delete all placeholders and all database rows of a stack."""
    delete_placeholders(assignment_store.list_by_stack(root_stack_id))
    plan_store.purge_stack(root_stack_id)


def discard_expired(is_stack_building: Callable[[str], bool]) -> None:
    """Discard the pending assignments that are expired or orphaned.

    An expired ACQUIRED assignment whose ticket is bound becomes PLACED.

    :param is_stack_building: takes a stack ID. An unacquired assignment is
        orphaned if it returns False for the stack of its traversal.
    """
    now, is_building = timeutils.utcnow(), functools.cache(is_stack_building)
    stale_tickets, expired_acquired = [], []
    for assignment in assignment_store.list_pending_assignments():
        expires_at = assignment.expires_at
        is_expired = expires_at is not None and expires_at < now
        if assignment.state is AssignmentState.ACQUIRED:
            if is_expired:
                expired_acquired.append(assignment)
        elif is_expired or not is_building(str(assignment.traversal_stack_id)):
            stale_tickets.append(assignment.ticket)
    if stale_tickets:
        assignment_store.invalidate_by_tickets(stale_tickets)
        discard_unchanged(
            assignment_store.list_by_tickets(
                stale_tickets, AssignmentState.INVALIDATED
            )
        )
    for assignment in expired_acquired:
        if assignment.physical_id:
            assignment_store.mark_placed_if_acquired(assignment.ticket)
        else:
            discard_unchanged([assignment])


def _update_dependent_rows(deleted: Sequence[Assignment]) -> None:
    assignment_store.restore_predecessors(deleted)
    for root_stack_id in {assignment.root_stack_id for assignment in deleted}:
        domain_store.prune_domains(root_stack_id)
