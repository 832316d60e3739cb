"""Authorize and solve the plan of a stack tree, without committing it."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

from heat.common.context import RequestContext

from heat_sched_plugins import checker, conf, exception
from heat_sched_plugins.clients.host_details import NO_DETAILS, HostDetails
from heat_sched_plugins.conductor import (
    authorization,
    conversion,
    create_validation,
    domain_aliases,
    drivers,
    location_metadata,
    placeholders,
    policy_tolerances,
    quota,
    required_details,
    routed_networks,
    solving,
)
from heat_sched_plugins.conductor.drivers.base import CapacitySource
from heat_sched_plugins.conductor.hooks import PlanHooks
from heat_sched_plugins.conductor.member_states import (
    MemberStates,
    TriggeringResource,
)
from heat_sched_plugins.conductor.plan_records import PlanRecords
from heat_sched_plugins.conductor.rollout import Rollout
from heat_sched_plugins.conductor.rollout_planner import RolloutPlanner
from heat_sched_plugins.conductor.shared_groups import SharedGroups
from heat_sched_plugins.conductor.stack_capacity import StackCapacity
from heat_sched_plugins.db import assignment_store, plan_store
from heat_sched_plugins.db.models import Assignment, AssignmentState, Plan
from heat_sched_plugins.model.cloud import HOST, Cloud, Flavor
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import mapped_volumes
from heat_sched_plugins.planning.capacity_view import Placements
from heat_sched_plugins.stacks import heat_db
from heat_sched_plugins.stacks.request_builder import RequestBuilder
from heat_sched_plugins.stacks.tree import StackTree


class Solution(NamedTuple):
    """A solved plan, with the snapshot on which it was solved."""

    capacity: CapacitySource
    request: Request
    records: PlanRecords
    assessment: checker.Assessment
    solve_seconds: float


class PlanBuilder:
    """The steps that a committed plan shares with an admission.

    :param plan: the stack's last plan, or an empty one.
    """

    def __init__(
        self,
        context: RequestContext,
        hooks: PlanHooks,
        tree: StackTree,
        plan: Plan,
        trigger: TriggeringResource | None = None,
    ) -> None:
        self._context = context
        self._hooks = hooks
        self._trigger = trigger
        self._stored_document = document = plan_store.load_document(plan)
        self.plan = plan
        self.driver = drivers.get_driver(context)
        self.assignments = assignment_store.list_by_stack(plan.root_stack_id)
        if trigger:
            node = tree.get_node(trigger.path)
            node.resolved_properties.update(trigger.properties)
        self._resolver = self.driver.get_name_resolver()
        self.request_builder = RequestBuilder(
            tree,
            conf.get_visible_levels(),
            self._resolver,
            functools.partial(hooks.validate_groups, context, self.driver),
        )
        self.shared_groups = SharedGroups(
            self.request_builder,
            plan,
            self.driver.get_locations if self.driver.is_host_aware else None,
            conversion.find_spanning_groups(
                self.request_builder, self._resolver, self.driver.is_host_aware
            ),
        )
        self.leases = hooks.load_leases(self.request_builder, plan)

        # A preview solves from scratch; a running operation reuses solutions.
        self.solver = solving.CachingSolver(
            document.solutions if document and not tree.is_preview else {},
            self._get_tolerances,
        )
        traversal = tree.root.traversal
        is_continued = (
            traversal and traversal.traversal_id == plan.traversal_id
        )
        self._forecast = document.forecast if document and is_continued else {}

    @contextlib.contextmanager
    def admit_plan(
        self, limit: contextlib.AbstractContextManager[None]
    ) -> Iterator[None]:
        """Authorize the plan, and validate its new members within ``limit``.

        :param limit: a context manager of ``plan_limit``.
        :raises InvalidInput: if the user may not use a new or changed policy,
            or if Nova or Cinder would reject a new member.
        """
        if self._trigger:
            self.request_builder.require_resolved(self._trigger.path)
        document = self._stored_document
        authorized_policies = document.policies if document else ()
        changed_policies = [
            policy
            for policy in self.shared_groups.declared.policies
            if policy not in authorized_policies
        ]
        authorization.authorize_policies(
            self._context,
            [*changed_policies, *self.leases.list_changed_policies()],
        )
        self.leases.validate_leases()
        with limit:
            placeholders.discard_expired(
                functools.partial(heat_db.is_stack_building, self._context)
            )
            create_validation.validate_creates(
                self._context,
                self.request_builder,
                self._resolver,
                self._list_created_paths(),
            )
            location_metadata.validate_servers(
                self._context, self.request_builder
            )
            yield

    @functools.cached_property
    def member_states(self) -> MemberStates:
        if self.driver.is_host_aware:
            routed_networks.restrict_members(
                self._context, self.request_builder
            )
        return MemberStates(
            self.request_builder,
            self.assignments,
            self.plan,
            self._trigger,
            self.driver.get_locations,
        )

    def read_capacity(
        self, details: HostDetails = NO_DETAILS
    ) -> CapacitySource:
        """Read the cloud, with ``details`` in addition to the tree's own."""
        member_states = self.member_states
        resized = [
            assignment
            for assignment in member_states.assignments_by_resource.values()
            if assignment.path in member_states.to_resize
        ]
        linked = self.shared_groups.assignments
        superseded = [*member_states.superseded, *resized]
        superseded += [row for row in linked if row.superseded]
        members = (
            member
            if path in member_states.to_resize
            else dataclasses.replace(
                member, host=member_states.hosts.get(path)
            )
            for path, member in self.request_builder.members.items()
        )
        policies = self.request_builder.definitions.policies
        details |= required_details.get_request_details(
            [*members, *self.request_builder.linked_members.values()],
            policies,
            [*self.assignments, *linked],
        ) | required_details.get_assignment_details(superseded)
        creates_volumes = self.driver.is_host_aware and any(
            self.request_builder.members[path].new_volumes
            for path in self._list_created_paths()
        )
        return self.driver.read_capacity(
            self.plan.root_stack_id,
            self.request_builder.has_volumes or creates_volumes,
            superseded,
            details,
            {policy.path for policy in policies},
        )

    def take_snapshot(
        self, source: CapacitySource | None = None
    ) -> RolloutPlanner:
        """Return a planner for the tree on ``source``, or on a new read."""
        member_states = self.member_states
        source = source or self.read_capacity()
        # After the capacity, in which a newer member would be a non-member.
        self.shared_groups.refresh()
        capacity = StackCapacity(
            source, self.plan.root_stack_id, self._list_reusable_assignments()
        )
        planner = RolloutPlanner(
            self.request_builder,
            member_states,
            self.driver,
            capacity,
            self.solver,
            self.plan.project_id,
            self._get_expected_hosts(capacity.cloud),
            self._trigger.path if self._trigger else None,
        )
        self._hooks.validate_snapshot(
            self.request_builder.definitions, planner
        )
        return planner

    def solve_plan(
        self,
        grant: Placements | None = None,
        source: CapacitySource | None = None,
    ) -> Solution:
        """Solve the plan on ``source``, or on a new snapshot.

        :param grant: the queue's placements, which are used if still valid.
        :raises SchedulingFailed: if there is no solution.
        :raises CapacityPending: if the triggering resource is deferred.
        """
        planner = self.take_snapshot(source)
        rollout = planner.plan_rollout(grant)
        if self._trigger and self._trigger.path in rollout.deferred:
            raise exception.CapacityPending(
                assignment_store.list_placed_flavors(self.assignments)
            )
        assert rollout.outcome.assessment
        self._check_storage(rollout, planner.capacity.cloud)
        return Solution(
            planner.capacity.source,
            rollout.request,
            self.build_records(rollout),
            rollout.outcome.assessment,
            rollout.outcome.solve_seconds,
        )

    def build_records(self, rollout: Rollout) -> PlanRecords:
        """Return the document and the assignments that store ``rollout``."""
        records = PlanRecords(
            self.request_builder,
            self.member_states,
            rollout,
            self._trigger,
            self._forecast,
        )
        records.document = self.shared_groups.build_stored_document(
            records.document, records.superseded
        )
        return records

    def check_quota(self, records: PlanRecords) -> None:
        """Apply ``quota.check_quota`` to the new members and the resizes."""
        quota.check_quota(
            self._context,
            quota.list_quota_members(records.new),
            quota.get_pending_quota_usage(
                self.plan.project_id, self.plan.root_stack_id
            ),
            self._iter_resizes(),
        )

    def _list_created_paths(self) -> list[str]:
        states = self.member_states
        return [p for p in states.to_create if p not in states.to_unshelve]

    def _check_storage(self, rollout: Rollout, cloud: Cloud) -> None:
        """Reject the plan if the first batch's mapped volumes do not fit."""
        members = [
            self.request_builder.members[path]
            for path in self._list_created_paths()
            if path not in rollout.deferred
        ]
        if self.driver.is_host_aware and (
            reason := mapped_volumes.find_storage_shortage(members, cloud)
        ):
            # The queue does not account for these volumes, so it cannot wait.
            raise exception.SchedulingFailed(reason)

    def _iter_resizes(self) -> Iterator[tuple[Flavor, Flavor]]:
        for path in self.member_states.to_resize:
            node = self.request_builder.tree.nodes[path]
            old_name = str(node.stored_properties['flavor'])
            # The old flavor may have been deleted.
            with contextlib.suppress(LookupError):
                if new_flavor := self.request_builder.members[path].flavor:
                    yield self._resolver.get_flavor(old_name), new_flavor

    def _list_reusable_assignments(self) -> list[Assignment]:
        """Return the unused assignments that a commit would invalidate."""
        records = self.request_builder.tree.record_set or ()
        running_uuids = {r.uuid for r in records if r.status == 'IN_PROGRESS'}
        return [
            assignment
            for assignment in self.assignments
            if assignment.state is AssignmentState.PLANNED
            or (
                assignment.state is AssignmentState.ACQUIRED
                and not assignment.physical_id
                and assignment.resource_uuid not in running_uuids
            )
        ]

    def _get_expected_hosts(self, cloud: Cloud) -> dict[str, str]:
        """Return the preferred hosts that ``member_states`` does not have."""
        forecast_hosts = {p: entry.host for p, entry in self._forecast.items()}
        # Of a deleted server, only the aliases of its location remain.
        states, nodes = self.member_states, self.request_builder.tree.nodes
        paths_without_host = (
            states.to_create.keys()
            - states.replaced_hosts.keys()
            - states.planned_hosts.keys()
            - states.to_unshelve.keys()
        )
        aliases = {
            path: location.get(HOST)
            for path in paths_without_host
            for record in reversed(nodes[path].records)
            if (location := record.initial_location)
        }
        if not aliases:
            return forecast_hosts
        hosts = domain_aliases.get_hosts_by_alias(self.plan.project_id, cloud)
        initial_hosts = {
            path: hosts[alias]
            for path, alias in aliases.items()
            if alias in hosts
        }
        return initial_hosts | forecast_hosts

    def _get_tolerances(self, problem: Problem) -> solving.Tolerances:
        hosts = self.member_states.replaced_hosts | self.member_states.hosts
        plan, assignments = self.shared_groups.build_baseline(self.assignments)
        return policy_tolerances.get_tolerances(
            plan, assignments, hosts, problem
        )
