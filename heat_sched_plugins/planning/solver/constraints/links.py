"""The network links with a capacity, which all hard traffic policies share."""

import functools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from heat_sched_plugins.planning.solver.constraints.base import (
    ModelBuilder,
    Term,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    IndexedProblem,
    IntArray,
    Level,
    Vector,
)


class TrafficSource(Protocol):
    """Members whose pairs each put ``bandwidth`` Mbit/s on the links."""

    members: list[int]
    bandwidth: int

    def iter_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield the pairs of members that communicate."""


class LinkLoads:
    """The load on the link of each domain, in Mbit/s."""

    def __init__(self, indexed: IndexedProblem) -> None:
        self.sources: list[TrafficSource] = []
        self.overloaded_count = 0
        #: By level and domain, the capacity of the link.
        self.capacities: dict[Level, Vector] = {}
        for (name, domain), capacity in indexed.problem.cloud.links.items():
            level = indexed.get_level(name)
            if level not in self.capacities:
                self.capacities[level] = np.full(level.no_domain + 1, np.inf)
            if domain in level.domain_index:
                self.capacities[level][level.domain_index[domain]] = capacity
        self._free = {
            level: capacities.copy()
            for level, capacities in self.capacities.items()
        }

    def add_load(self, first_host: int, second_host: int, load: int) -> None:
        """Add a load between two hosts. A negative ``load`` removes one."""
        for level, free in self._free.items():
            domains = level.domain_by_host
            if domains[first_host] != domains[second_host]:
                for domain in domains[first_host], domains[second_host]:
                    self.overloaded_count -= bool(free[domain] < 0)
                    free[domain] -= load
                    self.overloaded_count += bool(free[domain] < 0)

    def count_overloads(
        self, flows: Sequence[tuple[int, int]], hosts: IntArray
    ) -> Vector:
        """Count the links that ``flows`` would overload from each host.

        :param flows: (remote host, load) pairs.
        """
        counts = np.zeros(len(hosts), int)
        for level, free in self._free.items():
            loads = np.zeros(len(free))
            for host, load in flows:
                loads[level.domain_by_host[host]] += load
            remote_overloads = loads > free
            local_overloads = loads.sum() - loads > free
            counts += (
                remote_overloads.sum() - remote_overloads + local_overloads
            )[level.domains[hosts]]
        return counts

    @functools.cached_property
    def host_features(self) -> list[Vector]:
        """Arrays by host, equal where the links are interchangeable."""
        return [
            feature
            for level, capacities in self.capacities.items()
            for feature in (level.symmetry_keys, capacities[level.domains])
        ]

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        """Yield each link's load minus its capacity."""
        flows = [
            (source.bandwidth, pair)
            for source in self.sources
            for pair in source.iter_pairs()
        ]
        total_load = sum(load for load, _ in flows)
        members = [m for source in self.sources for m in source.members]
        for level, capacities in self.capacities.items():
            for domain in model.get_domain_flags(members, level):
                if capacities[domain] < total_load:
                    loads = (
                        model.add_crossing_flag(
                            pair, level, domain
                        ).multiply_by(load)
                        for load, pair in flows
                    )
                    yield model.sum_terms(loads, -int(capacities[domain]))
