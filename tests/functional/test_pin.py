"""A pinned member stays in its domain, whatever moves or replaces it."""

import json

import pytest

from tests.fixtures import cleanup, hot, leases, moves, polling
from tests.fixtures.hot import build_policy
from tests.fixtures.moves import LARGE, SMALL
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.clusters

PINNED_RACK = SMALL | {'rack': 'r1'}
#: Nova's weighers and the planner prefer it to the pinned rack.
OTHER_RACK = LARGE | {'rack': 'r2'}


def build_pinned_template(flavor='c1', version='1', **properties):
    """Return the server s0 in the group g, under the policy p."""
    server_properties = {'flavor': flavor, 'user_data': version}
    return hot.build_group_template(
        1, 'pin', server_properties, **{'level': 'rack'} | properties
    )


def run_command(cloud, *arguments, expected_code=0):
    """Run ``heat-sched``, and return the rows that it prints."""
    options = '--config-file', cloud.sandbox.get_config_file('heat')
    result = cloud.run_cli(
        'heat-sched', *arguments, '-f', 'json', *options, check=False
    )
    assert result.returncode == expected_code, result.stdout + result.stderr
    return json.loads(result.stdout)


def delete_server(cloud, server_id):
    """Delete a server without Heat, and reconcile its assignment."""
    cloud.get_api_client().nova('DELETE', f'/servers/{server_id}')
    polling.wait_until(
        lambda: server_id not in cleanup.list_server_ids(cloud.admin),
        f'the deletion of server {server_id}',
    )
    leases.run_admin_cli(cloud, 'reconcile')


def test_moves_stay_in_pinned_rack_and_repair_reverts_forced_move(cloud):
    stack, (*_, other_host) = moves.create_on_hosts(
        cloud, build_pinned_template(), [PINNED_RACK] * 2, [OTHER_RACK]
    )
    server_id = stack.get_ids()['s0']
    locations = [cloud.get_location(server_id)]

    def assert_moved_within_rack():
        locations.append(cloud.get_location(server_id))
        assert locations[-1].host != locations[-2].host
        assert locations[-1].rack == 'r1'

    assert moves.is_move_rejected(cloud, server_id, host=other_host)
    cloud.migrate_server(server_id)
    assert_moved_within_rack()
    stack.update(build_pinned_template('c2'))
    assert_moved_within_rack()
    cloud.run_server_action(server_id, 'shelve')
    locations.append(cloud.run_server_action(server_id, 'unshelve'))
    assert locations[-1].rack == 'r1'
    run_command(cloud, 'drain', locations[-1].host, '--apply')
    assert_moved_within_rack()
    cloud.enable_host(locations[-2].host)

    cloud.migrate_server(server_id, host=other_host, force=True)
    # Neither a reconcile nor a new plan pins the server where it is now.
    leases.run_admin_cli(cloud, 'reconcile')
    stack.update()
    reason = stack.check(expect=FAILED).reason
    assert '(pin)' in reason and 's0' in reason
    cloud.assert_no_secret(reason, stack.list_events())
    (finding,) = run_command(cloud, 'audit', expected_code=1)
    assert (finding['policy'], finding['hosts']) == ('p', [other_host])
    run_command(cloud, 'repair', stack.id, '--apply')
    locations.append(cloud.get_location(server_id))
    assert locations[-1].rack == 'r1'

    cloud.evacuate_server(server_id)
    assert_moved_within_rack()
    cloud.enable_host(locations[-2].host)


def test_replacement_inherits_rack_in_which_policy_was_added(cloud, database):
    template = build_pinned_template()
    del template['resources']['p']
    stack, (other_host, pinned_host) = moves.create_on_hosts(
        cloud, template, [OTHER_RACK], [PINNED_RACK]
    )
    cloud.migrate_server(stack.get_ids()['s0'], host=pinned_host)
    stack.update(build_pinned_template())

    cloud.disable_host(pinned_host)
    reason = stack.assert_update_rejected(build_pinned_template(version='2'))
    assert 'p (pin' in reason and 's0' in reason
    cloud.assert_no_secret(reason)
    stack.update(build_pinned_template(version='2', soft=True))
    assert stack.get_hosts() == {'s0': other_host}
    assert stack.get_attributes('p')['shortfall'] == 1
    cloud.enable_host(pinned_host)

    # The release deletes the server and its assignment.
    template = build_pinned_template(version='2', soft=True)
    template['resources']['l'] = build_policy(
        'g', 'lease', lifetime='short', on_release='delete'
    )
    stack.update(template)
    leases.release_stack(cloud, database, stack)
    assert stack.get_hosts() == {}
    assert stack.update().get_hosts() == {'s0': pinned_host}
    assert stack.get_attributes('p')['satisfied']


