"""Send Nova the server actions of a release."""

import contextlib
import http

from heat.common import exception as heat_exception
from keystoneauth1 import exceptions as keystone_exceptions
from keystoneauth1.session import Session
from novaclient import exceptions as nova_exceptions
from oslo_log import log

from heat_sched_plugins.clients import glance_api, sessions
from heat_sched_plugins.clients.base import NovaClient, NovaServer
from heat_sched_plugins.leases.server_status import get_task_state
from heat_sched_plugins.stacks import heat_service

LOG = log.getLogger(__name__)

#: With these, nova-api has failed before it sent anything to the host.
_NOT_STARTED_CODES = (
    http.HTTPStatus.FORBIDDEN,
    http.HTTPStatus.INTERNAL_SERVER_ERROR,
)

#: By ``vm_state``, the action that undoes a reset to active. A suspended
#: guest is powered off, and libvirt fails to suspend it a second time.
_RESTORE_ACTIONS = {'stopped': 'stop', 'paused': 'pause', 'suspended': 'stop'}


def request_server_action(
    root_stack_id: str, action: str, server: NovaServer
) -> None:
    """Start a server action, and only log a rejection.

    One failing server must not delay the release of the rest of its group.

    :param action: the name of a method of novaclient's ``ServerManager``.
    """
    try:
        _request_as_owner_or_service(root_stack_id, action, server)
    except (
        nova_exceptions.ClientException,
        keystone_exceptions.ClientException,
    ) as error:
        LOG.warning('Could not %s server %s: %s', action, server.id, error)


def _request_as_owner_or_service(
    root_stack_id: str, action: str, server: NovaServer
) -> None:
    """Act as the stack's owner, so that their project owns the snapshot.

    Fall back to the service user, so that neither a server lock nor expired
    credentials can prevent a release.
    """
    with contextlib.suppress(
        heat_exception.AuthorizationFailure,
        nova_exceptions.Forbidden,
        nova_exceptions.Conflict,
        keystone_exceptions.Forbidden,
    ):
        context = heat_service.get_owner_context(root_stack_id)
        nova = context.clients.client('nova')
        _send_action(nova, context.keystone_session, action, server)
        return
    _send_action(
        sessions.get_nova_client(), sessions.get_session(), action, server
    )


def _send_action(
    nova: NovaClient, session: Session, action: str, server: NovaServer
) -> None:
    is_shelve = action == 'shelve'
    if is_shelve and server.image and server.status != 'ACTIVE':
        # Nova recovers from a failed shelve only by a reset to active, so
        # first check that Glance would accept the snapshot.
        glance_api.check_image_creation(session, f'{server.id}-shelve-check')
    try:
        getattr(nova.servers, action)(server.id)
    except nova_exceptions.ClientException as error:
        if is_shelve and error.code in _NOT_STARTED_CODES:
            _clear_shelving_task(server.id)
        raise


def _clear_shelving_task(server_id: str) -> None:
    """Reset the task state, which Nova leaves set if Glance fails."""
    servers = sessions.get_nova_client().servers
    server = servers.get(server_id)
    if get_task_state(server) == 'shelving':
        vm_state = getattr(server, 'OS-EXT-STS:vm_state')
        servers.reset_state(server_id, 'active')
        if action := _RESTORE_ACTIONS.get(vm_state):
            getattr(servers, action)(server_id)
