"""The constraint of the ``traffic`` policy type."""

import collections
import itertools
import math
from collections.abc import Iterator

from heat_sched_plugins.model.policies import Traffic
from heat_sched_plugins.planning.solver.constraints.base import (
    Constraint,
    LinearExpression,
    LinkContext,
    ModelBuilder,
    Term,
    update_count,
)
from heat_sched_plugins.planning.solver.constraints.links import LinkLoads
from heat_sched_plugins.planning.solver.indexed_problem import (
    IndexedProblem,
    IntArray,
    Vector,
)

#: In a large group, only this many of the latest hosts attract a member.
_MAX_ATTRACTING_HOSTS = 32


class TrafficConstraint(Constraint):
    """Distance has a cost, and a hard policy must not overload a link."""

    has_traffic_cost = True

    def __init__(self, indexed: IndexedProblem, policy: Traffic) -> None:
        super().__init__(indexed, policy)
        self.bandwidth = policy.bandwidth
        weight = policy.weight if policy.soft else 1
        self.cost_per_distance = policy.bandwidth * weight
        #: The cost of the pairs in which both members are assigned.
        self._cost = 0
        #: By member. Two members communicate if their partitions differ.
        self._partitions = {
            member: units[0] if len(units) == 1 else -1 - member
            for member, units in self.units_by_member.items()
        }
        #: The number of members on each host, in total and by partition.
        self._host_counts: dict[int, int] = {}
        self._partition_host_counts: dict[int, dict[int, int]] = {
            partition: {} for partition in self._partitions.values()
        }
        self._links: LinkLoads | None = None

    def link_constraints(self, context: LinkContext) -> None:
        if self.is_hard and self.indexed.problem.cloud.links:
            self._links = context.get_shared_state(LinkLoads)
            self._links.sources.append(self)
        self.can_have_shortfall = self._links is not None

    def _count_peers(self, member: int) -> list[tuple[int, int]]:
        """Return (host, number of members there that ``member`` talks to)."""
        same_partition = self._partition_host_counts[self._partitions[member]]
        return [
            (host, peer_count)
            for host, count in self._host_counts.items()
            if (peer_count := count - same_partition.get(host, 0))
        ]

    def record_assignment(self, member: int, host: int, delta: int) -> None:
        for peer_host, count in self._count_peers(member):
            distance = self.indexed.get_distance(host, peer_host)
            self._cost += delta * count * self.cost_per_distance * distance
            if self._links:
                load = delta * count * self.bandwidth
                self._links.add_load(host, peer_host, load)
        update_count(self._host_counts, host, delta)
        partition = self._partitions[member]
        update_count(self._partition_host_counts[partition], host, delta)

    def get_shortfall(self) -> int:
        """Count all overloaded links, even those of other policies.

        The search only tests whether a hard shortfall is 0.
        """
        return self._links.overloaded_count if self._links else 0

    def get_cost(self) -> int:
        return self._cost

    @property
    def work_per_assignment(self) -> float:
        return 1 + len(self._host_counts) // 3

    def estimate_penalty(self, member: int, hosts: IntArray) -> Vector | None:
        if not self._links:
            return None
        flows = [
            (host, count * self.bandwidth)
            for host, count in self._count_peers(member)
        ]
        return self._links.count_overloads(flows, hosts)

    def iter_attracting_hosts(self, member: int) -> Iterator[tuple[int, int]]:
        for host, count in self._count_peers(member)[-_MAX_ATTRACTING_HOSTS:]:
            yield host, count * self.cost_per_distance

    @property
    def pair_count(self) -> int:
        sizes = collections.Counter(self._partitions.values()).values()
        return math.comb(sum(sizes), 2) - sum(math.comb(n, 2) for n in sizes)

    def list_peers(self, member: int) -> list[int]:
        partitions = self._partitions
        return [m for m in partitions if partitions[m] != partitions[member]]

    def iter_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield the pairs of members that communicate."""
        for first, second in itertools.combinations(self.members, 2):
            if self._partitions[first] != self._partitions[second]:
                yield first, second

    def iter_host_features(self) -> Iterator[Vector]:
        for level in self.indexed.distance_levels:
            yield level.symmetry_keys
        if self._links:
            yield from self._links.host_features

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        # The first source encodes the shared links for all of them.
        if self._links and self is self._links.sources[0]:
            yield from self._links.encode_excesses(model)

    def encode_traffic_cost(self, model: ModelBuilder) -> LinearExpression:
        distances = map(model.bound_distance, self.iter_pairs())
        return self.cost_per_distance * sum(distances)
