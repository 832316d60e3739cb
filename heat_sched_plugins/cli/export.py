"""``heat-sched cloud export``."""

import argparse
import io

from heat_sched_plugins.cli.base import AuthenticatedCommand


class Export(AuthenticatedCommand):
    """Print the live cloud as a cloud file, for offline use."""

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            '--levels',
            metavar='LEVEL,...',
            help='The nested levels, outermost first, as in zone,rack. '
            'Default: those in the configuration.',
        )
        parser.add_argument(
            '--stacks',
            action='store_true',
            help='Include the servers, groups and policies of all projects.',
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from oslo_config import cfg

        from heat_sched_plugins import cloudfile, conf
        from heat_sched_plugins.operations import export

        if parsed_args.levels:
            cfg.CONF.set_override('levels', parsed_args.levels, conf.GROUP)
        cloud, catalog = export.read_cloud_and_catalog()
        if parsed_args.stacks:
            from heat_sched_plugins.cloudfile.workload import dump_workload
            from heat_sched_plugins.operations.capacity import live_cloud

            print('Reading the servers and stacks.', file=self.app.stderr)
            text = dump_workload(cloud, catalog, live_cloud.read_workload())
        else:
            text = cloudfile.dump(cloud, catalog)
        if isinstance(stdout := self.app.stdout, io.TextIOWrapper):
            # A cloud file is UTF-8 in any locale.
            stdout.reconfigure(encoding='utf-8')
        stdout.write(text)
