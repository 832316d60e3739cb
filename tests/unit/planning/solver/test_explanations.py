"""The conflict, the reason and the suggested relaxation of a rejection."""

import dataclasses
import re

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.model.request import PolicyOrigin
from heat_sched_plugins.planning.solver import feasibility
from heat_sched_plugins.planning.solver.explain import oracle
from tests.fixtures.brute_force import BruteForce
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
    build_volume,
    build_volume_backend,
)
from tests.unit.planning.solver.cases import (
    TYPE_COMBINATIONS,
    build_rack_cloud,
    build_servers,
    iter_solved_cases,
)

RACK_ANTI_AFFINITY = build_policy(
    'anti-affinity', path='db_apart', level='rack'
)
ZONE_AFFINITY = build_policy('affinity', path='same_zone', level='zone')


def get_rejection(request, cloud):
    """Plan an infeasible request. Its reason must name no host or rack."""
    result = planning.plan(request, cloud).result
    assert result.status is Status.INFEASIBLE
    assert not re.search('node-|cage-', result.reason)
    return result


def parse_relaxation(reason):
    """Return (fixes the request, policy path, property, value), or None."""
    match = re.search(
        r'(is feasible with|Setting) (\w+): (\w+) on (\w+)', reason
    )
    if not match:
        return None
    prefix, name, value, path = match.groups()
    return prefix != 'Setting', path, name, value


def set_property(request, path, name, value):
    """Return the request after its author has made a suggested change."""
    updated = (
        policies.parse_policy(
            path,
            policy.group,
            {**policies.serialize_policy(policy), name: value},
        )
        if policy.path == path
        else policy
        for policy in request.policies
    )
    return dataclasses.replace(request, policies=tuple(updated))


def test_rejection_states_conflict_numbers_and_relaxation():
    redundant = build_policy('anti-affinity', path='redundant')
    request = build_request(
        build_servers(4), redundant, RACK_ANTI_AFFINITY, ZONE_AFFINITY
    )

    result = get_rejection(request, build_rack_cloud(3, 2))

    assert result.conflict == ('db_apart', 'same_zone')
    # The manual shows this text.
    assert result.reason == (
        'db_apart (anti-affinity, level: rack, max_per_domain: 1) needs 4 '
        'racks for 4 members, but same_zone (affinity, level: zone, '
        'max_domains: 1) allows 1 zone, and the largest zone has 3 racks '
        'available. The request is feasible with max_per_domain: 2 on '
        'db_apart.'
    )


def test_relaxation_of_number_is_smallest_sufficient_value():
    request = build_request(build_servers(10), RACK_ANTI_AFFINITY)

    result = get_rejection(request, build_rack_cloud(3))

    assert parse_relaxation(result.reason) == (
        True,
        'db_apart',
        'max_per_domain',
        '4',
    )


def test_relaxation_without_numeric_property_changes_level():
    hosts = (
        build_host('node-1', rack='a', used=1, server_count=1),
        build_host('node-2', rack='a'),
    )
    exclusive = build_policy('exclusive', path='dedicated', level='rack')
    request = build_request(build_servers(2), exclusive)

    result = get_rejection(request, Cloud(hosts, ('zone', 'rack')))

    assert parse_relaxation(result.reason) == (
        True,
        'dedicated',
        'level',
        'host',
    )


def test_relaxation_with_second_conflict_does_not_claim_feasibility():
    zones = build_policy('anti-affinity', path='zones_apart', level='zone')
    request = build_request(build_servers(4), RACK_ANTI_AFFINITY, zones)

    result = get_rejection(request, build_rack_cloud(2, 1))

    fixes_request, path, _, _ = parse_relaxation(result.reason)
    assert not fixes_request
    assert result.conflict == (path,)


