"""The queue: ``wait``, fair share and backfill."""

import uuid

import pytest
import sqlalchemy as sa
from heatclient import exc

from heat_sched_plugins.db.models import PeriodicTaskRun
from heat_sched_plugins.sandbox.state import MEMBER_USERS
from tests.fixtures import hot, leases, polling
from tests.fixtures.leases import (
    HOUR,
    build_leased_template,
    create_queued_stack,
    wait_for_empty_queue,
    wait_for_queue_position,
)
from tests.fixtures.runbooks import read_metrics
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.leases

_, ALICE, BOB = MEMBER_USERS

#: Pauses the resource that ``build_gated_template`` adds.
GATE_ENVIRONMENT = hot.build_hook_environment('gate', hook='pre-update')


def fill_one_host(cloud, host_count):
    """Configure hosts of 4 vCPUs, and return a server that fills one."""
    cloud.configure_hosts([{'vcpus': 4}] * host_count)
    return cloud.boot_server('c4')


def delete_server(cloud, server):
    cloud.get_api_client().nova('DELETE', f'/servers/{server.id}')


def backdate_stack(cloud, stack, column, minutes):
    table = sa.table('stack', sa.column('id'), sa.column(column, sa.DateTime))
    statement = sa.update(table).where(table.c.id == stack.id)
    past_time = leases.get_past_time(minutes=minutes)
    cloud.execute_sql('heat', statement.values({column: past_time}))


def build_gated_template(count, wait):
    """Return a leased template whose group depends on the resource gate."""
    template = build_leased_template(count, wait=wait)
    template['resources']['gate'] = hot.build_resource('OS::Heat::None')
    template['resources']['g']['depends_on'] = 'gate'
    return template


def create_queued_nested_stack(cloud, expected_position):
    return create_queued_stack(
        cloud,
        hot.build_template(job=hot.build_resource('job.yaml')),
        expected_position,
        files={'job.yaml': build_leased_template(wait=HOUR)},
    )


def test_queued_stacks_survive_restart_and_start_when_they_fit(
    cloud, database, tmp_path
):
    blocker = fill_one_host(cloud, host_count=2)
    template = build_leased_template(2, anti_affinity=True, wait=HOUR)
    stacks = cloud.get_heat_client().stacks
    assert stacks.preview(stack_name='preview', template=template)
    stack = create_queued_stack(cloud, template, 1)
    assert stack.status == 'CREATE_IN_PROGRESS'
    for name in ('g', 'l'):
        leases.wait_for_event(stack, 'place 1 in the queue', name)
    parent = create_queued_nested_stack(cloud, 2)
    assert cloud.count_boots() == 1
    assert not database.get_placeholder_usage()
    metrics = read_metrics(cloud, tmp_path / 'metrics.prom')
    assert metrics['queue_length'] == 2
    assert metrics['queue_oldest_age_seconds'] > 0

    # No thread survives the restart, so none can be what starts the stacks.
    cloud.kill_processes('heat', 'heat-reconcile')
    cloud.start_processes('heat', 'heat-reconcile')
    # The time in the queue does not count against the stack's timeout.
    backdate_stack(cloud, stack, 'created_at', minutes=24 * 60)
    delete_server(cloud, blocker)
    stack.wait_for_action('CREATE_COMPLETE')
    assert hot.count_occurrences(stack.get_hosts().values()) == [1, 1]
    assert cloud.count_boots() == 3
    cloud.assert_no_secret(stack.list_events())

    stack.delete()
    polling.wait_until(parent.get_hosts, 'the nested server')
    nested_id = parent.get_resources()['job'].physical_resource_id
    cloud.get_stack(nested_id).wait_for_action('CREATE_COMPLETE')
    # The restart has ended the parent's polling, so it needs an update.
    parent.update()
    assert set(parent.get_hosts()) == {'job/s0'}
    assert cloud.count_boots() == 4
    parent.delete()
    database.wait_until_empty()


def test_request_that_waiting_cannot_help_is_rejected(cloud, database):
    def get_rejection_reason(template):
        return cloud.create_stack(template, expect=FAILED).reason

    fill_one_host(cloud, host_count=2)
    too_large = build_leased_template(3, wait=HOUR)
    assert 'empty cloud' in get_rejection_reason(too_large)
    too_long = build_leased_template(2, wait=10**8)
    assert '604800' in get_rejection_reason(too_long)
    unknown = build_leased_template(reservation=str(uuid.uuid4()))
    assert 'Blazar' in get_rejection_reason(unknown)
    for without_wait in (
        build_leased_template(2, lifetime='short'),
        hot.build_group_template(2, server_properties={'flavor': 'c4'}),
    ):
        assert 'SchedulingFailed' in get_rejection_reason(without_wait)
    cloud.set_quota(cores=7)
    over_quota = build_leased_template(2, wait=HOUR)
    assert 'quota' in get_rejection_reason(over_quota).lower()
    assert cloud.count_boots() == 1
    assert not database.list_queue_entries()


