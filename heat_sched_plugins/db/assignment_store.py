"""Queries on assignments, and the state transitions of an assignment.

::

    INVALIDATED <-> PLANNED -> ACQUIRED -> PLACED
         ^                      |    |
         +----------------------+    +---> FAILED

``db.commits`` inserts assignments as INVALIDATED and then publishes them.
"""

import collections
import datetime
from collections.abc import Collection, Iterable

import sqlalchemy as sa
from oslo_utils import timeutils

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.documents import StoredMember
from heat_sched_plugins.db.engine import (
    Condition,
    begin_transaction,
    retry_on_deadlock,
)
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    ShelvedServer,
    compute_digest,
)
from heat_sched_plugins.model.cloud import Kind

#: The states in which an assignment uses capacity that no member has yet.
PENDING_STATES = (
    AssignmentState.PLANNED,
    AssignmentState.INVALIDATED,
    AssignmentState.ACQUIRED,
)
#: The states in which the member exists or is being created.
ACTIVE_STATES = (AssignmentState.ACQUIRED, AssignmentState.PLACED)

#: The maximum time for an acquired ticket to reach a scheduler.
ACQUIRED_TTL = datetime.timedelta(minutes=10)


_NO_MOVE = {'move_destination': None, 'move_expires_at': None}


def list_by_stack(root_stack_id: str) -> list[Assignment]:
    """Return all assignments of a stack."""
    return _select_assignments(Assignment.root_stack_id == root_stack_id)


def list_by_path(root_stack_id: str, path: str) -> list[Assignment]:
    """Return the assignments of the member at ``path``."""
    return _select_assignments(
        Assignment.root_stack_id == root_stack_id,
        Assignment.path_digest == compute_digest(path),
    )


def list_by_state(
    state: AssignmentState, root_stack_id: str | None = None
) -> list[Assignment]:
    """Return the assignments in a state, of one stack or of all stacks."""
    conditions = [Assignment.state == state]
    if root_stack_id is not None:
        conditions.append(Assignment.root_stack_id == root_stack_id)
    return _select_assignments(*conditions)


def list_by_resource(
    resource_uuid: str, state: AssignmentState | None = None
) -> list[Assignment]:
    """Return the assignments of a Heat resource, in ``state`` if given."""
    conditions = [Assignment.resource_uuid == resource_uuid]
    if state:
        conditions.append(Assignment.state == state)
    return _select_assignments(*conditions)


def list_by_tickets(
    tickets: Iterable[str], state: AssignmentState | None = None
) -> list[Assignment]:
    """Return the assignments with the tickets, in ``state`` if given."""
    conditions: list[Condition] = [Assignment.ticket.in_(tickets)]
    if state:
        conditions.append(Assignment.state == state)
    return _select_assignments(*conditions)


def list_by_traversal(
    root_stack_id: str, traversal_id: str | None, state: AssignmentState
) -> list[Assignment]:
    """Return the assignments in ``state`` that a traversal has planned."""
    return _select_assignments(
        Assignment.root_stack_id == root_stack_id,
        Assignment.traversal_id == traversal_id,
        Assignment.state == state,
    )


def list_by_physical_ids(physical_ids: Iterable[str]) -> list[Assignment]:
    """Return the assignments of the given servers and volumes."""
    return _select_assignments(Assignment.physical_id.in_(physical_ids))


def list_pending_assignments() -> list[Assignment]:
    """Return the assignments of all stacks that are in PENDING_STATES."""
    return _select_assignments(Assignment.state.in_(PENDING_STATES))


def list_tickets() -> set[str]:
    """Return the tickets of all assignments."""
    with begin_transaction() as session:
        return set(session.scalars(sa.select(Assignment.ticket)))


