"""Flatten nested providers, such as GPUs, into their hosts' inventories.

Summing the children's inventories would overstate the capacity: two GPUs with
one free VGPU each cannot supply two to one request group. Instead, all that a
server requests from nested providers is one ``DeviceRequest``, and each
distinct device request becomes a synthetic resource class. A host's capacity
of that class is the number of such requests that fit on it together.

Device requests that compete for an inventory are ranked, the most selective
first. A server's demand also includes, in the class of each later request, the
number of those that it could displace. A plan within these counts can always
be allocated in rank order. The counts are exact if each device request has one
provider request, the amounts divide each other, and the larger requests are
the more selective ones. Otherwise they are conservative.
"""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from heat_sched_plugins.model.cloud import Host, Inventory, Provider
from heat_sched_plugins.planning.matching.host_filter import HostPredicate
from heat_sched_plugins.planning.matching.resource_requests import (
    UNNUMBERED,
    RequestGroup,
    ResourceRequest,
)


@dataclass(frozen=True)
class ProviderRequest:
    """Resources that a single provider must supply."""

    #: Pairs of resource class and amount.
    resources: tuple[tuple[str, int], ...]
    required_traits: frozenset[str]
    forbidden_traits: frozenset[str]
    #: Whether it comes from a numbered request group.
    is_numbered: bool

    def __str__(self) -> str:
        amounts = ' and '.join(f'{n} {name}' for name, n in self.resources)
        return amounts + _format_traits(
            self.required_traits, self.forbidden_traits
        )

    def is_supported_by(self, provider: Provider) -> bool:
        """Return whether the provider's traits and unit limits allow it."""
        inventory = provider.inventory
        return (
            self.required_traits <= provider.traits
            and not self.forbidden_traits & provider.traits
            and all(
                name in inventory and inventory[name].allows_amount(amount)
                for name, amount in self.resources
            )
        )


@dataclass(frozen=True)
class DeviceRequest:
    """All that one server requests from nested providers."""

    provider_requests: tuple[ProviderRequest, ...]
    #: The traits that the host or an unnumbered request's provider must have.
    required_traits: frozenset[str]
    #: Whether the numbered requests need distinct providers.
    isolate: bool

    def __str__(self) -> str:
        separator = ' apart from ' if self.isolate else ' + '
        parts = separator.join(map(str, self.provider_requests))
        return parts + _format_traits(self.required_traits, frozenset())

    @property
    def predicate(self) -> HostPredicate:
        """Passes the hosts on which the request would fit if unused."""
        return HostPredicate(
            f'have no providers that can supply {self}',
            (_get_provider_tree_key,),
            lambda host: self.count_fitting(host, 1, ignore_usage=True) > 0,
        )

    def count_displaced(self, other: 'DeviceRequest') -> int:
        """Return how many ``other`` requests one of these can displace."""
        min_amounts: dict[str, int] = {}
        for request in other.provider_requests:
            for name, amount in request.resources:
                min_amounts[name] = min(amount, min_amounts.get(name, amount))
        return sum(
            math.ceil(amount / min_amounts[name])
            for request in self.provider_requests
            for name, amount in request.resources
            if name in min_amounts
        )

    def get_eligible_inventories(self, host: Host) -> set[tuple[str, str]]:
        """Return each (provider name, resource class) that it could use."""
        return {
            (provider.name, name)
            for provider in _list_providers(host)
            for request in self.provider_requests
            if request.is_supported_by(provider)
            for name, _ in request.resources
        }

    def count_fitting(self, host: Host, limit: int, ignore_usage: bool) -> int:
        """Return how many such requests fit on the host, up to ``limit``."""
        providers = _list_providers(host)
        available = [
            {
                name: inventory.capacity if ignore_usage else inventory.free
                for name, inventory in provider.inventory.items()
            }
            for provider in providers
        ]
        count = 0
        while count < limit and self._try_allocate(providers, available, ()):
            count += 1
        return count

    def _try_allocate(
        self,
        providers: Sequence[Provider],
        available: list[dict[str, int]],
        selected: tuple[int, ...],
    ) -> bool:
        """Allocate the remaining provider requests by backtracking.

        :param available: the free amounts by provider index, which are reduced
            only on success.
        :param selected: the provider index of each request allocated so far.
        """
        allocated = list(zip(self.provider_requests, selected, strict=False))
        if len(selected) == len(self.provider_requests):
            traits = (
                providers[i].traits for r, i in allocated if not r.is_numbered
            )
            return self.required_traits <= providers[0].traits.union(*traits)
        request = self.provider_requests[len(selected)]
        is_isolated = self.isolate and request.is_numbered
        excluded = {i for r, i in allocated if r.is_numbered and is_isolated}
        # Only one of several equivalent providers needs to be tried.
        candidates = {
            (_get_provider_key(provider), tuple(available[i].values())): i
            for i, provider in enumerate(providers)
            if i not in excluded
            and request.is_supported_by(provider)
            and all(available[i][name] >= n for name, n in request.resources)
        }
        # Trying the least used first leaves the most for isolated requests.
        for index in sorted(
            candidates.values(), key=lambda i: -sum(available[i].values())
        ):
            previous = available[index]
            amounts = dict(request.resources)
            available[index] = {
                name: free - amounts.get(name, 0)
                for name, free in previous.items()
            }
            if self._try_allocate(providers, available, (*selected, index)):
                return True
            available[index] = previous
        return False


