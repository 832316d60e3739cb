"""Read the unit limits of the full hosts that decide a domain's eligibility.

A domain counts toward a spread if one of its hosts would accept the server
when empty. Placement tests the unit limits in bulk only on hosts with enough
free capacity, so the other hosts are read unless an equivalent one accepts it.
"""

import collections
from collections.abc import Collection, Hashable, Iterable, Sequence

from heat_sched_plugins.clients.compute_hosts import ComputeHost
from heat_sched_plugins.clients.host_details import Demand
from heat_sched_plugins.clients.provider_reader import ProviderReader
from heat_sched_plugins.model.cloud import ZONE


def load_domain_limits(
    providers: ProviderReader,
    hosts: Iterable[ComputeHost],
    demands: Collection[Demand],
    level: str,
    all_levels: Collection[str],
) -> None:
    """Read inventories until each domain at ``level`` has a tested host."""
    level_keys = {*all_levels, 'availability_zone'}
    classes = collections.defaultdict(list)
    for host in hosts:
        if not host.unavailable_reason:
            classes[_get_class_key(host, level, level_keys)].append(host)
    for demand in demands:
        untested_classes = [
            untested
            for equivalent_hosts in classes.values()
            if (untested := _list_untested_hosts(equivalent_hosts, demand))
        ]
        # The first host usually accepts the demand.
        providers.load_inventories(
            state
            for first, *_ in untested_classes
            for state in first.providers
        )
        providers.load_inventories(
            state
            for untested in untested_classes
            for host in _list_untested_hosts(untested, demand)
            for state in host.providers
        )


def _get_class_key(
    host: ComputeHost, level: str, level_keys: Collection[str]
) -> Hashable:
    """Return a key that is equal if the same filters pass the hosts."""
    return (
        host.domains.get(level, host.root.name),
        host.domains.get(ZONE),
        frozenset(i for i in host.metadata.items() if i[0] not in level_keys),
        tuple(
            (state.traits, frozenset(state.summary or ()))
            for state in host.providers
        ),
    )


def _list_untested_hosts(
    hosts: Sequence[ComputeHost], demand: Demand
) -> list[ComputeHost]:
    """Return no host if one of them is known to accept ``demand``."""
    untested = []
    for host in hosts:
        if any(
            state.is_amount_untested(*pair)
            for state in host.providers
            for pair in demand
        ):
            untested.append(host)
        elif _allows_demand(host, demand):
            return []
    return untested


def _allows_demand(host: ComputeHost, demand: Demand) -> bool:
    inventories = [state.build_inventory() for state in host.providers]
    return all(
        any(
            (inventory := provider_inventory.get(resource_class))
            and amount <= inventory.capacity
            and inventory.allows_amount(amount)
            for provider_inventory in inventories
        )
        for resource_class, amount in demand
    )
