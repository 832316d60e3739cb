"""A create satisfies its policies, or is rejected before any server boots.

Where it matters, the hosts are sized so that Nova's weighers, which prefer
the emptiest host, would violate the policy.
"""

import pytest

from heat_sched_plugins.stacks.heat_db import TRACKED_KEY
from tests.fixtures import hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_server,
    build_servers,
    build_template,
    count_occurrences,
    get_attr,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.smoke

RACKS = [{'rack': f'r{index // 2}'} for index in range(6)]


def assert_create_rejected(cloud, template, **options):
    """Assert that a create fails with no boot or leak; return the reason."""
    stack = cloud.create_stack(template, expect=FAILED, **options)
    assert cloud.count_boots() == 0
    cloud.assert_no_secret(stack.reason, stack.list_events())
    return stack.reason


def test_create_tight_fit_boots_each_server_once(cloud):
    cloud.configure_hosts([{'vcpus': 16}] * 3)
    sizes = (12, 10, 8, 6, 4, 4)
    members = {
        f's{index}': build_server('g', f'c{vcpus}')
        for index, vcpus in enumerate(sizes)
    }
    stack = cloud.create_stack(build_template(g=build_group(), **members))
    assert len(set(stack.get_hosts().values())) == 3
    assert cloud.count_boots() == 6


def test_affinity_selects_only_host_with_capacity(cloud):
    *_, large = cloud.configure_hosts(
        [{'vcpus': 16}] * 3 + [{'vcpus': 32, 'ram': 8192, 'disk': 50}]
    )
    stack = cloud.create_stack(
        hot.build_group_template(6, 'affinity', {'flavor': 'c4'})
    )
    assert list(stack.get_hosts().values()) == [large] * 6


@pytest.mark.heat_compatibility
def test_anti_affinity_with_too_few_hosts_is_rejected(cloud):
    cloud.configure_hosts([{}] * 4)
    template = build_template(
        g=build_group(),
        keep_apart=build_policy('g', 'anti-affinity'),
        non_member=build_server(),
        **build_servers(5),
    )
    reason = assert_create_rejected(cloud, template)
    for part in ('keep_apart', 'host', '5', '4'):
        assert part in reason


def test_anti_affinity_members_boot_concurrently(cloud):
    cloud.configure_hosts([{}] * 12)
    stack = cloud.create_stack(hot.build_group_template(12))
    assert len(set(stack.get_hosts().values())) == cloud.count_boots() == 12
    statuses = [
        event.resource_status
        for event in stack.list_events()
        if event.resource_name.startswith('s')
    ]
    assert statuses[:2] == ['CREATE_IN_PROGRESS'] * 2


@pytest.mark.heat_compatibility
def test_soft_anti_affinity_balances_and_reports_shortfall(cloud):
    cloud.configure_hosts([{'vcpus': 8, 'ram': 8192, 'disk': 20}] * 3 + [{}])
    stack = cloud.create_stack(
        build_template(
            masters=build_group('m?'),
            workers=build_group('w?'),
            hard=build_policy('masters', 'anti-affinity'),
            soft=build_policy('workers', 'anti-affinity', soft=True),
            **build_servers(3, None, 'm'),
            **build_servers(10, None, 'w'),
        )
    )
    hosts = stack.get_hosts()
    assert count_occurrences(hosts[f'm{index}'] for index in range(3)) == [
        1,
        1,
        1,
    ]
    assert count_occurrences(hosts[f'w{index}'] for index in range(10)) == [
        3,
        3,
        2,
        2,
    ]
    no_lease = {'expires_at': None, 'state': None}
    assert stack.get_attributes('soft') == no_lease | {
        'satisfied': False,
        'shortfall': 8,
    }
    assert stack.get_attributes('hard') == no_lease | {
        'satisfied': True,
        'shortfall': 0,
    }


@pytest.mark.heat_compatibility
def test_max_per_domain_rejects_one_more_member(cloud):
    cloud.configure_hosts([{'ram': 8192, 'disk': 20}, {}])
    stack = cloud.create_stack(hot.build_group_template(6, max_per_domain=3))
    before = stack.get_locations()
    assert count_occurrences(stack.get_hosts().values()) == [3, 3]
    reason = stack.assert_update_rejected(
        hot.build_group_template(7, max_per_domain=3)
    )
    assert 'max_per_domain' in reason
    assert stack.get_locations() == before
    assert cloud.count_boots() == 6


def test_rack_level_comes_from_aggregate_metadata(cloud):
    small = {'ram': 8192, 'disk': 20}
    cloud.configure_hosts(RACKS[:2] + [host | small for host in RACKS[2:]])
    assert 'rack' in assert_create_rejected(
        cloud, hot.build_group_template(4, level='rack')
    )
    stack = cloud.create_stack(hot.build_group_template(3, level='rack'))
    assert {location.rack for location in stack.get_locations().values()} == {
        'r0',
        'r1',
        'r2',
    }

    attributes = stack.get_attributes('g')
    cloud.assert_no_secret(attributes, stack.list_events())
    assert attributes['members'] == ['s0', 's1', 's2']
    assert (
        len(
            {
                location['rack']
                for location in attributes['placements'].values()
            }
        )
        == 3
    )
    assert {
        location['zone'] for location in attributes['placements'].values()
    } == {'az1'}


