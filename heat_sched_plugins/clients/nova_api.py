"""The Nova requests of the operator commands.

All functions translate client errors as ``translate_api_errors`` does.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from keystoneauth1.session import Session
from novaclient import exceptions as nova_errors

from heat_sched_plugins.clients import (
    admin_servers,
    api_errors,
    factory,
    sessions,
)
from heat_sched_plugins.clients.base import (
    NOVA_ADMIN_MICROVERSION,
    NovaClient,
    list_all_pages,
)
from heat_sched_plugins.model.cloud import Flavor

if TYPE_CHECKING:
    import requests

#: Later microversions leave every evacuated server stopped.
_RESTART_MICROVERSION = '2.94'


class ComputeService(TypedDict):
    """A nova-compute service."""

    id: str
    #: ``up`` or ``down``.
    state: str
    #: ``enabled`` or ``disabled``.
    status: str
    forced_down: bool


class MigrationInfo(TypedDict):
    """A migration of any type and status."""

    uuid: str
    status: str
    instance_uuid: str
    #: ``live-migration``, ``migration``, ``resize`` or ``evacuation``.
    migration_type: str
    source_compute: str | None
    dest_compute: str | None
    #: The user who requested it.
    user_id: str | None


class MigrationProgress(TypedDict):
    """The progress of a running live migration."""

    memory_total_bytes: int | None
    memory_remaining_bytes: int | None


class ServerGroupInfo(TypedDict):
    """A Nova server group."""

    id: str
    #: The IDs of its servers.
    members: list[str]
    policy: str
    rules: Mapping[str, int | str]


def list_flavors() -> list[Flavor]:
    """Return the public and private flavors."""
    with _open_client() as nova:
        flavors: list[Any] = list_all_pages(
            lambda items: nova.flavors.list(
                is_public=None, marker=items[-1].id if items else None
            )
        )
    return [
        admin_servers.parse_flavor(
            flavor.name, 'OS-FLV-EXT-DATA:ephemeral', flavor.to_dict()
        )
        for flavor in flavors
    ]


def list_server_ids() -> set[str]:
    """Return the IDs of the servers of all projects."""
    with _open_client() as nova:
        servers = nova.servers.list(
            detailed=False, search_opts={'all_tenants': 1}, limit=-1
        )
    return {server.id for server in servers}


def list_server_groups() -> list[ServerGroupInfo]:
    """Return the server groups of all projects."""
    with _open_client() as nova:
        groups: list[Any] = list_all_pages(
            lambda items: nova.server_groups.list(
                all_projects=True, offset=len(items)
            )
        )
    return [group.to_dict() for group in groups]


def find_server_group_members(group_id: str) -> list[str] | None:
    """Return the IDs of a server group's servers; None if it is deleted."""
    with _open_client() as nova, contextlib.suppress(nova_errors.NotFound):
        return list(nova.server_groups.get(group_id).members)
    return None


def delete_server_group(group_id: str) -> None:
    """Delete a server group of any project, if it exists."""
    with _open_client() as nova, contextlib.suppress(nova_errors.NotFound):
        nova.server_groups.delete(group_id)


def start_live_migration(server_id: str, host: str) -> str | None:
    """Request a live migration, which Nova's scheduler validates.

    :param host: the host of the destination's compute service.
    :returns: Nova's reason if it rejects the request, otherwise None.
    """
    return _request_action(
        lambda nova: nova.servers.live_migrate(server_id, host, 'auto')
    )


def start_cold_migration(server_id: str, host: str) -> str | None:
    """Do as ``start_live_migration``, for a cold migration."""
    return _request_action(lambda nova: nova.servers.migrate(server_id, host))


def start_evacuation(
    server_id: str, host: str, stays_stopped: bool
) -> str | None:
    """Do as ``start_live_migration``, for an evacuation."""
    return _request_action(
        lambda nova: nova.servers.evacuate(server_id, host),
        NOVA_ADMIN_MICROVERSION if stays_stopped else _RESTART_MICROVERSION,
    )


def confirm_migration(server_id: str) -> str | None:
    """Confirm a cold migration; return Nova's reason if it refuses."""
    return _request_action(lambda nova: nova.servers.confirm_resize(server_id))


