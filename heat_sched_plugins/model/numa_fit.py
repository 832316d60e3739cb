"""Nova's choice of NUMA nodes and PCI devices for one guest on one host.

This reimplements ``nova.virt.hardware.numa_fit_instance_to_host`` and the
usage that a claim adds. ``test_nova_parity.py`` compares the two.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from heat_sched_plugins.model.numa import (
    Guest,
    GuestNode,
    Hardware,
    NumaNode,
    PciPolicy,
    PciPool,
    PciRequest,
)

#: The most permutations of host nodes that are tried for one guest. It covers
#: every guest on a host of 8 nodes.
MAX_PERMUTATIONS = 50_000


class Fit(NamedTuple):
    """The result of a successful claim."""

    #: The state of the host with the guest on it.
    hardware: Hardware
    #: The id of the host node of each guest node. Empty if they are unknown.
    node_ids: tuple[int, ...]


def fit_guest(hardware: Hardware, guest: Guest) -> Fit | None:
    """Return what Nova's claim does, or None if it fails.

    The part of ``hardware`` that is unknown accepts every guest.
    """
    if not guest.nodes or hardware.nodes is None:
        claimed = _claim_devices(hardware, guest.pci_requests, ())
        return Fit(claimed, ()) if claimed else None
    claims = [
        _NodeClaim(guest_node, index, guest.page_size)
        for index, guest_node in enumerate(guest.nodes)
    ]
    # Nova caches by the guest node's id, which each fit overwrites. That can
    # change the result for a guest with several nodes, so it is reproduced.
    verdicts: dict[tuple[int, int], bool] = {}
    permutations = itertools.permutations(
        _sort_nodes(hardware, hardware.nodes, guest), len(claims)
    )
    for nodes in itertools.islice(permutations, MAX_PERMUTATIONS):
        for node, claim in zip(nodes, claims, strict=True):
            key = (node.id, claim.node_id)
            if key not in verdicts:
                verdicts[key] = claim.try_node(
                    hardware, node, guest, is_first=claim is claims[0]
                )
            if not verdicts[key]:
                break
            claim.node_id = node.id
        else:
            node_ids = tuple(node.id for node in nodes)
            if claimed := _claim_devices(
                hardware, guest.pci_requests, node_ids
            ):
                return _apply_claims(claimed, claims)
    return None


def _select_pci_pools(
    hardware: Hardware,
    pools: Sequence[PciPool],
    request: PciRequest,
    node_ids: Collection[int],
) -> list[int]:
    """Return the indexes of the pools that a request draws from, in order.

    :param node_ids: the host nodes of the guest; empty if it has no topology.
    """
    indexes = [i for i, pool in enumerate(pools) if request.name in pool.names]
    if not node_ids:
        return indexes

    def filter_pools(allowed_ids: Collection[int | None]) -> list[int]:
        return [i for i in indexes if pools[i].node_id in allowed_ids]

    def is_sufficient(selected: list[int]) -> bool:
        return sum(pools[i].free for i in selected) >= request.device_count

    local = filter_pools(node_ids)
    if request.policy is PciPolicy.REQUIRED or is_sufficient(local):
        return local
    if request.policy is PciPolicy.SOCKET:
        sockets = {node.id: node.socket for node in hardware.nodes or ()}
        if None in sockets.values():
            return []
        used_sockets = {sockets[node_id] for node_id in node_ids}
        return filter_pools([i for i in sockets if sockets[i] in used_sockets])
    nearby = filter_pools([*node_ids, None])
    if request.policy is not PciPolicy.PREFERRED or is_sufficient(nearby):
        return nearby
    return nearby + [i for i in indexes if i not in nearby]


@dataclass(slots=True)
class _NodeClaim:
    """The fields of an ``InstanceNUMACell`` that Nova's fit changes."""

    guest_node: GuestNode
    node_id: int
    page_size: int | str | None
    #: The last node on which CPUs were pinned, as it would then be.
    pinned_node: NumaNode | None = None

    def try_node(
        self, hardware: Hardware, node: NumaNode, guest: Guest, is_first: bool
    ) -> bool:
        """Return whether the guest node fits the host node."""
        memory_mb, shared_cpus, dedicated_cpus = self.guest_node
        is_pinned = guest.cpu_policy != 'shared'
        if not self._try_memory(node, is_pinned):
            return False
        if shared_cpus > node.shared_cpus:
            return False
        if is_pinned:
            free_threads = _pin_cpus(
                node,
                dedicated_cpus,
                guest.thread_policy,
                guest.isolates_emulator and is_first,
            )
            if free_threads is None:
                return False
            self.node_id = node.id
            if dedicated_cpus:
                self.pinned_node = node._replace(free_threads=free_threads)
        return guest.cpu_policy == 'dedicated' or (
            node.used_shared_cpus + shared_cpus
            <= node.shared_cpus * hardware.cpu_allocation_ratio
            and node.used_memory_mb + memory_mb
            <= node.memory_mb * hardware.ram_allocation_ratio
        )

    def _try_memory(self, node: NumaNode, is_pinned: bool) -> bool:
        memory_mb = self.guest_node.memory_mb
        memory_kb = memory_mb * 1024
        if self.page_size is None:
            if not node.pages:
                return memory_mb <= (
                    node.free_memory_mb if is_pinned else node.memory_mb
                )
            pool = node.pages[0]
            limit_kb = pool.free_kb if is_pinned else pool.total * pool.size_kb
            return memory_kb <= limit_kb and not memory_kb % pool.size_kb
        for pool in reversed(node.get_page_pools(self.page_size)):
            if memory_kb <= pool.free_kb and not memory_kb % pool.size_kb:
                # Nova keeps this size even if it then rejects the node.
                self.page_size = pool.size_kb
                return True
        return False


