"""Queries on the plan of a root stack."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy import orm

from heat_sched_plugins.db import engine, linked_stacks
from heat_sched_plugins.db.documents import StoredPlanDocument
from heat_sched_plugins.db.engine import begin_transaction, retry_on_deadlock
from heat_sched_plugins.db.locks import FifoLock
from heat_sched_plugins.db.models import (
    Assignment,
    ExclusiveDomainRecord,
    GroupJoin,
    LeaseRecord,
    MoveRejection,
    Plan,
    QueueEntry,
    ReportedViolation,
    ShelvedServer,
)
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import group_ids

_DOCUMENT_QUERY = sa.select(Plan.document).where(
    Plan.root_stack_id == sa.bindparam('root_stack_id')
)


def get_plan(root_stack_id: str) -> Plan | None:
    """Return the stored plan of a stack, if it has one."""
    with begin_transaction() as session:
        return session.get(Plan, root_stack_id)


def read_stored_document(root_stack_id: str) -> StoredPlanDocument | None:
    """Return the serialized document of a stack's plan, if it has one."""
    rows = engine.read_rows(_DOCUMENT_QUERY, {'root_stack_id': root_stack_id})
    return rows[0].document if rows else None


def get_or_build_plan(root_stack_id: str, project_id: str) -> Plan:
    """Return the stored plan of a stack, or else an empty, unsaved plan."""
    return get_plan(root_stack_id) or Plan(
        root_stack_id=root_stack_id, project_id=project_id
    )


def load_document(plan: Plan | None) -> PlanDocument | None:
    """Deserialize the document of a plan, if there is one."""
    if not (plan and plan.document):
        return None
    return PlanDocument.from_dict(plan.document)


def list_plans() -> list[Plan]:
    """Return the plans of all stacks."""
    return engine.select_rows(Plan)


def list_project_ids() -> set[str]:
    """Return the IDs of the projects that have a plan."""
    with begin_transaction() as session:
        return set(session.scalars(sa.select(Plan.project_id).distinct()))


@retry_on_deadlock
def save_plan(locks: Iterable[FifoLock], plan: Plan) -> None:
    """Insert or update the row of a plan.

    :raises ServiceUnavailable: with nothing written, if a lock has been lost.
    """
    with begin_transaction() as session:
        for lock in locks:
            lock.extend_ttl(session)
        write_plan(session, plan)


def write_plan(session: orm.Session, plan: Plan) -> None:
    """Insert or update the row of a plan, and the index of its joins."""
    stack_id = plan.root_stack_id
    current = session.get(Plan, stack_id)
    old_ids, new_ids = _list_joined_ids(current), _list_joined_ids(plan)
    session.merge(plan)
    if old_ids != new_ids:
        _delete_rows(session, stack_id, GroupJoin)
        session.add_all(
            GroupJoin(
                root_stack_id=stack_id,
                group_id=group_id,
                owner_id=group_ids.get_owner_id(group_id),
            )
            for group_id in new_ids
        )


@retry_on_deadlock
def purge_stack(root_stack_id: str) -> None:
    """Delete the rows of a stack from all tables.

    Its plan remains while other stacks are in its shared groups, and is
    deleted by the purge of the last of them.
    """
    linked = linked_stacks.read_linked_stacks(
        root_stack_id, load_document(get_plan(root_stack_id))
    )
    with begin_transaction() as session:
        lock_plans(session, [root_stack_id, *linked.stored_documents])
        _delete_rows(
            session,
            root_stack_id,
            Assignment,
            ExclusiveDomainRecord,
            LeaseRecord,
            ShelvedServer,
            QueueEntry,
            MoveRejection,
        )
        if not (plan := session.get(Plan, root_stack_id)):
            return
        project_id = plan.project_id
        document = load_document(plan) or linked_stacks.EMPTY_DOCUMENT
        linked = linked_stacks.read_linked_stacks(
            root_stack_id, document, session=session
        )
        for stack_id, remainder in linked.remove_stack(document).items():
            if remainder.groups:
                plan = Plan(root_stack_id=stack_id, project_id=project_id)
                plan.document = remainder.to_dict()
                write_plan(session, plan)
            else:
                _delete_rows(
                    session, stack_id, GroupJoin, ReportedViolation, Plan
                )


def lock_plans(session: orm.Session, root_stack_ids: Iterable[str]) -> None:
    """Serialize with the stacks' commits and moves until the session ends.

    Call it before the session reads anything: MySQL fixes a transaction's
    snapshot at its first read.
    """
    session.connection().execute(
        sa.update(Plan)
        .where(Plan.root_stack_id.in_(root_stack_ids))
        .values(project_id=Plan.project_id)
    )


def _list_joined_ids(plan: Plan | None) -> set[str]:
    if not (plan and plan.document):
        return set()
    stored = plan.document
    return linked_stacks.list_joined_ids(
        plan.root_stack_id,
        [*stored['groups'], *stored.get('removed_members', ())],
    )


def _delete_rows(
    session: orm.Session, root_stack_id: str, *models: Any
) -> None:
    for model in models:
        session.execute(
            sa.delete(model).where(model.root_stack_id == root_stack_id)
        )
