"""The constraint of the ``require`` policy type."""

from collections.abc import Hashable, Iterator

import numpy as np

from heat_sched_plugins.model.policies import Require
from heat_sched_plugins.planning.solver.constraints.base import (
    Constraint,
    ModelBuilder,
    SearchView,
    Term,
    triangular_penalty,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    IndexedProblem,
    IntArray,
    Mask,
    Vector,
)


class RequireConstraint(Constraint):
    """The group's servers use only hosts that match ``specs``."""

    matching_hosts: Mask
    holds_for_subsets = True

    def __init__(self, indexed: IndexedProblem, policy: Require) -> None:
        super().__init__(indexed, policy)
        self.members = [m for m in self.members if indexed.is_server[m]]
        self.matching_hosts = indexed.get_host_mask(
            indexed.problem.matches[policy.path]
        )
        self._unmatched_count = 0

    def record_assignment(self, member: int, host: int, delta: int) -> None:
        if not self.matching_hosts[host]:
            self._unmatched_count += delta

    def get_shortfall(self) -> int:
        return triangular_penalty(self._unmatched_count)

    def get_lower_bound(self, state: SearchView) -> int:
        unassigned = state.list_unassigned(self.members)
        max_counts = state.get_max_members_per_host(unassigned)
        overflow = len(unassigned) - int(max_counts[self.matching_hosts].sum())
        return triangular_penalty(self._unmatched_count + max(overflow, 0))

    def get_allowed_hosts(self) -> Mask:
        return self.matching_hosts

    def estimate_penalty(self, member: int, hosts: IntArray) -> Vector | None:
        if self.is_hard:
            return None
        return np.where(
            self.matching_hosts[hosts], 0, self._unmatched_count + 1
        )

    def get_symmetry_key(self, member: int) -> Hashable:
        return self.get_unit_key(member)

    def iter_host_features(self) -> Iterator[Vector]:
        yield self.matching_hosts

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        yield model.sum_terms(
            count
            for host, count in model.iter_host_counts(self.members)
            if not self.matching_hosts[host]
        )
