"""An update plans around existing members, and moves or replaces none."""

import pytest

from tests.fixtures import hot, polling
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_resource,
    build_server,
    build_servers,
    build_template,
    count_occurrences,
    get_resource,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.updates

SMALL = {'vcpus': 8, 'ram': 4096, 'disk': 10}
ZONES = [{'zone': 'az1'}, {'zone': 'az2'} | SMALL, {'zone': 'az3'} | SMALL]


def count_by_zone(stack):
    return count_occurrences(
        location.zone for location in stack.get_locations().values()
    )


def build_replaceable(count, version):
    return hot.build_group_template(
        count, server_properties={'user_data': version}
    )


def test_added_members_keep_existing_members(cloud):
    cloud.configure_hosts([{}, SMALL, SMALL])
    stack = cloud.create_stack(hot.build_group_template(1))
    before = stack.get_locations()
    stack.update(hot.build_group_template(3))
    assert stack.get_locations().items() >= before.items()
    assert len(set(stack.get_hosts().values())) == 3


def test_group_and_policy_edits_replace_no_server(cloud, database):
    cloud.configure_hosts([{}, {}])
    stack = cloud.create_stack(hot.build_group_template(2))
    before = stack.get_locations()
    non_members = build_servers(2, None)
    hinted = build_servers(
        2, None, scheduler_hints={'group': get_resource('h')}
    )
    for template in (
        hot.build_group_template(2, 'spread', max_skew=2),
        build_template(
            h=build_group('*'),
            q=build_policy('h', 'anti-affinity'),
            **non_members,
        ),
        build_template(
            h=build_group(), q=build_policy('h', 'anti-affinity'), **hinted
        ),
    ):
        stack.update(template)
        assert stack.get_locations() == before
    for name in 'hq':
        stack.mark_unhealthy(name)
    stack.update()
    assert stack.get_attributes('h')['members'] == ['s0', 's1']
    stack.update(build_template(**non_members))
    assert stack.get_locations() == before
    database.assert_empty()


def test_policy_violated_by_existing_servers_is_rejected(cloud):
    cloud.configure_hosts([{}, {}])
    stack = cloud.create_stack(hot.build_group_template(2, 'affinity'))
    before = stack.get_locations()
    template = build_template(
        g=build_group(),
        apart=build_policy('g', 'anti-affinity'),
        **build_servers(2),
    )
    reason = stack.assert_update_rejected(template)
    assert 'apart' in reason
    cloud.assert_no_secret(reason)
    stack.update(hot.build_group_template(2, 'affinity'))
    assert stack.get_locations() == before


def test_update_completes_rejected_create(cloud):
    cloud.configure_hosts([{}, {}])
    stack = cloud.create_stack(hot.build_group_template(3), expect=FAILED)
    stack.update(hot.build_group_template(2))
    assert len(set(stack.get_hosts().values())) == cloud.count_boots() == 2


def test_replacements_reuse_previous_hosts(cloud):
    cloud.configure_hosts([{}, SMALL, SMALL])
    stack = cloud.create_stack(build_replaceable(3, 'old'))
    before = stack.get_locations()
    stack.update(build_replaceable(3, 'new'))
    for path, location in stack.get_locations().items():
        assert location.id != before[path].id
        assert location.host == before[path].host


def test_replacement_without_capacity_keeps_old_server(cloud):
    cloud.configure_hosts([{'vcpus': 1}] * 3)
    stack = cloud.create_stack(build_replaceable(3, 'old'))
    before = stack.get_locations()
    template = build_replaceable(3, 'old')
    template['resources']['s1']['properties']['user_data'] = 'new'
    assert 'VCPU' in stack.assert_update_rejected(template)
    assert all(cloud.get_location(old.id) == old for old in before.values())
    assert cloud.count_boots() == 3


def test_unhealthy_members_are_replaced_within_policy(cloud):
    cloud.configure_hosts([{}, SMALL])
    stack = cloud.create_stack(hot.build_group_template(2))
    before = stack.get_locations()
    stack.mark_unhealthy('s0')
    stack.mark_unhealthy('s1')
    stack.update()
    assert len(set(stack.get_hosts().values())) == 2
    assert not {location.id for location in before.values()} & {
        location.id for location in stack.get_locations().values()
    }


