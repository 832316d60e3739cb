"""``heat-sched capacity``, ``impact`` and ``defragment``."""

import argparse
import os
from typing import TYPE_CHECKING

from cliff import show

from heat_sched_plugins.cli import base, migration, plan
from heat_sched_plugins.model.formatting import escape_unprintable
from heat_sched_plugins.model.problem import DEFAULT_TIME_LIMIT

if TYPE_CHECKING:
    from heat_sched_plugins.model.cloud import Catalog, Cloud
    from heat_sched_plugins.operations.capacity.stack_request import NewStack
    from heat_sched_plugins.operations.migration.problem import (
        MigrationPlan,
        MigrationProblem,
    )
    from heat_sched_plugins.operations.migration.tasks import MigrationTask


class _SolverCommand(base.CloudFileCommand):
    """A command that takes the solver's time limit."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--time-limit',
            type=base.parse_seconds,
            default=DEFAULT_TIME_LIMIT,
            metavar='S',
            help="The solver's time limit in seconds. Default: %(default)s.",
        )
        return parser


class _StackCommand(_SolverCommand):
    """A command that takes the template of a new stack."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        plan.add_template_arguments(parser)
        parser.add_argument(
            '--project',
            metavar='ID',
            help='The project of the stack, if aggregates isolate projects.',
        )
        return parser

    def read_stack(
        self,
        parsed_args: argparse.Namespace,
        offline: 'tuple[Cloud, Catalog] | None' = None,
    ) -> 'NewStack':
        """Read the template, and print its warnings."""
        parameters = plan.parse_parameters(parsed_args.parameter)
        # Heat imports eventlet, whose DNS resolver is slow to import.
        os.environ.setdefault('EVENTLET_NO_GREENDNS', 'yes')
        from heat_sched_plugins.operations.capacity import stack_request

        files = stack_request.StackFiles(
            parsed_args.template,
            parsed_args.environment,
            parameters,
            parsed_args.project,
        )
        if offline:
            cloud, catalog = offline
            stack = stack_request.NewStack(files, cloud.all_levels, catalog)
        else:
            from heat_sched_plugins.operations.capacity import live_cloud

            stack = live_cloud.read_new_stack(files)
        for warning in stack.warnings:
            self.print_status(f'Warning: {warning}')
        return stack


class Capacity(_StackCommand, show.ShowOne):
    """Print how many copies of a stack fit together, and what limits them.

    Exits with 0 for any count, 1 if a service fails, and 2 on invalid input.
    """

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[tuple[str, ...], tuple[object, ...]]:
        from heat_sched_plugins.operations.capacity import cloud_state
        from heat_sched_plugins.planning.copies import search

        if parsed_args.cloud is None:
            from heat_sched_plugins.operations.capacity import live_cloud

            stack = self.read_stack(parsed_args)
            self.print_status('Reading the cloud.')
            cloud = live_cloud.read_available_cloud(stack)
        else:
            (cloud, _), catalog = cloud_state.load_cloud_state(
                parsed_args.cloud, needs_servers=False
            )
            stack = self.read_stack(parsed_args, (cloud, catalog))
        answer = search.count_copies(
            stack.build_request(cloud),
            cloud,
            parsed_args.time_limit,
            self.print_status,
        )
        columns = 'count', *answer._fields[1:]
        if parsed_args.formatter in base.STRUCTURED_FORMATS:
            return columns, answer
        texts = ', '.join(answer.limited_by), answer.reason
        return columns, (*answer[:3], *map(escape_unprintable, texts))


class Impact(_SolverCommand, base.ExitCodeLister):
    """Print what the loss of some hosts takes down and violates.

    Exits with 1 if the other hosts cannot take all their servers.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        migration.add_target_argument(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> base.Table:
        from heat_sched_plugins.operations.capacity import cloud_state, impact

        self.print_status('Reading the cloud.')
        if parsed_args.cloud is None:
            from heat_sched_plugins.operations.capacity import live_cloud

            problem, hosts = live_cloud.read_lost_hosts(parsed_args.targets)
        else:
            problem = cloud_state.load_problem(parsed_args.cloud)
            hosts = impact.select_lost_hosts(
                problem.cloud, parsed_args.targets
            )
        self.print_status('Planning the evacuations.')
        result = impact.assess_impact(problem, hosts, parsed_args.time_limit)
        for message in result.messages:
            self.print_status(message)
        self.has_failed = not result.is_recoverable
        return impact.ImpactRow._fields, result.rows


class Defragment(_StackCommand, migration.OfflineMigrationCommand):
    """Print the fewest migrations after which a stack fits.

    Exits with 1 if none are found, or if --apply cannot complete them.
    """

    def plan_offline(
        self, parsed_args: argparse.Namespace
    ) -> 'tuple[MigrationProblem, MigrationPlan]':
        from heat_sched_plugins.operations.capacity import (
            cloud_state,
            defragment,
        )

        state, catalog = cloud_state.load_cloud_state(parsed_args.cloud)
        stack = self.read_stack(parsed_args, (state.cloud, catalog))
        result = defragment.plan_defragmentation(
            state,
            stack.build_request(state.cloud),
            parsed_args.time_limit,
            self.print_status,
        )
        return state.problem, result.plan

    def create_task(self, parsed_args: argparse.Namespace) -> 'MigrationTask':
        stack = self.read_stack(parsed_args)
        from heat_sched_plugins.operations.capacity import live_cloud

        return live_cloud.DefragmentTask(
            stack, parsed_args.time_limit, self.print_status
        )
