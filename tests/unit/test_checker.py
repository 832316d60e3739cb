"""Tests of plan validation and policy assessment."""

import dataclasses
import subprocess
import sys

import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.exception import BackendFailed
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)

CLOUD = Cloud(
    (
        build_host('node1', 4, used=1, rack='cage1', server_count=1),
        build_host('node2', 4, rack='cage1', metadata={'gpu': 'a100'}),
        build_host('node3', 4, rack='cage2', metadata={'gpu': 'a100'}),
        build_host('node4', 4, rack='cage3', zone='az2'),
        build_host('node5', 4, rack='cage4', unavailable_reason='disabled'),
    ),
    levels=('zone', 'rack'),
    cross_levels=('row',),
    links={('rack', 'cage2'): 15},
)
VALID_PLACEMENTS = {'web1': 'node2', 'web2': 'node3', 'db': 'node1'}


def build_problem(*policies):
    """Return two new servers in the group ``web``, and one that exists."""
    members = [
        build_server('web1', 3),
        build_server('web2', 3),
        build_server('db', host='node1'),
    ]
    request = build_request(
        members, *policies, groups={'web': ['web1', 'web2']}
    )
    return matching.build_problem(request, CLOUD)


def test_validate_plan_valid_plan_returns_assessment():
    problem = build_problem(
        build_policy('anti-affinity', path='apart'),
        build_policy('affinity', path='near', soft=True, weight=5),
        build_policy('traffic', path='traffic', bandwidth=5),
    )

    assessment = checker.validate_plan(problem, VALID_PLACEMENTS)

    assert assessment.shortfalls == {'apart': 0, 'near': 3, 'traffic': 0}
    assert assessment.soft_cost == 15
    assert assessment.traffic_cost == 5 * (1 + 2 + 2)
    assert list(assessment.details) == ['near']


@pytest.mark.parametrize(
    ('changes', 'expected_fragments'),
    [
        pytest.param({'web1': None}, ['omits web1'], id='missing member'),
        pytest.param({'node1': 'node2'}, ['1 unknown'], id='unknown member'),
        pytest.param({'db': 'node4'}, ['moves', 'db'], id='moved member'),
        pytest.param({'web1': 'node5'}, ['web1', 'c3'], id='disabled host'),
        pytest.param({'web1': 'node9'}, ['web1', 'c3'], id='unknown host'),
        pytest.param(
            {'web1': 'node3'}, ['web1, web2', 'VCPU'], id='overfull host'
        ),
        pytest.param(
            {'web1': 'node1'}, ['apart', 'web1, db'], id='violated policy'
        ),
    ],
)
def test_validate_plan_invalid_plan_raises_without_host_names(
    changes, expected_fragments
):
    problem = build_problem(build_policy('anti-affinity', path='apart'))
    placements = {
        path: host
        for path, host in (VALID_PLACEMENTS | changes).items()
        if host
    }

    with pytest.raises(BackendFailed) as raised:
        checker.validate_plan(problem, placements)

    for fragment in expected_fragments:
        assert fragment in str(raised.value)
    assert 'node' not in str(raised.value)


@pytest.mark.parametrize(
    ('policy', 'expected_members', 'expected_fragments'),
    [
        (
            build_policy('affinity', level='rack'),
            ['web2'],
            ['2 racks', 'max_domains is 1'],
        ),
        (
            build_policy('anti-affinity', level='rack'),
            ['web1', 'db'],
            ['1 rack', '2 members', 'max_per_domain is 1'],
        ),
        (
            build_policy('anti-affinity', level='row'),
            ['web1', 'web2', 'db'],
            ['no row', '3 members'],
        ),
        (
            build_policy('spread', level='rack'),
            ['web1', 'db'],
            ['2 members', 'has 0', 'max_skew is 1'],
        ),
        (
            build_policy('spread', 'web', min_domains=3),
            ['web1', 'web2'],
            ['2 hosts', 'min_domains is 3'],
        ),
        (
            build_policy('spread', level='rack', min_domains=3, max_skew=2),
            ['web1', 'db'],
            ['2 racks', 'min_domains is 3'],
        ),
        (
            build_policy('survive', level='rack', keep=2),
            ['web1', 'db'],
            ['1 of 3 members', '1 rack', 'keep is 2'],
        ),
        (build_policy('exclusive', 'web', level='rack'), ['web1'], ['1 rack']),
        (
            build_policy('require', specs={'gpu': 'a100'}),
            ['db'],
            ['1 server', 'gpu: a100'],
        ),
        (
            build_policy('traffic', bandwidth=10),
            ['web1', 'web2', 'db'],
            ['1 overloaded link', 'bandwidth is 10'],
        ),
    ],
    ids=lambda value: getattr(value, 'type', ''),
)
def test_assess_violation_names_members_and_values(
    policy, expected_members, expected_fragments
):
    assessment = checker.assess(build_problem(policy), VALID_PLACEMENTS)

    detail = assessment.details['rule']
    assert assessment.involved == {'rule': set(expected_members)}
    assert detail.startswith(f'Policy rule ({policy.type})')
    for fragment in (', '.join(expected_members), *expected_fragments):
        assert fragment in detail
    assert 'cage' not in detail and 'node' not in detail


