"""Convert a cloud file's NUMA nodes and PCI pools to what Nova expects.

The virt driver reads them from a state file, so that a running sandbox can be
given other hardware.
"""

import collections
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from heat_sched_plugins.model.cloud import Cloud, Host
from heat_sched_plugins.model.numa import (
    PHYSNET_PF_PREFIX,
    PHYSNET_PREFIX,
    Hardware,
    NumaNode,
    PciPool,
)
from heat_sched_plugins.sandbox.state import Sandbox, SandboxError

#: The filters that a cloud with NUMA nodes or PCI devices needs.
NOVA_FILTERS = ('PciPassthroughFilter', 'NUMATopologyFilter')

#: The PCI functions of one bus.
_MAX_POOL_SIZE = 256
_DEVICE_TYPES = {PHYSNET_PREFIX: 'type-VF', PHYSNET_PF_PREFIX: 'type-PF'}


def has_hardware(cloud: Cloud) -> bool:
    """Return whether any host has NUMA nodes or PCI devices."""
    return any(map(_has_nodes_or_pools, cloud.hosts))


def build_nova_options(cloud: Cloud) -> dict[str, dict[str, object]]:
    """Return the sections of nova.conf that describe the cloud's hardware."""
    if not has_hardware(cloud):
        return {}
    device_specs, aliases = {}, {}
    for pool in _iter_pools(cloud):
        ids = _get_device_ids(pool)
        device_type, physnet = _get_device_type(pool)
        tags = {'physical_network': physnet} if physnet else {}
        device_specs[pool.names] = json.dumps(ids | tags)
        for name in sorted(pool.names & cloud.pci_aliases.keys()):
            policy = cloud.pci_aliases[name]
            aliases[name, pool.names] = json.dumps(
                {'name': name, 'device_type': device_type}
                | {'numa_policy': policy, **ids}
            )
    packs_nodes = any(
        host.hardware and host.hardware.packs_nodes for host in cloud.hosts
    )
    return {
        'pci': {
            'device_spec': list(device_specs.values()),
            'alias': list(aliases.values()),
        },
        'compute': {
            'packing_host_numa_cells_allocation_strategy': packs_nodes
        },
    }


def load_reports(sandbox: Sandbox) -> dict[str, dict[str, Any]]:
    """Return the ``cells``, ``devices`` and ``ratios`` of hosts, by name."""
    path = _get_state_file(sandbox)
    return json.loads(path.read_text()) if path.exists() else {}


def store_reports(sandbox: Sandbox, hosts: Iterable[Host]) -> set[str]:
    """Write the state file; return the names of the hosts that changed."""
    old_reports = load_reports(sandbox)
    text = json.dumps(
        {
            host.name: _build_report(host.hardware)
            for host in hosts
            if host.hardware and _has_nodes_or_pools(host)
        }
    )
    path = _get_state_file(sandbox)
    temporary_path = path.with_suffix('.tmp')
    temporary_path.write_text(text)
    temporary_path.replace(path)
    new_reports = json.loads(text)
    return {
        name
        for name in old_reports | new_reports
        if old_reports.get(name) != new_reports.get(name)
    }


def _get_state_file(sandbox: Sandbox) -> Path:
    return sandbox.get_state_directory('nova') / 'hardware.json'


def _has_nodes_or_pools(host: Host) -> bool:
    return bool(
        host.hardware and (host.hardware.nodes or host.hardware.pci_pools)
    )


def _iter_pools(cloud: Cloud) -> Iterator[PciPool]:
    for host in cloud.hosts:
        yield from (host.hardware and host.hardware.pci_pools) or ()


def _build_report(hardware: Hardware) -> dict[str, Any]:
    cpu_ids = itertools.count()
    return {
        'cells': [_build_cell(node, cpu_ids) for node in hardware.nodes or ()],
        'devices': list(_iter_devices(hardware.pci_pools or ())),
        'ratios': [
            hardware.cpu_allocation_ratio,
            hardware.ram_allocation_ratio,
        ],
    }


def _build_cell(node: NumaNode, cpu_ids: Iterator[int]) -> dict[str, Any]:
    """Return the fields of a ``NUMACell``, with lists for its sets."""
    shared = list(itertools.islice(cpu_ids, node.shared_cpus))
    dedicated = list(itertools.islice(cpu_ids, node.dedicated_cpus))
    width = node.threads_per_core
    return {
        'id': node.id,
        'socket': node.socket,
        'memory': node.memory_mb,
        'memory_usage': node.used_memory_mb,
        'cpu_usage': node.used_shared_cpus,
        'cpuset': shared,
        'pcpuset': dedicated,
        'pinned_cpus': dedicated[: len(dedicated) - node.free_dedicated_cpus],
        'siblings': [
            cpus[start : start + width]
            for cpus in (shared, dedicated)
            for start in range(0, len(cpus), width)
        ],
        'mempages': [pool._asdict() for pool in node.pages],
    }


def _iter_devices(pools: Iterable[PciPool]) -> Iterator[dict[str, Any]]:
    """Yield the free devices. An address always has the same properties."""
    counts: collections.Counter[PciPool] = collections.Counter()
    for pool in pools:
        counts[pool._replace(total=0, used=0)] += pool.free
    for pool, count in counts.items():
        if count > _MAX_POOL_SIZE:
            raise SandboxError(
                f'A NUMA node of a sandbox can have at most {_MAX_POOL_SIZE} '
                f'devices of {", ".join(sorted(pool.names))}, not {count}.'
            )
        ids, device_type = _get_device_ids(pool), _get_device_type(pool)[0]
        domain = ids['product_id']
        bus = 0xFF if pool.node_id is None else pool.node_id
        is_vf = device_type == _DEVICE_TYPES[PHYSNET_PREFIX]
        for index in range(count):
            yield ids | {
                'address': f'{domain}:{bus:02x}:{index // 8:02x}.{index % 8}',
                'parent_addr': f'{domain}:fe:00.0' if is_vf else None,
                'dev_type': device_type,
                'numa_node': pool.node_id,
                'label': 'sandbox',
            }


def _get_device_ids(pool: PciPool) -> dict[str, Any]:
    checksum = f'{zlib.crc32(" ".join(sorted(pool.names)).encode()):08x}'
    return {'vendor_id': checksum[:4], 'product_id': checksum[4:]}


def _get_device_type(pool: PciPool) -> tuple[str, str | None]:
    """Return Nova's type of the devices, and their physical network."""
    for name in sorted(pool.names):
        for prefix, device_type in _DEVICE_TYPES.items():
            if name.startswith(prefix):
                return device_type, name.removeprefix(prefix)
    return 'type-PCI', None
