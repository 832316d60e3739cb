"""An SQLite database for each test."""

import pytest
from oslo_config import cfg

from heat_sched_plugins import conf
from heat_sched_plugins.db import migrations


@pytest.fixture
def empty_database(tmp_path):
    url = f'sqlite:///{tmp_path}/heat_sched.db'
    cfg.CONF.set_override('connection', url, conf.DATABASE_GROUP)
    yield
    cfg.CONF.clear_override('connection', conf.DATABASE_GROUP)


@pytest.fixture
def migrated_database(empty_database):
    migrations.upgrade_schema()
