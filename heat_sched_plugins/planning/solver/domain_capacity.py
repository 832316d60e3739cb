"""The free capacity of each domain, updated from a log of assignments."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from heat_sched_plugins.planning.solver.indexed_problem import (
    Level,
    Mask,
    Vector,
)

#: The cache is cleared if it reaches this number of entries.
_MAX_ENTRIES = 64
#: It is also cleared if the log reaches this length.
_MAX_LOG_LENGTH = 4096
#: Replaying one assignment takes as long as summing this number of hosts.
_HOSTS_PER_REPLAY = 32


@dataclass(slots=True)
class _Entry:
    allowed: Mask
    #: By resource, an array by domain.
    supply: list[Vector]
    #: The number of logged assignments that ``supply`` includes.
    log_length: int


class DomainCapacity:
    """Sums ``free`` by domain, without reading every host for each query.

    :param free: indexed by resource and host. The caller updates it in place,
        and calls ``record_assignment`` for each update.
    :param demands: indexed by member and resource.
    """

    def __init__(self, free: Vector, demands: Sequence[Sequence[int]]) -> None:
        self._free = free
        self._demands = demands
        self._log: list[tuple[int, int, int]] = []
        self._entries: dict[tuple[Level, frozenset[int]], _Entry] = {}

    def record_assignment(self, member: int, host: int, delta: int) -> None:
        """Record that a member was assigned (1) or unassigned (-1)."""
        if self._entries:
            self._log.append((member, host, delta))
            if len(self._log) == _MAX_LOG_LENGTH:
                self._clear_cache()

    def get_supply(self, level: Level, masks: Iterable[Mask]) -> list[Vector]:
        """Return the free capacity by resource and domain. Do not modify it.

        :param masks: only the hosts in any of them count. They must be
            interned, since the cache identifies them by ``id``.
        """
        masks_by_id = {id(mask): mask for mask in masks}
        key = level, frozenset(masks_by_id)
        entry = self._entries.get(key)
        if entry is None:
            if len(self._entries) == _MAX_ENTRIES:
                self._clear_cache()
            allowed = np.logical_or.reduce(list(masks_by_id.values()))
            entry = _Entry(allowed, self._sum_hosts(level, allowed), 0)
            self._entries[key] = entry
        elif (len(self._log) - entry.log_length) * _HOSTS_PER_REPLAY > len(
            entry.allowed
        ):
            entry.supply = self._sum_hosts(level, entry.allowed)
        else:
            self._replay_log(level, entry)
        entry.log_length = len(self._log)
        return entry.supply

    def _sum_hosts(self, level: Level, allowed: Mask) -> list[Vector]:
        return [
            np.bincount(level.domains, free, level.no_domain + 1)
            for free in self._free * allowed
        ]

    def _replay_log(self, level: Level, entry: _Entry) -> None:
        rows = [row.data for row in entry.supply]
        for member, host, delta in self._log[entry.log_length :]:
            if entry.allowed[host]:
                domain = level.domain_by_host[host]
                for row, amount in zip(
                    rows, self._demands[member], strict=True
                ):
                    row[domain] -= delta * amount

    def _clear_cache(self) -> None:
        self._entries.clear()
        self._log.clear()
