"""Fork twice during a solve that hangs, as heat-engine forks its workers.

It prints the pid of the fork server, and the exit status of a child that has
solved by itself. The other child runs until standard input is closed.
"""

# ruff: noqa: E402
# Eventlet must patch the standard library before the rest is imported.

import sys

if sys.argv[1] == 'eventlet':
    import eventlet

    eventlet.monkey_patch()

import os
import pathlib
import tempfile
import threading
import time

from heat_sched_plugins.planning import fork_client

_TIMEOUT = 60


def run_backend(name):
    with tempfile.TemporaryFile() as problem, open(os.devnull, 'wb') as output:
        problem.write(b'N.')  # The pickle of None.
        problem.seek(0)
        return fork_client.run_worker(
            f'fake_backends:{name}', _TIMEOUT, (problem, output, output), False
        )


def main():
    run_backend('Stateful')
    threading.Thread(target=run_backend, args=['Hanging']).start()
    while not pathlib.Path(sys.argv[2]).exists():
        time.sleep(0.01)
    if not (child_id := os.fork()):
        os._exit(run_backend('Stateful'))
    exit_status = os.waitpid(child_id, 0)[1]
    if not os.fork():
        sys.stdin.read()
        os._exit(0)
    server = fork_client._servers['fake_backends:Hanging']
    print(server.process.pid, exit_status, flush=True)
    time.sleep(_TIMEOUT)


if __name__ == '__main__':
    main()