def test_update_rollback_restores_old_members(cloud, database):
    cloud.configure_hosts([{}, SMALL])

    def build_version(version):
        # Heat keeps the old servers until what depends on them is updated.
        final_resource = build_resource(
            'OS::Heat::TestResource', fail=version == 'new'
        )
        template = build_replaceable(2, version)
        template['resources']['last'] = final_resource | {
            'depends_on': ['s0', 's1']
        }
        return template

    stack = cloud.create_stack(build_version('old'))
    before = stack.get_locations()
    stack.update(
        build_version('new'),
        disable_rollback=False,
        expect='ROLLBACK_COMPLETE',
    )
    assert cloud.count_boots() == 4
    assert stack.get_locations() == before
    assert database.get_physical_ids() == {
        location.id for location in before.values()
    }
    assert stack.get_attributes('p')['satisfied']


def test_create_rollback_leaves_no_rows(cloud, database):
    cloud.configure_hosts([{}])
    cloud.create_stack(
        hot.build_group_template(2),
        disable_rollback=False,
        expect='ROLLBACK_COMPLETE',
    )
    database.assert_empty()


def test_cancelled_update_deletes_placeholders(cloud, database):
    cloud.configure_hosts([{}, {}])
    stack = cloud.create_stack(hot.build_group_template(1))
    before = stack.get_locations()
    environment = hot.build_hook_environment('s0', hook='pre-update')
    template = hot.build_group_template(2)
    template['resources']['s1']['depends_on'] = 's0'
    stack.update(template, environment=environment, wait=False)
    hot.wait_for_hooks(stack, 's0')
    assert database.get_placeholder_usage()
    stack.heat.actions.cancel_update(stack.id)
    polling.wait_until(
        lambda: stack.status == 'ROLLBACK_COMPLETE', 'the rollback'
    )
    assert stack.get_locations() == before
    assert not database.get_placeholder_usage()


def test_rolling_update_satisfies_policy(cloud):
    cloud.configure_hosts([{}, SMALL, SMALL])

    def build_version(version):
        web = hot.build_heat_resource_group(
            3, build_server('g', user_data=version)
        )
        web['update_policy'] = {'rolling_update': {'max_batch_size': 2}}
        return build_template(
            g=build_group(), p=build_policy('g', 'anti-affinity'), web=web
        )

    stack = cloud.create_stack(build_version('old'))
    stack.update(build_version('new'))
    assert len(set(stack.get_hosts().values())) == 3
    assert cloud.count_boots() == 6


def test_removal_policies_free_host_of_removed_member(cloud):
    cloud.configure_hosts([{}, SMALL])

    def build_version(*removed):
        policies = [{'resource_list': list(removed)}]
        web = hot.build_heat_resource_group(
            2, build_server('g'), removal_policies=policies
        )
        return build_template(
            g=build_group(), p=build_policy('g', 'anti-affinity'), web=web
        )

    stack = cloud.create_stack(build_version())
    before = stack.get_locations()
    stack.update(build_version(before['web/0'].id))
    after = stack.get_locations()
    assert after['web/1'] == before['web/1']
    assert after['web/2'].host == before['web/0'].host
    assert stack.update(build_version()).get_locations() == after


def test_resize_satisfies_policy_or_is_rejected(cloud):
    cloud.configure_hosts([{}, {'vcpus': 4}, {'vcpus': 4}])

    def build_version(flavor):
        members = {
            's0': build_server('g', 'c8'),
            's1': build_server('g', flavor),
        }
        return build_template(
            g=build_group(), p=build_policy('g', 'anti-affinity'), **members
        )

    stack = cloud.create_stack(build_version('c1'))
    server_id = stack.get_locations()['s1'].id
    resized = stack.update(build_version('c2')).get_locations()
    assert resized['s1'].id == server_id
    assert resized['s1'].host != resized['s0'].host
    assert 'resizes s1' in stack.assert_update_rejected(build_version('c8'))
    assert stack.get_locations() == resized


def test_scaling_signals_keep_spread_balanced(cloud):
    cloud.configure_hosts(
        [{'zone': 'az1'}] + [{'zone': z, 'ram': 16384} for z in ('az2', 'az3')]
    )
    stack = cloud.create_stack(**hot.load_example('autoscaling.yaml'))
    first = stack.get_locations()
    assert count_by_zone(stack) == [1, 1, 1]
    stack.signal_resource('grow')
    grown = stack.get_locations()
    assert count_by_zone(stack) == [3, 2, 2]
    assert grown.items() >= first.items()
    stack.signal_resource('shrink')
    assert len(stack.get_locations()) == 4
    assert stack.get_locations().items() <= grown.items()
    assert count_by_zone(stack) == [2, 1, 1]
    assert stack.get_attributes('over_zones')['satisfied']


