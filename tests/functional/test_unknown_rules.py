"""Recovery from rules that no plan predicts, and routed networks."""

import collections
import contextlib

import pytest
import sqlalchemy as sa

from heat_sched_plugins.db.models import HostObservationRecord
from tests.fixtures import hot, polling
from tests.fixtures.runbooks import run_command
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.clouds

SITE_CONF = pytest.mark.service_conf(
    nova="""
[filter_scheduler]
available_filters = heat_sched_plugins.sandbox.services.faults.SiteFilter
enabled_filters = ComputeFilter,ServerGroupAntiAffinityFilter,\
ServerGroupAffinityFilter,SiteFilter,PlacementTicketFilter
[scheduler]
query_placement_for_routed_network_aggregates = true
max_placement_results = 2
""",
    neutron="""
[DEFAULT]
service_plugins = segments
send_events_interval = 1
[ml2]
type_drivers = local,flat
""",
)

ALLOWED = {'vcpus': 4}
BARRED = ALLOWED | {'metadata': {'sandbox_barred': '1'}}
FAILING = {'metadata': {'sandbox_spawn_fault': 'reschedule'}}


def build_server_group_template(policy, count=3, **properties):
    hints = {'group': hot.get_resource('group')}
    return hot.build_template(
        group=hot.build_resource('OS::Nova::ServerGroup', policies=[policy]),
        **hot.build_servers(count, None, scheduler_hints=hints, **properties),
    )


def create_aliased_stack(cloud, template, **fields):
    return cloud.create_stack(
        template, environment=hot.SERVER_GROUP_ALIAS, **fields
    )


def count_failed_boots(stack):
    """Return the number of failed creates by resource name."""
    return collections.Counter(
        event.resource_name
        for event in stack.list_events()
        if event.resource_status == 'CREATE_FAILED'
    )


@SITE_CONF
@pytest.mark.parametrize(
    ('policy', 'flavor', 'host_count'),
    [('anti-affinity', 'c4', 3), ('affinity', 'c1', 1)],
)
def test_site_filter_costs_at_most_one_boot_per_member(
    cloud, policy, flavor, host_count
):
    allowed_hosts = cloud.configure_hosts([BARRED] * 9 + [ALLOWED] * 3)[9:]
    template = build_server_group_template(policy, flavor=flavor)
    cloud.create_stack(template).delete()
    assert cloud.count_boots() == 3

    stack = create_aliased_stack(cloud, template)
    hosts = set(stack.get_hosts().values())
    assert len(hosts) == host_count
    assert hosts <= set(allowed_hosts)
    assert set(count_failed_boots(stack).values()) == {1}
    cloud.assert_no_secret(stack.list_events())
    stack.delete()

    boot_count = cloud.count_boots()
    create_aliased_stack(cloud, template)
    assert cloud.count_boots() == boot_count + 3


@SITE_CONF
def test_stale_observation_rejects_nothing(cloud, database):
    cloud.configure_hosts([BARRED, BARRED, ALLOWED])
    single = build_server_group_template('anti-affinity', 1)
    create_aliased_stack(cloud, single).delete()
    assert database.list_rows(HostObservationRecord)

    expected_hosts = cloud.configure_hosts([ALLOWED, ALLOWED, BARRED])[:2]
    pair = build_server_group_template('anti-affinity', 2)
    stack = create_aliased_stack(cloud, pair)
    assert sorted(stack.get_hosts().values()) == expected_hosts
    assert set(count_failed_boots(stack).values()) <= {1}


def test_retry_learns_rule_of_modeled_filter(cloud):
    # The plan cannot see another project's servers, but Nova can.
    *blocked_hosts, free_host = cloud.configure_hosts(
        [{}] * 4 + [{'vcpus': 4, 'ram': 2048, 'disk': 10}]
    )
    blocker_ids = [
        cloud.boot_server(user='admin', host=host).id for host in blocked_hosts
    ]
    server = hot.build_server(
        'g', scheduler_hints={'different_host': blocker_ids}
    )
    stack = cloud.create_stack(
        hot.build_template(g=hot.build_group(), s=server)
    )
    assert stack.get_hosts() == {'s': free_host}
    assert count_failed_boots(stack) == {'s': 2}


