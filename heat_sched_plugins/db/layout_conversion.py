"""Convert the layouts that a scheduler reports to the model's types."""

from collections.abc import Iterator, Mapping
from typing import Any

from heat_sched_plugins.db.layout_requests import FitOptions, NodeLayout
from heat_sched_plugins.model.numa import (
    PHYSNET_PF_PREFIX,
    PHYSNET_PREFIX,
    Hardware,
    NumaNode,
    PagePool,
    PciPolicy,
    PciPool,
)

#: The keys of an alias that Placement evaluates, and that no pool has.
_PLACEMENT_KEYS = ('resource_class', 'traits')


def get_pci_aliases(options: FitOptions) -> dict[str, PciPolicy]:
    """Return the NUMA policy of each alias whose pools can be identified."""
    return {
        name: PciPolicy(policy)
        for name, (policy, specs) in options['aliases'].items()
        if all('product_id' in s or 'resource_class' not in s for s in specs)
    }


def build_hardware(layout: NodeLayout, options: FitOptions) -> Hardware:
    """Return the state of one host."""
    nodes = tuple(map(_build_node, layout['cells']))
    # A pool without names still affects the order in which nodes are tried.
    pools = (
        PciPool(
            frozenset(_iter_device_names(pool, options)),
            pool['count'] + pool.get('used', 0),
            pool.get('used', 0),
            pool.get('numa_node'),
        )
        for pool in layout['pools']
    )
    return Hardware(
        # Only the filter rejects a guest on a host without a topology.
        nodes if nodes or options['has_numa_filter'] else None,
        tuple(pools),
        layout['cpu_allocation_ratio'],
        layout['ram_allocation_ratio'],
        options['packs_nodes'],
        has_network_affinity=any(
            metadata.get('physnets') or metadata.get('tunneled')
            for cell in layout['cells']
            if (metadata := cell.get('network_metadata'))
        ),
    )


def _build_node(cell: Mapping[str, Any]) -> NumaNode:
    shared, dedicated = set(cell['cpuset']), set(cell.get('pcpuset', ()))
    free = dedicated.difference(cell['pinned_cpus'])
    cores = cell['siblings'] or [[cpu] for cpu in sorted(dedicated)]
    pages = (
        PagePool(p['size_kb'], p['total'], p['used'], p.get('reserved', 0))
        for p in cell['mempages']
    )
    return NumaNode(
        id=cell['id'],
        memory_mb=cell['memory'],
        used_memory_mb=cell['memory_usage'],
        shared_cpus=len(shared),
        used_shared_cpus=cell['cpu_usage'],
        dedicated_cpus=len(dedicated),
        free_threads=tuple(
            count for core in cores if (count := len(free.intersection(core)))
        ),
        threads_per_core=max(map(len, cores), default=1),
        pages=tuple(sorted(pages)),
        socket=cell.get('socket'),
        has_one_cpu_set=bool(shared) and shared == dedicated,
    )


def _iter_device_names(
    pool: Mapping[str, Any], options: FitOptions
) -> Iterator[str]:
    """Yield the names of the requests that Nova lets use ``pool``."""
    if str(pool.get('remote_managed')).lower() == 'true':
        return
    device_type = pool.get('dev_type')
    # Nova uses these only for a request that names their type.
    requires_type = device_type in ('type-PF', 'vdpa')
    for name, (_policy, specs) in options['aliases'].items():
        if any(_matches_spec(pool, spec) for spec in specs) and (
            not requires_type
            or any(spec.get('dev_type') == device_type for spec in specs)
        ):
            yield name
    # A port's request names this tag, which a type-PCI pool lacks.
    if 'remote_managed' in pool and (physnet := pool.get('physical_network')):
        if device_type == 'type-PF':
            yield PHYSNET_PF_PREFIX + physnet
        elif not requires_type:
            yield PHYSNET_PREFIX + physnet


def _matches_spec(pool: Mapping[str, Any], spec: Mapping[str, str]) -> bool:
    return all(
        str(pool.get(key)).lower() == str(value).lower()
        for key, value in spec.items()
        if key not in _PLACEMENT_KEYS
    )