def list_pending_or_placed(placed_tickets: Iterable[str]) -> list[Assignment]:
    """Return all pending assignments and some PLACED ones, in one query.

    :param placed_tickets: the assignments to include if they are PLACED.
    """
    return _select_assignments(
        sa.or_(
            Assignment.state.in_(PENDING_STATES),
            sa.and_(
                Assignment.ticket.in_(placed_tickets),
                Assignment.state == AssignmentState.PLACED,
            ),
        )
    )


def list_planned_by_project(
    project_id: str, excluded_root_stack_id: str
) -> list[Assignment]:
    """Return the PLANNED assignments of all but one of a project's stacks."""
    return _select_assignments(
        Assignment.project_id == project_id,
        Assignment.root_stack_id != excluded_root_stack_id,
        Assignment.state == AssignmentState.PLANNED,
    )


def list_placed_servers(root_stack_id: str) -> list[Assignment]:
    """Return the PLACED server assignments of a stack."""
    return _select_assignments(
        Assignment.root_stack_id == root_stack_id,
        Assignment.kind == Kind.SERVER,
        Assignment.state == AssignmentState.PLACED,
    )


def list_moving_assignments() -> list[Assignment]:
    """Return the assignments with a recorded move, even an expired one."""
    return _select_assignments(Assignment.move_expires_at.is_not(None))


def has_active_assignments(root_stack_id: str) -> bool:
    """Return whether a stack has an assignment in ACTIVE_STATES."""
    return _has_assignment(
        Assignment.root_stack_id == root_stack_id,
        Assignment.state.in_(ACTIVE_STATES),
    )


def is_ticket_unbound(ticket: str) -> bool:
    """Return whether the assignment exists and has no ``physical_id``."""
    return _has_assignment(
        Assignment.ticket == ticket, Assignment.physical_id.is_(None)
    )


def list_placed_flavors(
    assignments: Iterable[Assignment],
) -> frozenset[tuple[str, str]]:
    """Return the ticket and the flavor of each PLACED assignment.

    An item disappears when its member is deleted or resized.
    """
    return frozenset(
        (assignment.ticket, str(assignment.member['flavor']))
        for assignment in assignments
        if assignment.state is AssignmentState.PLACED
    )


def acquire_assignment(assignment: Assignment, resource_uuid: str) -> bool:
    """Change PLANNED to ACQUIRED for a Heat resource.

    :returns: False if the assignment is no longer PLANNED.
    """
    return _update_assignments(
        Assignment.ticket == assignment.ticket,
        Assignment.state == AssignmentState.PLANNED,
        state=AssignmentState.ACQUIRED,
        resource_uuid=resource_uuid,
        expires_at=timeutils.utcnow() + ACQUIRED_TTL,
    )


def bind_ticket(
    ticket: str, kind: Kind, project_id: str, physical_id: str
) -> Assignment | None:
    """Bind an ACQUIRED ticket to the first server or volume that presents it.

    :returns: None if the ticket is not valid for ``physical_id``.
    """
    conditions = (
        Assignment.ticket == ticket,
        Assignment.kind == kind,
        Assignment.project_id == project_id,
        Assignment.state == AssignmentState.ACQUIRED,
        sa.or_(
            Assignment.physical_id.is_(None),
            Assignment.physical_id == physical_id,
        ),
    )
    _update_assignments(*conditions, physical_id=physical_id)
    return next(iter(_select_assignments(*conditions)), None)


def mark_placed(ticket: str, physical_id: str, host: str) -> None:
    """Change an assignment in any state to PLACED on ``host``."""
    _update_assignments(
        Assignment.ticket == ticket,
        state=AssignmentState.PLACED,
        physical_id=physical_id,
        host=host,
    )


def mark_placed_if_acquired(ticket: str) -> bool:
    """Change ACQUIRED to PLACED; return whether it was ACQUIRED."""
    return _swap_state(
        ticket, AssignmentState.ACQUIRED, AssignmentState.PLACED
    )


def mark_failed(ticket: str) -> None:
    """Change an assignment in any state to FAILED."""
    _update_assignments(
        Assignment.ticket == ticket, state=AssignmentState.FAILED
    )