def test_invalid_lease_property_is_rejected_by_api(cloud):
    invalid_properties = {
        'wait': -1,
        'lifetime': '4 h',
        'reservation': 'mine',
        'on_release': 'stop',
        'soft': True,
    }
    for name, value in invalid_properties.items():
        with pytest.raises(exc.HTTPBadRequest, match=name):
            cloud.create_stack(build_leased_template(**{name: value}))


def test_wait_timeout_fails_stack_with_reason(cloud):
    blocker = fill_one_host(cloud, host_count=1)
    stack = cloud.create_stack(build_leased_template(wait=2), expect=FAILED)
    assert '2 seconds' in stack.reason
    assert 'VCPU' in stack.reason
    assert cloud.count_boots() == 1

    delete_server(cloud, blocker)
    stack.update(build_leased_template(wait=HOUR))
    assert set(stack.get_hosts()) == {'s0'}


def test_equal_priorities_are_served_in_fifo_order(cloud):
    blocker = fill_one_host(cloud, host_count=2)
    first = create_queued_stack(cloud, build_gated_template(2, HOUR), 1)
    # These fit now, but only on the capacity that the first is waiting for.
    second = create_queued_stack(cloud, build_leased_template(wait=HOUR), 2)
    third = create_queued_stack(
        cloud, build_leased_template(wait=HOUR, lifetime='short'), 3
    )
    assert [row['stack'] for row in leases.list_queue(cloud)] == [
        first.name,
        second.name,
        third.name,
    ]

    # An update keeps the position, even before it reaches the group.
    first.update(
        build_gated_template(2, 2 * HOUR),
        environment=GATE_ENVIRONMENT,
        wait=False,
    )
    hot.wait_for_hooks(first, 'gate')
    second.delete()
    wait_for_queue_position(third, 2)
    hot.clear_hooks(first, 'gate', hook='pre-update')

    delete_server(cloud, blocker)
    first.wait_for_action('UPDATE_COMPLETE')
    wait_for_queue_position(third, 1)
    first.delete()
    third.wait_for_action('CREATE_COMPLETE')


def test_update_slower_than_takeover_timeout_loses_position(cloud):
    blocker = fill_one_host(cloud, host_count=1)
    template = build_gated_template(1, HOUR)
    first = create_queued_stack(cloud, template, 1)
    second = create_queued_stack(cloud, build_leased_template(wait=HOUR), 2)

    first.update(template, environment=GATE_ENVIRONMENT, wait=False)
    hot.wait_for_hooks(first, 'gate')
    backdate_stack(cloud, first, 'updated_at', minutes=11)
    wait_for_queue_position(second, 1)

    delete_server(cloud, blocker)
    second.wait_for_action('CREATE_COMPLETE')
    second.delete()
    hot.clear_hooks(first, 'gate', hook='pre-update')
    first.wait_for_action('UPDATE_COMPLETE')
    assert set(first.get_hosts()) == {'s0'}


def test_only_short_lifetime_or_unleased_stack_passes_queue(cloud):
    cloud.configure_hosts([{'vcpus': 4}] * 2)
    cloud.create_stack(build_leased_template(lifetime='medium'))
    first = create_queued_stack(cloud, build_leased_template(2, wait=HOUR), 1)
    long_lived = create_queued_stack(
        cloud, build_leased_template(wait=HOUR, lifetime='long'), 2
    )

    cloud.create_stack(hot.build_group_template(1)).delete()
    cloud.create_stack(build_leased_template(wait=HOUR, lifetime='short'))

    assert {first.status, long_lived.status} == {'CREATE_IN_PROGRESS'}


def test_project_usage_determines_queue_order(cloud, database):
    blocker = fill_one_host(cloud, host_count=1)
    alice_id, bob_id = (
        cloud.get_api_client(user).session.get_project_id()
        for user in (ALICE, BOB)
    )
    template = build_leased_template(wait=HOUR)
    database.set_usage(**{ALICE: 2e9, BOB: 1e9})
    alice_stack = create_queued_stack(cloud, template, 1, user=ALICE)
    bob_stack = create_queued_stack(cloud, template, 1, user=BOB)
    wait_for_queue_position(alice_stack, 2)
    assert [
        (row['project'], row['usage']) for row in leases.list_queue(cloud)
    ] == [(bob_id, 33.3), (alice_id, 66.7)]

    database.set_usage()
    wait_for_queue_position(alice_stack, 1)
    delete_server(cloud, blocker)
    alice_stack.wait_for_action('CREATE_COMPLETE')
    assert bob_stack.status == 'CREATE_IN_PROGRESS'

    def get_alice_usage():
        rows = leases.list_queue(cloud, '--projects')
        return sum(row['usage'] for row in rows if row['project'] == alice_id)

    # Make the next sample of the usage due now.
    database.update_rows(
        PeriodicTaskRun, finished_at=leases.get_past_time(minutes=5)
    )
    polling.wait_until(lambda: get_alice_usage() > 50, 'the usage to accrue')


