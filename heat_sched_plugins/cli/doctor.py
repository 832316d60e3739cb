"""``heat-sched doctor``."""

import argparse

from heat_sched_plugins.cli.base import (
    AuthenticatedCommand,
    ExitCodeLister,
    Table,
)


class Doctor(AuthenticatedCommand, ExitCodeLister):
    """Check each installation step, and say how to fix it.

    Changes nothing. Exits with 1 if a check fails.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        for service in ('nova', 'cinder'):
            parser.add_argument(
                f'--{service}-config',
                action='append',
                metavar='FILE',
                help=f"{service.title()}'s configuration file; may be "
                f'repeated.',
            )
        parser.set_defaults(fit_width=True)
        return parser

    def prepare_action(self, parsed_args: argparse.Namespace) -> None:
        """Skip authentication, which is one of the checks."""

    def take_action(self, parsed_args: argparse.Namespace) -> Table:
        from heat_sched_plugins.operations import doctor

        results = list(
            doctor.run_checks(
                parsed_args.os_cloud,
                parsed_args.nova_config,
                parsed_args.cinder_config,
            )
        )
        self.has_failed = any(
            result.status == doctor.CheckStatus.FAILED for result in results
        )
        return doctor.CheckResult._fields, results
