"""Moves replace nothing, and a replacement stays near its previous host."""

import base64

import pytest

from tests.fixtures import hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_resource,
    build_server,
    build_template,
    get_attr,
    get_param,
)

pytestmark = pytest.mark.updates

RACKS = [{'rack': f'r{index}'} for index in range(3)]


def read_user_data(cloud, server_id):
    response = cloud.admin.nova('GET', f'/servers/{server_id}')['server']
    return base64.b64decode(response['OS-EXT-SRV-ATTR:user_data']).decode()


def build_reader(*texts, **properties):
    """Return a server whose user_data joins the texts."""
    user_data = {'list_join': [' ', list(texts)]}
    return build_server(
        user_data_format='RAW', user_data=user_data, **properties
    )


def build_brokers(version, **policies):
    """Return two brokers that each have their rack in their user_data."""
    path = {'list_join': ['/', ['brokers', get_param('index'), 'server']]}
    broker = build_template(
        {'index': 'string', 'version': 'string', 'placements': 'json'},
        server=build_reader(
            get_param('version'), {'get_param': ['placements', path, 'rack']}
        ),
    )
    definition = build_resource(
        'broker.yaml',
        index='%index%',
        version=version,
        placements=get_attr('g', 'placements'),
    )
    root = build_template(
        outputs={'placements': get_attr('g', 'placements')},
        g=build_group('brokers'),
        p=build_policy('g', 'anti-affinity', level='rack'),
        brokers=hot.build_heat_resource_group(2, definition)
        | {'update_policy': policies},
    )
    return {'template': root, 'files': {'broker.yaml': broker}}


def test_update_after_a_migration_replaces_nothing(cloud):
    cloud.configure_hosts(RACKS)
    stack = cloud.create_stack(**build_brokers('1'))
    initial = stack.get_outputs()['placements']
    cloud.migrate_server(stack.get_ids()['brokers/0/server'])
    before = stack.get_locations()
    assert stack.update().get_locations() == before
    current = stack.get_outputs()['placements']
    assert current == stack.get_attributes('g')['placements']
    assert current['brokers/0/server'] != initial['brokers/0/server']


def test_location_read_through_a_nested_output_is_stable(cloud):
    cloud.configure_hosts(RACKS)
    child = build_template(
        outputs={
            'rack': get_attr('g', 'placements', 's', 'rack'),
            'all': get_attr('g', 'placements'),
            'layout': get_attr('g', 'layout'),
        },
        g=build_group('s'),
        s=build_server(),
    )
    root = build_template(
        child={'type': 'child.yaml'},
        reader=build_reader(
            get_attr('child', 'all'), get_attr('child', 'layout')
        ),
    )
    stack = cloud.create_stack(root, files={'child.yaml': child})
    cloud.migrate_server(stack.get_ids()['child/s'])
    before = stack.get_locations()
    assert stack.update().get_locations() == before


def test_replacement_boots_with_its_own_location(cloud):
    cloud.configure_hosts([rack | {'vcpus': 1} for rack in RACKS[:2]])

    def build_version(version, salt=''):
        return build_template(
            g=build_group('b0'),
            value=build_resource('OS::Heat::RandomString', salt=salt),
            b0=build_reader(
                version,
                get_attr('value', 'value'),
                get_attr('g', 'placements', 'b0', 'rack'),
            ),
        )

    stack = cloud.create_stack(build_version('1'))
    # The second replacement cannot be predicted.
    for template in (build_version('2'), build_version('2', salt='new')):
        old = stack.get_locations()['b0']
        new = stack.update(template).get_locations()['b0']
        assert new.rack != old.rack
        rack = stack.get_attributes('g')['placements']['b0']['rack']
        assert read_user_data(cloud, new.id).endswith(rack)
        assert stack.update().get_locations()['b0'] == new


def test_each_batch_of_a_rolling_update_boots_with_its_own_location(cloud):
    cloud.configure_hosts([rack | {'vcpus': 1} for rack in RACKS])
    rolling = {'rolling_update': {'max_batch_size': 1}}
    stack = cloud.create_stack(**build_brokers('1', **rolling))
    stack.update(**build_brokers('2', **rolling))
    placements = stack.get_outputs()['placements']
    for path, server_id in stack.get_ids().items():
        expected = f'2 {placements[path]["rack"]}'
        assert read_user_data(cloud, server_id) == expected
    assert cloud.count_boots() == 4
    before = stack.get_locations()
    assert stack.update().get_locations() == before


def test_replacements_prefer_the_nearest_domain(cloud):
    """Each host fits one server, and the last zone has the emptiest one."""

    def build_version(version):
        web = hot.build_heat_resource_group(
            4, build_server('g', user_data=version)
        )
        web['update_policy'] = {'rolling_update': {'max_batch_size': 1}}
        return build_template(g=build_group(), web=web)

    def build_hosts(*racks):
        return [
            {'vcpus': 1, 'zone': f'az{rack[0]}', 'rack': rack}
            for rack in racks
        ]

    occupied = build_hosts('1a', '1a', '2a', '2a')
    cloud.configure_hosts(occupied)
    stack = cloud.create_stack(build_version('1'))
    before = stack.get_locations()
    cloud.configure_hosts(
        [*occupied, *build_hosts('1b', '1a', '2b'), {'zone': 'az3'}]
    )
    after = stack.update(build_version('2')).get_locations()
    for path, old in before.items():
        assert after[path].id != old.id
        assert after[path].zone == old.zone
        assert old.zone == 'az2' or after[path].rack == old.rack


def test_boot_volume_outside_groups_stays_in_the_layout(cloud):
    disk = {'volume_id': hot.get_resource('disk'), 'boot_index': 0}
    stack = cloud.create_stack(
        build_template(
            g=build_group('s'),
            disk=hot.build_volume(image='cirros'),
            s=build_server(image=None, block_device_mapping_v2=[disk]),
        )
    )
    layout = stack.get_attributes('g')['layout']
    assert 'disk' in str(layout)
    assert stack.update().get_attributes('g')['layout'] == layout
