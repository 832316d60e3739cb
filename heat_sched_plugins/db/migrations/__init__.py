"""The Alembic migrations of the heat-sched database."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command, config, migration, script
from oslo_db import exception as db_exception

from heat_sched_plugins import conf, exception
from heat_sched_plugins.db import engine

#: Not Alembic's default, so that the tables can be in a service's database.
VERSION_TABLE = 'heat_sched_version'

_SCRIPT_DIRECTORY = str(Path(__file__).parent)


def upgrade_schema(revision: str = 'head') -> None:
    """Create the tables, or upgrade them to ``revision``."""
    alembic_config = config.Config()
    alembic_config.set_main_option(
        'script_location', _SCRIPT_DIRECTORY.replace('%', '%%')
    )
    with engine.get_engine().begin() as connection:
        alembic_config.attributes['connection'] = connection
        command.upgrade(alembic_config, revision)


def get_current_revision() -> str | None:
    """Return the schema revision of the database, or None if it has none.

    :raises ServiceUnavailable: with the driver's error, for operators only.
    """
    try:
        with engine.get_engine().connect() as connection:
            return migration.MigrationContext.configure(
                connection, opts={'version_table': VERSION_TABLE}
            ).get_current_revision()
    except (
        db_exception.DBError,
        sa.exc.SQLAlchemyError,
        ImportError,
    ) as error:
        raise exception.ServiceUnavailable(
            f'The database is unreachable: {error}. Check '
            f'[{conf.DATABASE_GROUP}] connection, and that the database '
            f'exists.'
        ) from None


def get_head_revision() -> str | None:
    """Return the schema revision that this version of the package requires."""
    return script.ScriptDirectory(_SCRIPT_DIRECTORY).get_current_head()
