"""The driver for a Heat that may read all hosts and select one."""

from collections.abc import Collection, Sequence
from typing import Any

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.clients import locator
from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.clients.host_details import HostDetails
from heat_sched_plugins.conductor import in_flight_requests, placeholders
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.conductor.drivers import base, host_boot
from heat_sched_plugins.conductor.shared_capacity import SharedCapacity
from heat_sched_plugins.db import assignment_store
from heat_sched_plugins.db.models import Assignment, AssignmentState, Plan
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.stacks.api_name_resolver import ApiNameResolver
from heat_sched_plugins.stacks.name_resolver import NameResolver

_SERVICE_NAMES = {Kind.SERVER: 'Nova', Kind.VOLUME: 'Cinder'}


class HostDriver(base.Driver):
    """Plans hosts, and enforces them with placeholders and tickets."""

    is_host_aware = True
    get_locations = staticmethod(locator.get_locations)
    create_placeholders = staticmethod(placeholders.create_placeholders)

    def __init__(self, context: RequestContext) -> None:
        self._context = context

    def get_name_resolver(self) -> NameResolver:
        return ApiNameResolver(self._context)

    def read_capacity(
        self,
        root_stack_id: str,
        include_volumes: bool,
        superseded: Collection[Assignment],
        details: HostDetails,
        policy_paths: Collection[str],
    ) -> AvailableCapacity:
        return AvailableCapacity(
            root_stack_id, include_volumes, superseded, details, policy_paths
        )

    def adapt_request(self, request: Request, cloud: Cloud) -> Request:
        return request

    def prepare_commit(self, *args: object, **kwargs: object) -> None:
        """Do nothing: the backend has solved the whole request."""

    def create_server(
        self, assignment: Assignment, **arguments: Any
    ) -> NovaServer:
        in_flight_requests.wait_for_earlier_requests(self._context, assignment)
        return host_boot.create_server(self._context, assignment, arguments)

    def verify_location(self, assignment: Assignment, physical_id: str) -> str:
        location = self.get_locations(
            [(assignment.kind, physical_id)], assignment.project_id
        ).get(physical_id)
        host = location.host if location else None
        if assignment.requires_ticket:
            if assignment_store.is_ticket_unbound(assignment.ticket):
                raise exception.ConfigurationError(
                    f'{_SERVICE_NAMES[assignment.kind]} ignored the placement '
                    f'ticket: the operator must enable PlacementTicketFilter '
                    f'in its scheduler, with the same heat-sched database as '
                    f'Heat.'
                )
            if host != assignment.host:
                raise base.build_misplaced_error(
                    'It is not on its planned host.'
                )
        return host or assignment.host

    @staticmethod
    def get_member_hosts(
        plan: Plan,
        assignments: Sequence[Assignment],
        capacity: SharedCapacity | None = None,
    ) -> base.MemberHosts:
        """Use ``capacity`` if it is given, instead of a new snapshot."""
        capacity = capacity or SharedCapacity([(plan, assignments)])
        cloud = capacity.get_stack_cloud(plan.root_stack_id, assignments)
        locations = locator.get_locations(
            ((a.kind, a.physical_id) for a in assignments if a.physical_id),
            plan.project_id,
        )
        hosts = {}
        for assignment in assignments:
            location = locations.get(assignment.physical_id or '')
            host = location.host if location else None
            if assignment.state is not AssignmentState.PLACED:
                host = host or assignment.host
            if host and host in cloud.by_name:
                hosts[assignment.ticket] = host
        return base.MemberHosts(cloud, hosts, locations)

    def clean_up_stack(self, root_stack_id: str) -> None:
        """Do nothing: placeholders are deleted with their assignments."""
