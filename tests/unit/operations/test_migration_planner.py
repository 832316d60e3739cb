"""Repair and drain plan the fewest migrations, in a safe order."""

import dataclasses
import itertools
import random

import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.model.cloud import Cloud, Inventory
from heat_sched_plugins.operations.migration import minimum_moves, planner
from heat_sched_plugins.operations.migration.ordering import (
    MigrationOrderer,
    NoSafeOrder,
)
from heat_sched_plugins.operations.migration.problem import MigrationProblem
from heat_sched_plugins.operations.migration.simulation import MoveSimulator
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)

TIME_LIMIT = 60
POLICY_TYPES = ['affinity', 'anti-affinity', 'spread', 'exclusive']
LEVELS = ['host', 'host', 'rack']


def build_migration_problem(hosts, members, *policies, groups=None):
    """Return a problem of one stack, with its servers' usage on the hosts."""

    def add_usage(host):
        vcpus = [
            member.flavor.vcpus
            for member in members
            if member.host == host.name
        ]
        inventory = Inventory(host.inventory['VCPU'].capacity, sum(vcpus))
        return dataclasses.replace(
            host,
            inventory={**host.inventory, 'VCPU': inventory},
            server_count=len(vcpus),
        )

    return MigrationProblem(
        build_request(members, *policies, groups=groups),
        Cloud(tuple(map(add_usage, hosts)), ('zone', 'rack')),
        {member.path: 'stack' for member in members},
        {
            policy.path: frozenset(
                host.get_domain(policy.level) for host in hosts
            )
            for policy in policies
        },
    )


def build_random_problem(seed, unavailable_reason=None):
    """Return five servers on four hosts. The reason applies to h0."""
    rng = random.Random(seed)
    hosts = [
        build_host(f'h{index}', rng.choice([3, 4, 6]), rack=f'r{index // 2}')
        for index in range(4)
    ]
    hosts[0] = dataclasses.replace(
        hosts[0], unavailable_reason=unavailable_reason
    )
    free_vcpus = {host.name: host.inventory['VCPU'].capacity for host in hosts}
    members = []
    for index in range(5):
        vcpus = rng.choice([1, 1, 2])
        host_name = rng.choice(
            [name for name, free in free_vcpus.items() if free >= vcpus]
        )
        free_vcpus[host_name] -= vcpus
        members.append(build_server(f's{index}', vcpus, host=host_name))
    paths = [member.path for member in members]
    groups = {name: rng.sample(paths, rng.randint(2, 3)) for name in 'ab'}
    policies = [
        build_policy(
            rng.choice(POLICY_TYPES),
            name,
            f'p{name}',
            level=rng.choice(LEVELS),
        )
        for name in groups
    ]
    return build_migration_problem(hosts, members, *policies, groups=groups)


def is_valid_placement(problem, placements):
    """Return whether all fit on available hosts, and no policy is violated."""
    for host in problem.cloud.hosts:
        used = sum(
            member.flavor.vcpus
            for path, member in problem.request.members.items()
            if placements[path] == host.name
        )
        capacity = host.inventory['VCPU'].capacity
        if used > (0 if host.unavailable_reason else capacity):
            return False
    return not any(checker.assess(problem, placements).shortfalls.values())


def set_placements(simulator, placements):
    for path, host in placements.items():
        simulator.move_server(path, host)


def list_allowed_hosts(simulator, path):
    hosts = simulator.problem.shapes[path].hosts - {simulator.placements[path]}
    return simulator.filter_hosts(
        path, [h for h in sorted(hosts) if simulator.has_capacity(path, h)]
    )


def find_min_move_count(migration_problem):
    """Search all sequences of moves, breadth first. None if all fail."""
    simulator = MoveSimulator(migration_problem)
    paths = list(simulator.placements)
    states = visited = {tuple(simulator.placements.values())}
    move_count = 0
    while states:
        all_placements = [dict(zip(paths, s, strict=True)) for s in states]
        if any(
            is_valid_placement(simulator.problem, p) for p in all_placements
        ):
            return move_count
        states = set()
        for placements in all_placements:
            set_placements(simulator, placements)
            states.update(
                tuple({**placements, path: host}.values())
                for path in paths
                for host in list_allowed_hosts(simulator, path)
            )
        states -= visited
        visited = visited | states
        move_count += 1
    return None


def assert_plan_is_minimal(problem, plan):
    expected_count = find_min_move_count(problem)
    assert (None if plan.blockers else len(plan.moves)) == expected_count
    simulator = MoveSimulator(problem)
    for move in plan.moves:
        assert move.source == simulator.placements[move.path]
        assert move.destination in list_allowed_hosts(simulator, move.path)
        simulator.move_server(move.path, move.destination)
    assert plan.blockers or is_valid_placement(
        simulator.problem, simulator.placements
    )


@pytest.mark.parametrize('seed', range(30))
def test_repair_migration_count_equals_brute_force(seed):
    problem = build_random_problem(seed)
    assert_plan_is_minimal(problem, planner.plan_repair(problem, TIME_LIMIT))


@pytest.mark.parametrize('seed', range(15))
def test_drain_migration_count_equals_brute_force(seed):
    problems = (
        build_random_problem(f'{seed} {attempt}', 'disabled')
        for attempt in range(1000)
    )
    problem = next(
        problem
        for problem in problems
        if not MoveSimulator(problem).violated_policies
    )
    plan = planner.plan_drain(problem, ['h0'], TIME_LIMIT)
    assert_plan_is_minimal(problem, plan)


