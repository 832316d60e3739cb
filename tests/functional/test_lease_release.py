"""Lifetimes, preemption, and the release that follows either."""

import datetime

import pytest

from heat_sched_plugins.model.cloud import Inventory, Provider
from tests.fixtures import hot, leases, polling
from tests.fixtures.leases import (
    HOUR,
    SHELVED_OFFLOADED,
    build_leased_template,
    get_statuses,
    release_stack,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.leases

RELEASE_NOTIFICATIONS = ['notice', 'release.start', 'release.end']


def get_expiry_time(stack):
    expires_at = stack.get_attributes('l')['expires_at']
    return datetime.datetime.fromisoformat(expires_at)


def list_snapshots(cloud):
    path = '/v2/images?visibility=private'
    return cloud.get_api_client().glance('GET', path)['images']


def create_preemptible_stack(cloud, flavor='c4'):
    template = build_leased_template(flavor=flavor, preemptible=True)
    return cloud.create_stack(template, user=hot.OTHER_USER)


def test_expiry_shelves_group_and_update_restores_it(cloud, database):
    hosts = cloud.configure_hosts([{'vcpus': 4}] * 4)
    template = build_leased_template(2, anti_affinity=True, lifetime='long')
    template['resources']['other'] = hot.build_server(flavor='c4')
    lease_properties = template['resources']['l']['properties']
    stack = cloud.create_stack(template)
    server_ids, old_host = stack.get_ids(), stack.get_hosts()['s0']

    lease_properties['lifetime'] = 1
    stack.update(template)
    leases.wait_for_release(database, stack)

    assert stack.get_attributes('l')['state'] == 'released'
    assert get_statuses(stack) == {
        's0': SHELVED_OFFLOADED,
        's1': SHELVED_OFFLOADED,
        'other': 'ACTIVE',
    }
    assert leases.get_used_vcpus(cloud) == 4
    assert len(list_snapshots(cloud)) == 2
    notifications = leases.get_lease_notifications(cloud, stack)
    assert [name for name, _ in notifications] == RELEASE_NOTIFICATIONS
    for _, payload in notifications:
        assert payload['cause'] == 'expired'
        assert sorted(payload['servers']) == ['s0', 's1']
    # Heat's own events for the update may be interleaved with the lease's.
    assert [payload['message'] for _, payload in notifications] == [
        message
        for message in leases.get_event_messages(stack, 'l')
        if message != 'state changed'
    ]

    # A direct unshelve must not bypass the plan, nor a check cause a replace.
    location = cloud.run_server_action(server_ids['s0'], 'unshelve')
    assert location.status == SHELVED_OFFLOADED
    stack.check()

    cloud.disable_host(old_host)
    lease_properties['lifetime'] = 'short'
    stack.update(template)
    assert stack.get_ids() == server_ids
    assert set(get_statuses(stack).values()) == {'ACTIVE'}
    assert set(stack.get_hosts().values()) == set(hosts) - {old_host}
    assert stack.get_attributes('l')['state'] == 'running'
    assert stack.get_attributes('p')['satisfied']
    cloud.assert_no_secret(stack.list_events(), notifications)
    stack.delete()
    database.wait_until_empty()


def test_update_extends_lifetime_within_maximum(cloud):
    stack = cloud.create_stack(build_leased_template(lifetime='Short'))
    initial_expiry = get_expiry_time(stack)
    remaining = initial_expiry - datetime.datetime.now(datetime.UTC)
    assert 3.9 * HOUR < remaining.total_seconds() <= 4 * HOUR
    assert get_expiry_time(stack.update()) == initial_expiry

    stack.update(build_leased_template(lifetime=str(5 * HOUR)))
    too_long = 8 * 24 * HOUR
    reason = stack.assert_update_rejected(
        build_leased_template(lifetime=too_long)
    )
    assert str(too_long) in reason
    reason = stack.assert_update_rejected(
        build_leased_template(lifetime='eternal')
    )
    assert 'short, medium, long' in reason
    extension = get_expiry_time(stack) - initial_expiry
    assert extension == datetime.timedelta(hours=1)

    stack.update(build_leased_template())
    assert stack.get_attributes('l')['expires_at'] is None


def test_release_by_delete_shelves_protected_servers(cloud, database):
    template = hot.build_template(
        g=hot.build_group(),
        l=hot.build_policy(
            'g', 'lease', lifetime='short', on_release='delete'
        ),
        plain=hot.build_server('g'),
        locked=hot.build_server('g'),
        retained=hot.build_server('g') | {'deletion_policy': 'Retain'},
        v1=hot.build_volume('g', image='cirros'),
        v2=hot.build_volume('g', image='cirros'),
        keeps_volume=leases.build_volume_backed_server(
            'v1', delete_on_termination=False
        ),
        deletes_volume=leases.build_volume_backed_server(
            'v2', delete_on_termination=True
        ),
    )
    stack = cloud.create_stack(template)
    old_ids = stack.get_ids()
    cloud.run_server_action(old_ids['locked'], 'lock')

    release_stack(cloud, database, stack)
    statuses = get_statuses(stack)
    assert statuses.pop('v2')
    assert statuses == {
        'locked': SHELVED_OFFLOADED,
        'retained': SHELVED_OFFLOADED,
        'deletes_volume': SHELVED_OFFLOADED,
        'v1': 'available',
    }

    new_ids = stack.update(template).get_ids()
    recreated = {path for path in old_ids if old_ids[path] != new_ids[path]}
    assert recreated == {'plain', 'keeps_volume'}
    assert set(get_statuses(stack).values()) == {'ACTIVE', 'in-use'}
    cloud.run_server_action(old_ids['locked'], 'unlock')
    stack.delete()
    database.wait_until_empty()


def test_release_skips_external_failed_and_unleased_servers(cloud, database):
    external_server = cloud.boot_server()

    def build_template(*leased_names):
        return hot.build_template(
            g=hot.build_group(*leased_names),
            l=hot.build_policy('g', 'lease', lifetime='short'),
            everyone=hot.build_group('*'),
            unleased=hot.build_server(),
            leased=hot.build_server(),
            in_error=hot.build_server(),
            external={
                'type': 'OS::Nova::Server',
                'external_id': external_server.id,
            },
        )

    stack = cloud.create_stack(build_template('*'))
    cloud.run_server_action(
        stack.get_ids()['in_error'], 'os-resetState', {'state': 'error'}
    )
    stack.update(build_template('leased', 'in_error', 'external'))
    release_stack(cloud, database, stack)

    assert get_statuses(stack) == {
        'leased': SHELVED_OFFLOADED,
        'unleased': 'ACTIVE',
        'external': 'ACTIVE',
        'in_error': 'ERROR',
    }
    assert 'in_error' in leases.get_event_messages(stack, 'l')[-1]


def test_delete_of_released_stack_removes_servers_and_snapshots(
    cloud, database
):
    stack = cloud.create_stack(build_leased_template(lifetime=1))
    leases.wait_for_release(database, stack)
    assert stack.get_attributes('g')['placements'] == {}
    stack.delete()
    database.wait_until_empty()
    assert not cloud.get_api_client().nova('GET', '/servers')['servers']
    assert not list_snapshots(cloud)


def test_preemption_selects_cheapest_sufficient_group(cloud):
    cloud.configure_hosts([{'vcpus': 8}, {'vcpus': 6}, {'vcpus': 2}])
    expensive, victim, too_small = (
        create_preemptible_stack(cloud, flavor)
        for flavor in ('c8', 'c6', 'c2')
    )
    victim_hosts = victim.get_hosts()

    stack = cloud.create_stack(
        hot.build_group_template(1, server_properties={'flavor': 'c4'})
    )

    assert stack.get_hosts() == victim_hosts
    assert get_statuses(victim) == {'s0': SHELVED_OFFLOADED}
    notifications = leases.get_lease_notifications(cloud, victim)
    assert [name for name, _ in notifications] == RELEASE_NOTIFICATIONS
    assert {payload['cause'] for _, payload in notifications} == {'preempted'}
    assert stack.id not in str(
        [notifications, leases.get_event_messages(victim)]
    )
    for unaffected in (expensive, too_small):
        assert get_statuses(unaffected) == {'s0': 'ACTIVE'}
        assert not leases.get_lease_notifications(cloud, unaffected)

    # A preemptible group may not preempt others in order to be restored.
    victim.assert_update_rejected()
    stack.delete()
    assert get_statuses(victim.update()) == {'s0': 'ACTIVE'}


def test_preemption_is_skipped_for_infeasible_plan(cloud, database):
    cloud.configure_hosts([{'vcpus': 4}] * 2)
    cloud.boot_server('c4')
    preemptible = create_preemptible_stack(cloud)

    cloud.create_stack(hot.build_group_template(2), expect=FAILED)
    queued = leases.create_queued_stack(
        cloud, build_leased_template(2, 'c1', anti_affinity=True, wait=HOUR), 1
    )
    cloud.set_quota(cores=4)
    over_quota = cloud.create_stack(hot.build_group_template(1), expect=FAILED)
    leases.wait_for_manager_runs(database)

    assert 'quota' in over_quota.reason.lower()
    assert queued.status == 'CREATE_IN_PROGRESS'
    assert get_statuses(preemptible) == {'s0': 'ACTIVE'}
    assert not leases.get_lease_notifications(cloud, preemptible)


def test_preemption_is_cancelled_when_requester_is_deleted(cloud, database):
    cloud.configure_hosts([{'vcpus': 4}])
    victim = create_preemptible_stack(cloud)
    # With single runs, the notice period cannot elapse before the delete.
    cloud.kill_processes('heat-reconcile')
    stack = cloud.create_stack(hot.build_group_template(1), wait=False)
    polling.wait_until(database.list_queue_entries, 'the queue entry')

    assert victim.id in leases.run_admin_cli(cloud, 'reconcile').stdout
    assert database.get_lease_states() == {'NOTICED'}

    stack.delete()
    assert victim.id in leases.run_admin_cli(cloud, 'reconcile').stdout
    assert get_statuses(victim) == {'s0': 'ACTIVE'}
    assert victim.get_attributes('l')['state'] == 'running'


def test_preemption_frees_exclusive_host_and_device(cloud):
    gpu = Provider('gpu0', {'VGPU': Inventory(1)})
    cloud.configure_hosts([{'children': [gpu]}])
    template = build_leased_template(flavor='gpu', preemptible=True)
    template['resources']['exclusive'] = hot.build_policy('g', 'exclusive')
    victim = cloud.create_stack(template, user='admin')
    cloud.create_stack(
        hot.build_group_template(1, server_properties={'flavor': 'gpu'})
    )
    assert get_statuses(victim) == {'s0': SHELVED_OFFLOADED}
