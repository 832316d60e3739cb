"""An entry of ``members`` selects its servers, or an error names it."""

import json

import pytest
import yaml

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from tests.fixtures.hot import (
    build_group,
    build_heat_resource_group,
    build_resource,
    build_server,
    build_template,
    build_volume,
    get_attr,
    get_resource,
)

DISABLED = {'condition': False}
PORT = build_resource('OS::Neutron::Port', network='private')
UNIT = build_resource('unit.yaml')
EC2_INSTANCE = build_resource('AWS::EC2::Instance')
FILES = {
    'unit.yaml': build_template(
        server=build_server(), spare=build_server() | DISABLED, port=PORT
    ),
    'ec2.yaml': build_template(instance=EC2_INSTANCE),
}


def build_scaling_group(size):
    return build_resource(
        'OS::Heat::AutoScalingGroup', min_size=size, max_size=5, resource=UNIT
    )


def build_remote_stack(**resources):
    text = json.dumps(build_template(**resources))
    context = {'region_name': 'other'}
    return build_resource('OS::Heat::Stack', template=text, context=context)


@pytest.fixture
def select_members(tmp_path):
    """Return a function that returns the direct members of the group ``g``."""

    def load_members(selector, **resources):
        root = build_template(g=build_group(selector), **resources)
        for name, body in (FILES | {'root.yaml': root}).items():
            (tmp_path / name).write_text(yaml.safe_dump(body))
        tree = offline_plan.load_stack_tree(str(tmp_path / 'root.yaml'))
        return sorted(GroupDefinitions(tree, ['host']).groups['g'].members)

    return load_members


@pytest.mark.parametrize(
    ('selector', 'web', 'expected_members'),
    [
        (
            'web/*/server',
            build_heat_resource_group(2, UNIT),
            ['web/0/server', 'web/1/server'],
        ),
        ('web/[1-9]/s*', build_heat_resource_group(2, UNIT), ['web/1/server']),
        ('web/*/server', build_scaling_group(1), ['web/0/server']),
        ('*/server', UNIT, ['web/server']),
        ('web/*/server', build_heat_resource_group(0, UNIT), []),
        ('web/5/server', build_heat_resource_group(2, UNIT), []),
        ('web/5', build_heat_resource_group(2, UNIT), []),
        ('web/5/spare', build_heat_resource_group(2, UNIT), []),
        ('web/*/spare', build_heat_resource_group(2, UNIT), []),
        ('web/*/server', build_scaling_group(0), []),
        ('web/abcdef234567/server', build_scaling_group(1), []),
        ('web/*/server', build_heat_resource_group(2, UNIT) | DISABLED, []),
        ('web/server', UNIT | DISABLED, []),
        ('web/server', build_resource('OS::Heat::None'), []),
        (
            'web/*/server',
            build_heat_resource_group(get_attr('port', 'name'), UNIT),
            [],
        ),
        ('web', build_heat_resource_group(0, UNIT), []),
        ('w*', build_heat_resource_group(0, UNIT), []),
        ('w*', build_server() | DISABLED, []),
        ('w*', build_volume(), ['web']),
        ('*', build_volume(), []),
    ],
)
def test_valid_selector_selects_the_existing_members(
    select_members, selector, web, expected_members
):
    assert select_members(selector, web=web, port=PORT) == expected_members


@pytest.mark.parametrize(
    ('selector', 'web', 'expected_cause'),
    [
        ('wbe', UNIT, 'Its template has g, unused, web'),
        ('web/sever', UNIT, 'web has port, server, spare'),
        ('*/sever', UNIT, 'web has port, server, spare'),
        ('web/', UNIT, 'web has port, server, spare'),
        (
            'web/*/sever',
            build_heat_resource_group(2, UNIT),
            'web/0 has port, server, spare',
        ),
        (
            'web/5/sever',
            build_heat_resource_group(2, UNIT),
            'web/0 has port, server, spare',
        ),
        ('web/*/sever', build_scaling_group(1), 'has port, server, spare'),
        ('web/server', build_heat_resource_group(2, UNIT), 'named by index'),
        ('web/s*', build_heat_resource_group(0, UNIT), 'named by index'),
        ('web/0/server', build_scaling_group(1), 'random names'),
        (
            'web/*/server',
            build_heat_resource_group(2, build_server()),
            'web/0 has no nested resource',
        ),
        ('web/*', build_server(), 'web has no nested resource'),
        ('web/p*', UNIT, 'only web/port (OS::Neutron::Port)'),
        ('web', PORT, 'only web (OS::Neutron::Port)'),
        ('g*', UNIT, 'only g (OS::Scheduler::ResourceGroup)'),
    ],
)
def test_mistyped_selector_is_rejected(
    select_members, selector, web, expected_cause
):
    with pytest.raises(InvalidInput) as error:
        select_members(selector, web=web, unused=build_server() | DISABLED)
    assert f'g: members has {selector!r}' in str(error.value)
    assert expected_cause in str(error.value)


