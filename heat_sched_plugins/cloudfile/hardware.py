"""Read and write the NUMA nodes and PCI devices of a cloud file."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from heat_sched_plugins.cloudfile.section import Section
from heat_sched_plugins.cloudfile.yaml_parser import Map
from heat_sched_plugins.model.cloud import Cloud, Host, Inventory, Kind
from heat_sched_plugins.model.numa import (
    MAX_NUMA_NODES,
    SMALL_PAGE_KB,
    Hardware,
    NumaNode,
    PagePool,
    PciPolicy,
    PciPool,
    build_free_threads,
)
from heat_sched_plugins.model.numa_descriptions import format_page_size
from heat_sched_plugins.model.numa_guest import (
    is_known_device,
    parse_page_size,
)

HOST_KEYS = ('numa_nodes', 'pci_devices')
ROOT_KEYS = ('pci_aliases', 'pack_numa_nodes')

MAX_NODE_CPUS = 4096
MAX_THREADS_PER_CORE = 8
#: The most entries in one ``hugepages`` or ``pci_devices``.
MAX_POOLS = 64

_NODE_CLASSES = ('VCPU', 'PCPU', 'MEMORY_MB')
_NODE_KEYS = (
    'inventory',
    'used',
    'hugepages',
    'pci_devices',
    'threads_per_core',
    'socket',
)


def read_hardware(
    entry: Section, inventory: Mapping[str, Inventory]
) -> Hardware | None:
    """Return the hardware of an item of ``hosts``, or None if it has none.

    :param inventory: the host's own, which has the allocation ratios.
    """
    if not any(map(entry.has_value, HOST_KEYS)):
        return None
    sections = list(_iter_node_sections(entry))
    nodes = tuple(_read_node(*item) for item in enumerate(sections))
    pools = [
        pool
        for node_id, section in (*enumerate(sections), (None, entry))
        for pool in _iter_pci_pools(section, node_id)
    ]
    lists_devices = pools or entry.has_value('pci_devices')
    if not nodes:
        # The ratios apply to NUMA nodes only.
        inventory = {}
    return Hardware(
        nodes if entry.has_value('numa_nodes') else None,
        tuple(pools) if lists_devices else None,
        inventory.get('VCPU', Inventory(0)).allocation_ratio,
        inventory.get('MEMORY_MB', Inventory(0)).allocation_ratio,
    )


def apply_root_settings(root: Section, cloud: Cloud) -> Cloud:
    """Return the cloud with the settings that apply to all of its hosts.

    If the file has any PCI device or alias, a host that lists none has none.
    """
    pools_by_host = [
        host.hardware.pci_pools
        for host in cloud.hosts
        if host.hardware and host.hardware.pci_pools is not None
    ]
    names = {n for pools in pools_by_host for p in pools for n in p.names}
    aliases = {
        name: PciPolicy.LEGACY
        for name in sorted(names)
        if not is_known_device(name, {})
    } | dict(_iter_pci_aliases(root))
    packs_nodes = root.get_boolean('pack_numa_nodes')
    default = Hardware(pci_pools=()) if pools_by_host or aliases else None

    def update_host(host: Host) -> Host:
        hardware = host.hardware or default
        if hardware is None or host.kind is not Kind.SERVER:
            return host
        hardware = dataclasses.replace(
            hardware,
            pci_pools=hardware.pci_pools or (() if default else None),
            packs_nodes=packs_nodes and bool(hardware.nodes),
        )
        return dataclasses.replace(host, hardware=hardware)

    hosts = tuple(map(update_host, cloud.hosts))
    return dataclasses.replace(cloud, hosts=hosts, pci_aliases=aliases)


def serialize_root_settings(cloud: Cloud) -> dict[str, object]:
    """Return the values of ``ROOT_KEYS``, which may be empty."""
    return {
        'pci_aliases': {
            name: policy.value for name, policy in cloud.pci_aliases.items()
        },
        'pack_numa_nodes': any(
            host.hardware and host.hardware.packs_nodes for host in cloud.hosts
        ),
    }


def serialize_hardware(hardware: Hardware | None) -> dict[str, object]:
    """Return the ``HOST_KEYS`` of a host. Nodes are renumbered from 0."""
    entry: dict[str, object] = {}
    if hardware is None:
        return entry
    pools = hardware.pci_pools or ()
    if hardware.nodes is not None:
        entry['numa_nodes'] = [
            _serialize_node(node, [p for p in pools if p.node_id == node.id])
            for node in hardware.nodes
        ]
    node_ids = {node.id for node in hardware.nodes or ()}
    other_pools = [pool for pool in pools if pool.node_id not in node_ids]
    if other_pools or hardware.pci_pools == ():
        entry['pci_devices'] = _serialize_pci_pools(other_pools)
    return entry


def _iter_node_sections(entry: Section) -> Iterator[Section]:
    values = entry.entries.get('numa_nodes')
    if values is None:
        return
    if not isinstance(values, list):
        raise entry.build_error(
            'numa_nodes must be a list, each entry starting with '
            '"- inventory:"'
        )
    if len(values) > MAX_NUMA_NODES:
        raise entry.build_error(
            f'numa_nodes has more than {MAX_NUMA_NODES} entries'
        )
    for node_id, value in enumerate(values):
        context = f'{entry.context}, NUMA node {node_id}'
        yield Section(value, context, entry.line)


def _read_node(node_id: int, entry: Section) -> NumaNode:
    entry.validate_keys(*_NODE_KEYS)
    if not entry.has_value('inventory'):
        raise entry.build_error('inventory is missing')
    totals = entry.get_section('inventory', str.upper)
    usages = entry.get_section('used', str.upper)
    for section in (totals, usages):
        section.validate_keys(*_NODE_CLASSES)
    memory_mb = _read_total(totals, 'MEMORY_MB', None)
    shared_cpus = _read_total(totals, 'VCPU', 0)
    dedicated_cpus = _read_total(totals, 'PCPU', 0)
    if shared_cpus + dedicated_cpus > MAX_NODE_CPUS:
        raise totals.build_error(
            f'VCPU and PCPU add up to more than {MAX_NODE_CPUS}'
        )
    pinned_cpus = usages.get_integer('PCPU', 0)
    if pinned_cpus > dedicated_cpus:
        raise usages.build_error(
            f'PCPU is more than the inventory ({pinned_cpus} > '
            f'{dedicated_cpus})'
        )
    threads = entry.get_integer('threads_per_core', 1, minimum=1)
    if threads > MAX_THREADS_PER_CORE:
        raise entry.build_error(
            f'threads_per_core must be at most {MAX_THREADS_PER_CORE}, not '
            f'{threads}'
        )
    used_memory_mb, pages = _read_memory(entry, usages, memory_mb)
    return NumaNode(
        node_id,
        memory_mb,
        used_memory_mb,
        shared_cpus,
        usages.get_integer('VCPU', 0),
        dedicated_cpus,
        build_free_threads(dedicated_cpus - pinned_cpus, threads),
        threads,
        pages,
        entry.get_integer('socket', node_id),
    )


def _read_total(totals: Section, key: str, default: int | None) -> int:
    """Read an integer, or a map of ``total`` and ``reserved``."""
    if not isinstance(totals.entries.get(key), Map):
        return totals.get_integer(key, default)
    total, reserved = _read_counts(totals, key, 'reserved')
    return total - reserved


def _read_counts(parent: Section, key: str, *part_keys: str) -> list[int]:
    """Return the total and its parts, from an integer or a map."""
    if not isinstance(parent.entries[key], Map):
        return [parent.get_integer(key), *(0 for _ in part_keys)]
    record = parent.get_section(key)
    record.validate_keys('total', *part_keys)
    total = record.get_integer('total')
    parts = [record.get_integer(part_key, 0) for part_key in part_keys]
    if sum(parts) > total:
        raise record.build_error(
            f'{" + ".join(part_keys)} is more than total ({sum(parts)} > '
            f'{total})'
        )
    return [total, *parts]


def _get_pool_section(entry: Section, key: str) -> Section:
    section = entry.get_section(key, str)
    section.require_values()
    if len(section.entries) > MAX_POOLS:
        raise section.build_error(f'there are more than {MAX_POOLS} entries')
    return section


def _read_memory(
    entry: Section, usages: Section, memory_mb: int
) -> tuple[int, tuple[PagePool, ...]]:
    """Return the used MiB and the pages. The remainder is in small pages."""
    section = _get_pool_section(entry, 'hugepages')
    pools = {}
    for key in section:
        size_kb = parse_page_size(key)
        if not size_kb or size_kb <= SMALL_PAGE_KB:
            raise section.build_error(
                f'{key} is not a huge page size; use one such as 2MB or 1GB'
            )
        if size_kb in pools:
            raise section.build_error(f'the size {key} appears twice')
        counts = _read_counts(section, key, 'used', 'reserved')
        pools[size_kb] = PagePool(size_kb, *counts)
    huge_kb = sum(pool.total * pool.size_kb for pool in pools.values())
    if huge_kb > memory_mb * 1024:
        raise section.build_error(
            f'the pages take more than MEMORY_MB ({huge_kb // 1024} > '
            f'{memory_mb})'
        )
    used_huge_kb = sum(pool.used * pool.size_kb for pool in pools.values())
    used_mb = usages.get_integer('MEMORY_MB', used_huge_kb // 1024)
    if used_mb < used_huge_kb // 1024:
        raise usages.build_error(
            f'MEMORY_MB must include the used huge pages ({used_mb} < '
            f'{used_huge_kb // 1024})'
        )
    small_pages = PagePool(
        SMALL_PAGE_KB,
        (memory_mb * 1024 - huge_kb) // SMALL_PAGE_KB,
        max(used_mb * 1024 - used_huge_kb, 0) // SMALL_PAGE_KB,
    )
    return used_mb, (small_pages, *sorted(pools.values()))


def _iter_pci_pools(entry: Section, node_id: int | None) -> Iterator[PciPool]:
    section = _get_pool_section(entry, 'pci_devices')
    for key in section:
        names = frozenset(name.strip() for name in key.split(','))
        for name in names:
            is_alias = not is_known_device(name, {})
            if not name.rpartition(':')[2] or (is_alias and ':' in name):
                raise section.build_error(
                    f'{key!r} must be a PCI alias, physnet:NAME or '
                    f'physnet-pf:NAME, or several with commas'
                )
        total, used = _read_counts(section, key, 'used')
        yield PciPool(names, total, used, node_id)


def _iter_pci_aliases(root: Section) -> Iterator[tuple[str, PciPolicy]]:
    section = root.get_section('pci_aliases', str)
    for name in section:
        policy = section.get_string(name).lower()
        if policy not in tuple(PciPolicy):
            raise section.build_error(
                f'{name} must be one of {", ".join(PciPolicy)}, not {policy!r}'
            )
        yield name, PciPolicy(policy)


def _serialize_node(
    node: NumaNode, pci_pools: Sequence[PciPool]
) -> dict[str, object]:
    entry: dict[str, object] = {
        'inventory': {
            **_omit_zeros(VCPU=node.shared_cpus, PCPU=node.dedicated_cpus),
            'MEMORY_MB': node.memory_mb,
        },
        'used': _omit_zeros(
            VCPU=node.used_shared_cpus,
            PCPU=node.dedicated_cpus - node.free_dedicated_cpus,
            MEMORY_MB=node.used_memory_mb,
        ),
        'hugepages': {
            format_page_size(pool.size_kb): _serialize_counts(
                pool.total, used=pool.used, reserved=pool.reserved
            )
            for pool in node.pages[1:]
        },
        'pci_devices': _serialize_pci_pools(pci_pools),
    }
    if node.threads_per_core > 1:
        entry['threads_per_core'] = node.threads_per_core
    if node.socket not in (None, node.id):
        entry['socket'] = node.socket
    return {key: value for key, value in entry.items() if value != {}}


def _serialize_pci_pools(pools: Sequence[PciPool]) -> dict[str, object]:
    """Merge the pools with equal names, and omit those with no name."""
    return {
        ','.join(sorted(names)): _serialize_counts(
            sum(pool.total for pool in pools if pool.names == names),
            used=sum(pool.used for pool in pools if pool.names == names),
        )
        for names in dict.fromkeys(pool.names for pool in pools)
        if names
    }


def _serialize_counts(total: int, **parts: int) -> int | dict[str, int]:
    parts = _omit_zeros(**parts)
    return {'total': total, **parts} if parts else total


def _omit_zeros(**counts: int) -> dict[str, int]:
    return {key: count for key, count in counts.items() if count}
