"""Run a project's ``*-manage`` command."""

import importlib
import multiprocessing
import sys

from heat_sched_plugins.sandbox.state import Sandbox, SandboxError


def run_command(sandbox: Sandbox, project: str, *arguments: str) -> None:
    """Run the command in a fork, which shares imports but no configuration.

    :raises SandboxError: if the exit code is not 0.
    """
    module = importlib.import_module(f'{project}.cmd.manage')
    config_file = str(sandbox.get_config_file(project))

    def run_in_child() -> None:
        sys.argv += ['--config-file', config_file, *arguments]
        module.main()

    child = multiprocessing.get_context('fork').Process(target=run_in_child)
    child.start()
    child.join()
    if child.exitcode:
        raise SandboxError(f'{project}-manage {arguments[0]} failed.')
