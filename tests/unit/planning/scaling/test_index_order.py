"""The order of a ResourceGroup's indexes keeps every smaller count valid."""

import dataclasses
import itertools
import random

import pytest

from heat_sched_plugins import checker, planning
from heat_sched_plugins.model.problem import Preference
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.scaling.index_order import order_indexes
from tests.fixtures.model_builders import (
    build_policy,
    build_request,
    build_server,
    build_volume,
    build_volume_backend,
)
from tests.fixtures.random_cases import ROUNDS
from tests.unit.planning.scaling.scaling_cases import (
    assess_removal,
    build_cloud,
    generate_policy,
)

ZONE_SPREAD = build_policy('spread', path='zones', level='zone')
RACK_SPREAD = build_policy('spread', path='racks', level='rack')


def list_indexes(count, group='web'):
    return tuple(f'{group}/{index}' for index in range(count))


def build_indexed_problem(
    cloud, indexed_groups, members, *policies, groups=None
):
    indexed = dataclasses.replace(
        build_request(members, *policies, groups=groups),
        indexed_groups=indexed_groups,
    )
    return matching.build_problem(indexed, cloud)


def assess_prefixes(problem, placements, indexes, step=1):
    """Return the hard shortfall and soft cost at each count from 1."""
    return [
        assess_removal(problem, placements, indexes[count:])
        for count in range(1, len(indexes) + 1, step)
    ]


def sum_prefix_costs(problem, placements, indexes):
    costs = assess_prefixes(problem, placements, indexes)
    return tuple(map(sum, zip(*costs, strict=True)))


@pytest.mark.parametrize(('count', 'step'), [(12, 1), (300, 7)])
def test_order_indexes_balances_zones_and_racks(count, step):
    cloud = build_cloud(3, 2, count // 6)
    indexes = list_indexes(count)
    problem = build_indexed_problem(
        cloud, (indexes,), map(build_server, indexes), ZONE_SPREAD, RACK_SPREAD
    )
    placements = dict(zip(indexes, cloud.by_name, strict=True))

    permuted = order_indexes(problem, placements)

    assert set(permuted.values()) == set(placements.values())
    assert set(assess_prefixes(problem, permuted, indexes, step)) == {(0, 0)}


def test_plan_orders_indexes_for_survive():
    indexes = list_indexes(6)
    survive = build_policy('survive', level='zone', keep=2)
    cloud = build_cloud(3, vcpus=2)
    problem = build_indexed_problem(
        cloud, (indexes,), map(build_server, indexes), survive
    )

    outcome = planning.plan(problem.request, cloud, prefer=Preference.PACK)

    costs = assess_prefixes(problem, outcome.result.placements, indexes)
    assert costs == [(3, 0), (1, 0), *[(0, 0)] * 4]


@pytest.mark.parametrize('field', ['host', 'previous_host'])
def test_order_indexes_continues_after_existing_indexes(field):
    indexes = list_indexes(6)
    hosts = [f'h{zone}-0-0' for zone in (1, 1, 0, 0, 2, 2)]
    placements = dict(zip(indexes, hosts, strict=True))
    members = [build_server(path, **{field: 'h1-0-0'}) for path in indexes[:2]]
    members += map(build_server, indexes[2:])
    problem = build_indexed_problem(
        build_cloud(3), (indexes,), members, ZONE_SPREAD
    )

    permuted = order_indexes(problem, placements)

    assert [permuted[path] for path in indexes[:2]] == hosts[:2]
    assert {permuted[path] for path in indexes[2:4]} == {'h0-0-0', 'h2-0-0'}


def test_order_indexes_keeps_hosts_of_different_shapes():
    indexes = list_indexes(4)
    members = [
        build_server(path, 1 + i // 2) for i, path in enumerate(indexes)
    ]
    problem = build_indexed_problem(
        build_cloud(2), (indexes,), members, ZONE_SPREAD
    )
    placements = {path: f'h{i // 2}-0-0' for i, path in enumerate(indexes)}

    assert order_indexes(problem, placements) == placements


def test_order_indexes_permutes_nested_groups_with_volumes():
    cloud = build_cloud(2, 2)
    pools = tuple(
        build_volume_backend(f'pool{z}', zone=f'az{z}') for z in range(2)
    )
    cloud = dataclasses.replace(cloud, hosts=cloud.hosts + pools)
    units = list_indexes(4)
    inner = [list_indexes(4, f'{unit}/vms') for unit in units]
    groups = {'all': [f'{unit}/group' for unit in units]}
    members, policies, placements = [], [ZONE_SPREAD], {}
    for index, (unit, paths) in enumerate(zip(units, inner, strict=True)):
        zone, implicit = index // 2, f'the zone of {unit}'
        members += [*map(build_server, paths), build_volume(f'{unit}/disk')]
        groups[f'{unit}/group'] = paths
        groups[implicit] = [*paths, f'{unit}/disk']
        policies += [
            build_policy('affinity', implicit, implicit, level='zone'),
            build_policy(
                'spread', f'{unit}/group', f'{unit}/racks', level='rack'
            ),
        ]
        placements[f'{unit}/disk'] = f'pool{zone}'
        placements |= {p: f'h{zone}-{i // 2}-0' for i, p in enumerate(paths)}
    indexed_groups = ((*units, 'web/4'), *inner, ())
    problem = build_indexed_problem(
        cloud, indexed_groups, members, *policies, groups=groups
    )

    permuted = order_indexes(problem, placements)

    assert checker.validate_plan(problem, permuted) == checker.validate_plan(
        problem, placements
    )
    for indexes in (units, *inner):
        assert sum_prefix_costs(problem, permuted, indexes) == (0, 0)


@pytest.mark.parametrize('seed', range(15 * ROUNDS))
def test_order_indexes_matches_brute_force(seed):
    rng = random.Random(seed)
    cloud = build_cloud(2, 2, 2)
    indexes = list_indexes(6)
    hosts = rng.choices(list(cloud.by_name), k=6)
    existing = set(rng.sample(indexes, 2))
    placements = dict(zip(indexes, hosts, strict=True))
    members = [
        build_server(path, host=placements[path] if path in existing else None)
        for path in indexes
    ]
    policies = [generate_policy(rng, f'p{i}', 'all') for i in range(3)]
    policies = [p for p in policies if p.level != 'power']
    problem = build_indexed_problem(cloud, (indexes,), members, *policies)
    new = [path for path in indexes if path not in existing]
    permutations = [
        placements | dict(zip(new, order, strict=True))
        for order in itertools.permutations(map(placements.get, new))
    ]

    permuted = order_indexes(problem, placements)

    assert permuted in permutations
    assert sum_prefix_costs(problem, permuted, indexes) == min(
        sum_prefix_costs(problem, other, indexes) for other in permutations
    )
