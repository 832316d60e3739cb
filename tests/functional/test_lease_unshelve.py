"""An update restores a released group, and loses no server or volume."""

import pytest

from tests.fixtures import faults, hot, leases, polling
from tests.fixtures.leases import (
    HOUR,
    SHELVED_OFFLOADED,
    build_leased_template,
    get_statuses,
    get_used_vcpus,
    release_stack,
    wait_for_release,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.leases


def update_with_disabled_host(cloud, database, stack, template):
    """Start an update, and disable the host of s0 just before its unshelve.

    :returns: the name of that host.
    """
    environment = hot.build_hook_environment('s0', hook='pre-update')
    stack.update(template, environment=environment, wait=False)
    hot.wait_for_hooks(stack, 's0')
    (host,) = (
        assignment.host
        for assignment in database.list_assignments()
        if assignment.path == 's0'
    )
    cloud.disable_host(host)
    hot.clear_hooks(stack, 's0', hook='pre-update')
    return host


def set_volume_status(cloud, volume_id, status):
    body = {'os-reset_status': {'status': status}}
    cloud.admin.cinder('POST', f'/volumes/{volume_id}/action', body)


def test_unshelve_without_capacity_waits_in_queue(cloud, database):
    def build_template(**lease_properties):
        return hot.build_template(
            g=hot.build_group('servers'),
            l=hot.build_policy('g', 'lease', **lease_properties),
            servers=hot.build_heat_resource_group(
                2, hot.build_server(flavor='c4')
            ),
        )

    cloud.configure_hosts([{'vcpus': 4}] * 2)
    # The shelved servers use all of it, and must not be counted twice.
    cloud.set_quota(cores=8)
    stack = cloud.create_stack(build_template(lifetime=1))
    server_ids = stack.get_ids()
    other_stack = cloud.create_stack(
        build_leased_template(wait=HOUR), user=hot.OTHER_USER
    )
    wait_for_release(database, stack)

    stack.assert_update_rejected(build_template(lifetime='short'))
    assert set(get_statuses(stack).values()) == {SHELVED_OFFLOADED}

    stack.update(build_template(lifetime='short', wait=HOUR), wait=False)
    leases.wait_for_queue_position(stack, 1)
    other_stack.delete()
    stack.wait_for_action('UPDATE_COMPLETE')
    assert stack.get_ids() == server_ids
    assert set(get_statuses(stack).values()) == {'ACTIVE'}


def test_update_during_release_waits_then_unshelves(cloud, database):
    stack = cloud.create_stack(build_leased_template(2, lifetime='short'))
    server_ids = stack.get_ids()
    leases.start_release(cloud, database, stack)
    stack.update(build_leased_template(2, flavor='c2', lifetime='short'))
    assert stack.get_ids() == server_ids
    assert set(get_statuses(stack).values()) == {'ACTIVE'}
    assert get_used_vcpus(cloud) == 4


def test_update_removing_group_unshelves_servers(cloud, database):
    stack = cloud.create_stack(build_leased_template(lifetime=1))
    server_ids = stack.get_ids()
    wait_for_release(database, stack)
    stack.update(hot.build_template(s0=hot.build_server(flavor='c4')))
    assert stack.get_ids() == server_ids
    assert get_statuses(stack) == {'s0': 'ACTIVE'}
    database.wait_until_empty()


def test_release_in_any_server_state_keeps_ports_and_volumes(cloud, database):
    # Other tests release stopped, paused and suspended servers.
    template = hot.build_template(
        g=hot.build_group('*'),
        l=hot.build_policy('g', 'lease', lifetime='short'),
        rescued=hot.build_server(),
        shelved=hot.build_server(),
        migrating=hot.build_server(),
        connected=hot.build_server(networks=[{'network': 'private'}]),
        volume=hot.build_volume(),
        attachment=hot.build_attachment('connected', 'volume'),
    )
    stack = cloud.create_stack(template)
    physical_ids = stack.get_ids()
    addresses = stack.get_attributes('connected')['addresses']
    cloud.run_server_action(physical_ids['migrating'], 'migrate', wait=False)
    cloud.run_server_action(physical_ids['rescued'], 'rescue', {})
    cloud.run_server_action(physical_ids['shelved'], 'shelve')
    polling.wait_until(
        lambda: get_statuses(stack)['migrating'] == 'VERIFY_RESIZE',
        'the migration',
    )

    release_stack(cloud, database, stack)
    assert get_used_vcpus(cloud) == 0

    stack.update(template)
    assert stack.get_ids() == physical_ids
    assert set(get_statuses(stack).values()) == {'ACTIVE', 'in-use'}
    assert stack.get_attributes('connected')['addresses'] == addresses


def test_failed_unshelve_is_retried_on_another_host(cloud, database):
    hosts = cloud.configure_hosts([{}] * 3)
    stack = cloud.create_stack(
        build_leased_template(2, anti_affinity=True, lifetime=1)
    )
    server_ids = stack.get_ids()
    wait_for_release(database, stack)

    template = build_leased_template(2, anti_affinity=True, lifetime='short')
    disabled_host = update_with_disabled_host(cloud, database, stack, template)
    stack.wait_for_action('UPDATE_COMPLETE')

    assert stack.get_ids() == server_ids
    assert set(stack.get_hosts().values()) == set(hosts) - {disabled_host}
    assert 'unshelve' in str(leases.get_event_messages(stack, 's0'))
    cloud.assert_no_secret(stack.list_events())
    stack.delete()
    database.wait_until_empty()


def test_failed_unshelve_without_other_host_leaves_server_shelved(
    cloud, database
):
    cloud.configure_hosts([{}])
    stack = cloud.create_stack(build_leased_template(lifetime=1))
    server_ids = stack.get_ids()
    wait_for_release(database, stack)

    template = build_leased_template(lifetime='short')
    disabled_host = update_with_disabled_host(cloud, database, stack, template)
    stack.wait_for_action('UPDATE_FAILED')
    assert 'SchedulingFailed' in stack.reason
    assert get_statuses(stack) == {'s0': SHELVED_OFFLOADED}
    assert not database.get_placeholder_usage()

    cloud.enable_host(disabled_host)
    stack.update(template)
    assert stack.get_ids() == server_ids
    assert get_statuses(stack) == {'s0': 'ACTIVE'}


def test_check_accepts_volumes_of_released_servers_only(cloud, database):
    volume_stack = cloud.create_stack(hot.build_template(v=hot.build_volume()))
    external_ids = volume_stack.get_ids()
    external_attachment = hot.build_resource(
        'OS::Cinder::VolumeAttachment',
        instance_uuid=hot.get_resource('s0'),
        volume_id=external_ids['v'],
    )
    template = build_leased_template(lifetime='short')
    template['resources'] |= {
        'data': hot.build_volume(),
        'attachment': hot.build_attachment('s0', 'data'),
        'external': external_attachment | {'depends_on': 'attachment'},
        'root': hot.build_volume('g', image='cirros'),
        's1': leases.build_volume_backed_server('root'),
    }
    stack = cloud.create_stack(template)
    physical_ids = stack.get_ids()

    release_stack(cloud, database, stack)
    statuses = get_statuses(stack)
    assert statuses['data'] == statuses['root'] == 'reserved'
    assert get_statuses(volume_stack) == {'v': 'reserved'}
    stack.check()
    # A stack without a group does not depend on the heat-sched database.
    with faults.break_database(cloud):
        assert volume_stack.check().update().get_ids() == external_ids

    stack.update(template, converge=True)
    assert stack.get_ids() == physical_ids
    assert set(get_statuses(stack).values()) == {'ACTIVE', 'in-use'}
    assert get_statuses(volume_stack) == {'v': 'in-use'}

    # After the unshelve, a reserved volume fails the check as on stock Heat.
    set_volume_status(cloud, physical_ids['data'], 'reserved')
    reason = stack.check(expect=None).reason
    set_volume_status(cloud, physical_ids['data'], 'in-use')
    assert "got 'reserved'" in reason

    # So does the volume of a server that no lease has shelved.
    cloud.run_server_action(physical_ids['s0'], 'shelve')
    with faults.break_database(cloud):
        assert "got 'reserved'" in volume_stack.check(expect=FAILED).reason
    stack.delete()


def test_suspend_and_resume_skip_shelved_servers(cloud, database):
    template = build_leased_template(lifetime='short')
    template['resources']['other'] = hot.build_server()
    stack = cloud.create_stack(template).suspend()
    server_ids = stack.get_ids()
    release_stack(cloud, database, stack)

    stack.resume()
    assert get_statuses(stack) == {'s0': SHELVED_OFFLOADED, 'other': 'ACTIVE'}
    stack.suspend()
    assert get_statuses(stack) == {
        's0': SHELVED_OFFLOADED,
        'other': 'SUSPENDED',
    }
    assert stack.resume().update().get_ids() == server_ids
    assert set(get_statuses(stack).values()) == {'ACTIVE'}


def test_update_replaces_one_shelved_server_and_unshelves_other(
    cloud, database
):
    cloud.configure_hosts([{'vcpus': 4}] * 2)
    stack = cloud.create_stack(
        build_leased_template(2, anti_affinity=True, lifetime=1)
    )
    old_ids = stack.get_ids()
    wait_for_release(database, stack)

    template = build_leased_template(2, anti_affinity=True, lifetime='short')
    template['resources']['s0']['properties']['user_data'] = 'new'
    new_ids = stack.update(template).get_ids()

    assert new_ids['s0'] != old_ids['s0']
    assert new_ids['s1'] == old_ids['s1']
    assert set(get_statuses(stack).values()) == {'ACTIVE'}
    assert hot.count_occurrences(stack.get_hosts().values()) == [1, 1]
    assert get_used_vcpus(cloud) == 8
    assert not database.get_placeholder_usage()
    stack.delete()
    database.wait_until_empty()


def test_unshelve_prefers_previous_host(cloud, database):
    _, small_host = cloud.configure_hosts(
        [{}, {'vcpus': 4, 'ram': 2048, 'disk': 10}]
    )
    stack = cloud.create_stack(build_leased_template(lifetime='short'))
    assert cloud.migrate_server(stack.get_ids()['s0']).host == small_host
    release_stack(cloud, database, stack)
    assert stack.update().get_hosts() == {'s0': small_host}
