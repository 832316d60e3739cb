"""Shorten Heat's fixed sleeps, for ``--quick``.

Heat sleeps for one second after it starts each independent resource and
between two polls of a resource, and for five after it cancels a traversal.
That dominates a small stack's run time. Polling faster would overload Nova,
so a server is polled once Nova's database shows that it is idle.
"""

import functools
import sqlite3
import threading
import time
import types
from typing import Any

from heat_sched_plugins.sandbox import processes
from heat_sched_plugins.sandbox.state import Sandbox

#: Seconds between the starts of two resources.
_START_DELAY = 0.02
#: Seconds between checks that a cancelled traversal has stopped.
_CANCEL_POLL_INTERVAL = 0.1

# The factors are multiples of Heat's own poll interval.
#: A nested stack's status is one cheap query.
_NESTED_STACK_FACTOR = 0.1
#: The longest sleep while a server is busy.
_BUSY_SERVER_FACTOR = 2
#: For other resources the interval grows with the task's duration and with
#: the number of such tasks.
_INITIAL_FACTOR = 0.1
_BACKOFF_RATE = 1.25
_FACTOR_PER_SLEEPING_TASK = 0.1
_MAX_FACTOR = 4


def patch_scheduler(sandbox: Sandbox) -> None:
    """Replace the sleeps of Heat's task runner, traversal and worker."""
    from heat.engine import scheduler, stack, worker

    nova_database = _NovaDatabase(sandbox)
    original_sleep = scheduler.TaskRunner._sleep
    sleeping_ids: set[int] = set()

    def sleep_between_polls(runner: Any, seconds: float | None) -> None:
        resource = getattr(runner._task, '__self__', None)
        if not seconds:
            original_sleep(runner, seconds)
        elif hasattr(resource, 'child_template'):
            original_sleep(runner, seconds * _NESTED_STACK_FACTOR)
        elif nova_database.is_server_busy(resource):
            processes.poll_until(
                lambda: not nova_database.is_server_busy(resource),
                seconds * _BUSY_SERVER_FACTOR,
            )
        else:
            backoff_factor = getattr(runner, 'backoff_factor', _INITIAL_FACTOR)
            runner.backoff_factor = min(backoff_factor * _BACKOFF_RATE, 1)
            load_factor = min(
                len(sleeping_ids) * _FACTOR_PER_SLEEPING_TASK, _MAX_FACTOR
            )
            sleeping_ids.add(id(runner))
            original_sleep(runner, seconds * max(backoff_factor, load_factor))
            sleeping_ids.discard(id(runner))

    def sleep_between_starts(seconds: float) -> None:
        time.sleep(min(seconds, _START_DELAY))

    scheduler.TaskRunner._sleep = sleep_between_polls
    stack.time = types.SimpleNamespace(
        **vars(time) | {'sleep': sleep_between_starts}
    )
    # The total wait stays the same.
    (stock_interval,) = worker._wait_for_cancellation.__defaults__
    worker._wait_for_cancellation.__defaults__ = (_CANCEL_POLL_INTERVAL,)
    worker.CANCEL_RETRIES *= round(stock_interval / _CANCEL_POLL_INTERVAL)


class _NovaDatabase:
    """Reads the state of servers from Nova's SQLite files."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._lock = threading.Lock()

    @functools.cached_property
    def _connections(self) -> list[sqlite3.Connection]:
        return [
            sqlite3.connect(
                self._sandbox.get_sqlite_file(name), check_same_thread=False
            )
            for name in ('nova', 'nova_cell0')
        ]

    def is_server_busy(self, resource: Any) -> bool:
        """Return whether ``resource`` is a server with a running Nova task."""
        if not (
            getattr(resource, 'entity', None) == 'servers'
            and resource.resource_id
        ):
            return False
        # Nova sets vm_state to deleted before it frees the allocations.
        with self._lock:
            for connection in self._connections:
                for (is_busy,) in connection.execute(
                    "SELECT deleted = 0 AND vm_state != 'error' AND "
                    "(vm_state IN ('building', 'deleted') OR "
                    'task_state IS NOT NULL) FROM instances WHERE uuid = ?',
                    (resource.resource_id,),
                ).fetchall():
                    return bool(is_busy)
        # A new server has no row until the scheduler has selected its cell.
        return bool(resource.action == resource.CREATE)
