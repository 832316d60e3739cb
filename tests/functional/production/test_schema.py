"""The database migrations on MariaDB."""

import sqlalchemy as sa

from tests.fixtures import schema_v1
from tests.fixtures.database_fixture import get_schema_differences


def test_migrated_schema_matches_models(cloud):
    engine = sa.create_engine(
        cloud.sandbox.get_database_url('ledger'), poolclass=sa.NullPool
    )
    assert engine.connect().dialect.is_mariadb
    cloud.run_cli(
        'heat-sched',
        'db',
        'sync',
        '--config-file',
        cloud.sandbox.get_config_file('heat'),
    )
    assert get_schema_differences(engine) == []


def test_db_sync_upgrades_schema_1_with_rows(cloud, tmp_path):
    def read_rows():
        with engine.connect() as connection:
            return [
                connection.execute(sa.text(f'SELECT * FROM {table}'))
                .one()
                ._asdict()
                for table in ('plans', 'slots')
            ]

    # The sandbox's user may access each database with this name prefix.
    url = f'{cloud.sandbox.get_database_url("ledger")}_v1'
    statement = f'CREATE OR REPLACE DATABASE {sa.make_url(url).database}'
    cloud.execute_sql('ledger', sa.text(statement))
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    schema_v1.create_database(engine)
    before = read_rows()
    conf = tmp_path / 'heat.conf'
    conf.write_text(f'[heat_sched_database]\nconnection = {url}\n')
    cloud.run_cli('heat-sched', 'db', 'sync', '--config-file', conf)
    assert get_schema_differences(engine) == []
    for old_row, new_row in zip(before, read_rows(), strict=True):
        assert new_row.items() >= old_row.items()
