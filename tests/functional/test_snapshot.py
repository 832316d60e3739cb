"""The cloud snapshot matches the live cloud, and takes few requests."""

import dataclasses
import socket
import uuid
from concurrent import futures

import pytest
from keystoneauth1 import identity, session, token_endpoint

from heat_sched_plugins import clients, exception
from heat_sched_plugins.clients import compute_hosts
from heat_sched_plugins.clients import snapshot as snapshot_module
from heat_sched_plugins.clients.host_details import ALL_DETAILS, HostDetails
from heat_sched_plugins.model.cloud import VOLUME_GB, Inventory, Kind, Provider
from heat_sched_plugins.sandbox import volume_backends
from heat_sched_plugins.sandbox.seed import providers
from heat_sched_plugins.sandbox.seed.api import create_session
from heat_sched_plugins.sandbox.state import LOOPBACK
from tests.fixtures import hot, polling

SETTINGS = clients.CloudSettings(
    levels=('zone', 'rack'), cross_levels=('power',)
)
STORE = 'secret-store-1@secret-store-1'
POOL = f'{STORE}#secret-store-1'


class SnapshotProbe:
    """Reads and allocates with Heat's credentials, and records requests."""

    def __init__(self, cloud):
        self._cloud = cloud
        self.session = create_session(cloud.sandbox, 'heat')
        self.placement = clients.PlacementClient(self.session)
        self.requests = []
        self.consumers = []
        self.session.session.hooks['response'].append(
            lambda response, **_: self.requests.append(response.url)
        )

    def read_snapshot(self, settings=SETTINGS, **options):
        self.requests.clear()
        return clients.SnapshotReader(self.session, settings).read_snapshot(
            **options
        )

    def read_host(self, name, **options):
        options.setdefault(
            'details', HostDetails(host_names=frozenset([name]))
        )
        return self.read_snapshot(**options).by_name[name]

    def get_fetched_providers(self):
        return {
            url.split('/')[4]
            for url in self.requests
            if '/resource_providers/' in url
        }

    def create_allocations(self, *requests):
        """Allocate each (provider, resources) pair; return the consumers."""
        allocations = {str(uuid.uuid4()): dict([pair]) for pair in requests}
        self.consumers += allocations
        self.put_allocations(allocations)
        return list(allocations)

    def put_allocations(self, allocations):
        self.placement.put_allocations(allocations, 'project', 'user', 'HOLD')


@pytest.fixture
def probe(cloud):
    probe = SnapshotProbe(cloud)
    yield probe
    for consumer in probe.consumers:
        probe.placement.delete_allocation(consumer)


def get_custom_traits(provider):
    return {
        trait
        for trait in provider.traits
        if not trait.startswith(compute_hosts.NOVA_TRAIT_PREFIXES)
    }


def test_snapshot_equals_cloud_file(cloud, probe):
    cloud.configure_hosts()
    expected = cloud.model
    pools = [host for host in expected.hosts if host.kind is Kind.VOLUME]
    settings = dataclasses.replace(
        SETTINGS,
        links=expected.links,
        volume_backend_domains={
            volume_backends.get_pool_name(pool): pool.domains for pool in pools
        },
    )

    snapshot = probe.read_snapshot(
        settings, include_volumes=True, details=ALL_DETAILS
    )

    assert len(snapshot.hosts) == len(expected.hosts)
    assert dataclasses.replace(snapshot, hosts=expected.hosts) == expected
    for expected_host in expected.hosts:
        if expected_host.kind is Kind.VOLUME:
            name = volume_backends.get_pool_name(expected_host)
            domains = {**expected_host.domains, 'host': name.partition('#')[0]}
        else:
            name, domains = expected_host.name, expected_host.domains
        host = snapshot.by_name[name]
        assert host.kind is expected_host.kind
        assert host.inventory == expected_host.inventory
        assert host.domains == domains
        assert get_custom_traits(host) == expected_host.traits
        assert (host.server_count, host.unavailable_reason) == (
            expected_host.server_count,
            expected_host.unavailable_reason,
        )
        assert {
            key: values
            for key, values in host.metadata.items()
            if key not in ('availability_zone', 'rack', 'power')
        } == expected_host.metadata
        for key, value in expected_host.capabilities.items():
            assert str(host.capabilities[key]) == value
        assert [
            (child.name, child.inventory, child.traits)
            for child in host.children
        ] == [
            (
                providers.get_child_name(expected_host, child),
                child.inventory,
                child.traits,
            )
            for child in expected_host.children
        ]


