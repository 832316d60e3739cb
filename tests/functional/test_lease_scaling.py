"""The release and restoration of an AutoScalingGroup under a lease."""

import pytest

from tests.fixtures import hot, leases

pytestmark = pytest.mark.leases


def build_stack_fields(on_release, is_nested):
    """:param is_nested: whether a member is a stack with a volume."""
    member_template = hot.build_template(
        server=hot.build_server(),
        data=hot.build_volume(),
        attachment=hot.build_attachment('server', 'data'),
    )
    member = {'type': 'member.yaml'} if is_nested else hot.build_server()
    template = hot.build_template(
        g=hot.build_group('asg'),
        l=hot.build_policy(
            'g', 'lease', lifetime='short', on_release=on_release
        ),
        asg=hot.build_scaling_group(member),
        **hot.build_scaling_policies('asg'),
    )
    return {'template': template, 'files': {'member.yaml': member_template}}


@pytest.mark.parametrize(
    ('on_release', 'is_nested', 'check_by_cycle'),
    [
        pytest.param('shelve', True, [True], id='shelve-nested'),
        pytest.param('delete', True, [False, True], id='delete-nested'),
        pytest.param('delete', False, [True], id='delete-server'),
    ],
)
def test_update_restores_every_member_with_its_volume(
    cloud, database, on_release, is_nested, check_by_cycle
):
    hosts = cloud.configure_hosts([{'vcpus': 1}] * 2)
    fields = build_stack_fields(on_release, is_nested)
    stack = cloud.create_stack(**fields)
    stack.signal_resource('grow')

    for runs_check in check_by_cycle:
        old_locations = stack.get_locations()
        leases.release_stack(cloud, database, stack)
        if runs_check:
            stack.check()

        cloud.disable_host(hosts[0])
        stack.assert_update_rejected(**fields)
        cloud.enable_host(hosts[0])
        new_locations = stack.update(**fields).get_locations()

        assert new_locations.keys() == old_locations.keys()
        for path, location in new_locations.items():
            keeps_id = on_release == 'shelve' or path.endswith('data')
            assert (location.id == old_locations[path].id) == keeps_id
            assert location.status in ('ACTIVE', 'in-use')
            assert location.host == old_locations[path].host


def test_signal_to_released_group_is_rejected(cloud, database):
    def build_template(lifetime):
        return hot.build_template(
            g=hot.build_group('web'),
            web_lease=hot.build_policy('g', 'lease', lifetime=lifetime),
            **leases.build_scaling_resources('c1'),
        )

    stack = cloud.create_stack(build_template(1))
    server_ids = stack.get_ids()
    leases.wait_for_release(database, stack)

    assert 'web_lease' in stack.signal_resource('grow')
    assert cloud.count_boots() == 1
    assert set(leases.get_statuses(stack).values()) == {
        leases.SHELVED_OFFLOADED
    }

    stack.update(build_template('short'))
    assert server_ids.items() <= stack.get_ids().items()
    assert set(leases.get_statuses(stack).values()) == {'ACTIVE'}
