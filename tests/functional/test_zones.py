"""The zones backend, in a Heat that has no service credentials."""

import pytest

from tests.fixtures import cleanup, hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_server,
    build_servers,
    build_template,
    build_volume,
    count_occurrences,
    get_resource,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.service_conf(
    heat='[heat_sched]\nbackend = zones\nauth_section = no_such_section\n'
)

#: Nova's weighers prefer a default host to this one.
SMALL = {'vcpus': 8, 'ram': 8192, 'disk': 20}
AZ2 = {'zone': 'az2'}


def list_nova_groups(cloud):
    return cloud.get_api_client().nova('GET', '/os-server-groups')[
        'server_groups'
    ]


def get_zones(stack):
    return {
        path: location.zone for path, location in stack.get_locations().items()
    }


def test_zones_backend_replaces_pinned_server_in_its_zone(cloud):
    def build_version(version):
        return hot.build_group_template(
            1, 'pin', {'user_data': version}, level='zone'
        )

    cloud.configure_hosts([{}])
    stack = cloud.create_stack(build_version('1'))
    _, other_host = cloud.configure_hosts([{}, AZ2])
    cloud.migrate_server(stack.get_ids()['s0'], host=other_host, force=True)
    assert not stack.get_attributes('p')['satisfied']
    assert get_zones(stack.update(build_version('2'))) == {'s0': 'az1'}


def test_zones_backend_delegates_hosts_to_server_group(cloud, database):
    cloud.configure_hosts([{}, SMALL, AZ2, SMALL | AZ2])

    def build_version(count):
        return build_template(
            g=build_group('web'),
            even=build_policy('g', 'spread', level='zone'),
            apart=build_policy('g', 'anti-affinity'),
            web=hot.build_heat_resource_group(count, build_server()),
        )

    stack = cloud.create_stack(build_version(2))
    first = stack.get_locations()
    assert sorted(get_zones(stack).values()) == ['az1', 'az2']
    stack.update(build_version(4))
    locations = stack.get_locations()
    assert first.items() <= locations.items()
    assert len(set(stack.get_hosts().values())) == cloud.count_boots() == 4
    (nova_group,) = list_nova_groups(cloud)
    assert nova_group['policy'] == 'anti-affinity'
    assert set(nova_group['members']) == {
        location.id for location in locations.values()
    }
    response = cloud.admin.session.get(
        f'{cloud.sandbox.get_url("nova")}/servers/{locations["web/3"].id}',
        headers={'OpenStack-API-Version': 'compute 2.100'},
    ).json()['server']
    assert response['scheduler_hints'].keys() == {'group'}
    assert response['pinned_availability_zone'] == locations['web/3'].zone

    placements = stack.get_attributes('g')['placements']
    assert {
        path: location['zone'] for path, location in placements.items()
    } == get_zones(stack)
    assert len({location['host'] for location in placements.values()}) == 4
    stack.delete()
    assert not list_nova_groups(cloud)
    assert not cleanup.list_server_ids(cloud.admin)
    database.assert_empty()


def test_traffic_affinity_and_volumes_share_one_zone(cloud):
    cloud.configure_hosts([{}, SMALL | AZ2, SMALL | AZ2])
    stack = cloud.create_stack(
        build_template(
            g=build_group(),
            together=build_policy('g', 'affinity'),
            **build_servers(2),
            db=build_server(availability_zone='az2'),
            link=build_group('db', 's0'),
            talk=build_policy('link', 'traffic', bandwidth=100, soft=True),
            data=build_volume(),
            attached=hot.build_attachment('s1', 'data'),
        )
    )
    zones = get_zones(stack)
    assert {zones[path] for path in ('data', 'db', 's0', 's1')} == {'az2'}
    assert stack.get_hosts()['s0'] == stack.get_hosts()['s1']
    assert stack.get_attributes('together')['satisfied']


def test_zone_without_free_host_is_replanned(cloud):
    cloud.configure_hosts([{}, AZ2, AZ2, AZ2])
    stack = cloud.create_stack(hot.build_group_template(4))
    assert len(set(stack.get_hosts().values())) == 4


