"""Policies at the level ``region``, as a project member on two regions."""

import json

import pytest
from heatclient import exc

from heat_sched_plugins.sandbox import lifecycle
from heat_sched_plugins.sandbox.state import REGION, SECOND_REGION
from tests.fixtures import cleanup, hot, polling, shared_sandbox
from tests.fixtures.hot import build_group, build_policy, build_template
from tests.fixtures.stack_fixture import FAILED, delete_stacks

pytestmark = [pytest.mark.clusters, pytest.mark.own_sandbox]

FULL_HOST = {'vcpus': 1, 'used': {'VCPU': 1}}


def build_child(server_count=1, region=None):
    """Return an OS::Heat::Stack whose template has servers and no group."""
    template = build_template(**hot.build_servers(server_count, None))
    return hot.build_resource(
        'OS::Heat::Stack',
        template=json.dumps(template),
        context=region and {'region_name': region},
    )


def build_parent(policy_type, policy_properties=None, **children):
    return build_template(
        g=build_group(*children),
        p=build_policy(
            'g', policy_type, level='region', **policy_properties or {}
        ),
        **children,
    )


def preview_stack(cloud, template, **fields):
    """Return the predicted region of each member of the group ``g``."""
    preview = cloud.get_heat_client().stacks.preview(
        stack_name='preview', template=template, **fields
    )
    (group,) = (r for r in preview.resources if r['resource_name'] == 'g')
    placements = group['attributes']['placements']
    return {path: location['region'] for path, location in placements.items()}


def get_preview_rejection(cloud, template):
    with pytest.raises(exc.HTTPBadRequest) as exc_info:
        preview_stack(cloud, template)
    return str(exc_info.value)


@pytest.fixture
def clouds(cloud, second_cloud):
    """Yield the ``CloudFixture`` of each region, by name."""
    second_cloud.configure_hosts()
    yield {REGION: cloud, SECOND_REGION: second_cloud}
    # A parent's delete would cancel a concurrent delete of its child, whose
    # name extends the parent's.
    stacks = list(cloud.get_heat_client().stacks.list())
    names = tuple(f'{stack.stack_name}-' for stack in stacks)
    delete_stacks(
        cloud.get_stack(stack.id)
        for stack in stacks
        if not stack.stack_name.startswith(names)
    )


def find_children(clouds, parent):
    """Return each child's region and ``StackFixture``, from the Heats."""
    names = {
        resource.physical_resource_id: name
        for name, resource in parent.get_resources().items()
    }
    return {
        names[stack.id]: (region, cloud.get_stack(stack.id))
        for region, cloud in clouds.items()
        for stack in cloud.get_heat_client().stacks.list()
        if stack.id in names
    }


def get_regions(clouds, parent):
    children = find_children(clouds, parent)
    return {name: region for name, (region, _) in children.items()}


def count_servers(clouds):
    return [len(cleanup.list_server_ids(c.admin)) for c in clouds.values()]


def count_stacks(clouds):
    return [
        sum(
            stack.stack_status != 'DELETE_COMPLETE'
            for stack in cloud.get_heat_client().stacks.list()
        )
        for cloud in clouds.values()
    ]


def test_recipe_keeps_active_and_standby_in_different_regions(cloud, clouds):
    for region_cloud in clouds.values():
        shared_sandbox.assert_loopback_only(region_cloud.sandbox)
    stack = cloud.create_stack(**hot.load_example('two-regions.yaml'))

    children = find_children(clouds, stack)
    regions = get_regions(clouds, stack)
    assert sorted(regions.values()) == [REGION, SECOND_REGION]
    assert stack.get_outputs()['regions'] == {
        name: {'region': region} for name, region in regions.items()
    }
    assert stack.get_attributes('regions_apart')['satisfied'] is True
    for _, child in children.values():
        assert len(set(child.get_hosts().values())) == 2

    # A third server of a site has no host of its own.
    message = stack.assert_update_rejected(parameters={'size': 3})
    assert 'active' in message and 'apart' in message
    cloud.assert_no_secret(message)
    stack.update()
    assert get_regions(clouds, stack) == regions
    assert [c.count_boots() for c in clouds.values()] == [2, 2]

    stack.delete()
    assert count_servers(clouds) == count_stacks(clouds) == [0, 0]


