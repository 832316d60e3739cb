"""Move replacements towards their previous hosts without raising the cost."""

import contextlib
import functools
import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from heat_sched_plugins.model.cloud import HOST
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.planning.solver.components import (
    find_connected_components,
)
from heat_sched_plugins.planning.solver.deadline import (
    Deadline,
    DeadlineExceeded,
)
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    HostSelector,
)
from heat_sched_plugins.planning.solver.heuristics.ordering import (
    sort_by_difficulty,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IndexedProblem,
    Mask,
    Vector,
)
from heat_sched_plugins.planning.solver.search_state import Cost, SearchState
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: Attempts to reassign one neighborhood, and hosts to try for one member.
_MAX_ATTEMPTS = 4
#: Consecutive neighborhoods without a gain, for each displaced member.
_MAX_STALLS = 30
#: The work of the local search. One unit evaluates one host or constraint.
_MAX_WORK = 12_000
#: A neighborhood samples at most this many members from each candidate set.
_SAMPLE_SIZE = 3


def minimize_displacement(
    problem: Problem, placements: Mapping[str, str]
) -> dict[str, str]:
    """Return a plan with members nearer to their ``previous_host``.

    It satisfies the hard policies and costs no more than ``placements``.
    """
    indexed = IndexedProblem(problem)
    state = SearchState(Subproblem(indexed, problem.request.policies))
    state.move_members(
        (member, indexed.host_index[placements[indexed.paths[member]]])
        for member in indexed.new_members
    )
    search = _ProximitySearch(state)
    with contextlib.suppress(DeadlineExceeded):
        search.improve_plan()
    return indexed.build_placements(search.best_hosts)


