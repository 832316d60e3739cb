"""The ``traffic`` policy type."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.group_view import (
    DirectMembers,
    GroupView,
    LeafDomains,
    Violation,
)
from heat_sched_plugins.model.policies.property_schema import (
    define_integer_property,
)
from heat_sched_plugins.model.policies.violations import triangular_penalty
from heat_sched_plugins.model.request import Policy, Request


@dataclass(frozen=True, kw_only=True)
class Traffic(Policy):
    """Minimizes the distance between members that exchange traffic.

    A hard policy also requires the traffic to fit the capacity of each link.
    """

    type = 'traffic'
    has_level = False
    depends_on_unused_hosts = False
    has_traffic = True

    bandwidth: int = field(
        metadata=define_integer_property(
            'Required for traffic: the Mbit/s between each pair of servers or '
            'volumes in different members.',
            maximum=10_000_000,
        )
    )

    def compute_shortfall(self, view: GroupView) -> int:
        if self.soft:
            return 0
        return triangular_penalty(view.overloaded_link_count)

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        if self.compute_shortfall(view):
            links = format_count(view.overloaded_link_count, 'overloaded link')
            yield Violation(
                f'the group uses {links}',
                list(view.domains),
                f'bandwidth is {self.bandwidth} Mbit/s per pair',
            )

    def iter_relaxations(
        self, request: Request
    ) -> Iterator[tuple[str, range]]:
        yield 'bandwidth', range(self.bandwidth - 1, 0, -1)

    def compute_traffic_cost(
        self,
        direct_members: DirectMembers,
        domains_by_level: Sequence[LeafDomains],
    ) -> int:
        distance = sum(
            sign * _sum_distances(leaves, domains_by_level)
            for sign, leaves in _iter_signed_cliques(direct_members)
        )
        return distance * self.bandwidth * (self.weight if self.soft else 1)

    def compute_link_loads(
        self, direct_members: DirectMembers, domains: LeafDomains
    ) -> dict[str, int]:
        pair_counts: Counter[str | None] = Counter()
        for sign, leaves in _iter_signed_cliques(direct_members):
            for domain, count in Counter(map(domains.get, leaves)).items():
                pair_counts[domain] += sign * count * (len(leaves) - count)
        return {
            domain: pair_count * self.bandwidth
            for domain, pair_count in pair_counts.items()
            if pair_count and domain is not None
        }


def _iter_signed_cliques(
    direct_members: DirectMembers,
) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield signed sets of leaves whose pairs sum to the pairs with traffic.

    Those are all pairs, minus the pairs that are in one direct member and in
    no other. Counting by sets takes linear time in the size of the group.
    """
    memberships = Counter(itertools.chain.from_iterable(direct_members))
    yield 1, list(memberships)
    for leaves in direct_members:
        if len(leaves) > 1:
            yield -1, [leaf for leaf in leaves if memberships[leaf] == 1]


def _sum_distances(
    leaves: Sequence[str], domains_by_level: Sequence[LeafDomains]
) -> int:
    """Return the sum of the distances between all pairs of ``leaves``.

    A level adds 1 to the distance of a pair that shares no domain at or below
    it. The configured levels may not nest, so this uses inclusion-exclusion.
    """
    level_count = len(domains_by_level)
    total = level_count * math.comb(len(leaves), 2)
    for size in range(1, level_count + 1):
        for indexes in itertools.combinations(range(level_count), size):
            columns = (map(domains_by_level[i].get, leaves) for i in indexes)
            leaf_counts = Counter(zip(*columns, strict=True))
            colocated_pair_count = sum(
                math.comb(count, 2)
                for domains, count in leaf_counts.items()
                if None not in domains
            )
            sign = (-1) ** size
            total += sign * colocated_pair_count * (level_count - indexes[-1])
    return total
