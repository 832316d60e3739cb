"""A single-threaded process that forks a new worker for each solve.

It never reads a problem, so every worker starts from the same state. It and
its workers end when the client's sockets are closed.

The fork server of ``multiprocessing`` cannot be used: each of its children
imports the parent's ``__main__`` module, which is all of heat-engine.
"""

import contextlib
import functools
import gc
import importlib
import os
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Sequence

from heat_sched_plugins.planning import worker

#: A request: the timeout in seconds. It comes with the descriptors of a reply
#: socket and of the worker's three standard streams.
REQUEST = struct.Struct('d')
#: A reply: whether the worker timed out, and its exit status.
REPLY = struct.Struct('?i')

_DESCRIPTOR_COUNT = 4
#: The seconds after its timeout at which a worker ends itself.
_ALARM_GRACE_PERIOD = 5


def serve_requests(backend_class: str, preloaded_module: str) -> None:
    """Serve the socket on standard input until the client closes it.

    :param backend_class: the backend, as ``module:attribute``.
    """
    # A worker repeats an import that fails, and its traceback is logged.
    with contextlib.suppress(Exception):
        importlib.import_module(preloaded_module)
    # A collection in a worker would copy every page of the imported modules.
    gc.freeze()
    # The kernel then reaps each supervisor.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        # With eventlet, the client's sockets are non-blocking.
        requests.setblocking(True)
        with open(os.devnull) as null_file:
            os.dup2(null_file.fileno(), 0)

        def run_supervisor(timeout: float, descriptors: list[int]) -> None:
            requests.close()
            _supervise_worker(backend_class, timeout, descriptors)

        while True:
            message, descriptors, _flags, _address = socket.recv_fds(
                requests, REQUEST.size, _DESCRIPTOR_COUNT
            )
            if not message:
                return
            (timeout,) = REQUEST.unpack(message)
            _fork_child(
                functools.partial(run_supervisor, timeout, descriptors)
            )
            for descriptor in descriptors:
                os.close(descriptor)


def _fork_child(function: Callable[[], None]) -> int:
    """Run ``function`` in a child process, and return the child's pid."""
    if process_id := os.fork():
        return process_id
    exit_status = 1
    try:
        function()
        exit_status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # Do not wait for threads that the backend has left running.
        os._exit(exit_status)


def _supervise_worker(
    backend_class: str, timeout: float, descriptors: Sequence[int]
) -> None:
    """Run a worker, kill its process group, and reply."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    client = socket.socket(fileno=descriptors[0])
    client.settimeout(timeout)

    def run_worker() -> None:
        os.setpgid(0, 0)
        client.close()
        for stream_number, descriptor in enumerate(descriptors[1:]):
            os.dup2(descriptor, stream_number)
            os.close(descriptor)
        # The alarm takes effect only if the supervisor has been killed.
        signal.alarm(int(timeout) + _ALARM_GRACE_PERIOD)
        worker.solve_standard_input(backend_class)

    worker_id = _fork_child(run_worker)
    # Either process may run first.
    with contextlib.suppress(OSError):
        os.setpgid(worker_id, worker_id)
    has_timed_out = threading.Event()

    def kill_process_group() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker_id, signal.SIGKILL)

    def kill_on_timeout_or_disconnect() -> None:
        try:
            client.recv(1)
        except TimeoutError:
            has_timed_out.set()
        finally:
            kill_process_group()

    threading.Thread(target=kill_on_timeout_or_disconnect).start()
    _process_id, wait_status = os.waitpid(worker_id, 0)
    kill_process_group()
    exit_status = os.waitstatus_to_exitcode(wait_status)
    with contextlib.suppress(ConnectionError):
        client.sendall(REPLY.pack(has_timed_out.is_set(), exit_status))


if __name__ == '__main__':
    serve_requests(*sys.argv[1:])