def test_glob_selects_groups_as_direct_members(select_members):
    resources = {
        'a': build_server(),
        'b': build_server(),
        'part3': build_server(),
    }
    resources |= {'part1': build_group('a'), 'part2': build_group('b')}
    assert select_members('part[12]', **resources) == ['part1', 'part2']
    assert select_members('part*', **resources) == ['part1', 'part2', 'part3']
    assert select_members('*', **resources) == ['a', 'b', 'part3']


def test_glob_selects_a_group_of_globbed_groups(select_members):
    resources = {
        'a': build_server(),
        'inner': build_group('a'),
        'part1': build_group('in*'),
    }
    assert select_members('part*', part2=build_server(), **resources) == [
        'part1',
        'part2',
    ]


def test_glob_skips_redundant_and_containing_groups(select_members):
    members = select_members(
        'g*',
        g1=build_server(),
        g2=build_server(),
        g_pair=build_group('g1', 'g2'),
        g_parent=build_group('g', 'other'),
        other=build_server(),
    )
    assert members == ['g1', 'g2']


OPAQUE_RESOURCES = {
    'remote server': build_remote_stack(server=build_server()),
    'remote nested stack': build_remote_stack(
        web=build_heat_resource_group(1, build_server())
    ),
    'remote EC2 instance': build_remote_stack(instance=EC2_INSTANCE),
    'remote unknown type': build_remote_stack(
        thing=build_resource('My::Thing')
    ),
    'remote unknown template': build_resource(
        'OS::Heat::Stack', template=get_attr('port', 'name')
    ),
    'in a template': build_resource('ec2.yaml'),
    'in a group': build_heat_resource_group(1, EC2_INSTANCE),
    **{
        type_name: build_resource(type_name)
        for type_name in (
            'AWS::AutoScaling::AutoScalingGroup',
            'AWS::CloudFormation::Stack',
            'AWS::EC2::Instance',
            'AWS::ElasticLoadBalancing::LoadBalancer',
            'OS::Heat::InstanceGroup',
            'OS::Magnum::Cluster',
            'OS::Trove::Cluster',
            'OS::Trove::Instance',
        )
    },
}


@pytest.mark.parametrize('name', OPAQUE_RESOURCES)
def test_selector_over_an_opaque_resource_is_rejected(select_members, name):
    resources = {
        'a': build_server(),
        'port': PORT,
        'x': OPAQUE_RESOURCES[name],
    }
    for selector in ('*', '[ax]', 'x', get_resource('x')):
        text = selector if isinstance(selector, str) else 'x'
        with pytest.raises(InvalidInput) as error:
            select_members(selector, **resources)
        assert f'members has {text!r}, which covers x' in str(error.value)
    assert select_members('a*', **resources) == ['a']


def test_path_into_a_remote_stack_is_rejected(select_members):
    remote = build_remote_stack(server=build_server())
    with pytest.raises(
        InvalidInput, match=r"'\*/server', which covers remote"
    ):
        select_members('*/server', local=UNIT, remote=remote)


@pytest.mark.parametrize(
    'other',
    [
        build_remote_stack(port=PORT, data=build_volume()),
        build_remote_stack(),
        build_resource('OS::Heat::SoftwareDeploymentGroup', servers={}),
        EC2_INSTANCE | DISABLED,
        build_heat_resource_group(0, EC2_INSTANCE),
    ],
)
def test_resource_without_servers_is_accepted(select_members, other):
    assert select_members('*', a=build_server(), other=other) == ['a']


def test_volume_selector_over_remote_volumes_is_rejected(select_members):
    remote = build_remote_stack(data=build_volume())
    with pytest.raises(InvalidInput, match='covers data2'):
        select_members('data*', data1=build_volume(), data2=remote)
