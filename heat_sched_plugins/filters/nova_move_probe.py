"""The adapter that runs Nova's filters for moves that are only planned.

``tests/unit/filters/test_nova_compatibility.py`` lists each API that is used.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import nova.conf
import sqlalchemy as sa
from nova import context as nova_context
from nova import exception, objects
from nova.db.main.models import ComputeNode, Instance
from nova.scheduler import host_manager

from heat_sched_plugins.db.layout_requests import HYPERVISOR_CHECK
from heat_sched_plugins.filters import nova_db

#: Their result changes with the earlier moves of a plan.
_SKIPPED_FILTERS = (
    'AggregateIoOpsFilter',
    'AggregateNumInstancesFilter',
    'IoOpsFilter',
    'NUMATopologyFilter',
    'NumInstancesFilter',
    'PciPassthroughFilter',
    'PlacementTicketFilter',
    'ServerGroupAffinityFilter',
    'ServerGroupAntiAffinityFilter',
)


class _ProbeHostManager(host_manager.HostManager):
    """A manager with its own filters, that reads only the probed hosts."""

    def _load_filters(self) -> list[str]:
        names = super()._load_filters()
        return [name for name in names if name not in _SKIPPED_FILTERS]

    def _init_instance_info(self, computes_by_cell: object = None) -> None:
        """Do not cache the servers of every host."""


def find_rejections(
    destinations: Mapping[str, Sequence[str]],
) -> dict[str, dict[str, str]]:
    """Return the first filter that rejects each move. Nothing is claimed.

    :param destinations: by server UUID, the UUIDs of compute nodes.
    :returns: by server UUID and node UUID, the class name of the filter,
        "cell boundary" or ``HYPERVISOR_CHECK``.
    """
    context = nova_context.get_admin_context()
    manager = _ProbeHostManager()
    node_uuids = sorted(set[str]().union(*destinations.values()))
    states = {
        state.uuid: state
        for state in manager.get_host_states_by_uuids(
            context, node_uuids, None
        )
    }
    hypervisors = _read_hypervisors(destinations)
    rejections = {}
    for server_uuid, uuids in destinations.items():
        try:
            spec = objects.RequestSpec.get_by_instance_uuid(
                context, server_uuid
            )
            cell = objects.InstanceMapping.get_by_instance_uuid(
                context, server_uuid
            ).cell_mapping
        except exception.NotFound:
            continue
        spec.reset_forced_destinations()
        hosts = [states[uuid] for uuid in uuids if uuid in states]
        source = hypervisors.get(server_uuid)
        rejections[server_uuid] = {
            **{
                host.uuid: HYPERVISOR_CHECK
                for host in hosts
                if source and not _is_compatible(host, *source)
            },
            **_run_filters(manager, spec, hosts),
            **{
                host.uuid: 'cell boundary'
                for host in hosts
                if cell and host.cell_uuid != cell.uuid
            },
        }
    return rejections


def _read_hypervisors(
    server_uuids: Collection[str],
) -> dict[str, tuple[str, int]]:
    """Return the type and the version of each server's hypervisor."""
    query = sa.select(
        Instance.uuid,
        ComputeNode.hypervisor_type,
        ComputeNode.hypervisor_version,
    ).where(
        Instance.uuid.in_(list(server_uuids)),
        Instance.deleted == 0,
        ComputeNode.deleted == 0,
        ComputeNode.host == Instance.host,
        ComputeNode.hypervisor_hostname == Instance.node,
    )
    return {
        uuid: (hypervisor_type, version)
        for uuid, hypervisor_type, version in nova_db.query_cells(query).rows
    }


def _is_compatible(host: Any, source_type: str, source_version: int) -> bool:
    """Return whether nova-conductor allows a live migration to ``host``."""
    return host.hypervisor_type == source_type and bool(
        host.hypervisor_version >= source_version
        or nova.conf.CONF.workarounds.skip_hypervisor_version_check_on_lm
    )


def _run_filters(manager: Any, spec: Any, hosts: list[Any]) -> dict[str, str]:
    for host in hosts:
        # A filter may reject a host that has no allocation candidate.
        host.allocation_candidates = [{'allocations': {}, 'mappings': {}}]
    rejections: dict[str, str] = {}
    for host_filter in manager.enabled_filters:
        passed = list(host_filter.filter_all(hosts, spec) or ())
        rejections |= dict.fromkeys(
            {host.uuid for host in hosts} - {host.uuid for host in passed},
            type(host_filter).__name__,
        )
        hosts = passed
    return rejections
