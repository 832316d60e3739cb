"""The adapter that publishes Nova's compute nodes.

``tests/unit/filters/test_nova_compatibility.py`` lists each API that is used.
"""

import json
from collections.abc import Mapping
from typing import Any

from nova import context as nova_context
from nova import objects
from nova.db.main import api as nova_db_api

from heat_sched_plugins.db import published_nodes
from heat_sched_plugins.model.compute_node import ComputeNode

#: The stats that change with a node's usage. Some contain project IDs.
_USAGE_STAT_PREFIXES = (
    'failed_builds',
    'io_workload',
    'num_instances',
    'num_os_type_',
    'num_proj_',
    'num_task_',
    'num_vm_',
    'uptime',
)


def publish_nodes() -> None:
    """Store the nodes of all cells that respond in the heat-sched database."""
    context = nova_context.get_admin_context()
    mappings = objects.HostMappingList.get_all(context)
    mapped_hosts = {mapping.host for mapping in mappings}
    cells = {
        mapping.cell_mapping.uuid: mapping.cell_mapping for mapping in mappings
    }
    rows_by_cell = nova_context.scatter_gather_cells(
        context,
        list(cells.values()),
        nova_context.CELL_TIMEOUT,
        nova_db_api.compute_node_get_all,
    )
    nodes, is_complete = {}, True
    for cell_uuid, rows in rows_by_cell.items():
        if nova_context.is_cell_failure_sentinel(rows):
            is_complete = False
            continue
        for row in rows:
            if row['host'] in mapped_hosts:
                nodes[row['uuid']] = build_node(row, cells[cell_uuid].name)
    published_nodes.publish_nodes(nodes, is_complete)


def build_node(row: Mapping[str, Any], cell_name: str | None) -> ComputeNode:
    """Convert a row of a cell's ``compute_nodes`` table."""
    stats = {
        name: value
        for name, value in json.loads(row['stats'] or '{}').items()
        if not name.startswith(_USAGE_STAT_PREFIXES)
    }
    # As in ComputeCapabilitiesFilter, an attribute overrides a stat.
    attributes = {
        'cpu_info': json.loads(row['cpu_info'] or '{}'),
        'host_ip': row['host_ip'],
        'hypervisor_type': row['hypervisor_type'],
        'hypervisor_version': row['hypervisor_version'],
        'supported_instances': json.loads(row['supported_instances'] or '[]'),
    }
    return ComputeNode(
        row['host'],
        stats | attributes,
        has_stats=True,
        cell=cell_name,
        totals={
            'VCPU': row['vcpus'],
            'MEMORY_MB': row['memory_mb'],
            'DISK_GB': row['local_gb'],
        },
    )
