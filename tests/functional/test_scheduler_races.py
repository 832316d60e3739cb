"""Requests that are paused after our filter, and a scheduler restart."""

import contextlib
import datetime

import pytest
import sqlalchemy as sa
from oslo_utils import timeutils

from heat_sched_plugins.db import models
from tests.fixtures import hot, polling
from tests.fixtures.faults import break_database
from tests.fixtures.moves import (
    LARGE,
    MEDIUM,
    SMALL,
    create_on_hosts,
    get_assignment,
    is_move_rejected,
)

pytestmark = pytest.mark.service_conf(
    nova="""
[filter_scheduler]
available_filters = heat_sched_plugins.sandbox.services.faults.PauseFilter
enabled_filters = ComputeFilter,PlacementTicketFilter,PauseFilter
"""
)


@contextlib.contextmanager
def pause_requests(cloud, user):
    project_id = cloud.get_api_client(user).session.get_project_id()
    path = cloud.sandbox.get_state_directory('nova') / f'pause-{project_id}'
    path.touch()
    try:
        yield
    finally:
        path.unlink()


def is_paused(cloud, server_id):
    return (
        cloud.sandbox.get_state_directory('nova') / f'paused-{server_id}'
    ).exists()


def start_paused_boot(cloud, user):
    api = cloud.get_api_client(user)
    flavors = api.nova('GET', '/flavors')['flavors']
    (image,) = api.glance('GET', '/v2/images?name=cirros')['images']
    server = {
        'name': 'non-member',
        'flavorRef': next(f['id'] for f in flavors if f['name'] == 'c1'),
        'imageRef': image['id'],
        'networks': 'none',
    }
    server_id = api.nova('POST', '/servers', {'server': server})['server'][
        'id'
    ]
    polling.wait_until(lambda: is_paused(cloud, server_id), 'the paused boot')
    return server_id


@contextlib.contextmanager
def block_commits(cloud):
    # MySQL stores no microseconds, and the row is deleted by this value.
    now = timeutils.utcnow().replace(microsecond=0)
    expires_at = now + datetime.timedelta(hours=1)
    insert = sa.insert(models.LockRequest).values(
        lock_name='commit', held_name='commit', expires_at=expires_at
    )
    cloud.execute_sql('ledger', insert)
    try:
        yield
    finally:
        is_test_row = models.LockRequest.expires_at == expires_at
        cloud.execute_sql(
            'ledger', sa.delete(models.LockRequest).where(is_test_row)
        )


def count_build_listings(cloud):
    log = (cloud.sandbox.root / 'log' / 'nova.log').read_text(errors='replace')
    return log.count('vm_state=building')


def test_update_keeps_destination_of_concurrent_move(cloud, database):
    stack, hosts = create_on_hosts(
        cloud, hot.build_group_template(2), [SMALL] * 2, [LARGE]
    )
    first, second = (
        location.id for location in stack.get_locations().values()
    )
    with pause_requests(cloud, 'demo'):
        with block_commits(cloud):
            stack.update(wait=False)
            polling.wait_until(
                lambda: len(database.list_lock_requests('commit')) > 1,
                'the plan',
            )
            cloud.migrate_server(first, wait=False)
            polling.wait_until(
                lambda: is_paused(cloud, first), 'the paused move'
            )
        stack.wait_for_action('UPDATE_COMPLETE')
        assert (
            get_assignment(database, first).move_destination['host']
            == hosts[2]
        )
        assert is_move_rejected(cloud, second)
    assert cloud.wait_for_server(first).host == hosts[2]


def test_exclusive_boot_avoids_boot_that_passed_filter(cloud, database):
    large_host, small_host = cloud.configure_hosts(
        [LARGE | {'traits': ['CUSTOM_A']}, SMALL]
    )
    template = hot.build_group_template(1, 'exclusive')
    template['resources']['preference'] = hot.build_policy(
        'g', 'require', specs={'trait:CUSTOM_A': 'required'}, soft=True
    )
    with pause_requests(cloud, hot.OTHER_USER):
        other_id = start_paused_boot(cloud, hot.OTHER_USER)
        listing_count = count_build_listings(cloud)
        stack = cloud.create_stack(template, user='admin', wait=False)
        polling.wait_until(
            lambda: (
                count_build_listings(cloud) > listing_count + 4
                or stack.status == 'CREATE_COMPLETE'
            ),
            'the member to wait or to boot',
        )
    assert cloud.wait_for_server(other_id).host == large_host
    stack.wait_for_action('CREATE_COMPLETE')
    assert stack.get_hosts() == {'s0': small_host}


def test_exclusive_move_avoids_boot_that_passed_filter(cloud, database):
    stack, (_, large_host, medium_host) = create_on_hosts(
        cloud,
        hot.build_group_template(1, 'exclusive'),
        [SMALL],
        [LARGE, MEDIUM],
        'admin',
    )
    member_id = stack.get_locations()['s0'].id
    with pause_requests(cloud, hot.OTHER_USER):
        other_id = start_paused_boot(cloud, hot.OTHER_USER)
        cloud.migrate_server(member_id, wait=False)
        polling.wait_until(
            lambda: len(database.list_rows(models.ExclusiveDomainRecord)) > 1,
            'the move',
        )
    assert cloud.wait_for_server(other_id).host == large_host
    assert cloud.wait_for_server(member_id).host == medium_host


def test_scheduler_started_during_outage_keeps_exclusive_domains(cloud):
    def list_replicated_domains():
        return [
            domain
            for aggregate in cloud.admin.nova('GET', '/os-aggregates')[
                'aggregates'
            ]
            if aggregate['name'] == 'heat-sched-exclusive-domains'
            for domain in aggregate['metadata'].values()
        ]

    # A member that joins by an update has no ticket.
    template = hot.build_template(s0=hot.build_server())
    stack, (exclusive_host, *_) = create_on_hosts(
        cloud, template, [LARGE], [SMALL, SMALL], 'admin'
    )
    member_id = (
        stack.update(hot.build_group_template(1, 'exclusive'))
        .get_locations()['s0']
        .id
    )
    polling.wait_until(
        lambda: list_replicated_domains() == [exclusive_host], 'the replica'
    )
    with break_database(cloud):
        cloud.kill_processes('nova')
        cloud.start_processes('nova')
        other = cloud.boot_server()
        assert other.status == 'ACTIVE'
        assert other.host != exclusive_host
        assert cloud.migrate_server(other.id).host not in (
            other.host,
            exclusive_host,
        )
        assert is_move_rejected(cloud, member_id)
    stack.delete()
    polling.wait_until(
        lambda: not list_replicated_domains(), 'an empty replica'
    )
