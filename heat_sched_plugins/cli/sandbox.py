"""``heat-sched sandbox``. Imports are deferred to keep ``--help`` fast."""

import argparse
import importlib.util
import os
import shlex
import signal
import time
from pathlib import Path

from cliff import command

from heat_sched_plugins import exception
from heat_sched_plugins.sandbox import state

_PRODUCTION_ENGINES = 2
#: The value of ``--with`` that adds a second region.
_REGION = 'region'


class _SandboxCommand(command.Command):
    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--dir',
            type=Path,
            required=True,
            help="The sandbox's directory: configuration, data and logs.",
        )
        return parser


class Up(_SandboxCommand):
    """Start a real OpenStack on loopback, with this package installed."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--cloud',
            type=Path,
            metavar='FILE',
            help='The cloud file. Default: 12 hosts in 4 racks and 2 zones.',
        )
        parser.add_argument(
            '--base-port',
            type=int,
            default=15000,
            metavar='N',
            help='The first of 7 ports, or of 12 with --production. Blazar '
            'takes 1 more, and a second region 4. Default: %(default)s.',
        )
        parser.add_argument(
            '--synthetic-hosts',
            type=int,
            metavar='N',
            help="Add hosts, up to N in all, that Placement and Nova's API "
            'serve but that run no compute service.',
        )
        parser.add_argument(
            '--stock',
            action='store_true',
            help='Leave this package out of the configuration.',
        )
        parser.add_argument(
            '--quick',
            action='store_true',
            help="Shorten Heat's one-second sleeps and cache repeated work "
            'in the services. For tests, not for timings.',
        )
        parser.add_argument(
            '--production',
            action='store_true',
            help='Run Heat on MariaDB and RabbitMQ, with two engines.',
        )
        parser.add_argument(
            '--with',
            action='append',
            default=[],
            choices=[*state.OPTIONAL_PROJECTS, _REGION],
            dest='extras',
            help='Also run this project, or a second region.',
        )
        parser.add_argument(
            '--heat-python',
            type=os.path.abspath,
            metavar='PYTHON',
            help='Run Heat from another venv, which has another release of '
            'it, this package, cheroot and psutil.',
        )
        parser.add_argument(
            '--owner',
            type=int,
            metavar='PID',
            help='Stop the sandbox when this process exits.',
        )
        for project in state.PROJECTS | state.OPTIONAL_PROJECTS:
            parser.add_argument(
                f'--{project}-conf',
                type=Path,
                metavar='FILE',
                help=f"Options to add to {project.title()}'s configuration.",
            )
        return parser

    def take_action(self, args: argparse.Namespace) -> None:
        modules = [*state.PROJECTS, 'cheroot', 'psutil']
        if 'blazar' in args.extras:
            modules += ['blazar', 'blazarnova']
        elif args.blazar_conf:
            raise exception.InvalidInput('--blazar-conf needs --with blazar.')
        for module in modules:
            if not importlib.util.find_spec(module):
                raise exception.ConfigurationError(
                    f'The sandbox needs {module}. Install this package with '
                    'its [sandbox] extra.'
                )
        from heat_sched_plugins.sandbox import lifecycle

        started_at = time.monotonic()

        def report_progress(step: str) -> None:
            seconds = time.monotonic() - started_at
            print(f'[{seconds:3.0f} s] {step}', file=self.app.stderr)

        cloud_file = args.cloud or lifecycle.DEFAULT_CLOUD
        sandbox = state.Sandbox(
            root=args.dir.resolve(),
            base_port=args.base_port,
            cloud_name=f'cloud{cloud_file.suffix}',
            stock=args.stock,
            quick=args.quick,
            heat_python=args.heat_python,
            extras=sorted(set(args.extras) - {_REGION}),
            has_second_region=_REGION in args.extras,
            engines=_PRODUCTION_ENGINES if args.production else 0,
        )
        extra_config = {
            project: _read_config_file(path)
            for project in sandbox.projects
            if (path := getattr(args, f'{project}_conf'))
        }
        # Raise KeyboardInterrupt, which stops a partly started sandbox.
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, signal.default_int_handler)
        lifecycle.start_sandbox(
            sandbox,
            cloud_file,
            extra_config,
            args.owner,
            report_progress,
            args.synthetic_hosts,
        )
        env_command = (
            f'heat-sched sandbox env --dir {shlex.quote(str(args.dir))}'
        )
        report_progress(f'Up. Log in with: eval "$({env_command})"')


class Env(_SandboxCommand):
    """Print the shell exports that authenticate a client to a sandbox."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--user',
            choices=(*state.MEMBER_USERS, 'admin'),
            default='demo',
            help='All but admin have the member role. Default: %(default)s.',
        )
        return parser

    def take_action(self, args: argparse.Namespace) -> None:
        sandbox = state.Sandbox.from_directory(args.dir)
        for name, value in sandbox.get_auth_environment(args.user).items():
            print(f'export {name}={shlex.quote(value)}', file=self.app.stdout)


class Down(_SandboxCommand):
    """Stop a sandbox. Its logs and databases remain in the directory."""

    def take_action(self, args: argparse.Namespace) -> None:
        sandbox = state.Sandbox.from_directory(args.dir)
        from heat_sched_plugins.sandbox import lifecycle

        lifecycle.stop_sandbox(sandbox)


def _read_config_file(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, UnicodeError) as error:
        raise exception.InvalidInput(f'Cannot read {path}: {error}') from None
