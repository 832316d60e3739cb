"""The constraint of the ``exclusive`` policy type."""

from collections.abc import Hashable, Iterator

import numpy as np

from heat_sched_plugins.model.policies import Exclusive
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


class ExclusiveConstraint(Constraint):
    """No other server is in a domain that the group's servers use."""

    is_assigned_first = True

    def __init__(self, indexed: IndexedProblem, policy: Exclusive) -> None:
        super().__init__(indexed, policy)
        self.members = [m for m in self.members if indexed.is_server[m]]
        self.affecting_members = [
            member
            for member, is_server in enumerate(indexed.is_server)
            if is_server and member not in self.units_by_member
        ]
        #: By domain, whether it has a server from outside the request.
        self._is_occupied = np.append(
            self.level.sum_by_domain(indexed.non_member_counts) > 0, False
        )
        #: By domain, the servers of the group and all other servers.
        self._group_counts = np.zeros(len(self._is_occupied), np.int32)
        self._other_counts = self._is_occupied.astype(np.int32)
        self._shared_domain_count = 0
        self._without_domain_count = 0

    def record_assignment(self, member: int, host: int, delta: int) -> None:
        domain = self.level.domain_by_host[host]
        same_side, opposite_side = self._get_counts(member)
        if domain != self.level.no_domain:
            same_side[domain] += delta
            if opposite_side[domain] and same_side[domain] == (delta > 0):
                self._shared_domain_count += delta
        elif member in self.units_by_member:
            self._without_domain_count += delta

    def _get_counts(self, member: int) -> tuple[Vector, Vector]:
        """Return the counts that include ``member``, then the other ones."""
        if member in self.units_by_member:
            return self._group_counts, self._other_counts
        return self._other_counts, self._group_counts

    def get_shortfall(self) -> int:
        shared_penalty = triangular_penalty(self._shared_domain_count)
        return shared_penalty + triangular_penalty(self._without_domain_count)

    def get_allowed_hosts(self) -> Mask:
        is_occupied = self._is_occupied[self.level.domains]
        return np.where(is_occupied, False, self.level.has_domain)

    def estimate_penalty(self, member: int, hosts: IntArray) -> Vector:
        domains = self.level.domains[hosts]
        same_side, opposite_side = self._get_counts(member)
        becomes_shared = (opposite_side[domains] > 0) & (
            same_side[domains] == 0
        )
        penalty: Vector = becomes_shared * (self._shared_domain_count + 1)
        if member in self.units_by_member:
            penalty[domains == self.level.no_domain] = (
                self._without_domain_count + 1
            )
        return penalty

    def score_lookahead(
        self, member: int, hosts: IntArray, state: SearchView
    ) -> Vector | None:
        """Use few domains, since no other server can use their capacity."""
        if member not in self.units_by_member:
            return None
        return np.equal(self._group_counts[self.level.domains[hosts]], 0)

    def get_symmetry_key(self, member: int) -> Hashable:
        return self.get_unit_key(member)

    def iter_host_features(self) -> Iterator[Vector]:
        yield self.level.symmetry_keys
        yield self._is_occupied[self.level.domains]

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        yield model.count_without_domain(self.members, self.level)
        other_flags = model.get_domain_flags(
            self.affecting_members, self.level
        )
        group_flags = model.get_domain_flags(self.members, self.level)
        yield model.sum_terms(
            flag
            if self._is_occupied[domain]
            else model.add_conjunction_flag(flag, other_flags[domain])
            for domain, flag in group_flags.items()
            if self._is_occupied[domain] or domain in other_flags
        )