def test_assess_unplaced_members_are_ignored():
    problem = build_problem(
        build_policy('affinity', path='near', level='rack'),
        build_policy('exclusive', 'web', path='alone', level='rack'),
    )

    assessment = checker.assess(problem, {'web1': 'node2'})

    assert assessment.shortfalls == {'near': 0, 'alone': 0}


@pytest.mark.parametrize(
    ('other_policy', 'expected_racks'),
    [
        (build_policy('exclusive', path='p'), {'cage1', 'cage2', 'cage3'}),
        (build_policy('affinity', path='p', level='zone'), {'cage1', 'cage2'}),
        (
            build_policy('affinity', path='p', level='zone', soft=True),
            {'cage1', 'cage2', 'cage3'},
        ),
        (
            build_policy('require', path='p', specs={'gpu': 'a100'}),
            {'cage1', 'cage2'},
        ),
    ],
)
def test_spread_domains_only_hard_confining_policies_narrow_them(
    other_policy, expected_racks
):
    spread = build_policy('spread', 'web', level='rack')
    problem = build_problem(spread, other_policy)

    racks = checker.compute_spread_domains(problem, spread, VALID_PLACEMENTS)

    assert racks == expected_racks


def test_pin_spread_domains_ignores_later_eligible_domains():
    spread = build_policy('spread', level='rack')
    affinity = build_policy('affinity', path='near', level='zone')
    confined = build_problem(spread, affinity)

    pinned = checker.pin_spread_domains(confined, spread, VALID_PLACEMENTS)

    # Without the affinity, the empty rack cage3 is eligible.
    unconfined = build_problem(pinned, dataclasses.replace(spread, path='new'))
    shortfalls = checker.assess(unconfined, VALID_PLACEMENTS).shortfalls
    assert shortfalls == {'rule': 0, 'new': 1}
    assert checker.pin_spread_domains(unconfined, pinned, {}) is pinned
    assert checker.pin_spread_domains(confined, affinity, {}) is affinity


@pytest.mark.parametrize(
    ('is_soft', 'expected_links'), [(False, CLOUD.links), (True, {})]
)
def test_policy_context_has_domains_hosts_and_links(is_soft, expected_links):
    problem = build_problem(
        build_policy('spread', 'web', 'even', level='rack'),
        build_policy('require', 'web', 'gpu', specs={'gpu': 'a100'}),
        build_policy('traffic', path='traffic', bandwidth=1, soft=is_soft),
    )

    context = checker.build_policy_context(
        problem, problem.request.policies, VALID_PLACEMENTS
    )

    assert context.spread_domains == {'even': {'cage1', 'cage2'}}
    assert context.matching_hosts == {'gpu': {'node2', 'node3'}}
    assert context.links == expected_links


def test_checker_and_model_import_only_standard_library():
    script = (
        'import sys; before = set(sys.modules);'
        'import heat_sched_plugins.checker;'
        'new = {m.split(".")[0] for m in set(sys.modules) - before};'
        'print(*new - sys.stdlib_module_names)'
    )

    output = subprocess.check_output([sys.executable, '-c', script], text=True)

    assert output.split() == ['heat_sched_plugins']


@pytest.mark.parametrize(
    ('level', 'keep', 'failed_leaves', 'is_at_risk'),
    [
        ('host', 2, set(), False),
        ('host', 2, {'db'}, True),
        ('host', 2, {'non-member'}, False),
        ('host', 1, {'db'}, False),
        ('rack', 1, {'db'}, False),
        ('rack', 1, {'web2'}, True),
        ('host', 1, set(VALID_PLACEMENTS), True),
    ],
)
def test_survive_is_at_risk_if_one_more_failure_violates_it(
    level, keep, failed_leaves, is_at_risk
):
    policy = build_policy('survive', level=level, keep=keep)
    builder = checker.ViewBuilder(build_problem(policy), VALID_PLACEMENTS)

    risk = policy.find_failure_risk(builder.build_view(policy), failed_leaves)

    assert bool(risk) == is_at_risk
    assert not risk or set(risk.leaves) == failed_leaves