@pytest.mark.parametrize(
    ('members', 'expected_fragments'),
    [
        (build_servers(3, 12), ['36 VCPU', '32 free']),
        (build_servers(3, 10), ['3 members', 'only 2', '10 VCPU']),
        (
            build_servers(1, specs={'trait:CUSTOM_FAST': 'required'}),
            ['CUSTOM_FAST'],
        ),
        (
            [*build_servers(2, 10), build_server('web', 9)],
            ['29 VCPU', 'fragmented'],
        ),
    ],
    ids=['total', 'per_host', 'trait', 'fragmentation'],
)
def test_rejection_for_capacity_states_cause_and_no_conflict(
    members, expected_fragments
):
    result = get_rejection(
        build_request(members, ZONE_AFFINITY), build_rack_cloud(1)
    )

    assert result.conflict == ()
    for fragment in expected_fragments:
        assert fragment in result.reason


@pytest.mark.parametrize('has_editable_policy', [False, True])
def test_implicit_policy_is_in_conflict_but_not_in_relaxation(
    has_editable_policy,
):
    path = 'the zone of db and disk'
    conflict = [
        build_policy(
            'affinity',
            path,
            path,
            level='zone',
            origin=PolicyOrigin.VOLUME_ATTACHMENT,
        )
    ]
    if has_editable_policy:
        conflict.append(
            build_policy('require', path='gpu', specs={'gpu': 'a100'})
        )
    hosts = (
        build_host('node-1', metadata={'gpu': 'a100'}),
        build_host(
            'node-2', zone='az2', used=0 if has_editable_policy else 16
        ),
        build_volume_backend('node-3', zone='az2'),
    )
    members = [build_server('db'), build_volume('disk')]
    request = build_request(members, *conflict, groups={path: ['db', 'disk']})

    result = get_rejection(request, Cloud(hosts))

    assert result.conflict == tuple(policy.path for policy in conflict)
    expected = (True, 'gpu', 'soft', 'true') if has_editable_policy else None
    assert parse_relaxation(result.reason) == expected


@pytest.mark.parametrize('proof', ['counting', 'exact'])
@pytest.mark.parametrize('types', TYPE_COMBINATIONS, ids='+'.join)
def test_rejection_has_minimal_conflict_and_valid_relaxation(
    types, proof, monkeypatch
):
    if proof == 'exact':
        for module in (feasibility, oracle):
            monkeypatch.setattr(module, 'prove_infeasible', lambda state: None)
    for seed, request, cloud, reference, plans in iter_solved_cases(types, 6):
        if plans:
            continue

        result = get_rejection(request, cloud)

        conflict = set(result.conflict)
        assert not reference.is_feasible(conflict), seed
        for path in conflict:
            assert reference.is_feasible(conflict - {path}), seed
            assert path in result.reason, seed
        relaxation = parse_relaxation(result.reason)
        assert bool(relaxation) == bool(conflict), seed
        if relaxation:
            fixes_request, *change = relaxation
            relaxed = BruteForce(set_property(request, *change), cloud)
            all_paths = {policy.path for policy in request.policies}
            assert relaxed.is_feasible(
                all_paths if fixes_request else conflict
            ), seed


def test_rejection_for_affinity_states_capacity_of_largest_domain():
    request = build_request(build_servers(3, 10), ZONE_AFFINITY)

    result = get_rejection(request, build_rack_cloud(1, 1))

    assert result.conflict == ('same_zone',)
    assert 'capacity for 3 members' in result.reason
    assert 'capacity for 2' in result.reason


def test_rejection_for_overlapping_affinities_counts_existing_domains():
    members = [
        build_server('a', host='node-0-0-0'),
        build_server('b', host='node-1-0-0'),
        build_server('new'),
    ]
    groups = {'first': ['a', 'new'], 'second': ['b', 'new']}
    affinities = [
        build_policy('affinity', g, f'{g}_zone', level='zone') for g in groups
    ]
    request = build_request(members, *affinities, groups=groups)

    result = get_rejection(request, build_rack_cloud(1, 1))

    assert result.conflict == ('first_zone', 'second_zone')
    assert 'existing members use 2' in result.reason


def test_rejection_for_existing_violation_names_only_conflicting_members():
    members = [
        build_server('a', host='node-0-0-0'),
        build_server('separate', host='node-1-0-0'),
        build_server('b', host='node-0-0-0'),
        build_server('new'),
    ]
    request = build_request(members, RACK_ANTI_AFFINITY)

    result = get_rejection(request, build_rack_cloud(2, 1))

    assert 'does not move them: a, b.' in result.reason
