"""Queue entries: their transitions, their order and the usage behind it."""

import datetime
from unittest import mock

import pytest
from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.clients import heat_api, sessions
from heat_sched_plugins.db import (
    locks,
    periodic_tasks,
    project_usage,
    queue_entries,
)
from heat_sched_plugins.db.models import Plan, QueueState
from heat_sched_plugins.db.queue_records import GrantRecord
from heat_sched_plugins.leases import accounting
from heat_sched_plugins.leases.queue_membership import (
    WAIT_GRACE_PERIOD,
    QueueMembership,
)
from heat_sched_plugins.leases.scheduler.fair_share import FairShareConfig
from heat_sched_plugins.operations import queue_report
from tests.unit.leases.builders import HOUR, create_entry

pytestmark = pytest.mark.usefixtures('migrated_database', 'now')

GRANT = GrantRecord({'s': 'h'}, [('h', {'VCPU': 1}, 1, None)], [])
OUTAGE = exception.ServiceUnavailable('outage')


@pytest.fixture
def load_membership():
    with locks.lock_stack('stack') as stack_lock:
        yield lambda traversal_id='traversal': QueueMembership(
            Plan(root_stack_id='stack', project_id='project'),
            mock.Mock(traversal_id=traversal_id, stack_id='stack'),
            stack_lock,
        )


def defer_stack(membership):
    deferral = exception.PlanDeferredUntil('reason', timeutils.utcnow() + HOUR)
    membership.on_deferred(deferral)


@pytest.mark.parametrize(
    ('needs_preemption', 'expected_state'),
    [(False, QueueState.DISPATCHED), (True, QueueState.WAITING)],
)
def test_grant_dispatches_entry_unless_it_needs_preemption(
    needs_preemption, expected_state
):
    entry = create_entry()
    assert queue_entries.grant_capacity(
        entry, GRANT, needs_preemption=needs_preemption
    )
    (stored,) = queue_entries.list_other_granted_entries('other')
    assert stored.state is entry.state is expected_state
    assert GrantRecord.from_entry(stored) == GRANT


def test_transition_of_stale_entry_changes_nothing():
    stale = create_entry()
    queue_entries.complete_entry('stack')
    assert not queue_entries.grant_capacity(
        stale, GRANT, needs_preemption=False
    )
    queue_entries.delete_entry(stale)
    stored = queue_entries.get_queue_entry('stack')
    assert (stored.state, stored.grant) == (QueueState.COMPLETED, None)


def test_membership_of_waiting_traversal_raises_deferred(load_membership):
    create_entry()
    with pytest.raises(exception.PlanDeferred):
        load_membership()


def test_enqueue_without_lease_manager_raises(load_membership):
    with pytest.raises(exception.ConfigurationError):
        defer_stack(load_membership())
    assert not queue_entries.has_queue_entries()


@pytest.mark.parametrize(
    ('state', 'inherits_position'),
    [(QueueState.WAITING, True), (QueueState.COMPLETED, False)],
)
def test_new_traversal_inherits_position_of_open_entry(
    load_membership, now, state, inherits_position
):
    periodic_tasks.record_heartbeat()
    old = create_entry(state=state)
    with pytest.raises(exception.PlanDeferred):
        defer_stack(load_membership('newer'))
    (new,) = queue_entries.list_queue_entries()
    assert new.traversal_id == 'newer'
    assert new.enqueued_at == (old.enqueued_at if inherits_position else now)


def test_outage_requeues_granted_entry(load_membership):
    periodic_tasks.record_heartbeat()
    old = create_entry(state=QueueState.DISPATCHED, grant=GRANT.to_dict())
    membership = load_membership()
    assert membership.grant == GRANT.placements
    with pytest.raises(exception.PlanDeferred):
        membership.on_outage(OUTAGE)
    new = queue_entries.get_queue_entry('stack')
    assert (new.state, new.grant) == (QueueState.WAITING, None)
    assert (new.job, new.deadline) == (old.job, old.deadline)


@pytest.mark.parametrize('has_grant', [False, True])
def test_outage_after_timeout_does_not_requeue(
    load_membership, now, has_grant
):
    create_entry(
        state=QueueState.DISPATCHED,
        grant=GRANT.to_dict() if has_grant else None,
        deadline=now - WAIT_GRACE_PERIOD - HOUR if has_grant else now,
    )
    load_membership().on_outage(OUTAGE)
    stored = queue_entries.get_queue_entry('stack')
    assert stored.state is QueueState.DISPATCHED


def test_default_options_equal_scheduler_defaults():
    assert accounting.load_fair_share_config() == FairShareConfig()


def test_configured_shares_change_reported_order(monkeypatch, now, set_option):
    def list_rows():
        rows = queue_report.list_queue_rows()
        return [(row.project, row.share, row.usage) for row in rows]

    monkeypatch.setattr(heat_api, 'list_stack_names', dict)
    create_entry('first', 'alice')
    create_entry('second', 'bob')
    project_usage.save_usage({'alice': 2e9, 'bob': 1e9}, now)
    assert list_rows() == [('bob', 50, 33.3), ('alice', 50, 66.7)]

    set_option('shares', {'ALICE': 8, 'bob': 2})
    set_option('default_share', 0)
    assert list_rows() == [('alice', 80, 66.7), ('bob', 20, 33.3)]
    assert queue_report.list_project_rows() == [
        ('alice', 80, 66.7, 1),
        ('bob', 20, 33.3, 1),
    ]


def test_usage_accrues_only_when_sample_is_due(monkeypatch, now, set_option):
    def get_usages(path, project_id):
        vcpus = {'busy': 4, 'idle': 0}[project_id]
        return {'usages': {'INSTANCE': {'VCPU': vcpus}}}

    def sample_after(seconds):
        time = now + datetime.timedelta(seconds=seconds)
        monkeypatch.setattr(timeutils, 'utcnow', lambda: time)
        accounting.update_project_usage()
        return project_usage.get_usage_by_project()

    placement = mock.Mock(get_json=get_usages)
    monkeypatch.setattr(sessions, 'get_placement_client', lambda: placement)
    set_option('shares', {'busy': 1, 'idle': 1})
    assert sample_after(0) == {}
    assert sample_after(30) == {}
    assert sample_after(100) == {'busy': pytest.approx(400, rel=1e-3)}
