"""The sandbox provides what the other functional tests rely on."""

import shlex
import subprocess
import sys
import uuid

import pytest
from keystoneauth1 import exceptions

from heat_sched_plugins.sandbox import lifecycle, processes
from heat_sched_plugins.sandbox.state import LEASE_MANAGER
from tests.fixtures import hot, marks, polling, shared_sandbox
from tests.fixtures.hot import build_template, build_volume
from tests.fixtures.stack_fixture import FAILED

SERVER = hot.build_server(networks=[{'network': 'private'}])

# Sends a notification and a cast, using only Heat's configuration file.
RPC_CLIENT_SCRIPT = """
import sys
from oslo_config import cfg
from heat.common import context, messaging
from heat.rpc import worker_client

config_file, token = sys.argv[1:]
cfg.CONF([], project='heat', default_config_files=[config_file])
messaging.setup()
admin = context.get_admin_context()
messaging.get_notifier('client').warn(admin, 'test.sent', {'token': token})
# The only effect of an unknown method is that the engine logs its name.
worker_client.WorkerClient().cast(admin, (token, {}))
"""


def build_volume_backed_server(zone):
    return hot.build_server(
        image=None,
        availability_zone=zone,
        networks=[{'network': 'private'}],
        block_device_mapping_v2=[{'volume_id': hot.get_resource('root')}],
    )


def test_get_locations_finds_nested_resources_by_path(cloud):
    (host,) = cloud.configure_hosts([{'zone': 'az2', 'rack': 'r7'}])
    group = hot.build_heat_resource_group(2, {'type': 'child.yaml'})
    child_template = build_template(
        server=build_volume_backed_server('az2'),
        root=build_volume(
            image='cirros', volume_type='fast', availability_zone='az2'
        ),
    )

    stack = cloud.create_stack(
        build_template(web=group), files={'child.yaml': child_template}
    )

    pool = 'secret-store-4@secret-store-4#secret-store-4'
    assert {
        path: (location.host, location.zone, location.rack)
        for path, location in stack.get_locations().items()
    } == {
        'web/0/root': (pool, 'az2', 'r4'),
        'web/1/root': (pool, 'az2', 'r4'),
        'web/0/server': (host, 'az2', 'r7'),
        'web/1/server': (host, 'az2', 'r7'),
    }
    stack.check()
    stack.delete()
    assert cloud.count_boots() == 2


def test_configure_hosts_sets_capacity_and_weights(cloud):
    hosts = cloud.configure_hosts([{'vcpus': 4}, {'vcpus': 2, 'ram': 10**6}])

    first, second, third = map(cloud.boot_server, ('c2', 'c4', 'c1'))

    assert (first.host, second.host) == (hosts[1], hosts[0])
    assert third.status == 'ERROR'


def test_flavor_and_image_requirements_reach_placement(cloud):
    response = cloud.get_api_client().glance('GET', '/v2/images?name=avx2')
    (image,) = response['images']
    assert cloud.boot_server('gpu').host == 'secret-host-10'
    assert cloud.boot_server(imageRef=image['id']).host == 'secret-host-10'


def test_all_move_operations_succeed(cloud):
    first, second = cloud.configure_hosts([{}, {}])
    cloud.disable_host(second)
    stack = cloud.create_stack(build_template(server=SERVER))
    server_id = stack.get_ids()['server']
    cloud.enable_host(second)

    def migrate_server(**options):
        return cloud.migrate_server(server_id, **options)

    def run_action(action, body=None):
        return cloud.run_server_action(server_id, action, body)

    assert migrate_server().host == second
    assert migrate_server(live=False, host=first).host == first
    assert migrate_server(host=second, force=True).host == second
    assert cloud.evacuate_server(server_id).host == first
    cloud.enable_host(second)
    run_action('os-start')
    assert run_action('shelve').host is None
    assert run_action('unshelve', {'host': second}).host == second

    flavors = cloud.admin.nova('GET', '/flavors')['flavors']
    flavor_ids = {flavor['name']: flavor['id'] for flavor in flavors}
    location = run_action('resize', {'flavorRef': flavor_ids['c4']})
    assert location.status == 'ACTIVE'
    response = cloud.admin.placement('GET', f'/allocations/{server_id}')
    assert [
        allocation['resources']['VCPU']
        for allocation in response['allocations'].values()
    ] == [4]


def test_signal_scales_group_with_trust(cloud):
    stack = cloud.create_stack(
        build_template(
            group=hot.build_scaling_group(SERVER, max_size=3),
            **hot.build_scaling_policies('group'),
        )
    )

    for size in (2, 3):
        stack.signal_resource('grow')
        locations = stack.get_locations().values()
        assert [location.status for location in locations] == ['ACTIVE'] * size


def test_adopt_restores_abandoned_stack(cloud):
    stack = cloud.create_stack(build_template(server=SERVER))
    locations = stack.get_locations()

    adopted_stack = cloud.create_stack(adopt_stack_data=stack.abandon())

    assert adopted_stack.get_locations() == locations


