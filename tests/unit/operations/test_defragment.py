"""The fewest migrations after which a stack fits, against brute force."""

import dataclasses
import functools
import random

import pytest

from heat_sched_plugins.cloudfile.workload import ServerState, Workload
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.operations.capacity import cloud_state, defragment
from tests.fixtures import random_cases
from tests.fixtures.brute_force import BruteForce
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)


def build_cloud(hosts, members):
    hosts = (random_cases.add_existing_usage(h, members) for h in hosts)
    return Cloud(tuple(hosts), ('zone', 'rack'))


def plan_moves(hosts, existing, request, unmovable_paths=()):
    servers = {
        path: ServerState(
            path, move='none' if path in unmovable_paths else 'live'
        )
        for path in existing.members
    }
    cloud = build_cloud(hosts, existing.members.values())
    spread_domains = {
        policy.path: frozenset(cloud.list_domains(policy.level))
        for policy in existing.policies
    }
    workload = Workload(existing, servers, spread_domains)
    state = cloud_state.build_state(cloud, workload)
    return defragment.plan_defragmentation(state, request, 10)


def generate_case(seed):
    """Return nearly full hosts, their servers and policies, and a stack."""
    rng = random.Random(seed)
    hosts = [build_host(f'h{i}', 8, rack=f'r{i // 2}') for i in range(4)]
    members = []
    for host in hosts:
        sizes = rng.choice([[1, 2], [2, 3], [3], [4], [2, 2], [1, 4], [5]])
        for size in sizes:
            members.append(
                build_server(f's{len(members)}', size, host=host.name)
            )
    paths = [member.path for member in members]
    groups = {f'g{i}': rng.sample(paths, rng.randint(2, 3)) for i in range(2)}
    policies = [
        build_policy(
            rng.choice([*['anti-affinity'] * 2, 'affinity', 'spread']),
            group,
            f'{group} policy',
            level=rng.choice(['host', 'rack']),
        )
        for group in groups
    ]
    existing = build_request(members, *policies, groups=groups)
    # The filter has further rules for a group that is violated already.
    brute_force = BruteForce(existing, build_cloud(hosts, members))
    satisfied = [p for p in policies if brute_force.is_feasible([p.path])]
    sizes = rng.choice([[8], [7], [6, 6], [7, 5], [7, 7], [8, 3], [5, 5, 4]])
    request = build_request(
        [build_server(f'new{i}', size) for i, size in enumerate(sizes)],
        *rng.choice([[], [build_policy('anti-affinity', level='rack')]])[
            len(sizes) > 2 :
        ],
    )
    existing = dataclasses.replace(existing, policies=tuple(satisfied))
    return hosts, existing, request


class MoveOracle:
    """Searches all sequences of moves that keep capacity and policies."""

    def __init__(self, hosts, existing, request):
        self._hosts, self._existing, self._request = hosts, existing, request
        self._checker = BruteForce(existing, build_cloud(hosts, []))
        self.initial = {p: m.host for p, m in existing.members.items()}
        self._fits_usage = functools.cache(self._fits_usage)

    def is_valid(self, plan):
        policies = self._existing.policies
        return max(self._get_usage(plan)) <= 8 and not any(
            self._checker.compute_shortfall(p, plan, policies)
            for p in policies
        )

    def fits_stack(self, plan):
        return self._fits_usage(self._get_usage(plan))

    def count_fewest_moves(self):
        plans, visited = [self.initial], set()
        for count in range(100):
            if not plans:
                break
            if any(map(self.fits_stack, plans)):
                return count
            successors = {
                tuple(successor.values()): successor
                for plan in plans
                for path in plan
                for host in self._hosts
                for successor in [{**plan, path: host.name}]
            }
            plans = [successors[key] for key in successors.keys() - visited]
            plans = list(filter(self.is_valid, plans))
            visited.update(successors)
        return None

    def _get_usage(self, plan):
        members = self._existing.members
        return tuple(
            sum(members[p].flavor.vcpus for p in plan if plan[p] == host.name)
            for host in self._hosts
        )

    def _fits_usage(self, usage):
        hosts = tuple(
            build_host(host.name, 8, used, rack=host.domains['rack'])
            for host, used in zip(self._hosts, usage, strict=True)
        )
        return BruteForce(self._request, Cloud(hosts)).is_feasible(['rule'])


@pytest.mark.parametrize('seed', range(8 * random_cases.ROUNDS))
def test_move_count_equals_brute_force(seed):
    case = generate_case(seed)
    oracle = MoveOracle(*case)

    result = plan_moves(*case)

    expected = oracle.count_fewest_moves()
    assert bool(result.plan.blockers) == (expected is None)
    assert len(result.plan.moves) == (expected or 0) >= result.lower_bound
    plan = dict(oracle.initial)
    for move in result.plan.moves:
        plan[move.path] = move.destination
        assert oracle.is_valid(plan)
    assert oracle.fits_stack(plan) == (expected is not None)


@pytest.mark.parametrize('restriction', ['pin', 'soft', 'unmovable', 'zone'])
def test_restricted_server_stays(restriction):
    """Without the restriction, moving ``big`` alone would suffice."""
    hosts = [build_host('h0', 8), build_host('h1', 8, zone='az2')]
    members = [
        build_server(
            'big',
            3,
            host='h0',
            zone='az1' if restriction == 'zone' else None,
            pinned_domains={'host': {'host': 'h0'}},
        ),
        build_server('a', host='h1'),
        build_server('b', host='h1'),
    ]
    policies = {
        'pin': [build_policy('pin', 'big group')],
        'soft': [build_policy('pin', 'big group', soft=True)],
    }.get(restriction, [])
    existing = build_request(members, *policies, groups={'big group': ['big']})

    result = plan_moves(
        hosts,
        existing,
        build_request([build_server('new', 8)]),
        ['big'] if restriction == 'unmovable' else [],
    )

    assert result.plan.destinations == {'a': 'h0', 'b': 'h0'}
    assert result.lower_bound == 2


def test_large_cloud_clears_the_cheapest_hosts_within_their_zones():
    hosts = [
        build_host(f'h{i}', 8, zone=f'az{i % 2}', rack=f'r{i % 10}')
        for i in range(100)
    ]
    members = [
        build_server(f's{i}-{j}', host=f'h{i}')
        for i in range(100)
        for j in range(2 if i in (41, 77) else 4)
    ]
    request = build_request([build_server(name, 8) for name in 'ab'])

    result = plan_moves(hosts, build_request(members), request)

    assert len(result.plan.moves) == result.lower_bound == 4
    assert {move.source for move in result.plan.moves} == {'h41', 'h77'}
    assert all(int(move.destination[1:]) % 2 for move in result.plan.moves)


def test_host_is_emptied_for_an_exclusive_stack():
    hosts = [build_host(f'h{index}', 8) for index in range(2)]
    members = [
        build_server(path, host=host)
        for path, host in {'a': 'h0', 'b': 'h0', 'c': 'h1'}.items()
    ]
    request = build_request([build_server('new')], build_policy('exclusive'))

    result = plan_moves(hosts, build_request(members), request)

    assert result.plan.destinations == {'c': 'h0'}
