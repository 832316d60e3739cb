"""Create a server on its planned host."""

from collections.abc import Mapping
from typing import Any

from heat.common import exception as heat_exception
from heat.common.context import RequestContext
from novaclient import exceptions as nova_exceptions

from heat_sched_plugins import exception
from heat_sched_plugins.clients import sessions
from heat_sched_plugins.clients.base import NovaClient, NovaServer
from heat_sched_plugins.conductor import (
    boot_failures,
    placeholders,
    provider_allocations,
    zone_pinning,
)
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.model.cloud import HOST, ZONE
from heat_sched_plugins.stacks import heat_engine

REQUESTED_DESTINATION_RULE = 'compute:servers:create:requested_destination'


def create_server(
    context: RequestContext,
    assignment: Assignment,
    arguments: Mapping[str, Any],
) -> NovaServer:
    """Delete the placeholder, and create the server on the assigned host.

    :param arguments: Heat's arguments for novaclient's ``servers.create``.
    :raises ConfigurationError: if Nova's policy forbids a requested host.
    :raises ResourceInError: if Nova rejects the host. Heat then retries.
    """
    nova = _create_nova_client(context)
    if zone_pinning.must_send_zone():
        zone = assignment.domains[ZONE]
        arguments = {**arguments, 'availability_zone': zone}
    if boot_failures.should_request_host(assignment):
        arguments = {
            **arguments,
            'host': assignment.domains[HOST],
            'hypervisor_hostname': assignment.host,
        }
        if assignment.is_bare_metal:
            del arguments['host']
    with provider_allocations.serialize_claim(assignment) as is_serialized:
        # The placeholder would block its own server, so it is deleted last.
        placeholders.delete_placeholders([assignment])
        server = _request_server(nova, assignment, arguments)
        if is_serialized:
            provider_allocations.wait_for_claim(server.id)
    return server


def _request_server(
    nova: NovaClient, assignment: Assignment, arguments: Mapping[str, Any]
) -> NovaServer:
    try:
        return nova.servers.create(**arguments)
    except nova_exceptions.ClientException as error:
        message = str(error)
        if REQUESTED_DESTINATION_RULE in message:
            raise exception.ConfigurationError(
                f"Nova does not allow Heat to request a server's host: the "
                f"operator must allow Heat's service user in Nova's policy "
                f'rule {REQUESTED_DESTINATION_RULE}.'
            ) from None
        if assignment.domains[HOST] in message or assignment.host in message:
            # The host has been removed since the plan.
            raise heat_exception.ResourceInError(
                resource_status='rejected', status_reason=message
            ) from None
        raise


def _create_nova_client(context: RequestContext) -> NovaClient:
    """Return a client with the user's token and Heat's service token."""
    plugin = context.clients.client_plugin('nova')
    version = plugin.get_max_microversion()
    return sessions.create_user_nova_client(
        version, heat_engine.get_nova_client_arguments(plugin, version)
    )
