"""Tests of the parsing, the traits and the shortfall of each policy type."""

import dataclasses
import itertools
import json

import pytest

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import PolicyOrigin
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)

EXAMPLE_PROPERTIES = [
    {'type': 'affinity', 'level': 'rack', 'max_domains': 2},
    {'type': 'anti-affinity', 'max_per_domain': 2, 'soft': True, 'weight': 3},
    {'type': 'spread', 'level': 'zone', 'max_skew': 2, 'min_domains': 3},
    {'type': 'survive', 'keep': 3, 'failures': 2},
    {'type': 'exclusive', 'level': 'rack'},
    {'type': 'require', 'specs': {'gpu': 'a100', 'memory_mb': '>= 5120'}},
    {'type': 'traffic', 'bandwidth': 100},
    {'type': 'pin', 'level': 'rack'},
]
parametrize_examples = pytest.mark.parametrize(
    'properties', EXAMPLE_PROPERTIES, ids=lambda properties: properties['type']
)


def build_view(*member_domains, **fields):
    """Return a view. Each argument has one letter per leaf: its domain."""
    direct_members = [
        [f'{member_index}.{index}' for index in range(len(domains))]
        for member_index, domains in enumerate(member_domains)
    ]
    leaves = itertools.chain(*direct_members)
    domains = dict(zip(leaves, ''.join(member_domains), strict=True))
    return GroupView(direct_members, domains, **fields)


@parametrize_examples
def test_serialize_policy_round_trips_through_json(properties):
    policy = policies.parse_policy('p', 'g', properties)

    stored = json.loads(json.dumps(policies.serialize_policy(policy)))

    assert isinstance(policy, policies.POLICY_TYPES[properties['type']])
    assert stored.items() >= properties.items()
    assert policies.deserialize_policy('p', 'g', stored) == policy


@pytest.mark.parametrize(
    ('path', 'group', 'expected_origin'),
    [
        ('apart', 'db', PolicyOrigin.POLICY_RESOURCE),
        ('the source of x', 'db', PolicyOrigin.POLICY_RESOURCE),
        ('app/pair', None, PolicyOrigin.SERVER_GROUP_RESOURCE),
        ('Nova server group pair', None, PolicyOrigin.NOVA_SERVER_GROUP),
        ('the same_host hint of a to b', None, PolicyOrigin.SCHEDULER_HINT),
        ('the zone of db and disk', None, PolicyOrigin.VOLUME_ATTACHMENT),
        ('the source of disk', None, PolicyOrigin.VOLUME_SOURCE),
    ],
)
def test_deserialize_policy_derives_origin_and_does_not_store_it(
    path, group, expected_origin
):
    stored = {
        'type': 'affinity',
        'level': 'host',
        'soft': False,
        'weight': 1,
        'max_domains': 1,
    }

    policy = policies.deserialize_policy(path, group or path, stored)

    assert policy.origin is expected_origin
    assert policy.is_editable == bool(group)
    assert dataclasses.replace(policy, soft=True).origin is expected_origin
    assert json.dumps(policies.serialize_policy(policy)) == json.dumps(stored)
    assert 'origin' not in repr(policy)


def test_parse_policy_normalizes_case_whitespace_and_numbers():
    properties = {
        'type': ' Anti-Affinity',
        'level': 'RACK',
        'max_per_domain': '2',
        'weight': 3.0,
        'soft': 'True',
        'keep': None,
    }

    assert policies.parse_policy(
        'p', 'g', properties
    ) == policies.AntiAffinity(
        path='p',
        group='g',
        level='rack',
        max_per_domain=2,
        weight=3,
        soft=True,
    )


def test_parse_policy_converts_spec_values_to_strings():
    specs = {'ssd': True, 'vcpus': 64, 'Trait:custom_a': 'Required'}

    assert build_policy('require', specs=specs).specs == {
        'ssd': 'true',
        'vcpus': '64',
        'trait:CUSTOM_A': 'required',
    }


@pytest.mark.parametrize(
    ('properties', 'expected_fragment'),
    [
        ({}, 'type is missing; the allowed types are affinity, anti-'),
        ({'type': 'apart'}, "'apart'; the allowed types are affinity"),
        (
            {'type': 'affinity', 'max_skew': 2},
            'max_skew is not a property of type affinity, which takes level, '
            'soft, weight, max_domains',
        ),
        ({'type': 'affinity', 'origin': 'x'}, 'origin is not a property'),
        ({'type': 'traffic', 'bandwidth': 1, 'level': 'rack'}, 'level is not'),
        ({'type': 'lease', 'soft': True}, 'soft is not'),
        ({'type': 'survive'}, 'property keep'),
        ({'type': 'survive', 'keep': 1, 'failures': 17}, '1 to 16, not 17'),
        ({'type': 'spread', 'max_skew': 0}, 'max_skew must be an integer'),
        ({'type': 'spread', 'max_skew': 1.5}, 'not 1.5'),
        ({'type': 'spread', 'max_skew': True}, 'not True'),
        ({'type': 'spread', 'weight': float('inf')}, 'not inf'),
        ({'type': 'spread', 'soft': 'maybe'}, 'soft must be true or false'),
        ({'type': 'spread', 'level': ['rack']}, 'level must be a name'),
        ({'type': 'require', 'specs': {}}, 'specs must be a map'),
        ({'type': 'require', 'specs': {'a': ['b']}}, "not ['b']"),
        ({'type': 'require', 'specs': {'trait:A': 'yes'}}, "not 'yes'"),
        ({'type': 'require', 'specs': {'a': '>= 5GB'}}, 'number after >='),
        ({'type': 'require', 'specs': {'a': '>=5'}}, "not '>=5'"),
        ({'type': 'require', 'specs': {'a': '> 5'}}, 'are = == != >='),
    ],
)
def test_parse_policy_invalid_property_raises(properties, expected_fragment):
    with pytest.raises(InvalidInput, match='^Policy db/apart: ') as raised:
        policies.parse_policy('db/apart', 'db', properties)

    assert expected_fragment in str(raised.value)


