"""Remove overloads by moves and swaps that satisfy the hard constraints.

Each step takes one overloaded host and scores, in one array, every swap of
one or two of its members for a member of another host or for nothing. On a
large problem it scores a sample of them. If no swap reduces the weighted
overload, the weight of that host's overload grows.
"""

import itertools
import math
import random

import numpy as np

from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    filter_by_hard_constraints,
)
from heat_sched_plugins.planning.solver.heuristics.relocation import (
    ComponentRelocator,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IntArray,
    Vector,
)
from heat_sched_plugins.planning.solver.search_state import SearchState

#: One step considers at most this many members of the overloaded host.
_MAX_OUTGOING_CANDIDATES = 6
#: One step samples about this many swap partners.
_MAX_PARTNERS = 600
#: One step checks at most this many swaps against the constraints.
_MAX_SWAP_ATTEMPTS = 6
#: The weight that an overload gains in each step that fails to reduce it.
_WEIGHT_INCREMENT = 1.0
#: Weights lose a fraction of what they gained, at an interval in steps that
#: is the number of members or this minimum.
_MIN_DECAY_INTERVAL = 100
_DECAY_RATE = 0.3
#: A swap must reduce the weighted overload by at least this amount.
_MIN_IMPROVEMENT = 1e-9
#: A member that has moved is no swap partner for up to this many steps.
_MAX_TABU_STEPS = 5


