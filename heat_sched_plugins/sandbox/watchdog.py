"""Stop a sandbox when its owner process exits, for whatever reason."""

import contextlib
import math
import sys
from pathlib import Path

import psutil

from heat_sched_plugins.sandbox import processes
from heat_sched_plugins.sandbox.state import Sandbox


def watch_owner(sandbox: Sandbox, pid: int) -> None:
    """Wait for process ``pid`` to exit, then kill the sandbox's processes."""
    with contextlib.suppress(psutil.NoSuchProcess):
        owner = psutil.Process(pid)
        processes.poll_until(
            lambda: not processes.is_alive(owner), math.inf, interval=1
        )
    processes.kill_processes(sandbox, *processes.list_running(sandbox))


if __name__ == '__main__':
    watch_owner(Sandbox.from_directory(Path(sys.argv[1])), int(sys.argv[2]))
