"""The property ``location_metadata``, verified against Nova's records."""

import json

import pytest

from tests.fixtures import hot
from tests.fixtures.hot import build_resource, build_server, build_template
from tests.fixtures.location_metadata import (
    assert_location_metadata,
    get_expected_metadata,
    get_metadata,
)

pytestmark = pytest.mark.clusters


def build_group(*members, is_enabled=True):
    return build_resource(
        'OS::Scheduler::ResourceGroup',
        members=list(members),
        location_metadata=is_enabled,
    )


def run_reconcile(cloud):
    config_file = cloud.sandbox.get_config_file('heat')
    cloud.run_cli('heat-sched', 'reconcile', '--config-file', config_file)


def list_event_ids(stack, resource_name):
    events = stack.heat.events.list(stack.id, resource_name)
    return {event.id for event in events}


def test_metadata_follows_moves_and_membership(cloud):
    *_, spare_host = cloud.configure_hosts(
        [
            {'rack': 'r1', 'power': 'p1'},
            {'rack': 'r2', 'unavailable_reason': 'disabled'},
        ]
    )
    own = {'a': {'role': 'db', 'placement:note': 'own'}}

    def build_version(*members, is_enabled=True):
        return build_template(
            g=build_group(*members, is_enabled=is_enabled),
            a=build_server(metadata=own['a']),
            b=build_server(),
            c=build_server(),
        )

    stack = cloud.create_stack(build_version('a'))
    ids = stack.get_ids()
    initial = assert_location_metadata(cloud, stack, 'g', own)
    assert len(initial['a']) == len(own['a']) + 4

    # The new host has no power domain. The lock does not stop the refresh.
    cloud.enable_host(spare_host)
    cloud.migrate_server(ids['a'], host=spare_host)
    cloud.run_server_action(ids['a'], 'lock')
    cloud.run_server_action(ids['c'], 'shelve')
    run_reconcile(cloud)
    moved = assert_location_metadata(cloud, stack, 'g', own)
    assert moved['a']['placement:rack'] != initial['a']['placement:rack']
    assert 'placement:power' not in moved['a']
    cloud.run_server_action(ids['a'], 'unlock')
    cloud.run_server_action(ids['c'], 'unshelve')

    event_ids = list_event_ids(stack, 'a')
    stack.update(build_version('a', 'b'), converge=True)
    assert list_event_ids(stack, 'a') == event_ids
    assert assert_location_metadata(cloud, stack, 'g', own)['b']
    stack.check()

    own['a'] = {'role': 'web'}
    stack.update(build_version('a', 'c'))
    assert not assert_location_metadata(cloud, stack, 'g', own)['b']

    # Nova cannot change the metadata of a shelved server.
    cloud.run_server_action(ids['c'], 'shelve')
    stack.update(build_version('a', 'c', is_enabled=False))
    assert get_metadata(cloud, ids['a']) == own['a']
    cloud.run_server_action(ids['c'], 'unshelve')
    run_reconcile(cloud)
    assert_location_metadata(cloud, stack, None, own)
    assert stack.get_ids() == ids


def test_rebuild_keeps_metadata_and_leaving_removes_it(cloud):
    cloud.configure_hosts([{'traits': ['HW_CPU_X86_AVX2']}])
    cloud.set_quota(metadata_items=5)
    own = {'a': {'role': 'db'}}

    def build_version(metadata=own['a'], image='cirros'):
        return build_template(
            g=build_group('*'),
            a=build_server(metadata=metadata, image=image),
            b=build_server() | {'deletion_policy': 'Retain'},
        )

    stack = cloud.create_stack(build_version())
    ids = stack.get_ids()
    message = stack.assert_update_rejected(
        build_version({'role': 'db', 'tier': '1'})
    )
    assert 'a: ' in message and 'metadata_items' in message
    message = stack.assert_update_rejected(
        build_version({'placement:zone': 'z'})
    )
    assert 'a: ' in message and 'placement:zone' in message

    template = build_version(image='avx2')
    del template['resources']['b']
    stack.update(template)
    assert assert_location_metadata(cloud, stack, 'g', own)['a'] != own['a']
    assert get_metadata(cloud, ids['b']) == {}

    del template['resources']['g']
    stack.update(template)
    assert get_metadata(cloud, ids['a']) == own['a']


def test_servers_of_child_and_joining_stacks_have_metadata(cloud):
    _, spare_host = cloud.configure_hosts(
        [{'rack': 'r1'}, {'rack': 'r2', 'unavailable_reason': 'disabled'}]
    )
    child_template = json.dumps(build_template(s=build_server()))
    template = build_template(
        g=build_group('child'),
        child=build_resource('OS::Heat::Stack', template=child_template),
    )
    template['resources']['g']['properties']['shared'] = True
    owner = cloud.create_stack(template)
    resources = owner.get_resources()
    child = cloud.get_stack(resources['child'].physical_resource_id)
    joiner = cloud.create_stack(
        build_template(
            s=build_server([resources['g'].physical_resource_id]),
        )
    )
    server_ids = [child.get_ids()['s'], joiner.get_ids()['s']]

    def assert_servers_match_placements():
        expected = get_expected_metadata(owner, 'g')['child/s']
        assert [get_metadata(cloud, i) for i in server_ids] == [expected] * 2
        return expected

    initial = assert_servers_match_placements()
    cloud.enable_host(spare_host)
    for server_id in server_ids:
        cloud.migrate_server(server_id, host=spare_host)
    run_reconcile(cloud)
    assert assert_servers_match_placements() != initial


@pytest.mark.service_conf(
    heat='[heat_sched]\nbackend = zones\nauth_section = no_such_section\n'
)
def test_zones_backend_sets_zone_and_host(cloud):
    cloud.configure_hosts([{}, {}])
    stack = cloud.create_stack(
        build_template(
            g=build_group('pool'), pool=hot.build_scaling_group(build_server())
        )
    )
    (initial,) = assert_location_metadata(cloud, stack, 'g').values()
    assert initial.keys() == {'placement:zone', 'placement:host'}

    cloud.migrate_server(*stack.get_ids().values())
    stack.update()
    (moved,) = assert_location_metadata(cloud, stack, 'g').values()
    assert moved != initial
