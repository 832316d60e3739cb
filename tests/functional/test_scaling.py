"""An AutoScalingGroup keeps its policies, and loses no member to them."""

import pytest

from tests.fixtures import hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_resource,
    build_server,
    build_template,
    count_occurrences,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.updates

ZONES = [{'zone': zone} for zone in ('az1', 'az2', 'az3')]


def build_units(policy_type='anti-affinity', **size):
    """Return the fields of a group of units: two servers and a volume."""
    unit = build_template(
        pair=build_group('a', 'b'),
        apart=build_policy('pair', policy_type),
        a=build_server(),
        b=build_server(),
        data=hot.build_volume(),
        attachment=hot.build_attachment('a', 'data'),
    )
    root = build_template(
        asg=hot.build_scaling_group({'type': 'unit.yaml'}, **size),
        **hot.build_scaling_policies('asg'),
    )
    return {'template': root, 'files': {'unit.yaml': unit}}


def build_servers(policy, flavor='c1', **size):
    """Return a group of plain servers under the policy ``policy``."""
    return build_template(
        g=build_group('asg'),
        p=policy,
        asg=hot.build_scaling_group(build_server(flavor=flavor), **size),
        **hot.build_scaling_policies('asg'),
    )


def count_by_zone(stack):
    return count_occurrences(
        location.zone for location in stack.get_locations().values()
    )


def test_scale_out_on_full_cloud_is_rejected(cloud):
    cloud.configure_hosts([{'vcpus': 3}] * 2)
    stack = cloud.create_stack(**build_units(desired_capacity=3))
    before = stack.get_locations()
    for _ in range(2):
        reason = stack.signal_resource('grow')
        assert 'Scaling to size 4 is rejected' in reason
        cloud.assert_no_secret(reason)
    assert stack.get_locations() == before
    assert {r.resource_status for r in stack.get_resources().values()} == {
        'CREATE_COMPLETE'
    }
    assert cloud.count_boots() == 6


def test_rejected_edit_and_violation_keep_every_unit(cloud, database):
    cloud.configure_hosts([{}] * 2)
    stack = cloud.create_stack(**build_units(min_size=0))
    stack.signal_resource('grow')
    stack.signal_resource('grow')
    before = stack.get_locations()
    assert len(before) == 6

    stack.assert_update_rejected(**build_units('affinity', min_size=0))
    assert stack.update(**build_units(min_size=0)).get_locations() == before

    first, peer = list(before.values())[:2]
    cloud.migrate_server(first.id, host=peer.host, force=True)
    assert 'anti-affinity' in stack.check(expect=FAILED).reason
    cloud.migrate_server(first.id, host=first.host)
    assert stack.update().get_locations() == before

    stack.signal_resource('shrink')
    stack.signal_resource('shrink')
    assert not stack.get_locations()
    database.assert_empty()


def test_failed_resize_and_its_revert_keep_every_server(cloud):
    cloud.configure_hosts([{'vcpus': 4}] * 3)
    policy = build_policy('g', 'anti-affinity')
    stack = cloud.create_stack(build_servers(policy))
    stack.signal_resource('grow')
    stack.signal_resource('grow')
    before = stack.get_locations()
    stack.assert_update_rejected(build_servers(policy, 'c8'))

    # Hosts shrink after admission, so Nova rejects the first resize.
    paused = hot.build_hook_environment('asg', hook='pre-update')
    stack.update(build_servers(policy, 'c2'), environment=paused, wait=False)
    hot.wait_for_hooks(stack, 'asg')
    cloud.configure_hosts([{'vcpus': 1}] * 3)
    hot.clear_hooks(stack, 'asg', hook='pre-update')
    stack.wait_for_action('UPDATE_FAILED')
    assert stack.update(build_servers(policy)).get_locations() == before


def test_late_rejection_fails_only_the_new_unit(cloud):
    # Admission cannot see another project's server, but Nova can.
    cloud.configure_hosts([{}] * 2)
    blocker = cloud.boot_server(user='admin')
    cloud.run_server_action(blocker.id, 'shelve')
    fields = build_units(min_size=2)
    member = fields['files']['unit.yaml']['resources']['b']['properties']
    member['scheduler_hints'] = {'different_host': [blocker.id]}
    fields['files']['unit.yaml']['resources']['a']['properties'] |= member
    stack = cloud.create_stack(**fields)
    before = stack.get_locations()

    cloud.run_server_action(blocker.id, 'unshelve')
    for _ in range(2):
        assert 'Scaling to size 3 failed' in stack.signal_resource('grow')
    assert stack.get_locations().items() >= before.items()
    resources = stack.get_resources()
    for path in before:
        unit = path.rpartition('/')[0]
        for name in (path, f'{unit}/pair', f'{unit}/apart'):
            assert not resources[name].resource_status.endswith(FAILED)
    assert stack.update(**fields).get_locations() == before


