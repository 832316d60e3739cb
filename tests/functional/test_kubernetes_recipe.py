"""``templates/kubernetes.yaml`` through a scale-out and a rolling upgrade."""

import base64
import fnmatch

import pytest

from tests.fixtures import hot
from tests.fixtures.hot import count_occurrences
from tests.fixtures.location_metadata import assert_location_metadata

pytestmark = pytest.mark.clusters


def select_locations(locations, pattern):
    return [locations[path] for path in fnmatch.filter(locations, pattern)]


def assert_cluster_layout(cloud, stack, version, worker_counts):
    """Return the locations, after checking them against the recipe."""
    locations = stack.get_locations()
    masters = select_locations(locations, 'masters/*/server')
    volumes = select_locations(locations, 'masters/*/etcd')
    workers = select_locations(locations, 'workers/*')
    assert count_occurrences(master.zone for master in masters) == [2, 1]
    assert len({master.host for master in masters}) == 3
    assert count_occurrences(w.zone for w in workers) == worker_counts
    servers = {
        node.id: cloud.admin.nova('GET', f'/servers/{node.id}')['server']
        for node in (*masters, *workers)
    }
    for master, volume in zip(masters, volumes, strict=True):
        attached = servers[master.id]['os-extended-volumes:volumes_attached']
        assert [item['id'] for item in attached] == [volume.id]
        assert volume.zone == master.zone
    for server in servers.values():
        user_data = base64.b64decode(server['OS-EXT-SRV-ATTR:user_data'])
        assert f'VERSION={version}\n' in user_data.decode()
        zone = server['OS-EXT-AZ:availability_zone']
        assert server['metadata']['placement:zone'] == zone
    assert_location_metadata(cloud, stack, 'cluster')
    return locations


def test_kubernetes_recipe_scales_and_upgrades(cloud):
    stack = cloud.create_stack(**hot.load_example('kubernetes.yaml'))
    initial = assert_cluster_layout(cloud, stack, '1.34', [1, 1])
    master_paths = fnmatch.filter(initial, 'masters/*/server')
    ports = [cloud.list_ports(initial[path].id) for path in master_paths]

    stack.signal_resource('grow')
    assert_cluster_layout(cloud, stack, '1.34', [2, 1])
    stack.signal_resource('shrink')
    stack.update(parameters={'version': '1.35'})

    final = assert_cluster_layout(cloud, stack, '1.35', [1, 1])
    assert [cloud.list_ports(final[p].id) for p in master_paths] == ports
    for path in fnmatch.filter(initial, 'masters/*/etcd'):
        assert final[path].id == initial[path].id
    assert cloud.count_boots() == 11