def test_snapshot_reflects_reconfigured_hosts(cloud, probe):
    cloud.configure_hosts([{'rack': 'r1'}, {}])
    probe.read_snapshot(details=ALL_DETAILS)
    gpu = Provider('gpu', {'VGPU': Inventory(2, used=1)})
    first, second = cloud.configure_hosts(
        [
            {'vcpus': 5, 'zone': None, 'rack': 'r2', 'traits': ['CUSTOM_NEW']},
            {'unavailable_reason': 'down', 'children': [gpu]},
        ]
    )

    snapshot = probe.read_snapshot(details=ALL_DETAILS).by_name

    assert snapshot[first].inventory['VCPU'] == Inventory(5)
    assert snapshot[first].capabilities['vcpus_total'] == 5
    assert snapshot[first].domains == {
        'zone': 'nova',
        'rack': 'secret-rack-r2',
    }
    assert get_custom_traits(snapshot[first]) == {'CUSTOM_NEW'}
    assert snapshot[second].children[0].inventory == gpu.inventory
    assert [
        snapshot[first].unavailable_reason,
        snapshot[second].unavailable_reason,
    ] == [None, 'down']
    assert snapshot['secret-host-03'].unavailable_reason == 'disabled'


def test_host_in_two_racks_has_no_rack(cloud, probe):
    first, _second = cloud.configure_hosts([{'rack': 'r1'}, {'rack': 'r2'}])
    aggregates = cloud.admin.nova('GET', '/os-aggregates')['aggregates']
    (other,) = (
        aggregate['id']
        for aggregate in aggregates
        if aggregate['name'] == 'rack=secret-rack-r2'
    )
    cloud.admin.nova(
        'POST', f'/os-aggregates/{other}/action', {'add_host': {'host': first}}
    )

    assert probe.read_host(first).domains == {'zone': 'az1'}


def test_snapshot_counts_created_and_deleted_servers(cloud, probe):
    (name,) = cloud.configure_hosts([{}])
    assert probe.read_host(name).server_count == 0
    first, _second = cloud.boot_server('c2'), cloud.boot_server('c4')
    host = probe.read_host(name)
    assert (host.server_count, host.inventory['VCPU'].used) == (2, 6)

    cloud.admin.nova('DELETE', f'/servers/{first.id}')
    polling.wait_until(
        lambda: (
            first.id not in probe.placement.get_provider_allocations(host.uuid)
        ),
        'the allocation to be deleted',
    )

    host = probe.read_host(name)
    assert (host.server_count, host.inventory['VCPU'].used) == (1, 4)


def test_first_snapshot_reads_no_single_provider(cloud, probe):
    names = cloud.configure_hosts([{}] * 8)
    hosts = probe.read_snapshot().by_name
    probe.create_allocations(*((hosts[n].uuid, {'VCPU': 3}) for n in names))
    snapshot_module._CACHES.clear()

    hosts = probe.read_snapshot().by_name

    assert [hosts[name].inventory['VCPU'].used for name in names] == [3] * 8
    assert not probe.get_fetched_providers() & {hosts[n].uuid for n in names}
    assert not any('os-hypervisors/detail' in url for url in probe.requests)


def test_snapshot_rereads_details_of_changed_providers_only(cloud, probe):
    names = cloud.configure_hosts([{}] * 3)
    provider = probe.read_host(names[0], details=ALL_DETAILS).uuid
    probe.create_allocations((provider, {'VCPU': 3}))

    host = probe.read_host(names[0], details=ALL_DETAILS)

    assert host.inventory['VCPU'].used == 3
    assert probe.get_fetched_providers() == {provider}


