"""A stack's queue entry, as the engine that plans the stack changes it."""

import datetime
from typing import NoReturn

from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.conductor.hooks import PlanView
from heat_sched_plugins.db import periodic_tasks, plan_store, queue_entries
from heat_sched_plugins.db.documents import StoredJob
from heat_sched_plugins.db.locks import FifoLock
from heat_sched_plugins.db.models import Plan, QueueEntry, QueueState
from heat_sched_plugins.db.queue_records import GrantRecord
from heat_sched_plugins.leases.admission import QueueAdmission
from heat_sched_plugins.model.formatting import format_timestamp
from heat_sched_plugins.planning.capacity_view import Placements
from heat_sched_plugins.stacks.heat_db import Traversal

#: How long releases in progress may keep a stack queued after its ``wait``.
WAIT_GRACE_PERIOD = datetime.timedelta(hours=2)


class QueueMembership:
    """The implementation of ``conductor.hooks.QueueHooks``.

    :param stack_lock: the lock of the root stack, which the caller holds.
    :raises exception.PlanDeferred: if ``traversal`` is already waiting.
    """

    def __init__(
        self, plan: Plan, traversal: Traversal, stack_lock: FifoLock
    ) -> None:
        self._plan = plan
        self._traversal = traversal
        self._stack_lock = stack_lock
        self._entry = entry = queue_entries.get_queue_entry(plan.root_stack_id)
        self._dispatched_entry: QueueEntry | None = None
        self._enqueued_at = timeutils.utcnow()
        if not entry:
            return
        is_same_traversal = entry.traversal_id == traversal.traversal_id
        if is_same_traversal and entry.state is QueueState.WAITING:
            raise exception.PlanDeferred(entry.reason)
        if is_same_traversal and entry.state is QueueState.DISPATCHED:
            self._dispatched_entry = entry
        # An update inherits the position of the traversal that it cancels.
        if is_same_traversal or entry.state is not QueueState.COMPLETED:
            self._enqueued_at = entry.enqueued_at

    @property
    def is_dispatched(self) -> bool:
        return self._dispatched_entry is not None

    @property
    def grant(self) -> Placements | None:
        entry = self._dispatched_entry
        if entry and entry.grant:
            return GrantRecord.from_entry(entry).placements
        return None

    def must_queue(self, builder: PlanView) -> bool:
        """Return whether the stack must wait even if there is capacity."""
        return QueueAdmission(builder, self._traversal).must_queue()

    def on_no_capacity(
        self, builder: PlanView, rejection: exception.InsufficientCapacity
    ) -> NoReturn:
        """Enqueue the stack, or raise SchedulingFailed if it may not wait."""
        admission = QueueAdmission(builder, self._traversal)
        wait_seconds = admission.wait_seconds
        deadline = self._enqueued_at + datetime.timedelta(seconds=wait_seconds)
        if self._has_timed_out(deadline):
            if wait_seconds:
                raise exception.SchedulingFailed(
                    f'The wait timed out after {wait_seconds} seconds. '
                    f'{rejection}'
                )
            raise rejection
        job = admission.build_job(rejection)
        reason = (
            f'Waiting for capacity until {format_timestamp(deadline)}. '
            f'{rejection}'
            if wait_seconds
            else 'Waiting for preemptible groups to be released.'
        )
        self._enqueue_stack(reason, deadline, job.to_dict())

    def on_deferred(self, deferral: exception.PlanDeferredUntil) -> NoReturn:
        """Enqueue the stack, without a job, until ``deferral.until``."""
        self._enqueue_stack(str(deferral), deferral.until)

    def on_outage(self, outage: exception.ServiceUnavailable) -> None:
        """Requeue a dispatched entry unless its wait has timed out.

        The stack keeps its position, which may have taken days to reach.
        """
        entry = self._dispatched_entry
        if entry and not self._has_timed_out(entry.deadline):
            self._enqueue_stack(
                f'Requeued after a service error. {outage}',
                entry.deadline,
                entry.job,
            )

    def complete_entry(self) -> None:
        """Move the stack's entry, if it has one, to COMPLETED."""
        if self._entry:
            queue_entries.complete_entry(self._plan.root_stack_id)

    def _has_timed_out(self, deadline: datetime.datetime) -> bool:
        entry = self._dispatched_entry
        # The lease manager dispatches a job without a grant at its deadline.
        if entry and entry.job and not self.grant:
            return True
        return timeutils.utcnow() > deadline + WAIT_GRACE_PERIOD

    def _enqueue_stack(
        self,
        reason: str,
        deadline: datetime.datetime,
        stored_job: StoredJob | None = None,
    ) -> NoReturn:
        if not periodic_tasks.get_last_run_time():
            raise exception.ConfigurationError(
                f'The stack would have to wait, but the lease manager has '
                f'never run. The operator must run '
                f'{periodic_tasks.LEASE_MANAGER_COMMAND}.'
            )
        entry = QueueEntry(
            root_stack_id=self._plan.root_stack_id,
            project_id=self._plan.project_id,
            traversal_id=self._traversal.traversal_id,
            traversal_stack_id=self._traversal.stack_id,
            enqueued_at=self._enqueued_at,
            deadline=deadline,
            reason=reason,
            job=stored_job,
        )
        plan_store.save_plan([self._stack_lock], self._plan)
        queue_entries.save_entry(entry, previous=self._entry)
        raise exception.PlanDeferred(reason)
