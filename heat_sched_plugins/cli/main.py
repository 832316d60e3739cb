"""The entry point of ``heat-sched``, and its exit codes."""

import atexit
import gc
import importlib.metadata
import logging
import sys
import warnings

from cliff import app, commandmanager

from heat_sched_plugins import exception
from heat_sched_plugins.model.formatting import escape_lines

EXIT_FAILURE = 1
EXIT_INVALID_INPUT = 2

#: The net allocations between two garbage collections. Importing Heat creates
#: several times as many objects, and almost no garbage.
_GC_THRESHOLD = 200_000


class _EscapingFormatter(logging.Formatter):
    """Escapes control characters, as errors quote names from templates."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_lines(super().format(record))


class HeatSched(app.App):
    """The cliff application. ``error`` is what the command raised."""

    # The libraries' INFO messages are meant for the logs of services.
    DEFAULT_VERBOSE_LEVEL = 0

    def __init__(self) -> None:
        super().__init__(
            description='Joint placement for OpenStack Heat.',
            version=importlib.metadata.version('heat-sched-plugins'),
            command_manager=commandmanager.CommandManager(
                'heat_sched.commands'
            ),
            deferred_help=True,
        )
        self.error: BaseException | None = None

    def configure_logging(self) -> None:
        super().configure_logging()
        # cliff adds its console handler last.
        console = logging.getLogger().handlers[-1]
        console.setFormatter(_EscapingFormatter(self.CONSOLE_MESSAGE_FORMAT))

    def clean_up(
        self, cmd: object, result: int, err: BaseException | None
    ) -> None:
        self.error = err


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit code.

    :param argv: None if the command is the whole process, whose garbage
        collector is then tuned for it.
    """
    if argv is None:
        gc.set_threshold(_GC_THRESHOLD)
        # Otherwise the interpreter traverses every object again as it exits.
        atexit.register(gc.freeze)
    # OpenStack's libraries emit deprecation warnings when they are imported.
    warnings.showwarning = lambda *_args, **_kwargs: None
    application = HeatSched()
    arguments = sys.argv[1:] if argv is None else argv
    # With no arguments, cliff would open an interactive shell.
    exit_code = application.run(arguments or ['--help'])
    return (
        EXIT_INVALID_INPUT
        if isinstance(application.error, exception.InvalidInput)
        else exit_code
    )
