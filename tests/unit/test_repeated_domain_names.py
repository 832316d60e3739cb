"""Each layer's handling of a domain name that several outer domains share."""

import dataclasses
import types

import pytest

from heat_sched_plugins import checker, exception, planning
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument, dump_member
from heat_sched_plugins.filters.move_check import context as move_check_context
from heat_sched_plugins.filters.move_check import (
    domain_capacity,
    policy_filters,
    topology,
)
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.operations.doctor import api_checks, results
from heat_sched_plugins.operations.migration import (
    destination_search,
    ordering,
)
from heat_sched_plugins.planning import matching
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
    build_volume,
    build_volume_backend,
)
from tests.unit.operations.test_migration_planner import (
    TIME_LIMIT,
    build_migration_problem,
)

LEVELS = ('zone', 'rack')
HOSTS = (
    build_host('a1', zone='az1', rack='r1'),
    build_host('a2', zone='az1', rack='r1'),
    build_host('b1', zone='az2', rack='r1'),
    build_host('b2', zone='az2', rack='r2'),
)
CLOUD = Cloud(HOSTS, LEVELS)
RACK_AFFINITY = build_policy('affinity', level='rack')


def build_servers(count):
    return [build_server(f's{index}') for index in range(count)]


def build_backend_in(**domains):
    return dataclasses.replace(build_volume_backend('pool'), domains=domains)


def test_plan_keeps_rack_affinity_in_one_zone():
    separation = build_policy('anti-affinity', path='separation')
    pair = build_request(build_servers(2), RACK_AFFINITY, separation)
    placements = planning.plan(pair, CLOUD).result.placements
    assert set(placements.values()) == {'a1', 'a2'}

    triple = build_request(build_servers(3), RACK_AFFINITY, separation)
    rejection = planning.plan(triple, CLOUD).result
    assert rejection.status is Status.INFEASIBLE
    assert 'rack has 2 hosts' in rejection.reason


def test_checker_rejects_rack_affinity_across_zones():
    problem = matching.build_problem(
        build_request(build_servers(2), RACK_AFFINITY), CLOUD
    )
    with pytest.raises(exception.BackendFailed, match='2 racks'):
        checker.validate_plan(problem, {'s0': 'a1', 's1': 'b1'})


def test_anti_affinity_treats_the_name_as_one_rack():
    triple = build_request(
        build_servers(3), build_policy('anti-affinity', level='rack')
    )
    assert planning.plan(triple, CLOUD).result.status is Status.INFEASIBLE


def test_affinity_at_a_cross_level_spans_zones():
    cloud = Cloud(HOSTS, cross_levels=('rack',))
    problem = matching.build_problem(
        build_request(build_servers(2), RACK_AFFINITY), cloud
    )
    assessment = checker.assess(problem, {'s0': 'a1', 's1': 'b1'})
    assert assessment.shortfalls == {'rule': 0}


@pytest.mark.parametrize(
    ('backend_domains', 'expected_status'),
    [
        ({'zone': 'az1', 'row': 'w1'}, Status.PLACED),
        ({'zone': 'az1'}, Status.PLACED),
        ({'zone': 'nova'}, Status.PLACED),
        ({'zone': 'az2'}, Status.INFEASIBLE),
        ({'zone': 'az1', 'row': 'w2'}, Status.INFEASIBLE),
    ],
)
def test_backend_shares_a_rack_unless_an_outer_domain_differs(
    backend_domains, expected_status
):
    domains = {'zone': 'az1', 'row': 'w1', 'rack': 'r1'}
    hosts = (
        dataclasses.replace(build_host('a1'), domains=domains),
        build_backend_in(rack='r1', **backend_domains),
    )
    pair = build_request([build_server('s'), build_volume('v')], RACK_AFFINITY)
    outcome = planning.plan(pair, Cloud(hosts, ('zone', 'row', 'rack')))
    assert outcome.result.status is expected_status


def build_move_context(policy, hosts_by_path, disabled=()):
    metadata = [
        (host.name, topology.get_metadata_key(level), domain)
        for host in HOSTS
        for level, domain in host.domains.items()
    ]
    cloud_topology = topology.Topology(LEVELS, metadata, 'nova')
    members = [build_server(path) for path in hosts_by_path]
    assignments = {
        member.path: Assignment(
            root_stack_id='stack',
            project_id='project',
            path=member.path,
            kind=member.kind,
            state=AssignmentState.PLACED,
            host='',
            domains={},
            member=dump_member(member),
        )
        for member in members
    }
    return move_check_context.MoveContext(
        document=PlanDocument(build_request(members).groups, (policy,)),
        topology=cloud_topology,
        assignments=assignments,
        locations={
            path: list(map(cloud_topology.get_location, names))
            for path, names in hosts_by_path.items()
        },
        path='moving',
        node=hosts_by_path['moving'][0],
        is_first_boot=False,
        host_availability={
            host.name: host.name not in disabled for host in HOSTS
        },
        nested_levels=LEVELS,
    )