def test_children_without_groups_must_fit_together(
    cloud, second_cloud, clouds
):
    cloud.configure_hosts([{'vcpus': 1}])
    second_cloud.configure_hosts([{'vcpus': 2}])
    pair = {'a': build_child(), 'b': build_child()}

    too_large = build_parent('affinity', **pair, c=build_child())
    too_large['resources'] |= {'own': hot.build_server()}
    rejected = cloud.create_stack(too_large, expect=FAILED)
    assert REGION in rejected.reason and SECOND_REGION in rejected.reason
    cloud.assert_no_secret(rejected.reason)
    assert count_stacks(clouds) == [1, 0]
    assert [c.count_boots() for c in clouds.values()] == [0, 0]

    # Each fits the first region, but not with the other.
    stack = cloud.create_stack(build_parent('affinity', **pair))
    assert get_regions(clouds, stack) == dict.fromkeys('ab', SECOND_REGION)
    assert count_servers(clouds) == [0, 2]

    message = stack.assert_update_rejected(
        build_parent('affinity', **pair, c=build_child())
    )
    assert f'{SECOND_REGION} rejects c' in message
    assert 'p cannot' in stack.assert_update_rejected(
        build_parent('anti-affinity', **pair)
    )
    assert 'update of a' in stack.assert_update_rejected(
        build_parent('affinity', a=build_child(2), b=build_child())
    )

    # Naming the chosen region, or removing the policy, replaces nothing.
    stack.update(build_template(**pair | {'a': build_child(1, SECOND_REGION)}))
    assert get_regions(clouds, stack) == dict.fromkeys('ab', SECOND_REGION)
    assert [c.count_boots() for c in clouds.values()] == [0, 2]


def test_member_moves_if_its_region_loses_capacity(cloud, clouds):
    template = build_parent('affinity', a=build_child())
    stack = cloud.create_stack(
        template, environment=hot.build_hook_environment('a'), wait=False
    )
    hot.wait_for_hooks(stack, 'a')
    planned = stack.get_attributes('g')['placements']['a']['region']
    (other,) = clouds.keys() - {planned}
    clouds[planned].configure_hosts([FULL_HOST])
    hot.clear_hooks(stack, 'a')
    stack.wait_for_action('CREATE_COMPLETE')

    assert get_regions(clouds, stack) == {'a': other}
    assert stack.get_attributes('g')['placements'] == {'a': {'region': other}}
    assert clouds[planned].count_boots() == 0
    assert sum(count_stacks(clouds)) == 2

    # The replacement inherits the region, although both have capacity.
    clouds[planned].configure_hosts()
    stack.mark_unhealthy('a')
    stack.update()
    assert get_regions(clouds, stack) == {'a': other}
    assert clouds[other].count_boots() == 2
    assert sum(count_servers(clouds)) == 1


def test_failed_child_is_deleted_and_created_in_another_region(cloud, clouds):
    child = build_template(inner=build_group(), s=hot.build_server('inner'))
    resource = hot.build_resource(
        'OS::Heat::Stack', template=json.dumps(child)
    )
    # The child's group pauses, after the last dry run has passed.
    stack = cloud.create_stack(
        build_parent('affinity', a=resource),
        environment=hot.build_hook_environment('inner'),
        wait=False,
    )

    def resume_child(excluded_region=None):
        region, child = polling.wait_until(
            lambda: (
                (found := find_children(clouds, stack).get('a'))
                and found[0] != excluded_region
                and found
            ),
            'the child stack',
        )
        if not excluded_region:
            clouds[region].configure_hosts([FULL_HOST])
        hot.clear_hooks(child, 'inner')
        return region

    final_region = resume_child(excluded_region=resume_child())
    stack.wait_for_action('CREATE_COMPLETE')

    assert get_regions(clouds, stack) == {'a': final_region}
    assert sum(count_stacks(clouds)) == 2
    assert sum(count_servers(clouds)) == 1


