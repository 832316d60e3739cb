"""Start, find, wait for and kill the named processes of a sandbox."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil
import tenacity

from heat_sched_plugins.sandbox.state import Sandbox, SandboxError

_START_TIMEOUT = 900
_STOP_TIMEOUT = 30
_POLL_INTERVAL = 0.05
_ERROR_LOG_LINES = 15


def build_environment(sandbox: Sandbox) -> dict[str, str]:
    """Return environment variables that confine a child to the sandbox."""
    inherited = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(('OS_', 'RABBITMQ_', 'ERL_', 'MYSQL_'))
        and not key.lower().endswith('_proxy')
    }
    config_directory = str(sandbox.root / 'etc')
    return {
        **inherited,
        **{
            f'OS_{project.upper()}_CONFIG_DIR': config_directory
            for project in sandbox.projects
        },
        'XDG_CACHE_HOME': str(sandbox.get_state_directory('cache')),
        # Otherwise numpy starts one thread per core in every service.
        'OPENBLAS_NUM_THREADS': '1',
    }


def spawn_process(
    sandbox: Sandbox,
    name: str,
    command: Sequence[str | Path],
    variables: Mapping[str, str] | None = None,
) -> None:
    """Start a process that outlives this one, and record its PID."""
    _get_ready_file(sandbox, name).unlink(missing_ok=True)
    with sandbox.get_log_file(name).open('a') as log_file:
        child = psutil.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            env={**build_environment(sandbox), **(variables or {})},
            cwd=sandbox.root,
            start_new_session=True,
        )
    _get_pid_file(sandbox, name).write_text(
        f'{child.pid} {_get_start_time(child)}'
    )


def spawn_module(
    sandbox: Sandbox, name: str, module: str, argument: str
) -> None:
    """Start a module of this package as ``python -m MODULE ROOT ARGUMENT``."""
    module = f'{__package__}.{module}'
    python = name.startswith('heat') and sandbox.heat_python or sys.executable
    command = [python, '-P', '-m', module, str(sandbox.root), argument]
    spawn_process(sandbox, name, command)


def run_command(
    sandbox: Sandbox, name: str, command: Sequence[str | Path]
) -> None:
    """Run a command to completion, with its output in the log ``name``.

    :raises SandboxError: if the exit code is not 0.
    """
    with sandbox.get_log_file(name).open('a') as log_file:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            env=build_environment(sandbox),
        )
    if result.returncode:
        raise _build_error(sandbox, name, 'failed')


def find_process(sandbox: Sandbox, name: str) -> psutil.Process | None:
    """Return the named process, or None if it is not running."""
    try:
        pid, start_time = _get_pid_file(sandbox, name).read_text().split()
        process = psutil.Process(int(pid))
        is_pid_reused = abs(_get_start_time(process) - float(start_time)) > 0.1
    except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
        return None
    return process if not is_pid_reused and is_alive(process) else None


def is_alive(process: psutil.Process) -> bool:
    """Return whether a process has a thread that has not exited."""
    try:
        # A zombie keeps its ports bound until its last thread exits.
        return bool(process.is_running()) and (
            process.status() != psutil.STATUS_ZOMBIE
            or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def list_running(sandbox: Sandbox) -> list[str]:
    """Return the sorted names of the running processes."""
    names = (path.stem for path in (sandbox.root / 'run').glob('*.pid'))
    return sorted(name for name in names if find_process(sandbox, name))


def kill_processes(sandbox: Sandbox, *names: str) -> None:
    """Send SIGKILL to processes and their children, and wait for the exit."""
    targets = []
    for name in names:
        if process := find_process(sandbox, name):
            with contextlib.suppress(psutil.NoSuchProcess):
                targets += [process, *process.children(recursive=True)]
    targets = [process for process in targets if process.pid != os.getpid()]
    for process in targets:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    if not poll_until(lambda: not any(map(is_alive, targets)), _STOP_TIMEOUT):
        raise SandboxError(
            f'Not all of {", ".join(names)} exited within {_STOP_TIMEOUT} s.'
        )
    for name in names:
        _get_pid_file(sandbox, name).unlink(missing_ok=True)


def mark_ready(sandbox: Sandbox, name: str) -> None:
    """Signal to other processes that a process or start-up step is ready."""
    _get_ready_file(sandbox, name).touch()


def is_marked_ready(sandbox: Sandbox, name: str) -> bool:
    """Return whether ``mark_ready`` has been called for ``name``."""
    return _get_ready_file(sandbox, name).exists()


def wait_until_ready(
    sandbox: Sandbox, name: str, is_ready: Callable[[], bool] | None = None
) -> None:
    """Wait until a process is ready.

    :param is_ready: the readiness probe; by default, ``is_marked_ready``.
    :raises SandboxError: if the process exits or the wait times out.
    """

    def probe_process() -> bool:
        if not find_process(sandbox, name):
            raise _build_error(sandbox, name, 'exited')
        return is_ready() if is_ready else is_marked_ready(sandbox, name)

    if not poll_until(probe_process, _START_TIMEOUT):
        problem = f'did not start within {_START_TIMEOUT} s'
        raise _build_error(sandbox, name, problem)


def wait_for_ready_marker(sandbox: Sandbox, name: str) -> None:
    """Wait until ``mark_ready`` is called for ``name``."""
    if not poll_until(lambda: is_marked_ready(sandbox, name), _START_TIMEOUT):
        raise SandboxError(f'{name} was not ready within {_START_TIMEOUT} s.')


def poll_until(
    predicate: Callable[[], bool],
    timeout: float,
    interval: float = _POLL_INTERVAL,
) -> bool:
    """Return whether ``predicate`` became true within ``timeout`` seconds."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda result: not result),
        wait=tenacity.wait_fixed(interval),
        stop=tenacity.stop_after_delay(timeout),
        retry_error_callback=lambda _retry_state: False,
    )(predicate)


def _get_start_time(process: psutil.Process) -> float:
    """Return the start time since boot, which clock changes do not affect."""
    return float(process.create_time() - psutil.boot_time())


def _build_error(sandbox: Sandbox, name: str, problem: str) -> SandboxError:
    path = sandbox.get_log_file(name)
    lines = path.read_text(errors='replace').splitlines()[-_ERROR_LOG_LINES:]
    return SandboxError('\n'.join([f'{name} {problem}. From {path}:', *lines]))


def _get_pid_file(sandbox: Sandbox, name: str) -> Path:
    return sandbox.root / 'run' / f'{name}.pid'


def _get_ready_file(sandbox: Sandbox, name: str) -> Path:
    return sandbox.root / 'run' / f'{name}.ready'
