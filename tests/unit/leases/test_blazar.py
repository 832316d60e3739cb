"""The validation of the Blazar reservation that a lease names."""

import datetime
from unittest import mock

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.leases import blazar

pytestmark = pytest.mark.usefixtures('now')


def validate_reservation(
    wait=0, flavor='c1', start='2030-01-01T00:00:00', **reservation
):
    """Validate a lease on the reservation r, for one new server."""
    defaults = {
        'id': 'r',
        'resource_type': 'physical:host',
        'status': 'active',
    }
    context = mock.Mock()
    context.clients.client('blazar').lease.list.return_value = [
        {'start_date': start, 'reservations': [defaults | reservation]}
    ]
    server = mock.MagicMock(physical_id=None)
    server.__getitem__.side_effect = {'flavor': flavor}.get
    scope = mock.Mock(
        lease=mock.Mock(path='l', reservation='r', wait=wait),
        servers={'s': server},
    )
    blazar.validate_reservations_active(
        context, mock.Mock(lease_scopes=[scope])
    )


def test_unknown_reservation_is_invalid():
    with pytest.raises(exception.InvalidInput):
        validate_reservation(id='other')


def test_instance_reservation_requires_its_flavor():
    for flavor in ('r', 'reservation:r'):
        validate_reservation(flavor=flavor, resource_type='virtual:instance')
    with pytest.raises(exception.InvalidInput, match='must be r'):
        validate_reservation(flavor='c1', resource_type='virtual:instance')


@pytest.mark.parametrize(
    ('status', 'start'),
    [
        ('deleted', '2029-12-31T00:00:00'),
        ('error', '2030-01-01T00:00:00'),
        ('pending', '2029-12-31T23:50:00'),
        ('pending', '2030-01-01T00:30:00'),
    ],
)
def test_inactive_reservation_is_rejected(status, start):
    with pytest.raises(exception.SchedulingFailed):
        validate_reservation(status=status, start=start)


@pytest.mark.parametrize(('minutes', 'wait'), [(2, 0), (30, 3600)])
def test_reservation_starting_within_wait_defers_plan(now, minutes, wait):
    start = now + datetime.timedelta(minutes=minutes)
    with pytest.raises(exception.PlanDeferredUntil) as raised:
        validate_reservation(wait, status='pending', start=start.isoformat())
    assert raised.value.until == start
