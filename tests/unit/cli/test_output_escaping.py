"""Control characters in user-chosen names are escaped in terminal output."""

import argparse
import io
import json
import types

import pytest

from heat_sched_plugins.cli.base import EscapingLister
from heat_sched_plugins.cli.columns import LinesColumn

NAME = 'web\x1b[2J\n'
ESCAPED_NAME = r'web\x1b[2J\n'


class NameLister(EscapingLister):
    def take_action(self, parsed_args):
        return ('step', 'name'), [(1, NAME)]


def run_lister(output_format):
    app = types.SimpleNamespace(stdout=io.StringIO())
    command = NameLister(app, argparse.Namespace())
    command.run(command.get_parser('list').parse_args(['-f', output_format]))
    return app.stdout.getvalue()


@pytest.mark.parametrize('output_format', ['table', 'value', 'csv', 'yaml'])
def test_lister_text_formats_escape_control_characters(output_format):
    text = run_lister(output_format)
    assert '[2J' in text and text.replace('\n', '').isprintable()


def test_lister_json_format_keeps_exact_name():
    assert json.loads(run_lister('json')) == [{'step': 1, 'name': NAME}]


def test_lines_column_escapes_only_human_readable_value():
    column = LinesColumn([NAME, 'db'], list)
    assert column.human_readable() == f'{ESCAPED_NAME}\ndb'
    assert column.machine_readable() == [NAME, 'db']