def invalidate_assignment(ticket: str) -> bool:
    """Change PLANNED to INVALIDATED; return whether it was PLANNED."""
    return _invalidate_assignments(Assignment.ticket == ticket)


def revalidate_assignment(ticket: str) -> bool:
    """Change INVALIDATED to PLANNED; return whether it was INVALIDATED."""
    return _swap_state(
        ticket, AssignmentState.INVALIDATED, AssignmentState.PLANNED
    )


def invalidate_by_stack(root_stack_id: str) -> None:
    """Change the PLANNED assignments of a stack to INVALIDATED."""
    _invalidate_assignments(Assignment.root_stack_id == root_stack_id)


def invalidate_by_traversal(
    root_stack_id: str, traversal_id: str | None
) -> None:
    """Change the PLANNED assignments of a traversal to INVALIDATED."""
    _invalidate_assignments(
        Assignment.root_stack_id == root_stack_id,
        Assignment.traversal_id == traversal_id,
    )


def invalidate_by_tickets(tickets: Iterable[str]) -> None:
    """Change the PLANNED assignments among ``tickets`` to INVALIDATED."""
    _invalidate_assignments(Assignment.ticket.in_(tickets))


def invalidate_abandoned_assignments(
    root_stack_id: str, running_resource_uuids: Collection[str]
) -> None:
    """Invalidate the unbound tickets of creates that are no longer running."""
    _update_assignments(
        Assignment.root_stack_id == root_stack_id,
        Assignment.state == AssignmentState.ACQUIRED,
        Assignment.physical_id.is_(None),
        Assignment.resource_uuid.not_in(running_resource_uuids),
        state=AssignmentState.INVALIDATED,
    )


def clear_spec_hashes(root_stack_id: str) -> None:
    """Make a stack's PLANNED assignments match no member, to force a plan."""
    _update_assignments(
        Assignment.root_stack_id == root_stack_id,
        Assignment.state == AssignmentState.PLANNED,
        spec_hash='',
    )


def set_physical_id(ticket: str, physical_id: str | None) -> None:
    """Bind an assignment to a server or volume, or unbind it with None."""
    _update_assignments(Assignment.ticket == ticket, physical_id=physical_id)


def set_member(ticket: str, member: StoredMember) -> None:
    """Replace the stored requirements of a member."""
    _update_assignments(Assignment.ticket == ticket, member=member)


def set_server_location(
    physical_id: str, host: str, domains: dict[str, str]
) -> None:
    """Record the location of a server unconditionally."""
    _update_assignments(
        Assignment.physical_id == physical_id, host=host, domains=domains
    )


def correct_location(
    assignment: Assignment,
    host: str,
    domains: dict[str, str],
    *,
    clear_move: bool,
) -> bool:
    """Record a location, unless the host or the move has changed since.

    Nova's scheduler records a new move without the stack lock.

    :param assignment: the row as it was read.
    :param clear_move: also delete the move destination.
    :returns: whether the row was updated.
    """
    return _update_assignments(
        Assignment.ticket == assignment.ticket,
        Assignment.move_expires_at == assignment.move_expires_at,
        Assignment.host == assignment.host,
        host=host,
        domains=domains,
        **(_NO_MOVE if clear_move else {}),
    )


def finish_move(
    assignment: Assignment,
    host: str | None = None,
    domains: dict[str, str] | None = None,
) -> bool:
    """Delete the move destination, unless another move has started since.

    :param assignment: the row as it was read.
    :param domains: if given, it is stored with ``host`` as the new location.
    :returns: whether the row was updated.
    """
    location = {} if domains is None else {'host': host, 'domains': domains}
    return _update_assignments(
        Assignment.ticket == assignment.ticket,
        Assignment.move_expires_at == assignment.move_expires_at,
        **_NO_MOVE,
        **location,
    )


