"""Queries and state transitions of queue entries.

An entry is WAITING until the lease manager dispatches it, DISPATCHED until an
engine has planned or rejected the stack, and COMPLETED until all deferred
resources have been retriggered.

The functions that take an entry are compare-and-swap operations: they do
nothing if the stored traversal or state differs from the caller's copy, and
otherwise update that copy too.
"""

import datetime

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import QueueEntry, QueueState
from heat_sched_plugins.db.queue_records import GrantRecord


def get_queue_entry(root_stack_id: str) -> QueueEntry | None:
    """Return the entry of a root stack, or None."""
    return engine.select_first_row(
        QueueEntry, QueueEntry.root_stack_id == root_stack_id
    )


def list_queue_entries() -> list[QueueEntry]:
    """Return all entries, in the order of their insertion."""
    return sorted(engine.select_rows(QueueEntry), key=lambda entry: entry.id)


def list_entries_to_retrigger() -> list[QueueEntry]:
    """Return the DISPATCHED and COMPLETED entries."""
    return engine.select_rows(
        QueueEntry, QueueEntry.state != QueueState.WAITING
    )


def list_other_granted_entries(root_stack_id: str) -> list[QueueEntry]:
    """Return the entries of other stacks that have a grant."""
    return engine.select_rows(
        QueueEntry,
        QueueEntry.grant.is_not(None),
        QueueEntry.root_stack_id != root_stack_id,
    )


def has_queue_entries() -> bool:
    """Return whether any entry exists, in any state."""
    return engine.select_first_row(QueueEntry) is not None


def has_other_jobs(root_stack_id: str) -> bool:
    """Return whether another stack is waiting for capacity."""
    entry = engine.select_first_row(
        QueueEntry,
        QueueEntry.root_stack_id != root_stack_id,
        QueueEntry.job.is_not(None),
    )
    return entry is not None


def save_entry(entry: QueueEntry, previous: QueueEntry | None) -> None:
    """Insert ``entry`` in place of the stack's ``previous`` one.

    It inherits the id, and thus the insertion order, of a previous entry that
    is not COMPLETED.
    """
    if previous and previous.state is not QueueState.COMPLETED:
        entry.id = previous.id
    elif previous:
        # SQLite reuses the id of a deleted row, so match the stack too.
        engine.delete_rows(
            QueueEntry,
            QueueEntry.id == previous.id,
            QueueEntry.root_stack_id == entry.root_stack_id,
        )
    engine.replace_rows(entry)


def complete_entry(root_stack_id: str) -> None:
    """Move a stack's entry from any state to COMPLETED."""
    engine.update_rows(
        QueueEntry,
        QueueEntry.root_stack_id == root_stack_id,
        state=QueueState.COMPLETED,
        job=None,
        grant=None,
    )


def redispatch_entry(root_stack_id: str) -> None:
    """Dispatch a WAITING entry without its job, so that it is rebuilt.

    The stack keeps its position in the queue.
    """
    engine.update_rows(
        QueueEntry,
        QueueEntry.root_stack_id == root_stack_id,
        QueueEntry.state == QueueState.WAITING,
        state=QueueState.DISPATCHED,
        job=None,
        grant=None,
    )


def grant_capacity(
    entry: QueueEntry, grant: GrantRecord, *, needs_preemption: bool
) -> bool:
    """Store a grant, and dispatch the entry unless it needs a preemption.

    :returns: whether the entry was updated.
    """
    state = QueueState.WAITING if needs_preemption else QueueState.DISPATCHED
    return _update_if_unchanged(entry, state=state, grant=grant.to_dict())


def revoke_grant(entry: QueueEntry) -> None:
    """Delete the grant of an entry."""
    _update_if_unchanged(entry, grant=None)


def dispatch_entry(entry: QueueEntry) -> None:
    """Move an entry that has no grant to DISPATCHED."""
    _update_if_unchanged(entry, state=QueueState.DISPATCHED)


def cancel_entry(entry: QueueEntry) -> bool:
    """Move an entry to COMPLETED, and return whether it was updated."""
    return _update_if_unchanged(
        entry, state=QueueState.COMPLETED, job=None, grant=None
    )


def record_position(entry: QueueEntry, position: int) -> None:
    """Store the position that was last reported to the stack's owner."""
    _update_if_unchanged(entry, position=position)


def record_retrigger(entry: QueueEntry, time: datetime.datetime) -> None:
    """Store when the stack's deferred resources were last retriggered."""
    _update_if_unchanged(entry, retriggered_at=time)


def delete_entry(entry: QueueEntry) -> None:
    """Delete an entry, unless an engine has changed it."""
    engine.delete_rows(QueueEntry, *_match_unchanged(entry))


def _update_if_unchanged(entry: QueueEntry, **values: object) -> bool:
    is_updated = engine.update_rows(
        QueueEntry, *_match_unchanged(entry), **values
    )
    if is_updated:
        for name, value in values.items():
            setattr(entry, name, value)
    return is_updated


def _match_unchanged(entry: QueueEntry) -> tuple[engine.Condition, ...]:
    return (
        QueueEntry.id == entry.id,
        QueueEntry.traversal_id == entry.traversal_id,
        QueueEntry.state == entry.state,
    )
