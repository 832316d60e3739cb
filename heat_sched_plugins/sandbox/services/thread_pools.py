"""Limit the thread count of a process that hosts many services.

futurist starts a thread for each task until its pool is full, and each idle
thread wakes once a second. With several hundred threads, contention for the
GIL takes all CPU time and the process stalls for minutes.
"""

from typing import Any


def patch_thread_pool() -> None:
    """Make futurist start a thread only if all existing ones are busy."""
    import futurist

    pool_class: Any = futurist.ThreadPoolExecutor
    original_spin_up = pool_class._maybe_spin_up

    def maybe_spin_up(pool: Any) -> Any:
        all_busy = pool._work_queue.unfinished_tasks >= len(pool._workers)
        return all_busy and original_spin_up(pool)

    pool_class._maybe_spin_up = maybe_spin_up
