"""Resolve a template's names through the APIs, as the stack's owner."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from heat.common import exception
from heat.common.context import RequestContext
from heat.engine.clients.client_plugin import ClientPlugin

from heat_sched_plugins.clients import cinder_api, neutron_api
from heat_sched_plugins.model import image_properties
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.stacks.name_resolver import (
    Image,
    NovaServerGroup,
    Snapshot,
    Volume,
    VolumeType,
)


class ApiNameResolver:
    """A ``NameResolver`` that caches all but server groups."""

    def __init__(self, context: RequestContext) -> None:
        self._clients = context.clients
        self.get_port = functools.cache(self._fetch_port)
        self.get_physical_network = functools.cache(
            self._fetch_physical_network
        )
        self.get_flavor = functools.cache(self._fetch_flavor)
        self.get_image_properties = functools.cache(
            self._fetch_image_properties
        )
        self.get_volume_type = functools.cache(self._fetch_volume_type)
        self.get_volume = functools.cache(self._fetch_volume)
        self.get_snapshot = functools.cache(self._fetch_snapshot)
        self._get_image_document = functools.cache(self._fetch_image_document)

    def get_image(self, name: str) -> Image:
        return Image.from_document(name, self._get_image_document(name))

    def get_server_group(self, group_id: str) -> NovaServerGroup:
        description = f'server group {group_id}'
        with self._translate_not_found('nova', description) as nova:
            group = nova.client().server_groups.get(group_id)
        return NovaServerGroup(group.policy, group.rules, group.members)

    def _fetch_volume(self, volume_id: str) -> Volume:
        description = f'volume {volume_id}'
        with self._translate_not_found('cinder', description) as cinder:
            volume = cinder.get_volume(volume_id).to_dict()
        min_ram = str(volume.get('volume_image_metadata', {}).get('min_ram'))
        return Volume(
            volume['size'],
            volume['volume_type'],
            volume['status'],
            volume['bootable'] != 'false',
            int(min_ram) if min_ram.isdecimal() else 0,
        )

    def _fetch_snapshot(self, snapshot_id: str) -> Snapshot:
        description = f'snapshot {snapshot_id}'
        with self._translate_not_found('cinder', description) as cinder:
            snapshot = cinder.get_volume_snapshot(snapshot_id)
        return Snapshot(snapshot.volume_id, snapshot.size)

    def _fetch_flavor(self, name: str) -> Flavor:
        with self._translate_not_found('nova', f'flavor {name}') as nova:
            flavor = nova.get_flavor(name)
        return Flavor(
            flavor.name,
            flavor.vcpus,
            flavor.ram,
            flavor.disk,
            flavor.ephemeral,
            int(flavor.swap or 0),
            flavor.to_dict().get('extra_specs', {}),
        )

    def _fetch_image_document(self, name: str) -> Mapping[str, Any]:
        with self._translate_not_found('glance', f'image {name}') as glance:
            return dict(glance.get_image(name))

    def _fetch_image_properties(self, name: str) -> Mapping[str, str]:
        image = self._get_image_document(name)
        return image_properties.select_properties(image) | {
            key: str(image.get(key) or '')
            for key in (
                image_properties.IMAGE_ID,
                image_properties.DISK_FORMAT,
            )
        }

    def _fetch_volume_type(self, name: str | None) -> VolumeType:
        description = f'volume type {name}'
        with self._translate_not_found('cinder', description) as cinder:
            types = cinder.client().volume_types
            volume_type = (
                types.get(cinder.get_volume_type(name))
                if name
                else types.default()
            )
        specs = self._fetch_extra_specs(volume_type.id)
        return VolumeType(volume_type.name, specs)

    def _fetch_port(self, name: str) -> Mapping[str, object]:
        with self._translate_not_found('neutron', f'port {name}') as neutron:
            port_id = neutron.find_resourceid_by_name_or_id('port', name)
            return dict(neutron.client().show_port(port_id)['port'])

    def _fetch_physical_network(self, name: str) -> str | None:
        description = f'network {name}'
        with self._translate_not_found('neutron', description) as neutron:
            network_id = neutron.find_resourceid_by_name_or_id('network', name)
        # Neutron shows provider attributes only to administrators.
        physical_networks = neutron_api.get_physical_networks(id=network_id)
        return next(iter(physical_networks.values()), None)

    def _fetch_extra_specs(self, type_id: str) -> Mapping[str, str]:
        # Cinder shows most extra specs only to administrators, so this request
        # is made as the service user.
        return cinder_api.get_volume_type_specs(type_id)

    @contextlib.contextmanager
    def _translate_not_found(
        self, service: str, description: str
    ) -> Iterator[ClientPlugin]:
        """Yield a client plugin; raise its not-found errors as LookupError."""
        plugin = self._clients.client_plugin(service)
        try:
            yield plugin
        except Exception as error:
            is_missing = isinstance(error, exception.EntityNotFound)
            if is_missing or plugin.is_not_found(error):
                raise LookupError(f'there is no {description}') from None
            raise
