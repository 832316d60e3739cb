"""The limits that follow from the free capacity of each node and PCI pool.

Every set of guests that fits a host is within them, so a problem that is
infeasible with them is infeasible. A set within them may still not fit.
"""

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from heat_sched_plugins.model.numa import Guest, Hardware, NumaNode
from heat_sched_plugins.model.numa_descriptions import (
    describe_devices,
    describe_guest,
    describe_pages,
)
from heat_sched_plugins.model.numa_fit import fit_guest
from heat_sched_plugins.model.numa_order import GuestClass
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.planning.numa.limits import (
    UNLIMITED,
    IntArray,
    Limit,
    get_new_guests,
)

#: For each resource of a node, the most slot sizes that get a limit.
_MAX_SLOT_SIZES = 8

_DEDICATED_CPUS = 'dedicated CPUs'
_SHARED_CPUS = 'shared CPUs'
#: The memory of unpinned guests with no page size, which is overcommitted.
_SHARED_MEMORY = 'MiB'

#: One of the three above, or a ``Guest.page_size``.
_Resource = int | str


def build_capacity_limits(problem: Problem) -> list[Limit]:
    """Return the limits for the new guests of the problem."""
    classes = dict.fromkeys(get_new_guests(problem).values())
    builder = _LimitBuilder(problem, classes)
    return [
        *builder.iter_device_limits(),
        *builder.iter_slot_limits(),
        *builder.iter_guest_limits(),
    ]


