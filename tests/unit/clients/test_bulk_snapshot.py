"""The bulk snapshot, against the real Placement application."""

import random
import uuid

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.clients import host_totals, snapshot
from heat_sched_plugins.clients.host_details import ALL_DETAILS, HostDetails
from heat_sched_plugins.model.compute_node import ComputeNode
from tests.unit.clients.simulated_cloud import simulated_cloud

__all__ = ['simulated_cloud']

SINGLE_PROVIDER = '/resource_providers/'
FOUR_VCPUS = frozenset([frozenset([('VCPU', 4)])])


def get_usage(hosts):
    return {
        (name, resource_class): (inventory.capacity, inventory.used)
        for name, host in hosts.items()
        for resource_class, inventory in host.inventory.items()
    }


@pytest.mark.parametrize('max_candidates', [-1, 2])
def test_usage_equals_provider_usages(simulated_cloud, max_candidates):
    cloud, rng = simulated_cloud, random.Random(max_candidates)
    placement = cloud.placement
    placement.config.set_override(
        'max_allocation_candidates', max_candidates, 'placement'
    )
    vcpus = {'total': 2, 'reserved': 1, 'allocation_ratio': 2.5}
    uuids = [
        cloud.add_host(f'h{index}', VCPU=vcpus, MEMORY_MB=2)
        for index in range(5)
    ]
    consumers = [
        placement.allocate(provider, VCPU=1, MEMORY_MB=1)
        for provider in uuids * 2
    ]
    rng.shuffle(consumers)
    for _ in range(3):
        usage = get_usage(cloud.read_hosts())
        expected = {
            (f'h{index}', resource_class): (2, used)
            for index, provider in enumerate(uuids)
            for resource_class, used in placement.call(
                'GET', f'/resource_providers/{provider}/usages'
            )['usages'].items()
        }
        assert usage == expected
        for _ in range(3):
            placement.deallocate(consumers.pop())


def test_hosts_without_free_memory_are_read_in_bulk(simulated_cloud):
    cloud = simulated_cloud
    for index in range(6):
        provider = cloud.add_host(f'h{index}', VCPU=4, MEMORY_MB=2)
        cloud.placement.allocate(provider, VCPU=1, MEMORY_MB=2)

    hosts = cloud.read_hosts()

    assert [host.inventory['VCPU'].free for host in hosts.values()] == [3] * 6
    assert cloud.count_requests(SINGLE_PROVIDER) == 1
    assert not cloud.count_requests('/os-hypervisors')


def test_host_filled_during_read_keeps_its_unit_limits(simulated_cloud):
    cloud = simulated_cloud
    provider = cloud.add_host('filled', VCPU=4, MEMORY_MB=2)
    cloud.add_host('limited', VCPU={'total': 8, 'max_unit': 2}, MEMORY_MB=2)

    def fill_host(path):
        if 'VCPU' in path:
            cloud.placement.allocate(provider, VCPU=1)

    cloud.on_request = fill_host
    hosts = cloud.read_hosts(HostDetails(demands=FOUR_VCPUS))

    assert hosts['filled'].inventory['VCPU'].allows_amount(4)
    assert not hosts['limited'].inventory['VCPU'].allows_amount(4)


@pytest.mark.parametrize(('max_unit', 'request_count'), [(4, 1), (3, 3)])
def test_full_domain_is_read_until_host_accepts_demand(
    simulated_cloud, max_unit, request_count
):
    cloud = simulated_cloud
    for index in range(3):
        provider = cloud.add_host(
            f'h{index}', VCPU={'total': 4, 'max_unit': max_unit}, MEMORY_MB=2
        )
        cloud.placement.allocate(provider, VCPU=1)
    levels = frozenset(['zone'])

    hosts = cloud.read_hosts(HostDetails(FOUR_VCPUS, levels))

    assert any(
        host.inventory['VCPU'].allows_amount(4) for host in hosts.values()
    ) == (max_unit == 4)
    assert cloud.count_requests(SINGLE_PROVIDER) == request_count


def test_consumer_is_found_on_unexpected_host(simulated_cloud):
    cloud = simulated_cloud
    cloud.add_host('source', MEMORY_MB=4)
    provider = cloud.add_host('destination', MEMORY_MB=4)
    moved, _ = (cloud.placement.allocate(provider, MEMORY_MB=1) for _ in 'ab')
    details = HostDetails(
        host_names=frozenset(['source']), consumer_uuids=frozenset([moved])
    )

    assert cloud.read_hosts(details)['destination'].server_count == 2


