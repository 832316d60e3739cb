"""``heat-sched repair`` and ``heat-sched drain``."""

import abc
import argparse
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from heat_sched_plugins import exception
from heat_sched_plugins.cli.base import (
    AuthenticatedCommand,
    CloudFileCommand,
    ExitCodeLister,
    Table,
    parse_seconds,
)

if TYPE_CHECKING:
    from heat_sched_plugins.operations.migration.problem import (
        MigrationPlan,
        MigrationProblem,
    )
    from heat_sched_plugins.operations.migration.tasks import MigrationTask

_MAX_CONCURRENCY = 100


def _parse_concurrency(text: str) -> int:
    with contextlib.suppress(ValueError):
        if 1 <= (count := int(text)) <= _MAX_CONCURRENCY:
            return count
    raise argparse.ArgumentTypeError(
        f'must be an integer from 1 to {_MAX_CONCURRENCY}, not {text}'
    )


def add_target_argument(parser: argparse.ArgumentParser) -> None:
    """Add the positional argument ``targets``."""
    parser.add_argument(
        'targets',
        nargs='+',
        metavar='TARGET',
        help='A compute host, or LEVEL=NAME, as in rack=r2.',
    )


class MigrationCommand(AuthenticatedCommand, ExitCodeLister):
    """Lists the planned migrations or, with --apply, the completed ones."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--apply',
            action='store_true',
            help='Run the moves.',
        )
        parser.add_argument(
            '--timeout',
            type=parse_seconds,
            default=3600,
            metavar='S',
            help='Seconds to wait for one move. Default: %(default)s.',
        )
        parser.add_argument(
            '--concurrency',
            type=_parse_concurrency,
            default=1,
            metavar='N',
            help='Run up to N independent moves. Default: %(default)s.',
        )
        return parser

    @abc.abstractmethod
    def create_task(self, parsed_args: argparse.Namespace) -> 'MigrationTask':
        """Return the task, with its migrations planned."""

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        task = self.create_task(parsed_args)
        steps, blockers = task.steps, []
        if parsed_args.apply:
            steps = []
            try:
                # On an error, ``steps`` keeps those that have completed.
                steps.extend(
                    task.run_migrations(
                        parsed_args.timeout, parsed_args.concurrency
                    )
                )
            except exception.HeatSchedError as error:
                blockers.append(str(error))
        return self.build_table(steps, blockers + task.blockers)

    def build_table(
        self, steps: Sequence[Sequence[str]], blockers: Sequence[str]
    ) -> Table:
        """Print the blockers, set the exit code, and number the steps."""
        from heat_sched_plugins.operations.migration import problem

        for blocker in blockers:
            self.print_status(blocker)
        if not (blockers or steps):
            self.print_status('No migration is needed.')
        self.has_failed = bool(blockers)
        rows = [(number, *step) for number, step in enumerate(steps, 1)]
        return ('step', *problem.MigrationStep._fields), rows


class OfflineMigrationCommand(CloudFileCommand, MigrationCommand):
    """A ``MigrationCommand`` that can also plan on a cloud file."""

    @abc.abstractmethod
    def plan_offline(
        self, parsed_args: argparse.Namespace
    ) -> 'tuple[MigrationProblem, MigrationPlan]':
        """Plan the moves on the file ``parsed_args.cloud``."""

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        if parsed_args.cloud is None:
            return super().take_action(parsed_args)
        if parsed_args.apply:
            raise exception.InvalidInput(
                '--apply cannot be used with --cloud.'
            )
        problem, plan = self.plan_offline(parsed_args)
        for warning in plan.warnings:
            self.print_status(warning)
        steps = list(map(problem.build_step, plan.moves))
        return self.build_table(steps, plan.blockers)


class Repair(MigrationCommand):
    """Print the fewest migrations that restore a stack's hard policies.

    Exits with 1, and moves nothing, if one would remain violated.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            'stack', metavar='STACK', help='The name or id of a root stack.'
        )
        parser.add_argument(
            '--soft',
            action='store_true',
            help='Also minimize the shortfall of the soft policies.',
        )
        return parser

    def create_task(self, parsed_args: argparse.Namespace) -> 'MigrationTask':
        from heat_sched_plugins.operations.migration import tasks

        return tasks.RepairTask(
            parsed_args.stack, self.print_status, parsed_args.soft
        )


class Drain(OfflineMigrationCommand):
    """Print the fewest moves that safely empty hosts or domains.

    --apply first disables the hosts. Exits with 1 if a server would remain.
    """

    cloud_help = 'Plan on this result of "cloud export --stacks".'

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        add_target_argument(parser)
        parser.add_argument(
            '--allow-violation',
            action='store_true',
            help='If no hosts keep the hard policies of a group, select those '
            'with the least shortfall, and record that in a stack event.',
        )
        parser.add_argument(
            '--yes',
            action='store_true',
            help='Also evacuate the servers that lose a local disk.',
        )
        return parser

    def plan_offline(
        self, parsed_args: argparse.Namespace
    ) -> 'tuple[MigrationProblem, MigrationPlan]':
        from heat_sched_plugins import conf
        from heat_sched_plugins.operations.capacity import cloud_state
        from heat_sched_plugins.operations.migration import planner, targets

        problem = cloud_state.load_problem(parsed_args.cloud)
        plan = planner.plan_drain(
            problem,
            targets.select_hosts(problem.cloud, parsed_args.targets),
            conf.CONF.time_limit,
            parsed_args.allow_violation,
        )
        return problem, plan

    def create_task(self, parsed_args: argparse.Namespace) -> 'MigrationTask':
        from heat_sched_plugins.operations.migration import tasks

        return tasks.DrainTask(
            parsed_args.targets,
            self.print_status,
            parsed_args.allow_violation,
            keeps_local_disks=parsed_args.apply and not parsed_args.yes,
        )
