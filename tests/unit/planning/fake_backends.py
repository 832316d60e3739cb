"""Third-party backends, most of them faulty."""

import fcntl
import json
import os
import pathlib
import signal
import sys
import time

from heat_sched_plugins.model.problem import Result, Status

__all__ = [
    'Daemonizing',
    'Exiting',
    'Hanging',
    'Killed',
    'MalformedResult',
    'ModuleRecorder',
    'NameLeaking',
    'PolicyViolating',
    'Printing',
    'Raising',
    'Stateful',
    'UnknownConflict',
]


class Printing:
    def solve(self, problem):
        print('output from Python')
        os.write(1, b'output from C\n')
        pairs = zip(
            problem.request.members, problem.cloud.by_name, strict=True
        )
        return Result(Status.PLACED, dict(pairs))


class ModuleRecorder:
    """Writes the names of the imported modules to ``modules.json``."""

    def solve(self, problem):
        import heat_sched_plugins.planning.solver.joint  # noqa: F401

        output_path = pathlib.Path(__file__).with_name('modules.json')
        output_path.write_text(json.dumps(list(sys.modules)))
        return Result(Status.UNKNOWN)


class Stateful:
    """Reports its call count, and the number of its open descriptors."""

    call_count = 0

    def solve(self, problem):
        Stateful.call_count += 1
        descriptor_count = len(os.listdir('/proc/self/fd'))
        return Result(
            Status.UNKNOWN, reason=f'{self.call_count} {descriptor_count}'
        )


class Daemonizing:
    """Returns while its child holds a file lock."""

    def solve(self, problem):
        with pathlib.Path(__file__).with_name('lock').open('a') as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.fork():
                time.sleep(30)
                pathlib.Path(lock.name).write_text('the child was not killed')
                os._exit(0)
        return Result(Status.UNKNOWN)


class NameLeaking:
    def solve(self, problem):
        reason = (
            'node1.example.org (NODE1) and node2 in cage-12, az1, are full; '
            'node22 is not a host.'
        )
        return Result(Status.INFEASIBLE, {'a': 'node2'}, ('rule',), reason)


class Raising:
    def solve(self, problem):
        print('output before the error')
        raise RuntimeError('node2 failed')


class PolicyViolating:
    def solve(self, problem):
        return Result(Status.PLACED, {'a': 'node2', 'b': 'node2'})


class UnknownConflict:
    def solve(self, problem):
        return Result(Status.INFEASIBLE, conflict=('node2',))


class MalformedResult:
    def solve(self, problem):
        return Result(Status.PLACED, {'a': ['node2'], 'b': None})


class Killed:
    def solve(self, problem):
        os.kill(os.getpid(), signal.SIGKILL)


class Exiting:
    def solve(self, problem):
        sys.exit(0)


class Hanging:
    """Holds a file lock in two processes, which both sleep."""

    def solve(self, problem):
        with pathlib.Path(__file__).with_name('lock').open('a') as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not os.fork():
                time.sleep(30)
                pathlib.Path(lock.name).write_text('the child was not killed')
                os._exit(0)
            pathlib.Path(lock.name).with_name('started').touch()
            time.sleep(30)
