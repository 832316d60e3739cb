"""The templates that the zones backend accepts and rejects, offline."""

import collections

import pytest
import yaml

from heat_sched_plugins import cloudfile, planning
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.planning.zones import policy_delegation
from heat_sched_plugins.stacks.request_builder import RequestBuilder
from tests.fixtures import hot, model_builders
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_server,
    build_servers,
    build_template,
    build_volume,
    get_resource,
)
from tests.fixtures.shared_sandbox import CLOUD_FILE


@pytest.fixture(scope='module')
def plan_template(tmp_path_factory):
    cloud, catalog = cloudfile.load(CLOUD_FILE)

    def run_planner(template):
        template_path = tmp_path_factory.mktemp('template') / 'stack.yaml'
        template_path.write_text(yaml.safe_dump(template))
        builder = RequestBuilder(
            offline_plan.load_stack_tree(str(template_path), [], {}),
            cloud.all_levels,
            offline_plan.CatalogNameResolver(catalog),
        )
        request = builder.build_request(builder.members, cloud)
        return planning.plan(request, cloud, backend='zones')

    return run_planner


def build_policy_template(type_name='anti-affinity', members=None, **fields):
    """Return a template with the policy ``p`` on the group ``g``."""
    return build_template(
        g=build_group(),
        p=build_policy('g', type_name, **fields),
        **members or build_servers(2),
    )


NESTED_MEMBERS = {
    'inner': build_group(parent_group='g'),
    **build_servers(2, 'inner'),
}
NOVA_GROUP_MEMBERS = {
    'native': hot.build_resource('OS::Nova::ServerGroup'),
    **build_servers(2, 'g', scheduler_hints={'group': get_resource('native')}),
}

#: By a name or term that the reason must contain.
UNENFORCEABLE_TEMPLATES = {
    'level rack': build_policy_template(level='rack'),
    'level power': build_policy_template('spread', level='power', soft=True),
    'other projects': build_policy_template('exclusive', level='zone'),
    'flavor': build_policy_template('require', specs={'gpu': 'a100'}),
    'soft: true': build_policy_template('traffic', bandwidth=10),
    'affinity and anti-affinity': build_policy_template('spread'),
    'max_domains': build_policy_template('affinity', max_domains=2),
    'disk': build_policy_template(members={'disk': build_volume('g')}),
    'inner': build_policy_template(members=NESTED_MEMBERS),
    'server group native': build_policy_template(members=NOVA_GROUP_MEMBERS),
    'first_policy': build_policy_template(
        members={
            'first_policy': build_policy('g', 'affinity', soft=True),
            **build_servers(2),
        }
    ),
}


@pytest.mark.parametrize('cause', UNENFORCEABLE_TEMPLATES)
def test_solve_unenforceable_policy_reports_path_and_cause(
    plan_template, cause
):
    result = plan_template(UNENFORCEABLE_TEMPLATES[cause]).result

    assert result.status is Status.INFEASIBLE
    assert result.conflict == ('p',)
    assert result.reason.startswith('Policy p ')
    assert cause in result.reason


def test_solve_natively_enforced_policies_are_accepted(plan_template):
    hints = {'same_host': [get_resource('s0')]}
    template = build_template(
        g=build_group(),
        **NOVA_GROUP_MEMBERS,
        colocated=build_server('g', scheduler_hints=hints),
        source=build_volume('g'),
        clone=build_volume('g', source_volid=get_resource('source')),
    )

    hosts = plan_template(template).result.placements

    assert hosts['colocated'] == hosts['s0'] != hosts['s1']
    assert hosts['clone'] == hosts['source']


def test_solve_affinity_with_nested_group_is_accepted(plan_template):
    template = build_policy_template('affinity', NESTED_MEMBERS)

    hosts = plan_template(template).result.placements

    assert hosts['s0'] == hosts['s1']


def test_solve_without_zone_policy_balances_zones(plan_template):
    outcome = plan_template(hot.build_group_template(6))

    zone_counts = collections.Counter(
        outcome.problem.cloud.get_host(name).get_domain('zone')
        for name in outcome.result.placements.values()
    )
    assert zone_counts == {'az1': 3, 'az2': 3}


def test_solve_zone_without_valid_host_is_avoided(plan_template):
    template = build_template(
        g=build_group(), **build_servers(2, flavor='gpu')
    )

    placements = plan_template(template).result.placements

    assert set(placements.values()) == {'secret-host-10'}


def test_solve_too_few_hosts_returns_unknown(plan_template):
    result = plan_template(hot.build_group_template(13)).result

    assert result.status is Status.UNKNOWN
    assert 'Nova finds no host for s' in result.reason


@pytest.mark.parametrize(
    ('type_name', 'properties', 'nova_policy', 'rules', 'zone_policy_count'),
    [
        ('affinity', {}, 'affinity', {}, 1),
        ('anti-affinity', {}, 'anti-affinity', {}, 0),
        (
            'anti-affinity',
            {'max_per_domain': 2},
            'anti-affinity',
            {'max_server_per_host': 2},
            0,
        ),
        (
            'anti-affinity',
            {'max_per_domain': 2, 'soft': True},
            'soft-anti-affinity',
            {},
            0,
        ),
    ],
)
def test_host_level_policy_is_delegated_to_server_group(
    type_name, properties, nova_policy, rules, zone_policy_count
):
    request = model_builders.build_request(
        map(model_builders.build_server, 'ab'),
        model_builders.build_policy(type_name, **properties),
    )

    [delegation] = policy_delegation.build_delegations(request)
    zone_request = policy_delegation.build_zone_request(request, Cloud(()))

    assert delegation.servers == ('a', 'b')
    assert (delegation.nova_policy, delegation.rules) == (nova_policy, rules)
    levels = [policy.level for policy in zone_request.policies]
    assert levels == ['zone'] * zone_policy_count
