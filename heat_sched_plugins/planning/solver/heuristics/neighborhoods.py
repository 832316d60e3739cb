"""Sample the members that one step of the local search reassigns."""

import collections
import random
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from heat_sched_plugins.planning.solver.constraints.base import Constraint
from heat_sched_plugins.planning.solver.indexed_problem import Level, Mask
from heat_sched_plugins.planning.solver.search_state import SearchState

Item = TypeVar('Item')

#: The size limit of one set of related members.
_MAX_RELATED = 8
#: The maximum number of members to evict from one domain.
_MAX_EVICTED = 3


class Neighborhood(NamedTuple):
    """Members to unassign and then assign again."""

    #: In the order of assignment.
    members: list[int]
    #: If set, the hosts that ``members[0]`` may use.
    first_member_hosts: Mask | None = None


class NeighborhoodSampler:
    """Samples neighborhoods from the complete plan in ``state``."""

    def __init__(self, state: SearchState, rng: random.Random) -> None:
        self._state = state
        self._rng = rng
        self._movable = set(state.subproblem.members)
        self._members_by_host = collections.defaultdict[int, list[int]](list)
        for member in state.subproblem.members:
            self._members_by_host[state.hosts[member]].append(member)

    def record_moves(self, old_hosts: Iterable[tuple[int, int]]) -> None:
        """Update the host index, given (member, old host) pairs."""
        for member, host in old_hosts:
            self._members_by_host[host].remove(member)
            self._members_by_host[self._state.hosts[member]].append(member)

    def sample_neighborhood(self, constraint: Constraint) -> Neighborhood:
        """Return members whose hosts may determine a constraint's cost."""
        rng, state = self._rng, self._state
        level = constraint.level
        start = rng.choice(constraint.members or constraint.affecting_members)
        related = [
            member
            for member in self._sample_related(start, _MAX_RELATED)
            if member in self._movable
        ]
        if related and rng.random() < 0.6:
            members, hosts = self._sample_domain_move(related, level)
        else:
            members, hosts = self._sample_exchange(start, level), None
        for member in members[:]:
            for component in state.components_by_member[member]:
                if rng.random() * len(component.members) < 2:
                    members += component.members
        movable = [m for m in dict.fromkeys(members) if m in self._movable]
        return Neighborhood(movable, hosts)

    def _sample_domain_move(
        self, related: list[int], level: Level
    ) -> Neighborhood:
        """Move related members to a random domain, and evict some from it."""
        rng, sizes = self._rng, self._state.indexed.member_sizes
        first = max(related, key=lambda member: sizes[member] * rng.random())
        hosts = self._state.subproblem.allowed_hosts[first].nonzero()[0]
        domain = level.domain_by_host[hosts[rng.randrange(len(hosts))]]
        members = self._sample_related(first, _MAX_RELATED)
        evicted = self._sample_domain_members(level, domain)
        for member in sorted(evicted, key=sizes.__getitem__, reverse=True):
            if member not in members:
                members += self._sample_related(member, _MAX_RELATED)
        return Neighborhood(members, level.domains == domain)

    def _sample_exchange(self, start: int, level: Level) -> list[int]:
        """Return related members, and others from their domain or any."""
        rng, state = self._rng, self._state
        members = self._sample_related(start, rng.randint(1, _MAX_RELATED))
        others = [rng.choice(state.subproblem.members)]
        if rng.random() < 0.6:
            domain = level.domain_by_host[state.hosts[start]]
            others = self._sample_domain_members(level, domain)
        for other in others:
            members += self._sample_related(
                other, rng.randint(1, _MAX_RELATED // 2)
            )
        if rng.random() < 0.5:
            members.sort(
                key=state.indexed.member_sizes.__getitem__, reverse=True
            )
        return members

    def _sample_related(self, start: int, max_count: int) -> list[int]:
        """Sample the constraint graph breadth-first, from member ``start``."""
        related = [start]
        for member in related:
            constraints = self._state.constraints_by_member[member]
            for constraint in self._sample_items(constraints, max_count):
                sample = self._sample_items(constraint.members, max_count)
                related += [m for m in sample if m not in related]
                if len(related) >= max_count:
                    return related[:max_count]
        return related

    def _sample_domain_members(self, level: Level, domain: int) -> list[int]:
        domain_members = [
            member
            for host, members in self._members_by_host.items()
            if level.domain_by_host[host] == domain
            for member in members
        ]
        return self._sample_items(domain_members, _MAX_EVICTED)

    def _sample_items(self, items: list[Item], max_count: int) -> list[Item]:
        return self._rng.sample(items, min(len(items), max_count))