def split_request(
    request: ResourceRequest, nested_classes: Set[str]
) -> tuple[ResourceRequest, DeviceRequest | None]:
    """Split a request into the root provider's part and the children's.

    :param nested_classes: the resource classes that any nested provider has.
    """
    root_groups: dict[str, RequestGroup] = {}
    parts: list[ProviderRequest] = []
    numbered = [s for s, g in request.groups.items() if s and g.resources]
    isolate = request.isolate and len(numbered) > 1
    for suffix, group in request.groups.items():
        if suffix in numbered and (
            isolate or nested_classes & set(group.resources)
        ):
            parts.append(
                ProviderRequest(
                    tuple(sorted(group.resources.items())),
                    frozenset(group.required_traits),
                    frozenset(group.forbidden_traits),
                    is_numbered=True,
                )
            )
        else:
            root_groups[suffix] = group
    unnumbered = request.groups[UNNUMBERED]
    required_traits: frozenset[str] = frozenset()
    if device_classes := sorted(nested_classes & set(unnumbered.resources)):
        required_traits = frozenset(unnumbered.required_traits)
        parts += [
            ProviderRequest(
                ((name, unnumbered.resources[name]),),
                frozenset(),
                frozenset(unnumbered.forbidden_traits),
                is_numbered=False,
            )
            for name in device_classes
        ]
        root_resources = {
            name: amount
            for name, amount in unnumbered.resources.items()
            if name not in nested_classes
        }
        root_groups[UNNUMBERED] = RequestGroup(
            root_resources, set(), unnumbered.forbidden_traits
        )
    if not parts:
        return request, None
    parts.sort(key=lambda p: (-sum(n for _, n in p.resources), str(p)))
    return (
        ResourceRequest(root_groups),
        DeviceRequest(tuple(parts), required_traits, isolate),
    )


