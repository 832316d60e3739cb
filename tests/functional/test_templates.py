"""Common template patterns, and the examples in ``templates``."""

import pytest

from tests.fixtures import hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_resource,
    build_server,
    build_template,
    count_occurrences,
    get_attr,
    get_param,
    get_resource,
)
from tests.fixtures.stack_fixture import FAILED

SMALL = {'vcpus': 8, 'ram': 4096, 'disk': 10}
#: Nova's weighers would put every server on the first of these.
UNEQUAL_HOSTS = [{}, SMALL, SMALL]


def build_anti_affine(**resources):
    return build_template(
        g=build_group(), p=build_policy('g', 'anti-affinity'), **resources
    )


def assert_distinct_hosts(stack, count):
    assert count_occurrences(stack.get_hosts().values()) == [1] * count


def test_nested_member_joins_group_by_parameter(cloud, database):
    cloud.configure_hosts(UNEQUAL_HOSTS)
    child = build_template(
        {'hints': 'json', 'index': 'number'},
        version='2013-05-23',
        port=build_resource('OS::Neutron::Port', network='private'),
        node=build_server(
            networks=[{'port': get_resource('port')}],
            scheduler_hints=get_param('hints'),
            user_data={'get_file': 'boot.sh'},
        ),
    )
    node = build_resource(
        'My::Node', hints={'group': get_resource('g')}, index='%index%'
    )
    stack = cloud.create_stack(
        build_anti_affine(nodes=hot.build_heat_resource_group(3, node)),
        files={'child.yaml': child, 'boot.sh': 'true'},
        environment={'resource_registry': {'My::Node': 'child.yaml'}},
    )
    assert_distinct_hosts(stack, 3)
    assert database.count_plans(stack) == 1


def test_chain_and_condition_use_group_of_nested_stack(cloud, database):
    cloud.configure_hosts(UNEQUAL_HOSTS)
    template = build_template(
        owner=build_resource('group.yaml'),
        p=build_policy(get_attr('owner', 'id'), 'anti-affinity'),
        chain=build_resource(
            'OS::Heat::ResourceChain',
            resources=['link.yaml'] * 2,
            resource_properties={'g': get_attr('owner', 'id')},
        ),
        absent=build_server(get_attr('owner', 'id')) | {'condition': False},
    )
    files = {
        'group.yaml': build_template(
            g=build_group(),
            s=build_server('g'),
            outputs={'id': get_resource('g')},
        ),
        'link.yaml': build_template(
            {'g': 'string'}, s=build_server(get_param('g'))
        ),
    }
    stack = cloud.create_stack(template, files=files)
    assert_distinct_hosts(stack, 3)
    assert database.count_plans(stack) == 1


def test_unpredictable_members_are_planned_when_resolved(cloud):
    cloud.configure_hosts([{}, SMALL, {'vcpus': 2}])

    def build_deferred_value(value):
        return build_resource('OS::Heat::TestResource', value=value)

    stack = cloud.create_stack(
        build_anti_affine(
            quorum=build_policy('g', 'survive', keep=2),
            number=build_deferred_value('2'),
            size=build_deferred_value('c12'),
            many=hot.build_heat_resource_group(
                get_attr('number', 'output'), build_server('g')
            )
            | {'depends_on': 'large'},
            large=build_server('g', get_attr('size', 'output')),
        )
    )
    assert_distinct_hosts(stack, 3)
    assert cloud.count_boots() == 3


def test_members_depend_on_dependencies_of_policy(cloud):
    cloud.configure_hosts(UNEQUAL_HOSTS)
    template = hot.build_group_template(2, get_attr('choice', 'output'))
    template['resources']['choice'] = build_resource(
        'OS::Heat::TestResource', value='anti-affinity'
    )
    assert_distinct_hosts(cloud.create_stack(template), 2)


def test_flavor_defined_in_same_stack_is_planned(cloud):
    cloud.configure_hosts([{'vcpus': 16}, SMALL])
    flavor = build_resource('OS::Nova::Flavor', vcpus=12, ram=512, disk=1)
    template = build_template(
        g=build_group(),
        f=flavor,
        **hot.build_servers(2, flavor=get_resource('f')),
    )
    stack = cloud.create_stack(template, user='admin', expect=FAILED)
    assert 'VCPU' in stack.reason and cloud.count_boots() == 0
    del template['resources']['s1']
    assert len(stack.update(template).get_locations()) == 1


@pytest.mark.parametrize(
    ('name', 'count', 'counts'),
    [
        ('anti-affinity', 3, [1, 1, 1]),
        ('soft-anti-affinity', 4, [2, 1, 1]),
        ('affinity', 2, [2]),
        ('soft-affinity', 3, [2, 1]),
    ],
)
def test_server_group_supports_nova_policy(cloud, name, count, counts):
    cloud.configure_hosts([{'vcpus': 2}] * 3)
    template = build_template(
        g=build_resource('OS::Scheduler::ServerGroup', policies=[name]),
        **hot.build_servers(
            count, None, scheduler_hints={'group': get_resource('g')}
        ),
    )
    assert (
        count_occurrences(cloud.create_stack(template).get_hosts().values())
        == counts
    )


