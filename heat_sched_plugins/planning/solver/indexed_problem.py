"""A problem as arrays. Members, hosts and domains are integer indexes."""

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heat_sched_plugins.model.cloud import HOST, Inventory, Kind
from heat_sched_plugins.model.problem import Problem, Shape

IntArray = NDArray[np.intp]
Mask = NDArray[np.bool_]
Vector = NDArray[Any]

#: The host index of a member that has no host.
UNASSIGNED = -1


class Level:
    """A partition of the hosts into domains.

    :param name: unique among the levels of one ``IndexedProblem``.
    :param domain_names: each host's domain, or None if it has none.
    """

    def __init__(self, name: str, domain_names: Sequence[str | None]) -> None:
        self.name = name
        distinct_names = dict.fromkeys(domain_names)
        distinct_names.pop(None, None)
        #: The domain index of hosts without a domain. It follows the real
        #: indexes, so it is also the number of real domains.
        self.no_domain = len(distinct_names)
        self.domain_index = dict(
            zip(distinct_names, range(self.no_domain), strict=True)
        )
        self.domain_index[None] = self.no_domain
        #: Each host's domain. A list is faster for a single look-up.
        self.domain_by_host = list(
            range(self.no_domain)
            if self.no_domain == len(domain_names)
            else map(self.domain_index.__getitem__, domain_names)
        )
        #: The same values, for vectorized look-ups.
        self.domains: IntArray = np.fromiter(
            self.domain_by_host, np.intp, len(domain_names)
        )

    @functools.cached_property
    def has_domain(self) -> Mask:
        """The hosts that have a domain."""
        return np.not_equal(self.domains, self.no_domain)

    @functools.cached_property
    def symmetry_keys(self) -> IntArray:
        """Each host's domain, or -1 if it is the only host of its domain."""
        host_counts = np.bincount(self.domains)[self.domains]
        return np.where((host_counts == 1) & self.has_domain, -1, self.domains)

    @functools.cached_property
    def hosts_by_domain(self) -> list[IntArray]:
        order = np.argsort(self.domains, kind='stable')
        sizes = np.bincount(self.domains, minlength=self.no_domain + 1)
        bounds = itertools.pairwise([0, *np.cumsum(sizes).tolist()])
        return [order[start:end] for start, end in bounds]

    def sum_by_domain(self, host_values: Vector) -> Vector:
        """Sum one value for each host over each real domain."""
        sums = np.bincount(self.domains, host_values, self.no_domain + 1)
        return sums[: self.no_domain]


