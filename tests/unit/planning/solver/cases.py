"""Problems that the solver's tests share."""

import functools
import itertools
import random
from typing import NamedTuple

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.subproblem import Subproblem
from tests.fixtures.brute_force import BruteForce
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)
from tests.fixtures.random_cases import (
    FEATURES,
    POLICY_TYPES,
    ROUNDS,
    generate_case,
    sample_features,
)

#: Each type alone, each pair of types, and all types together.
TYPE_COMBINATIONS = [
    *itertools.combinations(POLICY_TYPES, 1),
    *itertools.combinations_with_replacement(POLICY_TYPES, 2),
    tuple(POLICY_TYPES),
]


class SolvedCase(NamedTuple):
    """A random case, with all of its valid plans."""

    seed: int
    request: Request
    cloud: Cloud
    reference: BruteForce
    valid_plans: list[dict[str, str]]


def iter_solved_cases(types, count, soft_probability=0):
    """Yield ``count`` cases for each round. The first has every feature."""
    for seed in range(count * ROUNDS):
        yield _solve_case(seed, types, soft_probability)


# Several tests use the same cases, and the brute force dominates their time.
@functools.lru_cache(1024)
def _solve_case(seed, types, soft_probability):
    features = sample_features(f'{types}{seed}') if seed else FEATURES
    request, cloud = generate_case(seed, types, features, soft_probability)
    reference = BruteForce(request, cloud)
    plans = list(reference.iter_satisfying_plans(reference.hard_policies))
    return SolvedCase(seed, request, cloud, reference, plans)


def build_subproblem(request, cloud):
    """Return the subproblem with all new members and all policies."""
    indexed = IndexedProblem(matching.build_problem(request, cloud))
    return Subproblem(indexed, request.policies)


def generate_exact_fit(seed, host_count):
    """Return anti-affine pairs of servers that fill the hosts exactly."""
    rng = random.Random(seed)
    host_sizes = [rng.choices(range(3, 20), k=3) for _ in range(host_count)]
    servers = [
        build_server(f's{host}-{index}', vcpus)
        for host, sizes in enumerate(host_sizes)
        for index, vcpus in enumerate(sizes)
    ]
    groups = {
        f'g{host}': [f's{host}-0', f's{host - 1}-1']
        for host in range(1, host_count)
    }
    policies = [build_policy('anti-affinity', g, f'{g}_apart') for g in groups]
    hosts = (
        build_host(f'h{i}', sum(sizes)) for i, sizes in enumerate(host_sizes)
    )
    return build_request(servers, *policies, groups=groups), Cloud(
        tuple(hosts)
    )


def build_rack_cloud(*rack_counts):
    """Return one zone for each of ``rack_counts``, with two hosts per rack."""
    hosts = (
        build_host(
            f'node-{zone}-{rack}-{index}',
            zone=f'az{zone}',
            rack=f'cage-{zone}-{rack}',
        )
        for zone, rack_count in enumerate(rack_counts)
        for rack in range(rack_count)
        for index in range(2)
    )
    return Cloud(tuple(hosts), ('zone', 'rack'))


def build_servers(count, vcpus=1, **fields):
    """Return identical servers named db0, db1 and so on."""
    return [build_server(f'db{i}', vcpus, **fields) for i in range(count)]