def test_soft_policy_and_host_limit_are_checked_by_host_id(cloud):
    cloud.configure_hosts([{}, SMALL])
    stack = cloud.create_stack(
        build_template(
            g=build_group(),
            capped=build_policy('g', 'anti-affinity', max_per_domain=2),
            **build_servers(3),
            w=build_group(),
            soft=build_policy('w', 'anti-affinity', soft=True),
            **build_servers(3, 'w', 'w'),
        )
    )
    hosts = stack.get_hosts()
    assert count_occurrences(hosts[f's{index}'] for index in range(3)) == [
        2,
        1,
    ]
    counts = count_occurrences(hosts[f'w{index}'] for index in range(3))
    assert stack.get_attributes('soft')['shortfall'] == sum(
        count * (count - 1) // 2 for count in counts
    )
    assert {
        group['policy']: group['rules'] for group in list_nova_groups(cloud)
    } == {
        'anti-affinity': {'max_server_per_host': 2},
        'soft-anti-affinity': {},
    }


def test_stack_check_detects_violating_move(cloud):
    cloud.configure_hosts([{}, AZ2])
    stack = cloud.create_stack(hot.build_group_template(2, level='zone'))
    stack.check()
    moved, other = stack.get_locations().values()
    cloud.migrate_server(moved.id, host=other.host, force=True)
    stack.check(expect=FAILED)
    assert 'anti-affinity' in stack.reason
    assert not stack.get_attributes('p')['satisfied']
    placements = stack.get_attributes('g')['placements']
    assert placements['s0'] == placements['s1']


def test_update_renames_policy_but_cannot_add_live_server(cloud):
    cloud.configure_hosts([{}, {}])
    members = {
        'g': build_group(),
        's0': build_server('g'),
        's1': build_server(),
    }
    stack = cloud.create_stack(
        build_template(p=build_policy('g', 'anti-affinity'), **members)
    )
    before = stack.get_locations(), list_nova_groups(cloud)
    renamed = build_template(q=build_policy('g', 'anti-affinity'), **members)
    stack.update(renamed)
    renamed['resources']['s1'] = build_server('g')
    reason = stack.assert_update_rejected(renamed)
    assert 'Policy q' in reason
    assert 'Replace s1 ' in reason
    assert (stack.get_locations(), list_nova_groups(cloud)) == before

    stack.heat.resources.mark_unhealthy(stack.id, 's1', True, 'to regroup')
    stack.update(renamed)
    (nova_group,) = list_nova_groups(cloud)
    assert set(nova_group['members']) == {
        location.id for location in stack.get_locations().values()
    }
    assert len(set(stack.get_hosts().values())) == 2


def test_unenforceable_policy_is_rejected_before_boot(cloud, database):
    cloud.configure_hosts([{'rack': 'r1'}, AZ2])
    hinted = hot.build_group_template(
        1,
        server_properties={'scheduler_hints': {'group': get_resource('own')}},
    )
    hinted['resources']['own'] = hot.build_resource('OS::Nova::ServerGroup')
    cases = {
        'cannot see the level rack': hot.build_group_template(1, level='rack'),
        's0 is also under Nova server group own': hinted,
        'quota is 10': hot.build_group_template(11),
        'max_per_domain: 2': hot.build_group_template(3, level='zone'),
    }
    for expected_text, template in cases.items():
        stack = cloud.create_stack(template, expect=FAILED)
        assert expected_text in stack.reason
        stack.delete()
    assert cloud.count_boots() == 0
    assert not list_nova_groups(cloud)
    database.assert_empty()


def test_groups_cannot_span_stacks(cloud):
    template = build_template(
        outputs={'id': get_resource('g')},
        g=hot.build_resource('OS::Nova::ServerGroup'),
    )
    owner = cloud.create_stack(template)
    server = cloud.boot_server(hints={'group': owner.get_outputs()['id']})
    assert server.id in owner.assert_update_rejected(
        template, environment=hot.SERVER_GROUP_ALIAS
    )
    shared = cloud.create_stack(template, environment=hot.SERVER_GROUP_ALIAS)
    member = build_server([shared.get_outputs()['id']])
    cloud.create_stack(build_template(s=member), expect=FAILED)
    assert cloud.count_boots() == 1


def test_lease_is_rejected(cloud):
    stack = cloud.create_stack(
        hot.build_group_template(1, 'lease', wait=60), expect=FAILED
    )
    assert 'does not support leases' in stack.reason
    assert cloud.count_boots() == 0
