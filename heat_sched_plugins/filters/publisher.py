"""Run the tasks that copy the state of a scheduler to the database."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from oslo_log import log

from heat_sched_plugins import exception

LOG = log.getLogger(__name__)

#: Seconds before a task that failed runs again, unless its interval is less.
RETRY_INTERVAL = 5.0
#: Seconds that a fork waits for a running task.
FORK_TIMEOUT = 10.0


class PublishTask(NamedTuple):
    """A function that runs at startup, and then periodically."""

    run: Callable[[], None]
    #: Seconds between the end of one run and the start of the next.
    interval: float
    #: The least seconds between two runs that fail, each of which is logged.
    min_retry_interval: float = 0.0


class Publisher:
    """Runs each task in a thread of the process that calls ``start``.

    Nova creates its filters before it forks its workers, so the tasks run
    once for each scheduler, in the parent process. That is the only process
    in which a thread can start before the first request with both of
    oslo.service's backends: a worker of the eventlet backend discards the
    green threads that exist when it starts.
    """

    def __init__(self, tasks: Sequence[PublishTask]) -> None:
        self._tasks = [(task, threading.Lock()) for task in tasks]
        self._locks_held_for_fork: list[threading.Lock] = []
        self._start_lock = threading.Lock()
        self._is_stopped = threading.Event()

    def start(self) -> None:
        """Start the threads, unless they were started. Do not block."""
        if not self._start_lock.acquire(blocking=False):
            return
        os.register_at_fork(
            before=self._pause_tasks,
            after_in_parent=self._resume_tasks,
            after_in_child=self._discard_tasks,
        )
        for task, lock in self._tasks:
            threading.Thread(
                target=self._run_task_loop,
                args=(task, lock),
                name='heat-sched-publisher',
                daemon=True,
            ).start()

    def stop(self) -> None:
        """End each thread after its current run."""
        self._is_stopped.set()

    def _run_task_loop(self, task: PublishTask, lock: threading.Lock) -> None:
        process_id = os.getpid()
        has_failed = False
        # A green thread, unlike a native one, is copied by a fork.
        while os.getpid() == process_id and not self._is_stopped.is_set():
            try:
                with lock:
                    task.run()
            except Exception as error:
                if not has_failed:
                    LOG.warning(
                        'Task %s cannot publish, and will be retried: %s',
                        task.run.__name__,
                        error,
                        exc_info=not isinstance(
                            error, exception.HeatSchedError
                        ),
                    )
                has_failed = True
                delay = min(task.interval, RETRY_INTERVAL)
                self._is_stopped.wait(max(delay, task.min_retry_interval))
            else:
                has_failed = False
                self._is_stopped.wait(task.interval)

    def _pause_tasks(self) -> None:
        """Wait for the tasks, so that the child inherits no held lock."""
        deadline = time.monotonic() + FORK_TIMEOUT
        for _, lock in self._tasks:
            if lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                self._locks_held_for_fork.append(lock)

    def _resume_tasks(self) -> None:
        while self._locks_held_for_fork:
            self._locks_held_for_fork.pop().release()

    def _discard_tasks(self) -> None:
        self._tasks = []
        self._locks_held_for_fork = []
