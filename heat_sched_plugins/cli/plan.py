"""``heat-sched plan``."""

import argparse
import dataclasses
import io
import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import prettytable

from heat_sched_plugins import exception
from heat_sched_plugins.cli import base, main
from heat_sched_plugins.model.formatting import escape_unprintable
from heat_sched_plugins.model.problem import (
    DEFAULT_TIME_LIMIT,
    Preference,
    Result,
    Status,
)

if TYPE_CHECKING:
    from heat_sched_plugins.planning import Outcome


def add_template_arguments(parser: argparse.ArgumentParser) -> None:
    """Add -t, -e and -P, as in ``openstack stack create``."""
    parser.add_argument(
        '-t',
        '--template',
        required=True,
        metavar='STACK',
        help='The template file.',
    )
    parser.add_argument(
        '-e',
        '--environment',
        action='append',
        default=[],
        metavar='ENV',
        help='An environment file; may be repeated.',
    )
    parser.add_argument(
        '-P',
        '--parameter',
        action='append',
        default=[],
        metavar='KEY=VALUE',
        help='A template parameter; may be repeated.',
    )


class Plan(base.Command):
    """Plan a stack offline, on the cloud that a file describes.

    Exits with 0 if it is placed, 1 if it is not, and 2 on invalid input.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        add_template_arguments(parser)
        parser.add_argument(
            '--cloud',
            required=True,
            metavar='FILE',
            help='The cloud file, in YAML or JSON.',
        )
        parser.add_argument(
            '-f',
            '--format',
            choices=['table', 'json', 'svg'],
            default='table',
            help='The output format. Default: %(default)s.',
        )
        parser.add_argument(
            '--time-limit',
            type=float,
            default=DEFAULT_TIME_LIMIT,
            metavar='S',
            help="The solver's time limit in seconds. Default: %(default)s.",
        )
        parser.add_argument(
            '--prefer',
            choices=[preference.value for preference in Preference],
            default=Preference.SPREAD.value,
            help='The objective with the lowest priority. Default: '
            '%(default)s.',
        )
        parser.add_argument(
            '--backend',
            default='joint',
            help='The solver plugin. Default: %(default)s.',
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        from heat_sched_plugins import report

        outcome, warnings = _plan_stack(parsed_args)
        result, assessment = outcome.result, outcome.assessment
        stdout, stderr = self.app.stdout, self.app.stderr
        for warning in warnings:
            print(escape_unprintable(f'Warning: {warning}'), file=stderr)
        if isinstance(stdout, io.TextIOWrapper):
            # The input is UTF-8, and SVG must be, in any locale.
            stdout.reconfigure(encoding='utf-8')
        if parsed_args.format == 'json':
            print(_format_json(outcome), file=stdout)
        elif not assessment:
            reason = escape_unprintable(result.reason)
            print(
                f'Not placed ({result.status.value}). {reason}',
                file=stdout if parsed_args.format == 'table' else stderr,
            )
        elif parsed_args.format == 'svg':
            svg = report.render_operator_svg(
                outcome.problem, result.placements, assessment
            )
            print(svg, file=stdout)
        else:
            print(_format_table(outcome), file=stdout)
            for detail in assessment.details.values():
                print(escape_unprintable(detail), file=stdout)
        return 0 if assessment else main.EXIT_FAILURE


def _plan_stack(args: argparse.Namespace) -> tuple['Outcome', list[str]]:
    """Return the outcome, and the warnings about the template."""
    from heat_sched_plugins import cloudfile

    cloud, catalog = cloudfile.load(args.cloud)
    parameters = parse_parameters(args.parameter)

    # Heat imports eventlet, whose DNS resolver is slow to import and unused.
    os.environ.setdefault('EVENTLET_NO_GREENDNS', 'yes')
    # These load Heat, which is slow, so the other arguments are checked first.
    from heat_sched_plugins import planning
    from heat_sched_plugins.operations import offline_plan
    from heat_sched_plugins.planning import mapped_volumes
    from heat_sched_plugins.stacks.request_builder import RequestBuilder

    tree = offline_plan.load_stack_tree(
        args.template, args.environment, parameters, cloud.all_levels
    )
    resolver = offline_plan.CatalogNameResolver(catalog)
    with offline_plan.prefix_errors(args.template):
        builder = RequestBuilder(tree, cloud.all_levels, resolver)
        create_warnings = offline_plan.validate_creates(builder, resolver)
    outcome = planning.plan(
        builder.build_request(builder.members, cloud),
        cloud,
        backend=args.backend,
        prefer=Preference(args.prefer),
        time_limit=args.time_limit,
    )
    members = list(builder.members.values())
    if outcome.assessment and (
        reason := mapped_volumes.find_storage_shortage(members, cloud)
    ):
        result = Result(Status.INFEASIBLE, reason=reason)
        outcome = dataclasses.replace(outcome, result=result, assessment=None)
    return outcome, [
        *offline_plan.get_warnings(tree),
        *builder.get_warnings(),
        *create_warnings,
        *(outcome.assessment.warnings if outcome.assessment else ()),
    ]


def parse_parameters(arguments: Iterable[str]) -> dict[str, str]:
    """Convert the values of -P to a map."""
    parameters = {}
    for argument in arguments:
        key, separator, value = argument.partition('=')
        if not separator:
            raise exception.InvalidInput(
                f'-P takes KEY=VALUE, not {argument!r}.'
            )
        parameters[key] = value
    return parameters


def _format_json(outcome: 'Outcome') -> str:
    result, assessment = outcome.result, outcome.assessment
    document = {
        'status': result.status.value,
        'placements': dict(result.placements),
        'conflict': list(result.conflict),
        'reason': result.reason,
        'solve_seconds': outcome.solve_seconds,
        'shortfalls': dict(assessment.shortfalls) if assessment else {},
        'traffic_cost': assessment.traffic_cost if assessment else None,
        'optimal': result.optimal,
    }
    return json.dumps(document, indent=2)


def _format_table(outcome: 'Outcome') -> str:
    cloud, placements = outcome.problem.cloud, outcome.result.placements
    if not placements:
        return 'Nothing to place: no server or volume is in a group.'
    table = prettytable.PrettyTable(['member', *cloud.all_levels], align='l')
    for path in outcome.problem.request.members:
        host = cloud.by_name[placements[path]]
        domains = (host.get_domain(level) or '' for level in cloud.all_levels)
        table.add_row([escape_unprintable(path), *domains])
    return str(table)
