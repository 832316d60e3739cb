"""Convert a solved rollout to a plan document and assignments."""

import dataclasses
import datetime
from collections.abc import Iterable, Mapping, Sequence

from oslo_utils import timeutils, uuidutils

from heat_sched_plugins import checker, conf
from heat_sched_plugins.conductor.member_states import (
    MemberStates,
    TriggeringResource,
)
from heat_sched_plugins.conductor.rollout import Rollout
from heat_sched_plugins.db import (
    assignment_store,
    pending_guests,
    serialization,
)
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.db.serialization import Forecast, PlanDocument
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.request import Group, Member, Policy
from heat_sched_plugins.planning import matching
from heat_sched_plugins.stacks import resource_category
from heat_sched_plugins.stacks.request_builder import RequestBuilder


def get_host_domains(cloud: Cloud, host_name: str) -> dict[str, str]:
    """Return the domain of a host at each level where it has one."""
    host = cloud.by_name[host_name]
    return {
        level: domain
        for level in cloud.all_levels
        if (domain := host.get_domain(level)) is not None
    }


def get_node_locations(
    cloud: Cloud, policies: Sequence[Policy], member_hosts: Iterable[str]
) -> dict[str, dict[str, str]]:
    """Return the domains of all bare-metal nodes, if a policy needs them."""
    if any(policy.reserves_domains for policy in policies) or (
        policies
        and any(cloud.get_host(name).service_host for name in member_hosts)
    ):
        return {
            host.name: get_host_domains(cloud, host.name)
            for host in cloud.hosts
            if host.service_host
        }
    return {}


