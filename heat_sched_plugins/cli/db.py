"""``heat-sched db sync``."""

import argparse

from heat_sched_plugins.cli.base import ConfigCommand


class Sync(ConfigCommand):
    """Create the tables of the heat-sched database, or upgrade them."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from heat_sched_plugins.db import migrations

        migrations.upgrade_schema()
