"""Infer the hosts of a stack's servers from their ``hostId``."""

import dataclasses
from collections.abc import Mapping, Sequence

from heat_sched_plugins.conductor.drivers import zone_boot
from heat_sched_plugins.conductor.drivers.zone_client import ZoneLocation
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.cloud import ZONE, Cloud, Kind
from heat_sched_plugins.planning.zones import virtual_hosts


def infer_hosts(
    zone_cloud: Cloud,
    document: PlanDocument,
    assignments: Sequence[Assignment],
    locations: Mapping[str, ZoneLocation],
) -> tuple[Cloud, dict[str, str]]:
    """Return a cloud with the inferred hosts, and the host of each ticket.

    :param zone_cloud: has one virtual host per zone, which the result keeps.
    :param locations: by physical ID.
    """
    hosts = dict(zone_cloud.by_name)
    names_by_ticket: dict[str, str] = {}
    names_by_colocation_key: dict[str, str] = {}

    def assign_host(
        assignment: Assignment, zone: str, name: str | None
    ) -> None:
        host = virtual_hosts.build_host(assignment.kind, zone)
        host = dataclasses.replace(host, name=name or host.name)
        hosts.setdefault(host.name, host)
        names_by_ticket[assignment.ticket] = host.name

    for assignment in assignments:
        location = locations.get(assignment.physical_id or '')
        if location and (zone := location.scheduled_zone):
            assign_host(assignment, zone, location.host_id)
            key = _get_colocation_key(document, assignment)
            names_by_colocation_key[key] = names_by_ticket[assignment.ticket]
    # A member that is not created yet is assumed to satisfy its policy.
    for assignment in assignments:
        if (
            assignment.ticket not in names_by_ticket
            and assignment.state is not AssignmentState.PLACED
        ):
            key = _get_colocation_key(document, assignment)
            zone = assignment.domains[ZONE]
            name = names_by_colocation_key.get(key, f'{zone}:{key}')
            is_server = assignment.kind is Kind.SERVER
            assign_host(assignment, zone, name if is_server else None)
    cloud = dataclasses.replace(zone_cloud, hosts=tuple(hosts.values()))
    return cloud, names_by_ticket


def _get_colocation_key(document: PlanDocument, assignment: Assignment) -> str:
    """Return a key that is equal for the servers that must share a host."""
    policy = zone_boot.find_delegated_policy(document, assignment.path)
    if policy and policy.colocates_members:
        return policy.path
    return assignment.ticket
