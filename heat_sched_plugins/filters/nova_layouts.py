"""The adapter for Nova's records of NUMA nodes and PCI pools.

``tests/unit/filters/test_nova_compatibility.py`` lists each API that is used.
"""

import copy
import json
from collections.abc import Collection
from typing import Any

import nova.conf
import sqlalchemy as sa
from nova import exception as nova_exception
from nova import objects
from nova.compute import task_states, vm_states
from nova.db.main.models import ComputeNode, Instance, PciDevice
from nova.pci import request as pci_request
from nova.virt import hardware
from oslo_log import log

from heat_sched_plugins.db.layout_requests import FitOptions, NodeLayout
from heat_sched_plugins.filters import nova_db

LOG = log.getLogger(__name__)

_OBJECT_DATA_KEY = 'nova_object.data'
_DEVICE_KEYS = ('vendor_id', 'product_id', 'dev_type')


def get_fit_options() -> FitOptions:
    """Return the scheduler's values of the options."""
    conf = nova.conf.CONF
    try:
        aliases = pci_request.get_alias_from_config()
    except nova_exception.PciInvalidAlias as error:
        LOG.warning('Ignoring [pci] alias: %s', error)
        aliases = {}
    return {
        'packs_nodes': (
            conf.compute.packing_host_numa_cells_allocation_strategy
        ),
        'aliases': aliases,
        'has_numa_filter': (
            'NUMATopologyFilter' in conf.filter_scheduler.enabled_filters
        ),
    }


def read_layouts(node_names: Collection[str] | None) -> dict[str, NodeLayout]:
    """Return the layouts in the reachable cells, by hypervisor name.

    :param node_names: None for all compute nodes.
    """
    query = sa.select(
        ComputeNode.hypervisor_hostname,
        ComputeNode.numa_topology,
        ComputeNode.pci_stats,
        ComputeNode.cpu_allocation_ratio,
        ComputeNode.ram_allocation_ratio,
    ).where(ComputeNode.deleted == 0)
    pool_columns = (
        ComputeNode.hypervisor_hostname,
        PciDevice.numa_node,
        *(getattr(PciDevice, key) for key in _DEVICE_KEYS),
    )
    # A pool counts only free devices, and disappears when it has none.
    usage_query = (
        sa.select(*pool_columns, sa.func.count().label('used'))
        .join(PciDevice, PciDevice.compute_node_id == ComputeNode.id)
        .where(
            ComputeNode.deleted == 0,
            PciDevice.deleted == 0,
            PciDevice.instance_uuid.is_not(None),
        )
        .group_by(*pool_columns)
    )
    if node_names is not None:
        is_requested = ComputeNode.hypervisor_hostname.in_(node_names)
        query = query.where(is_requested)
        usage_query = usage_query.where(is_requested)
    layouts = {
        name: parse_layout(*columns) for name, *columns in _query_cells(query)
    }
    for row in _query_cells(usage_query):
        pool = row._asdict()
        if layout := layouts.get(pool.pop('hypervisor_hostname')):
            _add_used_pool(layout['pools'], pool)
    return layouts


def read_claims(server_uuids: Collection[str]) -> dict[str, bool]:
    """Return the servers that have a host, and whether their claim is saved.

    A claim sets the instance's host before it saves the compute node, and the
    build advances the task state afterwards.
    """
    if not server_uuids:
        return {}
    query = sa.select(
        Instance.uuid, Instance.vm_state, Instance.task_state
    ).where(
        Instance.uuid.in_(server_uuids),
        Instance.deleted == 0,
        Instance.host.is_not(None),
    )
    return {
        uuid: vm_state != vm_states.BUILDING
        or task_state not in (None, task_states.SCHEDULING)
        for uuid, vm_state, task_state in _query_cells(query)
    }


def parse_layout(
    numa_topology: str | None,
    pci_stats: str | None,
    cpu_allocation_ratio: float | None,
    ram_allocation_ratio: float | None,
) -> NodeLayout:
    """Convert the columns of a row of ``compute_nodes``."""
    pools = _parse_object(pci_stats).get('objects', [])
    return {
        'cells': _parse_object(numa_topology).get('cells', []),
        'pools': [(pool.pop('tags', None) or {}) | pool for pool in pools],
        'cpu_allocation_ratio': cpu_allocation_ratio or 1.0,
        'ram_allocation_ratio': ram_allocation_ratio or 1.0,
    }


def has_layout_requests(spec: Any) -> bool:
    """Return whether a ``RequestSpec`` uses NUMA nodes or PCI devices."""
    return bool(
        ('numa_topology' in spec and spec.numa_topology)
        or _get_pci_requests(spec)
    )


def predict_layouts(host: Any, spec: Any) -> tuple[NodeLayout, NodeLayout]:
    """Return a ``HostState``'s layout before and after the claim of ``spec``.

    Neither argument is modified. If the claim would fail, the two are equal.
    """
    topology, pci_stats = host.numa_topology, host.pci_stats
    before = _build_layout(host, topology, pci_stats)
    pci_requests = _get_pci_requests(spec)
    cells = None
    if topology and spec.numa_topology:
        guest = hardware.numa_fit_instance_to_host(
            topology,
            spec.numa_topology.obj_clone(),
            provider_mapping=None,
            limits=objects.NUMATopologyLimits(
                cpu_allocation_ratio=host.cpu_allocation_ratio,
                ram_allocation_ratio=host.ram_allocation_ratio,
            ),
            pci_requests=pci_requests,
            pci_stats=pci_stats,
        )
        if not guest:
            return before, before
        cells = guest.cells
        topology = hardware.numa_usage_from_instance_numa(
            topology.obj_clone(), guest
        )
    if pci_requests and pci_stats:
        pci_stats = copy.deepcopy(pci_stats)
        try:
            pci_stats.apply_requests(pci_requests, None, cells)
        except nova_exception.PciDeviceRequestFailed:
            return before, before
    return before, _build_layout(host, topology, pci_stats)


def _query_cells(query: sa.Executable) -> list[sa.Row[Any]]:
    return nova_db.query_cells(query).rows


def _add_used_pool(pools: list[dict[str, Any]], used: dict[str, Any]) -> None:
    """Append used devices, with the tags of free ones of the same model."""
    similar_pools = (
        pool
        for pool in pools
        if all(pool.get(key) == used[key] for key in _DEVICE_KEYS)
    )
    pools.append(next(similar_pools, {}) | used | {'count': 0})


def _get_pci_requests(spec: Any) -> list[Any]:
    has_requests = 'pci_requests' in spec and spec.pci_requests
    return list(spec.pci_requests.requests) if has_requests else []


def _build_layout(host: Any, topology: Any, pci_stats: Any) -> NodeLayout:
    layout = parse_layout(
        json.dumps(topology.obj_to_primitive()) if topology else None,
        None,
        host.cpu_allocation_ratio,
        host.ram_allocation_ratio,
    )
    layout['pools'] = list(pci_stats or ())
    return layout


def _parse_object(text: str | None) -> dict[str, Any]:
    """Parse a serialized versioned object as nested dicts of its fields."""
    fields = json.loads(
        text or 'null',
        object_hook=lambda value: value.get(_OBJECT_DATA_KEY, value),
    )
    return fields if isinstance(fields, dict) else {}
