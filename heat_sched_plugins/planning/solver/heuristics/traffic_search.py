"""Reduce the traffic cost of a plan by simulated annealing.

Each step forces one member onto another host, together with its heaviest
peers, and reassigns the members that it displaces.
"""

import math
import random
import statistics

from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.heuristics.traffic_plan import (
    LazyTable,
    TrafficPlan,
)
from heat_sched_plugins.planning.solver.indexed_problem import Level, Mask
from heat_sched_plugins.planning.solver.search_state import SearchState

#: The work budget for each second of the time limit. It takes a third of it.
_WORK_PER_SECOND = 80_000
#: The work per member of the descent, the short annealing and the long one.
_DESCENT_WORK, _SHORT_WORK, _LONG_WORK = 60, 140, 1800
#: The long annealing runs if the other rounds save this fraction of the cost.
_MIN_IMPROVEMENT = 0.01
#: A round's temperatures, as multiples of the mean ``cost_per_distance``.
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 1.0, 0.08
#: A peer joins a cluster if its cost exceeds a random threshold, whose scale
#: is this multiple of the mean cost.
_CLUSTER_THRESHOLD = 0.35
_MAX_CLUSTER_SIZE = 6
#: The probability that a step also reassigns members that it need not move.
_EXTRA_CLUSTER_PROBABILITY = 0.35
#: The probability that those are on a random host, and not on a peer's.
_RANDOM_HOST_PROBABILITY = 0.7
#: The probability that it evicts one more member than capacity requires.
_EXTRA_EVICTION_PROBABILITY = 0.2
#: The probabilities that a target is a peer's host, and that it is near one.
_PEER_HOST_PROBABILITY, _PEER_DOMAIN_PROBABILITY = 0.35, 0.3
#: The pairs to sample in search of one that is on different hosts.
_MAX_PAIR_SAMPLES = 4
#: The probability that they must also be in different innermost domains.
_DISTANT_PAIR_PROBABILITY = 0.8

_ANY_DOMAIN = -1


