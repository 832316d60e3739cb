"""Read the hosts and the volume backends of a cloud file."""

import re
from collections.abc import Mapping

import os_resource_classes

from heat_sched_plugins.cloudfile import hardware
from heat_sched_plugins.cloudfile.section import Section, find_similar_key
from heat_sched_plugins.cloudfile.yaml_parser import Map
from heat_sched_plugins.model.cloud import (
    DEFAULT_ZONE,
    HOST,
    VOLUME_GB,
    ZONE,
    Host,
    Inventory,
    Kind,
    Provider,
)

CELL = 'cell'
DISABLED = 'disabled'
MAX_HOSTS = 200_000
MAX_NESTED_LEVELS = 6
MAX_CROSS_LEVELS = 16

#: The boolean keys that become ``Host.unavailable_reason``.
UNAVAILABLE_FLAGS = (DISABLED, 'down')

_COMMON_KEYS = ('name', HOST, *UNAVAILABLE_FLAGS, 'capabilities')
_HOST_KEYS = (
    *_COMMON_KEYS,
    'inventory',
    'used',
    'traits',
    'metadata',
    'servers',
    'providers',
    *hardware.HOST_KEYS,
)
_VOLUME_BACKEND_KEYS = (*_COMMON_KEYS, 'capacity_gb', 'used_gb')
_RESERVED_KEYS = (*_HOST_KEYS, *_VOLUME_BACKEND_KEYS)
INVENTORY_KEYS = (
    'total',
    'reserved',
    'allocation_ratio',
    'min_unit',
    'max_unit',
    'step_size',
)
#: Common wrong keys, which would be read as levels, and the intended keys.
_KEY_SUGGESTIONS = {
    'az': ZONE,
    'availability_zone': ZONE,
    'enabled': DISABLED,
    'status': DISABLED,
    'state': DISABLED,
    **dict.fromkeys(
        ['vcpu', 'vcpus', 'ram', 'memory_mb', 'disk', 'disk_gb'], 'inventory'
    ),
}
_STANDARD_CLASSES = frozenset(os_resource_classes.STANDARDS)
_CUSTOM_CLASS_PATTERN = re.compile('CUSTOM_[A-Z0-9_]+')
_LEVEL_PATTERN = re.compile(r'\w[\w.-]*')
_TRAIT_PATTERN = re.compile('[A-Z0-9_]+')


def get_resource_section(parent: Section, key: str) -> Section:
    """Return a nested map whose keys must be resource classes."""
    section = parent.get_section(key, str.upper)
    for name in section:
        if (
            name not in _STANDARD_CLASSES
            and not _CUSTOM_CLASS_PATTERN.fullmatch(name)
        ):
            raise section.build_error(
                f'{name} is not a valid resource class; use a standard class '
                f'such as VCPU, MEMORY_MB or DISK_GB, or the prefix CUSTOM_'
            )
    return section