def test_failing_hosts_are_avoided_although_they_are_the_emptiest(cloud):
    healthy = {'used': {'VCPU': 16, 'MEMORY_MB': 65536}}
    healthy_hosts = cloud.configure_hosts([FAILING] * 9 + [healthy] * 3)[9:]
    stack = cloud.create_stack(hot.build_group_template(3))
    assert sorted(stack.get_hosts().values()) == healthy_hosts
    assert max(count_failed_boots(stack).values()) <= 2


@contextlib.contextmanager
def create_routed_network(cloud, hosts_by_subnet):
    """Create the network "routed", with one segment for each subnet."""
    admin = cloud.admin

    def create(resource_type, **fields):
        path, body = f'/v2.0/{resource_type}s', {resource_type: fields}
        return admin.neutron('POST', path, body)[resource_type]['id']

    def count_providers(query):
        response = admin.placement('GET', f'/resource_providers?{query}')
        return len(response['resource_providers'])

    def count_segment_providers():
        return count_providers('resources=IPV4_ADDRESS:1')

    network_id = create('network', name='routed', shared=True)
    for index, (name, hosts) in enumerate(hosts_by_subnet.items()):
        if index == 0:
            path = f'/v2.0/segments?network_id={network_id}'
            segment_id = admin.neutron('GET', path)['segments'][0]['id']
        else:
            segment_id = create(
                'segment',
                network_id=network_id,
                network_type='flat',
                physical_network=name,
            )
        # On a real cloud, the agents report these mappings.
        insert = sa.text('INSERT INTO segmenthostmappings VALUES (:id, :host)')
        cloud.execute_sql(
            'neutron',
            *(insert.bindparams(id=segment_id, host=h) for h in hosts),
        )
        create(
            'subnet',
            name=name,
            network_id=network_id,
            segment_id=segment_id,
            cidr=f'10.22.{index}.0/24',
            ip_version=4,
            enable_dhcp=False,
        )
    polling.wait_until(
        lambda: count_segment_providers() == len(hosts_by_subnet),
        "Neutron to create the segments' aggregates",
    )
    yield
    admin.neutron('DELETE', f'/v2.0/networks/{network_id}')
    polling.wait_until(
        lambda: not count_segment_providers(),
        "Neutron to delete the segments' providers",
    )


def build_routed_template(*interfaces, **resources):
    template = build_server_group_template('anti-affinity', len(interfaces))
    for index, interface in enumerate(interfaces):
        properties = template['resources'][f's{index}']['properties']
        properties['networks'] = [interface]
    template['resources'] |= resources
    return template


@SITE_CONF
def test_members_boot_once_on_the_hosts_of_their_segments(cloud):
    hosts = cloud.configure_hosts([{}] * 12)
    rack5, rack6 = hosts[8:10], hosts[10:]
    port = hot.build_resource(
        'OS::Neutron::Port', network='routed', fixed_ips=[{'subnet': 'rack6'}]
    )
    with create_routed_network(cloud, {'rack5': rack5, 'rack6': rack6}):
        template = build_routed_template(
            {'port': hot.get_resource('port0')},
            {'port': hot.get_resource('port1')},
            {'subnet': 'rack5'},
            {'network': 'routed'},
            port0=port,
            # This port does not exist yet when the stack is planned.
            port1=port | {'depends_on': 's0'},
        )
        stack = create_aliased_stack(cloud, template)
        actual = stack.get_hosts()
        assert sorted([actual['s0'], actual['s1']]) == rack6
        assert sorted([actual['s2'], actual['s3']]) == rack5
        stack.delete()

        template = build_routed_template(*[{'subnet': 'rack6'}] * 3)
        stack = create_aliased_stack(cloud, template, expect=FAILED)
        assert '10 cannot reach the segments' in stack.reason
        cloud.assert_no_secret(stack.reason)
        assert cloud.count_boots() == 4
        stack.delete()

        # The sandbox's eleventh host has a newer hypervisor than the others.
        newer, older = rack6
        cloud.disable_host(older)
        stack = create_aliased_stack(
            cloud, build_routed_template({'subnet': 'rack6'})
        )
        cloud.enable_host(older)
        _, stderr = run_command(cloud, 'drain', newer, code=1)
        assert 'hypervisor check' in stderr
        cloud.run_server_action(stack.get_ids()['s0'], 'os-stop')
        (move,), _ = run_command(cloud, 'drain', newer, '--apply')
        assert move['method'] == 'cold'
        assert stack.get_hosts() == {'s0': older}
        stack.delete()