def test_property_schemas_have_public_names_and_heat_types():
    schemas = policies.get_property_schemas()

    assert {name: schema.data_type for name, schema in schemas.items()} == {
        'max_domains': 'Integer',
        'max_per_domain': 'Integer',
        'max_skew': 'Integer',
        'min_domains': 'Integer',
        'keep': 'Integer',
        'failures': 'Integer',
        'specs': 'Map',
        'bandwidth': 'Integer',
        'wait': 'Integer',
        'lifetime': 'String',
        'preemptible': 'Boolean',
        'reservation': 'String',
        'on_release': 'String',
    }


@pytest.mark.parametrize(
    ('trait', 'expected_types'),
    [
        ('requires_admin', {'exclusive'}),
        ('depends_on_unused_hosts', {'spread', 'exclusive'}),
        ('improves_with_more_members', {'spread', 'survive'}),
        ('pins_members', {'pin'}),
        ('reserves_domains', {'exclusive'}),
        ('limits_link_load', {'traffic'}),
        ('needs_service_states', {'affinity', 'spread', 'exclusive'}),
        ('nova_policy_name', {'affinity', 'anti-affinity'}),
    ],
)
def test_trait_is_set_only_for_expected_types(trait, expected_types):
    assert expected_types == {
        properties['type']
        for properties in [*EXAMPLE_PROPERTIES, {'type': 'lease'}]
        if getattr(policies.parse_policy('p', 'g', properties), trait)
    }


@pytest.mark.parametrize(
    ('policy', 'expected_domains'),
    [
        (build_policy('exclusive'), {'h1', 'h2'}),
        (build_policy('exclusive', level='rack'), {'r1'}),
        (build_policy('exclusive', soft=True), set()),
        (build_policy('affinity'), set()),
    ],
)
def test_reserved_domains_only_hard_exclusive_has_any(
    policy, expected_domains
):
    hosts = [build_host('h1', rack='r1'), build_host('h2')]

    domains = policy.compute_reserved_domains(host.location for host in hosts)

    assert domains == expected_domains


@pytest.mark.parametrize(
    ('policy', 'expected_values', 'expected_levels'),
    [
        (build_policy('affinity'), {'max_domains': [2, 3]}, ['rack', 'zone']),
        (
            build_policy('anti-affinity', level='zone'),
            {'max_per_domain': [2, 3]},
            ['rack', 'host'],
        ),
        (
            build_policy('spread', level='power', min_domains=3),
            {'max_skew': [2, 3], 'min_domains': [2, 1]},
            [],
        ),
        (
            build_policy('survive', keep=3, failures=2),
            {'keep': [2, 1], 'failures': [1]},
            [],
        ),
        (build_policy('traffic', bandwidth=3), {'bandwidth': [2, 1]}, []),
        (build_policy('exclusive', level='rack'), {}, ['host']),
    ],
)
def test_relaxations_are_ordered_strictest_first(
    policy, expected_values, expected_levels
):
    request = build_request(map(build_server, 'abc'), policy)

    relaxations = policy.iter_relaxations(request)

    assert {
        name: list(values) for name, values in relaxations
    } == expected_values
    assert policy.get_relaxed_levels(['zone', 'rack']) == expected_levels


def test_shortfall_even_excesses_cost_less_than_one_large_excess():
    policy = build_policy('anti-affinity')

    assert policy.compute_shortfall(build_view(*'aaabbbccdd')) == 8
    assert policy.compute_shortfall(build_view(*'aaaaaaabcd')) == 21


def test_shortfall_nested_group_counts_once_per_domain():
    policy = build_policy('anti-affinity')

    assert policy.compute_shortfall(build_view('aaab', 'cc')) == 0
    assert policy.compute_shortfall(build_view('aaab', 'bc')) == 1


@pytest.mark.parametrize(('domain', 'expected'), [('a', 0), ('c', 2)])
def test_spread_empty_domain_counts_only_if_in_spread_domains(
    domain, expected
):
    view = build_view(*'aabb', spread_domains={domain})

    assert build_policy('spread').compute_shortfall(view) == expected


def test_survive_worst_failure_may_exclude_largest_domain():
    # Domain m has the most members, but a and b together have all six.
    view = build_view('a', 'am', 'am', 'bm', 'bm', 'b')
    policy = build_policy('survive', keep=1, failures=2)

    assert policy.compute_shortfall(view) == 1


@parametrize_examples
def test_shortfall_empty_group_is_zero(properties):
    policy = policies.parse_policy('p', 'g', properties)

    assert policy.compute_shortfall(build_view()) == 0
