"""The constraint of the ``anti-affinity`` policy type."""

import itertools
import math
import random
from collections.abc import Container, Iterator, Sequence, Set

import numpy as np

from heat_sched_plugins.model.cloud import HOST
from heat_sched_plugins.model.policies import AntiAffinity
from heat_sched_plugins.planning.solver.constraints.base import (
    ModelBuilder,
    SearchView,
    Term,
    triangular_penalty,
)
from heat_sched_plugins.planning.solver.constraints.counting import (
    CountingConstraint,
)
from heat_sched_plugins.planning.solver.indexed_problem import IntArray, Vector


class AntiAffinityConstraint(CountingConstraint):
    """Each domain has at most ``max_per_domain`` units."""

    policy: AntiAffinity
    holds_for_subsets = True

    def _get_domain_shortfall(self) -> int:
        limit = self.policy.max_per_domain
        shortfall = 0
        for count, domain_count in self.histogram.items():
            if count > limit:
                shortfall += domain_count * triangular_penalty(count - limit)
        return shortfall

    def get_lower_bound(self, state: SearchView) -> int:
        """Give each unassigned unit the lowest marginal penalty available."""
        lower_bound = self.get_shortfall()
        if not self.has_disjoint_units:
            return lower_bound
        units = [u for u in self.units if state.list_unassigned(u) == u]
        members = list(itertools.chain.from_iterable(units))
        capacities = np.bincount(
            self.level.domains,
            state.get_max_members_per_host(members),
            len(self.counts),
        )
        headroom = self.policy.max_per_domain - self.counts
        headroom[self.level.no_domain] = -self.without_domain_count
        # A unit with the marginal penalty p fails to fit at each of the p
        # lower penalties, so the failures add up to the total penalty.
        for penalty in range(len(self.members)):
            fitting_count = np.clip(headroom + penalty, 0, capacities).sum()
            if fitting_count >= len(units):
                break
            lower_bound += len(units) - int(fitting_count)
        return lower_bound

    def get_min_domains(self, members: Set[int]) -> int:
        units = {u for m in members for u in self.units_by_member[m]}
        return math.ceil(len(units) / self.policy.max_per_domain)

    def get_max_per_host(self, member: int) -> int | None:
        is_whole_unit = any(
            len(self.units[unit]) == 1 for unit in self.units_by_member[member]
        )
        return self.policy.max_per_domain if is_whole_unit else None

    def _estimate_domain_penalty(
        self, member: int, domains: IntArray
    ) -> Vector | None:
        limit = self.policy.max_per_domain
        max_safe_count = limit - len(self.units_by_member[member])
        if max(self.histogram, default=0) <= max_safe_count:
            return None
        if self.is_flat:
            penalty: Vector = np.maximum(
                self.counts[domains] - max_safe_count, 0
            )
            return penalty
        increments = self._get_increments(member, domains)
        excess = self.counts[domains] + increments - limit
        return np.asarray(np.maximum(excess, 0) * increments)

    def get_excluded_domains(self, member: int) -> Container[int] | None:
        if not self.has_disjoint_units:
            return None
        limit = self.policy.max_per_domain
        if self.is_flat and limit == 1:
            return self.used_domains
        own_domains = self.unit_domains[self.units_by_member[member][0]]
        return {
            domain
            for domain, count in self.used_domains.items()
            if count >= limit and domain not in own_domains
        }

    def score_lookahead(
        self, member: int, hosts: IntArray, state: SearchView
    ) -> Vector | None:
        """Keep a nested group in few domains, to leave more for the others."""
        unit = self.units_by_member[member][0]
        has_spare_domains = (
            self.level.name == HOST and not state.is_capacity_scarce
        )
        if has_spare_domains or len(self.units[unit]) == 1:
            return None
        if self.unit_domains[unit]:
            domains = self.level.domains[hosts]
            return np.asarray(self._get_increments(member, domains))
        return state.get_capacity_deficit(self.units[unit], self.level, hosts)

    def list_blocking_members(
        self, member: int, host: int, rng: random.Random
    ) -> Sequence[int]:
        """Return a random unit in the host's domain, if the domain is full."""
        domain = self.level.domain_by_host[host]
        if self.is_flat or self.counts[domain] < self.policy.max_per_domain:
            return ()
        present_units = [
            unit
            for unit, domains in enumerate(self.unit_domains)
            if domain in domains
        ]
        if set(present_units).isdisjoint(self.units_by_member[member]):
            return self.units[rng.choice(present_units)]
        return ()

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        yield model.count_without_domain(self.members, self.level)
        counts = model.count_units_by_domain(self.units, self.level)
        for count in counts.values():
            yield model.sum_terms([count], -self.policy.max_per_domain)