@pytest.mark.parametrize(
    ('policy', 'hosts'),
    [
        (build_policy('g', 'spread', level='zone'), ZONES),
        (
            build_policy('g', 'survive', level='rack', keep=2),
            [zone | {'rack': zone['zone']} for zone in ZONES],
        ),
    ],
    ids=['spread', 'survive'],
)
@pytest.mark.heat_compatibility
def test_policy_holds_after_every_signal(cloud, policy, hosts):
    cloud.configure_hosts(hosts)
    stack = cloud.create_stack(build_servers(policy, desired_capacity=3))
    for signal in ('grow', 'shrink') * 2:
        stack.signal_resource(signal)
        expected = [2, 1, 1] if signal == 'grow' else [1, 1, 1]
        assert count_by_zone(stack) == expected
    before = stack.get_locations()
    assert stack.update().get_locations() == before
    if policy['properties']['type'] == 'survive':
        assert 'No choice of 1 member of asg' in stack.signal_resource(
            'shrink'
        )
        reason = stack.assert_update_rejected(
            build_servers(policy, desired_capacity=2)
        )
        assert 'No choice' in reason
        assert stack.get_locations() == before


def test_update_removes_and_replaces_within_the_policy(cloud):
    cloud.configure_hosts(ZONES)

    def build_version(size, version):
        template = build_servers(
            build_policy('g', 'spread', level='zone'),
            desired_capacity=size,
            rolling_updates={'min_in_service': 3},
        )
        member = template['resources']['asg']['properties']['resource']
        member['properties']['user_data'] = version
        return template

    stack = cloud.create_stack(build_version(6, '1'))
    before = stack.get_locations()
    remaining = stack.update(build_version(3, '1')).get_locations()
    assert remaining.items() <= before.items()
    assert count_by_zone(stack) == [1, 1, 1]
    replaced = stack.update(build_version(3, '2')).get_ids()
    assert not set(replaced.values()) & {
        location.id for location in remaining.values()
    }
    assert count_by_zone(stack) == [1, 1, 1]


def test_unhealthy_member_is_removed_first(cloud):
    cloud.configure_hosts([{}])
    policy = build_policy('g', 'affinity')
    stack = cloud.create_stack(build_servers(policy, desired_capacity=3))
    *healthy, unhealthy = stack.get_locations()
    stack.mark_unhealthy(unhealthy)
    stack.update(build_servers(policy, desired_capacity=2))
    assert list(stack.get_locations()) == healthy


def test_every_smaller_count_of_a_resource_group_is_balanced(cloud):
    cloud.configure_hosts([*ZONES, {'zone': 'az1'}])

    def build_version(count):
        return build_template(
            g=build_group(),
            p=build_policy('g', 'spread', level='zone'),
            web=hot.build_heat_resource_group(count, build_server('g')),
        )

    stack = cloud.create_stack(build_version(7))
    zones = [stack.get_locations()[f'web/{index}'].zone for index in range(7)]
    assert len(set(zones[:3])) == len(set(zones[3:6])) == 3
    assert count_by_zone(stack.update(build_version(4))) == [2, 1, 1]


def test_rolling_update_keeps_an_index_that_failed_its_check(cloud):
    cloud.configure_hosts([{}] * 2)

    def build_fields(count, metadata):
        fields = build_units()
        web = hot.build_heat_resource_group(
            count, {'type': 'unit.yaml', 'metadata': metadata}
        )
        web['update_policy'] = {'rolling_update': {'max_batch_size': 1}}
        return fields | {'template': build_template(web=web)}

    stack = cloud.create_stack(**build_fields(2, {}))
    before = stack.get_locations()
    moved, peer = before['web/0/a'], before['web/0/b']
    cloud.migrate_server(moved.id, host=peer.host, force=True)
    stack.check(expect=FAILED)
    after = stack.update(**build_fields(1, {'version': 2})).get_ids()
    assert after == {
        path: before[path].id for path in before if path.startswith('web/0')
    }


def test_group_without_scheduler_types_drops_failed_members(cloud):
    """This is the behaviour of stock Heat."""

    def build_version(fail):
        member = build_resource('OS::Heat::TestResource', fail=fail)
        return build_template(
            asg=hot.build_scaling_group(member),
            **hot.build_scaling_policies('asg'),
        )

    stack = cloud.create_stack(build_version(False))
    stack.signal_resource('grow')
    stack.update(build_version(True), expect=FAILED)
    stack.update(build_version(False))
    assert sum(path.startswith('asg/') for path in stack.get_resources()) == 1