def test_fqdn_matches_service_without_hypervisor_request(simulated_cloud):
    cloud = simulated_cloud
    provider = cloud.add_host('h1.example.org', 'h1', MEMORY_MB=4)
    cloud.placement.allocate(provider, MEMORY_MB=1)
    cloud.placement.create_provider('segment', traits=(), IPV4_ADDRESS=4)

    (host,) = cloud.read_hosts().values()

    assert (host.name, host.get_domain('host')) == ('h1.example.org', 'h1')
    assert not cloud.count_requests('/os-hypervisors')


def test_hosts_not_mapped_to_cell_are_omitted(simulated_cloud):
    cloud = simulated_cloud
    uuids = [cloud.add_host(f'h{index}', MEMORY_MB=4) for index in range(4)]
    for provider in uuids[2:]:
        del cloud.hypervisors[provider]

    assert cloud.read_hosts().keys() == {'h0', 'h1'}


def test_down_cell_makes_only_its_hosts_unavailable(simulated_cloud):
    cloud = simulated_cloud
    for name in ('east', 'west'):
        cloud.add_host(name, MEMORY_MB=4)
    cloud.hypervisors = None
    with pytest.raises(exception.ServiceUnavailable):
        cloud.read_hosts(ALL_DETAILS)
    cloud.services['west'] = {'host': 'west', 'status': 'UNKNOWN'}

    hosts = cloud.read_hosts(ALL_DETAILS)

    assert [host.unavailable_reason for host in hosts.values()] == [
        None,
        'down',
    ]


@pytest.mark.parametrize('aggregate_count', [1, 5])
def test_bare_metal_node_has_own_domains(simulated_cloud, aggregate_count):
    cloud = simulated_cloud
    options = {'driver': 'ironic', 'CUSTOM_METAL': 1}
    traits = ('OWNER_NOVA', 'CUSTOM_RACK_R9')
    by_aggregate = cloud.add_host('n1', 'ironic', traits=traits, **options)
    by_trait = cloud.add_host('n2', 'ironic', traits=traits, **options)
    cloud.placement.allocate(by_trait, CUSTOM_METAL=1)
    cloud.aggregates = [
        {
            'uuid': str(uuid.uuid4()),
            'name': f'rack-{index}',
            'hosts': [],
            'metadata': {'rack': f'r{index}'},
        }
        for index in range(aggregate_count)
    ]
    cloud.placement.put_subresource(
        by_aggregate, 'aggregates', [cloud.aggregates[0]['uuid']]
    )

    hosts = cloud.read_hosts()

    assert [dict(host.location) for host in hosts.values()] == [
        {'host': 'n1', 'zone': 'az1', 'rack': 'r0'},
        {'host': 'n2', 'zone': 'az1', 'rack': 'r9'},
    ]
    assert {host.service_host for host in hosts.values()} == {'ironic'}


def test_published_nodes_replace_hypervisor_requests(simulated_cloud):
    cloud = simulated_cloud
    provider = cloud.add_host('h1', MEMORY_MB=4)
    cloud.placement.allocate(provider, MEMORY_MB=1)
    details = HostDetails(capability_names=frozenset(['cpu_info']))
    node = ComputeNode('h1', {'boot_mode': 'uefi'}, has_stats=True, cell='a')

    host = cloud.read_hosts(details, lambda _: {provider: node})['h1']
    assert (host.capabilities['boot_mode'], host.cell) == ('uefi', 'a')
    assert host.has_all_capabilities
    assert not cloud.count_requests('/os-hypervisors')

    snapshot._CACHES.clear()
    host = cloud.read_hosts(details)['h1']
    assert host.capabilities['cpu_info'] == {'vendor': 'AMD'}
    assert not host.has_all_capabilities


@pytest.mark.parametrize(
    ('published_totals', 'request_count'),
    [([8, 8, 4], 2), ([9, 9, 9], 3), ([], 3)],
)
def test_totals_are_read_once_for_equal_hosts(
    simulated_cloud, monkeypatch, published_totals, request_count
):
    cloud = simulated_cloud
    monkeypatch.setattr(host_totals, '_MIN_CLASS_SIZE', 2)
    uuids = [
        cloud.add_host(
            f'h{index}',
            MEMORY_MB={'total': total, 'allocation_ratio': 16 / total},
        )
        for index, total in enumerate([8, 8, 4])
    ]
    nodes = {
        provider: ComputeNode(f'h{index}', {}, totals={'MEMORY_MB': total})
        for index, (provider, total) in enumerate(
            zip(uuids, published_totals, strict=False)
        )
    }

    hosts = cloud.read_hosts(HostDetails(totals=True), lambda _: nodes)

    assert [
        host.inventory['MEMORY_MB'].physical_total for host in hosts.values()
    ] == [8, 8, 4]
    assert cloud.count_requests(SINGLE_PROVIDER) == request_count
