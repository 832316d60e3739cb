"""Flattened inventories never exceed what nested providers can supply."""

import itertools
import random

import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.exception import BackendFailed
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from tests.fixtures.model_builders import (
    build_gpu,
    build_host,
    build_request,
    build_server,
)


def build_specs(request_groups, isolate=False):
    """Return extra specs with one numbered group per (amount, trait)."""
    specs = {'group_policy': 'isolate' if isolate else 'none'}
    for suffix, (amount, trait) in enumerate(request_groups, 1):
        specs[f'resources{suffix}:VGPU'] = str(amount)
        if trait:
            specs[f'trait{suffix}:{trait}'] = 'required'
    return specs


def is_accepted(gpus, flavors):
    """Return whether one server of each flavor fits on one host."""
    members = [
        build_server(f's{i}', specs=specs) for i, specs in enumerate(flavors)
    ]
    cloud = Cloud((build_host('h', children=tuple(gpus)), build_host('plain')))
    problem = matching.build_problem(build_request(members), cloud)
    try:
        checker.validate_plan(
            problem, {member.path: 'h' for member in members}
        )
    except BackendFailed:
        return False
    return True


def is_allocatable(gpus, servers):
    """Search all GPU assignments of servers, given as (groups, isolate)."""

    def iter_assignments(request_groups, isolate):
        candidates = (
            [(g.name, n) for g in gpus if not trait or trait in g.traits]
            for n, trait in request_groups
        )
        for assignment in itertools.product(*candidates):
            if not isolate or len(dict(assignment)) == len(assignment):
                yield assignment

    return any(
        all(
            sum(n for name, n in itertools.chain(*selected) if name == g.name)
            <= g.inventory['VGPU'].free
            for g in gpus
        )
        for selected in itertools.product(
            *(iter_assignments(*server) for server in servers)
        )
    )


def generate_gpus(rng):
    return [
        build_gpu(
            f'g{i}', rng.randint(2, 6), rng.randint(0, 2), [rng.choice('AB')]
        )
        for i in range(rng.randint(1, 3))
    ]


def test_flatten_does_not_split_request_across_providers():
    gpus = [build_gpu('a', 2, used=1), build_gpu('b', 2, used=1)]

    assert not is_accepted(gpus, [{'resources:VGPU': '2'}])
    assert is_accepted(gpus, [{'resources:VGPU': '1'}] * 2)


@pytest.mark.parametrize(
    ('trait_value', 'max_count'), [('required', 1), ('forbidden', 2)]
)
def test_flatten_unnumbered_trait_selects_children(trait_value, max_count):
    gpus = [build_gpu('a', 1, traits=['CUSTOM_A']), build_gpu('b', 2)]
    flavor = {'resources:VGPU': '1', 'trait:CUSTOM_A': trait_value}

    assert is_accepted(gpus, [flavor] * max_count)
    assert not is_accepted(gpus, [flavor] * (max_count + 1))


def test_build_problem_rejects_host_with_too_few_providers():
    member = build_server(
        's', specs=build_specs([(1, 'A'), (1, 'A')], isolate=True)
    )
    cloud = Cloud(
        (build_host('h', children=(build_gpu('g', 8, traits='A'),)),)
    )

    shape = matching.build_problem(build_request([member]), cloud).shapes['s']

    assert shape.ruled_out == {
        'have no providers that can supply 1 VGPU (with A) apart from '
        '1 VGPU (with A)': 1
    }
    assert matching.get_demand(member) == {
        'VCPU': 1,
        'MEMORY_MB': 512,
        'VGPU': 2,
    }


def test_flatten_accepts_only_allocatable_requests():
    rng = random.Random(1)
    accepted_count = 0
    for _ in range(600):
        gpus = generate_gpus(rng)
        servers = [
            (
                [
                    (rng.choice([1, 1, 2, 3]), rng.choice(['', '', 'A', 'B']))
                    for _ in range(rng.choice([1, 1, 2]))
                ],
                rng.random() < 0.5,
            )
            for _ in range(rng.randint(1, 3))
        ]
        if is_accepted(gpus, [build_specs(*server) for server in servers]):
            assert is_allocatable(gpus, servers), (gpus, servers)
            accepted_count += 1

    assert accepted_count > 100


@pytest.mark.parametrize(
    'request_groups',
    [
        [(1, ''), (2, ''), (4, '')],
        [(1, ''), (1, 'A'), (1, 'B')],
        [(1, ''), (2, 'A'), (3, 'B')],
    ],
)
def test_flatten_common_request_mixes_matches_brute_force(request_groups):
    rng = random.Random(1)
    for _ in range(200):
        gpus = generate_gpus(rng)
        requests = [
            [c] for c in rng.choices(request_groups, k=rng.randint(1, 5))
        ]

        actual = is_accepted(gpus, map(build_specs, requests))

        expected = is_allocatable(
            gpus, [(groups, False) for groups in requests]
        )
        assert actual == expected, (gpus, requests)
