"""Run the lease manager, and reconcile the database with the services.

Every step is idempotent, and safe to run on several machines at once.
"""

import functools
from collections import Counter
from collections.abc import Iterator

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import (
    conversion,
    location_metadata,
    pin_sync,
    placeholders,
)
from heat_sched_plugins.conductor.shared_capacity import SharedCapacity
from heat_sched_plugins.db import (
    assignment_store,
    locks,
    move_rejections,
    plan_store,
)
from heat_sched_plugins.db.failures import translate_database_errors
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.leases.manager import LeaseManager
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.operations import (
    audit,
    placeholder_sync,
    plan_sync,
    policy_alerts,
    stack_lookup,
)
from heat_sched_plugins.stacks import heat_db, heat_service


class Reconciler:
    """One pass of ``heat-sched reconcile``.

    :param only_leases: run nothing but the lease manager.
    """

    def __init__(self, only_leases: bool = False) -> None:
        self._context = heat_service.get_admin_context()
        self._only_leases = only_leases
        self._lease_manager = LeaseManager()
        #: The reason for each stack that was skipped.
        self.failures = self._lease_manager.failures
        #: The number of audit findings by state, after a full pass.
        self.finding_counts: Counter[str] = Counter()
        self._skipped_stack_ids: set[str] = set()

    def run_once(self) -> Iterator[str]:
        """Run the pass lazily, and yield a message for each change.

        :raises ServiceUnavailable: if a service or a database fails.
        """
        with translate_database_errors():
            yield from self._lease_manager.run_once()
            if self._only_leases:
                return
            yield from self._purge_deleted_stacks()
            for nova_id in conversion.release_groups(self._context):
                yield f'Deleted the converted Nova server group {nova_id}.'
            yield from self._discard_abandoned_assignments()
            yield from self._delete_failed_assignments()
            if lock_count := locks.delete_expired_requests():
                yield f'Deleted {format_count(lock_count, "expired lock")}.'
            yield from placeholder_sync.delete_orphaned_placeholders()
            yield from placeholder_sync.restore_missing_placeholders()
            yield from self._synchronize_plans()
            move_rejections.delete_expired_rejections()
            yield from self._check_policies()

    def _purge_deleted_stacks(self) -> Iterator[str]:
        for plan in plan_store.list_plans():
            stack_id = plan.root_stack_id
            if heat_db.is_stack_deleted(self._context, stack_id):
                with locks.lock_stack(stack_id):
                    if not plan_store.get_plan(stack_id):
                        continue
                    placeholders.purge_stack(stack_id)
                    # The plan remains while its shared groups have members.
                    if not plan_store.get_plan(stack_id):
                        yield f'Stack {stack_id}: deleted; purged its plan.'

    def _discard_abandoned_assignments(self) -> Iterator[str]:
        pending = assignment_store.list_pending_assignments()
        placeholders.discard_expired(
            functools.partial(heat_db.is_stack_building, self._context)
        )
        invalidated = AssignmentState.INVALIDATED
        for stack_id in {
            assignment.root_stack_id
            for assignment in assignment_store.list_by_state(invalidated)
        }:
            # Once the lock is acquired, the planning that invalidated them has
            # ended without deleting them.
            with locks.lock_stack(stack_id):
                placeholders.discard_unchanged(
                    assignment_store.list_by_state(invalidated, stack_id)
                )
        remaining = assignment_store.list_by_tickets(
            [assignment.ticket for assignment in pending]
        )
        remaining_tickets = {assignment.ticket for assignment in remaining}
        for assignment in pending:
            if assignment.ticket not in remaining_tickets:
                yield (
                    f'Stack {assignment.root_stack_id}: freed the capacity '
                    f'for {assignment.path}.'
                )

    def _delete_failed_assignments(self) -> Iterator[str]:
        failed = assignment_store.list_by_state(AssignmentState.FAILED)
        for assignment in failed:
            if not heat_db.is_stack_building(
                self._context, str(assignment.traversal_stack_id)
            ):
                assignment_store.delete_unchanged([assignment])
                yield (
                    f'Stack {assignment.root_stack_id}: deleted the failed '
                    f'assignment of {assignment.path}.'
                )

    def _synchronize_plans(self) -> Iterator[str]:
        synchronizer = plan_sync.PlanSynchronizer()
        for plan in plan_store.list_plans():
            try:
                for message in synchronizer.synchronize_plan(plan):
                    yield f'Stack {plan.root_stack_id}: {message}'
                for stack_id in pin_sync.synchronize_linked_stacks(
                    plan.root_stack_id
                ):
                    yield f'Stack {stack_id}: updated its pinned domains.'
            except (
                exception.ConfigurationError,
                exception.ServerUnreachable,
            ) as error:
                self._skip_stack(plan.root_stack_id, error)
                continue
            result = location_metadata.MetadataSynchronizer(
                self._context,
                plan.root_stack_id,
                plan.project_id,
                is_operator=True,
            ).synchronize_stack()
            prefix = f'Stack {plan.root_stack_id}: '
            yield from (prefix + message for message in result.updated)
            self.failures.extend(prefix + error for error in result.failed)

    def _check_policies(self) -> Iterator[str]:
        plans = [
            plan
            for plan in plan_store.list_plans()
            if plan.document
            and plan.root_stack_id not in self._skipped_stack_ids
        ]
        capacity = SharedCapacity.from_plans(plans) if plans else None
        for plan in plans:
            stack_id = plan.root_stack_id
            try:
                status = stack_lookup.get_placement_status(stack_id, capacity)
                if not status:
                    continue
                self.finding_counts.update(
                    item.state for item in audit.iter_stack_findings(status)
                )
                for message in policy_alerts.report_changes(status):
                    yield f'Stack {stack_id}: {message}'
            except (
                exception.ConfigurationError,
                exception.ServerUnreachable,
            ) as error:
                self._skip_stack(stack_id, error)

    def _skip_stack(self, stack_id: str, error: Exception) -> None:
        self.failures.append(f'Stack {stack_id}: {error}')
        self._skipped_stack_ids.add(stack_id)
        self.finding_counts[audit.UNKNOWN_STATE] += 1