class _ProximitySearch:
    """A large-neighborhood search that starts from a complete plan."""

    def __init__(self, state: SearchState) -> None:
        self._state = state
        indexed = state.indexed
        problem = indexed.problem
        self.best_hosts = list(state.hosts)
        members = list(problem.request.members.values())
        self._previous_hosts = {
            member: indexed.host_index[name]
            for member in indexed.new_members
            if (name := members[member].previous_host) in indexed.host_index
        }
        self._levels = [*map(indexed.get_level, (*problem.cloud.levels, HOST))]
        self._get_distances = functools.cache(self._compute_distances)
        allowed_hosts = state.subproblem.allowed_hosts
        #: By member, the distances at which it has an allowed host, ascending.
        self._allowed_distances: dict[int, list[int]] = {
            member: np.unique(
                self._get_distances(host)[allowed_hosts[member]]
            ).tolist()
            for member, host in self._previous_hosts.items()
        }
        self._selector = HostSelector(state, problem.prefer)
        self._deadline = Deadline(problem.time_limit)
        self._rng = random.Random(0)
        self._work = 0.0
        #: The costs of the best plan minus those of the current state.
        self._slack: Cost = (0, 0)

    def improve_plan(self) -> None:
        state = self._state
        order = sort_by_difficulty(state)
        # Members can often return only together, as under a hard spread.
        components = find_connected_components(
            order, lambda member: map(id, state.constraints_by_member[member])
        )
        replacements = [m for m in order if m in self._previous_hosts]
        for members in dict.fromkeys(
            map(tuple, (order, replacements, *components))
        ):
            if self._list_displaced(members):
                self._improve_neighborhood(members, reuse_hosts=True)
        self._work = stalls = 0
        displaced = self._list_displaced(order)
        while stalls < _MAX_STALLS * len(displaced) and self._work < _MAX_WORK:
            stalls += 1
            member = displaced[self._rng.randrange(len(displaced))]
            neighborhood = self._sample_neighborhood(member)
            if self._improve_neighborhood(neighborhood, stalls % 2 == 1):
                displaced, stalls = self._list_displaced(order), 0

    def _compute_distances(self, host: int) -> Vector:
        """Return 0 for ``host``, and 1 more for each level up to another."""
        host_count = len(self._state.free_sizes)
        distances = np.full(host_count, len(self._levels) + 1, np.int8)
        # A domain is shared only if the outer domains are too.
        is_shared = np.ones(host_count, bool)
        for depth, level in enumerate(self._levels):
            is_shared &= level.domains == level.domain_by_host[host]
            if level.domain_by_host[host] != level.no_domain:
                distances[is_shared] = len(self._levels) - depth
        distances[host] = 0
        return distances

    def _get_distance(self, member: int) -> int:
        distances = self._get_distances(self._previous_hosts[member])
        return int(distances[self._state.hosts[member]])

    def _list_displaced(self, members: Iterable[int]) -> list[int]:
        """Return the members for which a nearer host has capacity."""
        return [
            member
            for member in members
            if member in self._previous_hosts
            and self._get_distance(member) > self._allowed_distances[member][0]
        ]

    def _count_by_distance(self, members: Iterable[int]) -> list[int]:
        """Return a count for each distance; the greater list is better."""
        counts = Counter(
            self._get_distance(m) for m in members if m in self._previous_hosts
        )
        return [counts[d] for d in range(len(self._levels) + 1)]

    def _sample_neighborhood(self, member: int) -> list[int]:
        """Return a member and some that may block it from a nearer host."""
        state = self._state
        distances = self._get_distances(self._previous_hosts[member])
        current_distance = self._get_distance(member)
        distance = self._rng.choice(
            [
                d
                for d in self._allowed_distances[member]
                if d < current_distance
            ]
        )
        candidate_sets = [
            np.flatnonzero(distances[state.hosts] <= distance).tolist(),
            *(c.members for c in state.constraints_by_member[member]),
        ]
        members = [member]
        for candidates in candidate_sets:
            size = self._rng.randint(0, min(len(candidates), _SAMPLE_SIZE))
            members += self._rng.sample(candidates, size)
        for other in list(members):
            for component in state.components_by_member[other]:
                # A large affinity component joins few neighborhoods.
                if self._rng.randrange(len(component.members)) < _SAMPLE_SIZE:
                    members += component.members
        movable = state.subproblem.allowed_hosts
        members = [m for m in dict.fromkeys(members) if m in movable]
        self._rng.shuffle(members)
        self._work += 1 + len(state.hosts) / 100
        return members

    def _improve_neighborhood(
        self, members: Sequence[int], reuse_hosts: bool
    ) -> bool:
        """Reassign ``members``; return whether that gave a better plan."""
        state = self._state
        for _ in range(_MAX_ATTEMPTS):
            counts = self._count_by_distance(members)
            failed = set(self._reassign_members(members, reuse_hosts))
            if not failed and (
                self._slack > (0, 0)
                or self._count_by_distance(members) > counts
            ):
                self.best_hosts = list(state.hosts)
                return True
            state.move_members((m, self.best_hosts[m]) for m in members)
            # The members that failed keep their host in the next attempt.
            members = [member for member in members if member not in failed]
            if not failed:
                break
        return False

    def _reassign_members(
        self, members: Sequence[int], reuse_hosts: bool
    ) -> list[int]:
        """Assign hosts, nearest first; return the members that got none.

        :param reuse_hosts: whether a member with no host near a previous one
            tries its host in the best plan before all others.
        """
        state = self._state
        self._slack = (0, 0)
        for member in members:
            self._move_member(member, UNASSIGNED)
        # Every member tries one distance before any tries the next.
        for distance in range(len(self._levels) + 1):
            for member in state.list_unassigned(members):
                if distance in self._allowed_distances.get(member, ()):
                    previous_host = self._previous_hosts[member]
                    if distance:
                        distances = self._get_distances(previous_host)
                        self._try_hosts(member, distances == distance)
                    else:
                        self._try_host(member, previous_host)
        if reuse_hosts:
            for member in state.list_unassigned(members):
                self._try_host(member, self.best_hosts[member])
        for member in state.list_unassigned(members):
            self._try_hosts(member, np.ones(len(state.free_sizes), bool))
        return state.list_unassigned(members)

    def _try_hosts(self, member: int, hosts: Mask) -> None:
        for _ in range(_MAX_ATTEMPTS):
            self._work += 2 + len(hosts) / 1000
            host = self._selector.select_host(member, hosts)
            if host == UNASSIGNED or self._try_host(member, host):
                break
            hosts[host] = False

    def _try_host(self, member: int, host: int) -> bool:
        """Assign ``host`` unless capacity, a policy or the cost forbids it."""
        self._deadline.raise_if_expired()
        state = self._state
        if (state.free[:, host] < state.indexed.demand[:, member]).any():
            return False
        self._move_member(member, host)
        if self._slack >= (0, 0) and not state.has_violation([member]):
            return True
        self._move_member(member, UNASSIGNED)
        return False

    def _move_member(self, member: int, host: int) -> None:
        state = self._state
        constraints = state.constraints_by_member[member]
        old_cost = state.get_cost(constraints)
        state.move_members([(member, host)])
        new_cost = state.get_cost(constraints)
        self._slack = (
            self._slack[0] + old_cost[0] - new_cost[0],
            self._slack[1] + old_cost[1] - new_cost[1],
        )
        self._work += 1 + sum(c.work_per_assignment for c in constraints) / 4