def test_snapshot_tests_unit_limits_in_bulk(cloud, probe):
    limits = [{'max_unit': 3}, {'step_size': 3}, {'min_unit': 5}, {}]
    names = cloud.configure_hosts(
        [{'vcpus': Inventory(16, **fields)} for fields in limits]
    )
    details = HostDetails(demands=frozenset([frozenset([('VCPU', 4)])]))
    snapshot_module._CACHES.clear()

    hosts = probe.read_snapshot(details=details).by_name

    assert [
        hosts[name].inventory['VCPU'].allows_amount(4) for name in names
    ] == [False, False, False, True]
    assert not probe.get_fetched_providers() & {hosts[n].uuid for n in names}


def test_spread_ignores_full_host_with_small_max_unit(cloud):
    """Placement's list request cannot tell its limits from its usage."""
    limited = {'vcpus': Inventory(4, max_unit=3), 'used': {'VCPU': 2}}
    usable, _ = cloud.configure_hosts([{}, limited])
    template = hot.build_group_template(
        3, 'spread', server_properties={'flavor': 'c4'}, level='host'
    )

    stack = cloud.create_stack(template)

    assert set(stack.get_hosts().values()) == {usable}


def test_plan_counts_assignment_with_deleted_placeholder(
    cloud, probe, database
):
    (name,) = cloud.configure_hosts([{'vcpus': 8, 'used': {'VCPU': 2}}])
    template = hot.build_group_template(1, server_properties={'flavor': 'c4'})
    paused = cloud.create_stack(
        template, environment=hot.build_hook_environment('s0'), wait=False
    )
    hot.wait_for_hooks(paused, 's0')
    (assignment,) = database.list_assignments()
    # The placeholder is not counted twice.
    cloud.create_stack(
        hot.build_group_template(1, server_properties={'flavor': 'c2'})
    ).delete()
    polling.wait_until(
        lambda: probe.read_host(name).inventory['VCPU'].used == 6,
        'the allocation to be deleted',
    )
    probe.placement.delete_allocation(assignment.placeholder_consumer_uuid)

    cloud.create_stack(template, expect='CREATE_FAILED')

    assert cloud.count_boots() == 1


def test_snapshot_detects_capacity_freed_on_full_host(cloud, probe):
    """A full host is no candidate, and a deletion keeps its generation."""
    names = cloud.configure_hosts([{'vcpus': 2, 'ram': 2, 'disk': 2}] * 5)
    ids = [probe.read_host(name).uuid for name in names]
    rest = {'VCPU': 1, 'MEMORY_MB': 2, 'DISK_GB': 2}
    probe.create_allocations(*((provider, rest) for provider in ids))
    last = probe.create_allocations(
        *((provider, {'VCPU': 1}) for provider in ids)
    )

    def get_free_vcpus():
        snapshot = probe.read_snapshot().by_name
        return [snapshot[name].inventory['VCPU'].free for name in names]

    assert get_free_vcpus() == get_free_vcpus() == [0] * 5
    assert not probe.get_fetched_providers()
    probe.placement.delete_allocation(last[2])
    assert get_free_vcpus() == [0, 0, 1, 0, 0]
    assert probe.get_fetched_providers() <= {ids[2]}


def test_concurrent_readers_see_own_allocations(cloud, probe):
    (name,) = cloud.configure_hosts([{}])
    provider = probe.read_host(name).uuid

    def allocate_and_read(exponent):
        probe.create_allocations((provider, {'MEMORY_MB': 2**exponent}))
        return bool(
            probe.read_host(name).inventory['MEMORY_MB'].used & 2**exponent
        )

    with futures.ThreadPoolExecutor(6) as pool:
        assert all(pool.map(allocate_and_read, range(12)))
    assert probe.read_host(name).server_count == 12


