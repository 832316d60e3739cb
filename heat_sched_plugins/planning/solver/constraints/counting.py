"""The base class of constraints on the number of units in each domain."""

import abc
from collections.abc import Hashable, Iterator

import numpy as np

from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.constraints.base import (
    Constraint,
    triangular_penalty,
    update_count,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    IndexedProblem,
    IntArray,
    Mask,
    Vector,
)


class CountingConstraint(Constraint):
    """Counts the units in each domain, and requires a domain of each member.

    A unit counts once in each domain in which it has a member.
    """

    def __init__(self, indexed: IndexedProblem, policy: Policy) -> None:
        super().__init__(indexed, policy)
        self._counts: Vector | None = None
        #: The unit count of each domain that has any.
        self.used_domains: dict[int, int] = {}
        #: By positive unit count, the number of domains that have it.
        self.histogram: dict[int, int] = {}
        #: For each unit, the number of its members in each domain.
        self.unit_domains: list[dict[int, int]] = [{} for _ in self.units]
        self.without_domain_count = 0
        membership_count = sum(map(len, self.units))
        #: An upper bound on what the unassigned members add to the counts.
        self.pending_count = membership_count
        #: Whether each member is in only one unit.
        self.has_disjoint_units = membership_count == len(self.members)
        #: Whether each unit has only one member.
        self.is_flat = membership_count == len(self.units)

    @property
    def counts(self) -> Vector:
        """The unit count of each domain. It is allocated on first use."""
        if self._counts is None:
            self._counts = np.zeros(self.level.no_domain + 1, np.int32)
            for domain, count in self.used_domains.items():
                self._counts[domain] = count
        return self._counts

    def record_assignment(self, member: int, host: int, delta: int) -> None:
        units = self.units_by_member.get(member)
        if units is None:
            return
        self.pending_count -= delta * len(units)
        domain = self.level.domain_by_host[host]
        if domain == self.level.no_domain:
            self.without_domain_count += delta
            return
        for unit in units:
            member_count = update_count(self.unit_domains[unit], domain, delta)
            # The unit's first member has entered, or its last one has left.
            if member_count == (delta > 0):
                count = update_count(self.used_domains, domain, delta)
                if self._counts is not None:
                    self._counts[domain] = count
                if count:
                    update_count(self.histogram, count, 1)
                if count != delta:
                    update_count(self.histogram, count - delta, -1)

    def get_shortfall(self) -> int:
        return self._get_domain_shortfall() + triangular_penalty(
            self.without_domain_count
        )

    def get_allowed_hosts(self) -> Mask:
        return self.level.has_domain

    def estimate_penalty(self, member: int, hosts: IntArray) -> Vector | None:
        if member not in self.units_by_member:
            return None
        domains = self.level.domains[hosts]
        penalty = self._estimate_domain_penalty(member, domains)
        if self.is_hard:
            return penalty
        return np.where(
            domains == self.level.no_domain,
            self.without_domain_count + 1,
            0 if penalty is None else penalty,
        )

    def get_symmetry_key(self, member: int) -> Hashable:
        return self.get_unit_key(member)

    def iter_host_features(self) -> Iterator[Vector]:
        yield self.level.symmetry_keys

    def _get_increments(self, member: int, domains: IntArray) -> Vector | int:
        """Return what an unassigned member adds to each domain's count."""
        increments: Vector | int = len(self.units_by_member[member])
        for unit in self.units_by_member[member]:
            if len(unit_domains := self.unit_domains[unit]) == 1:
                increments = increments - (domains == next(iter(unit_domains)))
            elif unit_domains:
                is_present = np.zeros(self.level.no_domain + 1, np.int32)
                is_present[list(unit_domains)] = 1
                increments = increments - is_present[domains]
        return increments

    def _score_imbalance(
        self, member: int, hosts: IntArray, min_count: int
    ) -> Vector:
        """Score how far a member raises each count above ``min_count``."""
        domains = self.level.domains[hosts]
        surplus = np.maximum(self.counts[domains] - min_count, 0)
        return surplus * self._get_increments(member, domains)

    @abc.abstractmethod
    def _get_domain_shortfall(self) -> int:
        """Return the shortfall, ignoring the members without a domain."""

    @abc.abstractmethod
    def _estimate_domain_penalty(
        self, member: int, domains: IntArray
    ) -> Vector | None:
        """Estimate an unassigned member's penalty in each real domain."""
