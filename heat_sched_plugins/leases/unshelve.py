"""Unshelve a released server on the host that a new plan assigns to it."""

from collections.abc import Generator, Iterator

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.clients import api_errors, sessions
from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.conductor import (
    api,
    in_flight_requests,
    manager,
    placeholders,
    zone_pinning,
)
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.db import assignment_store, leases, published_nodes
from heat_sched_plugins.db.models import (
    UNSHELVE_SPEC_HASH,
    Assignment,
    LeaseState,
)
from heat_sched_plugins.leases.plan_hooks import LEASE_HOOKS
from heat_sched_plugins.leases.server_status import (
    SHELVED,
    SHELVED_OFFLOADED,
    get_task_state,
)
from heat_sched_plugins.model.cloud import HOST, ZONE

#: The first in which an unshelve can name a host (Zed).
_NOVA_MICROVERSION = '2.91'


class UnshelveFailed(Exception):
    """The server is still shelved, and the next plan avoids its host."""


def unshelve_server(
    context: RequestContext,
    root_stack_id: str,
    trigger: TriggeringResource,
    server_id: str,
) -> Iterator[None]:
    """Unshelve a server, as a task for Heat's scheduler.

    :raises UnshelveFailed: if Nova rejects the planned host.
    :raises exception.PlanDeferred: if the stack must wait.
    """
    manager.ensure_plan(
        context,
        LEASE_HOOKS,
        root_stack_id,
        trigger.traversal,
        lambda: not _has_releasing_lease(root_stack_id),
    )
    nova_plugin = context.clients.client_plugin('nova')
    server = None
    with nova_plugin.ignore_not_found:
        server = nova_plugin.client().servers.get(server_id)
    if server and server.status == SHELVED_OFFLOADED:
        assignment = api.acquire_assignment(
            context,
            LEASE_HOOKS,
            root_stack_id,
            trigger,
            UNSHELVE_SPEC_HASH,
            True,
        )
        if assignment:
            yield from _unshelve_on_assigned_host(
                context, assignment, server_id
            )
        else:
            # It is no longer in a group, so Nova chooses the host.
            leases.delete_shelved_server(server_id)
            yield from _unshelve_without_host(context, server)
    elif server and server.status == SHELVED:
        # It was never offloaded, and still has its host and assignment.
        yield from _unshelve_without_host(context, server)
    leases.delete_shelved_server(server_id)


def _has_releasing_lease(root_stack_id: str) -> bool:
    return any(
        lease.state is LeaseState.RELEASING
        for lease in leases.list_leases_by_stack(root_stack_id)
    )


def _get_service_host(assignment: Assignment) -> str:
    if assignment.is_bare_metal:
        reader = sessions.get_snapshot_reader(published_nodes.get_nodes)
        host = reader.read_snapshot().get_host(assignment.host)
        if host.service_host:
            return host.service_host
    return assignment.domains[HOST]


def _unshelve_on_assigned_host(
    context: RequestContext, assignment: Assignment, server_id: str
) -> Iterator[None]:
    try:
        destination = {'host': _get_service_host(assignment)}
        if zone_pinning.must_send_zone():
            destination['availability_zone'] = assignment.domains[ZONE]
        in_flight_requests.wait_for_earlier_requests(context, assignment)
        # From here on, the scheduler filter treats the server as a member.
        assignment_store.set_physical_id(assignment.ticket, server_id)
        placeholders.delete_placeholders([assignment])
        with api_errors.translate_api_errors('Nova'):
            nova = sessions.get_nova_client(_NOVA_MICROVERSION)
            nova.servers.unshelve(server_id, **destination)
        server = yield from _wait_until_idle(context, server_id)
        if server.status == SHELVED_OFFLOADED:
            assignment_store.set_physical_id(assignment.ticket, None)
            api.mark_assignment_failed(assignment)
            raise UnshelveFailed
        _check_unshelved(server)
    except exception.HeatSchedError:
        placeholders.discard_assignments([assignment])
        placeholders.discard_unacquired(
            assignment.root_stack_id, assignment.traversal_id
        )
        raise
    api.confirm_assignment(context, assignment, server_id)


def _unshelve_without_host(
    context: RequestContext, server: NovaServer
) -> Iterator[None]:
    server.unshelve()
    _check_unshelved((yield from _wait_until_idle(context, server.id)))


def _wait_until_idle(
    context: RequestContext, server_id: str
) -> Generator[None, None, NovaServer]:
    nova_plugin = context.clients.client_plugin('nova')
    server = None
    while not server or get_task_state(server):
        yield
        server = nova_plugin.fetch_server(server_id)
    return server


def _check_unshelved(server: NovaServer) -> None:
    if server.status in (SHELVED, SHELVED_OFFLOADED, 'ERROR'):
        raise exception.SchedulingFailed(
            f'Nova could not unshelve the server, which is now '
            f'{server.status}. Update the stack to try again.'
        )
