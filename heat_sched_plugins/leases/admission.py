"""Decide whether a stack that cannot be placed now is queued or rejected."""

import dataclasses
import datetime
import functools

from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.clients.host_details import HostDetails
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.conductor.hooks import PlanView
from heat_sched_plugins.conductor.rollout import Rollout
from heat_sched_plugins.db import leases, periodic_tasks, queue_entries
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.db.queue_records import JobRecord
from heat_sched_plugins.leases import job_loader
from heat_sched_plugins.leases.scheduler.jobs import PendingJob
from heat_sched_plugins.model.cloud import ZONE
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning.capacity_view import CapacityView
from heat_sched_plugins.stacks.heat_db import Traversal

_UNACQUIRED_STATES = (AssignmentState.PLANNED, AssignmentState.INVALIDATED)


class QueueAdmission:
    """The conditions under which one plan of a stack enters the queue."""

    def __init__(self, builder: PlanView, traversal: Traversal) -> None:
        self._builder = builder
        self._to_create = builder.member_states.to_create
        #: The leases that cover a new member.
        self._scopes = [
            scope
            for scope in builder.request_builder.definitions.lease_scopes
            if not scope.leaf_paths.isdisjoint(self._to_create)
        ]
        #: One plan places all groups, so the longest ``wait`` applies to all.
        self.wait_seconds = max(
            (scope.lease.wait for scope in self._scopes), default=0
        )
        self._traversal_assignments = [
            assignment
            for assignment in builder.assignments
            if assignment.traversal_id == traversal.traversal_id
        ]

    def must_queue(self) -> bool:
        """Return whether the stack must wait even if there is capacity."""
        was_planned = self._to_create.keys() <= {
            assignment.path for assignment in self._traversal_assignments
        }
        if not self.wait_seconds or was_planned or self._has_started:
            return False
        return queue_entries.has_other_jobs(self._builder.plan.root_stack_id)

    def build_job(
        self, rejection: exception.InsufficientCapacity
    ) -> JobRecord:
        """Return the job to enqueue.

        :param rejection: why the stack cannot be placed now.
        :raises exception.SchedulingFailed: if the stack may not wait, or
            waiting cannot help.
        """
        if self._has_started or not self._to_create:
            raise rejection
        if not (self.wait_seconds or self._may_preempt(rejection)):
            raise rejection
        planner = self._builder.take_snapshot(
            self._builder.read_capacity(self._get_details())
        )
        available = planner.capacity.source
        request = planner.build_queue_request()
        if not isinstance(available, AvailableCapacity):
            raise rejection
        root_stack_id = self._builder.plan.root_stack_id
        record = self._build_record(request)
        job = job_loader.build_pending_job(
            record, root_stack_id, timeutils.utcnow()
        )
        max_capacity = self._get_max_capacity(job, available)
        try:
            outcome = planner.solve_request(
                request, max_capacity.get_cloud_for_stack(root_stack_id)
            )
        except exception.InsufficientCapacity as error:
            if not self.wait_seconds:
                raise rejection from None
            raise exception.SchedulingFailed(
                f'The stack would not fit even an empty cloud. {error}'
            ) from None
        try:
            self._builder.check_quota(
                self._builder.build_records(Rollout(request, outcome))
            )
        except exception.OverQuota:
            if not self.wait_seconds:
                raise
        # The solver may have relaxed the policies of a group that has shrunk.
        relaxed_policies = outcome.problem.request.policies
        return dataclasses.replace(
            record,
            request=dataclasses.replace(request, policies=relaxed_policies),
        )

    @property
    def _has_started(self) -> bool:
        """Whether the traversal has created members; it then never waits."""
        return any(
            assignment.state not in _UNACQUIRED_STATES
            for assignment in self._traversal_assignments
        )

    @functools.cached_property
    def _preemptible_paths(self) -> set[str]:
        return {
            path
            for scope in self._scopes
            for path in scope.servers
            if scope.lease.preemptible and path in self._to_create
        }

    def _may_preempt(self, rejection: exception.InsufficientCapacity) -> bool:
        return (
            not isinstance(rejection, exception.OverQuota)
            and not self._preemptible_paths
            and leases.has_preemptible_leases()
            and periodic_tasks.is_lease_manager_running()
        )

    def _get_details(self) -> HostDetails:
        """Return the details that ``_get_max_capacity`` depends on."""
        if self.wait_seconds:
            return HostDetails(eligibility_levels=frozenset([ZONE]))
        return job_loader.get_details(())

    def _get_max_capacity(
        self, job: PendingJob, available: AvailableCapacity
    ) -> CapacityView:
        """Return the most capacity that waiting could give ``job``."""
        if self.wait_seconds:
            return available.view.remove_other_usage(
                job.root_stack_id, job.request
            )
        return available.net_of_grants.remove_usage(
            *(
                running.usage
                for running in job_loader.iter_running_jobs(available)
                if running.is_preemptible_by(job)
            )
        )

    def _build_record(self, request: Request) -> JobRecord:
        server_paths = {
            path
            for path in self._to_create
            if path in request.members and request.members[path].flavor
        }
        lifetimes = {
            path: seconds
            for scope in self._scopes
            if (seconds := self._builder.leases.get_lifetime_seconds(scope))
            for path in scope.servers
        }
        lifetime = None
        if server_paths and server_paths <= lifetimes.keys():
            lifetime = datetime.timedelta(
                seconds=max(lifetimes[path] for path in server_paths)
            )
        return JobRecord(
            request=request,
            shelved_paths=sorted(self._builder.member_states.to_unshelve),
            lease_paths=[scope.lease.path for scope in self._scopes],
            lifetime=lifetime,
            preemptible=bool(server_paths)
            and server_paths <= self._preemptible_paths,
            may_preempt=not self._preemptible_paths,
            is_queued=bool(self.wait_seconds),
        )
