"""Hosts whose NUMA state Nova's own code keeps, for pinned guests."""

import functools
import warnings
from typing import NamedTuple

from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.numa import (
    SMALL_PAGE_KB,
    Hardware,
    NumaNode,
    PagePool,
    build_free_threads,
)


class NodeState(NamedTuple):
    """Without SMT, these counts are all that Nova's fit depends on."""

    cpus: int
    memory_mb: int
    used_cpus: int = 0
    used_memory_mb: int = 0


HostState = tuple[NodeState, ...]


class NovaClaims:
    """The state of each host, by name."""

    def __init__(self, states: dict[str, HostState]) -> None:
        self.states = dict(states)

    def try_claim(self, host_name: str, flavor: Flavor) -> bool:
        """Add a guest to the host, if Nova's fit accepts it."""
        state = _fit_with_nova(
            self.states[host_name],
            flavor.vcpus,
            flavor.ram,
            tuple(flavor.extra_specs.items()),
        )
        if state:
            self.states[host_name] = state
        return state is not None


def build_hardware(state: HostState) -> Hardware:
    """Return the planner's view of a host."""
    return Hardware(
        tuple(
            NumaNode(
                node_id,
                node.memory_mb,
                node.used_memory_mb,
                dedicated_cpus=node.cpus,
                free_threads=build_free_threads(node.cpus - node.used_cpus),
                pages=(PagePool(SMALL_PAGE_KB, *_count_pages(node)),),
            )
            for node_id, node in enumerate(state)
        ),
        pci_pools=(),
    )


def _count_pages(node: NodeState) -> tuple[int, int]:
    pages_per_mb = 1024 // SMALL_PAGE_KB
    return node.memory_mb * pages_per_mb, node.used_memory_mb * pages_per_mb


@functools.cache
def _import_nova():
    # Nova's dependencies warn at length when they are imported.
    with warnings.catch_warnings(record=True):
        from nova import conf, objects

        objects.register_all()
        from nova.virt import hardware
    conf.CONF([], default_config_files=[])
    return objects, hardware


@functools.cache
def _fit_with_nova(
    state: HostState,
    vcpus: int,
    memory_mb: int,
    extra_specs: tuple[tuple[str, str], ...],
) -> HostState | None:
    objects, hardware = _import_nova()
    flavor = objects.Flavor(
        vcpus=vcpus, memory_mb=memory_mb, extra_specs=dict(extra_specs)
    )
    topology = objects.NUMATopology(
        cells=[_build_cell(*item) for item in enumerate(state)]
    )
    guest = hardware.numa_fit_instance_to_host(
        topology,
        hardware.numa_get_constraints(flavor, objects.ImageMeta.from_dict({})),
        provider_mapping=None,
    )
    if guest is None:
        return None
    topology = hardware.numa_usage_from_instance_numa(topology, guest)
    return tuple(
        NodeState(
            len(cell.pcpuset),
            cell.memory,
            len(cell.pinned_cpus),
            cell.memory_usage,
        )
        for cell in topology.cells
    )


def _build_cell(cell_id: int, node: NodeState):
    objects, _ = _import_nova()
    cpus = range(cell_id * 1000, cell_id * 1000 + node.cpus)
    total, used = _count_pages(node)
    return objects.NUMACell(
        id=cell_id,
        cpuset=set(),
        pcpuset=set(cpus),
        pinned_cpus=set(cpus[: node.used_cpus]),
        siblings=[{cpu} for cpu in cpus],
        memory=node.memory_mb,
        memory_usage=node.used_memory_mb,
        cpu_usage=0,
        socket=cell_id,
        mempages=[
            objects.NUMAPagesTopology(
                size_kb=SMALL_PAGE_KB, total=total, used=used, reserved=0
            )
        ],
    )
