"""The domains that only the group of a hard ``exclusive`` policy may use."""

from collections.abc import Iterable

import sqlalchemy as sa
from sqlalchemy import orm

from heat_sched_plugins.db import engine, linked_stacks, plan_store
from heat_sched_plugins.db.engine import begin_transaction, retry_on_deadlock
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    ExclusiveDomainRecord,
    Plan,
)
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.cloud import HOST, Kind


def list_exclusive_domains() -> list[ExclusiveDomainRecord]:
    """Return the exclusive domains of all stacks."""
    return engine.select_rows(ExclusiveDomainRecord)


def list_by_stack(root_stack_id: str) -> list[ExclusiveDomainRecord]:
    """Return the exclusive domains of one stack."""
    return engine.select_rows(
        ExclusiveDomainRecord,
        ExclusiveDomainRecord.root_stack_id == root_stack_id,
    )


def compute_exclusive_domains(
    root_stack_id: str,
    document: PlanDocument,
    assignments: Iterable[Assignment],
) -> list[ExclusiveDomainRecord]:
    """Return unsaved rows for the domains that the assignments require.

    A moving server requires both its source and its destination. Each
    bare-metal node in a domain has a row too, at the level ``host``, because
    the scheduler cannot see the other domains of a node.
    """
    servers = [
        assignment
        for assignment in assignments
        if assignment.kind is Kind.SERVER
        and assignment.state is not AssignmentState.FAILED
    ]
    records = []
    for policy in document.policies:
        if policy.reserves_domains:
            paths = document.get_leaves(policy.group)
            domains = policy.compute_reserved_domains(
                location
                for server in servers
                if server.path in paths
                for location in (server.domains, server.move_destination or {})
            )
            keys = {(policy.level, domain) for domain in domains} | {
                (HOST, node)
                for node, location in document.node_locations.items()
                if location.get(policy.level) in domains
            }
            records += [
                ExclusiveDomainRecord(
                    root_stack_id=root_stack_id,
                    policy=policy.path,
                    level=level,
                    domain=domain,
                )
                for level, domain in sorted(keys)
            ]
    return records


def prune_domains(root_stack_id: str) -> None:
    """Delete the stack's exclusive domains that no assignment requires."""
    if list_by_stack(root_stack_id):
        update_domains(root_stack_id)


@retry_on_deadlock
def update_domains(root_stack_id: str) -> None:
    """Recompute the stack's exclusive domains, serialized with its moves."""
    with begin_transaction() as session:
        plan_store.lock_plans(session, [root_stack_id])
        synchronize_domains(session, root_stack_id)


def synchronize_linked_domains(
    session: orm.Session,
    linked: linked_stacks.LinkedStacks,
    document: PlanDocument,
) -> None:
    """Update the other stacks' domains after a change of one stack's policies.

    :param session: must have locked the plans of all the stacks.
    :param document: the new document of that stack.
    """
    if any(
        policy.reserves_domains
        for source in (document, *linked.documents.values())
        for policy in source.policies
    ):
        for stack_id in linked.stored_documents:
            synchronize_domains(session, stack_id)
    else:
        session.execute(
            sa.delete(ExclusiveDomainRecord).where(
                ExclusiveDomainRecord.root_stack_id.in_(
                    linked.stored_documents
                )
            )
        )


def synchronize_domains(session: orm.Session, root_stack_id: str) -> None:
    """Make the stack's exclusive domains match its current assignments.

    :param session: must have locked the stack's plan.
    """
    document = plan_store.load_document(session.get(Plan, root_stack_id))
    if not document:
        return
    document = linked_stacks.read_merged_document(
        root_stack_id, document, session
    )
    assignments = session.scalars(
        sa.select(Assignment).where(Assignment.root_stack_id == root_stack_id)
    )
    missing_rows = {
        (row.policy, row.level, row.domain): row
        for row in compute_exclusive_domains(
            root_stack_id, document, assignments
        )
    }
    query = sa.select(ExclusiveDomainRecord).where(
        ExclusiveDomainRecord.root_stack_id == root_stack_id
    )
    for row in session.scalars(query).all():
        if not missing_rows.pop((row.policy, row.level, row.domain), None):
            session.delete(row)
    session.add_all(missing_rows.values())
