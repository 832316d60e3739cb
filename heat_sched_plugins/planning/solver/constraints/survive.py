"""The constraint of the ``survive`` policy type."""

import collections
import functools
import heapq
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Set

import numpy as np

from heat_sched_plugins.model.policies import Survive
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

#: The exact model enumerates at most this many sets of failed domains.
_MAX_FAILURE_SETS = 2000


class SurviveConstraint(CountingConstraint):
    """At least ``keep`` units are outside any ``failures`` domains."""

    policy: Survive

    def _get_domain_shortfall(self) -> int:
        surviving_count = len(self.units) - self._count_max_lost_units()
        return triangular_penalty(self.policy.keep - surviving_count)

    @property
    def _is_additive(self) -> bool:
        """Whether no unit can be in two of the failed domains."""
        return self.is_flat or self.policy.failures == 1

    def _get_largest_counts(self) -> list[int]:
        return heapq.nlargest(self.policy.failures, self.used_domains.values())

    def _count_max_lost_units(self) -> int:
        if self._is_additive:
            return sum(self._get_largest_counts())
        unit_bitsets = collections.defaultdict[int, int](int)
        for unit, domains in enumerate(self.unit_domains):
            for domain in domains:
                unit_bitsets[domain] |= 1 << unit
        return _compute_max_coverage(
            set(unit_bitsets.values()), self.policy.failures, 0
        )

    def get_min_domains(self, members: Set[int]) -> int:
        """Return the fewest domains that suffice for evenly spread units."""
        if len(members) < len(self.members):
            return 1
        unit_count, failures = len(self.units), self.policy.failures
        for domain_count in range(failures + 1, unit_count + 1):
            per_domain, remainder = divmod(unit_count, domain_count)
            lost_count = per_domain * failures + min(remainder, failures)
            if unit_count - lost_count >= self.policy.keep:
                return domain_count
        return self.policy.keep + failures if self.policy.keep else 1

    def find_member_deficit(self) -> tuple[int, int] | None:
        required = self.get_min_domains(set(self.members))
        if len(self.units) < required > 1:
            return required, len(self.units)
        return None

    def _estimate_domain_penalty(
        self, member: int, domains: IntArray
    ) -> Vector | None:
        if not self._is_additive:
            return None
        largest = self._get_largest_counts()
        threshold = largest[-1] if len(largest) == self.policy.failures else 0
        headroom = np.maximum(threshold - self.counts[domains], 0)
        increments = self._get_increments(member, domains)
        added_loss = np.maximum(increments - headroom, 0)
        excess = self.policy.keep - len(self.units) + sum(largest) + added_loss
        return np.where(added_loss, np.maximum(excess, 0), 0)

    def score_lookahead(
        self, member: int, hosts: IntArray, state: SearchView
    ) -> Vector | None:
        if self.policy.failures == 1 and self.is_flat:
            return None
        return self._score_imbalance(member, hosts, 0)

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        yield model.count_without_domain(self.members, self.level)
        counts = model.count_units_by_domain(self.units, self.level)
        failures = min(self.policy.failures, len(counts))
        max_lost = model.add_variable(len(self.units))
        if failures == 1:
            for count in counts.values():
                model.add_inequality(count.expression, max_lost.expression)
        elif (
            not self.is_flat
            and math.comb(len(counts), failures) <= _MAX_FAILURE_SETS
        ):
            failure_sets = itertools.combinations(counts, failures)
            self._encode_failure_sets(model, failure_sets, max_lost)
        else:
            if not self.is_flat:
                # The sum counts a unit once for each failed domain it uses.
                model.is_overconstrained = True
            lost = model.bound_largest_sum(counts.values(), failures)
            model.add_inequality(lost, max_lost.expression)
        yield model.sum_terms([max_lost], self.policy.keep - len(self.units))

    def _encode_failure_sets(
        self,
        model: ModelBuilder,
        failure_sets: Iterable[tuple[int, ...]],
        max_lost: Term,
    ) -> None:
        """Require that no set of failed domains loses over ``max_lost``."""
        # Presolve can merge single-member units, so count them together.
        single_counts = model.count_units_by_domain(
            [unit for unit in self.units if len(unit) == 1], self.level
        )
        nested_flags = [
            model.get_domain_flags(unit, self.level)
            for unit in self.units
            if len(unit) > 1
        ]
        for failed in failure_sets:
            lost = [single_counts[d] for d in failed if d in single_counts]
            lost += (
                model.add_nonzero_flag(
                    model.sum_terms(flags[d] for d in failed if d in flags)
                )
                for flags in nested_flags
            )
            model.add_inequality(
                model.sum_terms(lost).expression, max_lost.expression
            )


def _compute_max_coverage(
    bitsets: Set[int], set_count: int, best_size: int
) -> int:
    """Return the size of the largest union of ``set_count`` bitsets.

    :param best_size: the branch-and-bound incumbent, returned if it is larger.
    """
    ranked = sorted(bitsets, key=int.bit_count, reverse=True)
    union_size = functools.reduce(operator.or_, ranked, 0).bit_count()
    for index, bitset in enumerate(ranked):
        upper_bound = sum(
            map(int.bit_count, ranked[index : index + set_count])
        )
        if min(upper_bound, union_size) <= best_size:
            break
        remaining = {other & ~bitset for other in ranked[index + 1 :]}
        size = bitset.bit_count()
        best_size = size + _compute_max_coverage(
            remaining, set_count - 1, max(best_size - size, 0)
        )
    return best_size
