"""Assign members to hosts according to the hosts' patterns."""

from collections.abc import Iterator, Sequence

import numpy as np

from heat_sched_plugins.planning.solver.exact.patterns import PatternPool
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    OverloadingHostSelector,
    Scorer,
)
from heat_sched_plugins.planning.solver.indexed_problem import IntArray, Vector
from heat_sched_plugins.planning.solver.search_state import SearchState


class PatternHostSelector(OverloadingHostSelector):
    """Prefers a host that has fewer members of a type than its pattern.

    The second choice is another host whose pattern has the type: moving one
    member of that type then removes the overload.

    :param patterns: indexes into ``pool``. Each gets a host of its class.
    """

    def __init__(
        self, state: SearchState, pool: PatternPool, patterns: Sequence[int]
    ) -> None:
        super().__init__(state)
        self._members_by_type = pool.members_by_type
        self._type_by_member = {
            member: type_index
            for type_index, members in enumerate(pool.members_by_type)
            for member in members
        }
        #: By type, a host for each occurrence in a pattern.
        self._slots: list[list[int]] = [[] for _ in pool.members_by_type]
        unused_hosts = [iter(hosts) for hosts in pool.hosts_by_class]
        for pattern in patterns:
            host = next(unused_hosts[pool.classes[pattern]])
            for type_index in pool.types[:, pattern]:
                if type_index < len(self._slots):
                    self._slots[type_index].append(host)

    def _list_scorers(self) -> list[Scorer]:
        return [self._score_slots, *super()._list_scorers()]

    def _score_slots(self, member: int, hosts: IntArray) -> Iterator[Vector]:
        type_index = self._type_by_member[member]
        current_hosts = self.state.hosts
        size = len(self.state.free_sizes) + 1
        slot_counts = np.bincount(self._slots[type_index], minlength=size)
        # The offset of 1 counts the unassigned members at index 0.
        used_counts = np.bincount(
            [current_hosts[m] + 1 for m in self._members_by_type[type_index]],
            minlength=size,
        )
        is_full = used_counts[hosts + 1] >= slot_counts[hosts]
        yield is_full.astype(int) + (slot_counts[hosts] == 0)
