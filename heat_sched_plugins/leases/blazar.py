"""Validate the Blazar reservations that lease policies name."""

import datetime
import functools
from collections.abc import Iterator
from typing import NamedTuple

from blazarclient import exception as blazar_exception
from heat.common.context import RequestContext
from keystoneauth1 import exceptions as keystone_exceptions
from oslo_log import log
from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.model.cloud import BLAZAR_POOL, Cloud
from heat_sched_plugins.model.formatting import format_timestamp
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.stacks import template_values
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from heat_sched_plugins.stacks.lease_scope import LeaseScope

LOG = log.getLogger(__name__)

#: Blazar's dates are whole minutes, and it activates a reservation late.
_START_GRACE_PERIOD = datetime.timedelta(minutes=3)
_POLL_INTERVAL = datetime.timedelta(seconds=5)


class _BlazarReservation(NamedTuple):
    id: str
    resource_type: str
    status: str
    #: That of its Blazar lease, in ISO 8601 format.
    start_date: str


def validate_reservations_active(
    context: RequestContext, definitions: GroupDefinitions
) -> None:
    """Check that each reservation that will get new servers is active.

    :raises exception.InvalidInput: if it is unknown or has another flavor.
    :raises exception.PlanDeferredUntil: if it starts within the ``wait``.
    :raises exception.SchedulingFailed: if it is inactive for any other reason.
    """
    list_reservations = functools.cache(
        lambda: list(_iter_reservations(context))
    )
    for scope in definitions.lease_scopes:
        reservation_id = scope.lease.reservation
        if not reservation_id or all(
            node.physical_id for node in scope.servers.values()
        ):
            continue
        matches = [
            reservation
            for reservation in list_reservations()
            if reservation.id == reservation_id
        ]
        if not matches:
            raise exception.InvalidInput(
                f'Policy {scope.lease.path}: the project has no Blazar '
                f'reservation {reservation_id}. The id of a Blazar lease '
                f'differs from the id of its reservation.'
            )
        _validate_flavors(scope, matches[0])
        _validate_status(scope, matches[0])


def validate_existing_servers(
    definitions: GroupDefinitions, request: Request, cloud: Cloud
) -> None:
    """Check that servers under a host reservation run on its hosts.

    :raises exception.SchedulingFailed: if one runs on another host.
    """
    for scope in definitions.lease_scopes:
        for path in sorted(scope.servers.keys() & request.members.keys()):
            member = request.members[path]
            if scope.lease.reservation and member.reservation and member.host:
                host = cloud.get_host(member.host)
                if member.reservation not in host.metadata.get(
                    BLAZAR_POOL, ()
                ):
                    raise exception.SchedulingFailed(
                        f'{path} runs outside the reservation of '
                        f'{scope.lease.path}, and a policy does not migrate '
                        f'servers.'
                    )


def _iter_reservations(
    context: RequestContext,
) -> Iterator[_BlazarReservation]:
    try:
        blazar_leases = context.clients.client('blazar').lease.list()
    except keystone_exceptions.EndpointNotFound:
        raise exception.InvalidInput(
            'A lease names a reservation, but this cloud has no Blazar.'
        ) from None
    except (
        keystone_exceptions.ClientException,
        blazar_exception.BlazarClientException,
    ) as error:
        LOG.warning('A request to Blazar failed: %s', error)
        raise exception.ServiceUnavailable(
            'Blazar is not available. Try again later.'
        ) from None
    for blazar_lease in blazar_leases:
        for reservation in blazar_lease['reservations']:
            yield _BlazarReservation(
                reservation['id'],
                reservation['resource_type'],
                reservation['status'],
                blazar_lease['start_date'],
            )


def _validate_flavors(
    scope: LeaseScope, reservation: _BlazarReservation
) -> None:
    if reservation.resource_type == 'physical:host':
        return
    flavor_id_and_name = (reservation.id, f'reservation:{reservation.id}')
    for path, node in scope.servers.items():
        flavor = node['flavor']
        if flavor not in flavor_id_and_name and not template_values.is_unknown(
            flavor
        ):
            raise exception.InvalidInput(
                f'{path}: its policy {scope.lease.path} names reserved '
                f'instances, so its flavor must be {reservation.id}.'
            )


def _validate_status(
    scope: LeaseScope, reservation: _BlazarReservation
) -> None:
    policy, status = scope.lease, reservation.status
    if status == 'active':
        return
    now = timeutils.utcnow()
    start = timeutils.normalize_time(
        timeutils.parse_isotime(reservation.start_date)
    )
    subject = f'The reservation of {policy.path}'
    if status == 'deleted':
        raise exception.SchedulingFailed(f'{subject} has ended.')
    if status != 'pending' or now > start + _START_GRACE_PERIOD:
        raise exception.SchedulingFailed(f'{subject} is {status} in Blazar.')
    wait = datetime.timedelta(seconds=policy.wait)
    if start - now > max(_START_GRACE_PERIOD, wait):
        raise exception.SchedulingFailed(
            f'{subject} starts at {format_timestamp(start)}. Try again then, '
            f"or increase the policy's wait."
        )
    raise exception.PlanDeferredUntil(
        f'Waiting for Blazar. {subject} starts at {format_timestamp(start)}.',
        max(start, now + _POLL_INTERVAL),
    )
