"""A retry on another host keeps existing volumes and ports, and leaks none."""

import pytest

from tests.fixtures import cleanup, hot, polling

pytestmark = [
    pytest.mark.updates,
    pytest.mark.service_conf(
        nova="""
[filter_scheduler]
available_filters = heat_sched_plugins.sandbox.services.faults.SiteFilter
enabled_filters = ComputeFilter,SiteFilter,PlacementTicketFilter
""",
        heat='[DEFAULT]\naction_retry_limit = 1\n',
    ),
]

#: A host that the site's filter rejects.
REJECTED = {'traits': ['CUSTOM_FAULTY'], 'metadata': {'sandbox_barred': '1'}}
DISABLED = {'unavailable_reason': 'disabled'}


def build_faulty_host(fault):
    return REJECTED | {'metadata': {'sandbox_spawn_fault': fault}}


def build_template(**resources):
    """Return a group that prefers the faulty hosts."""
    specs = {'trait:CUSTOM_FAULTY': 'required'}
    return hot.build_template(
        g=hot.build_group(),
        p=hot.build_policy('g', 'require', specs=specs, soft=True),
        **resources,
    )


def build_server(*mappings, **properties):
    indexed = [
        mapping | {'boot_index': index}
        for index, mapping in enumerate(mappings)
    ]
    return hot.build_server(
        'g', image=None, block_device_mapping_v2=indexed, **properties
    )


def map_volume(volume_id, delete=True):
    return {'volume_id': volume_id, 'delete_on_termination': delete}


def map_image(delete):
    return {
        'image': 'cirros',
        'volume_size': 1,
        'delete_on_termination': delete,
    }


def create_volume(cloud):
    stack = cloud.create_stack(
        hot.build_template(v=hot.build_volume(image='cirros'))
    )
    return stack.get_locations()['v'].id


def get_delete_flags(cloud, server_id):
    server = cloud.admin.nova('GET', f'/servers/{server_id}')['server']
    return {
        volume['id']: volume['delete_on_termination']
        for volume in server['os-extended-volumes:volumes_attached']
    }


def list_port_ids(cloud, query=''):
    ports = cloud.get_api_client().neutron('GET', f'/v2.0/ports?{query}')[
        'ports'
    ]
    return {port['id'] for port in ports}


@pytest.mark.parametrize('fault', ['filter', 'reschedule', 'abort'])
def test_retry_keeps_existing_volumes_and_leaks_none(cloud, fault):
    faulty = [REJECTED]
    if fault != 'filter':
        faulty = [DISABLED, build_faulty_host(fault)]
    healthy_host = cloud.configure_hosts([*faulty, {}])[-1]
    external_id = create_volume(cloud)
    initial_ids = cleanup.list_volume_ids(cloud.admin)
    initial_port_ids = list_port_ids(cloud)
    (subnet, *_) = cloud.get_api_client().neutron('GET', '/v2.0/subnets')[
        'subnets'
    ]
    networks = [{'port': hot.get_resource('port')}, {'subnet': subnet['id']}]
    legacy_mapping = map_volume(external_id) | {'device_name': 'vda'}
    template = build_template(
        root=hot.build_volume(image='cirros'),
        data=hot.build_volume(),
        port=hot.build_resource('OS::Neutron::Port', network='private'),
        s0=build_server(
            map_volume(hot.get_resource('root')),
            map_volume(hot.get_resource('data'), delete=False),
            map_image(delete=True),
            map_image(delete=False),
            networks=networks,
        ),
        s1=hot.build_server(
            'g', image=None, block_device_mapping=[legacy_mapping]
        ),
    )
    stack = cloud.create_stack(template)

    locations = stack.get_locations()
    assert cloud.count_boots() > 2
    assert locations['s0'].host == locations['s1'].host == healthy_host
    assert get_delete_flags(cloud, locations['s1'].id) == {external_id: True}
    flags = get_delete_flags(cloud, locations['s0'].id)
    assert cleanup.list_volume_ids(cloud.admin) == initial_ids | set(flags)
    assert flags.pop(locations['root'].id) is True
    assert flags.pop(locations['data'].id) is False
    assert sorted(flags.values()) == [False, True]
    attached_ids = list_port_ids(cloud, f'device_id={locations["s0"].id}')
    assert stack.get_resources()['port'].physical_resource_id in attached_ids
    assert len(attached_ids) == 2
    assert list_port_ids(cloud) == initial_port_ids | attached_ids
    stack.delete()


def test_update_replaces_server_whose_last_retry_failed(cloud):
    *_, healthy_host = cloud.configure_hosts(
        [REJECTED, build_faulty_host('reschedule') | {'traits': []}, DISABLED]
    )
    volume_id = create_volume(cloud)
    initial_ids = cleanup.list_volume_ids(cloud.admin)
    template = build_template(
        s=build_server(map_volume(volume_id), map_image(delete=False))
    )
    stack = cloud.create_stack(template, expect='FAILED')
    assert stack.get_locations()['s'].status == 'ERROR'

    cloud.configure_hosts([DISABLED, DISABLED, {}])
    server = stack.update().get_locations()['s']
    assert (server.status, server.host) == ('ACTIVE', healthy_host)
    flags = get_delete_flags(cloud, server.id)
    assert flags[volume_id] is True
    assert cleanup.list_volume_ids(cloud.admin) == initial_ids | set(flags)
    stack.delete()


def test_retry_deletes_volume_that_cinder_failed_to_create(cloud):
    # Nova requests no zone, and Cinder's default one has no enabled backend.
    cloud.configure_hosts([DISABLED, {}, {}], backends=[2])
    initial_ids = cleanup.list_volume_ids(cloud.admin)
    template = build_template(s=build_server(map_image(delete=False)))
    stack = cloud.create_stack(template, expect='FAILED')
    assert cloud.count_boots() == 2
    assert len(cleanup.list_volume_ids(cloud.admin) - initial_ids) == 1
    stack.delete()
    assert cleanup.list_volume_ids(cloud.admin) == initial_ids


def test_non_member_boots_with_its_own_flag(cloud):
    cloud.configure_hosts([DISABLED, build_faulty_host('abort')])
    volume_id = create_volume(cloud)
    server = build_server(map_volume(volume_id))
    del server['properties']['resource_group']
    cloud.create_stack(hot.build_template(s=server), expect='FAILED')
    polling.wait_until(
        lambda: volume_id not in cleanup.list_volume_ids(cloud.admin),
        'Nova to delete the volume, as on stock Heat',
    )
