"""An update is planned as a whole, and a rejected one changes nothing."""

import pytest
from heatclient import exc

from tests.fixtures import hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_resource,
    build_server,
    build_template,
    get_attr,
    get_param,
    get_resource,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.updates


def build_chain(version):
    """Return a small server, and a large one that Heat replaces after it."""
    return build_template(
        g=build_group(),
        p=build_policy('g', 'anti-affinity'),
        s0=build_server('g', 'c2', user_data=version),
        s1=build_server('g', 'c4', user_data=version) | {'depends_on': 's0'},
    )


def list_names(resources):
    return sorted(entry['resource_name'] for entry in resources)


def test_dependent_replacements_are_planned_jointly(cloud):
    small, large = {'vcpus': 2}, {'vcpus': 4}
    cloud.configure_hosts([small, large])
    stack = cloud.create_stack(build_chain('1'))
    before = stack.get_locations()

    cloud.configure_hosts([small, large, large])
    with pytest.raises(exc.HTTPBadRequest, match='replaces s0, s1'):
        stack.preview_update(build_chain('2'))
    assert 'replaces s0, s1' in stack.assert_update_rejected(build_chain('2'))
    assert stack.update(build_chain('1')).get_locations() == before
    assert cloud.count_boots() == 2

    hosts = cloud.configure_hosts([small, large, large, small])
    changes = stack.preview_update(build_chain('2'))
    assert list_names(changes['replaced']) == ['s0', 's1']
    stack.update(build_chain('2'))
    assert stack.get_hosts() == {'s0': hosts[3], 's1': hosts[2]}
    assert cloud.count_boots() == 4


@pytest.mark.heat_compatibility
def test_replacement_is_predicted_through_references(cloud):
    cloud.configure_hosts([{'vcpus': 3}])

    def build_version(script):
        member = build_server(
            user_data_format='RAW', user_data=get_resource('script')
        )
        stack_id = {
            'list_join': [
                '-',
                [get_param('OS::stack_id'), get_resource('port')],
            ]
        }
        return build_template(
            g=build_group('*'),
            script=build_resource('OS::Heat::SoftwareConfig', config=script),
            port=hot.build_port(),
            fixed=build_server(
                user_data=stack_id, networks=[{'port': get_resource('port')}]
            ),
            nested=hot.build_heat_resource_group(1, member),
            ratio=build_resource(
                'OS::Heat::Value', type='number', value='1.50'
            ),
            reader=build_server(
                user_data={
                    'str_replace': {
                        'template': 'MAC RATIO',
                        'params': {
                            'MAC': get_attr('port', 'mac_address'),
                            'RATIO': get_attr('ratio', 'value'),
                        },
                    }
                }
            ),
        )

    stack = cloud.create_stack(build_version('old'))
    before = stack.get_locations()
    changes = stack.preview_update(build_version('old'), show_nested=True)
    assert not {'fixed', 'reader', '0'} & set(list_names(changes['replaced']))
    assert stack.update(build_version('old')).get_locations() == before
    reason = stack.assert_update_rejected(build_version('new'))
    assert 'replaces nested/0,' in reason


def test_update_reuses_the_capacity_that_it_frees(cloud):
    cloud.configure_hosts([{'vcpus': 1}] * 3)

    def build_version(version, *names):
        members = {
            name: build_server('g', user_data=version) for name in names
        }
        return build_template(
            g=build_group(), p=build_policy('g', 'anti-affinity'), **members
        )

    stack = cloud.create_stack(build_version('1', 'a', 'b'))
    before = stack.get_ids()
    after = stack.update(build_version('2', 'a', 'b')).get_ids()
    assert not set(before.values()) & set(after.values())
    stack.update(build_version('2', 'a', 'c', 'd'))
    assert stack.get_ids()['a'] == after['a']
    assert len(set(stack.get_hosts().values())) == 3
    assert cloud.count_boots() == 6


