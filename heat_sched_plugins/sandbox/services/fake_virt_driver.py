"""The simulated hypervisor: Nova's fake driver, sized by Placement.

A host's inventory is whatever was last written to Placement, so that API calls
alone can resize a host. Enabling the host triggers Nova's resource audit,
which updates the values that the weighers read, and its NUMA nodes and PCI
devices.
"""

import collections
import io
import json
import uuid
from collections.abc import Callable
from typing import Any, ClassVar

import nova.conf
from nova import context, objects
from nova.compute import power_state
from nova.image import glance
from nova.virt import fake, node

from heat_sched_plugins.model.cloud import Host
from heat_sched_plugins.sandbox import hardware
from heat_sched_plugins.sandbox.services import faults
from heat_sched_plugins.sandbox.state import LOOPBACK, Sandbox

#: The cloud file's nodes, by the name of their compute service's host.
NODES: dict[str | None, list[Host]] = collections.defaultdict(list)

_FIELDS = {'VCPU': 'vcpus', 'MEMORY_MB': 'memory_mb', 'DISK_GB': 'local_gb'}
_CPU_SET_FIELDS = ('cpuset', 'pcpuset', 'pinned_cpus')
_CAPABILITY_FIELDS: dict[str, Callable[[Any], object]] = {
    'cpu_info': json.dumps,
    'hypervisor_type': str,
    'hypervisor_version': int,
    'supported_instances': list,
}


class FakeVirtDriver(fake.FakeDriver):
    """The driver of one compute service and its ``NODES``."""

    capabilities = fake.FakeDriver.capabilities | {
        'supports_migrate_to_same_host': True,
        'supports_image_type_qcow2': True,
    }

    sandbox: ClassVar[Sandbox]

    def init_host(self, host: str) -> None:
        self._host = host
        self._nodes_by_name = {spec.name: spec for spec in NODES[host]}
        self._set_nodes(list(self._nodes_by_name))
        # Node UUIDs must survive a restart, and differ between sandboxes.
        namespace = uuid.UUID(node.read_local_node_uuid())
        self._node_uuids = {
            name: str(uuid.uuid5(namespace, name)) for name in self._nodes
        }
        self._totals = {
            spec.name: {
                name: inventory.physical_total
                for name, inventory in spec.inventory.items()
            }
            for spec in NODES[host]
        }
        self._read_totals_from_placement()
        self._reports = self._load_reports()
        # Guests survive a restart of nova-compute.
        admin_context = context.get_admin_context()
        for server in objects.InstanceList.get_by_host(admin_context, host):
            self.instances[server.uuid] = fake.FakeInstance(
                server.name,
                server.power_state or power_state.RUNNING,
                server.uuid,
            )

    def set_host_enabled(self, enabled: bool) -> Any:
        if self._reload_hardware() or enabled:
            self._read_totals_from_placement()
            self.virtapi.reportclient.clear_provider_cache()
            self.virtapi._compute.update_available_resource(
                context.get_admin_context()
            )
        return super().set_host_enabled(enabled)

    def _load_reports(self) -> dict[str, dict[str, Any]]:
        reports = hardware.load_reports(self.sandbox)
        return {name: reports.get(name, {}) for name in self._nodes}

    def _reload_hardware(self) -> bool:
        """Read the NUMA nodes and PCI devices; return whether they changed."""
        old_reports, self._reports = self._reports, self._load_reports()
        if self._reports == old_reports:
            return False
        # Nova reads the devices only at startup, and only those of one node.
        report = self._reports[self._nodes[0]]
        tracker = self.virtapi._compute.rt.pci_tracker
        tracker.stats.numa_topology = _build_numa_topology(report)
        tracker.update_devices_from_hypervisor_resources(
            json.dumps(report.get('devices', []))
        )
        return True

    def _read_totals_from_placement(self) -> None:
        for name, provider in self._node_uuids.items():
            response = self.virtapi.reportclient.get(
                f'/resource_providers/{provider}/inventories'
            )
            if response and (inventories := response.json()['inventories']):
                self._totals[name] = {
                    resource_class: inventory['total']
                    for resource_class, inventory in inventories.items()
                }

    def get_nodenames_by_uuid(self, refresh: bool = False) -> dict[str, str]:
        return {provider: name for name, provider in self._node_uuids.items()}

    def get_available_resource(self, nodename: str) -> Any:
        totals = self._totals[nodename]
        # The NUMA fit uses the compute node's ratios, not Placement's.
        tracker = self.virtapi._compute.rt
        tracker.cpu_allocation_ratio, tracker.ram_allocation_ratio = (
            self._reports[nodename].get('ratios') or _get_default_ratios()
        )
        return super().get_available_resource(nodename) | {
            **_convert_capabilities(self._nodes_by_name[nodename]),
            **_convert_hardware(self._reports[nodename]),
            'uuid': self._node_uuids[nodename],
            # The fake driver's 0 tells the scheduler that the disk is full.
            'disk_available_least': None,
            **{field: totals.get(name, 0) for name, field in _FIELDS.items()},
        }

    def update_provider_tree(
        self, provider_tree: Any, nodename: str, allocations: object = None
    ) -> None:
        # The scheduler considers no other provider.
        provider_tree.add_traits(nodename, 'OWNER_NOVA')

    def spawn(
        self, context: Any, instance: Any, *args: Any, **options: Any
    ) -> None:
        faults.raise_spawn_fault(self._host, instance)
        super().spawn(context, instance, *args, **options)

    def attach_interface(self, *args: Any) -> None:
        """Do nothing: the base class loses its interfaces in a move."""

    def detach_interface(self, *args: Any) -> None:
        """Do nothing: the base class fails for a server that has moved."""

    def get_host_ip_addr(self) -> str:
        return LOOPBACK

    def snapshot(
        self,
        context: Any,
        instance: Any,
        image_id: str,
        update_task_state: Any,
    ) -> None:
        # The fake driver uploads nothing, so the image would stay queued.
        super().snapshot(context, instance, image_id, update_task_state)
        formats = {'disk_format': 'raw', 'container_format': 'bare'}
        glance.API().update(
            context, image_id, formats, io.BytesIO(bytes(1024))
        )

    def live_migration(
        self, context: Any, instance: Any, *args: Any, **options: Any
    ) -> None:
        # The fake driver would leave the guest on the source as well.
        self.destroy(context, instance, None)
        super().live_migration(context, instance, *args, **options)


