"""One move, against a mock of Nova's API."""

import dataclasses
from unittest import mock

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.clients.admin_servers import ServerInfo
from heat_sched_plugins.operations.migration import server_move
from heat_sched_plugins.operations.migration.problem import Method

EARLIER_MIGRATION = {'uuid': 'earlier', 'status': 'completed'}
SERVER = ServerInfo(
    'id', 'name', 'project', 'h0', 'ACTIVE', None, None, False, False, None
)


@pytest.fixture
def nova_api(monkeypatch):
    nova_api = mock.create_autospec(server_move.nova_api)
    nova_api.start_live_migration.return_value = None
    nova_api.confirm_migration.return_value = None
    nova_api.find_action_error.return_value = 'NoValidHost'
    monkeypatch.setattr(server_move, 'nova_api', nova_api)
    sessions = mock.Mock()
    sessions.get_session().get_user_id.return_value = 'operator'
    sessions.get_placement_client().get_json.return_value = {'allocations': {}}
    monkeypatch.setattr(server_move, 'sessions', sessions)
    return nova_api


def poll_move(nova_api, migration, timeout=60, **server_fields):
    """Return whether the move has ended, and its error."""
    new_migrations = [{'uuid': 'new', **migration}] if migration else []
    nova_api.list_migrations.side_effect = [
        [EARLIER_MIGRATION],
        [*new_migrations, EARLIER_MIGRATION],
    ]
    move = server_move.ServerMove('id', timeout, print)
    move.send_request(SERVER, Method.LIVE, 'host')
    server = dataclasses.replace(SERVER, **server_fields)
    with mock.patch.object(
        server_move.admin_servers, 'get_server', return_value=server
    ):
        return move.poll_status(), move.error


@pytest.mark.parametrize(
    ('migration', 'expected'),
    [
        ({'status': 'completed'}, (True, None)),
        ({'status': 'accepted'}, (False, None)),
        ({'status': 'error'}, (True, 'NoValidHost')),
        (None, (True, 'NoValidHost')),
    ],
)
def test_result_is_status_of_new_migration(nova_api, migration, expected):
    assert poll_move(nova_api, migration) == expected


def test_rejected_request_ends_with_its_reason(nova_api):
    nova_api.start_live_migration.return_value = 'Conflict'
    assert poll_move(nova_api, {'status': 'completed'}) == (True, 'Conflict')


def test_unfinished_task_times_out(nova_api):
    with pytest.raises(exception.ServiceUnavailable):
        poll_move(nova_api, {'status': 'completed'}, 0, task_state='migrating')


@pytest.mark.parametrize(
    ('migration_type', 'user_id', 'expected'),
    [
        ('migration', 'operator', True),
        ('migration', 'owner', False),
        ('resize', 'operator', False),
    ],
)
def test_only_own_cold_migration_is_confirmed(
    nova_api, migration_type, user_id, expected
):
    migration = {
        'status': 'finished',
        'migration_type': migration_type,
        'user_id': user_id,
    }
    poll_move(nova_api, migration, status='VERIFY_RESIZE')
    assert nova_api.confirm_migration.called is expected
