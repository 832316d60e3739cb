"""A replacement prefers its predecessor's host, then the nearest domain."""

import dataclasses
import random
from collections import Counter

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.problem import Preference, Status
from heat_sched_plugins.planning import isolation
from heat_sched_plugins.planning.zones import virtual_hosts
from tests.fixtures.brute_force import BruteForce
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
    build_volume,
    build_volume_backend,
)
from tests.fixtures.random_cases import (
    POLICY_TYPES,
    generate_case,
    sample_features,
)
from tests.unit.planning.scaling.scaling_cases import build_cloud

ZONE_SPREAD = build_policy('spread', path='zones', level='zone')
HOST_ANTI_AFFINITY = build_policy('anti-affinity', path='hosts')


def build_replacements(previous_hosts, **fields):
    return [
        build_server(f's{index}', previous_host=name, **fields)
        for index, name in enumerate(previous_hosts)
    ]


def disable_hosts(cloud, names):
    hosts = (
        dataclasses.replace(h, unavailable_reason='disabled')
        if h.name in names
        else h
        for h in cloud.hosts
    )
    return dataclasses.replace(cloud, hosts=tuple(hosts))


def plan_hosts(members, cloud, *policies, **options):
    outcome = planning.plan(
        build_request(members, *policies), cloud, **options
    )
    return [outcome.result.placements[member.path] for member in members]


@pytest.mark.parametrize('prefer', Preference)
@pytest.mark.parametrize(
    ('disabled', 'expected_prefix'),
    [(['h1-1-1'], 'h1-1-'), (['h1-1-0', 'h1-1-1', 'h1-1-2'], 'h1-0-')],
)
def test_plan_displaces_only_the_replacement_without_a_host(
    disabled, expected_prefix, prefer
):
    previous = ['h1-1-1', 'h1-0-1', 'h1-0-0']
    previous += (
        f'h{z}-{r}-{i}' for z in (2, 0) for r in (1, 0) for i in (1, 0)
    )
    cloud = disable_hosts(build_cloud(3, 2, 3), disabled)

    hosts = plan_hosts(
        build_replacements(previous),
        cloud,
        ZONE_SPREAD,
        HOST_ANTI_AFFINITY,
        prefer=prefer,
    )

    assert hosts[0].startswith(expected_prefix)
    assert hosts[1:] == previous[1:]


def test_plan_keeps_zones_when_no_previous_host_is_available():
    previous = [f'h{zone}-0-{i}' for zone in (2, 0, 1) for i in range(4)][:11]
    cloud = disable_hosts(build_cloud(3, 2, 4), previous)

    hosts = plan_hosts(build_replacements(previous), cloud, ZONE_SPREAD)

    assert [name[:2] for name in hosts] == [name[:2] for name in previous]


def test_plan_moves_new_member_off_a_previous_host():
    members = [build_server('new'), *build_replacements(['h0-0-0', 'h0-0-1'])]

    hosts = plan_hosts(members, build_cloud(1, 1, 3), HOST_ANTI_AFFINITY)

    assert hosts == ['h0-0-2', 'h0-0-0', 'h0-0-1']


def test_plan_returns_server_and_volume_to_their_zone_together():
    cloud = disable_hosts(build_cloud(2, 1, 2), ['h1-0-0'])
    pools = (
        build_volume_backend('pool0', zone='az0'),
        build_volume_backend('pool1', 20, zone='az1'),
    )
    cloud = dataclasses.replace(cloud, hosts=cloud.hosts + pools)
    members = [
        build_server('vm', previous_host='h1-0-0'),
        build_volume('disk'),
    ]

    hosts = plan_hosts(members, cloud, build_policy('affinity', level='zone'))

    assert hosts == ['h1-0-1', 'pool1']


def test_plan_prefers_previous_zone_to_same_rack_name_in_another_zone():
    hosts = (
        build_host('other_zone', 64, zone='az2', rack='r1'),
        build_host('same_zone', rack='r2'),
        build_host('previous', rack='r1', unavailable_reason='disabled'),
    )
    cloud = Cloud(hosts, ('zone', 'rack'))

    assert plan_hosts(build_replacements(['previous']), cloud) == ['same_zone']


def test_plan_ignores_previous_host_that_is_not_in_the_cloud():
    cloud = build_cloud(2, 2)

    hosts = plan_hosts(build_replacements(['deleted', 'h1-1-0']), cloud)

    assert hosts == [*plan_hosts([build_server('s0')], cloud), 'h1-1-0']


