"""Read a server's block devices as Nova receives and completes them."""

from collections.abc import Iterator, Mapping
from typing import Any

from heat_sched_plugins.stacks import volume_sources
from heat_sched_plugins.stacks.name_resolver import Image, NameResolver
from heat_sched_plugins.stacks.nodes import ResourceNode

#: An entry of a template's or an image's block device mapping.
BlockDevice = Mapping[str, Any]

_SOURCE_KEYS = ('volume_id', 'snapshot_id', 'image', 'image_id')


def iter_block_devices(server: ResourceNode) -> Iterator[BlockDevice]:
    """Yield the entries of both versions of the block device mapping."""
    for name in ('block_device_mapping', 'block_device_mapping_v2'):
        if isinstance(devices := server[name], list):
            yield from (entry for entry in devices if isinstance(entry, dict))


def has_volume_source(device: BlockDevice) -> bool:
    """Return whether the entry is a volume, as opposed to a local disk."""
    return any(map(device.get, _SOURCE_KEYS))


def is_boot_device(device: BlockDevice) -> bool:
    """Return whether the entry is a volume with the boot index 0 or none."""
    boot_index = str(device.get('boot_index') or 0)
    return boot_index == '0' and has_volume_source(device)


def find_boot_image(
    server: ResourceNode, resolver: NameResolver
) -> Image | None:
    """Return the server's ``image``, or that of its boot device, if known."""
    boot_devices = filter(is_boot_device, iter_block_devices(server))
    name = server['image'] or volume_sources.get_image_name(
        next(boot_devices, {})
    )
    return volume_sources.find_image(server.stack_node.tree, name, resolver)


def list_created_devices(
    server: ResourceNode, image: Image | None
) -> list[BlockDevice]:
    """Return the entries for each of which Nova creates a volume.

    :param image: the result of ``find_boot_image``. The image of a
        volume-backed server adds the entries of its own mapping.
    """
    devices = list(iter_block_devices(server))
    if image and image.has_root_volume:
        devices = [
            device
            for device in devices
            if not (
                is_boot_device(device)
                and volume_sources.get_image_name(device)
            )
        ]
    overridden_names = {str(device.get('device_name')) for device in devices}
    overridden_names.discard(str(None))
    devices = list(filter(has_volume_source, devices))
    devices += [
        device
        for device in (image.block_devices if image else ())
        if device.get('destination_type') == 'volume'
        and str(device.get('device_name')) not in overridden_names
    ]
    return [device for device in devices if not device.get('volume_id')]
