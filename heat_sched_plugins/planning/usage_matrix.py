"""Represent a cloud's usage as one array, which is cheap to copy and edit."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from heat_sched_plugins.model.cloud import Cloud, Host, Provider
from heat_sched_plugins.planning.provider_usage import ProviderUsage

IntArray = NDArray[np.intp]

_AnyProvider = TypeVar('_AnyProvider', Host, Provider)


class UsageMatrix:
    """Converts between hosts and usage arrays.

    In a usage array, each host has one cell for its server count, followed by
    one for each inventory of each of its providers.
    """

    def __init__(self, cloud: Cloud) -> None:
        self._hosts = cloud.hosts
        #: By host name, the index in ``cloud.hosts``.
        self.host_indexes = {
            host.name: index for index, host in enumerate(cloud.hosts)
        }
        #: The first cell of each host, followed by the number of cells.
        self._offsets = [0]
        used, capacity = [], []
        cells_by_class = collections.defaultdict(list)
        for host in cloud.hosts:
            used.append(host.server_count)
            capacity.append(0)
            for provider in _get_providers(host):
                for resource_class, inventory in provider.inventory.items():
                    cells_by_class[resource_class].append(len(used))
                    used.append(inventory.used)
                    capacity.append(inventory.capacity)
            self._offsets.append(len(used))
        #: The usage array of ``cloud``.
        self.used: IntArray = np.array(used, np.intp)
        self._capacity: IntArray = np.array(capacity, np.intp)
        self._cells_by_class = {
            name: np.array(cells) for name, cells in cells_by_class.items()
        }
        self._host_index_by_cell = np.arange(len(cloud.hosts)).repeat(
            np.diff(self._offsets)
        )
        self._delta_cache: dict[
            int, tuple[Sequence[ProviderUsage], IntArray]
        ] = {}
        self._host_cache: dict[tuple[int, ...], Host] = {}

    def sum_usages(
        self, usage_lists: Iterable[Sequence[ProviderUsage]]
    ) -> IntArray:
        """Return the total of all the usages as a usage array."""
        total = np.zeros_like(self.used)
        if deltas := [self._get_delta(usages) for usages in usage_lists]:
            cells, amounts = np.concatenate(deltas).T
            np.add.at(total, cells, amounts)
        return total

    def fill_hosts(
        self, used: IntArray, host_names: Iterable[str]
    ) -> IntArray:
        """Return ``used`` with no free capacity on the named hosts."""
        indexes = [
            self.host_indexes[name]
            for name in host_names
            if name in self.host_indexes
        ]
        full = np.maximum(used, self._capacity)
        return np.where(np.isin(self._host_index_by_cell, indexes), full, used)

    def get_free_capacity(
        self, used: IntArray, resource_class: str
    ) -> IntArray:
        """Return each host's free amount, including nested providers."""
        totals = np.zeros(len(self._hosts), np.intp)
        if (cells := self._cells_by_class.get(resource_class)) is not None:
            free = np.maximum(self._capacity[cells] - used[cells], 0)
            np.add.at(totals, self._host_index_by_cell[cells], free)
        return totals

    def build_hosts(
        self, used: IntArray, indexes: Iterable[int]
    ) -> list[Host]:
        """Return the hosts at ``indexes``, with the usage in ``used``."""
        changed = set(self._host_index_by_cell[used != self.used].tolist())
        return [
            self.build_host(used, index)
            if index in changed
            else self._hosts[index]
            for index in indexes
        ]

    def build_host(self, used: IntArray, index: int) -> Host:
        """Return the host at ``index``, with the usage in ``used``."""
        values = used[self._offsets[index] : self._offsets[index + 1]].tolist()
        if (key := (index, *values)) not in self._host_cache:
            self._host_cache[key] = _replace_usage(self._hosts[index], values)
        return self._host_cache[key]

    def _get_delta(self, usages: Sequence[ProviderUsage]) -> IntArray:
        """Return rows of (cell, amount), cached by the list's identity."""
        if id(usages) not in self._delta_cache:
            rows = [row for usage in usages for row in self._iter_cells(usage)]
            delta = np.array(rows, np.intp).reshape(-1, 2)
            # The reference to ``usages`` prevents the reuse of its ID.
            self._delta_cache[id(usages)] = usages, delta
        return self._delta_cache[id(usages)][1]

    def _iter_cells(self, usage: ProviderUsage) -> Iterator[tuple[int, int]]:
        if (index := self.host_indexes.get(usage.host)) is None:
            return
        host, cell = self._hosts[index], self._offsets[index]
        yield cell, usage.server_count
        for provider in _get_providers(host):
            provider_name = None if provider is host else provider.name
            for name in provider.inventory:
                cell += 1
                if provider_name == usage.provider and name in usage.resources:
                    yield cell, usage.resources[name]


def _get_providers(host: Host) -> tuple[Host | Provider, ...]:
    return (host, *host.children)


def _replace_usage(host: Host, cell_values: Iterable[int]) -> Host:
    amounts = (max(amount, 0) for amount in cell_values)

    def replace_inventories(provider: _AnyProvider) -> _AnyProvider:
        inventories = {
            name: dataclasses.replace(inventory, used=next(amounts))
            for name, inventory in provider.inventory.items()
        }
        return dataclasses.replace(provider, inventory=inventories)

    server_count = next(amounts)
    return dataclasses.replace(
        replace_inventories(host),
        children=tuple(map(replace_inventories, host.children)),
        server_count=server_count,
    )
