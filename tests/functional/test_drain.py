"""``drain`` and ``repair``, verified against Nova's records."""

import collections
import getpass
import re
import subprocess

import pytest

from heat_sched_plugins.db.models import MoveWaiver
from heat_sched_plugins.sandbox import processes
from tests.fixtures import hot, moves, polling, shared_sandbox
from tests.fixtures.runbooks import (
    force_down,
    get_service,
    iter_runbook,
    run_command,
)

pytestmark = pytest.mark.runbooks

RACK_NAME = 'secret-rack-r2'


def wait_for_cleanup(cloud, host):
    path = f'/os-migrations?source_compute={host}&status=done'
    polling.wait_until(
        lambda: not cloud.admin.nova('GET', path)['migrations'],
        f'{host} to delete its evacuated servers',
    )


def kill_command_at(cloud, text, *arguments):
    """Kill ``heat-sched`` when it prints ``text``."""
    with subprocess.Popen(
        [
            shared_sandbox.get_program_path('heat-sched'),
            *arguments,
            *('--config-file', cloud.sandbox.get_config_file('heat')),
        ],
        env=processes.build_environment(cloud.sandbox),
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        lines = []
        for line in process.stderr:
            lines.append(line)
            if text in line:
                process.kill()
                return
    pytest.fail(''.join(lines))


def list_servers(cloud):
    path = '/servers/detail?all_tenants=1'
    return {s['id']: s for s in cloud.admin.nova('GET', path)['servers']}


def list_migrations(cloud, server_ids):
    migrations = cloud.admin.nova('GET', '/os-migrations')['migrations']
    return sorted(
        (item for item in migrations if item['instance_uuid'] in server_ids),
        key=lambda item: item['id'],
    )


def count_max_running_moves(stderr, prefix=''):
    """Return the most moves of servers with a prefix that ran at once."""
    count = max_count = 0
    for line in stderr.splitlines():
        if re.match(rf'\[\d+/\d+\] {prefix}', line):
            count += 1
        elif re.match(rf'    {prefix}.*: (completed|confirmed|done)$', line):
            count = max(count - 1, 0)
        max_count = max(max_count, count)
    return max_count


def test_killed_rack_drain_finishes_on_second_run(cloud):
    racks = ['r2'] * 3 + ['r1', 'r3', 'r4', 'r4']

    def enable_hosts(count):
        return cloud.configure_hosts(
            [{'rack': rack} for rack in racks[:count]]
        )

    drained_hosts = running_host, stopped_host, dead_host = enable_hosts(3)
    host_stack = cloud.create_stack(hot.build_group_template(3))
    plain_ids = {
        host: cloud.boot_server(user='admin', host=host).id
        for host in drained_hosts
    }
    enable_hosts(5)
    spread_stack, rack_stack = (
        cloud.create_stack(
            hot.build_group_template(count, type_, level='rack')
        )
        for count, type_ in ((6, 'spread'), (3, 'anti-affinity'))
    )
    racks_by_host = dict(zip(enable_hosts(7), racks, strict=True))
    member_ids = {x.host: x.id for x in host_stack.get_locations().values()}
    for server_id in (
        member_ids[stopped_host],
        plain_ids[stopped_host],
        plain_ids[dead_host],
    ):
        cloud.run_server_action(server_id, 'os-stop')
    before = list_servers(cloud)
    hosts = {key: s['OS-EXT-SRV-ATTR:host'] for key, s in before.items()}
    force_down(cloud, dead_host)
    arguments = (
        'drain',
        f'rack={RACK_NAME}',
        '--apply',
        '--yes',
        '--concurrency',
        '3',
    )

    kill_command_at(cloud, '(cold)', *arguments)
    polling.wait_until(
        lambda: any(
            server['status'] == 'VERIFY_RESIZE'
            for server in list_servers(cloud).values()
        ),
        'an unconfirmed migration',
    )
    _, stderr = run_command(cloud, *arguments)

    assert 'Resuming' in stderr
    assert 1 < count_max_running_moves(stderr) <= 3, stderr
    assert count_max_running_moves(stderr, host_stack.name) <= 1
    after = list_servers(cloud)
    assert {key: server['status'] for key, server in after.items()} == {
        key: server['status'] for key, server in before.items()
    }
    migrations = list_migrations(cloud, before)
    assert sorted(
        (item['instance_uuid'], item['migration_type']) for item in migrations
    ) == sorted(
        (key, 'evacuation')
        if hosts[key] == dead_host
        else (key, 'migration')
        if server['status'] == 'SHUTOFF'
        else (key, 'live-migration')
        for key, server in before.items()
        if hosts[key] in drained_hosts
    )
    statuses = {item['status'] for item in migrations}
    assert statuses <= {'completed', 'confirmed', 'done'}
    rack_ids = rack_stack.get_ids().values()
    for migration in migrations:
        hosts[migration['instance_uuid']] = migration['dest_compute']
        assert len({hosts[key] for key in member_ids.values()}) == 3
        assert len({racks_by_host[hosts[key]] for key in rack_ids}) == 3
    assert hosts == {k: s['OS-EXT-SRV-ATTR:host'] for k, s in after.items()}
    assert set(hosts.values()).isdisjoint(drained_hosts)
    assert collections.Counter(
        location.rack for location in spread_stack.get_locations().values()
    ) == {'r1': 3, 'r3': 3}
    assert get_service(cloud, running_host)['status'] == 'disabled'
    cloud.enable_host(dead_host)


def test_host_maintenance_leaves_resize_to_its_owner(cloud):
    (host,) = cloud.configure_hosts([{'vcpus': 2}])
    stack = cloud.create_stack(hot.build_group_template(1))
    resized = cloud.boot_server()
    _, spare_host = cloud.configure_hosts([{'vcpus': 2}, {}])
    flavors = cloud.admin.nova('GET', '/flavors')['flavors']
    (flavor_id,) = (item['id'] for item in flavors if item['name'] == 'c4')
    cloud.get_api_client().nova(
        'POST',
        f'/servers/{resized.id}/action',
        {'resize': {'flavorRef': flavor_id}},
    )
    polling.wait_until(
        lambda: cloud.get_location(resized.id).status == 'VERIFY_RESIZE',
        'the resize',
    )

    _, stderr = run_command(cloud, 'drain', host, '--apply', code=1)

    assert resized.id in stderr
    assert cloud.get_location(resized.id).status == 'VERIFY_RESIZE'
    assert stack.get_hosts() == {'s0': spare_host}
    cloud.wait_for_server(resized.id)

    cloud.configure_hosts([{'vcpus': 8}, {}])
    runbook = iter_runbook(cloud, 'host-maintenance', HOST=spare_host)
    assert [result.returncode for result in runbook] == [0, 0, 0]
    assert stack.get_hosts() == {'s0': host}
    assert cloud.get_location(resized.id).host == host
    assert get_service(cloud, spare_host)['status'] == 'enabled'


def test_failed_host_is_evacuated_past_failing_destination(cloud):
    (host,) = cloud.configure_hosts([{}])
    server_id = cloud.boot_server().id
    cloud.run_server_action(server_id, 'os-stop')
    failing = {'metadata': {'sandbox_spawn_fault': 'abort'}}
    _, failing_host, spare_host = cloud.configure_hosts(
        [{}, failing, {'vcpus': 2}]
    )
    runbook = iter_runbook(cloud, 'failed-host', HOST=host)

    assert next(runbook).returncode == 0
    result = next(runbook)
    assert result.returncode == 1 and '--yes' in result.stderr
    assert not list_migrations(cloud, [server_id])

    result = next(runbook)

    assert result.returncode == 0, result.stderr
    assert re.search(f'to {failing_host}: .*Build of', result.stderr)
    location = cloud.get_location(server_id)
    assert (location.host, location.status) == (spare_host, 'SHUTOFF')
    wait_for_cleanup(cloud, host)
    assert [result.returncode for result in runbook] == [0]
    assert not get_service(cloud, host)['forced_down']


def test_failed_rack_violation_is_recorded_and_repaired(cloud, database):
    specs = [{'rack': rack} for rack in ('r1', 'r2', 'r3')]
    template = hot.build_group_template(3, level='rack')
    stack, hosts = moves.create_on_hosts(cloud, template, specs, [])
    ids = {x.host: x.id for x in stack.get_locations().values()}
    runbook = iter_runbook(
        cloud, 'failed-rack', HOST=hosts[1], RACK=RACK_NAME, STACK=stack.name
    )

    assert next(runbook).returncode == 0
    result = next(runbook)
    assert result.returncode == 1 and f'{stack.name}/p' in result.stderr
    assert not list_migrations(cloud, ids.values())

    result = next(runbook)

    assert result.returncode == 0, result.stderr
    assert f'{stack.name}/p' in result.stdout
    location = cloud.get_location(ids[hosts[1]])
    assert location.status == 'ACTIVE' and location.host != hosts[1]
    (event,) = (
        event
        for event in stack.list_events()
        if f'Operator {getpass.getuser()}' in event.resource_status_reason
    )
    assert event.physical_resource_id == location.id
    cloud.assert_no_secret(stack.list_events())
    assert not database.list_rows(MoveWaiver)
    (other_host,) = {hosts[0], hosts[2]} - {location.host}
    assert moves.is_move_rejected(cloud, ids[other_host], host=location.host)
    stack.update(
        hot.build_group_template(
            3, level='rack', server_properties={'metadata': {'key': 'value'}}
        )
    )
    assert set(stack.get_ids().values()) == set(ids.values())

    wait_for_cleanup(cloud, hosts[1])
    assert [result.returncode for result in runbook] == [0, 0]
    assert set(stack.get_hosts().values()) == set(hosts)


def test_soft_repair_prepares_stack_for_hard_policy(cloud):
    template = hot.build_group_template(3, soft=True)
    stack, hosts = moves.create_on_hosts(cloud, template, [{}], [{}, {}])
    cloud.run_server_action(stack.get_ids()['s0'], 'os-stop')

    steps, _ = run_command(cloud, 'repair', stack.name, '--soft', '--apply')

    assert len(steps) == 2
    assert set(stack.get_hosts().values()) == set(hosts)
    assert stack.get_locations()['s0'].status == 'SHUTOFF'
    stack.update(hot.build_group_template(3))


def test_full_hosts_swap_through_intermediate_host(cloud):
    def configure_models(*models):
        return cloud.configure_hosts(
            [{'vcpus': 1, 'metadata': {'gpu': model}} for model in models]
        )

    resources = {}
    for model in ('a100', 'h100'):
        resources[model] = hot.build_server(f'{model}_group')
        resources[f'{model}_group'] = hot.build_group()
        resources[f'{model}_policy'] = hot.build_policy(
            f'{model}_group', 'require', specs={'gpu': model}
        )
    configure_models('a100', 'h100')
    stack = cloud.create_stack(hot.build_template(**resources))
    first, second, _spare = configure_models('h100', 'a100', 't4')

    run_command(cloud, 'repair', stack.name, '--apply')

    assert stack.get_hosts() == {'a100': second, 'h100': first}
    assert len(list_migrations(cloud, stack.get_ids().values())) == 3


@pytest.mark.service_conf(
    nova="""
[filter_scheduler]
available_filters = heat_sched_plugins.sandbox.services.faults.SiteFilter
enabled_filters = ComputeFilter,SiteFilter,PlacementTicketFilter
"""
)
def test_repair_changes_nothing_if_site_filter_blocks_it(cloud):
    hosts = cloud.configure_hosts([{}] * 3)
    stack = cloud.create_stack(hot.build_group_template(3))
    for location in stack.get_locations().values():
        if location.host != hosts[0]:
            cloud.migrate_server(location.id, host=hosts[0], force=True)
    server_ids = stack.get_ids().values()
    barred = {'metadata': {'sandbox_barred': '1'}}
    specs = [{}, barred, barred, {'zone': 'az2'}]
    cloud.configure_hosts(specs)

    steps, stderr = run_command(cloud, 'repair', stack.id, '--apply', code=1)

    assert steps == []
    assert f'SiteFilter rejects {hosts[1]}, {hosts[2]}' in stderr
    assert len(list_migrations(cloud, server_ids)) == 2

    hosts = cloud.configure_hosts([*specs, {'vcpus': 1}])
    run_command(cloud, 'repair', stack.id, '--apply')
    assert set(stack.get_hosts().values()) == {hosts[0], *hosts[3:]}
    assert len(list_migrations(cloud, server_ids)) == 4
