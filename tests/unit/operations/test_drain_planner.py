"""Drains of several hosts, swaps, waivers, cells and parallel moves."""

import dataclasses
import itertools
import random
import types

import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.model.request import PolicyOrigin
from heat_sched_plugins.operations.migration import concurrency, planner
from heat_sched_plugins.operations.migration.problem import Method, Move
from heat_sched_plugins.operations.migration.problem_loader import (
    MigrationProblemLoader,
)
from heat_sched_plugins.operations.migration.simulation import MoveSimulator
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_server,
)
from tests.unit.operations.test_migration_planner import (
    TIME_LIMIT,
    assert_plan_is_minimal,
    build_migration_problem,
)
from tests.unit.operations.test_server_move import SERVER

DRAINED_HOSTS = ['h0', 'h1']


def build_servers(*hosts):
    return [build_server(f's{i}', host=host) for i, host in enumerate(hosts)]


def build_rack_hosts(count, vcpus=16):
    """Return hosts h0, h1... with two in each rack."""
    return [
        build_host(f'h{i}', vcpus, rack=f'r{i // 2}') for i in range(count)
    ]


def build_rack_drain(seed):
    """Return four servers on five nearly full hosts, with r0 disabled."""
    rng = random.Random(seed)
    while True:
        hosts = [
            build_host(f'h{i}', rng.choice([2, 3, 4]), rack=f'r{i // 2}')
            for i in range(5)
        ]
        servers = [
            build_server(f's{i}', rng.choice([1, 2, 3]), host=host.name)
            for i, host in enumerate([hosts[0], *rng.choices(hosts, k=3)])
        ]
        groups = {
            name: rng.sample([server.path for server in servers], 2)
            for name in 'ab'
        }
        policies = [
            build_policy(
                rng.choice(['affinity', 'anti-affinity', 'spread']),
                name,
                f'p{name}',
                level=rng.choice(['host', 'rack']),
            )
            for name in groups
        ]
        problem = build_migration_problem(
            hosts, servers, *policies, groups=groups
        ).disable_hosts(DRAINED_HOSTS)
        inventories = (host.inventory['VCPU'] for host in problem.cloud.hosts)
        if all(item.used <= item.capacity for item in inventories) and (
            not MoveSimulator(problem).violated_policies
        ):
            return problem


@pytest.mark.parametrize('seed', range(20))
def test_rack_drain_move_count_equals_brute_force(seed):
    problem = build_rack_drain(seed)
    plan = planner.plan_drain(problem, DRAINED_HOSTS, TIME_LIMIT)
    assert_plan_is_minimal(problem, plan)


def test_blocked_group_does_not_keep_the_rest_of_its_stack():
    problem = build_migration_problem(
        build_rack_hosts(4),
        build_servers('h0', 'h2', 'h0', 'h1', 'h1'),
        build_policy('anti-affinity', 'db', 'db_apart', level='rack'),
        build_policy('anti-affinity', 'web', 'web_apart'),
        groups={'db': ['s0', 's1'], 'web': ['s2', 's3']},
    )
    plan = planner.plan_drain(problem, DRAINED_HOSTS, TIME_LIMIT)
    assert plan.destinations.keys() == {'s2', 's3', 's4'}
    (blocker,) = plan.blockers
    assert blocker.startswith('s0 ')


def test_full_hosts_swap_through_intermediate_host():
    # The spare host is in the rack of the two servers that must part.
    hosts = [
        build_host('h0', 2, rack='r0'),
        build_host('spare', 1, rack='r0'),
        build_host('h1', 2, rack='r1'),
    ]
    problem = build_migration_problem(
        hosts,
        build_servers('h0', 'h0', 'h1', 'h1'),
        build_policy('anti-affinity', 'a', 'pa', level='rack'),
        build_policy('affinity', 'b', 'pb', max_domains=1),
        groups={'a': ['s0', 's1'], 'b': ['s0', 's2']},
    )
    problem = dataclasses.replace(
        problem, movable=dict.fromkeys(['s1', 's2'], 'stack')
    )
    plan = planner.plan_repair(problem, TIME_LIMIT)
    assert [move[:3] for move in plan.moves] == [
        ('s1', 'h0', 'spare'),
        ('s2', 'h1', 'h0'),
        ('s1', 'spare', 'h1'),
    ]


@pytest.mark.parametrize(('min_domains', 'expected'), [(1, 3), (3, 0)])
def test_spread_leaves_drained_rack_unless_violated(min_domains, expected):
    problem = build_migration_problem(
        build_rack_hosts(6),
        build_servers(*['h0', 'h2', 'h4'] * 3),
        build_policy('spread', level='rack', min_domains=min_domains),
    ).disable_hosts(DRAINED_HOSTS)
    plan = planner.plan_drain(problem, DRAINED_HOSTS, TIME_LIMIT)
    assert len(plan.moves) == expected
    assert bool(MoveSimulator(problem).filter_hosts('s0', ['h2'])) is bool(
        expected
    )


