"""Plan a root stack under its lock, and commit, defer or reject the plan."""

import contextlib
import dataclasses
import time
from collections.abc import Callable

from heat.common.context import RequestContext
from oslo_log import log

from heat_sched_plugins import checker, clients, exception
from heat_sched_plugins.conductor import (
    domain_aliases,
    location_metadata,
    pin_sync,
    placeholders,
    plan_limit,
    region_planner,
    rejection_counters,
    scale_in,
)
from heat_sched_plugins.conductor.drivers.base import CapacitySource
from heat_sched_plugins.conductor.hooks import PlanHooks, QueueHooks
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.conductor.plan_builder import (
    PlanBuilder,
    Solution,
)
from heat_sched_plugins.conductor.plan_records import PlanRecords
from heat_sched_plugins.db import (
    assignment_store,
    commits,
    locks,
    plan_counters,
    plan_store,
)
from heat_sched_plugins.db.locks import FifoLock
from heat_sched_plugins.db.models import AssignmentState, Plan
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.stacks.heat_db import Traversal
from heat_sched_plugins.stacks.tree import StackTree

LOG = log.getLogger(__name__)

#: The lock that serializes the commits of all stacks.
_COMMIT_LOCK_NAME = 'commit'
#: Each attempt reads a snapshot. The last one holds the commit lock meanwhile,
#: so only requests that bypass Heat can conflict with it.
_MAX_ATTEMPTS = 4


def ensure_plan(
    context: RequestContext,
    hooks: PlanHooks,
    root_stack_id: str,
    traversal: Traversal,
    is_plan_current: Callable[[], bool],
    trigger: TriggeringResource | None = None,
) -> checker.Assessment | None:
    """Plan all unplaced members of a stack, unless its plan is current.

    :param is_plan_current: polled until the stack is locked, because another
        worker may commit a plan first. It is not called again after it has
        returned True, so it may acquire an assignment.
    :returns: the assessment of the new plan, if this call has committed one.
    :raises PlanDeferred: if the stack waits in the queue.
    :raises CapacityPending: if ``trigger`` needs capacity that the operation
        has yet to free.
    :raises HeatSchedError: if the plan is rejected. The rejection is stored,
        and applies to the rest of the traversal.
    """
    is_current = False

    def poll_plan() -> bool:
        nonlocal is_current
        is_current = is_current or is_plan_current()
        return is_current

    if poll_plan():
        return None
    with locks.lock_stack(root_stack_id, stop_waiting=poll_plan) as lock:
        if poll_plan():
            return None
        plan = plan_store.get_or_build_plan(root_stack_id, context.project_id)
        if plan.rejected_traversal_id == traversal.traversal_id:
            raise exception.SchedulingFailed(plan.rejection_reason)
        queue = hooks.load_queue_state(plan, traversal, lock)
        assignment_store.invalidate_by_stack(root_stack_id)
        try:
            assessment = _plan_stack(
                context, hooks, plan, traversal, queue, lock, trigger
            )
        except exception.PlanDeferred:
            _discard_invalidated(root_stack_id)
            raise
        except exception.CapacityPending:
            raise
        except exception.HeatSchedError as error:
            with contextlib.suppress(exception.ServiceUnavailable):
                _record_rejection(plan, traversal, lock, error)
                queue.complete_entry()
            raise
        queue.complete_entry()
    pin_sync.synchronize_after_commit(root_stack_id)
    return assessment


def _plan_stack(
    context: RequestContext,
    hooks: PlanHooks,
    plan: Plan,
    traversal: Traversal,
    queue: QueueHooks,
    stack_lock: FifoLock,
    trigger: TriggeringResource | None,
) -> checker.Assessment | None:
    start_time = time.monotonic()
    tree = StackTree.from_live_stack(context, plan.root_stack_id)
    assignment_store.invalidate_abandoned_assignments(
        plan.root_stack_id,
        [r.uuid for r in tree.record_set or () if r.status == 'IN_PROGRESS'],
    )
    try:
        with rejection_counters.count_rejection(plan_counters.PLAN_STAGE):
            builder = scale_in.create_plan_builder(
                context, hooks, tree, plan, trigger
            )
            region_planner.commit_regions(context, tree, traversal)
            assessment = PlanTask(builder, traversal, queue, stack_lock).run()
    except exception.PlanDeferredUntil as deferral:
        queue.on_deferred(deferral)
    except exception.InsufficientCapacity as rejection:
        # Heat shows the class name, which is the same for all rejections.
        raise exception.SchedulingFailed(str(rejection)) from None
    except exception.ServiceUnavailable as outage:
        queue.on_outage(outage)
        raise
    if assessment:
        plan_counters.record_latency(time.monotonic() - start_time)
    result = location_metadata.MetadataSynchronizer(
        context, plan.root_stack_id, plan.project_id
    ).synchronize_records(tree.record_set)
    if assessment and (warnings := (*result.deferred, *result.failed)):
        warnings = (*assessment.warnings, *warnings)
        return dataclasses.replace(assessment, warnings=warnings)
    return assessment


def _record_rejection(
    plan: Plan, traversal: Traversal, stack_lock: FifoLock, error: Exception
) -> None:
    rejected_plan = dataclasses.replace(
        plan,
        rejected_traversal_id=traversal.traversal_id,
        rejection_reason=str(error),
    )
    plan_store.save_plan([stack_lock], rejected_plan)
    _discard_invalidated(plan.root_stack_id)


def _discard_invalidated(root_stack_id: str) -> None:
    placeholders.discard_unchanged(
        assignment_store.list_by_state(
            AssignmentState.INVALIDATED, root_stack_id
        )
    )