def test_resizes_are_planned_jointly(cloud):
    small = {'vcpus': 1}
    cloud.configure_hosts([small, small])

    def build_version(first, second):
        return build_template(
            g=build_group(),
            s0=build_server('g', first),
            s1=build_server('g', second) | {'depends_on': 's0'},
        )

    stack = cloud.create_stack(build_version('c1', 'c1'))
    before = stack.get_ids()
    # Nova's weighers would give the first server the larger host.
    hosts = cloud.configure_hosts(
        [small, small, {'vcpus': 4}, {'vcpus': 2, 'ram': 1024}]
    )
    stack.assert_update_rejected(build_version('c4', 'c4'))
    cloud.set_quota(cores=5)
    assert 'quota' in stack.assert_update_rejected(build_version('c2', 'c4'))
    cloud.set_quota(cores=20)
    stack.update(build_version('c2', 'c4'))
    assert stack.get_hosts() == {'s0': hosts[3], 's1': hosts[2]}
    assert stack.get_ids() == before


def test_existing_violation_blocks_only_updates_that_worsen_it(cloud):
    cloud.configure_hosts([{}, {}])
    stack = cloud.create_stack(hot.build_group_template(2))
    locations = stack.get_locations()
    cloud.migrate_server(
        locations['s0'].id, host=locations['s1'].host, force=True
    )
    stack.update(hot.build_group_template(3))
    assert hot.count_occurrences(stack.get_hosts().values()) == [2, 1]
    assert not stack.get_attributes('p')['satisfied']
    stack.assert_update_rejected(hot.build_group_template(4))


def build_server_with_ports(user_data, **properties):
    networks = [{'port': get_resource('port')}, {'network': 'private'}]
    return build_template(
        g=build_group(),
        port=hot.build_port(),
        value=build_resource('OS::Heat::RandomString', salt=user_data),
        s=build_server(
            'g',
            networks=networks,
            user_data=get_attr('value', 'value'),
            **properties,
        ),
    )


def test_rejections_leave_ports_attached(cloud):
    cloud.configure_hosts([{'vcpus': 1}])
    stack = cloud.create_stack(build_server_with_ports('1'))
    server_id = stack.get_ids()['s']
    ports = cloud.list_ports(server_id)
    assert len(ports) == 2

    stack.assert_update_rejected(
        build_server_with_ports('1', availability_zone='az1')
    )
    assert cloud.list_ports(server_id) == ports

    # The new user_data is unknown until Heat has generated it.
    stack.update(build_server_with_ports('2'), expect=FAILED)
    assert 'VCPU' in stack.reason
    assert cloud.list_ports(server_id) == ports
    assert cloud.count_boots() == 1

    cloud.configure_hosts([{'vcpus': 1}] * 2)
    successor_id = stack.update().get_ids()['s']
    assert len(set(cloud.list_ports(successor_id)) & set(ports)) == 1


@pytest.mark.parametrize('rollback', [False, True])
@pytest.mark.heat_compatibility
def test_failed_replacement_returns_the_ports(cloud, rollback):
    cloud.configure_hosts([{}])
    stack = cloud.create_stack(build_server_with_ports('1'))
    before = stack.get_locations()
    ports = cloud.list_ports(before['s'].id)
    # The plan cannot see another project's server, but Nova can.
    hints = {'different_host': [cloud.boot_server(user='admin').id]}
    stack.update(
        build_server_with_ports('1', scheduler_hints=hints),
        disable_rollback=not rollback,
        expect='ROLLBACK_COMPLETE' if rollback else FAILED,
    )
    assert cloud.list_ports(before['s'].id) == ports
    assert stack.update(build_server_with_ports('1')).get_locations() == before
    assert cloud.list_ports(before['s'].id) == ports


def test_replacement_takes_the_last_address_of_a_subnet(cloud):
    pool = [{'start': '10.9.0.5', 'end': '10.9.0.5'}]

    def build_version(user_data):
        networks = [{'network': get_attr('subnet', 'network_id')}]
        return build_template(
            g=build_group(),
            net=build_resource('OS::Neutron::Net'),
            subnet=build_resource(
                'OS::Neutron::Subnet',
                network=get_resource('net'),
                cidr='10.9.0.0/24',
                enable_dhcp=False,
                allocation_pools=pool,
            ),
            s=build_server('g', networks=networks, user_data=user_data),
        )

    cloud.configure_hosts([{}])
    stack = cloud.create_stack(build_version('1'))
    before = stack.get_ids()['s']
    after = stack.update(build_version('2')).get_ids()['s']
    assert after != before
    assert len(cloud.list_ports(after)) == 1
