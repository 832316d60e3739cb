"""Assignments are discarded together with their placeholder allocations."""

import datetime
from unittest import mock

import pytest

from heat_sched_plugins.clients import sessions
from heat_sched_plugins.conductor import placeholders
from heat_sched_plugins.db.models import AssignmentState
from tests.unit.db.builders import get_assignment, get_states, store_assignment

PLANNED = AssignmentState.PLANNED
ACQUIRED = AssignmentState.ACQUIRED
PLACED = AssignmentState.PLACED
PAST = datetime.datetime(2020, 1, 1)

pytestmark = pytest.mark.usefixtures('migrated_database')


@pytest.fixture(autouse=True)
def deleted_consumers(monkeypatch):
    """Return the list of the consumers that are deleted from Placement."""
    consumers = []
    client = mock.Mock(delete_allocation=consumers.append)
    monkeypatch.setattr(sessions, 'get_placement_client', lambda: client)
    return consumers


def store_with_placeholder(path, state, **values):
    return store_assignment(
        path, state, placeholder_consumer_uuid=path, **values
    )


def test_discard_expired_removes_expired_and_orphaned(deleted_consumers):
    store_with_placeholder('valid', PLANNED, traversal_stack_id='running')
    store_with_placeholder('orphaned', PLANNED, traversal_stack_id='failed')
    store_with_placeholder(
        'expired', PLANNED, traversal_stack_id='running', expires_at=PAST
    )
    store_with_placeholder('booting', ACQUIRED, traversal_stack_id='failed')
    store_with_placeholder('unbound', ACQUIRED, expires_at=PAST)
    store_with_placeholder('bound', ACQUIRED, expires_at=PAST, physical_id='s')
    placeholders.discard_expired(lambda stack_id: stack_id == 'running')
    assert get_states() == {
        'valid': PLANNED,
        'booting': ACQUIRED,
        'bound': PLACED,
    }
    assert sorted(deleted_consumers) == ['expired', 'orphaned', 'unbound']


def test_discard_unacquired_keeps_other_traversals(deleted_consumers):
    store_with_placeholder('a', PLANNED, traversal_id='failed')
    store_with_placeholder('b', ACQUIRED, traversal_id='failed')
    store_with_placeholder('c', PLANNED, traversal_id='running')
    placeholders.discard_unacquired('stack', 'failed')
    assert get_states() == {'b': ACQUIRED, 'c': PLANNED}
    assert deleted_consumers == ['a']


def test_discard_replacement_restores_superseded_assignment():
    store_assignment('a', PLACED, superseded=True)
    placeholders.discard_assignments([store_assignment('a', PLANNED)])
    assert get_assignment('a').state is PLACED
    assert not get_assignment('a').superseded