class HostReader:
    """Reads hosts one at a time, and collects the cross levels that they use.

    :param root: the top-level map of the file.
    :param allocation_ratios: the default ratio by resource class.
    """

    def __init__(
        self, root: Section, allocation_ratios: Mapping[str, float]
    ) -> None:
        self._allocation_ratios = allocation_ratios
        self._lines_by_name: dict[str, int] = {}
        self._compute_hosts: dict[str | None, Host] = {}
        levels = _read_levels(root, 'levels', MAX_NESTED_LEVELS)
        self.cross_levels = _read_levels(
            root, 'cross_levels', MAX_CROSS_LEVELS
        )
        if duplicates := set(levels) & set(self.cross_levels):
            raise root.build_error(
                f'{min(duplicates)} is in both levels and cross_levels'
            )
        has_zone = ZONE in levels or ZONE in self.cross_levels
        self.levels = tuple(levels if has_zone else [ZONE, *levels])
        # A file that lists ``cell`` as a level uses its values as domains too.
        is_cell_level = CELL in (*levels, *self.cross_levels)
        self._host_keys = _HOST_KEYS if is_cell_level else (*_HOST_KEYS, CELL)

    def read_host(self, name: str, entry: Section) -> Host:
        """Return the compute host of one item of ``hosts``."""
        self._register_name(name, entry)
        domains = {
            ZONE: DEFAULT_ZONE,
            **self._read_domains(name, entry, self._host_keys),
        }
        inventories = self._read_inventories(entry)
        children = tuple(
            self._read_provider(provider_name, section)
            for provider_name, section in entry.iter_named_sections(
                'providers', 'provider'
            )
        )
        if len({child.name for child in children}) < len(children):
            raise entry.build_error('two providers have the same name')
        is_used = any(
            inventory.used
            for by_class in (
                inventories,
                *(child.inventory for child in children),
            )
            for inventory in by_class.values()
        )
        host = Host(
            name,
            inventories,
            domains,
            traits=_read_traits(entry),
            metadata=_read_metadata(entry),
            capabilities=_read_capabilities(entry),
            children=children,
            server_count=entry.get_integer('servers', int(is_used)),
            unavailable_reason=_read_unavailable_reason(entry),
            cell=entry.get_string(CELL) if entry.entries.get(CELL) else None,
            hardware=hardware.read_hardware(entry, inventories),
        )
        self._compute_hosts[host.get_domain(HOST)] = host
        return host

    def read_volume_backend(self, name: str, entry: Section) -> Host:
        """Return the host of one item of ``volume_backends``.

        It inherits the domains of the compute host that its ``host`` names.
        """
        self._register_name(name, entry)
        domains = self._read_domains(name, entry, _VOLUME_BACKEND_KEYS)
        compute_host = self._compute_hosts.get(domains.get(HOST, ''))
        inherited_domains = (
            compute_host.domains if compute_host else {ZONE: DEFAULT_ZONE}
        )
        inventory = Inventory(
            entry.get_integer('capacity_gb'), entry.get_integer('used_gb', 0)
        )
        return Host(
            name,
            {VOLUME_GB: inventory},
            {**inherited_domains, **domains},
            Kind.VOLUME,
            capabilities=_read_capabilities(entry),
            unavailable_reason=_read_unavailable_reason(entry),
        )

    def _register_name(self, name: str, entry: Section) -> None:
        if name in self._lines_by_name:
            raise entry.build_error(
                f'the name is already used on line {self._lines_by_name[name]}'
            )
        if len(self._lines_by_name) == MAX_HOSTS:
            raise entry.build_error(f'there are more than {MAX_HOSTS} hosts')
        self._lines_by_name[name] = entry.line

    def _read_domains(
        self, name: str, entry: Section, entry_keys: tuple[str, ...]
    ) -> dict[str, str]:
        """Read ``host`` and each key not in ``entry_keys`` as a level."""
        domains = {}
        for key in entry:
            if key in entry_keys and key != HOST:
                continue
            if key not in (HOST, *self.levels, *self.cross_levels):
                self._add_cross_level(key, entry, entry_keys)
            if entry.entries[key]:
                domains[key] = entry.get_string(key)
        if domains.get(HOST) == name:
            del domains[HOST]
        return domains

    def _add_cross_level(
        self, key: str, entry: Section, entry_keys: tuple[str, ...]
    ) -> None:
        known_keys = (*entry_keys, *self.levels, *self.cross_levels)
        if (
            key in _RESERVED_KEYS
            or not _LEVEL_PATTERN.fullmatch(key)
            or isinstance(entry.entries[key], Map | list)
        ):
            raise entry.build_unknown_key_error(key, known_keys)
        suggestion = _KEY_SUGGESTIONS.get(key) or find_similar_key(
            key, known_keys
        )
        if suggestion:
            raise entry.build_error(
                f'unknown key {key}; did you mean {suggestion}? If it is a '
                f'level, list it under levels or cross_levels'
            )
        if len(self.cross_levels) == MAX_CROSS_LEVELS:
            raise entry.build_error(
                f'{key} would make more than {MAX_CROSS_LEVELS} cross levels'
            )
        self.cross_levels.append(key)

    def _read_provider(self, name: str, entry: Section) -> Provider:
        entry.validate_keys('name', 'inventory', 'used', 'traits')
        return Provider(
            name, self._read_inventories(entry), _read_traits(entry)
        )

    def _read_inventories(self, entry: Section) -> dict[str, Inventory]:
        if not entry.has_value('inventory'):
            raise entry.build_error('inventory is missing')
        totals = get_resource_section(entry, 'inventory')
        usages = get_resource_section(entry, 'used')
        for name in usages:
            if name not in totals.entries and usages.get_integer(name, 0):
                raise usages.build_error(f'{name} is not in the inventory')
        return {
            name: self._read_inventory(
                totals, name, usages.get_integer(name, 0)
            )
            for name in totals
        }

    def _read_inventory(
        self, totals: Section, resource_class: str, used: int
    ) -> Inventory:
        ratio = self._allocation_ratios.get(resource_class, 1.0)
        if not isinstance(totals.entries[resource_class], Map):
            total = totals.get_integer(resource_class)
            return Inventory.from_placement(total, 0, ratio, used=used)
        record = totals.get_section(resource_class)
        record.validate_keys(*INVENTORY_KEYS)
        total = record.get_integer('total')
        reserved = record.get_integer('reserved', 0)
        if reserved > total:
            raise record.build_error(
                f'reserved is more than total ({reserved} > {total})'
            )
        min_unit = record.get_integer('min_unit', 1, minimum=1)
        return Inventory.from_placement(
            total,
            reserved,
            record.get_ratio('allocation_ratio', ratio),
            min_unit,
            record.get_integer('max_unit', 0, minimum=min_unit) or None,
            record.get_integer('step_size', 1, minimum=1),
            used,
        )


def _read_levels(root: Section, key: str, max_count: int) -> list[str]:
    levels = [level.lower() for level in root.get_strings(key)]
    if key == 'levels' and levels[-1:] == [HOST]:
        levels.pop()
    if len(levels) > max_count:
        raise root.build_error(f'{key} has more than {max_count} entries')
    for level in levels:
        if level in _RESERVED_KEYS or level.split() != [level]:
            raise root.build_error(
                f'{key}: {level} cannot be the name of a level'
            )
        if levels.count(level) > 1:
            raise root.build_error(f'{key}: {level} appears twice')
    return levels


def _read_unavailable_reason(entry: Section) -> str | None:
    return min(filter(entry.get_boolean, UNAVAILABLE_FLAGS), default=None)


def _read_traits(entry: Section) -> frozenset[str]:
    traits = frozenset(trait.upper() for trait in entry.get_strings('traits'))
    for trait in traits:
        if not _TRAIT_PATTERN.fullmatch(trait):
            raise entry.build_error(
                f'traits: {trait!r} must consist of letters, digits and _'
            )
    return traits


def _read_metadata(entry: Section) -> dict[str, frozenset[str]]:
    section = entry.get_section('metadata', str)
    section.require_values()
    return {
        key: frozenset(section.get_strings(key) or ['']) for key in section
    }


def _read_capabilities(entry: Section) -> Mapping[str, object]:
    section = entry.get_section('capabilities', str)
    section.require_values()
    return section.entries
