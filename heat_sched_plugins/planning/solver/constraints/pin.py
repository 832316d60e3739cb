"""The constraint of the ``pin`` policy type."""

import collections
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from heat_sched_plugins.model.policies import Pin
from heat_sched_plugins.model.topology import Location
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


class PinConstraint(Constraint):
    """Each member uses only the hosts of its pinned domain."""

    holds_for_subsets = True

    def __init__(self, indexed: IndexedProblem, policy: Pin) -> None:
        super().__init__(indexed, policy)
        request_members = indexed.problem.request.members
        members_by_location = collections.defaultdict(list)
        for member in self.members:
            pinned = request_members[indexed.paths[member]].pinned_domains
            key = frozenset(pinned.get(policy.level, {}).items())
            members_by_location[key].append(member)
        #: For each pinned domain, its members and its hosts. A member without
        #: one may use each host that has a domain.
        self._partitions = [
            (members, self._build_host_mask(dict(key)))
            for key, members in members_by_location.items()
        ]
        self._host_masks = {
            member: hosts
            for members, hosts in self._partitions
            for member in members
        }
        self._displaced_count = 0

    def _build_host_mask(self, location: Location) -> Mask:
        hosts = self.level.has_domain
        for name, domain in location.items():
            level = self.indexed.get_level(name)
            index = level.domain_index.get(domain, level.no_domain)
            hosts = hosts & ((level.domains == index) | ~level.has_domain)
        return hosts

    def record_assignment(self, member: int, host: int, delta: int) -> None:
        if not self._host_masks[member][host]:
            self._displaced_count += delta

    def get_shortfall(self) -> int:
        return triangular_penalty(self._displaced_count)

    def get_lower_bound(self, state: SearchView) -> int:
        count = self._displaced_count
        for members, hosts in self._partitions:
            if unassigned := state.list_unassigned(members):
                max_counts = state.get_max_members_per_host(unassigned)
                count += max(len(unassigned) - int(max_counts[hosts].sum()), 0)
        return triangular_penalty(count)

    def iter_host_restrictions(self) -> Iterator[tuple[Sequence[int], Mask]]:
        yield from self._partitions

    def estimate_penalty(self, member: int, hosts: IntArray) -> Vector | None:
        if self.is_hard:
            return None
        is_pinned_domain = self._host_masks[member][hosts]
        return np.where(is_pinned_domain, 0, self._displaced_count + 1)

    def get_symmetry_key(self, member: int) -> Hashable:
        return id(self._host_masks[member])

    def iter_host_features(self) -> Iterator[Vector]:
        for _, hosts in self._partitions:
            yield hosts

    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        yield model.sum_terms(
            count
            for members, hosts in self._partitions
            for host, count in model.iter_host_counts(members)
            if not hosts[host]
        )
