"""The OpenStackClient command ``openstack stack placement preview``.

It runs on a user's machine, so it imports neither Heat nor the solver.
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from heatclient import exc as heat_exceptions
from heatclient.common import http, template_utils, utils
from heatclient.osc.v1.stack import UpdateStack
from osc_lib import exceptions

from heat_sched_plugins.cli import osc
from heat_sched_plugins.model.formatting import escape_lines
from heat_sched_plugins.report import summary

if TYPE_CHECKING:
    from heatclient.v1.client import Client as HeatClient


class PreviewPlacement(UpdateStack):
    """Show the plan or the rejection of a stack create or update.

    Previews an update if the stack exists, and otherwise a create. It accepts
    the options of both commands, and changes nothing.
    """

    @property
    def formatter_namespace(self) -> str:
        return osc.FORMATTER_NAMESPACE

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        description = 'Accepted as in "stack create"; has no effect.'
        parser.add_argument('--pre-create', action='append', help=description)
        parser.add_argument('--poll', type=int, help=description)
        parser.add_argument(
            '--enable-rollback', action='store_true', help=description
        )
        return parser

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Sequence[object]]:
        client_manager: Any = self.app.client_manager
        heat = client_manager.orchestration
        name = parsed_args.stack
        try:
            stack = heat.stacks.get(name, resolve_outputs=False)
        except heat_exceptions.HTTPNotFound:
            if parsed_args.existing:
                raise exceptions.CommandError(
                    f'Stack not found: {name}'
                ) from None
            stack = None
        action = 'update' if stack else 'create'
        fields = _build_request_fields(heat, parsed_args)
        try:
            if stack:
                layout = _preview_update(
                    heat, stack.identifier, fields, parsed_args
                )
            else:
                preview = heat.stacks.preview(stack_name=name, **fields)
                layout = _find_predicted_layout(preview.resources)
        except heat_exceptions.HTTPBadRequest as error:
            reason = escape_lines(str(error).removeprefix('ERROR: '))
            raise exceptions.CommandError(
                f'The {action} of stack {name} would be rejected. {reason}'
            ) from None
        if not layout:
            raise exceptions.CommandError(
                f'Heat accepts the {action} of stack {name}, but returned no '
                f'plan. The stack has no group outside its OS::Heat::Stack '
                f'resources, or it would wait in the queue, or the cloud runs '
                f'an older heat-sched-plugins.'
            )
        cells = osc.build_layout_cells(
            layout, ('domains', 'policies', 'health')
        )
        return ('stack', 'action', *cells), (name, action, *cells.values())


def _build_request_fields(
    heat: 'HeatClient', parsed_args: argparse.Namespace
) -> dict[str, Any]:
    """Return the fields that a create and an update have in common."""
    is_local = parsed_args.files_container is None
    template_files, template = template_utils.process_template_path(
        parsed_args.template,
        object_request=http.authenticated_fetcher(heat),
        existing=parsed_args.existing,
        fetch_child=is_local,
    )
    environment_urls: list[str] = []
    environment_files, environment = (
        template_utils.process_multiple_environments_and_files(
            env_paths=parsed_args.environment,
            env_list_tracker=environment_urls,
            fetch_env_files=is_local,
        )
    )
    optional_fields = {
        'environment_files': environment_urls,
        'files_container': parsed_args.files_container,
        'tags': parsed_args.tags,
        'timeout_mins': parsed_args.timeout,
    }
    return {
        'template': template,
        'files': template_files | environment_files,
        'environment': environment,
        'parameters': utils.format_all_parameters(
            parsed_args.parameter,
            parsed_args.parameter_file,
            parsed_args.template,
        ),
        **{key: value for key, value in optional_fields.items() if value},
    }


def _preview_update(
    heat: 'HeatClient',
    identifier: str,
    fields: dict[str, Any],
    parsed_args: argparse.Namespace,
) -> summary.Summary | None:
    if parsed_args.clear_parameter:
        fields = fields | {'clear_parameters': parsed_args.clear_parameter}
    # Nested stacks are slow to preview, and any group has the whole layout.
    for options in ({}, {'show_nested': True}):
        changes = heat.stacks.preview_update(
            identifier, existing=parsed_args.existing, **fields, **options
        )['resource_changes']
        if layout := _find_predicted_layout(changes.values()):
            return layout
    return None


def _find_predicted_layout(resources: Iterable[Any]) -> summary.Summary | None:
    for resource in _flatten_resources(resources):
        attributes = resource.get('attributes') or {}
        layout: summary.Summary | None = attributes.get(osc.LAYOUT_ATTRIBUTE)
        # Without a plan, an existing group returns its current layout.
        if isinstance(layout, dict) and layout.get('predicted'):
            return layout
    return None


def _flatten_resources(resources: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for item in resources:
        if isinstance(item, list):
            yield from _flatten_resources(item)
        else:
            yield item