def test_server_stays_in_its_cell():
    problem = build_migration_problem(
        [
            build_host('h0', cell='east'),
            build_host('h1', 1, cell='east'),
            build_host('h2', 64, cell='west'),
        ],
        build_servers('h0', 'h0'),
    )
    problem = dataclasses.replace(problem, movable={'s0': 'a', 's1': 'b'})
    plan = planner.plan_drain(problem, ['h0'], TIME_LIMIT)
    assert [move.destination for move in plan.moves] == ['h1']
    assert len(plan.blockers) == 1


def test_servers_of_nova_group_get_distinct_hosts():
    problem = build_migration_problem(
        [*build_rack_hosts(3), build_host('small', 1)],
        build_servers('h0', 'h1'),
        build_policy('anti-affinity', origin=PolicyOrigin.NOVA_SERVER_GROUP),
    )
    problem = dataclasses.replace(problem, movable={'s0': 'a', 's1': 'b'})
    plan = planner.plan_drain(problem, DRAINED_HOSTS, TIME_LIMIT)
    assert set(plan.destinations.values()) == {'h2', 'small'}


def test_allowed_violation_has_least_shortfall():
    problem = build_migration_problem(
        build_rack_hosts(8),
        [*build_servers('h0', 'h1', 'h2', 'h4'), build_server('x', host='h0')],
        build_policy('anti-affinity', 'g', 'host'),
        build_policy('survive', 'g', 'racks', level='rack', keep=3),
        groups={'g': ['s0', 's1', 's2', 's3']},
    )
    problem = dataclasses.replace(
        problem, movable=problem.movable | {'x': 'other'}
    )
    hosts = ['h0', 'h1', 'h3', 'h5', 'h6']
    assert planner.plan_drain(problem, hosts, TIME_LIMIT).blockers

    plan = planner.plan_drain(problem, hosts, TIME_LIMIT, allow_violation=True)

    simulator = MoveSimulator(problem)

    def sum_shortfalls(destinations):
        placements = problem.placements | destinations
        assessment = checker.assess(simulator.problem, placements)
        return sum(assessment.shortfalls.values())

    assert not plan.blockers
    assert sum_shortfalls(plan.destinations) == min(
        sum_shortfalls({'s0': first, 's1': second})
        for first, second in itertools.product(['h2', 'h4', 'h7'], repeat=2)
    )
    assert len(plan.moves) == 3
    (waived_move,) = (move for move in plan.moves if move.waived_policies)
    assert waived_move.waived_policies == ('host',)


@pytest.mark.parametrize(
    ('policy_type', 'expected'), [('affinity', ['h1']), ('exclusive', [])]
)
def test_violation_is_last_resort_and_never_exclusive(policy_type, expected):
    problem = build_migration_problem(
        build_rack_hosts(2),
        build_servers('h0', 'h1'),
        build_policy(policy_type, 'g'),
        groups={'g': ['s0']},
    )
    plan = planner.plan_drain(problem, ['h0'], TIME_LIMIT, True)
    assert list(plan.moves) == [Move('s0', 'h0', host) for host in expected]


def test_soft_repair_lowers_shortfall_and_reports_remainder():
    problem = build_migration_problem(
        build_rack_hosts(2),
        build_servers('h0', 'h0', 'h0'),
        build_policy('anti-affinity', soft=True),
    )
    assert not planner.plan_repair(problem, TIME_LIMIT).moves
    plan = planner.plan_repair(problem, TIME_LIMIT, include_soft=True)
    assert [move.destination for move in plan.moves] == ['h1']
    assert len(plan.warnings) == 1


def test_only_independent_moves_run_together():
    problem = build_migration_problem(
        build_rack_hosts(8),
        build_servers('h0', 'h0', 'h0', 'h1', 'h2', 'h0', 'h0'),
        build_policy('survive', 'pair', 'p', keep=1, soft=True),
        build_policy('exclusive', 'alone', 'q'),
        groups={'pair': ['s0', 's1'], 'alone': ['s5']},
    )
    moves = [
        Move('s0', 'h0', 'h3'),
        Move('s1', 'h0', 'h4'),
        Move('s3', 'h1', 'h5'),
        Move('s4', 'h2', 'h1'),
        Move('s2', 'h0', 'h6'),
        Move('s5', 'h0', 'h7'),
        Move('s6', 'h0', 'h2'),
    ]
    assert [*concurrency.iter_independent_moves(problem, moves)] == [0, 2, 4]
    assert [*concurrency.iter_independent_moves(problem, moves[5:])] == [0]


@pytest.mark.parametrize(
    ('forced_down', 'drained_hosts', 'expected'),
    [(True, {'h0'}, True), (False, {'h0'}, False), (True, set(), False)],
)
def test_evacuation_needs_drained_and_forced_down_host(
    forced_down, drained_hosts, expected
):
    loader = types.SimpleNamespace(
        _hosts={},
        services={'h0': {'state': 'down', 'forced_down': forced_down}},
        drained_hosts=drained_hosts,
    )
    method = MigrationProblemLoader._select_method(loader, SERVER)
    assert isinstance(method, Method) is expected
    assert (method is Method.EVACUATE) is expected
