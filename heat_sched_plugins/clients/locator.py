"""Read the hosts of servers and volumes from Nova and Cinder."""

import contextlib
import http
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent import futures
from typing import NamedTuple

from novaclient import exceptions as nova_errors
from novaclient.v2.servers import ServerManager
from oslo_utils import uuidutils

from heat_sched_plugins import exception
from heat_sched_plugins.clients import (
    api_errors,
    cinder_api,
    sessions,
    volume_pools,
)
from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.model.cloud import Kind

#: For more servers than this, one list request is cheaper.
_MAX_SINGLE_FETCHES = 8
_THREAD_COUNT = 8


class ResourceLocation(NamedTuple):
    """The host of a server, or the pool of a volume."""

    #: None if the server is shelved or was never scheduled.
    host: str | None
    #: Whether the resource is in the error state.
    is_failed: bool
    #: Nova's name of a server; empty for a volume.
    name: str = ''


#: The signature of ``get_locations``.
GetLocations = Callable[
    [Iterable[tuple[Kind, str]], str], dict[str, ResourceLocation]
]


def get_locations(
    resources: Iterable[tuple[Kind, str]], project_id: str
) -> dict[str, ResourceLocation]:
    """Return the location of each resource, by its ID.

    Resources that do not exist or belong to another project are omitted.

    :param resources: the kind and ID of each server or volume.
    :raises ServerUnreachable: if a server is in a cell that is down.
    """
    ids: dict[Kind, set[str]] = {kind: set() for kind in Kind}
    for kind, physical_id in resources:
        ids[kind].add(physical_id)
    locations = {}
    with api_errors.translate_api_errors('Nova'):
        for server in _fetch_project_servers(ids[Kind.SERVER], project_id):
            if server.tenant_id == project_id:
                locations[server.id] = ResourceLocation(
                    getattr(server, 'OS-EXT-SRV-ATTR:hypervisor_hostname'),
                    server.status == 'ERROR',
                    server.name,
                )
    with futures.ThreadPoolExecutor(_THREAD_COUNT) as pool:
        volumes = pool.map(cinder_api.get_volume, ids[Kind.VOLUME])
        for volume in filter(None, volumes):
            if getattr(volume, 'os-vol-tenant-attr:tenant_id') == project_id:
                locations[volume.id] = ResourceLocation(
                    volume_pools.get_pool_name(volume),
                    volume.status == 'error',
                )
    return locations


def fetch_servers(
    manager: ServerManager,
    server_ids: Collection[str],
    filters: Mapping[str, object],
) -> Iterator[NovaServer]:
    """Yield the servers in ``server_ids`` that exist.

    A list request omits the servers of a cell that is down; see
    ``fetch_all_servers``.

    :param manager: the ``servers`` attribute of a Nova client.
    :param filters: the filters of the list request, if one is needed.
    """
    if len(server_ids) > _MAX_SINGLE_FETCHES:
        servers = manager.list(search_opts=filters, limit=-1)
        yield from (server for server in servers if server.id in server_ids)
        return
    for server_id in filter(uuidutils.is_uuid_like, server_ids):
        with contextlib.suppress(nova_errors.NotFound):
            yield manager.get(server_id)


def fetch_all_servers(
    manager: ServerManager,
    server_ids: Collection[str],
    filters: Mapping[str, object],
) -> Iterator[NovaServer]:
    """Do as ``fetch_servers``, but omit only those that Nova says are absent.

    :raises ServerUnreachable: if a server is in a cell that is down.
    """
    listed_servers = {}
    if len(server_ids) > _MAX_SINGLE_FETCHES:
        try:
            for server in fetch_servers(manager, server_ids, filters):
                listed_servers[server.id] = server
        except nova_errors.ClientException as error:
            # With list_records_by_skipping_down_cells = false, any down cell
            # makes the list request fail.
            if error.code != http.HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
    for server_id in dict.fromkeys([*listed_servers, *server_ids]):
        server = listed_servers.get(server_id)
        # From microversion 2.69, a down cell has partial records with no name.
        if server is not None and 'name' in server.to_dict():
            yield server
        elif uuidutils.is_uuid_like(server_id):
            with contextlib.suppress(nova_errors.NotFound):
                yield _fetch_complete_server(manager, server_id)


def _fetch_complete_server(
    manager: ServerManager, server_id: str
) -> NovaServer:
    try:
        server: NovaServer = manager.get(server_id)
    except nova_errors.ClientException as error:
        if error.code == http.HTTPStatus.INTERNAL_SERVER_ERROR:
            raise exception.ServerUnreachable(server_id) from error
        raise
    if 'name' not in server.to_dict():
        raise exception.ServerUnreachable(server_id)
    return server


def _fetch_project_servers(
    server_ids: Collection[str], project_id: str
) -> Iterator[NovaServer]:
    if server_ids:
        yield from fetch_all_servers(
            sessions.get_nova_client().servers,
            server_ids,
            {'all_tenants': True, 'tenant_id': project_id},
        )
