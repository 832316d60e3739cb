"""``plan`` on hosts with NUMA nodes and PCI devices."""

import dataclasses
import itertools
import random
from collections import Counter

import pytest

from heat_sched_plugins import checker, planning
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Cloud, Inventory
from heat_sched_plugins.model.numa import PciPolicy, PciPool, PciRequest
from heat_sched_plugins.model.numa_guest import build_guest
from heat_sched_plugins.model.problem import Preference, Result, Status
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning import matching, probe
from heat_sched_plugins.planning.capacity_view import CapacityView
from heat_sched_plugins.planning.numa import search
from heat_sched_plugins.planning.solver.joint import JointSolver
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)
from tests.unit.planning.numa.builders import (
    PINNED,
    assert_order_fits,
    build_numa_host,
    build_pinned_servers,
    can_create,
)

ONE_HOST = Cloud((build_numa_host('h1', 8, 8),))
TWO_HOSTS = Cloud((*ONE_HOST.hosts, build_numa_host('h2', 8, 8)))
#: These are within every slot limit of two nodes of 8, but have no order.
UNORDERABLE_SIZES = (6, 6, 4)


def plan_servers(servers, cloud, *policies):
    request = build_request(servers, *policies)
    return planning.plan(request, cloud, prefer=Preference.PACK)


def test_plan_finds_order_where_largest_first_fails():
    servers = build_pinned_servers(4, 4, 3, 3, 2)
    guests = [build_guest(server, {}) for server in servers]
    assert not can_create(ONE_HOST.hosts[0].hardware, guests)

    assert_order_fits(plan_servers(servers, ONE_HOST))


def test_create_stages_restrict_order():
    def plan_stages(*stages):
        servers = build_pinned_servers(4, 4, 3, 3, 2)
        pairs = zip(servers, stages, strict=True)
        return plan_servers(
            [dataclasses.replace(s, create_stage=n) for s, n in pairs],
            ONE_HOST,
        )

    feasible = plan_stages(1, 1, 0, 1, 1)

    assert_order_fits(feasible)
    assert feasible.assessment.create_order['h1'][0] == 's2'
    assert plan_stages(0, 0, 1, 1, 1).result.status is Status.INFEASIBLE


def test_set_without_order_is_split_between_hosts():
    outcome = plan_servers(build_pinned_servers(*UNORDERABLE_SIZES), TWO_HOSTS)

    assert_order_fits(outcome)
    assert len(outcome.assessment.create_order) == 2


def test_affinity_group_moves_whole_to_host_with_order():
    hosts = (*ONE_HOST.hosts, build_numa_host('large', 10, 10, size=10))

    outcome = plan_servers(
        build_pinned_servers(*UNORDERABLE_SIZES),
        Cloud(hosts),
        build_policy('affinity'),
    )

    assert_order_fits(outcome)
    assert list(outcome.assessment.create_order) == ['large']


def test_soft_policy_is_kept_if_another_host_has_order():
    hosts = (*ONE_HOST.hosts, build_numa_host('large', 10, 10, size=10))

    outcome = plan_servers(
        build_pinned_servers(*UNORDERABLE_SIZES),
        Cloud(hosts),
        build_policy('affinity', soft=True),
    )

    assert_order_fits(outcome)
    assert outcome.assessment.soft_cost == 0


def test_proof_covers_all_equal_hosts():
    cloud = Cloud(tuple(build_numa_host(f'h{n}', 8, 8) for n in range(100)))

    result = plan_servers(
        build_pinned_servers(*UNORDERABLE_SIZES),
        cloud,
        build_policy('affinity'),
    ).result

    assert (result.status, result.conflict) == (Status.INFEASIBLE, ('rule',))
    assert 'NUMA nodes' in result.reason


def test_exhausted_search_is_unknown_not_infeasible(monkeypatch):
    monkeypatch.setattr(search, '_MAX_BRANCHES', 1)

    outcome = plan_servers(build_pinned_servers(*UNORDERABLE_SIZES), ONE_HOST)

    assert outcome.result.status is Status.UNKNOWN


