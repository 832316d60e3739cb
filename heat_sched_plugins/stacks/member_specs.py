"""Read the scheduling requirements of one server or volume."""

import contextlib
import hashlib
import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import (
    MAX_AMOUNT,
    UNKNOWN_FLAVOR_NAME,
    Flavor,
    Kind,
)
from heat_sched_plugins.model.request import Member, NewVolume
from heat_sched_plugins.stacks import (
    block_devices,
    template_values,
    volume_sources,
)
from heat_sched_plugins.stacks.name_resolver import (
    Image,
    NameResolver,
    VolumeType,
)
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.resource_category import ResourceCategory

#: Lets a server count in its groups until its real flavor is known.
UNKNOWN_FLAVOR = Flavor(UNKNOWN_FLAVOR_NAME, vcpus=1, ram=1)

#: The properties that determine where a member fits. Stored spec hashes
#: depend on their order.
SCHEDULING_PROPERTIES = {
    ResourceCategory.SERVER: ('flavor', 'image', 'availability_zone'),
    ResourceCategory.VOLUME: ('size', 'volume_type', 'availability_zone'),
}

_HOST_HINTS = ('build_near_host_ip', 'cidr', 'query')
_FLAVOR_SIZES = ('vcpus', 'ram', 'disk', 'ephemeral', 'swap')


def compute_spec_hash(
    category: ResourceCategory, get_property: Callable[[str], object]
) -> str:
    """Return a digest of a member's SCHEDULING_PROPERTIES."""
    values = [
        str(get_property(name) or '')
        for name in SCHEDULING_PROPERTIES[category]
    ]
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


def build_member(node: ResourceNode, resolver: NameResolver) -> Member:
    """Return the member for a server or volume, with its names resolved.

    :raises InvalidInput: if a property is invalid or names nothing.
    """
    try:
        if node.category is ResourceCategory.SERVER:
            return _build_server(node, resolver)
        return _build_volume(node, resolver)
    except (LookupError, TypeError, ValueError) as error:
        raise InvalidInput(f'{node.path}: {error}.') from None


def validate_sizes(node: ResourceNode) -> None:
    """Raise ValueError if a volume's or flavor's size is out of range."""
    if node.category is ResourceCategory.VOLUME:
        _parse_size(node, 'size')
    elif node.category is ResourceCategory.FLAVOR:
        for name in _FLAVOR_SIZES:
            _parse_size(node, name)


def has_existing_flavor(server: ResourceNode) -> bool:
    """Return whether the flavor is known, and is not one of the tree's."""
    name = _get_known_value(server['flavor'])
    return bool(name) and not _find_declared(
        server, name, ResourceCategory.FLAVOR
    )


def _build_server(node: ResourceNode, resolver: NameResolver) -> Member:
    devices = block_devices.iter_block_devices(node)
    boot_devices = list(filter(block_devices.is_boot_device, devices))
    boot_image = block_devices.find_boot_image(node, resolver)
    image = _find_image(node, boot_devices)
    image_properties: Mapping[str, str] = {}
    # Heat itself reports a missing image. "<PATH>" is the reference of an
    # image that the stack has not created yet.
    with contextlib.suppress(LookupError):
        if _get_known_value(image) and not str(image).startswith('<'):
            image_properties = resolver.get_image_properties(str(image))
    return Member(
        node.path,
        flavor=_resolve_flavor(node, resolver),
        image_properties=image_properties,
        boots_from_volume=not node['image']
        or bool(boot_image and boot_image.has_root_volume)
        or any(str(entry.get('boot_index')) == '0' for entry in boot_devices),
        zone=_get_zone(node),
        reservation=_get_reservation_hint(node),
        host_hints=_get_host_hints(node),
        new_volumes=_list_mapped_volumes(node, boot_image, resolver),
    )


def _build_volume(node: ResourceNode, resolver: NameResolver) -> Member:
    size = _parse_size(node, 'size')
    volume = _build_new_volume(node, node.get_properties(), size, resolver)
    return Member(
        node.path,
        Kind.VOLUME,
        size=volume.size,
        volume_specs=volume.specs,
        zone=_get_zone(node),
        new_volumes=(volume,),
    )


def _list_mapped_volumes(
    server: ResourceNode, image: Image | None, resolver: NameResolver
) -> tuple[NewVolume, ...]:
    """Return the volumes that Nova will create in addition to existing ones.

    The volumes of a failed boot are deleted before the next attempt, which
    therefore needs no more quota or storage than is in use.
    """
    has_failed = server.record and server.record.status == 'FAILED'
    devices = block_devices.list_created_devices(server, image)
    if (
        devices
        and server.physical_id
        and (has_failed or not server.is_replaced)
    ):
        return ()
    return tuple(
        _build_new_volume(
            server, device, _parse_size(device, 'volume_size'), resolver
        )
        for device in devices
    )


