"""The compare-and-swap conditions of the assignment state transitions."""

import datetime

import pytest

from heat_sched_plugins.db import assignment_store
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.model.cloud import Kind
from tests.unit.db.builders import get_assignment, get_states, store_assignment

PLANNED = AssignmentState.PLANNED
INVALIDATED = AssignmentState.INVALIDATED
ACQUIRED = AssignmentState.ACQUIRED
PLACED = AssignmentState.PLACED
MOVE = {
    'move_destination': {'host': 'h2'},
    'move_expires_at': datetime.datetime(2027, 1, 1),
}

pytestmark = pytest.mark.usefixtures('migrated_database')


def acquire_ticket(ticket):
    [assignment] = assignment_store.list_by_tickets([ticket])
    return assignment_store.acquire_assignment(assignment, 'resource')


@pytest.mark.parametrize(
    ('transition', 'source', 'target'),
    [
        (acquire_ticket, PLANNED, ACQUIRED),
        (assignment_store.invalidate_assignment, PLANNED, INVALIDATED),
        (assignment_store.revalidate_assignment, INVALIDATED, PLANNED),
        (assignment_store.mark_placed_if_acquired, ACQUIRED, PLACED),
    ],
)
def test_transition_changes_only_source_state(transition, source, target):
    for state in AssignmentState:
        assignment = store_assignment(state.name, state)
        assert transition(assignment.ticket) is (state is source)
    expected = {state.name: state for state in AssignmentState}
    assert get_states() == expected | {source.name: target}


def test_bind_ticket_accepts_only_first_server():
    ticket = store_assignment('a', ACQUIRED).ticket

    def bind_server(server_id, kind=Kind.SERVER, project_id='project'):
        return assignment_store.bind_ticket(
            ticket, kind, project_id, server_id
        )

    assert not bind_server('first', project_id='other')
    assert not bind_server('first', kind=Kind.VOLUME)
    assert assignment_store.is_ticket_unbound(ticket)
    assert bind_server('first').physical_id == 'first'
    assert not bind_server('second')
    assert bind_server('first')
    assert not assignment_store.is_ticket_unbound(ticket)


def test_invalidate_abandoned_keeps_running_and_bound_assignments():
    store_assignment('running', ACQUIRED)
    store_assignment('bound', ACQUIRED, physical_id='server')
    store_assignment('abandoned', ACQUIRED)
    assignment_store.invalidate_abandoned_assignments(
        'stack', ['resource-running']
    )
    assert get_states() == {
        'running': ACQUIRED,
        'bound': ACQUIRED,
        'abandoned': INVALIDATED,
    }


def test_list_pending_or_placed_includes_only_given_placed_tickets():
    store_assignment('pending', PLANNED)
    store_assignment('old', PLACED)
    tickets = [
        store_assignment('confirmed', PLACED).ticket,
        store_assignment('failed', AssignmentState.FAILED).ticket,
    ]
    rows = assignment_store.list_pending_or_placed(tickets)
    assert {row.path for row in rows} == {'pending', 'confirmed'}


def test_location_update_after_newer_move_changes_nothing():
    stale = store_assignment('a', PLACED)
    store_assignment('a', PLACED, ticket=stale.ticket, **MOVE)
    assert not assignment_store.finish_move(stale, 'h3', {'host': 'h3'})
    assert not assignment_store.correct_location(
        stale, 'h3', {'host': 'h3'}, clear_move=True
    )
    assert get_assignment('a').host == 'h1'
    assert get_assignment('a').move_destination == {'host': 'h2'}


def test_finish_move_without_location_keeps_host():
    assert assignment_store.finish_move(store_assignment('a', PLACED, **MOVE))
    assert get_assignment('a').host == 'h1'
    assert assignment_store.list_moving_assignments() == []


@pytest.mark.parametrize('clear_move', [False, True])
def test_correct_location_clears_move_on_request(clear_move):
    assignment = store_assignment('a', PLACED, **MOVE)
    assert assignment_store.correct_location(
        assignment, 'h3', {'host': 'h3'}, clear_move=clear_move
    )
    assert get_assignment('a').domains == {'host': 'h3'}
    assert bool(assignment_store.list_moving_assignments()) is not clear_move


def test_delete_unchanged_keeps_advanced_rows():
    stale = [store_assignment(path, ACQUIRED) for path in 'abc']
    assignment_store.set_physical_id(stale[0].ticket, 'server-a')
    assignment_store.mark_placed_if_acquired(stale[1].ticket)
    assignment_store.delete_unchanged(stale)
    assert get_states().keys() == {'a', 'b'}


def test_record_shelved_skips_deleted_assignment():
    assignments = [store_assignment(path, PLACED) for path in 'ab']
    assignment_store.delete_assignments(assignments[1:])
    for assignment in assignments:
        assignment_store.record_shelved(assignment)
    [row] = assignment_store.list_shelved_servers(['server-a', 'server-b'])
    assert (row.physical_id, row.member) == (
        'server-a',
        {'previous_host': 'h1'},
    )
    assignment_store.delete_shelved_by_resource('resource-a')
    assert assignment_store.list_shelved_servers(['server-a']) == []
