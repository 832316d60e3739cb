"""The predicates that apply to both servers and volumes."""

import functools
import operator
from collections.abc import Hashable, Iterator

from heat_sched_plugins.model.cloud import HOST, ZONE, Host
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.planning.matching.host_filter import (
    HostDenylist,
    HostFilterIndex,
    HostPredicate,
    build_predicate,
)
from heat_sched_plugins.planning.matching.resource_requests import (
    ResourceRequest,
)

_UNAVAILABLE_REASON_KEY = (operator.attrgetter('unavailable_reason'),)
_TRAITS_KEY = (operator.attrgetter('traits'),)


def iter_location_predicates(
    member: Member, index: HostFilterIndex
) -> Iterator[HostPredicate | HostDenylist]:
    """Filter by availability, and by the member's zone and host lists."""
    for host in index.get_representatives(_UNAVAILABLE_REASON_KEY):
        if host.unavailable_reason:
            yield build_predicate(
                f'are {host.unavailable_reason}',
                _UNAVAILABLE_REASON_KEY,
                functools.partial(operator.ne, host.unavailable_reason),
            )
    if member.zone is not None:
        yield build_predicate(
            f'are outside zone {member.zone}',
            (Host.get_domain, ZONE),
            lambda zone: zone == member.zone,
        )
    if member.only_hosts is not None:
        other_hosts = index.host_names - member.only_hosts
        yield HostDenylist(
            'cannot reach the segments of the routed networks', other_hosts
        )
    if member.avoid_hosts:
        yield HostDenylist(
            'were already tried or excluded', member.avoid_hosts
        )


def iter_provider_predicates(
    request: ResourceRequest,
) -> Iterator[HostPredicate]:
    """Yield Placement's predicates for a request to the root provider."""
    groups = request.groups.values()
    for trait in sorted(request.required_traits):
        yield build_trait_predicate(trait, is_required=True)
    for trait in sorted({t for g in groups for t in g.forbidden_traits}):
        yield build_trait_predicate(trait, is_required=False)
    for resource_class, total in request.demand.items():
        amounts = {g.resources.get(resource_class, total) for g in groups}
        yield from _iter_amount_predicates(resource_class, total, amounts)


def build_trait_predicate(trait: str, is_required: bool) -> HostPredicate:
    """Require or forbid a trait of the root provider."""
    return build_predicate(
        f'{"lack" if is_required else "have forbidden"} trait {trait}',
        _TRAITS_KEY,
        lambda traits: (trait in traits) == is_required,
    )


def has_resource_class(host: Host, resource_class: str) -> bool:
    """Return whether the root provider has an inventory of the class."""
    return resource_class in host.inventory


def is_service_host_in(host: Host, service_hosts: frozenset[str]) -> bool:
    """Return whether the host's compute service is in ``service_hosts``."""
    return (host.service_host or host.get_domain(HOST)) in service_hosts


def _iter_amount_predicates(
    resource_class: str, total: int, group_amounts: set[int]
) -> Iterator[HostPredicate]:
    def has_capacity(host: Host) -> bool:
        inventory = host.inventory.get(resource_class)
        return inventory is None or inventory.capacity >= total

    def allows_amounts(host: Host) -> bool:
        inventory = host.inventory.get(resource_class)
        return inventory is None or all(
            map(inventory.allows_amount, {total, *group_amounts})
        )

    key = (_get_inventory_limits, resource_class)
    yield build_predicate(f'have no {resource_class}', key, bool)
    yield HostPredicate(
        f'have less than {total} {resource_class} in total', key, has_capacity
    )
    yield HostPredicate(
        f'cannot allocate {total} {resource_class} to one server (min_unit, '
        f'max_unit or step_size)',
        key,
        allows_amounts,
    )


def _get_inventory_limits(host: Host, resource_class: str) -> Hashable:
    inventory = host.inventory.get(resource_class)
    return inventory and (
        inventory.capacity,
        inventory.min_unit,
        inventory.max_unit,
        inventory.step_size,
        inventory.rejected_amounts,
    )
