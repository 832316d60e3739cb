"""Creates that Nova or Cinder would reject are rejected before any boot."""

import contextlib

import pytest
from keystoneauth1 import exceptions

from tests.fixtures import cleanup, hot, images, polling
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.clouds


def build_two_tiers(**properties):
    """Return a valid server, and one with ``properties`` that follows it."""
    second = hot.build_server('g', **properties) | {'depends_on': 'first'}
    return hot.build_template(
        g=hot.build_group(), first=hot.build_server('g'), second=second
    )


def map_image(size=1, image='cirros', **fields):
    mapping = {'image': image, 'volume_size': size, **fields}
    mapping['delete_on_termination'] = True
    return {'image': None, 'block_device_mapping_v2': [mapping]}


def get_rejection_reason(cloud, template):
    """Assert that a create fails with no boot, and return its reason."""
    boot_count = cloud.count_boots()
    reason = cloud.create_stack(template, expect=FAILED).reason
    assert cloud.count_boots() == boot_count
    cloud.assert_no_secret(reason)
    return reason


@contextlib.contextmanager
def create_snapshot(api, volume_id):
    """Yield the id of a snapshot, which blocks its volume's deletion."""
    body = {'snapshot': {'volume_id': volume_id}}
    snapshot_id = api.cinder('POST', '/snapshots', body)['snapshot']['id']

    def list_statuses():
        snapshots = api.cinder('GET', '/snapshots')['snapshots']
        return [snapshot['status'] for snapshot in snapshots]

    polling.wait_until(lambda: 'available' in list_statuses(), 'the snapshot')
    try:
        yield snapshot_id
    finally:
        api.cinder('DELETE', f'/snapshots/{snapshot_id}')
        polling.wait_until(lambda: not list_statuses(), 'its deletion')


def test_zero_disk_flavor_follows_nova_policy(cloud):
    flavor = cloud.create_flavor('diskless', disk=0)
    template = build_two_tiers(flavor=flavor)
    with pytest.raises(exceptions.Forbidden):
        cloud.boot_server(flavor)
    reason = get_rejection_reason(cloud, template)
    assert 'second' in reason
    assert 'zero disk' in reason

    server = hot.build_server('g', flavor)
    template = hot.build_template(g=hot.build_group(), s=server)
    assert cloud.create_stack(template, user='admin').get_hosts()
    assert cloud.count_boots() == 1


def test_invalid_flavor_or_image_is_rejected_as_by_nova(cloud):
    specs = {'hw:numa_nodes': '2'}
    indivisible = cloud.create_flavor('odd', vcpus=3, extra_specs=specs)
    reason = get_rejection_reason(cloud, build_two_tiers(flavor=indivisible))
    assert 'NUMA' in reason

    image_id = images.create_image(cloud, min_disk=2)
    template = build_two_tiers(**map_image(1, image_id))
    assert 'min_disk' in get_rejection_reason(cloud, template)
    root_volume = {
        'uuid': image_id,
        'source_type': 'image',
        'destination_type': 'volume',
        'volume_size': 1,
        'boot_index': 0,
    }
    with pytest.raises(exceptions.BadRequest, match='minimum size'):
        cloud.boot_server(imageRef='', block_device_mapping_v2=[root_volume])


def test_mapped_volumes_count_against_quota_and_storage(cloud):
    def build_pair(size, **fields):
        properties = map_image(size, **fields)
        return hot.build_group_template(2, server_properties=properties)

    cloud.configure_hosts([{}, {}], backends=[0])
    assert 'storage' in get_rejection_reason(cloud, build_pair(501))
    cloud.set_quota(volumes=1)
    assert 'quota of 1' in get_rejection_reason(cloud, build_pair(1))
    assert not cleanup.list_volume_ids(cloud.admin)

    cloud.set_quota(volumes=2)
    stack = cloud.create_stack(build_pair(400))
    assert len(cleanup.list_volume_ids(cloud.admin)) == 2
    # The volumes of existing servers need no further quota or storage.
    stack.update()


def test_volume_without_type_has_that_of_its_source(cloud):
    """The default type excludes the pools of the type ``fast``."""
    admin = cloud.admin
    default_id = admin.cinder('GET', '/types/default')['volume_type']['id']
    specs_path = f'/types/{default_id}/extra_specs'
    specs = {'volume_backend_name': 'secret-store-2'}
    admin.cinder('POST', specs_path, {'extra_specs': specs})
    cloud.add_cleanup(
        lambda: admin.cinder('DELETE', f'{specs_path}/volume_backend_name')
    )
    api = cloud.get_api_client()
    source_stack = cloud.create_stack(
        hot.build_template(v=hot.build_volume(size=2, volume_type='fast'))
    )
    source = source_stack.get_locations()['v']
    image_id = images.create_image(cloud, cinder_img_volume_type='fast')
    quota_path = f'/os-quota-sets/{api.session.get_project_id()}'
    cloud.add_cleanup(lambda: cloud.admin.cinder('DELETE', quota_path))

    def set_type_quota(limit):
        body = {'quota_set': {'volumes_fast': limit}}
        cloud.admin.cinder('PUT', quota_path, body)

    with create_snapshot(api, source.id) as snapshot_id:
        template = hot.build_template(
            g=hot.build_group(),
            clone=hot.build_volume('g', None, source_volid=source.id),
            restored=hot.build_volume('g', 2, snapshot_id=snapshot_id),
            v0=hot.build_volume('g', image=image_id),
            v1=hot.build_volume('g', image=image_id),
        )
        set_type_quota(4)
        reason = get_rejection_reason(cloud, template)
        assert '4 more volumes of type fast' in reason
        set_type_quota(5)
        locations = cloud.create_stack(template).get_locations()

    assert locations['clone'].host == locations['restored'].host == source.host
    assert {
        api.cinder('GET', f'/volumes/{location.id}')['volume']['volume_type']
        for location in locations.values()
    } == {'fast'}