class PlanRecords:
    """The unsaved document and assignments of a plan.

    :param previous_forecast: that of the traversal's previous plan.
    """

    def __init__(
        self,
        request_builder: RequestBuilder,
        member_states: MemberStates,
        rollout: Rollout,
        trigger: TriggeringResource | None,
        previous_forecast: Mapping[str, Forecast],
    ) -> None:
        self._request_builder = request_builder
        self._member_states = member_states
        self._rollout = rollout
        self._problem = rollout.outcome.problem
        self._placements = rollout.outcome.result.placements
        self._trigger = trigger
        self._previous_forecast = previous_forecast
        self._pinned_domains = member_states.compute_pinned_domains(
            self._problem.cloud, {**rollout.forecast, **self._placements}
        )
        self.document = self._build_document()
        paths = [
            path
            for path in request_builder.members
            if path in self._placements and path not in rollout.deferred
        ]
        #: The assignments of the members to create.
        self.new = [
            self._build_new_assignment(path)
            for path in paths
            if path in member_states.to_create
        ]
        #: The assignments of the existing members, at their current hosts.
        self.placed = [
            self._build_placed_assignment(path)
            for path in paths
            if path not in member_states.to_create
            and path not in member_states.in_flight
        ]
        #: The assignments of the members that this batch replaces or removes.
        self.superseded = []
        for assignment in member_states.superseded:
            if assignment.path in rollout.deferred:
                self.placed.append(dataclasses.replace(assignment))
            else:
                self.superseded.append(
                    dataclasses.replace(assignment, superseded=True)
                )

    def list_forecast_assignments(self) -> list[Assignment]:
        """Return unsaved assignments for the resizes and later batches."""
        members = self._request_builder.members
        return [
            self._build_assignment(members[p], host, AssignmentState.PLANNED)
            for p, host in self._rollout.forecast.items()
        ]

    def _build_forecast(self) -> dict[str, Forecast]:
        # While one batch runs, the tree does not contain the later ones.
        forecast = {
            path: entry
            for path, entry in self._previous_forecast.items()
            if path not in self._member_states.to_create
        }
        for path, host in self._rollout.forecast.items():
            flavor = self._request_builder.members[path].flavor
            is_resize = path not in self._rollout.deferred
            forecast[path] = Forecast(
                host,
                get_host_domains(self._problem.cloud, host),
                flavor.name if flavor and is_resize else None,
            )
        return forecast

    def _build_groups(self) -> dict[str, Group]:
        groups = self._request_builder.definitions.groups
        known_paths = {
            *groups,
            *self._problem.request.members,
            *self._rollout.deferred,
            # Other resources still read the location of a deleted server.
            *self._pinned_domains,
        }
        return {
            path: Group(path, tuple(m for m in g.members if m in known_paths))
            for path, g in groups.items()
        }

    def _build_document(self) -> PlanDocument:
        definitions = self._request_builder.definitions
        tree = self._request_builder.tree
        unassigned_paths = (
            self._member_states.to_create.keys()
            - self._placements.keys()
            - self._rollout.deferred
        )
        policy_context = checker.build_policy_context(
            self._problem, definitions.policies, self._placements
        )
        return PlanDocument(
            groups=self._build_groups(),
            policies=tuple(definitions.policies),
            ungrouped=frozenset(
                node.path
                for category in resource_category.PLACEABLE
                for node in tree.nodes_by_category[category]
                if node.path not in self._request_builder.members
                or node.path in unassigned_paths
            ),
            unresolved=definitions.unresolved,
            metadata_groups=definitions.metadata_groups,
            is_partial=tree.is_partial,
            spread_domains=policy_context.spread_domains,
            matching_hosts=policy_context.matching_hosts,
            links=policy_context.links,
            nested_levels=self._problem.cloud.levels,
            forecast=self._build_forecast(),
            node_locations=get_node_locations(
                self._problem.cloud,
                definitions.policies,
                self._placements.values(),
            ),
            pinned_domains=self._pinned_domains,
        )

    def _build_assignment(
        self, member: Member, host: str, state: AssignmentState
    ) -> Assignment:
        attached_volumes = self._request_builder.implicit.attached_volumes
        return Assignment(
            root_stack_id=str(self._request_builder.tree.root_stack_id),
            project_id=str(self._problem.request.project),
            path=member.path,
            kind=member.kind,
            state=state,
            host=host,
            domains=get_host_domains(self._problem.cloud, host),
            member=serialization.dump_member(member),
            requires_ticket=member.path not in attached_volumes,
        )

    def _build_new_assignment(self, path: str) -> Assignment:
        member = self._problem.request.members[path]
        assignment = self._build_assignment(
            member, self._placements[path], AssignmentState.PLANNED
        )
        traversal = self._member_states.to_create[path]
        assignment.traversal_stack_id = traversal.stack_id
        assignment.traversal_id = traversal.traversal_id
        assignment.demand = matching.get_demand(
            member, self._problem.cloud.get_host(assignment.host)
        )
        assignment.new_volumes = serialization.dump_new_volumes(member)
        if assignment.kind is Kind.SERVER:
            digests = self._member_states.request_digests
            assignment.request_digest = digests.get(path)
            assignment.placeholder_consumer_uuid = uuidutils.generate_uuid()
        ttl = datetime.timedelta(seconds=conf.CONF.hold_seconds)
        assessment = self._rollout.outcome.assessment
        is_ordered = bool(
            assessment
            and path in assessment.create_order.get(assignment.host, ())
        )
        if is_ordered:
            pending_guests.set_guest_spec(assignment, member)
        trigger = (
            self._trigger
            if self._trigger and self._trigger.path == path
            else None
        )
        if trigger and not (is_ordered and trigger.keeps_create_order):
            # Acquired immediately, so that no later plan can invalidate it.
            assignment.state = AssignmentState.ACQUIRED
            assignment.resource_uuid = trigger.resource_uuid
            ttl = assignment_store.ACQUIRED_TTL
        if trigger or not (self._request_builder.is_provisional(path)):
            assignment.spec_hash = self._member_states.get_spec_hash(path)
        assignment.expires_at = timeutils.utcnow() + ttl
        return assignment

    def _build_placed_assignment(self, path: str) -> Assignment:
        assignment = self._build_assignment(
            self._problem.request.members[path],
            self._member_states.hosts[path],
            AssignmentState.PLACED,
        )
        node = self._request_builder.tree.nodes[path]
        assignment.physical_id = node.physical_id
        assignment.resource_uuid = node.record.uuid if node.record else None
        stored_assignments = self._member_states.assignments_by_resource
        if stored := stored_assignments.get(assignment.resource_uuid):
            assignment.ticket = stored.ticket
            # Heat has not yet applied the new template to this member.
            if not node.is_up_to_date:
                assignment.member = stored.member
        return assignment
