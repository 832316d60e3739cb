"""Plans inside and outside Blazar's reservations."""

import datetime

import pytest

from tests.fixtures import hot, leases
from tests.fixtures.leases import build_leased_template
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.leases

MINUTE = datetime.timedelta(minutes=1)
#: The id of the reservation that ``add_blazar_lease`` adds to a template.
RESERVATION_ID = hot.get_attr('blazar', 'reservations', 0, 'id')


@pytest.fixture
def hosts(cloud, blazar):
    """One small ordinary host, and three large ones in Blazar's free pool."""
    names = cloud.configure_hosts(
        [{'vcpus': 4, 'ram': 4096}, *[{'zone': None}] * 3]
    )
    blazar.enroll_hosts(*names[1:])
    return names


def add_blazar_lease(template, start_delay, **reservation):
    # Blazar truncates to whole minutes, and rejects a minute in the past.
    start = datetime.datetime.now(datetime.UTC) + MINUTE / 3
    template['resources']['blazar'] = hot.build_resource(
        'OS::Blazar::Lease',
        name='created-by-heat',
        start_date=f'{start + start_delay:%Y-%m-%d %H:%M}',
        end_date=f'{start + 60 * MINUTE:%Y-%m-%d %H:%M}',
        reservations=[reservation | {'resource_properties': ''}],
    )
    template['outputs'] = {'id': {'value': RESERVATION_ID}}


def build_hinted_template(count, reservation_id):
    hints = {'scheduler_hints': {'reservation': reservation_id}}
    return hot.build_group_template(count, server_properties=hints)


def list_hosts(stack):
    return sorted(stack.get_hosts().values())


def test_host_reservation_confines_group(cloud, database, blazar, hosts):
    reservation_id = blazar.reserve_hosts(2)
    reserved_hosts = blazar.get_reserved_hosts(reservation_id)
    stack = cloud.create_stack(
        build_leased_template(
            2,
            anti_affinity=True,
            reservation=reservation_id.upper(),
            lifetime=1,
        )
    )
    leases.wait_for_release(database, stack)
    stack.update(
        build_leased_template(
            2, anti_affinity=True, reservation=reservation_id
        )
    )
    assert list_hosts(stack) == reserved_hosts

    too_large = build_leased_template(
        3, anti_affinity=True, reservation=reservation_id
    )
    rejected = cloud.create_stack(too_large, expect=FAILED)
    assert 'SchedulingFailed' in rejected.reason
    assert cloud.count_boots() == 2

    hinted = cloud.create_stack(build_hinted_template(2, reservation_id))
    assert list_hosts(hinted) == reserved_hosts


def test_plan_without_reservation_avoids_blazar_hosts(cloud, blazar, hosts):
    reservation_id = blazar.reserve_hosts(1)
    blazar.reserve_instances(1)

    stack = cloud.create_stack(build_leased_template(1, 'c1'))
    assert stack.get_hosts() == {'s0': hosts[0]}
    reason = stack.assert_update_rejected(
        build_leased_template(1, 'c1', reservation=reservation_id)
    )
    assert 's0' in reason and 'reservation' in reason
    too_large = cloud.create_stack(
        build_leased_template(1, 'c8'), expect=FAILED
    )
    assert 'Blazar' in too_large.reason

    # Another project may use the reservation neither by policy nor by hint.
    options = {'user': hot.OTHER_USER, 'expect': FAILED}
    unauthorized = cloud.create_stack(
        build_leased_template(reservation=reservation_id), **options
    )
    assert reservation_id in unauthorized.reason
    cloud.create_stack(build_hinted_template(1, reservation_id), **options)
    assert cloud.count_boots() == 1
    cloud.assert_no_secret(too_large.list_events(), unauthorized.list_events())


@pytest.mark.parametrize('affinity', [None, False])
def test_instance_reservation_confines_group(cloud, blazar, hosts, affinity):
    reservation_id = blazar.reserve_instances(2, affinity=affinity)

    def build_template(count):
        return build_leased_template(
            count, flavor=reservation_id, reservation=reservation_id
        )

    cloud.create_stack(build_template(3), expect=FAILED)
    assert cloud.count_boots() == 0
    stack = cloud.create_stack(build_template(2))
    assert sorted(set(list_hosts(stack))) == blazar.get_reserved_hosts(
        reservation_id
    )


def test_host_reservation_from_same_template_is_used(cloud, blazar, hosts):
    template = build_leased_template(
        2, 'c1', anti_affinity=True, reservation=RESERVATION_ID
    )
    add_blazar_lease(
        template,
        start_delay=0 * MINUTE,
        resource_type='physical:host',
        min=2,
        max=2,
        hypervisor_properties='',
    )
    stack = cloud.create_stack(template)
    reservation_id = stack.get_outputs()['id']
    assert list_hosts(stack) == blazar.get_reserved_hosts(reservation_id)


def test_pending_reservation_defers_or_rejects_stack(cloud, blazar, hosts):
    later_id = blazar.reserve_hosts(1, start=30 * MINUTE)
    template = build_leased_template(
        2, RESERVATION_ID, anti_affinity=True, reservation=RESERVATION_ID
    )
    add_blazar_lease(
        template,
        start_delay=MINUTE,
        resource_type='virtual:instance',
        amount=2,
        vcpus=1,
        memory_mb=512,
        disk_gb=1,
    )
    # Its reservation starts within the grace period, so it needs no wait.
    imminent = cloud.create_stack(template, wait=False)
    leases.wait_for_event(imminent, 'Waiting for Blazar')

    rejected = cloud.create_stack(
        build_leased_template(reservation=later_id), expect=FAILED
    )
    assert 'SchedulingFailed' in rejected.reason
    waiting = cloud.create_stack(
        build_leased_template(reservation=later_id, wait=leases.HOUR),
        wait=False,
    )
    leases.wait_for_event(waiting, 'Waiting for Blazar')

    imminent.wait_for_action('CREATE_COMPLETE')
    reservation_id = imminent.get_outputs()['id']
    assert list_hosts(imminent) == blazar.get_reserved_hosts(reservation_id)
    assert waiting.status == 'CREATE_IN_PROGRESS'
    assert cloud.count_boots() == 2
