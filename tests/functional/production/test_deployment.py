"""The production deployment: each process can fail and restart alone."""

import pytest
import sqlalchemy

from tests.fixtures import shared_sandbox

SERVER = {
    'type': 'OS::Nova::Server',
    'properties': {
        'flavor': 'c1',
        'image': 'cirros',
        'networks': [{'network': 'private'}],
    },
}
TEMPLATE = {'heat_template_version': '2018-08-31', 'resources': {'a': SERVER}}


def test_engines_and_database_fail_independently(cloud):
    engine = sqlalchemy.create_engine(
        cloud.sandbox.get_database_url('ledger'), poolclass=sqlalchemy.NullPool
    )
    tables = sqlalchemy.inspect(engine).get_table_names()
    assert tables
    assert engine.dialect.is_mariadb

    cloud.kill_processes('heat-engine-1', 'ledger')
    with pytest.raises(sqlalchemy.exc.OperationalError):
        engine.connect()
    stack = cloud.create_stack(TEMPLATE)
    assert stack.get_locations()['a'].status == 'ACTIVE'

    cloud.start_processes('heat-engine-1', 'ledger')
    cloud.kill_processes('heat-engine-2')
    stack.delete()
    assert sqlalchemy.inspect(engine).get_table_names() == tables


def test_processes_listen_on_loopback_only(cloud):
    shared_sandbox.assert_loopback_only(cloud.sandbox)
