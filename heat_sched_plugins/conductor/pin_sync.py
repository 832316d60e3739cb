"""Apply a shared group's ``pin`` to the existing members of other stacks.

Each stack stores its own members' pinned domains. When one stack adds or
removes the policy, the others do not plan, so this updates their documents.
"""

import dataclasses

from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import pinned_domains, placement_status
from heat_sched_plugins.db import linked_stacks, locks, plan_store
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import group_ids

LOG = log.getLogger(__name__)


def synchronize_after_commit(root_stack_id: str) -> None:
    """Call ``synchronize_linked_stacks``, and leave failures to reconcile."""
    try:
        synchronize_linked_stacks(root_stack_id)
    except exception.HeatSchedError as error:
        LOG.warning(
            'The pinned domains in the shared groups of stack %s are out of '
            'date until the next reconcile: %s',
            root_stack_id,
            error,
        )


def synchronize_linked_stacks(root_stack_id: str) -> list[str]:
    """Update the stacks in a stack's shared groups; return the changed IDs.

    The caller must hold no stack lock.
    """
    document = plan_store.load_document(plan_store.get_plan(root_stack_id))
    if not (document and document.shared_groups):
        return []
    linked = linked_stacks.read_linked_stacks(root_stack_id, document)
    merged = linked.merge_document(document)
    expected = set(pinned_domains.iter_pinned_leaves(merged))
    stored = {
        (path, level)
        for path, domains in merged.pinned_domains.items()
        for level in domains
    }
    outdated_paths = {path for path, _level in expected ^ stored}
    return [
        stack_id
        for stack_id, source in linked.documents.items()
        if _has_member(source, stack_id, root_stack_id, outdated_paths)
        and _synchronize_stack(stack_id)
    ]


def _has_member(
    document: PlanDocument, stack_id: str, viewer_id: str, paths: set[str]
) -> bool:
    """:param paths: as the stack ``viewer_id`` sees them."""
    return any(
        group_ids.translate_path(member, stack_id, viewer_id) in paths
        for group in document.groups.values()
        for member in group.members
    )


def _synchronize_stack(root_stack_id: str) -> bool:
    with locks.lock_stack(root_stack_id) as lock:
        plan = plan_store.get_plan(root_stack_id)
        document = plan_store.load_document(plan)
        status = placement_status.get_placement_status(root_stack_id)
        merged = status and plan_store.load_document(status.plan)
        if not (plan and document and status and merged):
            return False
        domains = pinned_domains.compute_pinned_domains(
            merged,
            document.pinned_domains,
            status.placements,
            status.problem.cloud,
        )
        if domains == document.pinned_domains:
            return False
        document = dataclasses.replace(document, pinned_domains=domains)
        plan_store.save_plan(
            [lock], dataclasses.replace(plan, document=document.to_dict())
        )
    return True
