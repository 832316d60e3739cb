"""A rejection names what keeps its members from the other hosts."""

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.formatting import format_clause
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
)
from tests.unit.planning.solver.cases import build_servers
from tests.unit.planning.solver.test_explanations import (
    get_rejection,
    parse_relaxation,
    set_property,
)

LEVELS = ('zone', 'rack')


def assert_advice_is_feasible(request, cloud, reason):
    fixes_request, *change = parse_relaxation(reason)
    assert fixes_request
    assert planning.plan(set_property(request, *change), cloud).assessment


@pytest.mark.parametrize('policy_types', [[], ['anti-affinity'], ['affinity']])
def test_reason_names_trait_that_some_hosts_lack(policy_types):
    hosts = (
        build_host(f'node-{n}', traits=['CUSTOM_FAST'] * (n < 2))
        for n in range(10)
    )
    members = build_servers(3, 16, specs={'trait:CUSTOM_FAST': 'required'})
    if policy_types:
        members = build_servers(3, 8, specs={'trait:CUSTOM_FAST': 'required'})
    request = build_request(members, *map(build_policy, policy_types))

    reason = get_rejection(request, Cloud(tuple(hosts))).reason

    assert '8 lack trait CUSTOM_FAST' in reason
    assert 'fragmented' not in reason


@pytest.mark.parametrize('rack_count', [0, 2])
def test_reason_names_level_that_hosts_lack(rack_count):
    hosts = (
        build_host(f'node-{n}', rack=f'cage-{n}' if n < rack_count else None)
        for n in range(5)
    )
    cloud = Cloud(tuple(hosts), LEVELS)
    apart = build_policy('anti-affinity', path='apart', level='rack')
    request = build_request(build_servers(3), apart)

    reason = get_rejection(request, cloud).reason

    assert reason.count(f'{5 - rack_count} have no rack') == 1
    assert_advice_is_feasible(request, cloud, reason)


@pytest.mark.parametrize(('count', 'used'), [(1, 8), (4, 0)])
def test_reason_names_fragmentation(count, used):
    cloud = Cloud(tuple(build_host(f'node-{n}', used=used) for n in range(3)))

    reason = get_rejection(
        build_request(build_servers(count, 10)), cloud
    ).reason

    assert f'The {3 * (16 - used)} free VCPU would suffice' in reason
    assert 'fragmented' in reason


def test_reason_uses_singular_for_one_host():
    hosts = (
        build_host('node-0', unavailable_reason='disabled'),
        build_host('node-1', used=16),
    )

    reason = get_rejection(
        build_request(build_servers(1)), Cloud(hosts)
    ).reason

    assert '1 is disabled, 1 has insufficient free VCPU' in reason


@pytest.mark.parametrize(
    ('plural', 'singular'),
    [
        ('lack trait X', 'lacks trait X'),
        ('do not match', 'does not match'),
        ('cannot run it', 'cannot run it'),
        ('were tried', 'was tried'),
    ],
)
def test_format_clause_conjugates_verb(plural, singular):
    assert format_clause(1, plural) == f'1 {singular}'
    assert format_clause(2, plural) == f'2 {plural}'
