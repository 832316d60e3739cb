"""The predicates of Blazar's scheduler filter."""

import operator
from collections.abc import Iterator

from heat_sched_plugins.model.cloud import BLAZAR_POOL, Host
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.planning.matching.host_filter import (
    HostPredicate,
    build_predicate,
)

#: An extra spec of the flavor that Blazar creates for an instance reservation.
_RESERVATION_SPEC = 'aggregate_instance_extra_specs:reservation'


def get_flavor_reservation(member: Member) -> str | None:
    """Return the ID of the instance reservation of the member's flavor."""
    if not member.flavor:
        return None
    return member.flavor.extra_specs.get(_RESERVATION_SPEC)


def iter_predicates(
    member: Member, project: str | None
) -> Iterator[HostPredicate]:
    """Confine a server to its reservation, or exclude Blazar's hosts."""
    if member.reservation:
        yield build_predicate(
            'are outside the reservation',
            (_get_accessible_pools, project),
            lambda pools: member.reservation in pools,
        )
    elif not get_flavor_reservation(member):
        yield build_predicate(
            'are managed by Blazar', (_is_in_blazar_pool,), operator.not_
        )


def _is_in_blazar_pool(host: Host) -> bool:
    return BLAZAR_POOL in host.metadata


def _get_accessible_pools(host: Host, project: str | None) -> frozenset[str]:
    owners = host.metadata.get('blazar:owner', ())
    if project is None or project in owners or project in host.metadata:
        return host.metadata.get(BLAZAR_POOL, frozenset())
    return frozenset()
