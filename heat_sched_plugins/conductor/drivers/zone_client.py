"""Read from Nova and Cinder with the credentials of a project member."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from cinderclient import exceptions as cinder_exceptions
from heat.common.context import RequestContext
from keystoneauth1 import exceptions as keystone_exceptions
from novaclient import exceptions as nova_exceptions
from oslo_utils import uuidutils

from heat_sched_plugins import exception
from heat_sched_plugins.clients import locator
from heat_sched_plugins.clients.base import CinderClient, NovaClient
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.stacks.api_name_resolver import ApiNameResolver

_SERVICES = {Kind.SERVER: 'nova', Kind.VOLUME: 'cinder'}


class ZoneLocation(NamedTuple):
    """What a project member can read of a server's or volume's location."""

    kind: Kind
    zone: str | None
    #: Nova's ``hostId``; None for a volume, and for a server on no host.
    host_id: str | None
    #: In upper case.
    status: str
    #: Nova's name of a server; empty for a volume.
    name: str = ''

    @property
    def scheduled_zone(self) -> str | None:
        """The zone, or None for a server that is on no host."""
        return self.zone if self.host_id or self.kind is Kind.VOLUME else None


class ProjectNameResolver(ApiNameResolver):
    """Reads only the volume type specs that Cinder shows to the user."""

    def _fetch_physical_network(self, name: str) -> None:
        """Return None: Neutron hides the attribute from the user."""

    def _fetch_extra_specs(self, type_id: str) -> Mapping[str, str]:
        description = f'volume type {type_id}'
        with self._translate_not_found('cinder', description) as plugin:
            volume_type = plugin.client().volume_types.get(type_id)
        return dict(getattr(volume_type, 'extra_specs', None) or {})


@contextlib.contextmanager
def open_client(
    context: RequestContext, kind: Kind = Kind.SERVER
) -> Iterator['NovaClient | CinderClient']:
    """Yield the user's client of the service that manages ``kind``.

    :raises ServiceUnavailable: with the text of the API error, which the
        service has addressed to this user.
    """
    service = _SERVICES[kind]
    try:
        yield context.clients.client(service)
    except (
        nova_exceptions.ClientException,
        cinder_exceptions.ClientException,
        keystone_exceptions.ClientException,
    ) as error:
        raise exception.ServiceUnavailable(
            f'A request to {service.title()} failed: {error}'
        ) from None


def iter_zones(
    context: RequestContext, include_volumes: bool
) -> Iterator[tuple[Kind, str, bool]]:
    """Yield the kind and name of each zone, and whether it is available."""
    for kind in Kind if include_volumes else [Kind.SERVER]:
        with open_client(context, kind) as client:
            zones = client.availability_zones.list(detailed=False)
        for zone in zones:
            yield kind, zone.zoneName, zone.zoneState['available']


def get_locations(
    context: RequestContext, resources: Iterable[tuple[Kind, str]]
) -> dict[str, ZoneLocation]:
    """Return the location of each resource that exists, by physical ID."""
    resources = set(resources)
    server_ids = {id_ for kind, id_ in resources if kind is Kind.SERVER}
    locations = get_server_locations(context, server_ids)
    for kind, physical_id in resources:
        if kind is Kind.VOLUME and uuidutils.is_uuid_like(physical_id):
            with (
                open_client(context, kind) as cinder,
                contextlib.suppress(cinder_exceptions.NotFound),
            ):
                volume = cinder.volumes.get(physical_id)
                locations[physical_id] = ZoneLocation(
                    kind, volume.availability_zone, None, volume.status.upper()
                )
    return locations


def get_server_locations(
    context: RequestContext, server_ids: Collection[str]
) -> dict[str, ZoneLocation]:
    """Return the location of each server that exists, by its ID."""
    with open_client(context) as nova:
        return {
            server.id: ZoneLocation(
                Kind.SERVER,
                getattr(server, 'OS-EXT-AZ:availability_zone', None) or None,
                server.hostId or None,
                server.status,
                server.name,
            )
            for server in locator.fetch_all_servers(
                nova.servers, server_ids, {}
            )
        }