class TrafficSearch:
    """Improves the complete plan in ``state``. ``best_hosts`` is the result.

    It keeps the hard constraints, and never raises the soft shortfall.

    :param min_cost: a lower bound on the traffic cost.
    """

    def __init__(
        self, state: SearchState, min_cost: int, deadline: Deadline
    ) -> None:
        self._state = state
        self._min_cost = min_cost
        self._deadline = deadline
        self._random = random.Random(0).random
        self._plan = TrafficPlan(state)
        self._movable = state.subproblem.allowed_hosts
        traffic = [c for c in state.subproblem.constraints if c.pair_count]
        self._members = sorted(
            self._movable.keys() & {m for c in traffic for m in c.members}
        )
        self._mean_cost = statistics.fmean(
            c.cost_per_distance for c in traffic
        )
        self._level = state.indexed.distance_levels[:2][-1]
        tables = {
            id(mask): _index_hosts(mask, self._level)
            for mask in self._movable.values()
        }
        #: By member and domain, its allowed hosts.
        self._allowed_hosts = {
            member: tables[id(mask)] for member, mask in self._movable.items()
        }
        #: By member, the groups that a policy keeps in few domains with it.
        self._affine_groups = LazyTable(
            lambda member: [
                c.members
                for c in state.constraints_by_member[member]
                if c.domain_limit
            ]
        )
        self._best_cost = self._plan.traffic_cost
        self.best_hosts = list(state.hosts)

    def improve_plan(self) -> None:
        """Search until the lower bound, a stall or the end of the budget."""
        initial_cost = self._best_cost
        budget = _WORK_PER_SECOND * self._deadline.time_limit
        for work_per_member, temperature_scale in (
            (_DESCENT_WORK, 0.0),
            (_SHORT_WORK, self._mean_cost / 3),
            (_LONG_WORK, self._mean_cost),
        ):
            if work_per_member == _LONG_WORK and self._best_cost > (
                initial_cost * (1 - _MIN_IMPROVEMENT)
            ):
                break
            work = work_per_member * len(self._members)
            self._run_round(
                min(work, budget - self._plan.work), temperature_scale
            )

    def _run_round(self, work: float, temperature_scale: float) -> None:
        """Run one geometric cooling schedule."""
        plan = self._plan
        end = plan.work + work
        ratio = _INITIAL_TEMPERATURE / _FINAL_TEMPERATURE
        while plan.work < end and self._best_cost > self._min_cost:
            self._deadline.raise_if_expired()
            temperature = _FINAL_TEMPERATURE * ratio ** (
                (end - plan.work) / work
            )
            self._run_step(
                self._sample_exponential(temperature * temperature_scale)
            )
            if plan.traffic_cost < self._best_cost:
                self._best_cost = plan.traffic_cost
                self.best_hosts = list(plan.hosts)

    def _run_step(self, tolerance: float) -> None:
        plan = self._plan
        member, target = self._sample_move()
        plan.work += 0.5
        if target == plan.hosts[member]:
            return
        members = self._sample_members(member, target)
        hosts = self._sample_candidates(members, target)
        plan.work += 2
        plan.try_reassignment(members, target, hosts, tolerance)

    def _sample_candidates(self, members: list[int], target: int) -> set[int]:
        """Return the hosts of ``members`` and of peers, and a few others."""
        plan, draw = self._plan, self._random
        hosts = {target}
        for member in members:
            host, choice = plan.hosts[member], draw()
            anchor = target if choice < 0.4 else host if choice < 0.8 else None
            hosts.add(host)
            hosts.add(self._sample_host(member, anchor))
            peers = plan.peers[member]
            if len(peers) > 3:
                start = int(draw() * (len(peers) - 2))
                peers = peers[start : start + 3]
            for peer, _ in peers:
                hosts.add(plan.hosts[peer])
        return hosts

    def _sample_move(self) -> tuple[int, int]:
        """Return a member and a target, often near one of its peers."""
        plan, draw = self._plan, self._random
        for _ in range(_MAX_PAIR_SAMPLES):
            member = self._members[int(draw() * len(self._members))]
            peers = plan.peers[member]
            host = plan.hosts[peers[int(draw() * len(peers))][0]]
            min_distance = 2 if draw() < _DISTANT_PAIR_PROBABILITY else 1
            if plan.distances[host][plan.hosts[member]] >= min_distance:
                break
        choice = draw() - _PEER_HOST_PROBABILITY
        if choice < 0:
            return member, host
        anchor = host if choice < _PEER_DOMAIN_PROBABILITY else None
        return member, self._sample_host(member, anchor)

    def _sample_host(self, member: int, anchor: int | None) -> int:
        """Return an allowed host, in the domain of ``anchor`` if possible."""
        hosts = self._allowed_hosts[member][
            _ANY_DOMAIN
            if anchor is None
            else self._level.domain_by_host[anchor]
        ]
        return hosts[int(self._random() * len(hosts))]

    def _sample_members(self, member: int, target: int) -> list[int]:
        """Return the members to reassign, in order, ``member`` first."""
        plan, draw = self._plan, self._random
        threshold = self._sample_exponential(
            _CLUSTER_THRESHOLD * self._mean_cost
        )
        selected: set[int] = set()
        members = self._sample_cluster(member, threshold, selected)
        arriving = [
            m for m in members[:2] if plan.hosts[m] == plan.hosts[member]
        ]
        residents = plan.members_by_host[target]
        start = int(draw() * len(residents))
        residents = sorted(
            residents[start:] + residents[:start],
            key=selected.__contains__,
            reverse=True,
        )
        eviction_count = plan.count_evictions(target, arriving, residents)
        eviction_count += draw() < _EXTRA_EVICTION_PROBABILITY
        others = residents[:eviction_count]
        while draw() < _EXTRA_CLUSTER_PROBABILITY:
            others += self._sample_nearby_member(members + others)
        clusters = [
            self._sample_cluster(other, threshold, selected)
            for other in others
            if other not in selected
        ]
        sizes = self._state.indexed.member_sizes
        clusters.sort(key=lambda cluster: -sizes[cluster[0]])
        for cluster in clusters:
            members += cluster
        if draw() < 0.6:
            members[1:] = sorted(
                members[1:], key=sizes.__getitem__, reverse=True
            )
        return members

    def _sample_nearby_member(self, members: list[int]) -> list[int]:
        """Return at most one member whose capacity ``members`` could use."""
        plan, draw = self._plan, self._random
        member = members[int(draw() * len(members))]
        host, peers, choice = plan.hosts[member], plan.peers[member], draw()
        if choice < _RANDOM_HOST_PROBABILITY:
            host = self._sample_host(member, host if draw() < 0.5 else None)
        elif peers and draw() < 0.5:
            host = plan.hosts[peers[int(draw() * len(peers))][0]]
        residents = plan.members_by_host[host]
        index = int(draw() * len(residents))
        return residents[index : index + 1]

    def _sample_cluster(
        self, start: int, threshold: float, selected: set[int]
    ) -> list[int]:
        """Return ``start`` and members that should move with it.

        :param selected: members to omit. The result is added to it.
        """
        plan, draw, movable = self._plan, self._random, self._movable
        cluster = [start]
        selected.add(start)
        for member in cluster:
            peers = plan.peers[member]
            if len(peers) > _MAX_CLUSTER_SIZE:
                peers = self._sample_peers(member)
            for peer, cost in peers:
                if len(cluster) >= _MAX_CLUSTER_SIZE:
                    break
                if (
                    peer not in selected
                    and cost > threshold * draw()
                    and peer in movable
                ):
                    selected.add(peer)
                    cluster.append(peer)
            for group in self._affine_groups[member]:
                if draw() * len(group) < 1:
                    added = [
                        m for m in group if m in movable and m not in selected
                    ]
                    selected.update(added)
                    cluster += added
        return cluster

    def _sample_peers(self, member: int) -> list[tuple[int, int]]:
        """Return a few of a member's many peers, usually from its own host."""
        plan, draw = self._plan, self._random
        peers = plan.peers[member]
        if draw() < 0.7:
            host = plan.hosts[member]
            peers = [peer for peer in peers if plan.hosts[peer[0]] == host]
        count = int(draw() * min(len(peers) + 1, _MAX_CLUSTER_SIZE))
        return [peers[int(draw() * len(peers))] for _ in range(count)]

    def _sample_exponential(self, mean: float) -> float:
        return -mean * math.log(1 - self._random())


def _index_hosts(mask: Mask, level: Level) -> LazyTable[list[int]]:
    """Return the hosts of ``mask`` by domain; all if a domain has none."""

    def list_hosts(domain: int) -> list[int]:
        if domain == _ANY_DOMAIN:
            return list(mask.nonzero()[0].tolist())
        hosts = level.hosts_by_domain[domain]
        return hosts[mask[hosts]].tolist() or table[_ANY_DOMAIN]

    table = LazyTable(list_hosts)
    return table
