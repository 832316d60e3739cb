"""Run the moves of one plan in Nova."""

import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from heat_sched_plugins import exception
from heat_sched_plugins.clients import nova_api
from heat_sched_plugins.clients.nova_api import MigrationInfo
from heat_sched_plugins.conductor import plan_records
from heat_sched_plugins.db import assignment_store, domain_store
from heat_sched_plugins.operations.migration import concurrency, waivers
from heat_sched_plugins.operations.migration.problem import Method, Move
from heat_sched_plugins.operations.migration.problem_loader import (
    MigrationProblemLoader,
)
from heat_sched_plugins.operations.migration.server_move import ServerMove
from heat_sched_plugins.operations.migration.targets import get_service_host

_MIN_POLL_INTERVAL = 0.2
_MAX_POLL_INTERVAL = 5.0


def _iter_poll_intervals() -> Iterator[float]:
    interval = _MIN_POLL_INTERVAL
    while True:
        yield interval
        interval = min(interval * 1.3, _MAX_POLL_INTERVAL)


class MoveExecutor:
    """Runs moves in parallel, and polls them from one thread.

    :param timeout: seconds to wait for one move.
    :param max_running: the maximum number of moves at one time.
    """

    def __init__(
        self,
        timeout: float,
        max_running: int,
        report_progress: Callable[[str], None],
    ) -> None:
        self._timeout = timeout
        self._max_running = max_running
        self._report_progress = report_progress
        self._started_count = 0

    def finish_migrations(self, migrations: Iterable[MigrationInfo]) -> None:
        """Wait for moves that an earlier run has started."""
        for migration in migrations:
            server_id = migration['instance_uuid']
            self._report_progress(f'Resuming the move of server {server_id}.')
            move = self._create_move(server_id, server_id, migration['uuid'])
            intervals = _iter_poll_intervals()
            while not move.poll_status():
                time.sleep(next(intervals))
            if move.error:
                self._report_progress(f'    {server_id}: {move.error}')

    def run_moves(
        self, loader: MigrationProblemLoader, moves: Sequence[Move]
    ) -> Iterator[tuple[Move, str | None]]:
        """Yield each move that ends, with its error if it has failed.

        After a failure no move starts, and the running ones are awaited.

        :raises HeatSchedError: if a move times out, or a service fails.
        """
        unfinished = dict(enumerate(moves))
        running: dict[int, tuple[ServerMove, contextlib.ExitStack]] = {}
        total = self._started_count + len(moves)
        has_failed = False
        errors: list[exception.HeatSchedError] = []
        intervals = _iter_poll_intervals()
        with contextlib.ExitStack() as cleanups:
            while running or (unfinished and not (has_failed or errors)):
                try:
                    if not (has_failed or errors):
                        for key in self._select_moves(
                            loader, unfinished, running
                        ):
                            stack = cleanups.enter_context(
                                contextlib.ExitStack()
                            )
                            move = self._start_move(
                                loader, moves[key], total, stack
                            )
                            running[key] = move, stack
                            intervals = _iter_poll_intervals()
                except exception.HeatSchedError as error:
                    errors.append(error)
                time.sleep(next(intervals))
                for key, (move, stack) in list(running.items()):
                    try:
                        if not move.poll_status():
                            continue
                        stack.close()
                        has_failed |= bool(move.error)
                        yield moves[key], move.error
                        if not move.error:
                            _record_location(loader, moves[key])
                    except exception.HeatSchedError as error:
                        errors.append(error)
                    del running[key], unfinished[key]
        if errors:
            raise errors[0]

    def _select_moves(
        self,
        loader: MigrationProblemLoader,
        unfinished: dict[int, Move],
        running: Collection[int],
    ) -> list[int]:
        """Return the keys of the moves to start."""
        keys = list(unfinished)
        indexes = concurrency.iter_independent_moves(
            loader.problem, list(unfinished.values())
        )
        ready = (keys[i] for i in indexes if keys[i] not in running)
        return list(itertools.islice(ready, self._max_running - len(running)))

    def _start_move(
        self,
        loader: MigrationProblemLoader,
        move: Move,
        total: int,
        cleanups: contextlib.ExitStack,
    ) -> ServerMove:
        server = loader.servers[move.path]
        method = loader.problem.get_method(move.path)
        source, destination = (
            get_service_host(loader.problem.cloud.get_host(name))
            for name in (move.source, move.destination)
        )
        server_move = self._create_move(server.id, move.path)
        if (
            method is Method.EVACUATE
            and not nova_api.get_compute_service(source)['forced_down']
        ):
            server_move.error = f'{source} is no longer forced down.'
        else:
            if move.waived_policies:
                cleanups.enter_context(
                    waivers.allow_violation(server.id, move)
                )
            server_move.send_request(server, method, destination)
        self._started_count += 1
        self._report_progress(
            f'[{self._started_count}/{total}] {move.path}: {move.source} to '
            f'{move.destination} ({method.value})'
        )
        return server_move

    def _create_move(
        self, server_id: str, label: str, migration_uuid: str | None = None
    ) -> ServerMove:
        return ServerMove(
            server_id,
            self._timeout,
            lambda status: self._report_progress(f'    {label}: {status}'),
            migration_uuid,
        )


def _record_location(loader: MigrationProblemLoader, move: Move) -> None:
    """Free the source's exclusive domain: the next move may need it."""
    if root_stack_id := loader.root_stack_ids.get(move.path):
        domains = plan_records.get_host_domains(
            loader.problem.cloud, move.destination
        )
        assignment_store.set_server_location(
            loader.servers[move.path].id, move.destination, domains
        )
        domain_store.prune_domains(root_stack_id)
