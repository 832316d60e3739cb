"""Region groups and their dry runs, on templates that Heat has parsed."""

import json
from unittest import mock

import pytest
import yaml
from heat.common.context import RequestContext
from keystoneauth1 import fixture

from heat_sched_plugins.conductor import region_dry_runs
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks import template_values
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from heat_sched_plugins.stacks.heat_regions import RegionCatalog
from tests.fixtures import hot
from tests.fixtures.hot import build_group, build_policy, build_server

CHILD = hot.build_resource(
    'OS::Heat::Stack',
    template=json.dumps(hot.build_template(server=build_server())),
)
POLICY = build_policy('g', 'anti-affinity', level='Region')


@pytest.fixture
def load_definitions(tmp_path):
    """Return a function that reads resources, with the policy ``p`` added."""

    def load_resources(levels=('host',), **resources):
        path = tmp_path / 'stack.yaml'
        template = hot.build_template(**{'p': POLICY} | resources)
        path.write_text(yaml.safe_dump(template))
        tree = offline_plan.load_stack_tree(str(path), levels=levels)
        return tree, GroupDefinitions(tree, levels)

    return load_resources


def test_members_are_omitted_from_the_host_plan(load_definitions):
    tree, definitions = load_definitions(
        g=build_group(hot.get_resource('a'), 'site*', 'inner', 'absent'),
        inner=build_group('b'),
        joined=build_group('c', parent_group='g'),
        sites=hot.build_heat_resource_group(2, CHILD),
        absent=CHILD | {'condition': False},
        **dict.fromkeys(['a', 'b', 'c', 'other'], CHILD),
    )
    groups = definitions.regions.groups
    assert groups['g'].members == (
        'a',
        'sites/0',
        'sites/1',
        'inner',
        'joined',
    )
    assert groups['inner'].members == ('b',)
    assert not definitions.policies
    assert [p for p in tree.nodes if 'server' in p] == ['other/server']
    (warning,) = offline_plan.get_warnings(tree)
    assert 'sites/0' in warning


def test_operator_level_named_region_takes_precedence(load_definitions):
    _, definitions = load_definitions(
        ('region', 'host'), g=build_group('a', 's'), a=CHILD, s=build_server()
    )
    assert not definitions.regions.groups
    assert definitions.groups['g'].members == ('a/server', 's')
    assert [policy.level for policy in definitions.policies] == ['region']


@pytest.mark.parametrize(
    ('resources', 'expected_text'),
    [
        ({'g': build_group('*'), 's': build_server()}, 'covers s'),
        ({'s': build_server('g')}, 'combined with s'),
        ({'q': build_policy('g', 'spread')}, 'combined with q'),
        ({'outer': build_group('g')}, 'combined with outer'),
        ({'g': build_group('typo')}, 'typo'),
        ({'g': build_group(hot.get_attr('a', 'stack_name'))}, 'get_resource'),
        ({'p': build_policy('g', 'exclusive', level='region')}, 'exclusive'),
        ({'p': build_policy('a', 'spread', level='region')}, 'same template'),
        ({'a': hot.build_heat_resource_group(65, CHILD)}, 'limit is 64'),
    ],
)
def test_invalid_region_group_is_rejected(
    load_definitions, resources, expected_text
):
    with pytest.raises(InvalidInput, match=expected_text):
        load_definitions(**{'g': build_group('a'), 'a': CHILD} | resources)


def test_dry_run_is_one_stack_with_the_servers_of_all_members(tmp_path):
    tree = offline_plan.load_stack_tree(
        str(hot.TEMPLATES / 'two-regions.yaml')
    )
    catalog = mock.Mock()
    nodes = [tree.nodes['active'], tree.nodes['standby']]

    assert region_dry_runs.preview_creates(catalog, 'X', nodes) is None

    fields = catalog.create_client('X').stacks.preview.call_args.kwargs
    for name, text in fields['files'].items():
        if name.startswith('member'):
            (tmp_path / name).write_text(text)
    path = tmp_path / 'stack.yaml'
    path.write_text(json.dumps(fields['template']))
    dry_run = offline_plan.load_stack_tree(str(path))
    groups = GroupDefinitions(dry_run, ['host']).groups
    assert groups['region_dry_run'].members == tuple(
        f'{name}/node/{index}'
        for name in ('active', 'standby')
        for index in range(2)
    )
    metadata = dry_run.nodes['standby/node/0']['metadata']
    assert template_values.is_unknown(metadata)


def test_catalog_lists_the_regions_that_have_heat():
    token = fixture.V3Token()
    heat = token.add_service('orchestration')
    for region in 'XY':
        heat.add_standard_endpoints(
            f'http://127.0.0.1/{region}', region=region
        )
    token.add_service('compute').add_standard_endpoints('url', region='Z')
    context = RequestContext(
        is_admin=False,
        auth_token='token',
        auth_token_info=token,
        auth_url='http://127.0.0.1/v3',
        region_name='Y',
    )
    offline_plan.load_stack_tree(str(hot.TEMPLATES / 'replicas.yaml'))

    catalog = RegionCatalog(context)

    assert catalog.region_names == ['Y', 'X']
    client = catalog.create_client('X').http_client
    assert client.endpoint_override == 'http://127.0.0.1/X'
