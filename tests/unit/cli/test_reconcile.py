"""The passes and exit codes of ``heat-sched reconcile``."""

import argparse
import io
import os
import signal
import sys
import threading
import time
import types

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.cli.reconcile import Reconcile


@pytest.fixture
def run_reconcile(monkeypatch):
    """Return a function that runs the command with a fake Reconciler.

    Its first argument has a function for each pass, which returns failures.
    """

    def run_command(passes, *arguments):
        class Reconciler:
            def __init__(self, only_leases):
                self.failures = []

            def run_once(self):
                self.failures += passes.pop(0)() or ()
                return ()

        monkeypatch.setitem(
            sys.modules,
            'heat_sched_plugins.operations.reconcile',
            types.SimpleNamespace(Reconciler=Reconciler),
        )
        app = types.SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO())
        command = Reconcile(app, argparse.Namespace())
        parser = command.get_parser('reconcile')
        return command.take_action(parser.parse_args(arguments))

    return run_command


def build_failing_pass(error_type):
    def run_pass():
        raise error_type('message')

    return run_pass


@pytest.mark.parametrize(('failures', 'exit_code'), [([], 0), (['stack'], 1)])
def test_single_pass_exit_code_reports_failures(
    run_reconcile, failures, exit_code
):
    assert run_reconcile([lambda: failures]) == exit_code


@pytest.mark.parametrize(
    'error_type',
    [exception.ConfigurationError, RuntimeError, KeyboardInterrupt],
)
def test_fatal_error_in_first_pass_is_raised(run_reconcile, error_type):
    with pytest.raises(error_type):
        run_reconcile([build_failing_pass(error_type)], '--every', '0.001')


def test_periodic_passes_continue_after_expected_errors(run_reconcile):
    passes = [
        build_failing_pass(exception.ServiceUnavailable),
        build_failing_pass(exception.ConfigurationError),
        lambda: ['stack'],
        build_failing_pass(KeyboardInterrupt),
    ]
    with pytest.raises(KeyboardInterrupt):
        run_reconcile(passes, '--every', '0.001')
    assert not passes


def test_interval_starts_when_pass_ends(run_reconcile):
    passes = [lambda: time.sleep(0.1), build_failing_pass(RuntimeError)]
    start_time = time.monotonic()
    with pytest.raises(RuntimeError):
        run_reconcile(passes, '--every', '0.1')
    assert time.monotonic() - start_time >= 0.2


def test_sigint_between_passes_stops_command(run_reconcile):
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    # A background job inherits SIG_IGN for SIGINT.
    old_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_reconcile([timer.start], '--every', '3600')
    finally:
        signal.signal(signal.SIGINT, old_handler)


@pytest.mark.parametrize('interval', ['0', '-1', '86401', 'nan', 'text'])
def test_invalid_interval_is_usage_error(run_reconcile, interval):
    with pytest.raises(SystemExit) as raised:
        run_reconcile([], '--every', interval)
    assert raised.value.code == 2


@pytest.mark.parametrize(
    'arguments', [['{}'], ['{}/absent/a.prom'], ['{}/a.prom', '--leases']]
)
def test_invalid_metrics_file_is_usage_error(
    run_reconcile, tmp_path, arguments
):
    arguments = [argument.format(tmp_path) for argument in arguments]
    with pytest.raises(SystemExit) as raised:
        run_reconcile([], '--metrics-file', *arguments)
    assert raised.value.code == 2
