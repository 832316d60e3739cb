"""A release ends, and an update restores its servers, even if Nova fails."""

import pytest
import sqlalchemy as sa

from heat_sched_plugins.db.models import LeaseRecord
from heat_sched_plugins.sandbox import lifecycle
from tests.fixtures import hot, leases, polling
from tests.fixtures.leases import (
    SHELVED_OFFLOADED,
    backdate_release,
    build_leased_template,
    get_statuses,
    start_release,
    wait_for_manager_runs,
    wait_for_release,
)

pytestmark = pytest.mark.leases

without_automatic_offload = pytest.mark.service_conf(
    nova='[DEFAULT]\nshelved_offload_time = -1\n'
)


def set_task_state(cloud, server_id, task_state):
    """Simulate a compute host that died during a task."""
    statement = sa.text(
        'UPDATE instances SET task_state = :task_state WHERE uuid = :uuid'
    )
    cloud.execute_sql(
        'nova', statement.bindparams(task_state=task_state, uuid=server_id)
    )


def wait_for_server_status(stack, path, expected_status):
    polling.wait_until(
        lambda: get_statuses(stack)[path] == expected_status,
        f'{path} to be {expected_status}',
    )


def test_release_during_glance_outage_resumes_or_times_out(cloud, database):
    template = build_leased_template(1, 'c1', lifetime='short')
    template['resources'] |= {
        'volume': hot.build_volume(image='cirros'),
        'volume_backed': leases.build_volume_backed_server('volume'),
    }
    resuming = cloud.create_stack(template, user=hot.OTHER_USER)
    timing_out = cloud.create_stack(
        build_leased_template(4, 'c1', lifetime='short')
    )
    server_ids = timing_out.get_ids()
    actions = {'s1': 'os-stop', 's2': 'pause', 's3': 'suspend'}
    for path, action in actions.items():
        cloud.run_server_action(server_ids[path], action)

    cloud.kill_processes('glance')
    start_release(cloud, database, resuming)
    start_release(cloud, database, timing_out)
    # It needs no snapshot, and does not wait for the server that does.
    wait_for_server_status(resuming, 'volume_backed', SHELVED_OFFLOADED)
    wait_for_manager_runs(database)

    # After the timeout, each server is left in the state that it had.
    backdate_release(cloud, timing_out, hours=2)
    wait_for_release(database, timing_out)
    assert 's0' in leases.get_event_messages(timing_out, 'l')[-1]
    assert get_statuses(timing_out) == {
        's0': 'ACTIVE',
        's1': 'SHUTOFF',
        's2': 'PAUSED',
        's3': 'SUSPENDED',
    }

    # Before the timeout, the release continues once Glance is back.
    cloud.start_processes('glance')
    wait_for_release(database, resuming)
    assert leases.get_used_vcpus(cloud, hot.OTHER_USER) == 0

    # No task state is left over, and a later release shelves every server.
    stopped = cloud.run_server_action(server_ids['s0'], 'os-stop')
    assert stopped.status == 'SHUTOFF'
    assert timing_out.update().get_ids() == server_ids
    assert timing_out.get_attributes('l')['state'] == 'running'
    leases.release_stack(cloud, database, timing_out)
    assert set(get_statuses(timing_out).values()) == {SHELVED_OFFLOADED}
    images = cloud.get_api_client().glance('GET', '/v2/images')['images']
    assert not [image for image in images if 'check' in image['name']]

    assert timing_out.update().get_ids() == server_ids
    assert set(get_statuses(timing_out).values()) == {'ACTIVE'}


def test_release_with_stuck_tasks_times_out(cloud, database):
    stack = cloud.create_stack(
        build_leased_template(3, 'c1', lifetime='short')
    )
    server_ids = stack.get_ids()
    stuck_tasks = {'s0': 'powering-off', 's1': 'shelving_image_uploading'}
    for path, task_state in stuck_tasks.items():
        set_task_state(cloud, server_ids[path], task_state)

    start_release(cloud, database, stack)
    wait_for_server_status(stack, 's2', SHELVED_OFFLOADED)
    # The timeout of a snapshot is 24 hours.
    backdate_release(cloud, stack, hours=12)
    wait_for_manager_runs(database)
    assert database.get_lease_states() == {'RELEASING'}

    backdate_release(cloud, stack, hours=24)
    wait_for_release(database, stack)
    message = leases.get_event_messages(stack, 'l')[-1]
    assert {path for path in server_ids if path in message} == {'s0', 's1'}

    for path in stuck_tasks:
        set_task_state(cloud, server_ids[path], None)
    assert stack.update().get_ids() == server_ids
    assert set(get_statuses(stack).values()) == {'ACTIVE'}


@without_automatic_offload
def test_update_unshelves_server_that_was_not_offloaded(cloud, database):
    stack = cloud.create_stack(build_leased_template(lifetime='short'))
    locations = stack.get_locations()
    # A single run shelves the server, and the next would offload it.
    cloud.kill_processes('heat-reconcile')
    database.update_rows(
        LeaseRecord, expires_at=leases.get_past_time(seconds=1)
    )
    leases.run_admin_cli(cloud, 'reconcile', '--leases')
    wait_for_server_status(stack, 's0', 'SHELVED')
    backdate_release(cloud, stack, hours=24)
    cloud.start_processes('heat-reconcile')
    wait_for_release(database, stack)

    assert get_statuses(stack) == {'s0': 'SHELVED'}
    assert stack.update().get_locations() == locations
    assert get_statuses(stack) == {'s0': 'ACTIVE'}


# The marker only sorts this test after the previous one. Both change Nova's
# configuration, so that saves a restart.
@without_automatic_offload
def test_shelve_failing_in_nova_restores_server_state(cloud, database):
    stack = cloud.create_stack(
        build_leased_template(2, 'c1', lifetime='short')
    )
    server_ids = stack.get_ids()
    cloud.run_server_action(server_ids['s0'], 'os-stop')
    cloud.run_server_action(server_ids['s1'], 'pause')
    # Only Nova loses access to Glance, so the release's test image is created.
    invalid_url = f'{cloud.sandbox.get_url("glance")}/invalid'
    override = f'[glance]\nendpoint_override = {invalid_url}\n'
    lifecycle.apply_config_overrides(cloud.sandbox, {'nova': override})

    start_release(cloud, database, stack)
    wait_for_manager_runs(database)
    backdate_release(cloud, stack, hours=2)
    wait_for_release(database, stack)

    path = f'/servers/{server_ids["s0"]}/os-instance-actions'
    actions = cloud.admin.nova('GET', path)['instanceActions']
    assert 'shelve' in {action['action'] for action in actions}
    assert [
        cloud.wait_for_server(server_id).status
        for server_id in server_ids.values()
    ] == ['SHUTOFF', 'PAUSED']
