"""Order moves so that each has capacity and passes Nova's filter."""

from collections.abc import Collection, Mapping

from heat_sched_plugins.model.cloud import ZONE
from heat_sched_plugins.operations.migration.problem import (
    Method,
    MigrationProblem,
    Move,
)
from heat_sched_plugins.operations.migration.simulation import MoveSimulator

_MAX_BACKTRACKS = 200
#: The number of intermediate hosts that are tried for one server.
_MAX_INTERMEDIATE_HOSTS = 4


class NoSafeOrder(Exception):
    """No safe order of the moves was found."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(paths)
        #: The servers that the longest safe sequence does not include.
        self.paths = paths


class MigrationOrderer:
    """Finds a safe order of moves by depth-first search."""

    def __init__(self, migration_problem: MigrationProblem) -> None:
        self._migration_problem = migration_problem
        #: It is in its initial state between calls of ``order_moves``.
        self.simulator = MoveSimulator(migration_problem)
        self._moves: list[Move] = []
        self._waivable_policies: Collection[str] = ()

    def order_moves(
        self,
        destinations: Mapping[str, str],
        waivable_policies: Collection[str] = (),
    ) -> list[Move]:
        """Return the moves in a safe order.

        If they block each other, a server first moves to an intermediate host.

        :param destinations: the final host by server path.
        :param waivable_policies: the hard policies that moves may violate.
        :raises NoSafeOrder: if none is found.
        """
        self._waivable_policies = waivable_policies
        pending = self.simulator.guest_claims.sort_destinations(destinations)
        try:
            while pending := self._append_longest_sequence(pending):
                if not self._append_intermediate_move(pending):
                    raise NoSafeOrder(sorted(pending))
            return list(self._moves)
        finally:
            while self._moves:
                self._pop_move()

    def _append_longest_sequence(
        self, destinations: Mapping[str, str]
    ) -> dict[str, str]:
        """Append as many moves as possible; return the other destinations."""
        moved: dict[str, str] = {}
        longest: dict[str, str] = {}
        failed_states: set[frozenset[str]] = set()
        while len(moved) < len(destinations):
            for path, host in destinations.items():
                if (
                    path not in moved
                    and not (
                        failed_states
                        and frozenset([*moved, path]) in failed_states
                    )
                    and self._allows_move(path, host)
                ):
                    self._append_move(path, host)
                    moved[path] = host
                    break
            else:
                longest = max(longest, dict(moved), key=len)
                if not moved or len(failed_states) == _MAX_BACKTRACKS:
                    for _ in moved:
                        self._pop_move()
                    for path, host in longest.items():
                        self._append_move(path, host)
                    return {
                        path: host
                        for path, host in destinations.items()
                        if path not in longest
                    }
                failed_states.add(frozenset(moved))
                moved.popitem()
                self._pop_move()
        return {}

    def _append_intermediate_move(self, pending: Mapping[str, str]) -> bool:
        """Append a move that unblocks another server, if there is one."""
        moved_paths = {move.path for move in self._moves}
        for path in pending:
            method = self._migration_problem.get_method(path)
            if path in moved_paths or method is Method.EVACUATE:
                continue
            for host in self._list_intermediate_hosts(path, pending):
                self._append_move(path, host)
                if any(
                    other != path and self._allows_move(other, destination)
                    for other, destination in pending.items()
                ):
                    return True
                self._pop_move()
        return False

    def _list_intermediate_hosts(
        self, path: str, pending: Mapping[str, str]
    ) -> list[str]:
        simulator, cloud = self.simulator, self.simulator.problem.cloud
        source = simulator.placements[path]
        zone = cloud.by_name[source].get_domain(ZONE)
        destinations = set(pending.values())
        hosts = sorted(
            (
                host
                for host in simulator.problem.shapes[path].hosts
                if host not in (source, pending[path])
                and simulator.has_capacity(path, host)
            ),
            key=lambda host: (
                host in destinations,
                cloud.by_name[host].get_domain(ZONE) != zone,
                host,
            ),
        )
        return simulator.filter_hosts(path, hosts)[:_MAX_INTERMEDIATE_HOSTS]

    def _allows_move(self, path: str, host: str) -> bool:
        return self.simulator.has_capacity(path, host) and bool(
            self.simulator.filter_hosts(path, [host], self._waivable_policies)
        )

    def _append_move(self, path: str, host: str) -> None:
        simulator, waivable = self.simulator, self._waivable_policies
        # The filter lets a co-located group split while its hosts are drained.
        waived_policies = tuple(
            policy.path
            for policy in simulator.policies.get(path, ())
            if policy.path in waivable
            and (
                policy.colocates_members
                or not simulator.filter_hosts(
                    path, [host], {*waivable} - {policy.path}
                )
            )
        )
        source = simulator.placements[path]
        self._moves.append(Move(path, source, host, waived_policies))
        simulator.move_server(path, host)

    def _pop_move(self) -> None:
        move = self._moves.pop()
        self.simulator.move_server(move.path, move.source)