def _get_default_ratios() -> tuple[float, float]:
    conf = nova.conf.CONF
    return (
        conf.cpu_allocation_ratio or conf.initial_cpu_allocation_ratio,
        conf.ram_allocation_ratio or conf.initial_ram_allocation_ratio,
    )


def _build_numa_topology(report: dict[str, Any]) -> Any:
    cells = [
        objects.NUMACell(
            **cell
            | {key: set(cell[key]) for key in _CPU_SET_FIELDS}
            | {
                'siblings': list(map(set, cell['siblings'])),
                'mempages': [
                    objects.NUMAPagesTopology(**pool)
                    for pool in cell['mempages']
                ],
                'network_metadata': objects.NetworkMetadata(
                    physnets=set(), tunneled=False
                ),
            }
        )
        for cell in report.get('cells', ())
    ]
    return objects.NUMATopology(cells=cells) if cells else None


def _convert_hardware(report: dict[str, Any]) -> dict[str, object]:
    """Convert an item of ``hardware.load_reports`` to resource fields."""
    topology = _build_numa_topology(report)
    return {
        'numa_topology': topology._to_json() if topology else None,
        'pci_passthrough_devices': json.dumps(report.get('devices', [])),
    }


def _convert_capabilities(host: Host) -> dict[str, object]:
    """Convert a cloud file's capabilities to a driver's resource fields."""
    stats = dict(host.capabilities)
    fields = {
        name: convert(stats.pop(name))
        for name, convert in _CAPABILITY_FIELDS.items()
        if name in stats
    }
    return {**fields, 'stats': stats}