@pytest.mark.parametrize(
    ('soft_policy', 'previous', 'expected_host_count'),
    [
        (build_policy('anti-affinity', soft=True), ['h1-0-1', 'h1-0-1'], 2),
        (
            build_policy('traffic', soft=True, bandwidth=1),
            ['h1-0-1', 'h1-0-0'],
            1,
        ),
    ],
)
def test_plan_ranks_costs_above_previous_hosts(
    soft_policy, previous, expected_host_count
):
    members = build_replacements(previous)

    hosts = plan_hosts(members, build_cloud(2, 1, 2), soft_policy)

    assert len(set(hosts)) == expected_host_count
    assert set(hosts) <= {'h1-0-0', 'h1-0-1'}


def test_plan_keeps_virtual_hosts_of_zones_backend():
    zones = [(Kind.SERVER, f'az{index}', True) for index in range(3)]
    previous = ['servers:az2', 'servers:az0']
    members = [build_server('new'), *build_replacements(previous)]

    hosts = plan_hosts(
        members,
        virtual_hosts.build_cloud(zones, {}),
        ZONE_SPREAD,
        backend='zones',
    )

    assert hosts == ['servers:az1', *previous]


@pytest.mark.parametrize('field', ['host', 'previous_host'])
def test_plan_starts_no_process_for_known_hosts(field, monkeypatch):
    monkeypatch.setattr(
        isolation, 'solve_in_subprocess', lambda *_: pytest.fail('solved')
    )
    members = [
        build_server('a', host='h0-0-0'),
        build_server('b', host='h1-0-0'),
        build_server('c', **{field: 'h1-0-0'}),
    ]
    traffic = build_policy('traffic', 'pair', soft=True, bandwidth=10)

    outcome = planning.plan(
        build_request(
            members, ZONE_SPREAD, traffic, groups={'pair': ['a', 'b']}
        ),
        build_cloud(2),
        isolate=True,
    )

    assert outcome.result.placements['c'] == 'h1-0-0'
    assert outcome.result.optimal
    assert outcome.assessment.traffic_cost == 30


def test_plan_explains_violation_among_existing_members():
    members = [build_server(path, host='h0-0-0') for path in 'ab']

    outcome = planning.plan(
        build_request(members, HOST_ANTI_AFFINITY), build_cloud(2)
    )

    assert outcome.result.status is Status.INFEASIBLE
    assert outcome.result.conflict == ('hosts',)


def generate_replacement_case(seed):
    rng = random.Random(seed)
    types = tuple(rng.choices(list(POLICY_TYPES), k=2))
    request, cloud = generate_case(seed, types, sample_features(seed))
    members = dict(request.members)
    for path, member in members.items():
        if member.host is None and rng.random() < 0.8:
            names = [h.name for h in cloud.hosts if h.kind is member.kind]
            members[path] = dataclasses.replace(
                member, previous_host=rng.choice(names)
            )
    return dataclasses.replace(request, members=members), cloud


def count_displaced(members, cloud, placements):
    """Return the numbers of replacements that changed host, rack and zone."""
    counts = Counter()
    for path, member in members.items():
        if member.previous_host not in (None, placements[path]):
            old, new = map(
                cloud.get_host, (member.previous_host, placements[path])
            )
            counts['host'] += 1
            is_in_zone = old.get_domain('zone') == new.get_domain('zone')
            counts['zone'] += not is_in_zone
            counts['rack'] += not (
                is_in_zone
                and old.get_domain('rack')
                and old.get_domain('rack') == new.get_domain('rack')
            )
    return counts['host'], counts['rack'], counts['zone']


def test_plan_displacement_is_near_brute_force_optimum(caplog):
    is_optimal = []
    for seed in range(80):
        replacements, cloud = generate_replacement_case(seed)
        reference = BruteForce(replacements, cloud)
        ranks = {
            frozenset(plan.items()): (
                reference.compute_costs(plan),
                count_displaced(replacements.members, cloud, plan),
            )
            for plan in reference.iter_satisfying_plans(
                reference.hard_policies
            )
        }
        if ranks:
            placements = planning.plan(replacements, cloud).result.placements
            rank = ranks[frozenset(placements.items())]
            assert rank[0] == min(ranks.values())[0]
            is_optimal.append(rank == min(ranks.values()))

    assert sum(is_optimal) >= 0.95 * len(is_optimal) > 0
    # The planner logs an error if it discards a refinement as invalid.
    assert all(record.levelname != 'ERROR' for record in caplog.records)
