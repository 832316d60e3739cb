"""A partial plan, with its free capacity and constraints kept up to date."""

import collections
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from heat_sched_plugins.planning.solver.affinity_components import (
    AffinityComponent,
    find_affinity_components,
)
from heat_sched_plugins.planning.solver.constraints.base import (
    Constraint,
    update_count,
)
from heat_sched_plugins.planning.solver.domain_capacity import DomainCapacity
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IntArray,
    Level,
    Mask,
    Vector,
)
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: The two objectives, in order of priority: the weighted shortfall of the
#: soft policies, and the traffic cost.
Cost = tuple[int, int]


def sum_costs(costs: Mapping[Constraint, int]) -> Cost:
    """Sum the cost of each constraint into its objective."""
    traffic = sum(cost for c, cost in costs.items() if c.has_traffic_cost)
    return sum(costs.values()) - traffic, traffic


class SearchState:
    """The current host of each member of a subproblem.

    Constraints are stateful, so a subproblem can have only one search state.
    """

    def __init__(self, subproblem: Subproblem) -> None:
        self.subproblem = subproblem
        self.indexed = indexed = subproblem.indexed
        #: Each member's host.
        self.hosts = [UNASSIGNED] * len(indexed.paths)
        #: Indexed by resource and host; negative where a host is overloaded.
        self.free = indexed.free.copy()
        #: Views of the same values, which are faster for a single host.
        self._free_rows = [row.data for row in self.free]
        #: Each host's normalized free capacity, summed over the resources.
        self.free_sizes = indexed.size_scale @ self.free
        self._domain_capacity = DomainCapacity(
            self.free, indexed.member_demands
        )
        self.is_capacity_scarce = False
        self.components = find_affinity_components(subproblem.constraints)
        self.components_by_member = collections.defaultdict[
            int, list[AffinityComponent]
        ](list)
        for component in self.components:
            for member in component.members:
                self.components_by_member[member].append(component)
        #: By member, the constraints whose shortfall depends on its host.
        self.constraints_by_member = collections.defaultdict[
            int, list[Constraint]
        ](list)
        for constraint in subproblem.constraints:
            for member in (*constraint.members, *constraint.affecting_members):
                self.constraints_by_member[member].append(constraint)
        for member, host in enumerate(indexed.initial_hosts):
            if host != UNASSIGNED:
                self.hosts[member] = host
                self._record_assignment(member, host, 1)

    def assign_member(self, member: int, host: int) -> None:
        """Give an unassigned member a host, without any check."""
        self.hosts[member] = host
        self._update_capacity(member, host, 1)
        self._record_assignment(member, host, 1)

    def unassign_member(self, member: int) -> None:
        """Remove a new member from its host, if it has one."""
        host = self.hosts[member]
        if host != UNASSIGNED:
            self.hosts[member] = UNASSIGNED
            self._update_capacity(member, host, -1)
            self._record_assignment(member, host, -1)

    def _update_capacity(self, member: int, host: int, delta: int) -> None:
        indexed = self.indexed
        for free, amount in zip(
            self._free_rows, indexed.member_demands[member], strict=True
        ):
            free[host] -= delta * amount
        self.free_sizes[host] -= delta * indexed.member_sizes[member]
        self._domain_capacity.record_assignment(member, host, delta)

    def has_capacity(self, member: int, host: int) -> bool:
        """Return whether an unassigned member fits in a host's capacity."""
        for free, amount in zip(
            self._free_rows, self.indexed.member_demands[member], strict=True
        ):
            if free[host] < amount:
                return False
        return True

    def _record_assignment(self, member: int, host: int, delta: int) -> None:
        for constraint in self.constraints_by_member[member]:
            constraint.record_assignment(member, host, delta)
        for component in self.components_by_member[member]:
            domain = component.level.domain_by_host[host]
            update_count(component.used_domains, domain, delta)

    def move_members(self, moves: Iterable[tuple[int, int]]) -> None:
        """Apply (member, host) pairs. A host may be ``UNASSIGNED``."""
        for member, host in moves:
            if self.hosts[member] != host:
                self.unassign_member(member)
                if host != UNASSIGNED:
                    self.assign_member(member, host)

    def unassign_all(self) -> None:
        """Unassign all members of the subproblem. Existing members stay."""
        for member in self.subproblem.members:
            self.unassign_member(member)

    def list_unassigned(self, members: Iterable[int]) -> list[int]:
        """Return those of ``members`` that have no host."""
        return [m for m in members if self.hosts[m] == UNASSIGNED]

    def has_violation(self, members: Iterable[int]) -> bool:
        """Return whether a hard constraint on ``members`` is violated."""
        constraints: set[Constraint] = set()
        for member in members:
            constraints.update(self.constraints_by_member[member])
        for constraint in constraints:
            if constraint.is_hard and constraint.get_shortfall():
                return True
        return False

    def get_cost(self, constraints: Iterable[Constraint]) -> Cost:
        """Return the current cost of ``constraints``."""
        return sum_costs({c: c.get_cost() for c in constraints})

    def get_allowed_hosts(self, members: Iterable[int]) -> Mask:
        """Return the hosts on which any of the new ``members`` is allowed."""
        union = np.zeros(len(self.free_sizes), bool)
        masks = map(self.subproblem.allowed_hosts.__getitem__, members)
        for mask in {id(mask): mask for mask in masks}.values():
            union |= mask
        return union

    def get_max_members_per_host(self, members: Sequence[int]) -> Vector:
        """Bound how many of the unassigned ``members`` fit on each host."""
        max_counts = self.get_allowed_hosts(members) * len(members)
        if members:
            min_demand = self.indexed.demand[:, members].min(axis=1)
            for free, amount in zip(self.free, min_demand, strict=True):
                if amount:
                    max_counts = np.minimum(
                        max_counts, np.maximum(free, 0) // amount
                    )
        return max_counts

    def get_capacity_deficit(
        self,
        members: Iterable[int],
        level: Level,
        hosts: IntArray,
        domain_count: int = 1,
    ) -> Vector | None:
        """Return the fraction of demand that each host's domain lacks.

        :param members: only the demand of the unassigned ones counts.
        :param domain_count: the number of domains that share the demand.
        :returns: None if fewer than two of ``members`` are unassigned.
        """
        unassigned = self.list_unassigned(members)
        if len(unassigned) < 2:
            return None
        supply = self._domain_capacity.get_supply(
            level, map(self.subproblem.allowed_hosts.__getitem__, unassigned)
        )
        demands = map(self.indexed.member_demands.__getitem__, unassigned)
        domains = level.domains[hosts]
        deficit = np.zeros(len(hosts))
        for row, amounts in zip(
            supply, zip(*demands, strict=True), strict=True
        ):
            demand = sum(amounts) / domain_count
            available = row[domains]
            if demand and (len(hosts) != 1 or available[0] < demand):
                np.maximum(deficit, 1 - available / demand, out=deficit)
        return deficit
