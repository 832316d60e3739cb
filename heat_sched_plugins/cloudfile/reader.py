"""Read the top level and the catalog of a cloud file."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator

from heat_sched_plugins.cloudfile import hardware, scheduler, yaml_parser
from heat_sched_plugins.cloudfile.host_reader import (
    HostReader,
    get_resource_section,
)
from heat_sched_plugins.cloudfile.section import Section
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Catalog, Cloud, Flavor

_ROOT_KEYS = (
    'levels',
    'cross_levels',
    'allocation_ratios',
    'flavors',
    'images',
    'volume_types',
    'networks',
    'hosts',
    'volume_backends',
    'links',
    scheduler.ROOT_KEY,
    *hardware.ROOT_KEYS,
    # Only ``workload`` reads these.
    *('servers', 'volumes', 'groups', 'policies', 'host_sets'),
)
_PLACEMENT_SPEC_PATTERN = re.compile(
    r'(resources|trait)([\w-]*):(.*)', re.IGNORECASE
)
_SPEC_SCOPES = ('aggregate_instance_extra_specs', 'capabilities', 'hw')


def load(path: str | os.PathLike[str]) -> tuple[Cloud, Catalog]:
    """Read a cloud file.

    :raises InvalidInput: with the path, the line and the reason.
    """
    with open_document(path) as root:
        return read_cloud(root), read_catalog(root)


@contextlib.contextmanager
def open_document(path: str | os.PathLike[str]) -> Iterator[Section]:
    """Yield a file's top-level map, and add its path to each InvalidInput."""
    try:
        root = Section(yaml_parser.parse_file(path), '', 1)
        for key in root:
            # As in Compose files, x- keys are ignored and can hold anchors.
            if key not in _ROOT_KEYS and not key.startswith('x-'):
                raise root.build_unknown_key_error(key, _ROOT_KEYS)
        yield root
    except InvalidInput as error:
        period = '' if str(error).endswith('?') else '.'
        raise InvalidInput(f'Cloud file {path}: {error}{period}') from None


def read_cloud(root: Section) -> Cloud:
    """Return the hosts, their topology and the scheduler's rules."""
    ratios = get_resource_section(root, 'allocation_ratios')
    ratios.require_values()
    reader = HostReader(
        root, {name: ratios.get_ratio(name, 1) for name in ratios}
    )
    hosts = [
        reader.read_host(name, entry)
        for name, entry in root.iter_named_sections('hosts', 'host')
    ]
    if not hosts:
        raise root.build_error('there are no hosts; list them under "hosts:"')
    backends = root.iter_named_sections('volume_backends', 'volume backend')
    for name, entry in backends:
        hosts.append(reader.read_volume_backend(name, entry))
    cloud = Cloud(tuple(hosts), reader.levels, tuple(reader.cross_levels))
    links = dict(_iter_links(root.get_section('links'), cloud))
    cloud = dataclasses.replace(
        cloud, links=links, rules=scheduler.read_rules(root)
    )
    return hardware.apply_root_settings(root, cloud)


def _iter_links(
    links: Section, cloud: Cloud
) -> Iterator[tuple[tuple[str, str], int]]:
    """Yield the (level, domain) and the capacity of each link."""
    links.validate_keys(*cloud.all_levels)
    for level in links:
        domains = dict.fromkeys(host.get_domain(level) for host in cloud.hosts)
        if isinstance(links.entries[level], str):
            capacity = links.get_integer(level)
            for domain in domains:
                if domain is not None:
                    yield (level, domain), capacity
            continue
        capacities = links.get_section(level, str)
        for domain in capacities:
            if domain not in domains:
                raise capacities.build_error(f'no host is in {level} {domain}')
            yield (level, domain), capacities.get_integer(domain)


def read_catalog(root: Section) -> Catalog:
    """Return the flavors, images, volume types and networks."""
    flavors = root.get_section('flavors', str)
    images = root.get_section('images', str)
    volume_types = root.get_section('volume_types', str)
    networks = root.get_section('networks', str)
    return Catalog(
        {
            name: read_flavor(name, flavors.get_section(name))
            for name in flavors
        },
        {name: read_specs(images, name) for name in images},
        {name: read_specs(volume_types, name) for name in volume_types},
        {
            name: _read_physical_network(networks.get_section(name))
            for name in networks
        },
    )


def _read_physical_network(entry: Section) -> str:
    entry.validate_keys('physical_network')
    return entry.get_string('physical_network')


def read_flavor(name: str, entry: Section) -> Flavor:
    """Return the flavor that ``entry`` describes."""
    entry.validate_keys(
        'vcpus', 'ram', 'disk', 'ephemeral', 'swap', 'extra_specs'
    )
    return Flavor(
        name,
        entry.get_integer('vcpus', minimum=1),
        entry.get_integer('ram', minimum=1),
        entry.get_integer('disk', 0),
        entry.get_integer('ephemeral', 0),
        entry.get_integer('swap', 0),
        read_specs(entry, 'extra_specs'),
    )


def read_specs(parent: Section, key: str) -> dict[str, str]:
    """Read specs. Normalize or reject those that Nova would ignore."""
    section = parent.get_section(key, _normalize_spec_key)
    section.require_values()
    specs = {}
    for name in section:
        match = _PLACEMENT_SPEC_PATTERN.fullmatch(name)
        if not match:
            # Glance properties may be empty, or have several lines.
            value = section.entries[name]
            specs[name] = (
                value if isinstance(value, str) else section.get_string(name)
            )
        elif match[1] == 'resources':
            specs[name] = str(section.get_integer(name))
        else:
            specs[name] = section.get_string(name).lower()
            if specs[name] not in ('required', 'forbidden'):
                raise section.build_error(
                    f'{name} must be required or forbidden'
                )
    return specs


def _normalize_spec_key(key: str) -> str:
    if match := _PLACEMENT_SPEC_PATTERN.fullmatch(key):
        return f'{match[1].lower()}{match[2]}:{match[3].upper()}'
    scope, colon, name = key.partition(':')
    if scope.lower() in _SPEC_SCOPES:
        return scope.lower() + colon + name
    return key
