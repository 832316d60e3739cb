"""Move a whole affinity component, which no swap of members can do."""

import random

import numpy as np

from heat_sched_plugins.planning.solver.affinity_components import (
    AffinityComponent,
)
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.heuristics.greedy import (
    assign_greedily,
)
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    OverloadingHostSelector,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IntArray,
    Vector,
)
from heat_sched_plugins.planning.solver.search_state import SearchState

#: The destination is the best of this many random domains. The best of all
#: domains would be the same in each attempt.
_DOMAIN_SAMPLE_SIZE = 32
#: A component *anchors* its members if its level has more domains than this.
#: A swap can move an anchored member only among a few hosts.
_MAX_UNANCHORED_DOMAINS = 8
#: The relative cost of an overload that swaps can remove, since the anchored
#: members alone do not cause it.
_REMOVABLE_OVERLOAD_COST = 0.25
#: The relative cost of the capacity that a member leaves unused on its host.
_WASTE_COST = 0.25


class _RelocationHostSelector(OverloadingHostSelector):
    """Prefers hosts that a member fills, after unanchored members leave."""

    def __init__(self, state: SearchState, weights: Vector) -> None:
        super().__init__(state, weights)
        self._overload_weights = weights
        indexed, members = state.indexed, state.subproblem.members
        demand = indexed.demand[:, members].sum(axis=1)
        utilization = demand / np.maximum(indexed.free.sum(axis=1), 1)
        scarcity = (utilization / (utilization.max(initial=0) or 1)) ** 2
        self._waste_weights = _WASTE_COST * scarcity * weights[:, 0]
        self._anchored_members = np.array(
            [
                member
                for member in members
                if any(
                    component.level.no_domain > _MAX_UNANCHORED_DOMAINS
                    for component in state.components_by_member[member]
                )
            ],
            np.intp,
        )
        self._anchored_hosts = np.full(len(self._anchored_members), UNASSIGNED)
        #: The free capacity if only the anchored members were assigned. The
        #: additional last column is for ``UNASSIGNED``.
        self._anchored_free = np.pad(indexed.free, ((0, 0), (0, 1)))

    def update_anchored_free(self) -> None:
        """Account for the anchored members that moved since the last call."""
        hosts = np.array(self.state.hosts)[self._anchored_members]
        for index in np.flatnonzero(hosts != self._anchored_hosts):
            member = self._anchored_members[index]
            demand = self.state.indexed.demand[:, member]
            self._anchored_free[:, self._anchored_hosts[index]] += demand
            self._anchored_free[:, hosts[index]] -= demand
        self._anchored_hosts = hosts

    def compute_total_cost(self) -> float:
        """Return the cost of all overloads."""
        self.update_anchored_free()
        hosts = (self.state.free < 0).any(axis=0).nonzero()[0]
        return float(
            self._weigh_overloads(
                -self.state.free.take(hosts, 1),
                -self._anchored_free.take(hosts, 1),
                hosts,
            ).sum()
        )

    def compute_overload_costs(self, member: int, hosts: IntArray) -> Vector:
        demand = self.state.indexed.demand[:, member, None]
        excess = demand - np.maximum(self.state.free.take(hosts, 1), 0)
        anchored_excess = demand - np.maximum(
            self._anchored_free.take(hosts, 1), 0
        )
        waste = -np.where((excess > 0).any(axis=0), anchored_excess, excess)
        costs: Vector = self._waste_weights @ np.maximum(waste, 0)
        costs += self._weigh_overloads(excess, anchored_excess, hosts)
        return costs

    def _weigh_overloads(
        self, excess: Vector, anchored_excess: Vector, hosts: IntArray
    ) -> Vector:
        overload = _REMOVABLE_OVERLOAD_COST * np.maximum(excess, 0)
        overload += (1 - _REMOVABLE_OVERLOAD_COST) * np.maximum(
            anchored_excess, 0
        )
        overload *= self._overload_weights.take(hosts, 1)
        return np.asarray(overload.sum(axis=0))


class ComponentRelocator:
    """Moves single-domain components to reduce the weighted overload.

    :param weights: the cost of a unit of overload, by resource and host. The
        caller may update it in place.
    """

    def __init__(
        self,
        state: SearchState,
        weights: Vector,
        rng: random.Random,
        deadline: Deadline,
    ) -> None:
        self._state = state
        self._rng = rng
        self._deadline = deadline
        self._movable = set(state.subproblem.members)
        self._selector = _RelocationHostSelector(state, weights)

    def try_relocation(self, candidates: list[int]) -> list[int]:
        """Move the component of one of ``candidates``, if the overload falls.

        :returns: the members that were reassigned.
        """
        state = self._state
        components = [
            component
            for member in candidates
            for component in state.components_by_member[member]
            if component.max_domains == 1
            and self._movable.issuperset(component.members)
        ]
        if not components:
            return []
        component = self._rng.choice(components)
        members = sorted(
            component.members, key=lambda m: -state.indexed.member_sizes[m]
        )
        largest = members[0]
        domains = component.level.domains
        hosts = np.flatnonzero(
            state.subproblem.allowed_hosts[largest]
            & (domains != domains[state.hosts[largest]])
        )
        if not len(hosts):
            return []
        old_cost = self._selector.compute_total_cost()
        destination = self._select_destination(component, largest, hosts)
        members += self._list_blocking_members(largest, destination)
        old_hosts = {member: state.hosts[member] for member in members}
        state.move_members((member, UNASSIGNED) for member in old_hosts)
        self._selector.update_anchored_free()
        failed = assign_greedily(
            self._selector,
            list(old_hosts),
            self._deadline,
            fail_fast=True,
            first_member_hosts=domains == domains[destination],
        )
        if failed or self._selector.compute_total_cost() >= old_cost:
            state.move_members(old_hosts.items())
            return []
        return list(old_hosts)

    def _select_destination(
        self, component: AffinityComponent, largest: int, hosts: IntArray
    ) -> int:
        """Return a host in the sampled domain with the least overload cost."""
        domains = component.level.domains[hosts]
        distinct_domains = np.bincount(domains).nonzero()[0].tolist()
        if len(distinct_domains) > _DOMAIN_SAMPLE_SIZE:
            sample = self._rng.sample(distinct_domains, _DOMAIN_SAMPLE_SIZE)
            is_sampled = np.isin(domains, sample)
            hosts, domains = hosts[is_sampled], domains[is_sampled]
        costs = self._selector.compute_overload_costs(largest, hosts)
        order = np.lexsort((costs, domains))
        domains, costs = domains[order], costs[order]
        # Each member is assumed to need a host of its own.
        ranks = np.arange(len(order)) - np.searchsorted(domains, domains)
        totals = np.bincount(domains, costs * (ranks < len(component.members)))
        firsts = np.flatnonzero(ranks == 0)
        return int(hosts[order[firsts[totals[domains[firsts]].argmin()]]])

    def _list_blocking_members(self, member: int, host: int) -> list[int]:
        return [
            other
            for constraint in self._state.constraints_by_member[member]
            if constraint.is_hard
            for other in constraint.list_blocking_members(
                member, host, self._rng
            )
            if other in self._movable
        ]
