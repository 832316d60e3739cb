"""Placeholder allocations, quota, and the limits on what a project may ask."""

import pytest
from heatclient import exc

from tests.fixtures import hot, polling
from tests.fixtures.stack_fixture import FAILED


def build_one_server_template():
    return hot.build_template(
        g=hot.build_group(), s=hot.build_server('g', 'c4')
    )


def create_paused_stack(cloud):
    """Return a stack that has a plan, but has not yet created its server."""
    stack = cloud.create_stack(
        build_one_server_template(),
        environment=hot.build_hook_environment('s'),
        wait=False,
    )
    hot.wait_for_hooks(stack, 's')
    return stack


def test_placeholder_blocks_other_servers_and_uses_no_quota(cloud, database):
    (host,) = cloud.configure_hosts([{'vcpus': 4}])
    cloud.set_quota(cores=4)
    stack = create_paused_stack(cloud)
    assert database.get_placeholder_usage()
    assert cloud.boot_server(user=hot.OTHER_USER).status == 'ERROR'
    project_id = cloud.get_api_client().session.get_project_id()
    response = cloud.admin.placement('GET', f'/usages?project_id={project_id}')
    assert not response['usages']

    hot.clear_hooks(stack, 's')
    stack.wait_for_action('CREATE_COMPLETE')
    assert stack.get_hosts() == {'s': host}
    assert not database.get_placeholder_usage()


def test_capacity_lost_before_boot_causes_new_plan(cloud, database):
    planned_host, other_host = cloud.configure_hosts(
        [{'vcpus': 6}, {'vcpus': 4, 'ram': 4096, 'disk': 10}]
    )
    stack = create_paused_stack(cloud)
    assert database.get_placeholder_usage()
    (assignment,) = database.list_assignments()
    assert assignment.host == planned_host
    cloud.admin.placement(
        'DELETE', f'/allocations/{assignment.placeholder_consumer_uuid}'
    )
    assert cloud.boot_server('c6', user=hot.OTHER_USER).host == planned_host

    hot.clear_hooks(stack, 's')
    stack.wait_for_action('CREATE_COMPLETE')
    assert stack.get_hosts() == {'s': other_host}


def test_placeholder_of_failed_stack_is_freed_for_next_plan(cloud):
    cloud.configure_hosts([{'vcpus': 4}])
    failing = hot.build_resource('OS::Heat::TestResource', fail=True)
    template = build_one_server_template()
    template['resources']['failing'] = failing | {'depends_on': 'g'}
    template['resources']['s']['depends_on'] = 'failing'
    cloud.create_stack(template, expect=FAILED)

    stack = cloud.create_stack(
        build_one_server_template(), user=hot.OTHER_USER
    )
    assert stack.get_locations()


@pytest.mark.parametrize(
    ('limit', 'expected_unit'),
    [
        ({'instances': 1}, 'instances'),
        ({'cores': 1}, 'cores'),
        ({'ram': 1000}, 'RAM'),
        ({'gigabytes': 5}, 'GiB'),
    ],
)
def test_exceeded_quota_rejects_stack_before_commit(
    cloud, database, limit, expected_unit
):
    cloud.set_quota(**limit)
    template = hot.build_template(
        g=hot.build_group(), v=hot.build_volume('g', 6), **hot.build_servers(2)
    )
    stack = cloud.create_stack(template, expect=FAILED)
    assert 'quota' in stack.reason.lower()
    assert expected_unit in stack.reason
    assert cloud.count_boots() == 0
    assert not stack.get_locations()
    assert not database.list_assignments()


def test_exclusive_policy_without_role_is_rejected(cloud):
    template = hot.build_group_template(1, 'exclusive')
    stack = cloud.create_stack(template, expect=FAILED)
    assert 'heat_sched:policy:exclusive' in stack.reason


def test_require_policy_reads_only_allowed_keys(cloud):
    template = hot.build_group_template(
        1, 'require', specs={'rack': '<in> secret'}
    )
    assert "'rack'" in cloud.create_stack(template, expect=FAILED).reason

    template = hot.build_group_template(1, 'require', specs={'gpu': 'a100'})
    assert cloud.create_stack(template).get_hosts() == {'s0': 'secret-host-10'}


@pytest.mark.service_conf(
    heat='[heat_sched]\nhidden_levels = rack\nmax_plans_per_project = 1\n'
)
def test_hidden_levels_and_max_plans_per_project_are_enforced(cloud, database):
    with pytest.raises(exc.HTTPBadRequest, match="'rack'"):
        cloud.create_stack(hot.build_group_template(1, level='rack'))
    stack = cloud.create_stack(hot.build_group_template(1))
    location = stack.get_attributes('g')['placements']['s0']
    assert 'host' in location
    assert 'rack' not in location

    template = hot.build_template(g=hot.build_group())
    cloud.suspend_processes('placement')
    first = cloud.create_stack(template, wait=False)
    polling.wait_until(
        lambda: database.list_lock_requests('plan'), 'the first plan'
    )
    second = cloud.create_stack(template, wait=False)
    polling.wait_until(
        lambda: len(database.list_lock_requests('plan')) == 2,
        'the second plan to wait',
    )
    cloud.resume_processes('placement')
    for stack in (first, second):
        stack.wait_for_action('CREATE_COMPLETE')