def test_allocations_are_atomic_and_idempotent(cloud, probe):
    (name,) = cloud.configure_hosts([{'vcpus': 4}])
    provider = probe.read_host(name).uuid

    with pytest.raises(clients.AllocationConflict) as conflict:
        probe.create_allocations(
            (provider, {'VCPU': 3}), (provider, {'VCPU': 2})
        )
    assert provider not in str(conflict.value)
    assert probe.placement.get_provider_allocations(provider) == {}
    with pytest.raises(clients.AllocationConflict):
        probe.create_allocations((str(uuid.uuid4()), {'VCPU': 1}))

    (consumer,) = probe.create_allocations((provider, {'VCPU': 3}))
    probe.put_allocations({consumer: {provider: {'VCPU': 4}}})
    assert probe.placement.get_provider_allocations(provider) == {
        consumer: {'VCPU': 4}
    }
    for _ in range(2):
        probe.placement.delete_allocation(consumer)
    assert probe.placement.get_provider_allocations(provider) == {}


def test_snapshot_counts_volume_before_backend_report(cloud, probe):
    cloud.configure_hosts(backends=[0])
    response = cloud.get_api_client().cinder(
        'POST', '/volumes', {'volume': {'size': 30}}
    )
    polling.wait_until(
        lambda: (
            cloud.get_location(response['volume']['id']).status == 'available'
        ),
        'the volume',
    )
    domains = {STORE: {'rack': 'a', 'power': 'b'}, POOL: {'rack': 'c'}}
    settings = dataclasses.replace(SETTINGS, volume_backend_domains=domains)

    pool = probe.read_host(POOL, settings=settings, include_volumes=True)
    assert pool.inventory[VOLUME_GB] == Inventory(1000, used=30)
    assert pool.domains == {
        'host': STORE,
        'zone': 'az1',
        'rack': 'c',
        'power': 'b',
    }

    cloud.configure_hosts(backends=[1])
    assert (
        probe.read_host(POOL, include_volumes=True).unavailable_reason
        == 'disabled'
    )


@pytest.mark.parametrize('login', [{'password': 'wrong'}, 'demo'])
def test_invalid_credentials_raise_configuration_error(cloud, login):
    if login == 'demo':
        credentials = cloud.sandbox.get_credentials(login)
    else:
        credentials = cloud.sandbox.get_credentials('heat') | login
    invalid_session = session.Session(identity.V3Password(**credentials))
    invalid_session.session.trust_env = False

    with pytest.raises(
        exception.ConfigurationError, match='keystone_authtoken'
    ) as error:
        clients.SnapshotReader(invalid_session, SETTINGS).read_snapshot()
    assert LOOPBACK not in str(error.value)


def test_missing_endpoint_raises_configuration_error(probe):
    with pytest.raises(exception.ConfigurationError, match='Placement'):
        probe.read_snapshot(clients.CloudSettings(region='Elsewhere'))


@pytest.mark.parametrize('service', ['Placement', 'Nova', 'Cinder'])
def test_suspended_service_raises_service_unavailable(cloud, probe, service):
    before = probe.read_snapshot(include_volumes=True)
    original_timeout, probe.session.timeout = probe.session.timeout, 1
    cloud.suspend_processes(service.lower())

    with pytest.raises(exception.ServiceUnavailable) as error:
        probe.read_snapshot(include_volumes=True)
    assert LOOPBACK not in str(error.value)

    cloud.resume_processes(service.lower())
    probe.session.timeout = original_timeout
    assert len(probe.read_snapshot(include_volumes=True).hosts) == len(
        before.hosts
    )


def test_unreachable_placement_raises_service_unavailable():
    with socket.socket() as unconnected:
        unconnected.bind((LOOPBACK, 0))
        url = f'http://{LOOPBACK}:{unconnected.getsockname()[1]}'
        client = session.Session(token_endpoint.Token(url, 'token'))
        client.session.trust_env = False
        with pytest.raises(exception.ServiceUnavailable, match='^Placement'):
            clients.PlacementClient(client).delete_allocation('any')
