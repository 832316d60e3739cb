"""A complete plan in which a few members can be reassigned in microseconds.

One NumPy call costs as much as testing a dozen hosts in Python, so this module
uses lists and integers where ``SearchState`` uses arrays.
"""

import collections
import functools
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from heat_sched_plugins.planning.solver.constraints import build_constraints
from heat_sched_plugins.planning.solver.constraints.base import Constraint
from heat_sched_plugins.planning.solver.indexed_problem import UNASSIGNED
from heat_sched_plugins.planning.solver.search_state import SearchState

Value = TypeVar('Value')

#: A reassignment backtracks until it has used this many nodes per member.
_NODES_PER_MEMBER = 4
#: The work of evaluating one pair on one host. A node costs 1.
_WORK_PER_PAIR = 1 / 60
#: The work of caching one peer. It limits the memory that a large group uses.
_WORK_PER_CACHED_PEER = 0.25
#: The work of testing one constraint on one host.
_WORK_PER_CONSTRAINT = 1.2


class LazyTable(dict[int, Value]):
    """Caches a function of an index. A hit is faster than a call."""

    def __init__(self, compute_value: Callable[[int], Value]) -> None:
        self._compute_value = compute_value

    def __missing__(self, index: int) -> Value:
        value = self[index] = self._compute_value(index)
        return value