class IndexedProblem:
    """The data of a problem that does not depend on its policies."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.hosts = problem.cloud.hosts
        self.host_index = {h.name: i for i, h in enumerate(self.hosts)}
        members = problem.request.members.values()
        self.paths = [member.path for member in members]
        self.member_index = {path: i for i, path in enumerate(self.paths)}
        self.is_server = [member.kind is Kind.SERVER for member in members]
        self.shapes = [problem.shapes[path] for path in self.paths]
        #: Each member's host before planning.
        self.initial_hosts = [
            UNASSIGNED if member.host is None else self.host_index[member.host]
            for member in members
        ]
        self.new_members = [
            member
            for member, host in enumerate(self.initial_hosts)
            if host == UNASSIGNED
        ]
        self._levels: dict[str, Level] = {}
        self._host_masks: dict[frozenset[str], Mask] = {}
        self._candidates: dict[Shape, Mask] = {}
        self._interned_masks: dict[bytes, Mask] = {}
        self._intersections: dict[tuple[int, int], tuple[Mask, ...]] = {}
        #: Return the distance from one host to each host.
        self.get_distances = functools.lru_cache(512)(self._compute_distances)
        self._load_capacity()

    def _load_capacity(self) -> None:
        #: The resource classes that the new members request.
        self.resources = sorted(
            {
                resource
                for shape in {self.shapes[m] for m in self.new_members}
                for resource, amount in shape.demand.items()
                if amount
            }
        )
        #: Indexed by resource and member.
        self.demand = np.zeros((len(self.resources), len(self.paths)), int)
        free = np.zeros((len(self.resources), len(self.hosts)), int)
        max_capacities = np.ones(len(self.resources))
        empty = Inventory(0)
        host_inventories = [host.inventory for host in self.hosts]
        for row, resource in enumerate(self.resources):
            inventories = [i.get(resource, empty) for i in host_inventories]
            free[row] = [i.capacity - i.used for i in inventories]
            max_capacities[row] = max({1, *[i.capacity for i in inventories]})
            self.demand[row] = [s.demand.get(resource, 0) for s in self.shapes]
        #: The same values by member. Lists are faster for a single member.
        self.member_demands: list[list[int]] = self.demand.T.tolist()
        #: Indexed by resource and host.
        self.free = np.maximum(free, 0)
        #: For each resource, the factor that normalizes its amounts.
        self.resource_scale = 1 / max_capacities
        #: The same, with 0 for ``Problem.limit_classes``.
        self.size_scale = self.resource_scale * [
            name not in self.problem.limit_classes for name in self.resources
        ]
        #: Each member's normalized demand, summed over the resources.
        self.member_sizes = (self.size_scale @ self.demand).tolist()

    def get_level(self, name: str) -> Level:
        """Return the level in which equal domain names are one domain."""
        if name not in self._levels:
            self._levels[name] = Level(
                name, self.problem.cloud.list_domains(name)
            )
        return self._levels[name]

    def get_qualified_level(self, name: str) -> Level:
        """Return the level with each ambiguous domain split by outer ones."""
        cloud = self.problem.cloud
        if not cloud.get_qualifier(name).ambiguous_names:
            return self.get_level(name)
        key = f'qualified {name}'
        if key not in self._levels:
            self._levels[key] = Level(
                key, [cloud.get_qualified_domain(h, name) for h in self.hosts]
            )
        return self._levels[key]

    @functools.cached_property
    def distance_levels(self) -> list[Level]:
        """The levels that define distance, innermost first."""
        names = (HOST, *reversed(self.problem.cloud.levels))
        return [self.get_level(name) for name in names]

    def get_distance(self, first_host: int, second_host: int) -> int:
        """Return the index of the innermost level that two hosts share."""
        for distance, level in enumerate(self.distance_levels):
            domains = level.domain_by_host
            if domains[first_host] == domains[second_host] != level.no_domain:
                return distance
        return len(self.distance_levels)

    def _compute_distances(self, host: int) -> Vector:
        levels = self.distance_levels
        distances = np.full(len(self.hosts), len(levels), np.int8)
        for distance, level in reversed(list(enumerate(levels))):
            domain = level.domain_by_host[host]
            if domain != level.no_domain:
                distances[level.domains == domain] = distance
        return distances

    def get_host_mask(self, host_names: frozenset[str]) -> Mask:
        """Return the cached mask of the named hosts. Do not modify it."""
        if host_names not in self._host_masks:
            self._host_masks[host_names] = np.fromiter(
                map(host_names.__contains__, self.host_index),
                bool,
                len(self.hosts),
            )
        return self._host_masks[host_names]

    def get_candidate_hosts(self, member: int) -> Mask:
        """Return a member's eligible hosts that have capacity for it alone."""
        shape = self.shapes[member]
        if shape not in self._candidates:
            fits = (self.free >= self.demand[:, member, None]).all(axis=0)
            self._candidates[shape] = self._intern_mask(
                self.get_host_mask(shape.hosts) & fits
            )
        return self._candidates[shape]

    def intersect_masks(self, first: Mask, second: Mask) -> Mask:
        """Return ``first & second``. Equal results are the same object."""
        key = id(first), id(second)
        if key not in self._intersections:
            intersection = self._intern_mask(first & second)
            # The references to the operands prevent the reuse of their ids.
            self._intersections[key] = intersection, first, second
        return self._intersections[key][0]

    def _intern_mask(self, mask: Mask) -> Mask:
        return self._interned_masks.setdefault(mask.tobytes(), mask)

    def get_member_indexes(self, paths: Collection[str]) -> list[int]:
        """Return the index of each member path."""
        return [self.member_index[path] for path in paths]

    def build_placements(self, hosts: Sequence[int]) -> dict[str, str]:
        """Map member paths to host names, given each member's host index."""
        return {
            path: self.hosts[host].name
            for path, host in zip(self.paths, hosts, strict=True)
        }

    @functools.cached_property
    def non_member_counts(self) -> IntArray:
        """For each host, the number of servers outside the request."""
        counts = np.array([host.server_count for host in self.hosts], np.intp)
        for member, host in enumerate(self.initial_hosts):
            if host != UNASSIGNED and self.is_server[member]:
                counts[host] -= 1
        return np.maximum(counts, 0)
