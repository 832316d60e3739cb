"""``heat-sched show``."""

import argparse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from cliff import show

from heat_sched_plugins.cli.base import AuthenticatedCommand
from heat_sched_plugins.cli.columns import LinesColumn
from heat_sched_plugins.report import plain_text

if TYPE_CHECKING:
    from heat_sched_plugins.operations import stack_report


class Show(AuthenticatedCommand, show.ShowOne):
    """Show a stack's real hosts and domains beside its project's aliases.

    Also shows its policies, its failed members, and why its last plan or a
    move was rejected. Needs heat-engine's configuration.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            'stack', metavar='STACK', help='The name or ID of a root stack.'
        )
        return parser

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Sequence[object]]:
        from heat_sched_plugins.operations import stack_report

        report = stack_report.build_report(parsed_args.stack)
        return report._fields, (
            report.stack,
            report.stack_id,
            report.project,
            LinesColumn(report.rejection, str.splitlines),
            LinesColumn(report.members, _format_members),
            LinesColumn(report.policies, plain_text.format_policies),
            LinesColumn(report.health, plain_text.format_health),
            LinesColumn(report.rejected_moves, _format_rejected_moves),
        )


def _format_members(
    members: Sequence['stack_report.MemberDetails'],
) -> Iterator[str]:
    for member in members:
        title = plain_text.format_member(member['path'], member['name'])
        yield f'{title}: {member["id"] or "not created"}'
        for level, name in member['domains'].items():
            alias = member['aliases'].get(level, name)
            yield f'  {level} {name}' + (
                f' = {alias}' if alias != name else ''
            )


def _format_rejected_moves(
    moves: Sequence['stack_report.RejectedMove'],
) -> Iterator[str]:
    for move in moves:
        yield f'{move["time"]} {move["path"]}: {move["reason"]}'
