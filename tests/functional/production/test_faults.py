"""After a fault, a create completes, or fails and an update recovers it.

Each fault is injected while Heat plans, after the commit, and during a boot.
A ``pause_*`` function returns the stack and a function that lets it proceed.
"""

import time

import pytest

from tests.fixtures import hot, polling
from tests.fixtures.stack_fixture import FAILED

ENGINES = ('heat-engine-1', 'heat-engine-2')
TEMPLATE = hot.build_group_template(2, server_properties={'flavor': 'c4'})


@pytest.fixture(autouse=True)
def configure_exact_capacity(cloud):
    """Leave no spare capacity, so that a leaked placeholder is noticed."""
    return cloud.configure_hosts([{'vcpus': 4}] * 2)


def pause_while_planning(cloud, database):
    cloud.suspend_processes('placement')
    stack = cloud.create_stack(TEMPLATE, wait=False)
    polling.wait_until(lambda: database.list_lock_requests('plan'), 'the plan')
    return stack, lambda: cloud.resume_processes('placement')


def pause_after_commit(cloud, database):
    stack = cloud.create_stack(
        TEMPLATE,
        environment=hot.build_hook_environment('s0', 's1'),
        wait=False,
    )
    hot.wait_for_hooks(stack, 's0', 's1')
    return stack, lambda: hot.clear_hooks(stack, 's0', 's1')


def pause_while_creating(cloud, database):
    stack, proceed = pause_after_commit(cloud, database)
    cloud.suspend_processes('nova')
    proceed()
    polling.wait_until(
        lambda: (
            any(
                assignment.resource_uuid
                for assignment in database.list_assignments()
            )
            or stack.get_resources()['s0'].resource_status != 'INIT_COMPLETE'
        ),
        'the create',
    )
    return stack, lambda: cloud.resume_processes('nova')


def assert_update_recovers(cloud, database, stack):
    stack.update(TEMPLATE)
    # Heat may list an interrupted create instead of its replacement.
    server_ids = {
        server['id']
        for server in cloud.get_api_client().nova('GET', '/servers')['servers']
    }
    assert hot.count_occurrences(
        cloud.get_location(server_id).host for server_id in server_ids
    ) == [1, 1]
    assert database.get_physical_ids() == server_ids
    assert_deleted(cloud, database, stack)


def assert_deleted(cloud, database, stack):
    cloud.assert_no_secret(stack.list_events())
    stack.delete()
    polling.wait_until(
        lambda: not database.list_lock_requests('plan'),
        'the lock request to expire',
    )
    database.assert_empty()
    assert not cloud.get_api_client().nova('GET', '/servers')['servers']


@pytest.mark.parametrize(
    'pause_stack',
    [pause_while_planning, pause_after_commit, pause_while_creating],
)
def test_update_recovers_from_killed_engines(cloud, database, pause_stack):
    stack, proceed = pause_stack(cloud, database)
    cloud.kill_processes(*ENGINES)
    if pause_stack is not pause_after_commit:
        proceed()
    cloud.start_processes(*ENGINES)
    assert_update_recovers(cloud, database, stack)


@pytest.mark.parametrize(
    'pause_stack',
    [pause_while_planning, pause_after_commit, pause_while_creating],
)
@pytest.mark.parametrize('service', ['ledger', 'placement', 'nova'])
def test_update_recovers_from_service_outage(
    cloud, database, service, pause_stack
):
    stack, proceed = pause_stack(cloud, database)
    cloud.kill_processes(service)
    if (service, pause_stack) not in [
        ('placement', pause_while_planning),
        ('nova', pause_while_creating),
    ]:
        proceed()
    stack.wait_for_action()
    cloud.start_processes(service)
    assert_update_recovers(cloud, database, stack)


@pytest.mark.parametrize(
    'pause_stack',
    [pause_while_planning, pause_after_commit, pause_while_creating],
)
@pytest.mark.parametrize('service', ['ledger', 'placement', 'nova'])
def test_create_completes_despite_slow_service(
    cloud, database, service, pause_stack
):
    stack, proceed = pause_stack(cloud, database)
    if (service, pause_stack) not in [
        ('placement', pause_while_planning),
        ('nova', pause_while_creating),
    ]:
        cloud.suspend_processes(service)
        proceed()
    assert stack.status == 'CREATE_IN_PROGRESS'
    time.sleep(3)
    cloud.resume_processes(service)
    stack.wait_for_action('CREATE_COMPLETE')
    assert cloud.count_boots() == len(set(stack.get_hosts().values())) == 2
    assert_deleted(cloud, database, stack)


def test_disabled_planned_host_is_replanned(cloud, database):
    hosts = cloud.configure_hosts([{'vcpus': 4}] * 3)
    stack, proceed = pause_after_commit(cloud, database)
    disabled_host = database.list_assignments()[0].host
    cloud.disable_host(disabled_host)
    proceed()
    stack.wait_for_action('CREATE_COMPLETE')
    assert set(stack.get_hosts().values()) == set(hosts) - {disabled_host}
    assert_deleted(cloud, database, stack)


def test_database_outage_affects_only_members(cloud, database):
    member = cloud.create_stack(hot.build_group_template(1)).get_locations()[
        's0'
    ]
    cloud.kill_processes('ledger')
    rejected = cloud.create_stack(TEMPLATE, expect=FAILED)
    assert 'database' in rejected.reason
    plain = cloud.create_stack(
        hot.build_template(s=hot.build_server(), v=hot.build_volume())
    )
    assert (
        cloud.migrate_server(plain.get_locations()['s'].id).status == 'ACTIVE'
    )
    plain.delete()
    assert cloud.boot_server().status == 'ACTIVE'
    assert cloud.migrate_server(member.id).host == member.host