def test_indexed_members_spread_around_a_named_region(cloud, clouds):
    template = build_parent(
        'spread',
        named=build_child(0, REGION),
        sites=hot.build_heat_resource_group(1, build_child(0)),
    )
    stack = cloud.create_stack(template)
    regions = {'named': REGION, 'sites/0': SECOND_REGION}
    assert get_regions(clouds, stack) == regions

    template['resources']['sites']['properties']['count'] = 3
    stack.update(template)

    updated_regions = get_regions(clouds, stack)
    assert regions.items() <= updated_regions.items()
    assert hot.count_occurrences(updated_regions.values()) == [2, 2]
    stack.check()


def test_existing_child_joins_a_region_group_in_place(cloud, clouds):
    host_group = {'h': build_group(), 'own': hot.build_server('h')}
    stack = cloud.create_stack(build_template(**host_group, a=build_child()))
    template = build_parent('anti-affinity', a=build_child(), b=build_child(0))
    template['resources'] |= host_group

    stack.update(template)

    assert get_regions(clouds, stack) == {'a': REGION, 'b': SECOND_REGION}
    assert stack.get_attributes('h')['members'] == ['own']
    assert cloud.count_boots() == 2


def test_update_creates_a_member_that_no_region_had_capacity_for(
    cloud, clouds
):
    template = build_parent(
        'spread', {'soft': True, 'min_domains': 2}, a=build_child()
    )
    stack = cloud.create_stack(
        template, environment=hot.build_hook_environment('a'), wait=False
    )
    hot.wait_for_hooks(stack, 'a')
    for region_cloud in clouds.values():
        region_cloud.configure_hosts([FULL_HOST])
    hot.clear_hooks(stack, 'a')
    stack.wait_for_action('CREATE_FAILED')
    assert count_stacks(clouds) == [1, 0]

    clouds[SECOND_REGION].configure_hosts()
    stack.update(template)

    assert get_regions(clouds, stack) == {'a': SECOND_REGION}
    assert stack.get_attributes('p')['shortfall'] == 1


def test_dry_run_accepts_typed_parameters_and_does_not_recurse(cloud, clouds):
    child = hot.build_resource(
        'OS::Heat::Stack',
        template={'get_file': 'child.yaml'},
        parameters={'ports': [80, 443], 'data': {'a': [1], 'b': None}},
    )
    template = build_parent('affinity', a=child)
    parameter_types = {'ports': 'comma_delimited_list', 'data': 'json'}
    child_template = build_template(parameter_types, **template['resources'])
    files = {'child.yaml': json.dumps(child_template)}
    assert preview_stack(cloud, template, files=files).keys() == {'a'}


def test_unavailable_region_gets_only_members_that_name_it(
    cloud, second_cloud, clouds
):
    pair = {'a': build_child(), 'b': build_child()}
    apart = build_parent('anti-affinity', **pair)
    soft = build_parent('anti-affinity', {'soft': True}, **pair)

    second_cloud.kill_processes('heat')
    assert SECOND_REGION in get_preview_rejection(cloud, apart)
    assert preview_stack(cloud, soft) == dict.fromkeys('ab', REGION)

    lifecycle.apply_config_overrides(
        second_cloud.sandbox, {'heat': '[DEFAULT]\nplugin_dirs =\n'}
    )
    assert 'OS::Scheduler' in get_preview_rejection(cloud, apart)
    apart['resources']['b'] = build_child(1, SECOND_REGION)
    assert preview_stack(cloud, apart) == {'a': REGION, 'b': SECOND_REGION}
