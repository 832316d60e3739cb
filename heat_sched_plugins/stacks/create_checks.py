"""Predict the errors of Nova's and Cinder's APIs for a member's create.

The checks reimplement those of ``nova.compute.api`` and of Cinder's
``create_volume`` flow that no option or policy rule changes. A check passes if
one of its inputs is not known yet.
"""

import base64
import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from oslo_utils import units

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Flavor, Kind
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.stacks import (
    block_devices,
    member_specs,
    template_values,
    volume_sources,
)
from heat_sched_plugins.stacks.block_devices import BlockDevice
from heat_sched_plugins.stacks.name_resolver import Image, NameResolver
from heat_sched_plugins.stacks.nodes import BaseStackTree, ResourceNode

_MAX_METADATA_LENGTH = 255
#: In bytes, after Base64 encoding.
_MAX_USER_DATA_LENGTH = 65_535


def validate_create(
    node: ResourceNode, member: Member, resolver: NameResolver
) -> None:
    """Raise InvalidInput if Nova or Cinder would reject the new member."""
    tree = node.stack_node.tree
    if member.kind is Kind.VOLUME:
        errors = _iter_volume_errors(tree, node.get_properties(), resolver)
    else:
        errors = _iter_server_errors(node, member, resolver)
    if error := next(errors, None):
        raise InvalidInput(f'{node.path}: {error}.')


def needs_zero_disk_permission(member: Member) -> bool:
    """Return whether Nova applies its policy rule ``zero_disk_flavor``."""
    flavor = _get_known_flavor(member)
    return bool(flavor and not flavor.disk and not member.boots_from_volume)


def _get_known_flavor(member: Member) -> Flavor | None:
    is_unknown = member.flavor is member_specs.UNKNOWN_FLAVOR
    return None if is_unknown else member.flavor


def _iter_server_errors(
    server: ResourceNode, member: Member, resolver: NameResolver
) -> Iterator[str]:
    image = block_devices.find_boot_image(server, resolver)
    if image:
        yield from _iter_status_errors(image)
        if image.is_encrypted and server['image']:
            yield (
                f'image {image.name} was uploaded from an encrypted volume, '
                f'so it can boot only through block_device_mapping_v2'
            )
    if flavor := _get_known_flavor(member):
        if image:
            yield from _iter_memory_errors(image, flavor)
            # A disk of 0 takes the size of the image.
            if flavor.disk and not member.boots_from_volume:
                disk = f'the disk of flavor {flavor.name}'
                yield from _iter_disk_errors(image, flavor.disk, disk)
        elif not server['image']:
            yield from _iter_boot_volume_errors(server, flavor, resolver)
        yield from _iter_local_disk_errors(server, flavor)
    if not (image and image.block_devices):
        yield from _iter_boot_index_errors(server)
    for device in block_devices.list_created_devices(server, image):
        size = device.get('volume_size')
        if (name := volume_sources.get_image_name(device)) and not size:
            yield f'the block device from image {name} needs a volume_size'
        yield from _iter_volume_errors(
            server.stack_node.tree, {**device, 'size': size}, resolver
        )
    yield from _iter_length_errors(server)


def _iter_volume_errors(
    tree: BaseStackTree, properties: Mapping[str, Any], resolver: NameResolver
) -> Iterator[str]:
    size = _parse_integer(properties.get('size'))
    image_name = volume_sources.get_image_name(properties)
    if image := volume_sources.find_image(tree, image_name, resolver):
        yield from _iter_status_errors(image)
        if size and not image.root_snapshot_id:
            image = image._replace(size=max(image.size, image.virtual_size))
            yield from _iter_disk_errors(image, size, 'the volume')
    # A source in the tree may be extended before or after it is cloned.
    source = tree.find_by_reference(properties.get('source_volid'))
    if size and not (source and source.physical_id):
        defaults = volume_sources.resolve_defaults(tree, properties, resolver)
        if size < defaults.size:
            yield (
                f'the volume has {size} GiB, but its source has '
                f'{defaults.size} GiB'
            )


def _iter_status_errors(image: Image) -> Iterator[str]:
    if image.status != 'active':
        yield f'image {image.name} has the status {image.status}, not active'


def _iter_memory_errors(image: Image, flavor: Flavor) -> Iterator[str]:
    if flavor.ram < image.min_ram:
        yield (
            f'image {image.name} has a min_ram of {image.min_ram} MiB, but '
            f'flavor {flavor.name} has {flavor.ram} MiB'
        )


