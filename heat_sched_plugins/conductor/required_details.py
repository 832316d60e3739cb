"""Derive the host details that members and policies depend on."""

import contextlib
from collections.abc import Iterable, Iterator

from heat_sched_plugins import exception
from heat_sched_plugins.clients.host_details import (
    NO_DETAILS,
    Demand,
    HostDetails,
)
from heat_sched_plugins.db import serialization
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model import numa_guest
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.model.policies.require import TOTAL_RESOURCE_CLASSES
from heat_sched_plugins.model.request import Member, Policy
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning.matching import (
    nova_hint_filters,
    resource_requests,
)

#: The keys of specs whose values are computed from a host's inventories.
_INVENTORY_KEYS = frozenset(
    {
        'free_disk_mb',
        'free_ram_mb',
        'total_usable_disk_gb',
        'total_usable_ram_mb',
        'vcpus_total',
        'vcpus_used',
    }
)
_SERVER_COUNT_KEY = 'num_instances'
#: The image properties of Nova's ImagePropertiesFilter, but the architecture.
_HYPERVISOR_PROPERTIES = frozenset(
    {
        'hw_vm_mode',
        'hypervisor_type',
        'hypervisor_version_requires',
        'img_hv_requested_version',
        'img_hv_type',
        'vm_mode',
    }
)
_ARCHITECTURE_PROPERTIES = frozenset({'architecture', 'hw_architecture'})
#: The extra specs without a scope that are not capabilities.
_PLACEMENT_KEYS = frozenset({'group_policy'})


def get_request_details(
    members: Iterable[Member],
    policies: Iterable[Policy],
    assignments: Iterable[Assignment] = (),
) -> HostDetails:
    """Return the details needed to place the members or assess the policies.

    :param assignments: those of the members that exist.
    """
    servers = [member for member in members if member.kind is Kind.SERVER]
    policies = list(policies)
    keys = {key for member in servers for key in _iter_capabilities(member)}
    has_totals = False
    for policy in policies:
        for key in policy.host_specs if policy.selects_hosts else ():
            if key in TOTAL_RESOURCE_CLASSES:
                has_totals = True
            elif name := _get_capability_name(key):
                keys.add(name)
    properties = {key for m in servers for key in m.image_properties}
    details = HostDetails(
        demands=frozenset(d for m in servers for d in _iter_demands(m)),
        eligibility_levels=frozenset(
            policy.level.lower()
            for policy in policies
            if policy.balances_domains
        ),
        totals=has_totals,
        all_inventories=bool(keys & _INVENTORY_KEYS),
        all_allocations=_SERVER_COUNT_KEY in keys,
        capability_names=frozenset(
            keys - _INVENTORY_KEYS - {_SERVER_COUNT_KEY}
        ),
        architectures=bool(properties & _ARCHITECTURE_PROPERTIES),
        hardware=any(
            not m.host and numa_guest.needs_hardware(m) for m in servers
        ),
    )
    if any(policy.excludes_other_servers for policy in policies):
        details |= get_assignment_details(assignments) | HostDetails(
            host_names=frozenset(m.host for m in servers if m.host)
        )
    return details


def get_rule_details(rules: SchedulerRules | None) -> HostDetails:
    """Return the details that Nova's enabled filters read for any server."""
    if rules is None:
        return NO_DETAILS
    return HostDetails(
        all_allocations=rules.has_instance_limit,
        architectures=bool(rules.image_properties_default_architecture),
    )


def get_stored_details(
    assignments: Iterable[Assignment], policies: Iterable[Policy]
) -> HostDetails:
    """Return the details needed to assess a stored plan."""
    assignments = list(assignments)
    members = map(serialization.load_member, assignments)
    return get_request_details(members, policies, assignments)


def get_assignment_details(assignments: Iterable[Assignment]) -> HostDetails:
    """Return the details needed to subtract the usage of the assignments."""
    servers = [row for row in assignments if row.kind is Kind.SERVER]
    return HostDetails(
        host_names=frozenset(row.host for row in servers),
        consumer_uuids=frozenset(
            row.physical_id
            for row in servers
            if row.physical_id and row.state is AssignmentState.PLACED
        ),
    )


def _iter_demands(member: Member) -> Iterator[Demand]:
    # The matcher reports an invalid flavor.
    with contextlib.suppress(exception.InvalidInput):
        request = resource_requests.build_resource_request(member)
        amounts = (group.resources for group in request.groups.values())
        for resources in (request.demand, *amounts):
            if demand := frozenset(i for i in resources.items() if i[1] > 0):
                yield demand


def _iter_capabilities(member: Member) -> Iterator[str]:
    for key in member.flavor.extra_specs if member.flavor else ():
        if key not in _PLACEMENT_KEYS and (name := _get_capability_name(key)):
            yield name
    if member.flavor and 'hw:maxphysaddr_bits' in member.flavor.extra_specs:
        yield 'cpu_info'
    yield from nova_hint_filters.list_variables(member)
    if not _HYPERVISOR_PROPERTIES.isdisjoint(member.image_properties):
        yield 'hypervisor_type'


def _get_capability_name(key: str) -> str | None:
    """Return the top-level capability that the key of a spec may read."""
    scope, *path = key.split(':')
    if not path:
        return scope
    return path[0] if scope == 'capabilities' else None
