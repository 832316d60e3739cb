"""The members that an AutoScalingGroup removes."""

import dataclasses
import itertools
from collections import Counter

import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.scaling import scale_in
from heat_sched_plugins.planning.scaling.scale_in import (
    remove_members,
    select_removals,
)
from tests.fixtures.model_builders import (
    build_policy,
    build_request,
    build_server,
)
from tests.fixtures.random_cases import ROUNDS
from tests.unit.planning.scaling.scaling_cases import (
    assess_removal,
    build_cloud,
    generate_scaling_case,
    get_placements,
)

ZONE_SPREAD = build_policy('spread', path='zones', level='zone')


def build_group(cloud, hosts, *policies):
    """Return a problem with a server on each host, and its placements."""
    members = [
        build_server(f'web/{i}', host=host) for i, host in enumerate(hosts)
    ]
    problem = matching.build_problem(build_request(members, *policies), cloud)
    return problem, get_placements(problem.request)


def select_indexes(problem, placements, count):
    removed = select_removals(problem, placements, list(placements), count)
    return [int(path.removeprefix('web/')) for path in removed]


@pytest.mark.parametrize('seed', range(75 * ROUNDS))
def test_select_removals_matches_brute_force(seed):
    problem, candidates = generate_scaling_case(seed)
    placements = get_placements(problem.request)

    for count in range(1, 4):
        expected = min(
            itertools.combinations(candidates, count),
            key=lambda choice: assess_removal(problem, placements, choice),
        )
        actual = select_removals(problem, placements, candidates, count)
        assert actual == list(expected)


@pytest.mark.parametrize(
    ('count', 'expected'),
    [(0, []), (1, [1]), (2, [0, 1]), (4, [0, 1, 2, 3]), (9, [0, 1, 2, 3])],
)
def test_select_removals_keeps_zone_spread(count, expected):
    hosts = ['h0-0-0', 'h1-0-0', 'h2-0-0', 'h1-0-0']
    group = build_group(build_cloud(3), hosts, ZONE_SPREAD)

    assert select_indexes(*group, count) == expected


@pytest.mark.parametrize('is_enumerated', [True, False])
def test_select_removals_empties_domain_that_no_single_removal_improves(
    is_enumerated, monkeypatch
):
    if not is_enumerated:
        monkeypatch.setattr(scale_in, '_enumerate_masks', lambda *_: [])
    hosts = ['h0-0-0'] * 3 + ['h1-0-0'] * 2
    affinity = build_policy('affinity', level='zone', soft=True)
    group = build_group(build_cloud(2), hosts, affinity)

    assert select_indexes(*group, 2) == [3, 4]


def test_remove_members_retains_emptied_spread_domain():
    cloud = build_cloud(2)
    disabled = dataclasses.replace(
        cloud.hosts[0], unavailable_reason='disabled'
    )
    cloud = dataclasses.replace(cloud, hosts=(disabled, cloud.hosts[1]))
    hosts = ['h0-0-0', 'h1-0-0', 'h1-0-0']
    problem, placements = build_group(cloud, hosts, ZONE_SPREAD)

    remaining = remove_members(problem, ['web/0'])

    assert checker.assess(remaining, placements).shortfalls['zones'] > 0
    assert select_indexes(problem, placements, 1) == [1]


def test_remove_members_removes_nested_groups_policies_and_server_counts():
    members = [build_server(f'web/{i}/vm', host='h0-0-0') for i in (1, 10)]
    groups = {f'web/{i}/group': [f'web/{i}/vm'] for i in (1, 10)}
    policies = [build_policy('exclusive', g, f'{g}_policy') for g in groups]
    cloud = build_cloud(1)
    host = dataclasses.replace(cloud.hosts[0], server_count=2)
    problem = matching.build_problem(
        build_request(members, *policies, groups=groups),
        dataclasses.replace(cloud, hosts=(host,)),
    )

    remaining = remove_members(problem, ['web/1'])

    assert list(remaining.request.groups) == ['all', 'web/10/group']
    assessment = checker.assess(remaining, get_placements(problem.request))
    assert assessment.shortfalls == {'web/10/group_policy': 0}


@pytest.mark.parametrize('count', [1, 500])
def test_select_removals_balances_large_group_in_heat_order(count):
    cloud = build_cloud(3, 4, 84)
    by_rack = sorted(cloud.hosts, key=lambda h: int(h.name.split('-')[2]))
    hosts = sorted(host.name for host in by_rack[:997])
    problem, placements = build_group(
        cloud,
        hosts[::-1],
        ZONE_SPREAD,
        build_policy('spread', path='racks', level='rack'),
        build_policy('anti-affinity', path='hosts'),
    )

    removed = select_removals(problem, placements, list(placements), count)

    assert len(removed) == count
    assert assess_removal(problem, placements, removed) == (0, 0)
    racks = {
        p: cloud.get_host(h).get_domain('rack') for p, h in placements.items()
    }
    for rack, rack_count in Counter(map(racks.get, removed)).items():
        in_rack = [path for path in placements if racks[path] == rack]
        assert set(in_rack[:rack_count]) <= set(removed)
