"""``heat-sched reconcile``."""

import argparse
import pathlib
from collections.abc import Callable

from heat_sched_plugins import exception
from heat_sched_plugins.cli import main
from heat_sched_plugins.cli.base import ConfigCommand, parse_seconds
from heat_sched_plugins.model.formatting import (
    escape_lines,
    escape_unprintable,
)


class Reconcile(ConfigCommand):
    """Run the lease manager, and reconcile the database with the services.

    Sends a notification when a policy becomes violated or satisfied.
    Prints a line for each change. Safe to run on several machines at once.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--every',
            type=parse_seconds,
            metavar='N',
            help='Run again N seconds after each pass, until stopped.',
        )
        modes = parser.add_mutually_exclusive_group()
        modes.add_argument(
            '--metrics-file',
            type=_parse_metrics_path,
            metavar='FILE',
            help='Replace FILE with Prometheus metrics after each pass.',
        )
        modes.add_argument(
            '--leases',
            action='store_true',
            help='Only dispatch queued stacks and end leases, which is fast.',
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        if not parsed_args.every:
            return self._run_pass(parsed_args)
        is_first_pass = True

        def run_periodic_pass() -> None:
            nonlocal is_first_pass
            try:
                self._run_pass(parsed_args)
            except exception.HeatSchedError as error:
                # After the first pass, an outage is the more likely cause.
                if is_first_pass and isinstance(
                    error, exception.ConfigurationError
                ):
                    raise
                print(
                    escape_lines(str(error)), file=self.app.stderr, flush=True
                )
            is_first_pass = False

        _run_periodically(run_periodic_pass, parsed_args.every)
        return 0

    def _run_pass(self, parsed_args: argparse.Namespace) -> int:
        from heat_sched_plugins.operations.reconcile import Reconciler

        reconciler = Reconciler(parsed_args.leases)
        stdout, stderr = self.app.stdout, self.app.stderr
        for message in reconciler.run_once():
            print(escape_unprintable(message), file=stdout, flush=True)
        for failure in reconciler.failures:
            print(escape_unprintable(failure), file=stderr, flush=True)
        if parsed_args.metrics_file:
            from heat_sched_plugins.operations import metrics

            metrics.write_metrics(
                parsed_args.metrics_file,
                reconciler.finding_counts,
                is_success=not reconciler.failures,
            )
        return main.EXIT_FAILURE if reconciler.failures else 0


def _parse_metrics_path(text: str) -> pathlib.Path:
    path = pathlib.Path(text)
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise argparse.ArgumentTypeError(
            f'must be a regular file in an existing directory, not {text}'
        )
    return path


def _run_periodically(function: Callable[[], None], interval: float) -> None:
    """Call ``function`` now and ``interval`` seconds after each return.

    The calls run in this thread. The first exception ends them, and is raised.
    """
    from futurist import periodics

    errors: list[BaseException] = []

    @periodics.periodic(interval, run_immediately=True)
    def run_task() -> None:
        try:
            function()
        except BaseException as error:
            # The worker would log an Exception and continue, and it deadlocks
            # if a task raises KeyboardInterrupt.
            errors.append(error)
            raise periodics.NeverAgain from None

    worker = periodics.PeriodicWorker(
        [(run_task, None, None)], schedule_strategy='last_finished'
    )
    worker.start(auto_stop_when_empty=True)
    if errors:
        raise errors[0]