def test_registry_mapping_converts_live_stack_in_place(cloud, database):
    fields = hot.load_example('server-group.yaml')
    member = build_server(scheduler_hints={'group': get_resource('apart')})
    fields['template']['resources']['scaled'] = build_resource(
        'OS::Heat::AutoScalingGroup', min_size=1, max_size=1, resource=member
    )
    cloud.configure_hosts([{}] * 4)
    stack = cloud.create_stack(**fields)
    before = stack.get_locations()
    alias = (hot.TEMPLATES / 'server-group-env.yaml').read_text()
    for _ in range(2):
        stack.update(**fields, environment=alias)
        assert stack.get_locations() == before
        assert database.get_physical_ids() == {
            location.id for location in before.values()
        }
    stack.update(**fields, expect=FAILED)
    assert 'never replaces' in stack.reason
    assert stack.get_locations() == before


def test_nova_server_group_and_hints_are_enforced(cloud):
    # The planner prefers the large host, which the hints exclude.
    large, *others = cloud.configure_hosts(UNEQUAL_HOSTS)
    request = {'server_group': {'name': 'old', 'policy': 'anti-affinity'}}
    nova_group = cloud.get_api_client().nova(
        'POST', '/os-server-groups', request
    )['server_group']
    external_server = cloud.boot_server(hints={'group': nova_group['id']})
    assert external_server.host == large
    stack = cloud.create_stack(
        build_template(
            g=build_group('*'),
            a=build_server(scheduler_hints={'group': nova_group['id']}),
            b=build_server(scheduler_hints={'group': nova_group['id']}),
            c=build_server(scheduler_hints={'same_host': get_resource('b')}),
        )
    )
    hosts = stack.get_hosts()
    assert {hosts['a'], hosts['b']} == set(others)
    assert hosts['c'] == hosts['b']
    assert cloud.count_boots() == 4


def test_flavor_and_image_requirements_select_hosts(cloud):
    by_metadata = cloud.create_flavor(
        'a100', extra_specs={'aggregate_instance_extra_specs:gpu': 'a100'}
    )
    stack = cloud.create_stack(
        build_template(
            g=build_group('*'),
            card=build_server(flavor='gpu'),
            image=build_server(image='avx2'),
            metadata=build_server(flavor=by_metadata),
        )
    )
    assert set(stack.get_hosts().values()) == {'secret-host-10'}
    assert cloud.count_boots() == 3


def count_by_rack(locations):
    return count_occurrences(location.rack for location in locations)


EXAMPLES = {
    'affinity': lambda locations: count_by_rack(locations) == [3],
    'anti-affinity': lambda locations: max(count_by_rack(locations)) <= 2,
    'spread': lambda locations: (
        count_occurrences(location.zone for location in locations) == [2, 2]
    ),
    'survive': lambda locations: count_by_rack(locations) == [1, 1, 1],
    'exclusive': lambda locations: (
        'r1' not in {location.rack for location in locations}
    ),
    'require': lambda locations: (
        {location.rack for location in locations} == {'r3'}
    ),
    'pin': lambda locations: [bool(x.rack) for x in locations] == [True] * 2,
    'traffic': lambda locations: (
        len({location.host for location in locations}) == 1
    ),
}


@pytest.mark.parametrize('name', EXAMPLES)
def test_policy_example_is_satisfied(cloud, name):
    small = {'vcpus': 4, 'ram': 65536, 'disk': 100}
    cloud.configure_hosts(
        [
            {'rack': 'r1', 'vcpus': 64, 'used': {'VCPU': 1}},
            {'rack': 'r2'} | small,
            {'rack': 'r3', 'zone': 'az2', 'traits': ['HW_CPU_X86_AVX2']}
            | small,
        ]
    )
    user = 'admin' if name == 'exclusive' else 'demo'
    stack = cloud.create_stack(
        **hot.load_example(f'policies/{name}.yaml'), user=user
    )
    assert EXAMPLES[name](list(stack.get_locations().values()))
    assert stack.get_outputs() == {'satisfied': True}


def test_three_tier_example_is_satisfied(cloud):
    stack = cloud.create_stack(**hot.load_example('three-tier.yaml'))
    locations = stack.get_locations()
    assert count_by_rack(locations[f'db/{index}'] for index in range(3)) == [
        1,
        1,
        1,
    ]
    assert count_occurrences(
        locations[f'web/{index}'].zone for index in range(4)
    ) == [
        2,
        2,
    ]
    assert locations['app/0'].host != locations['app/1'].host
    cloud.assert_no_secret(stack.get_outputs(), stack.list_events())


def test_gpu_job_example_is_satisfied(cloud):
    stack = cloud.create_stack(**hot.load_example('gpu-job.yaml'))
    assert list(stack.get_hosts().values()) == ['secret-host-10'] * 4
