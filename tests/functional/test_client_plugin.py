"""``openstack stack placement show``, as a plain member."""

import json
from xml.etree import ElementTree

import pytest

from tests.fixtures import hot
from tests.fixtures.hot import build_policy, build_resource, build_template
from tests.fixtures.stack_fixture import FAILED


def run_placement_show(cloud, stack, *options, **run_options):
    command = 'openstack', 'stack', 'placement', 'show', stack
    result = cloud.run_cli(*command, *options, **run_options)
    cloud.assert_no_secret(result.stdout, result.stderr)
    return result


def test_placement_show_prints_aliases_in_each_format(cloud):
    cloud.configure_hosts([{'rack': 'r1'}, {'rack': 'r1'}, {'rack': 'r2'}])
    inner = hot.build_group_template(3)
    inner['resources']['soft'] = build_policy(
        'g', 'anti-affinity', level='rack', soft=True
    )
    stack = cloud.create_stack(
        build_template(app=build_resource('inner.yaml')),
        files={'inner.yaml': inner},
    )
    locations = stack.get_locations()
    nested = stack.get_resources()['app'].physical_resource_id

    data = json.loads(
        run_placement_show(cloud, stack.name, '-f', 'json').stdout
    )

    (zone,) = data['domains']
    assert zone['name'] == 'az1'
    assert {
        frozenset(
            member for host in rack['domains'] for member in host['members']
        )
        for rack in zone['domains']
    } == {
        frozenset(path for path in locations if locations[path].rack == rack)
        for rack in ('r1', 'r2')
    }
    states = {entry['path']: entry['state'] for entry in data['policies']}
    assert states == {'app/p': 'kept', 'app/soft': 'short'}
    racks = [entry for entry in data['losses'] if entry['level'] == 'rack']
    assert sorted(entry['groups']['app/g'] for entry in racks) == [
        [1, 3],
        [2, 3],
    ]

    pair = [
        location for location in locations.values() if location.rack == 'r1'
    ]
    cloud.migrate_server(pair[0].id, host=pair[1].host, force=True)
    table = run_placement_show(cloud, nested).stdout
    assert 'violated: app/p' in table
    assert 'zone az1: 3 of 3 in app/g' in table
    svg = ElementTree.fromstring(
        run_placement_show(cloud, stack.id, '-fsvg').stdout
    )
    assert '3 servers on 2 hosts' in ''.join(svg.itertext())


def test_placement_show_without_placement_names_cause(cloud):
    cloud.configure_hosts([{}])
    rejected = cloud.create_stack(hot.build_group_template(2), expect=FAILED)
    plain = cloud.create_stack(
        build_template(nothing=build_resource('OS::Heat::None'))
    )
    for stack, user, cause in (
        (rejected, 'demo', 'CREATE_FAILED'),
        (plain, 'demo', 'no placement group'),
        (rejected, hot.OTHER_USER, 'not found'),
    ):
        result = run_placement_show(cloud, stack.id, user=user, check=False)
        assert result.returncode == 1
        assert cause in result.stderr


@pytest.mark.service_conf(heat='[heat_sched]\nhidden_levels = rack,host\n')
def test_placement_show_omits_hidden_levels(cloud):
    cloud.configure_hosts([{'rack': 'r1'}, {'rack': 'r2'}])
    stack = cloud.create_stack(
        build_template(g=hot.build_group(), **hot.build_servers(2))
    )
    assert len(set(stack.get_hosts().values())) == 2

    layout = stack.get_attributes('g')['layout']

    assert layout['levels'] == ['zone']
    (zone,) = layout['domains']
    assert [entry['members'] for entry in zone['domains']] == [['s0', 's1']]
    assert 'rack' not in repr(layout)
    assert 'host-' not in repr(layout)
    assert '2 servers' in run_placement_show(cloud, stack.id, '-fsvg').stdout
