"""The limits that exclude a set of guests for which a host has no order."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from heat_sched_plugins.model.numa import Hardware
from heat_sched_plugins.model.numa_order import (
    GuestClass,
    list_feasible_counts,
)
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.planning.numa.limits import (
    UNLIMITED,
    IntArray,
    Limit,
    get_new_guests,
)

_MAX_SEPARATION_STEPS = 200
_LIMIT_NAME = 'slots on NUMA nodes'


class Branching(NamedTuple):
    """Alternative limits, each of which excludes one set of guests."""

    limits: list[Limit]
    #: Whether every plan that fits is within at least one of them.
    is_exhaustive: bool


class CutBuilder:
    """Builds limits for the new guests of one problem."""

    def __init__(self, problem: Problem) -> None:
        self._hosts = problem.cloud.hosts
        self._class_counts = Counter(get_new_guests(problem).values())
        self._get_feasible_counts = functools.cache(self._enumerate_counts)

    def build_count_limit(
        self, guest_class: GuestClass, max_counts: Mapping[str, int]
    ) -> Limit:
        """Return a limit on one class, given its maximum by host name."""
        capacities = [max_counts.get(h.name, UNLIMITED) for h in self._hosts]
        return Limit(_LIMIT_NAME, {guest_class: 1}, np.array(capacities))

    def build_cut(
        self, hardware: Hardware, guests: Collection[GuestClass]
    ) -> Limit | None:
        """Return a limit that excludes ``guests`` but no set that fits.

        It applies to every host with this hardware. The weights come from the
        perceptron algorithm, which may find none.
        """
        feasible = self._get_feasible_counts(hardware)
        if feasible is None:
            return None
        counts = self._count_guests(guests)
        weights = np.zeros_like(counts)
        for _ in range(_MAX_SEPARATION_STEPS):
            heaviest = feasible[np.argmax(feasible @ weights)]
            if (capacity := heaviest @ weights) < counts @ weights:
                is_equal = [host.hardware == hardware for host in self._hosts]
                return Limit(
                    _LIMIT_NAME,
                    dict(
                        zip(self._class_counts, weights.tolist(), strict=True)
                    ),
                    np.where(is_equal, capacity, UNLIMITED),
                )
            weights = np.maximum(weights + counts - heaviest, 0)
        return None

    def build_branching(
        self,
        host_name: str,
        hardware: Hardware,
        guests: Collection[GuestClass],
    ) -> Branching:
        """Return limits that each allow one guest fewer of some class.

        They also exclude each superset of ``guests``. One of those can fit,
        because another guest changes the order in which Nova tries the nodes.
        """
        feasible = self._get_feasible_counts(hardware)
        counts = self._count_guests(guests)
        return Branching(
            [
                self.build_count_limit(guest_class, {host_name: count - 1})
                for guest_class, count in Counter(guests).items()
            ],
            feasible is not None and not (feasible >= counts).all(1).any(),
        )

    def _count_guests(self, guests: Collection[GuestClass]) -> IntArray:
        counts = Counter(guests)
        return np.array([counts[c] for c in self._class_counts])

    def _enumerate_counts(self, hardware: Hardware) -> IntArray | None:
        counts = list_feasible_counts(hardware, self._class_counts)
        return None if counts is None else np.array(counts)
