"""Read the servers of all projects, for the operator commands."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from heat_sched_plugins.clients import api_errors, sessions
from heat_sched_plugins.clients.base import NOVA_ADMIN_MICROVERSION, NovaServer
from heat_sched_plugins.model.cloud import Flavor


@dataclass(frozen=True)
class ServerInfo:
    """A server as Nova reports it to an administrator."""

    id: str
    name: str
    project_id: str
    #: The hypervisor's hostname, or None if the server is shelved.
    host: str | None
    status: str
    task_state: str | None
    flavor: Flavor
    boots_from_volume: bool
    has_volumes: bool
    pinned_zone: str | None

    @property
    def is_stable(self) -> bool:
        """Whether the server has no running task and no revertible resize."""
        return not self.task_state and self.status != 'VERIFY_RESIZE'


def list_servers(**filters: str) -> Iterator[ServerInfo]:
    """Return the servers that match Nova's list ``filters``."""
    return _parse_servers(_fetch_servers(filters, limit=-1))


def get_server(server_id: str) -> ServerInfo | None:
    """Return the server, or None if it does not exist."""
    servers = _fetch_servers({'uuid': server_id}, limit=None)
    return next(_parse_servers(servers), None)


def parse_flavor(
    name: str, ephemeral_key: str, document: Mapping[str, Any]
) -> Flavor:
    """Convert one of Nova's flavor documents.

    :param ephemeral_key: the key of the ephemeral disk's size, which differs
        between a flavor and the copy embedded in a server.
    """
    return Flavor(
        name,
        document['vcpus'],
        document['ram'],
        document['disk'],
        document[ephemeral_key],
        int(document['swap'] or 0),
        document.get('extra_specs', {}),
    )


def _fetch_servers(
    filters: Mapping[str, str], limit: int | None
) -> Iterable[NovaServer]:
    """List servers. A ``limit`` of -1 reads all pages, and None the first."""
    nova = sessions.get_nova_client(NOVA_ADMIN_MICROVERSION)
    with api_errors.translate_api_errors('Nova'):
        servers: Iterable[NovaServer] = nova.servers.list(
            search_opts={'all_tenants': 1, **filters}, limit=limit
        )
    return servers


def _parse_servers(servers: Iterable[NovaServer]) -> Iterator[ServerInfo]:
    for server in servers:
        document = server.to_dict()
        # For a cell that is down, Nova returns partial records with no name.
        if 'name' in document:
            yield _parse_server(document)


def _parse_server(document: Mapping[str, Any]) -> ServerInfo:
    flavor = document['flavor']
    return ServerInfo(
        id=document['id'],
        name=document['name'],
        project_id=document['tenant_id'],
        host=document['OS-EXT-SRV-ATTR:hypervisor_hostname'],
        status=document['status'],
        task_state=document['OS-EXT-STS:task_state'],
        flavor=parse_flavor(flavor['original_name'], 'ephemeral', flavor),
        boots_from_volume=not document['image'],
        has_volumes=bool(document['os-extended-volumes:volumes_attached']),
        pinned_zone=document.get('pinned_availability_zone'),
    )
