"""The dependency edges between a group, its policies and its members."""

import json

import pytest

from heat_sched_plugins.resources import dependencies
from tests.fixtures import hot


def get_edges(stack):
    edges = dependencies.get_dependency_edges(stack['g'])
    return {(requirer.name, required.name) for requirer, required in edges}


def build_value(value):
    return hot.build_resource('OS::Heat::Value', value=value)


@pytest.mark.parametrize(
    'selector',
    [
        'web',
        'w*',
        'web/*',
        hot.get_resource('web'),
        hot.get_attr('web', 'refs'),
    ],
)
def test_selected_members_depend_on_their_group(load_stack, selector):
    stack = load_stack(
        g=hot.build_group(selector),
        web=hot.build_heat_resource_group(1, hot.build_server()),
        db=hot.build_server(),
    )
    assert get_edges(stack) == {('web', 'g')}


def test_group_depends_on_independent_selector_and_policy_inputs(load_stack):
    stack = load_stack(
        g=hot.build_group(hot.get_attr('selector', 'value')),
        p=hot.build_policy(
            'g',
            'spread',
            level=hot.get_attr('level', 'value'),
            max_skew=hot.get_attr('from_server', 'value'),
        ),
        selector=build_value('s'),
        level=build_value('host'),
        from_server=build_value(hot.get_attr('s', 'name')),
        s=hot.build_server(),
    )
    assert get_edges(stack) == {('g', 'selector'), ('g', 'level')}


def test_group_that_depends_on_a_server_adds_no_member_edges(load_stack):
    stack = load_stack(
        g=hot.build_group('*') | {'depends_on': 'value'},
        value=build_value(hot.get_resource('a')),
        a=hot.build_server(),
        b=hot.build_server(),
    )
    assert get_edges(stack) == {('g', 'value')}


@pytest.mark.parametrize(
    ('selector', 'expected_edges'),
    [('child', {('child', 'g')}), ('s', {('s', 'g'), ('g', 'child')})],
)
def test_child_stack_is_a_policy_input_unless_it_is_selected(
    load_stack, selector, expected_edges
):
    template = json.dumps(hot.build_template(outputs={'level': 'host'}))
    level = hot.get_attr('child', 'outputs', 'level')
    stack = load_stack(
        g=hot.build_group(selector),
        p=hot.build_policy('g', 'spread', level=level),
        child=hot.build_resource('OS::Heat::Stack', template=template),
        s=hot.build_server(),
    )
    assert get_edges(stack) == expected_edges
