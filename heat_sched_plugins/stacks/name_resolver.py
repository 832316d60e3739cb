"""The interface that resolves a template's flavor, image and other names."""

import contextlib
import json
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from oslo_utils import units

from heat_sched_plugins.model.cloud import Flavor


class NovaServerGroup(NamedTuple):
    """A server group that exists in Nova."""

    policy: str
    rules: Mapping[str, Any]
    server_ids: Sequence[str]


class Image(NamedTuple):
    """The attributes of an image that Nova's and Cinder's APIs validate."""

    name: str
    id: str = ''
    status: str = 'active'
    #: In bytes. 0 if unknown.
    size: int = 0
    virtual_size: int = 0
    #: In GiB and in MiB.
    min_disk: int = 0
    min_ram: int = 0
    #: Whether it was uploaded from an encrypted volume.
    is_encrypted: bool = False
    #: The type that Cinder gives to a volume from this image by default.
    volume_type: str | None = None
    #: For an image of a volume-backed server, that server's devices.
    block_devices: tuple[Mapping[str, Any], ...] = ()

    @classmethod
    def from_document(cls, name: str, document: Mapping[str, Any]) -> 'Image':
        """Build an instance from Glance's attributes and properties.

        :raises ValueError: if a size is not an integer.
        """
        sizes: dict[str, Any] = {}
        for key in ('size', 'virtual_size', 'min_disk', 'min_ram'):
            value = str(document.get(key) or 0)
            if not value.isdecimal():
                raise ValueError(
                    f'{key} of image {name} must be an integer, not '
                    f'{reprlib.repr(value)}'
                )
            sizes[key] = int(value)
        devices: tuple[Mapping[str, Any], ...] = ()
        with contextlib.suppress(KeyError, TypeError, ValueError):
            entries = json.loads(document['block_device_mapping'])
            devices = tuple(map(dict, entries))
        return cls(
            document.get('name') or name,
            document.get('id', ''),
            document.get('status', 'active'),
            is_encrypted=bool(document.get('cinder_encryption_key_id')),
            volume_type=document.get('cinder_img_volume_type') or None,
            block_devices=devices,
            **sizes,
        )

    def to_document(self) -> dict[str, str]:
        """Return the attributes that can make a create fail, for a cloud file.

        The ID of an encryption key and those of snapshots are omitted.
        """
        devices = [
            {key: device[key] for key in device if key != 'snapshot_id'}
            for device in self.block_devices
        ]
        document = {
            'status': self.status != 'active' and self.status,
            # No disk is smaller than 1 GiB.
            'size': self.size > units.Gi and self.size,
            'virtual_size': self.virtual_size > units.Gi and self.virtual_size,
            'min_disk': self.min_disk,
            'min_ram': self.min_ram,
            'cinder_encryption_key_id': self.is_encrypted and 'omitted',
            'cinder_img_volume_type': self.volume_type,
            'block_device_mapping': devices and json.dumps(devices),
        }
        return {key: str(value) for key, value in document.items() if value}

    @property
    def has_root_volume(self) -> bool:
        """Whether a server from this image may boot from a volume."""
        # The legacy format has no boot index.
        return any(d.get('boot_index', 0) == 0 for d in self.block_devices)

    @property
    def root_snapshot_id(self) -> str | None:
        """The snapshot from which a server with this image boots, if any."""
        root_devices = (
            d for d in self.block_devices if d.get('boot_index') == 0
        )
        return next((d.get('snapshot_id') for d in root_devices), None)


class VolumeType(NamedTuple):
    """A Cinder volume type."""

    #: None if it is not known.
    name: str | None
    specs: Mapping[str, str]


class Volume(NamedTuple):
    """A volume that exists in Cinder."""

    size: int
    type_name: str
    status: str
    is_bootable: bool
    #: That of the image from which it was created, in MiB.
    min_ram: int


class Snapshot(NamedTuple):
    """A volume snapshot that exists in Cinder."""

    volume_id: str
    size: int


class NameResolver(Protocol):
    """Resolves names and IDs through the service APIs or a cloud file.

    For an unknown name, each method raises LookupError with the cause.
    """

    def get_flavor(self, name: str) -> Flavor:
        """Return the flavor with that name or ID."""

    def get_image_properties(self, name: str) -> Mapping[str, str]:
        """Return the properties of an image that affect scheduling."""

    def get_image(self, name: str) -> Image:
        """Return the image with that name or ID."""

    def get_volume_type(self, name: str | None) -> VolumeType:
        """Return the type with that name or ID; None is the default type."""

    def get_port(self, name: str) -> Mapping[str, Any]:
        """Return the fields of the Neutron port with that name or ID."""

    def get_physical_network(self, name: str) -> str | None:
        """Return a network's physical network; None if absent or hidden."""

    def get_server_group(self, group_id: str) -> NovaServerGroup:
        """Return the Nova server group with that ID."""

    def get_volume(self, volume_id: str) -> Volume:
        """Return the volume with that ID."""

    def get_snapshot(self, snapshot_id: str) -> Snapshot:
        """Return the volume snapshot with that ID."""
