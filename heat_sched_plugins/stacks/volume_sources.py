"""Derive a new volume's type and size from its source, as Cinder does."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from heat_sched_plugins.stacks import template_values
from heat_sched_plugins.stacks.name_resolver import Image, NameResolver
from heat_sched_plugins.stacks.nodes import BaseStackTree
from heat_sched_plugins.stacks.resource_category import ResourceCategory


class VolumeDefaults(NamedTuple):
    """The values that Cinder uses for a volume that does not set them."""

    #: None for the project's default type, UNKNOWN if it is unpredictable.
    type_name: str | None = None
    #: In GiB. 0 if the source has no size, or if it is unpredictable.
    size: int = 0


_UNKNOWN_DEFAULTS = VolumeDefaults(template_values.UNKNOWN)


def get_image_name(properties: Mapping[str, Any]) -> Any:
    """Return the image of a volume, a server or a block device, if any."""
    names = map(properties.get, ('image', 'image_id', 'imageRef'))
    return next(filter(None, names), None)


def find_image(
    tree: BaseStackTree, name: object, resolver: NameResolver
) -> Image | None:
    """Return None for an image that is missing or that the tree creates."""
    if not name or template_values.is_unknown(name):
        return None
    with contextlib.suppress(LookupError):
        if not tree.find_by_reference(name):
            return resolver.get_image(str(name))
    return None


def resolve_defaults(
    tree: BaseStackTree, properties: Mapping[str, Any], resolver: NameResolver
) -> VolumeDefaults:
    """Return the defaults from the source volume, snapshot or image.

    :param properties: those of a volume or of a block device.
    """
    type_name, size, visited_paths = None, 0, set()
    while (
        (source := tree.find_by_reference(properties.get('source_volid')))
        and source.category is ResourceCategory.VOLUME
        and not source.definition.external_id()
        and source.path not in visited_paths
    ):
        visited_paths.add(source.path)
        properties = source.get_properties()
        type_name = type_name or properties.get('volume_type')
        with contextlib.suppress(OverflowError, TypeError, ValueError):
            size = size or int(properties.get('size') or 0)
        if source.physical_id and not source.is_replaced:
            properties = {'source_volid': source.physical_id}
    try:
        defaults = _fetch_defaults(tree, properties, resolver)
    except LookupError:
        defaults = _UNKNOWN_DEFAULTS
    return VolumeDefaults(
        type_name or defaults.type_name, size or defaults.size
    )


def _fetch_defaults(
    tree: BaseStackTree, properties: Mapping[str, Any], resolver: NameResolver
) -> VolumeDefaults:
    volume_id = properties.get('source_volid')
    snapshot_id = properties.get('snapshot_id')
    if image_name := get_image_name(properties):
        if not (image := find_image(tree, image_name, resolver)):
            return _UNKNOWN_DEFAULTS
        # Cinder replaces the image of a volume-backed server by its snapshot.
        if not (snapshot_id := image.root_snapshot_id):
            return VolumeDefaults(image.volume_type)
    # "<PATH>" is the reference of a resource that does not exist yet.
    if '<' in str(volume_id or snapshot_id):
        return _UNKNOWN_DEFAULTS
    if volume_id:
        volume = resolver.get_volume(str(volume_id))
        return VolumeDefaults(volume.type_name, volume.size)
    if snapshot_id:
        snapshot = resolver.get_snapshot(str(snapshot_id))
        volume = resolver.get_volume(snapshot.volume_id)
        return VolumeDefaults(volume.type_name, snapshot.size)
    return VolumeDefaults()