def delete_assignments(assignments: Iterable[Assignment]) -> None:
    """Delete the rows, whatever their current state."""
    if tickets := [assignment.ticket for assignment in assignments]:
        engine.delete_rows(Assignment, Assignment.ticket.in_(tickets))


def delete_unchanged(assignments: Iterable[Assignment]) -> None:
    """Delete the rows whose state and ``physical_id`` are still as read."""
    tickets_by_values = collections.defaultdict(list)
    for assignment in assignments:
        values = assignment.state, assignment.physical_id
        tickets_by_values[values].append(assignment.ticket)
    for (state, physical_id), tickets in tickets_by_values.items():
        engine.delete_rows(
            Assignment,
            Assignment.ticket.in_(tickets),
            Assignment.state == state,
            Assignment.physical_id == physical_id,
        )


def restore_predecessors(deleted: Iterable[Assignment]) -> None:
    """Clear ``superseded`` where the planned replacement has been deleted."""
    paths_by_stack = collections.defaultdict(set)
    for assignment in deleted:
        if assignment.state is not AssignmentState.PLACED:
            paths_by_stack[assignment.root_stack_id].add(assignment.path)
    for root_stack_id, abandoned_paths in paths_by_stack.items():
        rows = list_by_stack(root_stack_id)
        abandoned_paths -= {
            row.path
            for row in rows
            if not row.superseded and row.state is not AssignmentState.FAILED
        }
        tickets_by_path = {
            row.path: row.ticket
            for row in rows
            if row.path in abandoned_paths and row.superseded
        }
        if tickets_by_path:
            _update_assignments(
                Assignment.ticket.in_(tickets_by_path.values()),
                superseded=False,
            )


@retry_on_deadlock
def record_shelved(assignment: Assignment, host: str | None = None) -> None:
    """Record a released server, unless its assignment has been deleted.

    :param host: the current host of the server; None once it is offloaded.
    """
    lock_statement = (
        sa.update(Assignment)
        .where(Assignment.ticket == assignment.ticket)
        .values(state=Assignment.state)
    )
    with begin_transaction() as session:
        if not session.connection().execute(lock_statement).rowcount:
            return
        if host or not session.get(ShelvedServer, assignment.physical_id):
            member = assignment.member.copy()
            member['previous_host'] = host or assignment.host
            session.merge(
                ShelvedServer(
                    physical_id=str(assignment.physical_id),
                    root_stack_id=assignment.root_stack_id,
                    resource_uuid=assignment.resource_uuid,
                    member=member,
                )
            )


def list_shelved_servers(physical_ids: Iterable[str]) -> list[ShelvedServer]:
    """Return the rows that ``record_shelved`` wrote for the servers."""
    return engine.select_rows(
        ShelvedServer, ShelvedServer.physical_id.in_(physical_ids)
    )


def delete_shelved_by_resource(resource_uuid: str) -> None:
    """Delete the rows that ``record_shelved`` wrote for a Heat resource."""
    engine.delete_rows(
        ShelvedServer, ShelvedServer.resource_uuid == resource_uuid
    )


def _select_assignments(*conditions: Condition) -> list[Assignment]:
    return engine.select_rows(Assignment, *conditions)


def _update_assignments(*conditions: Condition, **values: object) -> bool:
    return engine.update_rows(Assignment, *conditions, **values)


def _invalidate_assignments(*conditions: Condition) -> bool:
    return _update_assignments(
        *conditions,
        Assignment.state == AssignmentState.PLANNED,
        state=AssignmentState.INVALIDATED,
    )


def _has_assignment(*conditions: Condition) -> bool:
    return engine.select_first_row(Assignment, *conditions) is not None


def _swap_state(
    ticket: str, expected_state: AssignmentState, new_state: AssignmentState
) -> bool:
    return _update_assignments(
        Assignment.ticket == ticket,
        Assignment.state == expected_state,
        state=new_state,
    )
