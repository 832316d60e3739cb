"""Start this process's fork servers, and run workers on them."""

import atexit
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import IO

from heat_sched_plugins.model import problem
from heat_sched_plugins.planning import fork_server

#: The seconds after a worker's timeout at which its server counts as hung.
REPLY_GRACE_PERIOD = 10.0


class _Server:
    """The client's end of one ``fork_server`` process."""

    def __init__(self, backend_class: str, preload: bool) -> None:
        self.python_path = os.environ.get('PYTHONPATH')
        module = (
            backend_class.partition(':')[0] if preload else problem.__name__
        )
        self.requests, server_end = _create_socket_pair()
        with server_end:
            # -P keeps the engine's working directory off the import path.
            # -u logs the output of a worker that fails or is killed.
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    '-P',
                    '-u',
                    '-m',
                    fork_server.__name__,
                    backend_class,
                    module,
                ],
                stdin=server_end.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def stop(self) -> None:
        """End the server. The solves that it has started continue."""
        self.requests.close()
        self.process.kill()
        self.process.wait()


_lock = threading.Lock()
#: By backend class.
_servers: dict[str, _Server] = {}
_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def run_worker(
    backend_class: str,
    timeout: float,
    streams: Sequence[IO[bytes]],
    preload: bool,
) -> int | None:
    """Return a new worker's exit status, or None if it timed out.

    :param backend_class: the backend, as ``module:attribute``.
    :param streams: the worker's standard input, output and error.
    :param preload: whether the server imports the backend, which must then
        start no thread when it is imported.
    :raises OSError: if the server cannot be started, or does not reply.
    """
    replies, supervisor_end = _create_socket_pair()
    with replies:
        with supervisor_end, _lock:
            server = _get_server(backend_class, preload)
            socket.send_fds(
                server.requests,
                [fork_server.REQUEST.pack(timeout)],
                [
                    supervisor_end.fileno(),
                    *(file.fileno() for file in streams),
                ],
            )
        replies.settimeout(timeout + REPLY_GRACE_PERIOD)
        try:
            reply = replies.recv(fork_server.REPLY.size)
        except TimeoutError:
            with _lock:
                server.stop()
            raise
    if not reply:
        raise ConnectionError('The fork server ended without a reply.')
    has_timed_out, exit_status = fork_server.REPLY.unpack(reply)
    return None if has_timed_out else int(exit_status)


@atexit.register
def stop_servers() -> None:
    """End this process's fork servers. A later solve starts a new one."""
    while _servers:
        _servers.popitem()[1].stop()


def _get_server(backend_class: str, preload: bool) -> _Server:
    """Return a running server that has the current PYTHONPATH."""
    if server := _servers.get(backend_class):
        is_current = server.python_path == os.environ.get('PYTHONPATH')
        if is_current and server.process.poll() is None:
            return server
        server.stop()
    server = _servers[backend_class] = _Server(backend_class, preload)
    return server


def _create_socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    _sockets.update(pair)
    return pair


def _discard_parent_state() -> None:
    """Close the inherited sockets, so that they end with the parent."""
    global _lock
    _lock = threading.Lock()
    for inherited_socket in list(_sockets):
        inherited_socket.close()
    for server in _servers.values():
        # It is not a child of this process, so poll() marks it as finished.
        server.process.poll()
    _servers.clear()


os.register_at_fork(after_in_child=_discard_parent_state)
