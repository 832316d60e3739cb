"""Commit a solved plan without overwriting concurrent changes.

The stack lock excludes other plans only. During the solve, Nova's scheduler
records moves, and Heat's other workers confirm and delete assignments. A
commit is therefore a three-way merge of the rows as the plan read them (the
baseline), as it computed them, and as they are now.
"""

import dataclasses
from collections.abc import Collection, Iterable, Sequence

import sqlalchemy as sa
from sqlalchemy import orm

from heat_sched_plugins.db import (
    domain_store,
    engine,
    linked_stacks,
    plan_store,
)
from heat_sched_plugins.db.engine import begin_transaction, retry_on_deadlock
from heat_sched_plugins.db.locks import FifoLock
from heat_sched_plugins.db.models import Assignment, AssignmentState, Plan

_LOCATION = ('host', 'domains')
_LIFECYCLE = ('state', 'resource_uuid', 'physical_id')
_MOVE = ('move_destination', 'move_expires_at')
#: The attributes of a group are merged together. A plan never writes _MOVE.
_ATTRIBUTE_GROUPS = (
    _LOCATION,
    _LIFECYCLE,
    *(
        (name,)
        for name in engine.list_attribute_names(Assignment)
        if name not in (*_LOCATION, *_LIFECYCLE, *_MOVE)
    ),
)


@retry_on_deadlock
def stage_plan(
    locks: Iterable[FifoLock],
    plan: Plan,
    *,
    baseline: Sequence[Assignment],
    existing: Sequence[Assignment],
    new: Sequence[Assignment],
    linked_stack_ids: Collection[str] = (),
) -> None:
    """Write the plan, its assignments and its exclusive domains atomically.

    :param baseline: the rows that the plan replaces, as read before the
        solve. Those that are not in ``existing`` are deleted, unless their
        lifecycle has advanced since. The stack's other rows are not modified.
    :param existing: the computed rows of the members that already exist.
    :param new: the rows of the members to create. They cannot be acquired
        until ``publish_plan``.
    :param linked_stack_ids: the stacks that shared groups connect to this one.
        The commit is serialized with their moves and purges.
    :raises ServiceUnavailable: with nothing written, if a lock has been lost.
    :raises InvalidInput: with nothing written, if a joined group has ended.
    """
    with begin_transaction() as session:
        current = _lock_assignments(session, locks, plan, linked_stack_ids)
        added = _merge_assignments(session, current, baseline, existing)
        added += [
            dataclasses.replace(assignment, state=AssignmentState.INVALIDATED)
            for assignment in new
        ]
        engine.insert_copies(session, Assignment, added)
        domain_store.synchronize_domains(session, plan.root_stack_id)
        if linked_stack_ids:
            _update_linked_stacks(session, plan)


@retry_on_deadlock
def publish_plan(
    lock: FifoLock, plan: Plan, new: Sequence[Assignment]
) -> bool:
    """Set the staged rows to the states in ``new``, and write the plan.

    :returns: False, with nothing written, if a staged row has been deleted.
    """
    with begin_transaction() as session:
        current = _lock_assignments(session, [lock], plan)
        if any(assignment.ticket not in current for assignment in new):
            session.rollback()
            return False
        for assignment in new:
            current[assignment.ticket].state = assignment.state
    return True


def _update_linked_stacks(session: orm.Session, plan: Plan) -> None:
    """Validate the plan's joins, and apply its policies to other stacks."""
    root_stack_id = plan.root_stack_id
    document = plan_store.load_document(plan)
    assert document
    linked = linked_stacks.read_linked_stacks(
        root_stack_id, document, session=session
    )
    for group_id in linked_stacks.list_joined_ids(
        root_stack_id, document.groups
    ):
        if not linked.is_joinable(group_id):
            raise linked_stacks.build_join_error('The stack', group_id)
    if document.shared_groups:
        domain_store.synchronize_linked_domains(session, linked, document)


def _lock_assignments(
    session: orm.Session,
    locks: Iterable[FifoLock],
    plan: Plan,
    linked_stack_ids: Collection[str] = (),
) -> dict[str, Assignment]:
    """Write the plan, and return its stack's locked rows by ticket."""
    for lock in locks:
        lock.extend_ttl(session)
    plan_store.lock_plans(session, [plan.root_stack_id, *linked_stack_ids])
    plan_store.write_plan(session, plan)
    query = sa.select(Assignment).where(
        Assignment.root_stack_id == plan.root_stack_id
    )
    return {
        row.ticket: row for row in session.scalars(query.with_for_update())
    }


def _merge_assignments(
    session: orm.Session,
    current: dict[str, Assignment],
    baseline: Sequence[Assignment],
    existing: Sequence[Assignment],
) -> list[Assignment]:
    """Update and delete rows of ``current``; return the rows to insert."""
    computed = {assignment.ticket: assignment for assignment in existing}
    retained = dict(current)
    for original in baseline:
        result = computed.pop(original.ticket, None)
        row = current.get(original.ticket)
        if row and result:
            _merge_attributes(row, original, result)
        elif row and _has_same_values(row, original, _LIFECYCLE):
            session.delete(retained.pop(row.ticket))
    # An earlier attempt of this plan may have inserted a joining member.
    recorded = {
        (row.path, row.physical_id)
        for row in retained.values()
        if row.state is AssignmentState.PLACED
    }
    return [
        assignment
        for assignment in computed.values()
        if assignment.ticket not in current
        and (assignment.path, assignment.physical_id) not in recorded
    ]


def _merge_attributes(
    row: Assignment, original: Assignment, result: Assignment
) -> None:
    for names in _ATTRIBUTE_GROUPS:
        if _has_same_values(row, original, names):
            for name in names:
                setattr(row, name, getattr(result, name))


def _has_same_values(
    left: Assignment, right: Assignment, names: Iterable[str]
) -> bool:
    return all(getattr(left, name) == getattr(right, name) for name in names)
