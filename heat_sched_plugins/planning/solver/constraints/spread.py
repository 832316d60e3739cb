"""The constraint of the ``spread`` policy type."""

import functools
from collections.abc import Iterator, Mapping, Set

import numpy as np

from heat_sched_plugins.model.policies import Spread
from heat_sched_plugins.planning.solver.constraints.base import (
    LinkContext,
    ModelBuilder,
    SearchView,
    Term,
    triangular_penalty,
    update_count,
)
from heat_sched_plugins.planning.solver.constraints.counting import (
    CountingConstraint,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    IntArray,
    Mask,
    Vector,
)


class SpreadConstraint(CountingConstraint):
    """The unit counts of the spread domains differ by at most ``max_skew``.

    The spread domains are those in use and those with an eligible host. Hard
    policies on the whole group can make hosts ineligible.
    """

    policy: Spread

    def link_constraints(self, context: LinkContext) -> None:
        indexed = self.indexed
        group = self.units_by_member.keys()
        enclosing = [
            constraint
            for constraint in context.constraints_by_member[self.members[0]]
            if constraint.is_hard
            and group <= constraint.units_by_member.keys()
        ]
        #: An eligible host is in a domain that each of these constraints uses.
        self._limiters = [c for c in enclosing if c.domain_limit]
        self._limiter_domains = [
            c.domain_limit.used_domains for c in enclosing if c.domain_limit
        ]
        self.affecting_members = sorted(
            {m for c in self._limiters for m in c.members} - group
        )
        #: The eligible hosts, before the limiters apply.
        self._eligible_hosts = self.level.has_domain & np.logical_or.reduce(
            [
                indexed.get_host_mask(hosts)
                for hosts in {indexed.shapes[m].hosts for m in self.members}
            ]
        )
        for constraint in enclosing:
            if constraint.matching_hosts is not None:
                self._eligible_hosts &= constraint.matching_hosts
        self._get_eligible_domains = functools.lru_cache(8)(
            self._compute_eligible_domains
        )

    def _compute_eligible_domains(
        self, *limiter_domains: frozenset[int]
    ) -> tuple[Mask, int]:
        """Return the domains with an eligible host, and their number."""
        hosts = self._eligible_hosts
        for limiter, domains in zip(
            self._limiters, limiter_domains, strict=True
        ):
            hosts = hosts & np.isin(limiter.level.domains, list(domains))
        is_eligible = np.zeros(len(self.counts), bool)
        is_eligible[self.level.domains[hosts]] = True
        return is_eligible, int(is_eligible.sum())

    def _build_full_histogram(self) -> dict[int, int]:
        """Return ``histogram`` with the empty spread domains at count 0."""
        is_eligible, domain_count = self._get_eligible_domains(
            *map(frozenset, self._limiter_domains)
        )
        used_count = int(np.count_nonzero(self.counts[is_eligible]))
        if empty_count := domain_count - used_count:
            return {0: empty_count, **self.histogram}
        return dict(self.histogram)

    @property
    def work_per_assignment(self) -> float:
        return 3

    def _get_domain_shortfall(self) -> int:
        return self._compute_min_shortfall(
            self._build_full_histogram(), self.pending_count
        )

    def _compute_min_shortfall(
        self, histogram: Mapping[int, int], pending_count: int
    ) -> int:
        """Return the shortfall if pending units fill the emptiest domains."""
        min_count = filled_domains = filled_units = 0
        for count, domain_count in sorted(histogram.items()):
            if filled_domains and count > min_count:
                break
            filled_domains += domain_count
            filled_units += count * domain_count
            min_count = (filled_units + pending_count) // filled_domains
        max_count = min_count + self.policy.max_skew
        used_count = sum(n for count, n in histogram.items() if count)
        missing_domains = self.policy.min_domains - used_count - pending_count
        return triangular_penalty(missing_domains) + sum(
            domain_count * triangular_penalty(count - max_count)
            for count, domain_count in histogram.items()
        )

    def lacks_capacity(self, state: SearchView) -> bool:
        """Test whether the smallest domain caps the others too low.

        That is common on a full cloud, and a search is slow to detect it.
        """
        if self._limiters or not self.is_flat or not self.has_disjoint_units:
            return False
        level = self.level
        unassigned = state.list_unassigned(self.members)
        max_counts = (
            level.sum_by_domain(state.get_max_members_per_host(unassigned))
            + self.counts[: level.no_domain]
        )
        eligible_counts = max_counts[level.domains[self._eligible_hosts]]
        limit = (
            eligible_counts.min(initial=len(self.units)) + self.policy.max_skew
        )
        return bool(np.minimum(max_counts, limit).sum() < len(self.units))

    def get_min_domains(self, members: Set[int]) -> int:
        other_member_count = len(self.members) - len(members)
        return max(self.policy.min_domains - other_member_count, 1)

    def _estimate_domain_penalty(
        self, member: int, domains: IntArray
    ) -> Vector:
        histogram = self._build_full_histogram()
        increment = len(self.units_by_member[member])
        pending_count = self.pending_count - increment
        # By a domain's current count, the shortfall if the member joins it.
        shortfalls = np.zeros(max(histogram, default=0) + 1, int)
        for count in {0, *histogram}:
            updated = dict(histogram)
            if count in updated:
                update_count(updated, count, -1)
            update_count(updated, count + increment, 1)
            shortfalls[count] = self._compute_min_shortfall(
                updated, pending_count
            )
        penalty = shortfalls[self.counts[domains]]
        if not self.is_flat:
            is_unchanged = np.equal(self._get_increments(member, domains), 0)
            penalty[is_unchanged] = self._compute_min_shortfall(
                histogram, pending_count
            )
        penalty -= self._compute_min_shortfall(histogram, self.pending_count)
        return np.where(penalty > 0, penalty, 0)

    def score_lookahead(
        self, member: int, hosts: IntArray, state: SearchView
    ) -> Vector | None:
        if member not in self.units_by_member:
            return None
        min_count = min(self._build_full_histogram(), default=0)
        return self._score_imbalance(member, hosts, min_count)

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        yield model.count_without_domain(self.members, self.level)
        counts = model.count_units_by_domain(self.units, self.level)
        flags = model.get_domain_flags(self.members, self.level)
        # It is also the big-M that disables the inequality of other domains
        # than the spread domains.
        unit_count = len(self.units)
        min_count = model.add_variable(unit_count).expression
        for domain, count in counts.items():
            is_unused = 1 - flags[domain].expression
            model.add_inequality(
                min_count, count.expression + unit_count * is_unused
            )
        limiter_flags = [
            model.get_domain_flags(limiter.members, limiter.level)
            for limiter in self._limiters
        ]
        columns = [
            constraint.level.domains[self._eligible_hosts].tolist()
            for constraint in (self, *self._limiters)
        ]
        for domain, *limiter_domains in sorted(
            set(zip(*columns, strict=True))
        ):
            pairs = list(zip(limiter_flags, limiter_domains, strict=True))
            if all(d in by_domain for by_domain, d in pairs):
                unused_count = sum(
                    1 - by_domain[d].expression for by_domain, d in pairs
                )
                units = counts[domain].expression if domain in counts else 0
                model.add_inequality(
                    min_count, units + unit_count * unused_count
                )
        for count in counts.values():
            excess = model.sum_terms([count], -self.policy.max_skew)
            yield Term(excess.expression - min_count, excess.upper_bound)
        yield model.subtract_terms(self.policy.min_domains, flags.values())
