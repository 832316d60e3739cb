"""The interface of the steps that depend on Heat's privileges in a cloud."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from heat.common import exception as heat_exception

from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.clients.host_details import HostDetails
from heat_sched_plugins.clients.locator import ResourceLocation
from heat_sched_plugins.conductor.member_states import MemberStates
from heat_sched_plugins.conductor.plan_records import PlanRecords
from heat_sched_plugins.db.models import Assignment, Plan
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.stacks.name_resolver import NameResolver
from heat_sched_plugins.stacks.request_builder import RequestBuilder


class MemberHosts(NamedTuple):
    """The result of ``Driver.get_member_hosts``."""

    cloud: Cloud
    #: By ticket, the current or planned host.
    hosts: dict[str, str]
    #: By physical ID, the members that exist.
    resources: dict[str, ResourceLocation]


class CapacitySource(Protocol):
    """A cloud snapshot that can detect that it is out of date."""

    @property
    def cloud(self) -> Cloud:
        """The cloud as the stack may use it."""

    def is_stale(self, hosts: Collection[str] | None) -> bool:
        """Return whether another stack has committed a conflicting plan.

        :param hosts: the hosts to check, or None for all.
        """

    def refresh_assignments(self) -> None:
        """Add the plans that were committed since, without any API request."""


class Driver(Protocol):
    """Access to a live cloud for one request.

    The methods are in the order in which a stack create calls them.
    """

    #: Whether the driver reads the real hosts and selects one for a server.
    is_host_aware: bool = False

    def get_name_resolver(self) -> NameResolver:
        """Return the resolver of flavor, image and volume type names."""

    def get_locations(
        self, resources: Iterable[tuple[Kind, str]], project_id: str
    ) -> dict[str, ResourceLocation]:
        """Return the location of each resource that exists, by physical ID.

        The host names are those of ``read_capacity``.
        """

    def read_capacity(
        self,
        root_stack_id: str,
        include_volumes: bool,
        superseded: Collection[Assignment],
        details: HostDetails,
        policy_paths: Collection[str],
    ) -> CapacitySource:
        """Take a cloud snapshot for a stack.

        :param superseded: the members that the operation moves or removes.
        :param policy_paths: the policies that bind the stack's members.
        """

    def adapt_request(self, request: Request, cloud: Cloud) -> Request:
        """Return the part of a request that the backend solves.

        :raises SchedulingFailed: if the driver cannot enforce a policy.
        """

    def prepare_commit(
        self,
        records: PlanRecords,
        request: Request,
        request_builder: RequestBuilder,
        member_states: MemberStates,
    ) -> None:
        """Create what enforces the rest of a request, and update ``records``.

        For a preview, only check that this is possible.
        """

    def create_placeholders(
        self, assignments: Sequence[Assignment], cloud: Cloud
    ) -> None:
        """Allocate the capacity of new assignments.

        :raises AllocationConflict: if some of it is no longer free.
        """

    def create_server(
        self, assignment: Assignment, **arguments: Any
    ) -> NovaServer:
        """Replace Heat's call to novaclient's ``servers.create``."""

    def verify_location(self, assignment: Assignment, physical_id: str) -> str:
        """Return the host of a new member.

        :raises ResourceInError: if the member is not at its planned location.
        """

    def get_member_hosts(
        self, plan: Plan, assignments: Sequence[Assignment]
    ) -> MemberHosts:
        """Read the current or planned host of each assignment."""

    def clean_up_stack(self, root_stack_id: str) -> None:
        """Delete what ``prepare_commit`` has created and is no longer used."""


def build_misplaced_error(reason: str) -> Exception:
    """Return the error on which Heat deletes a member and retries it."""
    error: Exception = heat_exception.ResourceInError(
        resource_status='misplaced', status_reason=reason
    )
    return error