class _LimitBuilder:
    """Computes each capacity once for all the hosts with equal hardware."""

    def __init__(
        self, problem: Problem, classes: Collection[GuestClass]
    ) -> None:
        self._classes = classes
        self._demands = {c.guest: _list_node_demands(c.guest) for c in classes}
        indexes: dict[Hardware | None, int] = {}
        self._state_by_host = np.array(
            [
                indexes.setdefault(host.hardware, len(indexes))
                for host in problem.cloud.hosts
            ],
            np.intp,
        )
        self._states = [hardware or Hardware() for hardware in indexes]
        self._has_nodes = np.array([s.nodes is not None for s in self._states])
        self._get_free_amounts = functools.cache(self._build_free_amounts)

    def iter_device_limits(self) -> Iterator[Limit]:
        """Limit the devices of each name to those that are free."""
        weights: dict[str, Counter[GuestClass]] = {}
        for guest_class in self._classes:
            for name, device_count, _ in guest_class.guest.pci_requests:
                weights.setdefault(name, Counter())[guest_class] += (
                    device_count
                )
        for name, class_weights in weights.items():
            capacities = [
                UNLIMITED
                if state.pci_pools is None
                else sum(p.free for p in state.pci_pools if name in p.names)
                for state in self._states
            ]
            yield Limit(
                describe_devices(name),
                class_weights,
                np.array(capacities)[self._state_by_host],
            )

    def iter_slot_limits(self) -> Iterator[Limit]:
        """Count each resource in slots of each size that a guest node has."""
        amounts: dict[_Resource, set[int]] = {}
        for demands in self._demands.values():
            for demand in demands:
                for resource, amount in demand.items():
                    amounts.setdefault(resource, set()).add(amount)
        for resource, sizes in amounts.items():
            largest_sizes = sorted(sizes)[-_MAX_SLOT_SIZES:]
            for size in sorted({math.gcd(*sizes), *largest_sizes}):
                weights = {
                    guest_class: sum(
                        demand.get(resource, 0) // size
                        for demand in self._demands[guest_class.guest]
                    )
                    for guest_class in self._classes
                }
                slots = (self._get_free_amounts(resource) // size).sum(axis=1)
                capacities = np.where(self._has_nodes, slots, UNLIMITED)
                yield Limit(
                    _describe_slots(resource, size),
                    weights,
                    capacities[self._state_by_host],
                )

    def iter_guest_limits(self) -> Iterator[Limit]:
        """Limit the copies of each guest to those that fit on their own."""
        for guest in self._demands:
            capacities = self._count_copies(guest)
            if not _is_decided_by_amounts(guest):
                for index in np.flatnonzero(capacities).tolist():
                    if not fit_guest(self._states[index], guest):
                        capacities[index] = 0
            yield Limit(
                f'slots for {describe_guest(guest)}',
                {c: 1 for c in self._classes if c.guest == guest},
                capacities[self._state_by_host],
            )

    def _count_copies(self, guest: Guest) -> IntArray:
        """Return an upper bound for each state."""
        if not (demands := self._demands[guest]):
            return np.full(len(self._states), UNLIMITED)
        copies: IntArray = functools.reduce(
            np.minimum,
            (
                self._get_free_amounts(resource) // amount
                for resource in demands[0]
                if (amount := min(d.get(resource, 0) for d in demands))
            ),
        )
        if len(demands) == 1:
            copies = np.minimum(copies, self._count_local_devices(guest))
        # The nodes of one guest need different host nodes, so each of the
        # largest host nodes supplies at most one guest node per copy.
        copies = np.sort(copies)[:, ::-1]
        counts = np.min(
            [
                copies[:, skipped:].sum(axis=1) // (len(demands) - skipped)
                for skipped in range(len(demands))
            ],
            axis=0,
        )
        return np.where(self._has_nodes, counts, UNLIMITED)

    def _count_local_devices(self, guest: Guest) -> IntArray:
        """Return the copies that the devices near each node can supply."""
        counts = np.full(self._matrix_shape, UNLIMITED)
        for name, device_count, policy in guest.pci_requests:
            if policy not in ('required', 'legacy'):
                continue
            for row, state in enumerate(self._states):
                if state.pci_pools is None:
                    continue
                for column, node in enumerate(state.nodes or ()):
                    ids = (node.id, None if policy == 'legacy' else node.id)
                    free = sum(
                        pool.free
                        for pool in state.pci_pools
                        if name in pool.names and pool.node_id in ids
                    )
                    counts[row, column] = min(
                        counts[row, column], free // device_count
                    )
        return counts

    @functools.cached_property
    def _matrix_shape(self) -> tuple[int, int]:
        node_counts = (len(state.nodes or ()) for state in self._states)
        return len(self._states), max(node_counts, default=0)

    def _build_free_amounts(self, resource: _Resource) -> IntArray:
        """Return the free amounts by state and node, padded with zeros."""
        amounts = np.zeros(self._matrix_shape, np.int64)
        for row, state in enumerate(self._states):
            for column, node in enumerate(state.nodes or ()):
                amounts[row, column] = _get_free_amount(state, node, resource)
        return np.maximum(amounts, 0)


def _list_node_demands(guest: Guest) -> list[dict[_Resource, int]]:
    is_pinned = guest.cpu_policy != 'shared'
    memory = guest.page_size or ('small' if is_pinned else _SHARED_MEMORY)
    demands = []
    for index, node in enumerate(guest.nodes):
        emulator_cpus = is_pinned and guest.isolates_emulator and not index
        demand = {
            _DEDICATED_CPUS: node.dedicated_cpus + emulator_cpus,
            _SHARED_CPUS: node.shared_cpus,
            memory: node.memory_mb,
        }
        demands.append({key: n for key, n in demand.items() if n})
    return demands


def _get_free_amount(
    hardware: Hardware, node: NumaNode, resource: _Resource
) -> int:
    if resource == _DEDICATED_CPUS:
        return node.free_dedicated_cpus
    if resource == _SHARED_CPUS:
        capacity = int(node.shared_cpus * hardware.cpu_allocation_ratio)
        return capacity - node.used_shared_cpus
    if resource == _SHARED_MEMORY:
        capacity = int(node.memory_mb * hardware.ram_allocation_ratio)
        return capacity - node.used_memory_mb
    if resource == 'small' and not node.pages:
        return node.free_memory_mb
    pools = node.get_page_pools(resource)
    return sum(max(pool.free_kb, 0) for pool in pools) // 1024


def _is_decided_by_amounts(guest: Guest) -> bool:
    """Return whether free amounts imply a fit, on a host that suits it."""
    return (
        guest.cpu_policy == 'dedicated'
        and guest.thread_policy == 'prefer'
        and guest.page_size not in ('large', 'any')
        and not guest.pci_requests
        and len(set(guest.nodes)) == 1
        and not (guest.isolates_emulator and len(guest.nodes) > 1)
    )


def _describe_slots(resource: _Resource, size: int) -> str:
    unit = resource
    if resource not in (_DEDICATED_CPUS, _SHARED_CPUS, _SHARED_MEMORY):
        unit = f'MiB in {describe_pages(resource)}'
    if size == 1:
        return f'{unit} on NUMA nodes'
    return f'NUMA node slots of {size} {unit}'