class TrafficPlan:
    """A copy of the plan in ``state``, which it does not modify."""

    def __init__(self, state: SearchState) -> None:
        indexed, subproblem = state.indexed, state.subproblem
        self._state = state
        self.hosts = list(state.hosts)
        self.traffic_cost = state.get_cost(subproblem.constraints)[1]
        #: The CPU cost of all reassignments, in search nodes.
        self.work = 0.0
        #: By member, (peer, cost per unit of distance), most costly first.
        self.peers = LazyTable(self._list_peers)
        #: By host, its new members.
        self.members_by_host = collections.defaultdict[int, list[int]](list)
        for member in subproblem.members:
            self.members_by_host[self.hosts[member]].append(member)
        #: Indexed by two hosts.
        self.distances = LazyTable(
            lambda host: LazyTable(
                functools.partial(indexed.get_distance, host)
            )
        )
        self._allowed_hosts = {
            member: mask.data
            for member, mask in subproblem.allowed_hosts.items()
        }
        self._pack_capacity()
        self._load_constraints()

    def _pack_capacity(self) -> None:
        """Represent each resource vector as one integer of bit fields.

        Each field of a host's free capacity has its top bit set. Subtracting
        one or two demands clears that bit if the resource is insufficient.
        """
        free, demand = self._state.free, self._state.indexed.demand
        max_amount = max(free.max(initial=0), demand.max(initial=0))
        width = int(max_amount).bit_length() + 2
        units = np.array([1 << width * i for i in range(len(free))], object)
        self._guard_bits: int = sum(units) << width - 1
        self._free: list[int] = (units @ free + self._guard_bits).tolist()
        self._demands: list[int] = (units @ demand).tolist()

    def _load_constraints(self) -> None:
        """Copy the constraints that can have a shortfall."""
        subproblem = self._state.subproblem
        policies = [
            c.policy for c in subproblem.constraints if c.can_have_shortfall
        ]
        self._constraints: list[list[Constraint]] = [[] for _ in self.hosts]
        for constraint in build_constraints(subproblem.indexed, policies):
            for member in (*constraint.members, *constraint.affecting_members):
                self._constraints[member].append(constraint)
        for member, host in enumerate(self.hosts):
            self._record_assignment(member, host, 1)

    def _list_peers(self, member: int) -> list[tuple[int, int]]:
        costs = collections.defaultdict[int, int](int)
        for constraint in self._state.constraints_by_member[member]:
            for peer in constraint.list_peers(member):
                costs[peer] += constraint.cost_per_distance
        self.work += len(costs) * _WORK_PER_CACHED_PEER
        return sorted(costs.items(), key=lambda item: -item[1])

    def _record_assignment(self, member: int, host: int, delta: int) -> None:
        for constraint in self._constraints[member]:
            constraint.record_assignment(member, host, delta)
            self.work += _WORK_PER_CONSTRAINT / 2

    def try_reassignment(
        self,
        members: Sequence[int],
        first_host: int,
        hosts: Collection[int],
        tolerance: float,
    ) -> None:
        """Reassign ``members`` in order, or leave the plan unchanged.

        A depth-first search takes the first assignment that satisfies the hard
        constraints and does not raise the soft shortfall.

        :param first_host: the host of ``members[0]``.
        :param hosts: the candidates for the other members.
        :param tolerance: the maximum increase of the traffic cost.
        """
        plan, free, demands = self.hosts, self._free, self._demands
        guard_bits, distances = self._guard_bits, self.distances
        peers_by_member, constraints = self.peers, self._constraints
        soft = {c for m in members for c in constraints[m] if not c.is_hard}
        max_soft_cost = sum([c.get_cost() for c in soft])
        remaining_nodes = _NODES_PER_MEMBER * len(members)

        def try_constraints(member: int, host: int) -> bool:
            self._record_assignment(member, host, 1)
            if (
                any(
                    c.is_hard and c.get_shortfall()
                    for c in constraints[member]
                )
                or sum([c.get_cost() for c in soft]) > max_soft_cost
            ):
                self._record_assignment(member, host, -1)
                return False
            return True

        def assign_from(
            depth: int, candidates: Collection[int], max_cost: float
        ) -> int | None:
            """Return the cost of the assigned ``members[depth:]``, or None."""
            nonlocal remaining_nodes
            if depth == len(members):
                return 0
            remaining_nodes -= 1
            member = members[depth]
            demand, peers = demands[member], peers_by_member[member]
            allowed = self._allowed_hosts[member]
            options = []
            fitting_count = 0
            for host in candidates:
                remainder = free[host] - demand
                if remainder & guard_bits == guard_bits and allowed[host]:
                    fitting_count += 1
                    # An unassigned peer that does not fit on the same host
                    # will be at a distance of at least 1.
                    cost = future_cost = 0
                    row = distances[host]
                    for peer, weight in peers:
                        if (peer_host := plan[peer]) != UNASSIGNED:
                            cost += weight * row[peer_host]
                        elif ~(remainder - demands[peer]) & guard_bits:
                            future_cost += weight
                    if cost + future_cost <= max_cost:
                        estimate = 2 * cost + future_cost
                        options.append((estimate, remainder, cost, host))
            self.work += 1 + fitting_count * len(peers) * _WORK_PER_PAIR
            options.sort()
            for _, remainder, cost, host in options:
                if constraints[member] and not try_constraints(member, host):
                    continue
                plan[member], free[host] = host, remainder
                other_cost = assign_from(depth + 1, hosts, max_cost - cost)
                if other_cost is not None:
                    return cost + other_cost
                plan[member], free[host] = UNASSIGNED, remainder + demand
                if constraints[member]:
                    self._record_assignment(member, host, -1)
                if remaining_nodes < 0:
                    break
            return None

        old_hosts = [(member, plan[member]) for member in members]
        old_cost = self._unassign_members(old_hosts)
        new_cost = assign_from(0, (first_host,), old_cost + tolerance)
        if new_cost is None:
            for member, host in old_hosts:
                plan[member] = host
                free[host] -= demands[member]
                if constraints[member]:
                    self._record_assignment(member, host, 1)
            return
        self.traffic_cost += new_cost - old_cost
        for member, host in old_hosts:
            self.members_by_host[host].remove(member)
            self.members_by_host[plan[member]].append(member)

    def _unassign_members(self, assignments: list[tuple[int, int]]) -> int:
        """Remove (member, host) pairs; return the cost of their traffic."""
        plan = self.hosts
        cost = pair_count = 0
        for member, host in assignments:
            row, peers = self.distances[host], self.peers[member]
            pair_count += len(peers)
            for peer, weight in peers:
                if plan[peer] != UNASSIGNED:
                    cost += weight * row[plan[peer]]
            plan[member] = UNASSIGNED
            self._free[host] += self._demands[member]
            if self._constraints[member]:
                self._record_assignment(member, host, -1)
        self.work += len(assignments) / 2 + 2 * pair_count * _WORK_PER_PAIR
        return cost

    def count_evictions(
        self, host: int, arriving: Sequence[int], residents: Sequence[int]
    ) -> int:
        """Return how many of the first ``residents`` must leave ``host``.

        :param arriving: one or two members that need capacity on the host.
        """
        remainder = self._free[host]
        for member in arriving:
            remainder -= self._demands[member]
        for count, resident in enumerate(residents):
            if not ~remainder & self._guard_bits:
                return count
            remainder += self._demands[resident]
        return len(residents)
