"""Distribute members' resources among a host and its nested providers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins.model.cloud import Host, Kind, Provider
from heat_sched_plugins.planning.matching import nested_providers
from heat_sched_plugins.planning.matching.resource_requests import (
    ResourceRequest,
)


class ProviderUsage(NamedTuple):
    """The resources used on one provider. The field order is stored."""

    host: str
    resources: Mapping[str, int]
    server_count: int = 0
    #: The nested provider's name, or None for the host's root provider.
    provider: str | None = None


class _NestedDemand(NamedTuple):
    resources: Mapping[str, int]
    candidates: Sequence[Provider]
    #: Demands with the same key need different providers. None if this demand
    #: may share a provider.
    isolation_key: int | None


def distribute_to_providers(
    host: Host, requests: Sequence[ResourceRequest]
) -> Iterator[ProviderUsage]:
    """Yield the usage of the host, then of each nested provider in use.

    Nova selects the providers, so this is only one possible distribution.

    :param requests: one for each member on the host.
    """
    nested_classes = {
        name for child in host.children for name in child.inventory
    }
    nested_classes -= host.inventory.keys()
    root_demand: Counter[str] = Counter()
    nested_demands = []
    for index, request in enumerate(requests):
        root_demand.update(request.demand)
        if not nested_classes:
            continue
        _, devices = nested_providers.split_request(request, nested_classes)
        for part in devices.provider_requests if devices else ():
            if candidates := list(filter(part.is_supported_by, host.children)):
                key = index if request.isolate and part.is_numbered else None
                resources = dict(part.resources)
                nested_demands.append(
                    _NestedDemand(resources, candidates, key)
                )
                root_demand.subtract(resources)
    yield ProviderUsage(
        host.name,
        {
            name: root_demand[name]
            for name in host.inventory
            if root_demand[name]
        },
        len(requests) * (host.kind is Kind.SERVER),
    )
    for provider, used in _assign_providers(nested_demands).items():
        if used:
            yield ProviderUsage(host.name, dict(used), provider=provider)


def _assign_providers(
    demands: list[_NestedDemand],
) -> Mapping[str, Mapping[str, int]]:
    """Assign each demand to one provider, the most constrained first.

    :returns: the assigned resources, by provider name.
    """
    assigned = defaultdict[str, Counter[str]](Counter)
    isolated_pairs: set[tuple[int | None, str]] = set()

    def score_provider(
        demand: _NestedDemand, provider: Provider
    ) -> tuple[bool, bool, int]:
        used = assigned[provider.name]
        totals = [
            (provider.inventory[name], used[name] + amount)
            for name, amount in demand.resources.items()
        ]
        free_margin = min(inventory.free - n for inventory, n in totals)
        # If no provider has enough free capacity, prefer one that could have.
        capacity_margin = min(
            inventory.capacity - n for inventory, n in totals
        )
        is_isolated = demand.isolation_key is None or (
            (demand.isolation_key, provider.name) not in isolated_pairs
        )
        fits = free_margin >= 0
        return fits, is_isolated, free_margin if fits else capacity_margin

    demands.sort(key=lambda d: (len(d.candidates), -sum(d.resources.values())))
    for demand in demands:
        best = max(demand.candidates, key=lambda p: score_provider(demand, p))
        assigned[best.name].update(demand.resources)
        isolated_pairs.add((demand.isolation_key, best.name))
    return assigned
