"""The sandbox's Blazar behaves like a deployed one."""

import datetime

import pytest

from tests.fixtures import hot

pytestmark = pytest.mark.leases

NO_ZONE = {'zone': None}


def test_reserved_host_accepts_only_boot_with_hint(cloud, blazar):
    pooled_host, public_host = cloud.configure_hosts([NO_ZONE, {'vcpus': 1}])
    blazar.enroll_hosts(pooled_host)

    reservation_id = blazar.reserve_hosts(1)

    hints = {'reservation': reservation_id}
    assert blazar.get_reserved_hosts(reservation_id) == [pooled_host]
    assert cloud.boot_server(hints=hints).host == pooled_host
    assert cloud.boot_server(hints=hints, user='alice').status == 'ERROR'
    assert cloud.boot_server().host == public_host
    assert cloud.boot_server().status == 'ERROR'


@pytest.mark.parametrize('affinity', [None, False, True])
def test_instance_reservation_limits_boots_to_amount(cloud, blazar, affinity):
    *pooled_hosts, _public_host = cloud.configure_hosts([{}, {}, {}])
    blazar.enroll_hosts(*pooled_hosts)

    reservation_id = blazar.reserve_instances(2, affinity=affinity)

    *servers, surplus_server = (
        cloud.boot_server(f'reservation:{reservation_id}') for _ in range(3)
    )
    reserved_hosts = set(blazar.get_reserved_hosts(reservation_id))
    assert {server.host for server in servers} == reserved_hosts
    assert surplus_server.status == 'ERROR'


def test_future_reservation_rejects_boot(cloud, blazar):
    blazar.enroll_hosts(*cloud.configure_hosts([NO_ZONE]))

    reservation_id = blazar.reserve_hosts(start=datetime.timedelta(hours=1))

    assert blazar.get_blazar_lease(reservation_id)['status'] == 'PENDING'
    server = cloud.boot_server(hints={'reservation': reservation_id})
    assert server.status == 'ERROR'


def test_reservation_survives_reconfiguration_and_restart(cloud, blazar):
    (host,) = cloud.configure_hosts([{}])
    blazar.enroll_hosts(host)
    reservation_id = blazar.reserve_instances()

    cloud.configure_hosts([{'rack': 'r1'}, {}])
    cloud.kill_processes('blazar')
    cloud.start_processes('blazar')

    assert cloud.boot_server(f'reservation:{reservation_id}').host == host
    blazar.delete_blazar_lease(reservation_id)
    assert not blazar.get_client().lease.list()


def test_project_member_creates_blazar_lease_through_heat(cloud, blazar):
    (host,) = cloud.configure_hosts([NO_ZONE])
    blazar.enroll_hosts(host)
    start = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    blazar_lease = hot.build_resource(
        'OS::Blazar::Lease',
        name='from-heat',
        start_date=f'{start:%Y-%m-%d %H:%M}',
        end_date=f'{start + datetime.timedelta(hours=2):%Y-%m-%d %H:%M}',
        reservations=[
            {
                'resource_type': 'physical:host',
                'min': 1,
                'max': 1,
                'hypervisor_properties': '',
                'resource_properties': '',
            }
        ],
    )
    outputs = {'reservation': hot.get_attr('lease', 'reservations', 0, 'id')}

    stack = cloud.create_stack(
        hot.build_template(outputs=outputs, lease=blazar_lease)
    )

    reservation_id = stack.get_outputs()['reservation']
    assert blazar.get_reserved_hosts(reservation_id) == [host]
    assert not blazar.get_client('alice').lease.list()
    stack.delete()
    assert not blazar.get_client().lease.list()