def draw_case(rng):
    hosts = tuple(
        build_numa_host(
            f'h{index}',
            rng.randint(4, 8),
            rng.randint(4, 8),
            packs_nodes=rng.random() < 0.3,
            pci_pools=(
                PciPool(frozenset(['gpu']), 2, node_id=rng.randrange(2)),
            ),
        )
        for index in range(2)
    )
    servers = []
    remaining = sum(host.inventory['PCPU'].free for host in hosts)
    while remaining >= 2 and len(servers) < 6:
        size = min(rng.randint(2, 6), remaining)
        specs = dict(PINNED)
        if rng.random() < 0.2:
            specs['pci_passthrough:alias'] = 'gpu:1'
        elif size % 2 == 0 and rng.random() < 0.2:
            specs['hw:numa_nodes'] = '2'
        servers.append(build_server(f's{len(servers)}', size, specs))
        remaining -= size
    return servers, Cloud(hosts, pci_aliases={'gpu': PciPolicy.LEGACY})


def has_plan(servers, cloud):
    """Try every split between the two hosts, and every order."""
    guests = Counter(build_guest(s, cloud.pci_aliases) for s in servers)

    def has_order(host, counts):
        orders = set(itertools.permutations(counts.elements()))
        return any(can_create(host.hardware, order) for order in orders)

    for counts in itertools.product(*(range(n + 1) for n in guests.values())):
        first = Counter(dict(zip(guests, counts, strict=True)))
        shares = sorted(
            zip(cloud.hosts, (first, guests - first), strict=True),
            key=lambda share: share[1].total(),
        )
        if all(has_order(*share) for share in shares):
            return True
    return False


@pytest.mark.parametrize('seed', range(20))
def test_status_equals_brute_force(seed):
    servers, cloud = draw_case(random.Random(seed))

    outcome = plan_servers(servers, cloud)

    if has_plan(servers, cloud):
        assert_order_fits(outcome)
    else:
        assert outcome.result.status is Status.INFEASIBLE
    assert plan_servers(servers, cloud).result == outcome.result


def place_first_fit(problem):
    """A third-party backend that knows only demands and inventories."""
    free = {
        host.name: Counter({k: v.free for k, v in host.inventory.items()})
        for host in problem.cloud.hosts
    }
    placements = {}
    for path, member in problem.request.members.items():
        demand = Counter(() if member.host else problem.shapes[path].demand)
        hosts = (name for name in free if demand <= free[name])
        placements[path] = member.host or next(hosts, None)
        if placements[path] is None:
            return Result(Status.UNKNOWN)
        free[placements[path]] -= demand
    return Result(Status.PLACED, placements)


@pytest.mark.parametrize('sizes', [(5, 5, 5), UNORDERABLE_SIZES])
def test_third_party_backend_needs_no_numa_logic(sizes):
    request = build_request(build_pinned_servers(*sizes))
    problem = matching.build_problem(request, TWO_HOSTS)
    with pytest.raises(checker.NoCreateOrder):
        checker.validate_plan(problem, place_first_fit(problem).placements)

    result = search.solve_with_hardware(problem, place_first_fit)

    assert (
        len(checker.validate_plan(problem, result.placements).create_order)
        == 2
    )


def test_request_without_guests_reaches_backend_unchanged():
    request = build_request([build_server('a')])
    problem = matching.build_problem(request, TWO_HOSTS)
    received = []

    def record_problem(backend_problem):
        received.append(backend_problem)
        return JointSolver().solve(backend_problem)

    search.solve_with_hardware(problem, record_problem)

    assert len(received) == 1 and received[0] is problem


@pytest.mark.parametrize('sizes', [(5, 5, 5), UNORDERABLE_SIZES])
def test_previous_host_is_not_used_without_order(sizes):
    servers = build_pinned_servers(*sizes, previous_host='h1')

    outcome = plan_servers(servers, TWO_HOSTS)

    assert_order_fits(outcome)
    assert len(outcome.assessment.create_order['h1']) == 2


def test_probe_respects_nodes():
    request = build_request(build_pinned_servers(*UNORDERABLE_SIZES))

    assert probe.find_placement(request, ONE_HOST) is None
    assert len(set(probe.find_placement(request, TWO_HOSTS).values())) == 2