def _build_new_volume(
    node: ResourceNode,
    properties: Mapping[str, Any],
    size: int,
    resolver: NameResolver,
) -> NewVolume:
    """Complete a volume or a block device from its source.

    :param size: 0 if the template omits it.
    """
    type_name = properties.get('volume_type')
    defaults = volume_sources.VolumeDefaults()
    if not (type_name and size):
        tree = node.stack_node.tree
        defaults = volume_sources.resolve_defaults(tree, properties, resolver)
    try:
        volume_type = _resolve_volume_type(
            node, type_name or defaults.type_name, resolver
        )
    except LookupError:
        if type_name:
            raise
        # The project may have lost its access to the type of the source.
        volume_type = VolumeType(None, {})
    return NewVolume(size or defaults.size or 1, *volume_type)


def _resolve_volume_type(
    node: ResourceNode, name: object, resolver: NameResolver
) -> VolumeType:
    if template_values.is_unknown(name):
        return VolumeType(None, {})
    if declared := _find_declared(node, name, ResourceCategory.VOLUME_TYPE):
        specs = _convert_to_strings(_get_known_value(declared['metadata']))
        return VolumeType(_get_known_value(declared['name']), specs)
    return resolver.get_volume_type(str(name) if name else None)


def _find_image(
    server: ResourceNode, boot_devices: list[Mapping[str, Any]]
) -> object:
    """Return the image of a server, its boot device or its boot volume."""
    image = server['image'] or next(
        (
            device.get('image') or device.get('image_id')
            for device in boot_devices
        ),
        None,
    )
    tree = server.stack_node.tree
    for device in boot_devices:
        volume = tree.find_by_reference(device.get('volume_id'))
        if volume and volume.category is ResourceCategory.VOLUME:
            image = image or volume['image']
    return image


def _resolve_flavor(
    server: ResourceNode, resolver: NameResolver
) -> Flavor | None:
    """Return None for an existing server whose flavor cannot be read."""
    name = server['flavor']
    if not name:
        if server.definition.external_id():
            return None
        raise ValueError('flavor is missing')
    declared = _find_declared(server, name, ResourceCategory.FLAVOR)
    declared_properties = declared and declared.get_properties()
    if template_values.is_unknown([name, declared_properties]):
        return UNKNOWN_FLAVOR
    if declared:
        return Flavor(
            str(declared['name'] or declared.name),
            extra_specs=_convert_to_strings(declared['extra_specs']),
            **{size: _parse_size(declared, size) for size in _FLAVOR_SIZES},
        )
    try:
        return resolver.get_flavor(str(name))
    except LookupError:
        # A flavor can be deleted while servers use it.
        if server.physical_id:
            return None
        raise


def _find_declared(
    node: ResourceNode, name: object, category: ResourceCategory
) -> ResourceNode | None:
    """Return the flavor or volume type ``name`` if the tree declares it."""
    tree = node.stack_node.tree
    if not name:
        return None
    if referenced := tree.find_by_reference(name):
        return referenced if referenced.category is category else None
    for candidate in tree.nodes_by_category[category]:
        if name in (candidate['name'], candidate['flavorid']):
            return candidate
    return None


def _get_zone(node: ResourceNode) -> str | None:
    zone = _get_known_value(node['availability_zone'])
    if node.category is ResourceCategory.SERVER and ':' in str(zone):
        raise ValueError(
            'a member cannot name a host in availability_zone; name only a '
            'zone, or omit the property. A "require" policy can select hosts '
            'by their traits or aggregate metadata'
        )
    return str(zone) if zone else None


def _get_reservation_hint(server: ResourceNode) -> str | None:
    hints = server['scheduler_hints']
    hint = hints.get('reservation') if isinstance(hints, dict) else None
    return next(template_values.iter_names(_get_known_value(hint)), None)


def _get_host_hints(server: ResourceNode) -> Mapping[str, str]:
    hints = server['scheduler_hints']
    if not isinstance(hints, dict):
        return {}
    return {
        name: hints[name]
        for name in _HOST_HINTS
        if isinstance(_get_known_value(hints.get(name)), str)
    }


def _parse_size(source: ResourceNode | Mapping[str, Any], name: str) -> int:
    """Return 0 for a property that is unset, or not known yet."""
    value = source.get(name) if isinstance(source, Mapping) else source[name]
    value = _get_known_value(value) or 0
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        if 0 <= int(value) <= MAX_AMOUNT:
            return int(value)
    raise ValueError(
        f'{name} must be an integer from 0 to {MAX_AMOUNT}, not '
        f'{reprlib.repr(value)}'
    )


def _get_known_value(value: Any) -> Any:
    """Return None for a value that is empty or not known yet."""
    return None if template_values.is_unknown(value) else value or None


def _convert_to_strings(specs: Any) -> Mapping[str, str]:
    return {str(key): str(value) for key, value in dict(specs or {}).items()}
