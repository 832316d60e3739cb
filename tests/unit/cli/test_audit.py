"""The rows and exit codes of ``heat-sched audit``."""

import argparse
import io
import json
import types

import pytest

from heat_sched_plugins.cli.audit import Audit
from heat_sched_plugins.cli.base import ExitCodeLister
from heat_sched_plugins.operations import audit


@pytest.fixture
def run_audit(monkeypatch):
    """Return a function that runs the command on findings in given states."""

    def run_command(states, *arguments):
        findings = [
            audit.Finding('web', 'id', 'project', 'p', state, 1, ['h1'], '')
            for state in states
        ]
        monkeypatch.setattr(audit, 'iter_findings', lambda: findings)
        app = types.SimpleNamespace(stdout=io.StringIO())
        command = Audit(app, argparse.Namespace())
        parsed_args = command.get_parser('audit').parse_args(arguments)
        # This skips loading the configuration and authenticating.
        exit_code = ExitCodeLister.run(command, parsed_args)
        return exit_code, app.stdout.getvalue()

    return run_command


@pytest.mark.parametrize(
    ('state', 'options', 'expected_exit_code', 'expected_states'),
    [
        ('broken', [], 1, ['broken']),
        ('unknown', [], 1, ['unknown']),
        ('short', [], 0, []),
        ('short', ['--soft'], 0, ['short']),
    ],
)
def test_json_has_public_states_and_soft_violation_exits_0(
    run_audit, state, options, expected_exit_code, expected_states
):
    exit_code, output = run_audit([state], '-f', 'json', *options)
    assert exit_code == expected_exit_code
    assert [row['state'] for row in json.loads(output)] == expected_states


def test_table_has_state_labels(run_audit):
    _, output = run_audit(
        ['broken', 'short', 'unknown'], '--soft', '-c', 'state'
    )
    cells = [
        line.strip('| ')
        for line in output.splitlines()
        if line.startswith('|')
    ]
    assert cells == ['state', 'violated', 'violated (soft)', 'unknown']