def test_policy_added_to_shared_group_pins_other_stacks_member(cloud):
    def build_joiner(version):
        server = hot.build_server([group_id], user_data=version)
        return hot.build_template(s0=server)

    group = hot.build_resource('OS::Scheduler::ResourceGroup', shared=True)
    template = hot.build_template(
        outputs={'group': hot.get_resource('g')}, g=group
    )
    cloud.configure_hosts([PINNED_RACK])
    owner = cloud.create_stack(template)
    group_id = owner.get_outputs()['group']
    joiner = cloud.create_stack(build_joiner('1'))
    pinned_host, other_host = cloud.configure_hosts([PINNED_RACK, OTHER_RACK])
    policies = {'p': build_policy('g', 'pin', level='rack')}
    owner.update(template | {'resources': {'g': group, **policies}})

    server_id = joiner.get_ids()['s0']
    assert moves.is_move_rejected(cloud, server_id, host=other_host)
    cloud.migrate_server(server_id, host=other_host, force=True)
    assert not owner.get_attributes('p')['satisfied']
    assert joiner.update(build_joiner('2')).get_hosts() == {'s0': pinned_host}
    assert owner.get_attributes('p')['satisfied']

    owner.update(template)
    moved = cloud.migrate_server(joiner.get_ids()['s0'], host=other_host)
    assert moved.host == other_host
    owner.update(template | {'resources': {'g': group, **policies}})
    assert owner.get_attributes('p')['satisfied']


def test_member_that_failed_its_first_boot_is_not_pinned(cloud):
    faulty = LARGE | {'metadata': {'sandbox_spawn_fault': 'abort'}}
    _, working_host = cloud.configure_hosts([faulty, SMALL])
    stack = cloud.create_stack(build_pinned_template(level='host'))
    assert cloud.count_boots() == 2
    assert stack.get_hosts() == {'s0': working_host}
    assert stack.get_attributes('p')['satisfied']


def test_retry_stays_in_rack_that_another_resource_has_read(cloud):
    faulty = LARGE | {
        'rack': 'r1',
        'metadata': {'sandbox_spawn_fault': 'abort'},
    }
    _, pinned_host, _ = cloud.configure_hosts(
        [faulty, PINNED_RACK, moves.MEDIUM | {'rack': 'r2'}]
    )
    template = build_pinned_template()
    template['resources']['reader'] = hot.build_resource(
        'OS::Heat::Value', value=hot.get_attr('g', 'placements', 's0', 'rack')
    )
    assert cloud.create_stack(template).get_hosts() == {'s0': pinned_host}
    assert cloud.count_boots() == 2


def test_kafka_brokers_keep_their_racks_and_subnets(cloud):
    example = hot.load_example('kafka.yaml')
    stack = cloud.create_stack(**example, parameters={'count': 2})

    def read_brokers():
        """Return each broker's rack and port, after checking the others."""
        resources, brokers = stack.get_resources(), {}
        placements = stack.get_outputs()['placements']
        for path, location in stack.get_locations().items():
            if not path.endswith('/server'):
                continue
            (port,) = cloud.admin.neutron(
                'GET', f'/v2.0/ports?device_id={location.id}'
            )['ports']
            (address,) = port['fixed_ips']
            subnet = resources[f'{location.zone}_subnet']
            assert address['subnet_id'] == subnet.physical_resource_id
            server = cloud.admin.nova('GET', f'/servers/{location.id}')
            metadata = server['server']['metadata']
            assert metadata['placement:rack'] == placements[path]['rack']
            brokers[path] = location.rack, port['id'], address['ip_address']
        return brokers

    before = read_brokers()
    path = 'brokers/0/server'
    lost = stack.get_locations()[path]
    # The replacement would otherwise prefer this host.
    other_host = next(
        host.name
        for host in cloud.model.hosts
        if host.get_domain('zone') == lost.zone
        and not host.get_domain('rack').endswith(lost.rack)
    )
    cloud.migrate_server(lost.id, host=other_host, force=True)
    delete_server(cloud, lost.id)
    # A plan without the lost server must not change its port.
    stack.update()
    stack.mark_unhealthy(path)
    stack.update(parameters={'count': 3})

    after = read_brokers()
    assert stack.get_ids()[path] != lost.id
    assert before.items() <= after.items()
    assert len({rack for rack, *_ in after.values()}) == 3
    assert cloud.count_boots() == 4