def test_aliases_are_stable_per_project(cloud):
    cloud.configure_hosts([{'rack': 'r1'}])
    first, second, other_project = (
        cloud.create_stack(
            hot.build_group_template(1), user=user
        ).get_attributes('g')['placements']
        for user in ('demo', 'demo', hot.OTHER_USER)
    )
    assert first == second
    assert first['s0']['host'] != other_project['s0']['host']
    assert first['s0']['rack'] != other_project['s0']['rack']


@pytest.mark.heat_compatibility
def test_dependent_members_share_one_plan(cloud, database):
    # Planned alone, db would take the only host that fits web.
    large, small = cloud.configure_hosts(
        [{'vcpus': 8}, {'vcpus': 4, 'ram': 4096}]
    )
    network = [{'network': 'private'}]
    stack = cloud.create_stack(
        build_template(
            g=build_group(),
            p=build_policy('g', 'anti-affinity'),
            db=build_server('g', 'c2', networks=network),
            web=build_server(
                'g', 'c8', user_data=get_attr('db', 'first_address')
            ),
        )
    )
    assert stack.get_hosts() == {'db': small, 'web': large}
    assert database.count_plans(stack) == 1


@pytest.mark.parametrize('client', ['openstack', 'heat'])
@pytest.mark.heat_compatibility
def test_nested_partitions_share_one_plan(cloud, database, client):
    cloud.configure_hosts(RACKS)
    path = hot.TEMPLATES / 'partitions.yaml'
    if client == 'heat':
        cloud.run_cli('heat', 'stack-create', '-f', path, 'parts')
    else:
        cloud.run_cli('openstack', 'stack', 'create', '-t', path, 'parts')
    stack = cloud.get_stack('parts')
    stack.wait_for_action('CREATE_COMPLETE')
    locations = stack.get_locations()
    racks = [
        {
            locations[f'partition/{partition}/node/{index}'].rack
            for index in range(2)
        }
        for partition in range(3)
    ]
    assert sorted(map(sorted, racks)) == [['r0'], ['r1'], ['r2']]
    assert len(set(stack.get_hosts().values())) == 6
    assert stack.get_outputs()['placements'].keys() == locations.keys()
    assert database.count_plans(stack) == 1


def test_plan_skips_unavailable_hosts_and_keeps_requested_zone(cloud):
    *_, expected_host = cloud.configure_hosts(
        [
            {'zone': 'az1'},
            {'zone': 'az2', 'unavailable_reason': 'disabled'},
            {'zone': 'az2', 'unavailable_reason': 'down'},
            {'zone': 'az2', 'ram': 2048},
        ]
    )
    template = build_template(
        g=build_group(), s=build_server('g', availability_zone='az2')
    )
    assert cloud.create_stack(template).get_hosts() == {'s': expected_host}
    assert cloud.count_boots() == 1


@pytest.mark.heat_compatibility
def test_host_rejected_by_nova_is_replanned(cloud):
    # The plan cannot see another project's server, but Nova can.
    first, second = cloud.configure_hosts(
        [{}, {'vcpus': 4, 'ram': 2048, 'disk': 10}]
    )
    other_server = cloud.boot_server(user='admin', host=first)
    hints = {'different_host': [other_server.id]}
    template = build_template(
        g=build_group(), s=build_server('g', scheduler_hints=hints)
    )
    stack = cloud.create_stack(template)
    assert stack.get_hosts() == {'s': second}
    assert cloud.count_boots() == 3
    cloud.assert_no_secret(stack.list_events())


@pytest.mark.heat_compatibility
def test_delete_after_failed_create_leaves_no_rows(cloud, database):
    cloud.configure_hosts([{}] * 2)
    failing_template = build_template(
        g=build_group(),
        gate=hot.build_resource('OS::Heat::TestResource', fail=True)
        | {'depends_on': 'first'},
        first=build_server('g'),
        second=build_server('g') | {'depends_on': 'gate'},
    )
    stacks = [
        cloud.create_stack(hot.build_group_template(2)),
        cloud.create_stack(hot.build_group_template(3), expect=FAILED),
        cloud.create_stack(failing_template, expect=FAILED),
    ]
    assert database.get_placeholder_usage()
    for stack in stacks:
        stack.delete()
    database.assert_empty()


@pytest.mark.heat_compatibility
def test_stack_without_scheduler_types_stores_nothing(cloud, database):
    stack = cloud.create_stack(
        build_template(s=build_server(), v=hot.build_volume())
    )
    database.assert_empty()
    assert not any(
        TRACKED_KEY in resource['resource_data']
        for resource in stack.heat.stacks.export(stack.id)[
            'resources'
        ].values()
    )