def _sort_nodes(
    hardware: Hardware, nodes: Sequence[NumaNode], guest: Guest
) -> Sequence[NumaNode]:
    if len(nodes) <= len(guest.nodes):
        return nodes
    device_counts: Counter[int | None] = Counter()
    for pool in hardware.pci_pools or ():
        device_counts[pool.node_id] += pool.free
    device_sign = -1 if guest.pci_requests else 1
    sign = 1 if hardware.packs_nodes else -1
    is_shared = guest.cpu_policy == 'shared'
    return sorted(
        nodes,
        key=lambda node: (
            device_sign * device_counts[node.id],
            sign
            * (
                -node.used_shared_cpus
                if is_shared
                else node.free_dedicated_cpus
            ),
            sign * node.free_memory_mb,
        ),
    )


def _pin_cpus(
    node: NumaNode, cpu_count: int, thread_policy: str, pins_emulator: bool
) -> tuple[int, ...] | None:
    """Return ``free_threads`` after pinning, or None if it is impossible."""
    free = list(node.free_threads)
    if cpu_count + pins_emulator > sum(free):
        return None
    if not cpu_count and (pins_emulator or thread_policy == 'isolate'):
        return None
    if thread_policy == 'isolate' and node.threads_per_core > 1:
        cores = [i for i, n in enumerate(free) if n == node.threads_per_core]
        if not node.has_one_cpu_set or len(cores) < cpu_count:
            return None
        pinned_cores = set(cores[:cpu_count])
        free = [n for i, n in enumerate(free) if i not in pinned_cores]
        if pins_emulator:
            if not free:
                return None
            # It takes all of the first core, even if some of that is pinned.
            free[0] -= node.threads_per_core
        return tuple(filter(None, free))
    min_threads = 2 if thread_policy == 'require' else 1
    for threads in range(max(free, default=0), min_threads - 1, -1):
        if threads * sum(n >= threads for n in free) >= cpu_count:
            _take_threads(free, cpu_count, threads, threads)
            break
    else:
        if thread_policy == 'require':
            return None
        _take_threads(free, cpu_count, 1, cpu_count)
    _take_threads(free, pins_emulator, 1, 1)
    return tuple(filter(None, free))


def _take_threads(
    free: list[int], count: int, min_free: int, max_per_core: int
) -> None:
    """Take ``count`` threads from the first cores with ``min_free`` free."""
    for index, free_count in enumerate(free):
        if not count:
            return
        if free_count >= min_free:
            taken = min(count, free_count, max_per_core)
            free[index] -= taken
            count -= taken


def _claim_devices(
    hardware: Hardware,
    requests: Sequence[PciRequest],
    node_ids: Collection[int],
) -> Hardware | None:
    if not requests or hardware.pci_pools is None:
        return hardware
    pools = list(hardware.pci_pools)
    for request in requests:
        remaining = request.device_count
        for index in _select_pci_pools(hardware, pools, request, node_ids):
            pool = pools[index]
            taken = min(remaining, pool.free)
            pools[index] = pool._replace(used=pool.used + taken)
            remaining -= taken
        if remaining:
            return None
    return replace(hardware, pci_pools=tuple(pools))


def _apply_claims(
    hardware: Hardware, claims: Sequence[_NodeClaim]
) -> Fit | None:
    nodes = {node.id: node for node in hardware.nodes or ()}
    for claim in claims:
        node = claim.pinned_node or nodes[claim.node_id]
        if node.id != claim.node_id or min(node.free_threads, default=0) < 0:
            # Nova's claim raises CPUPinningUnknown or CPUPinningInvalid.
            return None
        memory_mb = claim.guest_node.memory_mb
        page_size = claim.page_size or (node.pages and node.pages[0].size_kb)
        nodes[node.id] = node._replace(
            used_memory_mb=node.used_memory_mb + memory_mb,
            used_shared_cpus=node.used_shared_cpus
            + claim.guest_node.shared_cpus,
            pages=tuple(
                pool._replace(
                    used=pool.used + memory_mb * 1024 // pool.size_kb
                )
                if pool.size_kb == page_size
                else pool
                for pool in node.pages
            ),
        )
    node_ids = tuple(claim.node_id for claim in claims)
    return Fit(replace(hardware, nodes=tuple(nodes.values())), node_ids)
