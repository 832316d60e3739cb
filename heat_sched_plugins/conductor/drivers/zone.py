"""The driver for a Heat that has only the privileges of the user."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from heat.common.context import RequestContext

from heat_sched_plugins.clients import sessions
from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.clients.host_details import NO_DETAILS, HostDetails
from heat_sched_plugins.clients.locator import ResourceLocation
from heat_sched_plugins.conductor.drivers import (
    base,
    zone_boot,
    zone_client,
    zone_hosts,
)
from heat_sched_plugins.conductor.drivers.server_groups import ServerGroups
from heat_sched_plugins.conductor.member_states import MemberStates
from heat_sched_plugins.conductor.plan_records import PlanRecords
from heat_sched_plugins.db import plan_store
from heat_sched_plugins.db.models import Assignment, Plan
from heat_sched_plugins.model.cloud import ZONE, Cloud, Kind
from heat_sched_plugins.model.request import PolicyOrigin, Request
from heat_sched_plugins.planning.zones import policy_delegation, virtual_hosts
from heat_sched_plugins.stacks.name_resolver import NameResolver
from heat_sched_plugins.stacks.request_builder import RequestBuilder


@dataclass(frozen=True)
class _ZoneCapacity:
    """One virtual host per zone. Stacks do not compete for its capacity."""

    cloud: Cloud

    def is_stale(self, hosts: Collection[str] | None) -> bool:
        return False

    def refresh_assignments(self) -> None:
        """Do nothing: the snapshot is never stale."""


class ZoneDriver(base.Driver):
    """Plans zones, and delegates host-level policies to Nova server groups."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context

    def get_name_resolver(self) -> NameResolver:
        return zone_client.ProjectNameResolver(self._context)

    def get_locations(
        self, resources: Iterable[tuple[Kind, str]], project_id: str
    ) -> dict[str, ResourceLocation]:
        locations = zone_client.get_locations(self._context, resources)
        return _convert_locations(locations)

    def read_capacity(
        self,
        root_stack_id: str,
        include_volumes: bool,
        superseded: Collection[Assignment] = (),
        details: HostDetails = NO_DETAILS,
        policy_paths: Collection[str] = (),
    ) -> base.CapacitySource:
        zones = zone_client.iter_zones(self._context, include_volumes)
        return _ZoneCapacity(
            virtual_hosts.build_cloud(zones, sessions.get_settings().links)
        )

    def adapt_request(self, request: Request, cloud: Cloud) -> Request:
        return policy_delegation.build_zone_request(request, cloud)

    def prepare_commit(
        self,
        records: PlanRecords,
        request: Request,
        request_builder: RequestBuilder,
        member_states: MemberStates,
    ) -> None:
        delegations = policy_delegation.build_delegations(request)
        _reject_nova_group_conflicts(delegations, request_builder)
        tree = request_builder.tree
        server_groups = ServerGroups(self._context, str(tree.root_stack_id))
        group_ids = server_groups.ensure_groups(
            delegations,
            existing_ids={a.path: a.physical_id for a in records.placed},
            new_paths=[a.path for a in records.new],
            failed_ids=[a.physical_id for a in member_states.failed],
            dry_run=tree.is_preview,
        )
        records.document = dataclasses.replace(
            records.document, nova_groups=group_ids
        )
        for assignment in (*records.new, *records.placed):
            assignment.requires_ticket = False
            assignment.placeholder_consumer_uuid = None
            assignment.request_digest = None

    def create_placeholders(
        self, assignments: Sequence[Assignment], cloud: Cloud
    ) -> None:
        """Do nothing: a user may not write allocations."""

    def create_server(
        self, assignment: Assignment, **arguments: Any
    ) -> NovaServer:
        return zone_boot.create_server(self._context, assignment, arguments)

    def verify_location(self, assignment: Assignment, physical_id: str) -> str:
        location = zone_client.get_locations(
            self._context, [(assignment.kind, physical_id)]
        ).get(physical_id)
        if not location or location.zone != assignment.domains[ZONE]:
            raise base.build_misplaced_error(
                f'It is not in its planned zone, {assignment.domains[ZONE]}.'
            )
        if policy := zone_boot.find_violated_policy(
            self._context, assignment, physical_id
        ):
            raise base.build_misplaced_error(
                f'Nova selected a host that violates {policy.path} '
                f"({policy.type}). Nova's server group filters may be "
                f'disabled.'
            )
        return assignment.host

    def get_member_hosts(
        self, plan: Plan, assignments: Sequence[Assignment]
    ) -> base.MemberHosts:
        document = plan_store.load_document(plan)
        assert document
        has_volumes = any(a.kind is Kind.VOLUME for a in assignments)
        locations = zone_client.get_locations(
            self._context,
            [(a.kind, a.physical_id) for a in assignments if a.physical_id],
        )
        cloud = self.read_capacity(plan.root_stack_id, has_volumes).cloud
        cloud, hosts = zone_hosts.infer_hosts(
            cloud, document, assignments, locations
        )
        return base.MemberHosts(cloud, hosts, _convert_locations(locations))

    def clean_up_stack(self, root_stack_id: str) -> None:
        ServerGroups(self._context, root_stack_id).delete_unused_groups()


def _convert_locations(
    locations: dict[str, zone_client.ZoneLocation],
) -> dict[str, ResourceLocation]:
    return {
        physical_id: ResourceLocation(
            _get_virtual_host_name(location),
            location.status == 'ERROR',
            location.name,
        )
        for physical_id, location in locations.items()
    }


def _get_virtual_host_name(location: zone_client.ZoneLocation) -> str | None:
    if zone := location.scheduled_zone:
        return virtual_hosts.get_host_name(location.kind, zone)
    return None


def _reject_nova_group_conflicts(
    delegations: Sequence[policy_delegation.Delegation],
    request_builder: RequestBuilder,
) -> None:
    """Reject a delegation whose server is in a Nova group of the template.

    ``build_delegations`` checks only the request, which omits a Nova group
    that has a single server.
    """
    for delegation in delegations:
        for implicit in request_builder.implicit.policies:
            is_nova_group = implicit.origin is PolicyOrigin.NOVA_SERVER_GROUP
            if is_nova_group and (
                paths := set(implicit.member_paths) & set(delegation.servers)
            ):
                raise policy_delegation.build_group_conflict_error(
                    delegation.policy, min(paths), implicit.name
                )