class InventoryFlattener:
    """Defines the synthetic resource classes of one problem.

    :param server_counts: the number of new servers with each device request.
    """

    def __init__(
        self, server_counts: Mapping[DeviceRequest, int], hosts: Sequence[Host]
    ) -> None:
        self._server_counts = server_counts
        representatives = {
            _get_provider_tree_key(h): h for h in hosts if server_counts
        }.values()
        self._eligible_inventories = {
            request: {
                (host.name, *inventory)
                for host in representatives
                if request.count_fitting(host, 1, ignore_usage=True)
                for inventory in request.get_eligible_inventories(host)
            }
            for request in server_counts
        }
        self._ranked_requests = sorted(server_counts, key=self._get_rank_key)
        self._inventory_cache: dict[Hashable, dict[str, Inventory]] = {}

    def get_demand(self, request: DeviceRequest) -> dict[str, int]:
        """Return one server's demand in the synthetic classes."""
        if request not in self._server_counts:
            return {}
        eligible = self._eligible_inventories
        rank = self._ranked_requests.index(request)
        return {self._class_names[request]: 1} | {
            self._class_names[other]: request.count_displaced(other)
            for other in self._ranked_requests[rank + 1 :]
            if eligible[request] & eligible[other]
        }

    def flatten_host(self, host: Host) -> Host:
        """Add the children's totals and the synthetic classes to a host."""
        if not host.children and not self._server_counts:
            return host
        inventory = dict(host.inventory)
        for child in host.children:
            for name, nested in child.inventory.items():
                total = inventory.get(name, Inventory(0))
                capacity = total.capacity + nested.capacity
                used = capacity - total.free - nested.free
                inventory[name] = Inventory(capacity, used)
        if any(name in inventory for name in self._requested_classes):
            usage = [
                provider.inventory[name].used
                for provider in _list_providers(host)
                for name in self._requested_classes
                if name in provider.inventory
            ]
            key = (_get_provider_tree_key(host), tuple(usage))
            if key not in self._inventory_cache:
                self._inventory_cache[key] = dict(
                    self._iter_synthetic_inventories(host)
                )
            inventory.update(self._inventory_cache[key])
        elif not host.children:
            return host
        return dataclasses.replace(host, inventory=inventory)

    def _get_rank_key(self, request: DeviceRequest) -> tuple[int, int, str]:
        """Sort by selectivity, then by decreasing size."""
        size = sum(
            amount
            for part in request.provider_requests
            for _, amount in part.resources
        )
        return len(self._eligible_inventories[request]), -size, str(request)

    @functools.cached_property
    def _class_names(self) -> Mapping[DeviceRequest, str]:
        names = {}
        name_counts: Counter[str] = Counter()
        for request in self._ranked_requests:
            name = f'sets of {request}'
            name_counts[name] += 1
            count = name_counts[name]
            names[request] = name if count == 1 else f'{name} #{count}'
        return names

    @functools.cached_property
    def _requested_classes(self) -> Sequence[str]:
        return sorted(
            {
                name
                for request in self._server_counts
                for part in request.provider_requests
                for name, _ in part.resources
            }
        )

    @functools.cached_property
    def _total_demand(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for request, server_count in self._server_counts.items():
            for name, amount in self.get_demand(request).items():
                totals[name] += server_count * amount
        return totals

    def _iter_synthetic_inventories(
        self, host: Host
    ) -> Iterator[tuple[str, Inventory]]:
        for request, name in self._class_names.items():
            limit = self._total_demand[name]
            capacity = request.count_fitting(host, limit, ignore_usage=True)
            if capacity:
                free = request.count_fitting(host, limit, ignore_usage=False)
                yield name, Inventory(capacity, capacity - min(free, capacity))
            else:
                # The request's predicate rejects this host, so its class must
                # not limit the requests that could displace it elsewhere.
                yield name, Inventory(limit)


def _format_traits(required: Set[str], forbidden: Set[str]) -> str:
    parts = [f'with {trait}' for trait in sorted(required)]
    parts += [f'without {trait}' for trait in sorted(forbidden)]
    return f' ({", ".join(parts)})' if parts else ''


def _list_providers(host: Host) -> list[Provider]:
    """Return the root provider, followed by its children."""
    return [Provider('', host.inventory, host.traits), *host.children]


def _get_provider_key(provider: Provider) -> Hashable:
    return provider.traits, tuple(
        (
            name,
            i.capacity,
            i.min_unit,
            i.max_unit,
            i.step_size,
            i.rejected_amounts,
        )
        for name, i in provider.inventory.items()
    )


def _get_provider_tree_key(host: Host) -> Hashable:
    return tuple(map(_get_provider_key, _list_providers(host)))