def test_stack_fixture_reports_outputs_and_failed_update(cloud):
    template = """
        heat_template_version: 2018-08-31
        parameters: {fail: {type: boolean, default: false}}
        resources:
          test:
            type: Test
            properties: {value: hello, fail: {get_param: fail}}
        outputs: {greeting: {value: {get_attr: [test, output]}}}
    """
    registry = {'resource_registry': {'Test': 'OS::Heat::TestResource'}}
    stack = cloud.create_stack(template, environment=registry)
    assert stack.get_outputs() == {'greeting': 'hello'}

    stack.update(parameters={'fail': True}, expect=FAILED)

    assert 'resources.test' in stack.reason
    assert stack.list_events()[-1].resource_status == 'UPDATE_FAILED'


def test_member_users_are_unprivileged_and_isolated(cloud):
    cloud.create_stack(build_template(), user='alice')
    assert not list(cloud.get_heat_client('bob').stacks.list())
    with pytest.raises(exceptions.Forbidden):
        cloud.boot_server(host='secret-host-01')
    limits = cloud.get_api_client().nova('GET', '/limits')['limits']
    assert limits['absolute']['maxServerGroupMembers'] == 10

    cloud.set_quota(instances=0)
    with pytest.raises(exceptions.Forbidden, match='Quota exceeded'):
        cloud.boot_server()


def test_env_authenticates_both_clients(cloud):
    name = cloud.create_stack(build_template()).name
    heat_sched, openstack, heat = (
        shlex.quote(str(shared_sandbox.get_program_path(program)))
        for program in ('heat-sched', 'openstack', 'heat')
    )
    directory = shlex.quote(str(cloud.sandbox.root))
    script = (
        f'eval "$({heat_sched} sandbox env --dir {directory})" && '
        f'{openstack} stack list && {heat} stack-list'
    )
    output = subprocess.check_output(
        ['sh', '-c', script],
        env=processes.build_environment(cloud.sandbox),
        text=True,
    )
    assert output.count(name) == 2


@pytest.mark.parametrize('heat_is_down', [False, True])
def test_relay_delivers_cast_and_notification(cloud, heat_is_down):
    sandbox = cloud.sandbox
    engines = sandbox.engine_names or ['heat']
    token = f'token_{uuid.uuid4().hex}'
    if heat_is_down:
        cloud.kill_processes(*engines)

    python = sandbox.heat_python or sys.executable
    config_file = sandbox.get_config_file('heat')
    subprocess.run(
        [python, '-P', '-c', RPC_CLIENT_SCRIPT, config_file, token],
        env=processes.build_environment(sandbox),
        check=True,
    )
    cloud.start_processes(*engines)

    log_files = [sandbox.get_log_file(engine) for engine in engines]
    polling.wait_until(
        lambda: any(token in path.read_text() for path in log_files),
        'the cast',
    )
    assert [
        notification['event_type']
        for notification in cloud.get_notifications()
        if notification['payload'] == {'token': token}
    ] == ['test.sent']


def test_heat_notifications_are_recorded(cloud):
    name = cloud.create_stack(build_template()).name

    def list_event_types():
        return [
            notification['event_type'].removeprefix('orchestration.stack.')
            for notification in cloud.get_notifications()
            if notification['payload'].get('stack_name') == name
        ]

    polling.wait_until(
        lambda: 'create.end' in list_event_types(), 'the notification'
    )
    assert list_event_types()[0] == 'create.start'


def test_lease_manager_restarts_alone_and_with_heat(cloud):
    cloud.start_processes(LEASE_MANAGER)
    cloud.kill_processes(LEASE_MANAGER)
    assert not processes.find_process(cloud.sandbox, LEASE_MANAGER)
    cloud.start_processes(LEASE_MANAGER)
    old_process = processes.find_process(cloud.sandbox, LEASE_MANAGER)

    lifecycle.apply_config_overrides(cloud.sandbox, {'heat': '# Changed.\n'})

    new_process = processes.find_process(cloud.sandbox, LEASE_MANAGER)
    assert new_process.pid != old_process.pid
    assert not processes.is_alive(old_process)


def test_processes_listen_on_loopback_only(cloud):
    shared_sandbox.assert_loopback_only(cloud.sandbox)


@marks.no_cross_az_attach
def test_service_conf_applies_to_nova(cloud):
    template = build_template(
        server=build_volume_backed_server('az2'),
        root=build_volume(image='cirros', availability_zone='az1'),
    )
    stack = cloud.create_stack(template, expect=FAILED)
    assert 'availability_zone' in stack.reason.replace(' ', '_')
    assert cloud.boot_server().status == 'ACTIVE'


@marks.cinder_has_only_zone_nova
def test_service_conf_applies_to_cinder(cloud):
    response = cloud.get_api_client().cinder('GET', '/os-availability-zone')
    zones = response['availabilityZoneInfo']
    assert [zone['zoneName'] for zone in zones] == ['nova']
    stack = cloud.create_stack(build_template(data=build_volume()))
    assert stack.get_locations()['data'].zone == 'nova'


def test_up_rejects_running_sandbox(cloud):
    running_names = processes.list_running(cloud.sandbox)
    result = cloud.run_cli(
        'heat-sched', 'sandbox', 'up', '--dir', cloud.sandbox.root, check=False
    )
    assert result.returncode == 2
    assert str(cloud.sandbox.root) in result.stderr
    assert processes.list_running(cloud.sandbox) == running_names
