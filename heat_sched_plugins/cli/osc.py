"""The OpenStackClient plugin: ``openstack stack placement show``.

It runs on a user's machine, so it imports neither Heat nor the solver.
"""

import argparse
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from cliff.formatters import base
from heatclient import exc as heat_exceptions
from osc_lib import exceptions
from osc_lib.command import command

from heat_sched_plugins import report
from heat_sched_plugins.cli.columns import LineFormatter, LinesColumn
from heat_sched_plugins.model.formatting import escape_lines
from heat_sched_plugins.report import plain_text, summary

if TYPE_CHECKING:
    from heatclient.v1.client import Client as HeatClient
    from heatclient.v1.stacks import Stack

FORMATTER_NAMESPACE = 'heat_sched.formatter.layout'
LAYOUT_ATTRIBUTE = 'layout'

#: Identifies groups and policies, whose type names may be aliased.
_PHYSICAL_ID_PREFIX = 'heat-sched:'
#: Heat reduces this to its own limit.
_MAX_NESTED_DEPTH = 100

_LINE_FORMATTERS: dict[str, LineFormatter] = {
    'domains': plain_text.format_domain_tree,
    'policies': plain_text.format_policies,
    'losses': plain_text.format_failure_impacts,
    'health': plain_text.format_health,
}


class LayoutColumn(LinesColumn):
    """One key of a layout. The format ``svg`` reads the whole layout."""

    def __init__(self, layout: summary.Summary, key: str) -> None:
        super().__init__(layout.get(key, []), _LINE_FORMATTERS[key])
        self.layout = layout


def build_layout_cells(
    layout: summary.Summary, keys: Iterable[str]
) -> dict[str, LayoutColumn]:
    """Return the cell for each of ``keys``.

    :raises CommandError: if the layout has a newer format.
    """
    if layout['version'] > summary.FORMAT_VERSION:
        raise exceptions.CommandError(
            'The cloud runs a newer heat-sched-plugins: upgrade the package '
            'on this machine.'
        )
    return {key: LayoutColumn(layout, key) for key in keys}


class SvgFormatter(base.SingleFormatter):
    """The output format ``svg``."""

    def add_argument_group(self, parser: argparse.ArgumentParser) -> None:
        """Add nothing: the format has no options."""

    def emit_one(
        self,
        column_names: Sequence[str],
        data: Sequence[object],
        stdout: TextIO,
        parsed_args: argparse.Namespace,
    ) -> None:
        if parsed_args.columns:
            raise exceptions.CommandError('The svg format has no columns.')
        column = next(cell for cell in data if isinstance(cell, LayoutColumn))
        print(report.render_svg(column.layout), file=stdout)


class ShowPlacement(command.ShowOne):
    """Show where a stack's grouped servers and volumes are.

    Also shows whether each policy is satisfied or violated, the impact of the
    failure of any one domain, and the members that are down or in ERROR.
    """

    @property
    def formatter_namespace(self) -> str:
        return FORMATTER_NAMESPACE

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            'stack',
            metavar='<stack>',
            help='Name or ID. For a nested stack, its root stack is shown.',
        )
        return parser

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Sequence[object]]:
        # python-heatclient's own plugin adds this attribute at run time.
        client_manager: Any = self.app.client_manager
        heat = client_manager.orchestration
        root_stack = _get_root_stack(heat, parsed_args.stack)
        layout = _get_layout(heat, root_stack)
        cells = build_layout_cells(layout, _LINE_FORMATTERS)
        return ('stack', *cells), (root_stack.stack_name, *cells.values())


def _get_root_stack(heat: 'HeatClient', name_or_id: str) -> 'Stack':
    try:
        stack = heat.stacks.get(name_or_id, resolve_outputs=False)
    except heat_exceptions.HTTPNotFound:
        raise exceptions.CommandError(
            f'Stack not found: {name_or_id}'
        ) from None
    return _get_root_stack(heat, stack.parent) if stack.parent else stack


def _get_layout(heat: 'HeatClient', root_stack: 'Stack') -> summary.Summary:
    """Return the first group's layout, which covers the whole root stack."""
    for depth in (0, _MAX_NESTED_DEPTH):
        for resource in heat.resources.list(
            root_stack.identifier, nested_depth=depth
        ):
            physical_id = resource.physical_resource_id
            if not physical_id.startswith(_PHYSICAL_ID_PREFIX):
                continue
            links = {link['rel']: link['href'] for link in resource.links}
            stack_identifier = '/'.join(links['stack'].split('/')[-2:])
            attributes = heat.resources.get(
                stack_identifier, resource.resource_name
            ).attributes
            layout: summary.Summary | None = attributes.get(LAYOUT_ATTRIBUTE)
            if layout:
                return layout
            if LAYOUT_ATTRIBUTE in attributes:
                raise _build_no_layout_error(
                    root_stack,
                    'Heat cannot read its placement now. Try again later',
                )
    raise _build_no_layout_error(
        root_stack,
        'it declares no placement group. If its members are in a group of '
        'another stack, show that stack',
    )


def _build_no_layout_error(
    root_stack: 'Stack', cause: str
) -> exceptions.CommandError:
    """Report ``cause``, or the status of an incomplete or deleted stack."""
    is_removed = root_stack.action in ('DELETE', 'ROLLBACK')
    if root_stack.status != 'COMPLETE' or is_removed:
        cause = (
            f'it is {root_stack.stack_status}. '
            f'{root_stack.stack_status_reason}'
        )
    cause = escape_lines(cause).rstrip('. ')
    return exceptions.CommandError(
        f'Nothing to show for stack {root_stack.stack_name}: {cause}.'
    )