def filter_hosts(context, host_filter, names=('a2', 'b1', 'b2')):
    """Return the hosts that pass, if each has capacity for one server."""
    candidates = [
        types.SimpleNamespace(
            host=name,
            nodename=name,
            vcpus_total=1,
            vcpus_used=0,
            total_usable_ram_mb=4096,
            free_ram_mb=4096,
            total_usable_disk_gb=1,
            free_disk_mb=1024,
            cpu_allocation_ratio=1,
            ram_allocation_ratio=1,
            disk_allocation_ratio=1,
        )
        for name in names
    ]
    passed = host_filter(context, *context.policies, candidates)
    return [candidate.host for candidate in passed]


@pytest.mark.parametrize('peer_hosts', [['a1'], ['b1', 'a2'], ['a2', 'b1']])
def test_move_filter_keeps_rack_affinity_in_one_zone(peer_hosts):
    hosts_by_path = {'moving': ['a1'], 'peer': peer_hosts}
    context = build_move_context(RACK_AFFINITY, hosts_by_path)
    assert filter_hosts(context, policy_filters.filter_by_policy) == ['a2']


def test_move_filter_treats_the_name_as_one_rack_for_anti_affinity():
    policy = build_policy('anti-affinity', level='rack')
    context = build_move_context(policy, {'moving': ['b2'], 'peer': ['a1']})
    assert filter_hosts(context, policy_filters.filter_by_policy) == ['b2']


def test_evacuation_does_not_add_up_capacity_across_zones():
    context = build_move_context(
        RACK_AFFINITY, {'moving': ['b2'], 'peer': ['b2']}, disabled=['b2']
    )
    candidates = ['a1', 'a2', 'b1']
    assert filter_hosts(
        context, domain_capacity.filter_domains_with_capacity, candidates
    ) == ['a1', 'a2']


def test_repair_joins_a_group_that_is_split_across_zones():
    members = [
        build_server('s0', host='a1'),
        build_server('s1', host='a2'),
        build_server('s2', host='b1'),
    ]
    problem = build_migration_problem(HOSTS, members, RACK_AFFINITY)
    simulator = ordering.MigrationOrderer(problem).simulator
    assert simulator.violated_policies == ['rule']
    moves = destination_search.select_destinations(
        problem, [], ['s0', 's1', 's2'], [], TIME_LIMIT
    )
    assert moves in ({'s2': 'a1'}, {'s2': 'a2'})


def test_migration_order_rejects_the_same_name_in_another_zone():
    members = [build_server('s0', host='a1'), build_server('s1', host='a1')]
    orderer = ordering.MigrationOrderer(
        build_migration_problem(HOSTS, members, RACK_AFFINITY)
    )
    assert orderer.order_moves({'s1': 'a2'}) == [('s1', 'a1', 'a2', ())]
    with pytest.raises(ordering.NoSafeOrder):
        orderer.order_moves({'s1': 'b1'})


@pytest.mark.parametrize(
    ('check_function', 'hosts', 'expected_status'),
    [
        (api_checks.check_compute_hosts, HOSTS, 'warning'),
        (api_checks.check_compute_hosts, HOSTS[:2], 'ok'),
        (
            api_checks.check_volume_backends,
            (HOSTS[0], build_backend_in(zone='az2', rack='r1')),
            'warning',
        ),
    ],
)
def test_doctor_warns_of_an_ambiguous_name(
    monkeypatch, check_function, hosts, expected_status
):
    reader = types.SimpleNamespace(
        read_snapshot=lambda **_: Cloud(hosts, LEVELS)
    )
    monkeypatch.setattr(
        api_checks.sessions, 'get_snapshot_reader', lambda: reader
    )
    monkeypatch.setattr(
        api_checks.sessions, 'is_in_catalog', lambda _service: True
    )
    check = results.run_check('check', check_function)
    assert check.status == expected_status
    is_reported = 'r1 is in more than one zone' in check.detail
    assert is_reported == (expected_status == 'warning')