def test_stack_without_quota_does_not_block_queue(cloud):
    blocker = fill_one_host(cloud, host_count=2)
    cloud.set_quota(cores=4)
    stack = create_queued_stack(cloud, build_leased_template(wait=HOUR), 1)
    cloud.create_stack(build_leased_template(wait=HOUR), user=ALICE)
    assert stack.status == 'CREATE_IN_PROGRESS'
    delete_server(cloud, blocker)
    stack.wait_for_action('CREATE_COMPLETE')


def test_queued_update_can_be_cancelled_and_retried(cloud, database):
    blocker = fill_one_host(cloud, host_count=2)
    stack = cloud.create_stack(build_leased_template(wait=HOUR))
    old_location = stack.get_locations()['s0']
    larger_template = build_leased_template(2, wait=HOUR)

    stack.update(larger_template, wait=False)
    wait_for_queue_position(stack, 1)
    stack.heat.actions.cancel_update(stack.id)
    polling.wait_until(
        lambda: stack.status == 'ROLLBACK_COMPLETE', 'the rollback'
    )
    wait_for_empty_queue(database)

    stack.update(larger_template, wait=False)
    polling.wait_until(database.list_queue_entries, 'the queue entry')
    stack.heat.actions.cancel_without_rollback(stack.id)
    wait_for_empty_queue(database)
    assert stack.get_resources()['g'].resource_status == 'UPDATE_FAILED'

    stack.update(larger_template, wait=False)
    polling.wait_until(database.list_queue_entries, 'the queue entry')
    delete_server(cloud, blocker)
    stack.wait_for_action('UPDATE_COMPLETE')
    locations = stack.get_locations()
    assert locations.keys() == {'s0', 's1'}
    assert locations['s0'] == old_location


def test_group_in_nested_stack_waits(cloud):
    blocker = fill_one_host(cloud, host_count=1)
    stack = create_queued_nested_stack(cloud, 1)
    delete_server(cloud, blocker)
    stack.wait_for_action('CREATE_COMPLETE')
    assert set(stack.get_hosts()) == {'job/s0'}


def test_scale_out_waits(cloud, database):
    blocker = fill_one_host(cloud, host_count=2)
    stack = cloud.create_stack(
        hot.build_template(
            g=hot.build_group('web'),
            l=hot.build_policy('g', 'lease', wait=HOUR),
            **leases.build_scaling_resources('c4'),
        )
    )
    stack.heat.resources.signal(stack.id, 'grow')
    leases.wait_for_event(stack, 'place 1 in the queue')
    delete_server(cloud, blocker)
    polling.wait_until(
        lambda: list(leases.get_statuses(stack).values()) == ['ACTIVE'] * 2,
        'the second server',
    )
    wait_for_empty_queue(database)


def test_deleted_trust_fails_queued_stack(cloud, database):
    fill_one_host(cloud, host_count=1)
    api = cloud.get_api_client(ALICE)
    stack = create_queued_stack(
        cloud, build_leased_template(wait=HOUR), 1, user=ALICE
    )
    # The restart also clears the lease manager's cache of credentials.
    cloud.kill_processes('heat-reconcile')
    path = f'/OS-TRUST/trusts?trustor_user_id={api.session.get_user_id()}'
    for trust in api.keystone('GET', path)['trusts']:
        api.keystone('DELETE', f'/OS-TRUST/trusts/{trust["id"]}')
    database.expire_queue_entries()
    cloud.start_processes('heat-reconcile')

    stack.wait_for_action('CREATE_FAILED')
    assert 'credentials' in stack.reason
    wait_for_empty_queue(database)


def test_batch_job_example_waits_and_outputs_expiry(cloud):
    fill_one_host(cloud, host_count=2)
    small_server = cloud.boot_server()
    stack = cloud.create_stack(
        **hot.load_example('batch-job.yaml'), wait=False
    )
    wait_for_queue_position(stack, 1)
    delete_server(cloud, small_server)
    stack.wait_for_action('CREATE_COMPLETE')
    assert len(stack.get_locations()) == 4
    assert stack.get_outputs()['expires_at'].endswith('Z')
