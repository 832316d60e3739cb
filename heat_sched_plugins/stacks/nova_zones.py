"""Apply Nova's ``default_schedule_zone`` to a request."""

import dataclasses

from heat_sched_plugins.model.cloud import DEFAULT_ZONE, ZONE, Cloud, Kind
from heat_sched_plugins.model.request import PolicyOrigin, Request


def apply_default_zone(request: Request, cloud: Cloud) -> Request:
    """Confine the new servers that select no zone to Nova's default zone.

    A policy at the level ``zone`` selects the zones of its members, and a
    Blazar reservation selects its hosts.
    """
    zone = _get_default_zone(cloud)
    if zone is None:
        return request
    paths_with_zone_policy = {
        path
        for policy in request.policies
        if policy.has_level
        and policy.level == ZONE
        and policy.origin is not PolicyOrigin.VOLUME_ATTACHMENT
        for path in request.get_leaves(policy.group)
    }
    confined_members = {
        path: dataclasses.replace(member, zone=zone)
        for path, member in request.members.items()
        if member.kind is Kind.SERVER
        and not (member.host or member.zone or member.reservation)
        and path not in paths_with_zone_policy
    }
    return dataclasses.replace(
        request, members={**request.members, **confined_members}
    )


def _get_default_zone(cloud: Cloud) -> str | None:
    """Return None unless an aggregate has the zone, as Nova's prefilter."""
    zone = cloud.rules.default_schedule_zone if cloud.rules else None
    has_aggregate = zone and any(
        host.kind is Kind.SERVER
        and host.get_domain(ZONE) == zone
        and (zone != DEFAULT_ZONE or 'availability_zone' in host.metadata)
        for host in cloud.hosts
    )
    return zone if has_aggregate else None