def test_unbalanced_group_grows_towards_balance(cloud):
    cloud.configure_hosts(ZONES[:2])

    def build_version(count, *removed):
        policies = [{'resource_list': list(removed)}]
        web = hot.build_heat_resource_group(
            count, build_server('g'), removal_policies=policies
        )
        return build_template(
            g=build_group(),
            p=build_policy('g', 'spread', level='zone'),
            web=web,
        )

    stack = cloud.create_stack(build_version(6))
    in_az2 = [
        path[-1]
        for path, location in stack.get_locations().items()
        if location.zone == 'az2'
    ]
    stack.update(build_version(3, *in_az2))
    assert not stack.get_attributes('p')['satisfied']
    reasons = [event.resource_status_reason for event in stack.list_events()]
    assert any('p (spread)' in reason for reason in reasons)
    stack.update()
    stack.update(build_version(4))
    assert count_by_zone(stack) == [3, 1]


def test_group_grows_past_nova_server_group_quota(cloud):
    cloud.configure_hosts([{}] * 5)

    def build_version(count):
        member = build_server(scheduler_hints={'group': get_resource('g')})
        rules = {'max_server_per_host': 5}
        return build_template(
            g=build_resource('OS::Nova::ServerGroup', rules=rules),
            web=hot.build_heat_resource_group(count, member),
        )

    stack = cloud.create_stack(
        build_version(10), environment=hot.SERVER_GROUP_ALIAS
    )
    stack.update(build_version(25), environment=hot.SERVER_GROUP_ALIAS)
    assert count_occurrences(stack.get_hosts().values()) == [5] * 5


def test_suspend_resume_snapshot_restore_keep_placement(cloud):
    cloud.configure_hosts([{}, SMALL])
    stack = cloud.create_stack(hot.build_group_template(2))
    before = stack.get_locations()
    assert stack.suspend().resume().get_locations() == before
    snapshot = stack.heat.stacks.snapshot(stack.id)['id']

    def is_snapshot_finished():
        response = stack.heat.stacks.snapshot_show(stack.id, snapshot)
        return response['snapshot']['status'] != 'IN_PROGRESS'

    polling.wait_until(is_snapshot_finished, 'the snapshot')
    stack.wait_for_action('SNAPSHOT_COMPLETE')
    stack.heat.stacks.restore(stack.id, snapshot)
    polling.wait_until(
        lambda: not stack.status.startswith('SNAPSHOT'), 'the restore'
    )
    stack.wait_for_action('COMPLETE')
    assert stack.get_locations() == before
    assert stack.get_attributes('p')['satisfied']


def test_abandon_deletes_rows_and_adopt_recreates_them(cloud, database):
    cloud.configure_hosts([{}, SMALL, SMALL])
    stack = cloud.create_stack(hot.build_group_template(2))
    before = stack.get_locations()
    data = stack.abandon()
    database.assert_empty()
    adopted = cloud.create_stack(
        hot.build_group_template(2), adopt_stack_data=data
    )
    assert database.get_physical_ids() == {
        location.id for location in before.values()
    }
    adopted.update(hot.build_group_template(3))
    assert adopted.get_locations().items() >= before.items()
    assert len(set(adopted.get_hosts().values())) == 3


@pytest.mark.parametrize('retained', ['s0', 'g'])
def test_retained_resource_leaves_no_rows(cloud, database, retained):
    template = hot.build_group_template(1)
    template['resources'][retained]['deletion_policy'] = 'Retain'
    cloud.create_stack(template).delete()
    database.assert_empty()


def test_stack_check_detects_external_violation(cloud):
    racks = [{'rack': 'r1'}, {'rack': 'r2'}]
    cloud.configure_hosts(racks)
    stack = cloud.create_stack(
        hot.build_group_template(2, level='rack')
    ).check()
    before = stack.get_locations()

    cloud.configure_hosts([{'rack': 'r1'}] * 2)
    assert 's0' in stack.check(expect=FAILED).reason
    cloud.configure_hosts(racks)
    stack.update()
    assert stack.get_locations() == before

    cloud.migrate_server(before['s0'].id, host=before['s1'].host, force=True)
    assert 'anti-affinity' in stack.check(expect=FAILED).reason
    cloud.assert_no_secret(stack.reason, stack.list_events())
    placements = stack.get_attributes('g')['placements']
    assert placements['s0'] == placements['s1']
    assert not stack.get_attributes('p')['satisfied']