def test_ports_use_node_of_their_physical_network():
    pools = (PciPool(frozenset(['physnet:data']), 8, node_id=1),)
    cloud = Cloud((build_numa_host('h1', 8, 8, pci_pools=pools),))

    def plan_ports(policy):
        ports = (PciRequest('physnet:data', policy=policy),)
        servers = build_pinned_servers(5, 5, pci_requests=ports)
        return plan_servers(servers, cloud)

    assert_order_fits(plan_ports(PciPolicy.PREFERRED))
    assert plan_ports(None).result.status is Status.INFEASIBLE
    assert 'physical network data' in plan_ports(None).result.reason


def test_removed_usage_frees_nodes_with_warning():
    existing = build_request(build_pinned_servers(8, host='h1'))
    view = CapacityView(Cloud((build_numa_host('h1', 0, 4),)))
    usage = view.compute_usage('stack', existing, {'s0': 'h1'})
    servers = build_pinned_servers(8)

    freed = plan_servers(servers, view.remove_usage(usage).cloud)
    unclaimed = view.remove_usage(usage, is_claimed=False)

    assert len(freed.assessment.warnings) == 1
    assert not plan_servers(servers, unclaimed.cloud).assessment


def test_warnings_name_network_affinity_and_devices_in_placement():
    pool = PciPool(frozenset(['a100']), 2, node_id=0)
    host = build_numa_host('h', 8, 8, pci_pools=(pool,))
    hardware = dataclasses.replace(host.hardware, has_network_affinity=True)
    cloud = Cloud((host,), pci_aliases={'a100': PciPolicy.LEGACY})
    alias = {'pci_passthrough:alias': 'a100:1'}
    servers = [
        build_server('pinned', specs=PINNED | alias),
        build_server('unpinned', specs=alias),
    ]
    assert not plan_servers(servers, cloud).assessment.warnings

    cloud = dataclasses.replace(
        cloud,
        hosts=(dataclasses.replace(host, hardware=hardware),),
        rules=SchedulerRules(pci_in_placement=True),
    )
    networks, devices = plan_servers(servers, cloud).assessment.warnings
    assert ' pinned:' in networks and 'networks' in networks
    assert ' pinned:' in devices and 'Placement' in devices


def test_warnings_name_each_unchecked_requirement():
    cloud = Cloud((build_host('secret', inventory={'PCPU': Inventory(8)}),))
    servers = [
        build_server('plain', specs={'hw:cpu_cores': '1'}),
        build_server('pinned', specs=PINNED),
        build_server('spec', specs={'hw:viommu_model': 'intel'}),
        build_server('alias', specs={'pci_passthrough:alias': 'a100:1'}),
        build_server('port', pci_requests=(PciRequest('physnet:data'),)),
        build_server('qos', unmodeled_requirements=('the bandwidth of p',)),
        build_server('existing', specs=PINNED, host='secret'),
    ]
    expected = {
        'pinned': 'NUMA',
        'spec': 'hw:viommu_model',
        'alias': 'a100',
        'port': 'physical network data',
        'qos': 'the bandwidth of p',
    }

    warnings = plan_servers(servers, cloud).assessment.warnings

    for warning, (path, cause) in zip(warnings, expected.items(), strict=True):
        assert f' {path}:' in warning and cause in warning
        assert 'secret' not in warning


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('hw:numa_nodes', '0'),
        ('hw:numa_nodes', '3'),
        ('hw:numa_nodes', '1000'),
        ('hw:numa_cpus.0', '0-1'),
        ('hw:mem_page_size', 'huge'),
        ('hw:cpu_thread_policy', 'avoid'),
        ('hw:pci_numa_affinity_policy', 'near'),
        ('pci_passthrough:alias', 'a100'),
    ],
)
def test_invalid_spec_is_named(key, value):
    server = build_server('a', 4, {**PINNED, key: value})

    with pytest.raises(
        InvalidInput, match=r'Flavor c4: .*(hw|pci_passthrough):'
    ):
        plan_servers([server], ONE_HOST)
