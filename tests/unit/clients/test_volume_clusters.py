"""The pools of an active/active Cinder cluster with two services."""

import pytest

from heat_sched_plugins import clients
from heat_sched_plugins.clients import factory, sessions, volume_pools

CLUSTER = 'cluster@rbd'
POOL = f'{CLUSTER}#ssd'


def read_pools(api, pool_names, *service_overrides):
    report = {'total_capacity_gb': 100, 'free_capacity_gb': 100}
    pools = [{'name': name, 'capabilities': report} for name in pool_names]
    api.add_response('/scheduler-stats/get_pools', {'pools': pools})
    defaults = {'status': 'enabled', 'state': 'up', 'zone': 'az1'}
    services = [
        {'host': f'node{index}@rbd', 'cluster': CLUSTER, **defaults, **fields}
        for index, fields in enumerate(service_overrides)
    ]
    api.add_response('/os-services', {'services': services})
    settings = clients.CloudSettings(
        volume_backend_domains={CLUSTER: {'rack': 'r1'}}
    )
    cinder = factory.create_cinder_client(sessions.get_session(), settings)
    return list(volume_pools.read_pools(cinder, settings))


@pytest.mark.parametrize('fault', [{'state': 'down'}, {'frozen': True}])
@pytest.mark.parametrize('step', [1, -1])
def test_pool_is_available_while_one_service_is(api, fault, step):
    (pool,) = read_pools(api, [POOL], *[fault, {}][::step])
    assert (pool.name, pool.unavailable_reason) == (POOL, None)
    assert pool.domains == {'host': CLUSTER, 'rack': 'r1', 'zone': 'az1'}


def test_cluster_that_is_down_keeps_pools_of_all_its_services(api):
    names = [f'{CLUSTER}#hdd', POOL]
    for name in names:
        volumes = [{'id': 'v', 'cluster_name': name}]
        api.add_response('/volumes/detail', {'volumes': volumes})
    pools = read_pools(api, [], {'state': 'down'}, {'state': 'down'})
    assert [pool.name for pool in pools] == names
    assert {pool.unavailable_reason for pool in pools} == {'down'}
