"""Move each server once, to the emptiest host that accepts it."""

import functools
from collections.abc import Collection, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from heat_sched_plugins.model.cloud import ZONE, Inventory
from heat_sched_plugins.operations.migration.problem import Move
from heat_sched_plugins.operations.migration.simulation import MoveSimulator

#: The number of best hosts that are checked before all the others.
_SHORTLIST_SIZE = 32
# A host's score is its free share, from 0 to 1, plus these.
_SAME_ZONE_SCORE = 2
_PEER_DOMAIN_SCORE = 4


class GreedyMover:
    """Selects moves that the simulator accepts, and applies them to it."""

    def __init__(self, simulator: MoveSimulator) -> None:
        self._simulator = simulator
        self._hosts = simulator.problem.cloud.hosts
        self._names = [host.name for host in self._hosts]
        self._indexes = {name: index for index, name in enumerate(self._names)}
        self._get_amounts = functools.cache(self._build_amounts)
        self._get_mask = functools.cache(self._build_mask)
        self._get_domain_ids = functools.cache(self._build_domain_ids)
        self._nested_classes = {
            name
            for host in self._hosts
            for child in host.children
            for name in child.inventory
        }

    def move_servers(self, paths: Iterable[str]) -> list[Move] | None:
        """Move all the servers, or move none and return None.

        A server that needs NUMA nodes or devices is never moved.
        """
        moves: list[Move] = []
        for path in paths:
            if not (host := self._select_host(path)):
                self.undo_moves(moves)
                return None
            moves.append(Move(path, self._simulator.placements[path], host))
            self._apply_move(path, host)
        return moves

    def apply_moves(self, moves: list[Move]) -> None:
        """Apply moves that were selected elsewhere."""
        for move in moves:
            self._apply_move(move.path, move.destination)

    def undo_moves(self, moves: list[Move]) -> None:
        """Revert the latest moves."""
        for move in reversed(moves):
            self._apply_move(move.path, move.source)

    def _apply_move(self, path: str, host: str) -> None:
        simulator = self._simulator
        for name, amount in simulator.problem.shapes[path].demand.items():
            free, _ = self._get_amounts(name)
            free[self._indexes[simulator.placements[path]]] += amount
            free[self._indexes[host]] -= amount
        simulator.move_server(path, host)

    def _select_host(self, path: str) -> str | None:
        simulator = self._simulator
        shape = simulator.problem.shapes[path]
        if shape.guest or not self._nested_classes.isdisjoint(shape.demand):
            return None
        allowed: list[str] = []
        for hosts in self._iter_candidate_lists(path):
            allowed = simulator.filter_hosts(path, hosts)
            if improving := simulator.filter_improving_hosts(path, allowed):
                allowed = improving
                break
        if not allowed:
            return None
        return simulator.select_cheapest_host(path, allowed)

    def _iter_candidate_lists(self, path: str) -> Iterator[list[str]]:
        """Yield the shortlist, then all hosts with capacity; best first."""
        shape = self._simulator.problem.shapes[path]
        fits = self._get_mask(shape.hosts).copy()
        scores = np.ones(len(fits))
        for name, amount in shape.demand.items():
            free, capacity = self._get_amounts(name)
            fits &= free >= amount
            scores = np.minimum(scores, (free - amount) / capacity)
        source = self._simulator.placements[path]
        scores += _SAME_ZONE_SCORE * self._match_domains(ZONE, [source])
        for policy in self._simulator.policies.get(path, ()):
            if policy.colocates_members or policy.has_traffic:
                peer_hosts = self._list_peer_hosts(policy.group)
                scores += _PEER_DOMAIN_SCORE * self._match_domains(
                    policy.level, peer_hosts
                )
        indexes = np.flatnonzero(fits)
        indexes = indexes[np.argsort(-scores[indexes], kind='stable')]
        yield [self._names[index] for index in indexes[:_SHORTLIST_SIZE]]
        if len(indexes) > _SHORTLIST_SIZE:
            yield [self._names[index] for index in indexes.tolist()]

    def _list_peer_hosts(self, group: str) -> list[str]:
        problem = self._simulator.problem
        return [
            host
            for path in problem.request.get_leaves(group)
            if (host := self._simulator.placements.get(path))
            and not problem.cloud.by_name[host].unavailable_reason
        ]

    def _match_domains(
        self, level: str, hosts: Collection[str]
    ) -> NDArray[np.bool_]:
        """Return, by host index, whether it is in a domain of ``hosts``."""
        domain_ids = self._get_domain_ids(level)
        is_selected = np.zeros(len(domain_ids), bool)
        is_selected[[domain_ids[self._indexes[h]] for h in hosts]] = True
        return is_selected[domain_ids]

    def _build_domain_ids(self, level: str) -> NDArray[np.int_]:
        ids: dict[str | None, int] = {}
        domains = self._simulator.problem.cloud.list_domains(level)
        return np.array([ids.setdefault(d, len(ids)) for d in domains])

    def _build_mask(self, names: frozenset[str]) -> NDArray[np.bool_]:
        return np.array([name in names for name in self._names])

    def _build_amounts(
        self, resource_class: str
    ) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
        """Return each host's free amount, and its capacity (at least 1)."""
        empty = Inventory(0)
        items = [h.inventory.get(resource_class, empty) for h in self._hosts]
        return (
            np.array([item.capacity - item.used for item in items]),
            np.array([max(item.capacity, 1) for item in items]),
        )
