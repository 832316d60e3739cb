"""The base classes and argument types of the ``heat-sched`` commands."""

import argparse
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from cliff import command, lister

from heat_sched_plugins import exception
from heat_sched_plugins.cli import main
from heat_sched_plugins.model.formatting import escape_unprintable

#: The column names and the rows that a lister returns.
Table: TypeAlias = tuple[Sequence[str], Sequence[Sequence[object]]]

_MAX_SECONDS = 86_400
#: These formats have their own escape sequences.
STRUCTURED_FORMATS = ('json', 'yaml')


def parse_seconds(text: str) -> float:
    """Convert an argument to a positive duration of at most one day."""
    try:
        if 0 < (seconds := float(text)) <= _MAX_SECONDS:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f'must be above 0 and at most {_MAX_SECONDS} seconds, not {text}'
    )


class Command(command.Command):
    """The base of the commands."""

    def get_epilog(self) -> str:
        # cliff would read the file list of every installed distribution, only
        # to name the plugin of a command that is not the application's own.
        return ''


class ConfigCommand(Command):
    """A command that loads Heat's configuration."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--config-file',
            action='append',
            metavar='FILE',
            help="Heat's configuration file; may be repeated. Default: the "
            'standard locations, such as /etc/heat/heat.conf.',
        )
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        from oslo_config import cfg

        try:
            cfg.CONF(
                [],
                project='heat',
                default_config_files=parsed_args.config_file,
            )
        except cfg.Error as error:
            raise exception.InvalidInput(str(error)) from None
        self.prepare_action(parsed_args)
        return super().run(parsed_args)

    def prepare_action(self, parsed_args: argparse.Namespace) -> None:
        """Run after the configuration is loaded, before ``take_action``."""

    def print_status(self, message: str) -> None:
        """Print a line of progress on standard error."""
        print(escape_unprintable(message), file=self.app.stderr, flush=True)


class AuthenticatedCommand(ConfigCommand):
    """A command that calls the APIs as the service user or the operator."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--os-cloud',
            metavar='NAME',
            help='Authenticate with this entry of clouds.yaml. Default: the '
            'service user in the configuration or, if it has none, the OS_* '
            'variables.',
        )
        return parser

    def prepare_action(self, parsed_args: argparse.Namespace) -> None:
        from heat_sched_plugins.clients import admin_auth

        admin_auth.authenticate_admin(parsed_args.os_cloud)


class CloudFileCommand(AuthenticatedCommand):
    """A command that reads either the live cloud or a cloud file."""

    cloud_help = 'Read this cloud file instead of the live cloud.'

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument('--cloud', metavar='FILE', help=self.cloud_help)
        return parser

    def prepare_action(self, parsed_args: argparse.Namespace) -> None:
        if parsed_args.cloud is None:
            super().prepare_action(parsed_args)


class EscapingLister(lister.Lister):
    """A lister that escapes control characters in its cells.

    Cells contain names that project members chose.
    """

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[object]],
    ) -> int:
        if parsed_args.formatter not in STRUCTURED_FORMATS:
            data = [list(map(_escape_cell, row)) for row in data]
        return super().produce_output(parsed_args, column_names, data)


def _escape_cell(cell: object) -> object:
    return escape_unprintable(cell) if isinstance(cell, str) else cell


class ExitCodeLister(EscapingLister):
    """A lister that exits with 1 if ``take_action`` sets ``has_failed``."""

    has_failed = False

    def run(self, parsed_args: argparse.Namespace) -> int:
        super().run(parsed_args)
        return main.EXIT_FAILURE if self.has_failed else 0
