"""Lease transitions, release timeouts and the retries of an unshelve."""

import types
from unittest import mock

import pytest
from oslo_config import cfg

from heat_sched_plugins import exception
from heat_sched_plugins.db import leases
from heat_sched_plugins.db.models import LeaseState
from heat_sched_plugins.leases import release, transitions, unshelve_mixin
from heat_sched_plugins.leases.unshelve import UnshelveFailed
from tests.unit.leases.builders import HOUR, create_lease


@pytest.fixture
def list_notifications(migrated_database, now, monkeypatch):
    heat_service = mock.Mock()
    monkeypatch.setattr(transitions, 'heat_service', heat_service)
    calls = heat_service.send_notification.call_args_list
    return lambda: [call.args for call in calls]


def test_notice_of_expiry_announces_end_of_lifetime(list_notifications, now):
    lease = create_lease(expires_at=now + HOUR)
    assert list(transitions.send_notice(lease, preempted=False))
    stored = leases.get_lease('stack', 'l')
    assert (stored.state, stored.release_at) == (
        LeaseState.NOTICED,
        now + HOUR,
    )
    ((event_type, payload),) = list_notifications()
    assert event_type == 'lease.notice'
    assert payload['cause'] == 'expired'
    assert payload['release_at'] == '2030-01-01T01:00:00Z'
    assert '1 server' in payload['message']
    # The release does not start before that time.
    assert not list(transitions.start_release(lease))


def test_cancelled_preemption_sends_reprieve(list_notifications, now):
    lease = create_lease(preemptible=True)
    list(transitions.send_notice(lease, preempted=True))
    assert lease.release_at == now + transitions.get_notice_period()
    list(transitions.cancel_notice(lease))
    stored = leases.get_lease('stack', 'l')
    assert stored.state is LeaseState.RUNNING
    assert (stored.release_at, stored.preempted) == (None, False)
    assert [
        (event_type, payload['cause'])
        for event_type, payload in list_notifications()
    ] == [('lease.notice', 'preempted'), ('lease.reprieve', 'preempted')]


def test_transition_of_stale_lease_changes_nothing(list_notifications):
    stale = create_lease()
    leases.mark_released(leases.get_lease('stack', 'l'))
    assert not list(transitions.send_notice(stale, preempted=True))
    assert leases.get_lease('stack', 'l').state is LeaseState.RELEASED
    assert not list_notifications()


@pytest.mark.parametrize(
    ('status', 'task_state', 'expected_hours'),
    [
        ('ACTIVE', None, 1),
        ('ACTIVE', 'powering-off', 1),
        ('ACTIVE', 'shelving', 1),
        ('ACTIVE', 'shelving_image_uploading', 24),
        ('SHELVED', None, 24),
    ],
)
def test_release_timeout_is_longer_after_snapshot_starts(
    status, task_state, expected_hours
):
    server = types.SimpleNamespace(
        status=status, **{'OS-EXT-STS:task_state': task_state}
    )
    assert release.get_release_timeout(server) == expected_hours * HOUR


@pytest.mark.parametrize('retry_limit', [0, 2])
def test_unshelve_failing_every_retry_aborts_assignment(
    monkeypatch, request, retry_limit
):
    cfg.CONF.set_override('action_retry_limit', retry_limit)
    request.addfinalizer(lambda: cfg.CONF.clear_override('action_retry_limit'))
    unshelve_server = mock.Mock(side_effect=UnshelveFailed)
    monkeypatch.setattr(
        unshelve_mixin.unshelve, 'unshelve_server', unshelve_server
    )
    for name in ('api', 'heat_engine', 'ResourceLocator'):
        monkeypatch.setattr(unshelve_mixin, name, mock.Mock())
    server = mock.Mock()

    with pytest.raises(exception.SchedulingFailed):
        list(unshelve_mixin.UnshelveMixin._unshelve_with_retries(server, None))

    assert unshelve_server.call_count == retry_limit + 1
    unshelve_mixin.api.abort_assignment.assert_called_once_with(
        mock.ANY, server.uuid
    )
