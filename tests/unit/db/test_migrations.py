"""The migrated schema matches the models, and old rows stay readable."""

import datetime

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.db import (
    assignment_store,
    engine,
    leases,
    migrations,
    plan_store,
    queue_entries,
    serialization,
)
from heat_sched_plugins.db.models import LeaseRecord, QueueEntry
from heat_sched_plugins.db.queue_records import GrantRecord, JobRecord
from tests.fixtures import schema_v1
from tests.fixtures.database_fixture import get_schema_differences
from tests.fixtures.schema_v1 import DOCUMENT, MEMBER


def test_upgrade_repeated_yields_schema_of_models(migrated_database):
    migrations.upgrade_schema()
    assert get_schema_differences(engine.get_engine()) == []
    assert migrations.get_current_revision() == migrations.get_head_revision()


def test_upgrade_from_schema_1_keeps_rows(empty_database):
    schema_v1.create_database(engine.get_engine())
    with pytest.raises(exception.ConfigurationError):
        queue_entries.get_queue_entry('r')
    migrations.upgrade_schema()
    assert get_schema_differences(engine.get_engine()) == []
    document = plan_store.load_document(plan_store.get_plan('r'))
    assert document.get_leaves('g') == {'s'}
    (assignment,) = assignment_store.list_by_stack('r')
    assert (assignment.host, assignment.physical_id) == ('h', 'i')
    assert (
        serialization.dump_member(serialization.load_member(assignment))
        == MEMBER
    )
    assert queue_entries.get_queue_entry('r') is None


def test_queue_entry_of_schema_2_round_trips():
    location = {'kind': 'server', 'host': None, 'only_hosts': ['h']}
    stored = DOCUMENT | {
        'members': {
            's': MEMBER | location | {'avoid_hosts': [], 'reservation': 'x'}
        },
        'returning': [],
        'leases': ['l'],
        'lifetime': 60.0,
        'preemptible': True,
        'may_preempt': False,
        'queued': True,
    }
    grant = {
        'placements': {'s': 'h'},
        'loads': [['h', {'VCPU': 1}, 1, None]],
        'fences': [['r', 'host', 'h']],
    }
    timestamp = datetime.datetime(2027, 1, 1)
    entry = QueueEntry(
        root_stack_id='r',
        project_id='p',
        traversal_id='o',
        traversal_stack_id='r',
        enqueued_at=timestamp,
        deadline=timestamp,
        reason='',
        job=stored,
        grant=grant,
    )
    assert JobRecord.from_entry(entry).to_dict().items() >= stored.items()
    assert GrantRecord.from_entry(entry).to_dict() == grant


def test_lease_spec_of_schema_2_round_trips():
    stored = {
        'properties': {'type': 'lease', 'lifetime': 'short'},
        'seconds': 14400,
        'servers': ['s'],
        'deletable': [],
    }
    lease = LeaseRecord(
        root_stack_id='r',
        path='l',
        project_id='p',
        spec=stored,
        started_at=None,
    )
    assert leases.get_lease_spec(lease).to_dict() == stored