class PlanTask:
    """Solves and commits one plan, with optimistic concurrency.

    Stacks solve in parallel, and commit one at a time under the commit lock.
    A stack requests that lock after it has read its snapshot and before it
    solves, so a slow read delays no other stack, and a slow solve does not
    starve. If an earlier stack's plan conflicts, it solves again with the lock
    held.

    :param stack_lock: must be held.
    """

    def __init__(
        self,
        builder: PlanBuilder,
        traversal: Traversal,
        queue: QueueHooks,
        stack_lock: FifoLock,
    ) -> None:
        self._builder = builder
        self._plan = builder.plan
        self._traversal = traversal
        self._queue = queue
        self._stack_lock = stack_lock

    def run(self) -> checker.Assessment | None:
        """Commit the plan, or purge a stack without groups and return None."""
        builder = self._builder
        if not builder.request_builder.definitions.groups:
            placeholders.purge_stack(self._plan.root_stack_id)
            return None
        limit = plan_limit.limit_plan(
            self._plan.project_id, self._queue.is_dispatched
        )
        try:
            with builder.admit_plan(limit):
                builder.leases.update_leases()
                builder.leases.validate_not_released(
                    builder.member_states.to_create
                )
                return self._commit_with_retries()
        except exception.InsufficientCapacity as rejection:
            self._queue.on_no_capacity(builder, rejection)

    def _commit_with_retries(self) -> checker.Assessment:
        if not self._queue.grant and self._queue.must_queue(self._builder):
            raise exception.InsufficientCapacity(
                'Other stacks are already in the queue.'
            )
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            is_last = attempt == _MAX_ATTEMPTS
            capacity = None if is_last else self._builder.read_capacity()
            with locks.request_lock(_COMMIT_LOCK_NAME) as commit_lock:
                if capacity is None:
                    commit_lock.acquire()
                    capacity = self._builder.read_capacity()
                solution = self._solve_and_lock(capacity, commit_lock)
                if solution and self._try_commit(solution, commit_lock):
                    return solution.assessment
        raise exception.InsufficientCapacity(
            f'Other requests consumed the planned capacity in each of '
            f'{_MAX_ATTEMPTS} attempts. Try again later.'
        )

    def _solve_and_lock(
        self, capacity: CapacitySource, commit_lock: FifoLock
    ) -> Solution | None:
        """Solve, and acquire the lock. Return None if a new read is needed."""
        solution = self._builder.solve_plan(self._queue.grant, capacity)
        commit_lock.acquire()
        # A new server on any host of a domain conflicts with exclusivity.
        is_exclusive = any(
            policy.excludes_other_servers
            for policy in solution.request.policies
        )
        new_hosts = {assignment.host for assignment in solution.records.new}
        # This also reads the stacks that have joined since the solve began.
        if (
            not self._builder.shared_groups.is_stale()
            and not capacity.is_stale(None if is_exclusive else new_hosts)
        ):
            return solution
        capacity.refresh_assignments()
        try:
            return self._builder.solve_plan(self._queue.grant, capacity)
        except (exception.SchedulingFailed, exception.CapacityPending):
            # Capacity may have been freed since the snapshot.
            return None

    def _try_commit(self, solution: Solution, commit_lock: FifoLock) -> bool:
        """Return False after a conflict."""
        builder = self._builder
        capacity, request, records, _, solve_seconds = solution
        builder.check_quota(records)
        builder.driver.prepare_commit(
            records, request, builder.request_builder, builder.member_states
        )
        builder.shared_groups.retain_nova_groups()
        self._stage_records(records, commit_lock)
        try:
            builder.driver.create_placeholders(records.new, capacity.cloud)
        except exception.HeatSchedError as error:
            placeholders.discard_assignments(records.new)
            if isinstance(error, clients.AllocationConflict):
                return False
            raise
        if not self._publish_records(records):
            placeholders.discard_assignments(records.new)
            return False
        LOG.info(
            'Planned %s of stack %s in %.2f s.',
            format_count(len(records.new), 'member'),
            self._plan.root_stack_id,
            solve_seconds,
        )
        return True

    def _stage_records(
        self, records: PlanRecords, commit_lock: FifoLock
    ) -> None:
        """Write the plan. New rows stay INVALIDATED until it is published."""
        member_states = self._builder.member_states
        retained = [*member_states.in_flight.values(), *member_states.failed]
        retained_tickets = {assignment.ticket for assignment in retained}
        baseline = [
            assignment
            for assignment in self._builder.assignments
            if assignment.ticket not in retained_tickets
        ]
        placeholders.delete_placeholders(baseline)
        commits.stage_plan(
            [self._stack_lock, commit_lock],
            dataclasses.replace(
                self._plan, document=records.document.to_dict()
            ),
            baseline=baseline,
            existing=[*records.placed, *records.superseded],
            new=records.new,
            linked_stack_ids=self._builder.shared_groups.linked_stack_ids,
        )

    def _publish_records(self, records: PlanRecords) -> bool:
        """Make the new rows acquirable. Return False if one was deleted."""
        plan = Plan(
            root_stack_id=self._plan.root_stack_id,
            project_id=self._plan.project_id,
            traversal_id=self._traversal.traversal_id,
            document=records.document.to_dict(),
        )
        self._builder.leases.start_leases()
        if not commits.publish_plan(self._stack_lock, plan, records.new):
            return False
        if record_set := self._builder.request_builder.tree.record_set:
            record_set.set_tracked_flags(
                {
                    row.resource_uuid: domain_aliases.get_aliases_by_level(
                        row.project_id, row.domains
                    )
                    for row in records.placed
                }
            )
        return True
