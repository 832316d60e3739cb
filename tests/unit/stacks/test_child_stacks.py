"""OS::Heat::Stack and AWS::CloudFormation::Stack in an offline stack tree."""

import json

import pytest
import yaml
from heat.common import urlfetch
from oslo_config import cfg

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks import heat_engine
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from heat_sched_plugins.stacks.tree import StackTree
from tests.fixtures.hot import (
    build_group,
    build_heat_resource_group,
    build_resource,
    build_server,
    build_template,
    build_volume,
    get_attr,
    get_param,
    get_resource,
)

CHILD = build_template(
    parameters={'count': 'number'},
    outputs={'id': get_resource('server')},
    server=build_server(),
    data=build_volume(),
    web=build_heat_resource_group(get_param('count'), build_server()),
)


def build_child(template=CHILD, **properties):
    defaults = {'parameters': {'count': 1}} if template is CHILD else {}
    return build_resource(
        'OS::Heat::Stack',
        template=json.dumps(template),
        **defaults | properties,
    )


@pytest.fixture
def load_tree(tmp_path, monkeypatch):
    """Return a function that loads a tree, next to the file child.yaml."""
    monkeypatch.delattr(urlfetch, 'get')
    (tmp_path / 'child.yaml').write_text(yaml.safe_dump(CHILD))

    def load_resources(**resources):
        path = tmp_path / 'root.yaml'
        path.write_text(yaml.safe_dump(build_template(**resources)))
        return offline_plan.load_stack_tree(str(path))

    return load_resources


def list_members(tree):
    return sorted(GroupDefinitions(tree, ['host']).groups['g'].members)


@pytest.mark.parametrize(
    ('selector', 'expected_members'),
    [
        ('*', ['c/server', 'c/web/0']),
        (get_resource('c'), ['c/server', 'c/web/0']),
        ('c/web/*', ['c/web/0']),
        ('*/data', ['c/data']),
        (get_attr('c', 'outputs', 'id'), ['c/server']),
    ],
)
def test_selector_reaches_into_a_child(load_tree, selector, expected_members):
    tree = load_tree(g=build_group(selector), c=build_child())
    assert list_members(tree) == expected_members


def test_grandchild_joins_by_a_parameter(load_tree):
    types, parameters = {'group': 'string'}, {'group': get_param('group')}
    inner = build_template(types, s=build_server(get_param('group')))
    outer = build_template(types, c=build_child(inner, parameters=parameters))
    child = build_child(outer, parameters={'group': get_resource('g')})
    assert list_members(load_tree(g=build_group(), c=child)) == ['c/c/s']


@pytest.mark.parametrize('type_name', ['string', 'number', 'json'])
def test_unknown_parameter_does_not_hide_members(load_tree, type_name):
    child = build_child(
        build_template({'value': type_name}, s=build_server()),
        parameters={'value': get_attr('port', 'name')},
    )
    tree = load_tree(
        g=build_group('*'), c=child, port=build_resource('OS::Neutron::Port')
    )
    assert list_members(tree) == ['c/s']


@pytest.mark.parametrize(
    ('child', 'reason'),
    [
        (build_child(context={'region_name': 'east'}), 'the region east'),
        (build_child(context={'credential_secret_id': 'x'}), 'another proj'),
        (build_child(context=get_attr('port', 'name')), 'context is not kn'),
        (build_child() | {'external_id': 'x'}, 'external_id'),
        (
            build_resource(
                'OS::Heat::Stack', template=get_attr('port', 'name')
            ),
            'template is not known',
        ),
        (
            build_resource(
                'AWS::CloudFormation::Stack',
                TemplateURL='http://127.0.0.1/child.yaml',
            ),
            'not among the files',
        ),
    ],
)
def test_excluded_child_is_rejected_with_the_reason(load_tree, child, reason):
    tree = load_tree(
        g=build_group('*'), c=child, port=build_resource('OS::Neutron::Port')
    )
    with pytest.raises(InvalidInput, match=f'covers c .* because .*{reason}'):
        list_members(tree)


def test_offline_url_is_read_from_the_given_files(load_tree, tmp_path):
    tree = load_tree(
        g=build_group('c/web', get_attr('c', 'Outputs.id')),
        file=build_resource(
            'OS::Heat::Value', value={'get_file': 'child.yaml'}
        ),
        c=build_resource(
            'AWS::CloudFormation::Stack',
            TemplateURL=(tmp_path / 'child.yaml').as_uri(),
            Parameters={'count': 2},
        ),
    )
    assert list_members(tree) == ['c/server', 'c/web/0', 'c/web/1']


def test_child_that_includes_itself_is_rejected(load_tree):
    types, parameters = {'text': 'string'}, {'text': get_param('text')}
    recursive = build_resource(
        'OS::Heat::Stack', template=get_param('text'), parameters=parameters
    )
    template = build_template(types, c=recursive)
    child = build_child(template, parameters={'text': json.dumps(template)})
    with pytest.raises(InvalidInput, match='nested in 32 other'):
        list_members(load_tree(g=build_group('*'), c=child))


def test_resource_limit_applies_to_each_child(load_tree, request):
    def count_members(count):
        children = dict.fromkeys(
            'ab', build_child(parameters={'count': count})
        )
        stack = load_tree(g=build_group('*'), **children).root.heat_stack
        cfg.CONF.set_override('max_resources_per_stack', 6)
        return len(list_members(StackTree(heat_engine.copy_stack(stack))))

    request.addfinalizer(
        lambda: cfg.CONF.set_override('max_resources_per_stack', -1)
    )
    assert count_members(3) == 8
    with pytest.raises(InvalidInput, match='a/web makes .* limit of 6'):
        count_members(4)


def test_url_is_fetched_once_and_only_if_it_is_known(load_tree, monkeypatch):
    def build_url_stack(*segments):
        url = {'list_join': ['/', ['http://127.0.0.1', *segments]]}
        return build_resource('AWS::CloudFormation::Stack', TemplateURL=url)

    def fetch_url(url):
        requested_urls.append(url)
        if url.endswith('missing'):
            raise urlfetch.URLFetchError('404')
        return json.dumps(build_template(s=build_server()))

    offline_tree = load_tree(
        g=build_group('a', 'b'),
        a=build_url_stack('found'),
        b=build_url_stack('found'),
        missing=build_url_stack('missing'),
        unknown=build_url_stack(get_resource('port')),
        port=build_resource('OS::Neutron::Port'),
    )
    requested_urls = []
    monkeypatch.setattr(urlfetch, 'get', fetch_url, raising=False)
    tree = StackTree(heat_engine.copy_stack(offline_tree.root.heat_stack))
    assert list_members(tree) == ['a/s', 'b/s']
    assert requested_urls == [
        'http://127.0.0.1/found',
        'http://127.0.0.1/missing',
    ]
    assert '404' in tree.nodes['missing'].exclusion_reason
