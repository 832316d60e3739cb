"""``heat-sched queue``."""

import argparse

from heat_sched_plugins.cli.base import (
    AuthenticatedCommand,
    EscapingLister,
    Table,
)


class Queue(AuthenticatedCommand, EscapingLister):
    """List the queued stacks in order, with their projects' usage."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--projects',
            action='store_true',
            help="List each project's share and usage instead.",
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from heat_sched_plugins.operations import queue_report

        if parsed_args.projects:
            rows = queue_report.list_project_rows()
            return queue_report.ProjectRow._fields, rows
        return queue_report.QueueRow._fields, queue_report.list_queue_rows()
