"""``heat-sched audit``."""

import argparse

from heat_sched_plugins.cli.base import (
    AuthenticatedCommand,
    ExitCodeLister,
    Table,
)


class Audit(AuthenticatedCommand, ExitCodeLister):
    """List the violated hard policies and the failed members of all stacks.

    Exits with 1 if there is one, or if a stack cannot be checked.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--soft',
            action='store_true',
            help='Also list the violated soft policies.',
        )
        parser.set_defaults(fit_width=True)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from osc_lib.cli import format_columns

        from heat_sched_plugins import report
        from heat_sched_plugins.operations import audit

        findings = sorted(audit.iter_findings())
        failures = [
            finding
            for finding in findings
            if finding.state != audit.SOFT_VIOLATION_STATE
        ]
        self.has_failed = bool(failures)
        is_table = parsed_args.formatter == 'table'
        rows = []
        for finding in findings if parsed_args.soft else failures:
            cells = finding._asdict()
            cells['hosts'] = format_columns.ListColumn(finding.hosts)
            if is_table and finding.state in ('broken', 'short'):
                cells['state'] = report.get_state_label(finding.state)
            rows.append(tuple(cells.values()))
        return audit.Finding._fields, rows
