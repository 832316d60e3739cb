"""The constraint of the ``affinity`` policy type."""

from collections.abc import Container, Iterator

import numpy as np

from heat_sched_plugins.model.policies import Affinity
from heat_sched_plugins.planning.solver.constraints.base import (
    DomainLimit,
    ModelBuilder,
    SearchView,
    Term,
    triangular_penalty,
)
from heat_sched_plugins.planning.solver.constraints.counting import (
    CountingConstraint,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    IndexedProblem,
    IntArray,
    Level,
    Mask,
    Vector,
)


class AffinityConstraint(CountingConstraint):
    """The members use at most ``max_domains`` domains."""

    policy: Affinity
    holds_for_subsets = True

    def __init__(self, indexed: IndexedProblem, policy: Affinity) -> None:
        super().__init__(indexed, policy)
        self.domain_limit = DomainLimit(policy.max_domains, self.used_domains)

    def _get_level(self) -> Level:
        return self.indexed.get_qualified_level(self.policy.level)

    def _get_domain_shortfall(self) -> int:
        excess = len(self.used_domains) - self.policy.max_domains
        return triangular_penalty(excess)

    def get_lower_bound(self, state: SearchView) -> int:
        """Fill the used domains, then the largest of the unused ones."""
        unassigned = state.list_unassigned(self.members)
        capacities = np.bincount(
            self.level.domains,
            state.get_max_members_per_host(unassigned),
            len(self.counts),
        )
        without_penalty = [*self.used_domains, self.level.no_domain]
        remaining = len(unassigned) - capacities[without_penalty].sum()
        capacities[without_penalty] = 0
        domain_count = len(self.used_domains)
        if remaining > 0:
            cumulative = np.cumsum(np.sort(capacities)[::-1])
            domain_count += int(np.searchsorted(cumulative, remaining)) + 1
        return triangular_penalty(domain_count - self.policy.max_domains)

    def _estimate_domain_penalty(
        self, member: int, domains: IntArray
    ) -> Vector | None:
        excess = len(self.used_domains) + 1 - self.policy.max_domains
        return excess * (self.counts[domains] == 0) if excess > 0 else None

    def get_excluded_domains(self, member: int) -> Container[int] | None:
        limit = self.policy.max_domains
        return () if limit == 1 or len(self.used_domains) < limit else None

    def score_lookahead(
        self, member: int, hosts: IntArray, state: SearchView
    ) -> Vector | None:
        """Avoid an unused domain that cannot fit its share of the group."""
        remaining_domains = self.policy.max_domains - len(self.used_domains)
        if remaining_domains < 1 and self.is_hard:
            return None
        deficit = state.get_capacity_deficit(
            self.members, self.level, hosts, max(remaining_domains, 1)
        )
        if deficit is None or not self.used_domains:
            return deficit
        is_unused: Mask = self.counts[self.level.domains[hosts]] == 0
        return deficit * is_unused

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        yield model.count_without_domain(self.members, self.level)
        flags = model.get_domain_flags(self.members, self.level)
        yield model.sum_terms(flags.values(), -self.policy.max_domains)
