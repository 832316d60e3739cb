"""Run a backend in a subprocess, so that it cannot block or crash Heat."""

import copyreg
import dataclasses
import json
import logging
import operator
import os
import pickle
import tempfile
from typing import IO

from heat_sched_plugins.model.cloud import Host
from heat_sched_plugins.model.problem import Problem, Result, Status
from heat_sched_plugins.planning import fork_client
from heat_sched_plugins.planning.backends import BackendPlugin

LOG = logging.getLogger(__name__)

#: The seconds added to the time limit to start Python and import the backend.
STARTUP_GRACE_PERIOD = 20.0

_MAX_LOGGED_BYTES = 16_384


def solve_in_subprocess(plugin: BackendPlugin, problem: Problem) -> Result:
    """Run the backend in a new process, then kill its process group.

    :raises BackendFailed: if the process cannot be run, fails, times out
        or writes a malformed result.
    """
    entry_point = plugin.entry_point
    timeout = problem.time_limit + STARTUP_GRACE_PERIOD
    # Use files, since a pipe stays open while any descendant process runs.
    with (
        tempfile.TemporaryFile() as problem_file,
        tempfile.TemporaryFile() as result_file,
        tempfile.TemporaryFile() as log_file,
    ):
        _dump_problem(problem, problem_file)
        problem_file.seek(0)
        backend_class = f'{entry_point.module}:{entry_point.attr}'
        with plugin.translate_errors('could not be run'):
            exit_status = fork_client.run_worker(
                backend_class,
                timeout,
                (problem_file, result_file, log_file),
                preload=plugin.is_built_in,
            )
        if exit_status != 0:
            failure = 'failed'
            if exit_status is None:
                failure = f'timed out after {timeout:g} s'
            LOG.error(
                'Backend %s %s (exit status %s):\n%s',
                entry_point.name,
                failure,
                exit_status,
                _read_tail(log_file),
            )
            raise plugin.build_error(failure)
        if output := _read_tail(log_file):
            LOG.debug('Backend %s printed:\n%s', entry_point.name, output)
        result_file.seek(0)
        with plugin.translate_errors('returned a malformed result'):
            fields = json.load(result_file)
            return Result(**{**fields, 'status': Status(fields['status'])})


def _dump_problem(problem: Problem, output: IO[bytes]) -> None:
    # A dataclass with slots would list its fields again for each instance.
    get_values = operator.attrgetter(
        *(field.name for field in dataclasses.fields(Host))
    )
    pickler = pickle.Pickler(output, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {
        **copyreg.dispatch_table,
        Host: lambda host: (Host, get_values(host)),
    }
    pickler.dump(problem)


def _read_tail(log_file: IO[bytes]) -> str:
    size = log_file.seek(0, os.SEEK_END)
    log_file.seek(max(size - _MAX_LOGGED_BYTES, 0))
    return log_file.read().decode(errors='replace')
