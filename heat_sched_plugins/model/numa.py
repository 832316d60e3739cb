"""The NUMA nodes and PCI devices of a host, and what a guest needs of them."""

import enum
import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

#: The size in KiB of the pages that are not huge pages, on x86.
SMALL_PAGE_KB = 4

#: The most NUMA nodes that a host can have.
MAX_NUMA_NODES = 64

#: Followed by a physical network, the device name of its virtual functions.
PHYSNET_PREFIX = 'physnet:'
#: Followed by a physical network, the device name of its physical functions.
PHYSNET_PF_PREFIX = 'physnet-pf:'


class PagePool(NamedTuple):
    """The memory pages of one size on a NUMA node."""

    size_kb: int
    total: int
    used: int = 0
    reserved: int = 0

    @property
    def free_kb(self) -> int:
        return (self.total - self.used - self.reserved) * self.size_kb


class NumaNode(NamedTuple):
    """One NUMA node of a host: Nova's ``NUMACell``, with counts for sets."""

    id: int
    memory_mb: int
    used_memory_mb: int = 0
    #: The size of ``cpuset``.
    shared_cpus: int = 0
    #: The unpinned vCPUs of the guests: ``cpu_usage``.
    used_shared_cpus: int = 0
    #: The size of ``pcpuset``.
    dedicated_cpus: int = 0
    #: The number of unpinned dedicated CPUs of each core that has any, in the
    #: order of ``siblings``. See ``build_free_threads``.
    free_threads: tuple[int, ...] = ()
    #: The size of the largest set in ``siblings``.
    threads_per_core: int = 1
    #: By ascending size, small pages included. Empty if none are reported.
    pages: tuple[PagePool, ...] = ()
    socket: int | None = None
    #: Whether ``cpuset`` equals ``pcpuset``, as with ``vcpu_pin_set``.
    has_one_cpu_set: bool = False

    @property
    def free_dedicated_cpus(self) -> int:
        return sum(self.free_threads)

    @property
    def free_memory_mb(self) -> int:
        """The unused memory, which is negative if it is overcommitted."""
        return self.memory_mb - self.used_memory_mb

    def get_page_pools(self, page_size: int | str) -> tuple[PagePool, ...]:
        """Return the pools that a ``Guest.page_size`` allows."""
        if isinstance(page_size, int):
            return tuple(p for p in self.pages if p.size_kb == page_size)
        if page_size == 'any':
            return self.pages
        return self.pages[:1] if page_size == 'small' else self.pages[1:]


def build_free_threads(
    free_cpu_count: int, threads_per_core: int = 1
) -> tuple[int, ...]:
    """Return ``free_threads`` for a node whose cores were filled in order."""
    core_count, remainder = divmod(free_cpu_count, threads_per_core)
    return (remainder,) * bool(remainder) + (threads_per_core,) * core_count


@functools.lru_cache(4096)
def _clear_node_usage(node: NumaNode) -> NumaNode:
    return node._replace(
        used_memory_mb=0,
        used_shared_cpus=0,
        free_threads=build_free_threads(
            node.dedicated_cpus, node.threads_per_core
        ),
        pages=tuple(pool._replace(used=0) for pool in node.pages),
    )


class PciPool(NamedTuple):
    """Interchangeable PCI devices of a host."""

    #: Each ``PciRequest.name`` that these devices satisfy.
    names: frozenset[str]
    total: int
    used: int = 0
    #: The id of the NUMA node, or None if the devices report none.
    node_id: int | None = None

    @property
    def free(self) -> int:
        return self.total - self.used


@dataclass(frozen=True, slots=True)
class Hardware:
    """The state on which Nova's NUMA and PCI claims on a host depend."""

    #: None if unknown. Empty if the host reports no NUMA topology, so that it
    #: accepts no guest that has one.
    nodes: tuple[NumaNode, ...] | None = None
    #: In Nova's order. None if unknown, and empty if the host has no device.
    pci_pools: tuple[PciPool, ...] | None = None
    cpu_allocation_ratio: float = 1.0
    ram_allocation_ratio: float = 1.0
    #: Nova's ``[compute] packing_host_numa_cells_allocation_strategy``.
    packs_nodes: bool = False
    #: False if the usage is a lower bound, because servers are to be deleted.
    has_exact_usage: bool = True
    #: Whether Nova keeps a guest on the nodes that serve its networks.
    has_network_affinity: bool = False

    def clear_usage(self) -> 'Hardware':
        """Return the state of the same host with no guest."""
        nodes = self.nodes and tuple(map(_clear_node_usage, self.nodes))
        pci_pools = self.pci_pools and tuple(
            pool._replace(used=0) for pool in self.pci_pools
        )
        return replace(self, nodes=nodes, pci_pools=pci_pools)


class PciPolicy(enum.StrEnum):
    """Nova's policies for the NUMA affinity of a guest's PCI devices."""

    REQUIRED = 'required'
    LEGACY = 'legacy'
    PREFERRED = 'preferred'
    SOCKET = 'socket'


class PciRequest(NamedTuple):
    """A number of PCI devices that a server needs."""

    #: A PCI alias, or a physical network after one of the prefixes above.
    name: str
    device_count: int = 1
    #: None for the policy of the flavor or image, then that of the alias.
    policy: PciPolicy | None = None


class GuestNode(NamedTuple):
    """One NUMA node of a guest: Nova's ``InstanceNUMACell``."""

    memory_mb: int
    shared_cpus: int = 0
    dedicated_cpus: int = 0


class Guest(NamedTuple):
    """What one server needs of a host's ``Hardware``."""

    #: Empty if the server has no NUMA topology.
    nodes: tuple[GuestNode, ...] = ()
    #: ``shared``, ``dedicated`` or ``mixed``.
    cpu_policy: str = 'shared'
    #: ``prefer``, ``require`` or ``isolate``.
    thread_policy: str = 'prefer'
    #: A size in KiB, ``small``, ``large``, ``any``, or None.
    page_size: int | str | None = None
    #: Whether the emulator threads take a dedicated CPU of the first node.
    isolates_emulator: bool = False
    pci_requests: tuple[PciRequest, ...] = ()
