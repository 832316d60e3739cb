"""The filter's reads outside a transaction agree with the ORM's."""

import pytest
import sqlalchemy as sa

from heat_sched_plugins import exception
from heat_sched_plugins.db import (
    assignment_info,
    assignment_store,
    engine,
    move_store,
)
from heat_sched_plugins.db.models import ShelvedServer
from tests.unit.db.builders import build_assignment
from tests.unit.db.test_commits import stage_plan, start_move

pytestmark = pytest.mark.usefixtures('migrated_database')


def test_assignment_info_equals_model():
    stage_plan(existing=[build_assignment(path, 'h1') for path in 'ab'])
    start_move('h2')
    models = {
        row.ticket: row for row in assignment_store.list_by_stack('stack')
    }
    infos = assignment_info.list_by_stack('stack')
    assert {info.ticket for info in infos} == models.keys()
    assert sum(bool(info.move_destination) for info in infos) == 1
    for info in infos:
        for field in info._fields:
            name = field.removesuffix('_json')
            assert getattr(info, name) == getattr(models[info.ticket], name)


def test_filter_state_follows_each_commit():
    assert move_store.get_filter_state('server') == ([], None, False)
    assignment = build_assignment('a', 'h1')
    assignment.physical_id = 'server'
    engine.replace_rows(
        ShelvedServer(
            physical_id='server',
            root_stack_id='stack',
            resource_uuid=None,
            member=assignment.member,
        )
    )
    assert move_store.get_filter_state('server') == ([], None, True)
    stage_plan(existing=[assignment])
    domains = move_store.get_filter_state().exclusive_domains
    assert [row.domain for row in domains] == ['h1']
    assert move_store.get_filter_state('server') == (domains, 'stack', False)
    assert move_store.get_filter_state('other') == (domains, None, False)


def test_read_survives_closed_pooled_connection():
    stage_plan(existing=[build_assignment('a', 'h1')])
    pooled_engine = engine._create_autocommit_engine(engine._get_url())
    with pooled_engine.connect() as connection:
        driver_connection = connection.connection.driver_connection
    driver_connection.close()
    assert len(move_store.get_filter_state().exclusive_domains) == 1


def test_read_of_missing_table_is_diagnosed():
    move_store.get_filter_state()
    with engine.begin_transaction() as session:
        session.execute(sa.text('DROP TABLE fences'))
    with pytest.raises(exception.ConfigurationError):
        move_store.get_filter_state()
