"""A migrated SQLite database, and overrides of options and of the time."""

import datetime
import shutil

import pytest
from oslo_config import cfg
from oslo_utils import timeutils

from heat_sched_plugins import conf
from heat_sched_plugins.db import engine, migrations


def set_database_file(path):
    cfg.CONF.set_override(
        'connection', f'sqlite:///{path}', conf.DATABASE_GROUP
    )


@pytest.fixture(scope='session')
def empty_database_file(tmp_path_factory):
    path = tmp_path_factory.mktemp('leases') / 'empty.db'
    set_database_file(path)
    migrations.upgrade_schema()
    engine.get_engine().dispose()
    cfg.CONF.clear_override('connection', conf.DATABASE_GROUP)
    return path


@pytest.fixture
def migrated_database(empty_database_file, tmp_path):
    set_database_file(shutil.copy(empty_database_file, tmp_path))
    yield
    cfg.CONF.clear_override('connection', conf.DATABASE_GROUP)


@pytest.fixture
def now(monkeypatch):
    """Freeze ``timeutils.utcnow``, and return its value."""
    time = datetime.datetime(2030, 1, 1)
    monkeypatch.setattr(timeutils, 'utcnow', lambda: time)
    return time


@pytest.fixture
def set_option():
    """Return a function that overrides an option of ``[heat_sched]``."""
    names = []

    def override_option(name, value):
        names.append(name)
        cfg.CONF.set_override(name, value, conf.GROUP)

    yield override_option
    for name in names:
        cfg.CONF.clear_override(name, conf.GROUP)