def _iter_disk_errors(
    image: Image, disk_size: int, disk_description: str
) -> Iterator[str]:
    """:param disk_size: in GiB."""
    actual = f'{disk_description} has {disk_size} GiB'
    if disk_size < image.min_disk:
        yield (
            f'image {image.name} has a min_disk of {image.min_disk} GiB, but '
            f'{actual}'
        )
    if disk_size * units.Gi < image.size:
        yield (
            f'image {image.name} has a size of {image.size} bytes, but '
            f'{actual}'
        )


def _iter_boot_volume_errors(
    server: ResourceNode, flavor: Flavor, resolver: NameResolver
) -> Iterator[str]:
    tree = server.stack_node.tree
    devices = block_devices.iter_block_devices(server)
    boot_devices = list(filter(block_devices.is_boot_device, devices))
    # Several entries of the first mapping version have no boot index.
    volume_id = len(boot_devices) == 1 and boot_devices[0].get('volume_id')
    if not volume_id or template_values.is_unknown(volume_id):
        return
    if declared := tree.find_by_reference(volume_id):
        name = volume_sources.get_image_name(declared.get_properties())
        image = volume_sources.find_image(tree, name, resolver)
        if image and not declared.physical_id:
            yield from _iter_memory_errors(image, flavor)
        return
    with contextlib.suppress(LookupError):
        volume = resolver.get_volume(str(volume_id))
        # Cinder sets the flag when it has finished creating the volume.
        if not volume.is_bootable and volume.status == 'available':
            yield f'its boot volume {volume_id} is not bootable'
        image = Image(f'of volume {volume_id}', min_ram=volume.min_ram)
        yield from _iter_memory_errors(image, flavor)


def _iter_local_disk_errors(
    server: ResourceNode, flavor: Flavor
) -> Iterator[str]:
    swap_sizes, ephemeral_size = [], 0
    for device in block_devices.iter_block_devices(server):
        if block_devices.has_volume_source(device):
            continue
        if template_values.is_unknown(device):
            return
        size = _parse_integer(
            device.get('volume_size')
            or device.get('swap_size')
            or device.get('ephemeral_size')
        )
        if device.get('swap_size') or device.get('ephemeral_format') == 'swap':
            swap_sizes.append(size or 0)
        elif device.get('ephemeral_size') or device.get('ephemeral_format'):
            ephemeral_size += size or flavor.ephemeral
    if ephemeral_size > flavor.ephemeral:
        yield (
            f'its ephemeral disks have {ephemeral_size} GiB, but flavor '
            f'{flavor.name} allows {flavor.ephemeral} GiB'
        )
    if len(swap_sizes) > 1:
        yield f'it has {len(swap_sizes)} swap disks, but Nova allows 1'
    if sum(swap_sizes) > flavor.swap:
        yield (
            f'its swap_size is {sum(swap_sizes)} MiB, but flavor '
            f'{flavor.name} allows {flavor.swap} MiB'
        )


def _iter_boot_index_errors(server: ResourceNode) -> Iterator[str]:
    devices = server['block_device_mapping_v2']
    if not devices or template_values.is_unknown([devices, server['image']]):
        return
    indexes = [0] if server['image'] else []
    indexes += map(_get_boot_index, block_devices.iter_block_devices(server))
    indexes = sorted(index for index in indexes if index >= 0)
    if indexes != list(range(len(indexes))):
        yield (
            f'its boot indexes are {indexes}, but Nova requires consecutive '
            f'ones from 0'
        )


def _get_boot_index(device: BlockDevice) -> int:
    """Return the index that Heat sends, which is -1 if it is not bootable."""
    index = _parse_integer(device.get('boot_index'))
    if index is None:
        return 0 if block_devices.has_volume_source(device) else -1
    return index


def _iter_length_errors(server: ResourceNode) -> Iterator[str]:
    metadata = server['metadata']
    for key, value in metadata.items() if isinstance(metadata, dict) else ():
        text = value if isinstance(value, str) else json.dumps(value)
        # A reference, "<PATH>", may be longer than the ID that replaces it.
        if len(text) > _MAX_METADATA_LENGTH and '<' not in text:
            yield (
                f'the value of its metadata key {key} has {len(text)} '
                f'characters, but Nova allows {_MAX_METADATA_LENGTH}'
            )
    # Heat wraps the other formats in a MIME message.
    if server['user_data_format'] == 'RAW':
        user_data = server['user_data']
        length = len(base64.b64encode(str(user_data).encode(errors='ignore')))
        if length > _MAX_USER_DATA_LENGTH and not (
            template_values.is_unknown(user_data)
        ):
            yield (
                f'its user_data has {length} bytes in Base64, but Nova allows '
                f'{_MAX_USER_DATA_LENGTH}'
            )


def _parse_integer(value: Any) -> int | None:
    """Return None for a value that is unset, invalid or not known yet."""
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        return int(value)
    return None
