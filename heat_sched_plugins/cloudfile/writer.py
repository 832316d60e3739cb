"""Write a cloud and its catalog as a cloud file."""

import dataclasses
from collections.abc import Mapping

import yaml

from heat_sched_plugins.cloudfile import hardware, scheduler
from heat_sched_plugins.cloudfile.host_reader import (
    CELL,
    DISABLED,
    INVENTORY_KEYS,
    UNAVAILABLE_FLAGS,
)
from heat_sched_plugins.model.cloud import (
    VOLUME_GB,
    Catalog,
    Cloud,
    Flavor,
    Host,
    Inventory,
    Kind,
    Provider,
)


def dump(
    cloud: Cloud,
    catalog: Catalog,
    sections: Mapping[str, object] | None = None,
) -> str:
    """Return YAML that ``load`` reads back as the same cloud and catalog.

    UUIDs are omitted, and the values of capabilities become strings.

    :param sections: additional top-level entries.
    """
    links: dict[str, dict[str, int]] = {}
    for (level, domain), capacity in cloud.links.items():
        links.setdefault(level, {})[domain] = capacity
    document = omit_empty(
        levels=list(cloud.levels),
        cross_levels=list(cloud.cross_levels),
        flavors={
            name: serialize_flavor(flavor)
            for name, flavor in catalog.flavors.items()
        },
        images=_stringify_values(catalog.images),
        volume_types=_stringify_values(catalog.volume_types),
        networks={
            name: {'physical_network': physical_network}
            for name, physical_network in catalog.physical_networks.items()
        },
        hosts=[
            _serialize_host(host, CELL in cloud.all_levels)
            for host in cloud.hosts
            if host.kind is Kind.SERVER
        ],
        volume_backends=[
            _serialize_volume_backend(host)
            for host in cloud.hosts
            if host.kind is Kind.VOLUME
        ],
        links=links,
        **hardware.serialize_root_settings(cloud),
        **scheduler.serialize_rules(cloud.rules),
    )
    return yaml.dump(
        {**document, **(sections or {})},
        Dumper=yaml.CSafeDumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
    )


def serialize_flavor(flavor: Flavor) -> dict[str, object]:
    """Return the entry of a flavor, without its name."""
    fields = dataclasses.asdict(flavor)
    del fields['name']
    return omit_empty(**fields)


def _serialize_host(host: Host, is_cell_level: bool) -> dict[str, object]:
    entry = {'name': host.name, **host.domains, **_serialize_provider(host)}
    entry |= omit_empty(
        cell=None if is_cell_level else host.cell,
        metadata={
            key: ','.join(sorted(values))
            for key, values in host.metadata.items()
        },
        capabilities=_stringify_values(host.capabilities),
        providers=[_serialize_provider(child) for child in host.children],
        **_serialize_availability(host),
    )
    entry |= hardware.serialize_hardware(host.hardware)
    if host.server_count or 'used' in entry or host.children:
        entry['servers'] = host.server_count
    return entry


def _serialize_volume_backend(host: Host) -> dict[str, object]:
    inventory = host.inventory[VOLUME_GB]
    return {
        'name': host.name,
        **host.domains,
        'capacity_gb': inventory.capacity,
        **omit_empty(
            used_gb=inventory.used,
            capabilities=_stringify_values(host.capabilities),
            **_serialize_availability(host),
        ),
    }


def _serialize_availability(host: Host) -> dict[str, bool]:
    reason = host.unavailable_reason
    flag = reason if reason in UNAVAILABLE_FLAGS else DISABLED
    return {flag: bool(reason)}


def _serialize_provider(provider: Host | Provider) -> dict[str, object]:
    inventories = provider.inventory.items()
    return {
        'name': provider.name,
        'inventory': {
            name: _serialize_inventory(inventory)
            for name, inventory in inventories
        },
        **omit_empty(
            used={
                name: inventory.used
                for name, inventory in inventories
                if inventory.used
            },
            traits=sorted(provider.traits),
        ),
    }


def _serialize_inventory(inventory: Inventory) -> int | dict[str, object]:
    """Return only the total if all other fields have their defaults."""
    defaults = Inventory(inventory.capacity)
    fields = {
        key: getattr(inventory, key)
        for key in INVENTORY_KEYS[1:]
        if getattr(inventory, key) != getattr(defaults, key)
    }
    total = inventory.physical_total
    return {'total': total, **fields} if fields else total


def _stringify_values(value: object) -> object:
    """Convert each nested scalar to the string that Nova compares."""
    if isinstance(value, Mapping):
        return {
            str(key): _stringify_values(item)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list | tuple):
        return [_stringify_values(item) for item in value]
    return None if value is None else str(value)


def omit_empty(**entries: object) -> dict[str, object]:
    """Return the entries whose values are true."""
    return {key: value for key, value in entries.items() if value}