@pytest.mark.parametrize(
    ('policy_type', 'properties'),
    [
        ('anti-affinity', {}),
        ('anti-affinity', {'max_per_domain': 2}),
        ('affinity', {}),
        ('affinity', {'max_domains': 2}),
        ('spread', {}),
        ('spread', {'max_skew': 2, 'min_domains': 3}),
    ],
)
@pytest.mark.parametrize(
    'groups',
    [
        {'top': ['s0', 's1', 's2', 's3']},
        {'top': ['a', 's2', 's3'], 'a': ['s0', 's1']},
        {'top': ['a', 'b', 's3'], 'a': ['s0', 's1'], 'b': ['s1', 's2']},
    ],
    ids=['flat', 'nested', 'overlapping'],
)
def test_minimum_moves_is_lower_bound(policy_type, properties, groups):
    hosts = [build_host(f'h{index}') for index in range(3)]
    paths = [f's{index}' for index in range(4)]
    migration_problem = build_migration_problem(
        hosts,
        [build_server(path, host='h0') for path in paths],
        build_policy(policy_type, 'top', 'p', **properties),
        groups=groups,
    )
    problem = MoveSimulator(migration_problem).problem
    all_placements = [
        dict(zip(paths, names, strict=True))
        for names in itertools.product(problem.cloud.by_name, repeat=4)
    ]
    valid_placements = [
        placements
        for placements in all_placements
        if not checker.assess(problem, placements).shortfalls['p']
    ]
    for sources in all_placements:
        min_count = min(
            (
                len(sources.items() - valid.items())
                for valid in valid_placements
            ),
            default=len(paths),
        )
        moves = minimum_moves.select_minimum_moves(problem, sources, ['p'])
        assert len(moves) <= min_count
        if len(groups) == 1 and valid_placements:
            assert len(moves) == min_count


def test_repair_migrates_server_that_soft_policy_prefers():
    problem = build_migration_problem(
        [build_host('h0'), build_host('h1')],
        [
            build_server('s0', host='h0'),
            build_server('s1', host='h0'),
            build_server('peer', host='h1'),
        ],
        build_policy('anti-affinity', 'pair', 'apart'),
        build_policy('affinity', 'near', 'together', soft=True),
        groups={'pair': ['s0', 's1'], 'near': ['s0', 'peer']},
    )
    plan = planner.plan_repair(problem, TIME_LIMIT)
    assert plan.destinations == {'s0': 'h1'}


@pytest.mark.parametrize('vcpus', [(1, 2), (2, 1)])
def test_repair_migrates_server_that_can_stay_in_zone(vcpus):
    problem = build_migration_problem(
        [build_host('h0'), build_host('h1', 1), build_host('h2', zone='az2')],
        [build_server(f's{i}', vcpus[i], host='h0') for i in range(2)],
        build_policy('anti-affinity'),
    )
    plan = planner.plan_repair(problem, TIME_LIMIT)
    assert plan.destinations == {f's{vcpus.index(1)}': 'h1'}


def test_migration_order_frees_destination_first():
    problem = build_migration_problem(
        [
            build_host('h0', 4, unavailable_reason='disabled'),
            build_host('h1', 4),
            build_host('h2', 2),
        ],
        [
            build_server('large', 4, host='h0'),
            build_server('small', 2, host='h1'),
        ],
    )
    plan = planner.plan_drain(problem, ['h0'], TIME_LIMIT)
    expected = [('small', 'h2'), ('large', 'h1')]
    assert list(plan.destinations.items()) == expected


def test_swap_without_intermediate_host_is_rejected():
    problem = build_migration_problem(
        [build_host('h0', 2), build_host('h1', 2)],
        [
            build_server(f's{index}', host=f'h{index // 2}')
            for index in range(4)
        ],
        build_policy('anti-affinity', 'pair', 'pair-policy'),
        groups={'pair': ['s0', 's1']},
    )
    with pytest.raises(NoSafeOrder):
        MigrationOrderer(problem).order_moves({'s1': 'h1', 's2': 'h0'})
    plan = planner.plan_repair(problem, TIME_LIMIT)
    assert not plan.destinations
    (blocker,) = plan.blockers
    assert 'pair-policy' in blocker


def test_drain_continues_after_blocked_stack():
    problem = build_migration_problem(
        [build_host('h0', unavailable_reason='disabled'), build_host('h1')],
        [
            build_server('db-0', host='h0'),
            build_server('db-1', host='h1'),
            build_server('ungrouped', host='h0'),
        ],
        build_policy('anti-affinity', 'pair'),
        groups={'pair': ['db-0', 'db-1']},
    )
    problem = dataclasses.replace(
        problem, movable=problem.movable | {'ungrouped': 'other'}
    )
    plan = planner.plan_drain(problem, ['h0'], TIME_LIMIT)
    assert plan.destinations == {'ungrouped': 'h1'}
    (blocker,) = plan.blockers
    assert blocker.startswith('db-0 ')


def test_drain_prefers_source_zone():
    problem = build_migration_problem(
        [
            build_host('h0', unavailable_reason='disabled'),
            build_host('other-zone', 64, zone='az2'),
            build_host('same-zone', 1),
        ],
        [build_server('server', host='h0')],
    )
    plan = planner.plan_drain(problem, ['h0'], TIME_LIMIT)
    assert plan.destinations == {'server': 'same-zone'}


def test_large_repair_migrates_only_excess_servers():
    problem = build_migration_problem(
        [
            build_host(f'h{index}', rack=f'r{index // 20}')
            for index in range(400)
        ],
        [
            build_server(f's{index}', host=f'h{index % 190}')
            for index in range(200)
        ],
        build_policy('anti-affinity'),
    )
    plan = planner.plan_repair(problem, TIME_LIMIT)
    assert len(plan.destinations) == 10
    assert len(set((problem.placements | plan.destinations).values())) == 200
