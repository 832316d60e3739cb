"""Volumes are planned with their servers."""

from tests.fixtures import hot, marks
from tests.fixtures.hot import (
    build_attachment,
    build_group,
    build_policy,
    build_server,
    build_template,
    build_volume,
    get_resource,
)
from tests.fixtures.stack_fixture import FAILED

#: The weighers of Nova and Cinder both prefer az1.
TWO_ZONES = [{'zone': 'az1'}, {'zone': 'az2', 'vcpus': 4, 'ram': 4096}]


def build_volume_backed(count, *policies, **volume_properties):
    resources = {
        'g': build_group(),
        **{f'p{index}': policy for index, policy in enumerate(policies)},
    }
    for index in range(count):
        boot = [{'volume_id': get_resource(f'root{index}'), 'boot_index': 0}]
        resources |= {
            f's{index}': build_server(
                'g', image=None, block_device_mapping_v2=boot
            ),
            f'root{index}': build_volume(image='cirros', **volume_properties),
            f'data{index}': build_volume(**volume_properties),
            f'attach{index}': build_attachment(f's{index}', f'data{index}'),
        }
    return build_template(**resources)


@marks.no_cross_az_attach
def test_volumes_follow_zone_of_server(cloud):
    cloud.configure_hosts(TWO_ZONES)
    locations = cloud.create_stack(
        build_volume_backed(2, build_policy('g', 'spread', level='zone'))
    ).get_locations()
    assert {locations['s0'].zone, locations['s1'].zone} == {'az1', 'az2'}
    for index in range(2):
        assert (
            len(
                {
                    locations[f'{prefix}{index}'].zone
                    for prefix in ('s', 'root', 'data')
                }
            )
            == 1
        )


@marks.no_cross_az_attach
def test_servers_follow_zone_requested_for_volumes(cloud):
    cloud.configure_hosts(TWO_ZONES)
    locations = cloud.create_stack(
        build_volume_backed(2, availability_zone='az2')
    ).get_locations()
    assert {location.zone for location in locations.values()} == {'az2'}
    assert cloud.count_boots() == 2


@marks.no_cross_az_attach
def test_server_follows_external_boot_volume(cloud):
    cloud.configure_hosts([TWO_ZONES[0], TWO_ZONES[1] | {'disk': 1}])
    disk = build_volume(image='cirros', availability_zone='az2')
    external_volume = cloud.create_stack(
        build_template(v=disk)
    ).get_locations()['v']
    boot = [{'volume_id': external_volume.id, 'device_name': 'vda'}]
    member = build_server(
        'g', 'm1.small', image=None, block_device_mapping=boot
    )
    stack = cloud.create_stack(build_template(g=build_group(), s=member))
    assert stack.get_locations()['s'].zone == 'az2'
    stack.delete()


@marks.cinder_has_only_zone_nova
def test_zone_unknown_to_cinder_is_not_requested(cloud):
    cloud.configure_hosts([*TWO_ZONES, TWO_ZONES[1] | {'zone': 'az3'}])
    locations = cloud.create_stack(
        build_volume_backed(3, build_policy('g', 'spread', level='zone'))
    ).get_locations()
    assert {locations[f's{index}'].zone for index in range(3)} == {
        'az1',
        'az2',
        'az3',
    }
    assert {locations[f'data{index}'].zone for index in range(3)} == {'nova'}


def test_replicas_example_is_satisfied(cloud):
    cloud.configure_hosts([{'rack': 'r9'}, {'rack': 'r2', 'ram': 4096}])
    stack = cloud.create_stack(**hot.load_example('replicas.yaml'))
    locations = stack.get_locations()
    assert locations['copy1'].host != locations['copy2'].host
    assert locations['server'].rack == locations['copy1'].rack == 'r2'
    assert {location.zone for location in locations.values()} == {'az1'}
    cloud.assert_no_secret(stack.get_attributes('copies'), stack.list_events())


def test_volume_type_and_capacity_restrict_backends(cloud, database):
    def build_version(count, size):
        disks = {
            f'v{index}': build_volume('g', size, volume_type='fast')
            for index in range(count)
        }
        return build_template(
            g=build_group(), p=build_policy('g', 'anti-affinity'), **disks
        )

    for infeasible in (build_version(3, 1), build_version(2, 950)):
        stack = cloud.create_stack(infeasible, expect=FAILED)
        assert not stack.get_locations()
        cloud.assert_no_secret(stack.reason)
        stack.delete()
    stack = cloud.create_stack(build_version(2, 1))
    assert {location.rack for location in stack.get_locations().values()} == {
        'r1',
        'r4',
    }
    stack.delete()
    database.assert_empty()


def test_clone_and_its_server_follow_source_volume(cloud):
    cloud.configure_hosts(TWO_ZONES)
    stack = cloud.create_stack(
        build_template(
            g=build_group(),
            s=build_server('g'),
            source=build_volume(availability_zone='az2'),
            clone=build_volume(source_volid=get_resource('source')),
            attach=build_attachment('s', 'clone'),
        )
    )
    assert {location.zone for location in stack.get_locations().values()} == {
        'az2'
    }
