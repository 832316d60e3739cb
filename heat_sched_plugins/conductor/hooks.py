"""The interface through which leases take part in planning.

The conductor does not import ``leases``. Its callers pass in an
implementation of ``PlanHooks``, and one plan calls it in this order:

1. ``PlanHooks.load_queue_state``, once the stack is locked.
2. ``PlanHooks.validate_groups`` and ``load_leases``, for each ``PlanBuilder``.
3. ``LeaseHooks.list_changed_policies`` and ``validate_leases``, before the
   plan requests the commit lock.
4. ``LeaseHooks.update_leases`` and ``validate_not_released``.
5. ``QueueHooks.must_queue``, unless the stack has a grant.
6. ``PlanHooks.validate_snapshot``, for each cloud snapshot.
7. ``LeaseHooks.start_leases``, just before the plan is published.
8. ``QueueHooks.complete_entry``, unless the plan was deferred.

The admission of an operation stores nothing. It calls only steps 2, 3 and 6,
``validate_not_released`` and ``PlanHooks.validate_can_wait``.
"""

from collections.abc import Collection, Sequence
from typing import NoReturn, Protocol

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.clients.host_details import HostDetails
from heat_sched_plugins.conductor.drivers.base import CapacitySource, Driver
from heat_sched_plugins.conductor.member_states import MemberStates
from heat_sched_plugins.conductor.plan_records import PlanRecords
from heat_sched_plugins.conductor.rollout import Rollout
from heat_sched_plugins.conductor.rollout_planner import RolloutPlanner
from heat_sched_plugins.db.locks import FifoLock
from heat_sched_plugins.db.models import Assignment, Plan
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.capacity_view import Placements
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from heat_sched_plugins.stacks.heat_db import Traversal
from heat_sched_plugins.stacks.lease_scope import LeaseScope
from heat_sched_plugins.stacks.request_builder import RequestBuilder


class LeaseHooks(Protocol):
    """The leases of the stack that is being planned."""

    def list_changed_policies(self) -> Sequence[Policy]:
        """Return the new or changed policies, which need authorization."""

    def validate_leases(self) -> None:
        """Check the operator's limits.

        :raises PlanDeferredUntil: if a release is in progress.
        """

    def validate_not_released(self, new_paths: Collection[str]) -> None:
        """Reject new members under a lease that has been released."""

    def get_lifetime_seconds(self, scope: LeaseScope) -> int | None:
        """Return the lifetime of a lease, or None if it has none."""

    def update_leases(self) -> None:
        """Store changes to existing leases, whatever the plan's outcome."""

    def start_leases(self) -> None:
        """Start the lifetime of each lease that the plan places."""


class PlanView(Protocol):
    """The part of ``PlanBuilder`` that hooks may use."""

    plan: Plan
    #: The stack's assignments before this plan.
    assignments: list[Assignment]
    request_builder: RequestBuilder
    leases: LeaseHooks

    @property
    def member_states(self) -> MemberStates: ...

    def read_capacity(self, details: HostDetails) -> CapacitySource:
        """Read the cloud, with ``details`` in addition to the stack's own."""

    def take_snapshot(self, source: CapacitySource) -> RolloutPlanner:
        """Return a planner for the stack on ``source``."""

    def build_records(self, rollout: Rollout) -> PlanRecords:
        """Return the rows that would store ``rollout``."""

    def check_quota(self, records: PlanRecords, /) -> None:
        """Raise OverQuota if ``records`` exceed the project's quota."""


class QueueHooks(Protocol):
    """The queue entry of the stack that is being planned.

    A hook that enqueues the stack raises ``exception.PlanDeferred``.
    """

    @property
    def is_dispatched(self) -> bool:
        """Whether the lease manager has requested this plan."""

    @property
    def grant(self) -> Placements | None:
        """The placements that the lease manager granted, if any."""

    def must_queue(self, builder: PlanView) -> bool:
        """Return whether the stack must wait even if there is capacity."""

    def on_no_capacity(
        self, builder: PlanView, rejection: exception.InsufficientCapacity
    ) -> NoReturn:
        """Enqueue the stack, or raise SchedulingFailed if it may not wait."""

    def on_deferred(self, deferral: exception.PlanDeferredUntil) -> NoReturn:
        """Enqueue the stack until ``deferral.until``."""

    def on_outage(self, outage: exception.ServiceUnavailable) -> None:
        """Requeue a dispatched stack, unless its wait has timed out."""

    def complete_entry(self) -> None:
        """Complete the entry, if any, after a commit or a rejection."""


class PlanHooks(Protocol):
    """The entry point of the hooks. It holds no state."""

    def load_queue_state(
        self, plan: Plan, traversal: Traversal, stack_lock: FifoLock
    ) -> QueueHooks:
        """Read the stack's queue entry.

        :raises PlanDeferred: if ``traversal`` is already waiting.
        """

    def validate_groups(
        self,
        context: RequestContext,
        driver: Driver,
        definitions: GroupDefinitions,
    ) -> None:
        """Check the groups and policies, before their members are built."""

    def load_leases(
        self, request_builder: RequestBuilder, plan: Plan
    ) -> LeaseHooks:
        """Read the stack's stored leases."""

    def validate_snapshot(
        self, definitions: GroupDefinitions, planner: RolloutPlanner
    ) -> None:
        """Check the existing members against a new cloud snapshot."""

    def validate_can_wait(
        self, builder: PlanView, rejection: exception.InsufficientCapacity
    ) -> None:
        """Raise SchedulingFailed unless the stack could wait for capacity."""