class OverloadRepair:
    """A tabu search on a complete plan that violates only capacity.

    It has its own compact indexes: an *item* for a member, and a *bin* for a
    host. After the members comes one empty item for each bin, so that a move
    is a swap with an empty item.
    """

    def __init__(
        self, state: SearchState, deadline: Deadline, seed: int
    ) -> None:
        self._state = state
        self._deadline = deadline
        self._rng = random.Random(seed)
        #: The member of each item, and the host of each bin.
        self._members = members = list(state.subproblem.members)
        self._hosts = hosts = np.flatnonzero(state.get_allowed_hosts(members))
        self._item_by_member = {m: item for item, m in enumerate(members)}
        self._bin_by_host = np.full(len(state.free_sizes), UNASSIGNED)
        self._bin_by_host[hosts] = np.arange(len(hosts))
        member_bins = self._bin_by_host[[state.hosts[m] for m in members]]
        #: The current bin of each item.
        self._bins = np.concatenate([member_bins, np.arange(len(hosts))])
        # Unlike indexing, take() keeps each resource's row contiguous.
        demand = state.indexed.demand.take(members, axis=1)
        self._demand = np.pad(demand, ((0, 0), (0, len(hosts)))).astype(float)
        self._free = state.free.take(hosts, axis=1).astype(float)
        self._base_weights = 1 / np.maximum(
            demand.mean(axis=1, keepdims=True), 1
        )
        #: Indexed by resource and host, not by bin.
        self._weights = np.ones(state.free.shape) * self._base_weights
        self._relocator = ComponentRelocator(
            state, self._weights, self._rng, deadline
        )
        #: By item and bin, the constraints' answer at the last refresh.
        #: The last row is for the empty items.
        self._is_allowed = np.ones((len(members) + 1, len(hosts)), bool)
        self._rows = np.minimum(np.arange(len(self._bins)), len(members))
        self._sampler = np.random.default_rng(seed)
        self._has_hard_constraint = [
            any(c.is_hard for c in state.constraints_by_member[member])
            for member in members
        ]
        for item, member in enumerate(members):
            self._is_allowed[item] = state.subproblem.allowed_hosts[member][
                hosts
            ]
            self._refresh_allowed_bins(item)
        self._tabu_until = np.zeros(len(self._bins), int)
        self._step = 0

    def remove_overloads(
        self, max_stalled_steps: int, max_steps: float = math.inf
    ) -> bool:
        """Return whether a plan was found in which all members fit.

        :param max_stalled_steps: stop after this many steps in which the
            total overload has reached no new minimum.
        """
        min_overload, last_step = np.inf, 0
        decay_interval = max(_MIN_DECAY_INTERVAL, len(self._members))
        while True:
            overloaded = (self._free < 0).any(axis=0).nonzero()[0]
            if not len(overloaded):
                return True
            deficits = np.minimum(self._free.take(overloaded, 1), 0)
            overload = -(deficits * self._base_weights).sum()
            if overload < min_overload - _MIN_IMPROVEMENT:
                min_overload = overload
                last_step = self._step + max_stalled_steps
            if self._step >= min(last_step, max_steps):
                return False
            self._deadline.raise_if_expired()
            self._step += 1
            self._refresh_allowed_bins(self._step % len(self._members))
            source = int(overloaded[self._rng.randrange(len(overloaded))])
            if not self._apply_best_swap(source):
                resources = self._free[:, source] < 0
                increment = (
                    self._base_weights[resources, 0] * _WEIGHT_INCREMENT
                )
                self._weights[resources, self._hosts[source]] += increment
                self._relocate_component(source)
            if self._step % decay_interval == 0:
                self._weights += (
                    self._base_weights - self._weights
                ) * _DECAY_RATE

    def _refresh_allowed_bins(self, item: int) -> None:
        if self._has_hard_constraint[item]:
            state, member = self._state, self._members[item]
            current_host = state.hosts[member]
            hosts = state.subproblem.allowed_hosts[member].nonzero()[0]
            state.unassign_member(member)
            hosts = filter_by_hard_constraints(state, member, hosts)
            state.assign_member(member, current_host)
            self._is_allowed[item] = False
            self._is_allowed[item, self._bin_by_host[hosts]] = True

    def _apply_best_swap(self, source: int) -> bool:
        """Apply an improving swap on bin ``source``, if there is one."""
        items = (self._bins == source).nonzero()[0][:-1].tolist()
        if len(items) > _MAX_OUTGOING_CANDIDATES:
            items = self._rng.sample(items, _MAX_OUTGOING_CANDIDATES)
        partners = self._select_partners(source, items)
        if not len(partners):
            return False
        # A pair with the bin's empty item represents one outgoing member.
        items.append(len(self._members) + source)
        outgoing_pairs = np.array(list(itertools.combinations(items, 2)))
        deltas = self._score_swaps(source, outgoing_pairs, partners)
        for _ in range(_MAX_SWAP_ATTEMPTS):
            row, column = divmod(int(deltas.argmin()), len(partners))
            if deltas[row, column] > -_MIN_IMPROVEMENT:
                break
            partner = int(partners[column])
            if self._try_swap(source, outgoing_pairs[row].tolist(), partner):
                return True
            deltas[row, self._bins[partners] == self._bins[partner]] = np.inf
        return False

    def _select_partners(self, source: int, items: list[int]) -> IntArray:
        """Return items that can replace any of ``items`` in bin ``source``."""
        bins = self._bins
        is_partner = self._is_allowed[:, source].take(self._rows)
        is_partner &= (bins != source) & (self._tabu_until < self._step)
        partners: IntArray = is_partner.nonzero()[0]
        if len(partners) <= _MAX_PARTNERS:
            return partners
        # Each item has an equal share, however few bins it is allowed in.
        is_reachable = self._is_allowed[items].take(bins[partners], 1)
        counts = np.maximum(is_reachable.sum(axis=1, keepdims=True), 1)
        rates = _MAX_PARTNERS / len(items) / counts
        is_reachable &= self._sampler.random(len(partners)) < rates
        return partners.compress(is_reachable.any(axis=0))

    def _score_swaps(
        self, source: int, outgoing_pairs: IntArray, partners: IntArray
    ) -> Vector:
        """Return the change in weighted overload, by pair and partner."""
        bins, demand = self._bins[partners], self._demand
        partner_free = self._free.take(bins, 1)
        partner_weights = self._weights.take(self._hosts[bins], 1)
        source_free = self._free[:, source]
        source_weights = self._weights[:, self._hosts[source]]
        outgoing_demand = demand.take(outgoing_pairs, axis=1).sum(axis=2)
        # By resource, pair and partner, the net demand that leaves the source.
        transfer = (
            outgoing_demand[:, :, None] - demand.take(partners, 1)[:, None]
        )
        partner_overload = np.maximum(transfer - partner_free[:, None, :], 0)
        source_balance = np.minimum(transfer + source_free[:, None, None], 0)
        deltas: Vector = np.einsum(
            'rij,rj->ij', partner_overload, partner_weights
        )
        deltas -= np.einsum('rij,r->ij', source_balance, source_weights)
        deltas += np.einsum(
            'rj,rj->j', np.minimum(partner_free, 0), partner_weights
        )
        deltas += np.minimum(source_free, 0) @ source_weights
        is_valid = (
            self._is_allowed[self._rows[outgoing_pairs]]
            .take(bins, 2)
            .all(axis=1)
        )
        is_valid &= transfer.any(axis=0)
        deltas[~is_valid] = np.inf
        return deltas

    def _try_swap(
        self, source: int, outgoing: list[int], partner: int
    ) -> bool:
        """Apply a swap, and revert it if it violates a hard constraint."""
        state, members, hosts = self._state, self._members, self._hosts
        destination = int(self._bins[partner])
        moves = [(item, source, destination) for item in outgoing]
        moves.append((partner, destination, source))
        moves = [move for move in moves if move[0] < len(members)]
        state.move_members(
            (members[i], int(hosts[new])) for i, _, new in moves
        )
        if state.has_violation(members[item] for item, _, _ in moves):
            state.move_members(
                (members[i], int(hosts[old])) for i, old, _ in moves
            )
            for item, _, _ in moves:
                self._refresh_allowed_bins(item)
            return False
        for item, _, _ in moves:
            self._record_move(item)
        return True

    def _relocate_component(self, source: int) -> None:
        items = (self._bins == source).nonzero()[0][:-1]
        candidates = [self._members[item] for item in items]
        for member in self._relocator.try_relocation(candidates):
            self._record_move(self._item_by_member[member])
            self._refresh_allowed_bins(self._item_by_member[member])

    def _record_move(self, item: int) -> None:
        """Copy an item's new host from the search state, and make it tabu."""
        self._free[:, self._bins[item]] += self._demand[:, item]
        host = self._state.hosts[self._members[item]]
        self._bins[item] = self._bin_by_host[host]
        self._free[:, self._bins[item]] -= self._demand[:, item]
        tabu_steps = self._rng.randint(1, _MAX_TABU_STEPS)
        self._tabu_until[item] = self._step + tabu_steps
