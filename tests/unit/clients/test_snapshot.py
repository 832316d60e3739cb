"""Reading hosts and pools, and writing allocations, through a fake API."""

import pytest

from heat_sched_plugins import clients
from heat_sched_plugins.clients import sessions, snapshot
from heat_sched_plugins.clients.host_details import HostDetails
from heat_sched_plugins.model.cloud import VOLUME_GB, Inventory

SETTINGS = clients.CloudSettings(levels=('zone', 'rack'))
DETAILS = HostDetails(host_names=frozenset(['node1']))
POOL = 'store@lvm#pool'
UP = {'status': 'enabled', 'state': 'up', 'zone': 'az1'}


@pytest.fixture
def reader(api, monkeypatch):
    """Return a reader for one compute host with one consumer."""
    caches = snapshot._CACHES.copy()
    caches.clear()
    monkeypatch.setattr(snapshot, '_CACHES', caches)
    provider = {
        'uuid': 'p',
        'name': 'node1',
        'root_provider_uuid': 'p',
        'generation': 1,
    }
    inventory = {
        'total': 8,
        'reserved': 0,
        'allocation_ratio': 1.0,
        'min_unit': 1,
        'max_unit': 8,
        'step_size': 1,
    }
    aggregate = {
        'uuid': 'a',
        'name': 'r1',
        'hosts': ['node1'],
        'metadata': {'rack': 'r1'},
    }
    for path, key, value in (
        ('/resource_providers', 'resource_providers', [provider]),
        (
            '/resource_providers/p/inventories',
            'inventories',
            {'MEMORY_MB': inventory},
        ),
        (
            '/resource_providers/p/allocations',
            'allocations',
            {'consumer': {'resources': {'MEMORY_MB': 2}}},
        ),
        ('/os-services', 'services', [{'host': 'node1', **UP}]),
        ('/os-aggregates', 'aggregates', [aggregate]),
    ):
        api.add_response(path, {key: value})
    add_summary(api, used=2)
    return clients.SnapshotReader(sessions.get_session(), SETTINGS)


def add_summary(api, used):
    resources = {'MEMORY_MB': {'capacity': 8, 'used': used}}
    summary = {'traits': ['OWNER_NOVA'], 'resources': resources}
    api.add_response(
        '/allocation_candidates', {'provider_summaries': {'p': summary}}
    )


def build_volume_document(size, created_at):
    return {
        'id': created_at,
        'size': size,
        'created_at': created_at,
        'os-vol-host-attr:host': POOL,
    }


def test_read_snapshot_combines_placement_and_nova(api, reader):
    [host] = reader.read_snapshot().hosts

    assert host.domains == {'zone': 'az1', 'rack': 'r1'}
    assert host.inventory == {'MEMORY_MB': Inventory(8, 2)}
    assert (host.server_count, host.unavailable_reason) == (1, None)
    assert api.get_versions() == {'compute 2.69', 'placement 1.38'}
    assert len(api.requests) == 4


def test_build_cloud_ignores_excluded_consumers(reader):
    [host] = (
        reader.open_snapshot(DETAILS).build_cloud(False, ['consumer']).hosts
    )

    assert host.inventory == {'MEMORY_MB': Inventory(8, 0, max_unit=8)}
    assert host.server_count == 0


def test_read_snapshot_detects_deleted_allocation_with_bulk_requests(
    api, reader
):
    add_summary(api, used=2)
    add_summary(api, used=1)
    api.add_response(
        '/resource_providers/p/allocations',
        {'allocations': {'other': {'resources': {'MEMORY_MB': 1}}}},
    )
    reader.read_snapshot(details=DETAILS)
    api.requests.clear()
    reader.read_snapshot(details=DETAILS)
    assert len(api.requests) == 4

    [host] = reader.read_snapshot(details=DETAILS).hosts

    assert host.inventory['MEMORY_MB'].used == 1


def test_read_snapshot_counts_volumes_created_since_pool_report(api, reader):
    report = {
        'total_capacity_gb': 100,
        'free_capacity_gb': 90,
        'timestamp': '2027-01-01T12:00:00',
    }
    api.add_response(
        '/scheduler-stats/get_pools',
        {'pools': [{'name': POOL, 'capabilities': report}]},
    )
    api.add_response(
        '/os-services', {'services': [{'host': 'store@lvm', **UP}]}
    )
    next_link = {'rel': 'next', 'href': '/volumes/detail?marker=1'}
    for size, created_at, links in (
        (1, '2027-01-01T11:00:00', [next_link]),
        (2, '2027-01-01T12:00:01', [next_link]),
        (4, '2027-01-01T12:00:02', []),
    ):
        volumes = [build_volume_document(size, created_at)]
        api.add_response(
            '/volumes/detail', {'volumes': volumes, 'volumes_links': links}
        )

    pool = reader.read_snapshot(include_volumes=True).by_name[POOL]

    assert pool.inventory == {VOLUME_GB: Inventory(100, 16)}
    assert pool.domains == {'host': 'store@lvm', 'zone': 'az1'}
    assert pool.capabilities == report
    assert api.requests[-4].query == {
        'all_tenants': '1',
        'created_at': 'gte:2027-01-01T12:00:00',
    }


def put_allocation():
    placement = clients.PlacementClient(sessions.get_session())
    placement.put_allocations({'c': {'p': {'VCPU': 1}}}, 'p', 'u', 'TYPE')


def test_put_allocations_generation_conflict_retries_with_generation(api):
    conflict = {'errors': [{'code': 'placement.concurrent_update'}]}
    api.add_response('/allocations', conflict, 409, 'POST')
    api.add_response('/allocations', status=204, method='POST')
    api.add_response('/allocations/c', {'consumer_generation': 3})

    put_allocation()

    assert api.requests[-1].body['c']['consumer_generation'] == 3


@pytest.mark.parametrize(
    ('status', 'detail'),
    [(409, 'exceeds capacity'), (400, 'provider that does not exist')],
)
def test_put_allocations_rejected_raises_conflict(api, status, detail):
    body = {'errors': [{'detail': detail}]}
    api.add_response('/allocations', body, status, 'POST')

    with pytest.raises(clients.AllocationConflict):
        put_allocation()