def stop_server(server_id: str) -> str | None:
    """Stop a server; return Nova's reason if it refuses."""
    return _request_action(lambda nova: nova.servers.stop(server_id))


def list_migrations(server_id: str) -> list[MigrationInfo]:
    """Return a server's migrations, newest first."""
    with _open_client() as nova:
        migrations = nova.migrations.list(instance_uuid=server_id)
    return [migration.to_dict() for migration in migrations]


def list_host_migrations(host: str) -> list[MigrationInfo]:
    """Return the newest migrations from and to a compute service."""
    with _open_client() as nova:
        migrations = nova.migrations.list(host=host)
    return [migration.to_dict() for migration in migrations]


def list_action_names(server_id: str) -> list[str]:
    """Return a server's actions, such as ``stop``, newest first."""
    with _open_client() as nova:
        return [item.action for item in nova.instance_action.list(server_id)]


def find_action_error(server_id: str) -> str | None:
    """Return the error of the server's latest action, if Nova has one."""
    with _open_client() as nova, contextlib.suppress(nova_errors.NotFound):
        for action in nova.instance_action.list(server_id)[:1]:
            details = nova.instance_action.get(server_id, action.request_id)
            for event in details.events:
                if event['result'] == 'Error':
                    return str(event.get('details') or event['event'])
    return None


def list_migration_progress(server_id: str) -> list[MigrationProgress]:
    """Return the progress of a server's running live migrations."""
    with _open_client() as nova:
        migrations = nova.server_migrations.list(server_id)
    return [migration.to_dict() for migration in migrations]


def find_service_host(name: str) -> str | None:
    """Return the compute service host that has ``name``, or a node with it."""
    with _open_client() as nova:
        if nova.services.list(host=name, binary='nova-compute'):
            return name
    with (
        api_errors.translate_api_errors('Nova'),
        contextlib.suppress(nova_errors.NotFound),
    ):
        manager = sessions.get_nova_client().hypervisors
        for node in manager.search(name, detailed=True):
            if node.hypervisor_hostname == name:
                return str(node.service['host'])
    return None


def list_compute_services() -> dict[str, ComputeService]:
    """Return the nova-compute services of the reachable cells, by host."""
    with _open_client() as nova:
        _, body = nova.client.get('/os-services?binary=nova-compute')
    return {item['host']: item for item in body['services'] if 'id' in item}


def get_compute_service(host: str) -> ComputeService:
    """Return the nova-compute service of ``host``, which must have one."""
    with _open_client() as nova:
        services = nova.services.list(host=host, binary='nova-compute')
    service: ComputeService = services[0].to_dict()
    return service


def disable_compute_service(service_id: str, reason: str) -> None:
    """Disable a compute service and record ``reason``."""
    with _open_client() as nova:
        nova.services.disable_log_reason(service_id, reason)


def probe_server_create(
    user_session: Session, server: Mapping[str, object]
) -> 'requests.Response':
    """Send a server create request with a user's and the service's token.

    :param server: the request body's ``server`` object.
    :returns: the response, even if it has an error status.
    """
    session = Session(
        auth=sessions.add_service_token(user_session),
        verify=user_session.verify,
        cert=user_session.cert,
    )
    nova = factory.create_nova_client(
        session, sessions.get_settings(), NOVA_ADMIN_MICROVERSION
    )
    response: requests.Response
    with api_errors.translate_api_errors('Nova'):
        response, _ = nova.client.post(
            '/servers', body={'server': server}, raise_exc=False
        )
    return response


def _request_action(
    send_request: Callable[[NovaClient], object],
    microversion: str = NOVA_ADMIN_MICROVERSION,
) -> str | None:
    with api_errors.translate_api_errors('Nova'):
        try:
            send_request(sessions.get_nova_client(microversion))
        except (
            nova_errors.BadRequest,
            nova_errors.Conflict,
            nova_errors.NotFound,
        ) as error:
            return str(error)
    return None


@contextlib.contextmanager
def _open_client() -> Iterator[NovaClient]:
    with api_errors.translate_api_errors('Nova'):
        yield sessions.get_nova_client(NOVA_ADMIN_MICROVERSION)
