"""Queueing and preemption while engines and the lease manager are killed."""

import pytest

from tests.fixtures import hot, leases, polling
from tests.fixtures.leases import (
    HOUR,
    build_leased_template,
    create_queued_stack,
)

ENGINES = ('heat-engine-1', 'heat-engine-2')
LEASE_MANAGER = 'heat-reconcile'


@pytest.fixture(autouse=True)
def two_small_hosts(cloud):
    return cloud.configure_hosts([{'vcpus': 4}] * 2)


def assert_created_once(cloud, database, stack, expected_boot_count):
    stack.wait_for_action('CREATE_COMPLETE')
    assert hot.count_occurrences(stack.get_hosts().values()) == [1, 1]
    assert cloud.count_boots() == expected_boot_count
    leases.wait_for_empty_queue(database)


def wait_for_retrigger(database):
    polling.wait_until(
        lambda: any(
            entry.retriggered_at for entry in database.list_queue_entries()
        ),
        'the retrigger',
    )


def test_queue_survives_loss_of_all_engines(cloud, database):
    blocker = cloud.boot_server('c4')
    first = create_queued_stack(cloud, build_leased_template(2, wait=HOUR), 1)
    second = create_queued_stack(cloud, build_leased_template(2, wait=HOUR), 2)
    cloud.kill_processes(*ENGINES, LEASE_MANAGER)
    cloud.get_api_client().nova('DELETE', f'/servers/{blocker.id}')

    # The first stack is dispatched while no engine is running.
    cloud.start_processes(LEASE_MANAGER)
    wait_for_retrigger(database)
    cloud.start_processes(ENGINES[0])

    first.wait_for_action('CREATE_COMPLETE')
    leases.wait_for_queue_position(second, 1)
    first.delete()
    assert_created_once(cloud, database, second, expected_boot_count=5)
    second.delete()
    database.wait_until_empty()


def test_dispatched_stack_survives_engine_loss_during_plan(cloud, database):
    blocker = cloud.boot_server('c4')
    stack = create_queued_stack(cloud, build_leased_template(2, wait=HOUR), 1)
    cloud.suspend_processes(*ENGINES)
    cloud.get_api_client().nova('DELETE', f'/servers/{blocker.id}')
    wait_for_retrigger(database)

    cloud.suspend_processes('placement')
    cloud.resume_processes(*ENGINES)
    polling.wait_until(lambda: database.list_lock_requests('plan'), 'the plan')
    cloud.kill_processes(*ENGINES)
    cloud.resume_processes('placement')
    cloud.start_processes(*ENGINES)

    assert_created_once(cloud, database, stack, expected_boot_count=3)


@pytest.mark.parametrize('state_name', ['NOTICED', 'RELEASING'])
def test_preemption_survives_loss_of_engines_and_manager(
    cloud, database, state_name
):
    victim = cloud.create_stack(
        build_leased_template(2, preemptible=True), user=hot.OTHER_USER
    )
    server_ids = victim.get_ids()
    stack = cloud.create_stack(hot.build_group_template(2), wait=False)
    polling.wait_until(
        lambda: database.get_lease_states() & {state_name, 'RELEASED'},
        f'the lease state {state_name}',
    )
    cloud.kill_processes(*ENGINES, LEASE_MANAGER)
    cloud.start_processes(LEASE_MANAGER, ENGINES[1])

    assert_created_once(cloud, database, stack, expected_boot_count=4)
    assert set(leases.get_statuses(victim).values()) == {
        leases.SHELVED_OFFLOADED
    }
    # A crash may repeat a notification.
    names = [name for name, _ in leases.get_lease_notifications(cloud, victim)]
    assert list(dict.fromkeys(names)) == [
        'notice',
        'release.start',
        'release.end',
    ]

    stack.delete()
    assert victim.update().get_ids() == server_ids
    assert set(leases.get_statuses(victim).values()) == {'ACTIVE'}
