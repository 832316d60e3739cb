"""Select a provider for each device request of the servers on one host."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from heat_sched_plugins.model.cloud import Provider
from heat_sched_plugins.planning.matching.nested_providers import (
    DeviceRequest,
    ProviderRequest,
)

#: The search fails after it has tried this many providers.
MAX_STEPS = 20_000

#: The resources that one server uses, by the index of the provider.
DeviceAllocation = dict[int, dict[str, int]]


class _Part(NamedTuple):
    """One provider request of a server."""

    server_index: int
    request: ProviderRequest
    #: The index of the server's first part.
    first_index: int


def allocate_devices(
    providers: Sequence[Provider], requests: Sequence[DeviceRequest]
) -> list[DeviceAllocation] | None:
    """Return an allocation for each request, or None if none was found.

    :param providers: the root provider, followed by its children.
    """
    return _Search(providers, requests).run()


class _Search:
    """A depth-first search that starts with the most selective request."""

    def __init__(
        self, providers: Sequence[Provider], requests: Sequence[DeviceRequest]
    ) -> None:
        self._providers = providers
        self._requests = requests
        self._free = [
            {name: inventory.free for name, inventory in p.inventory.items()}
            for p in providers
        ]
        self._parts: list[_Part] = []
        for index in sorted(range(len(requests)), key=self._get_rank_key):
            first_index = len(self._parts)
            self._parts += [
                _Part(index, request, first_index)
                for request in requests[index].provider_requests
            ]
        #: The provider index of each part that is allocated.
        self._selected: list[int] = []

    def run(self) -> list[DeviceAllocation] | None:
        candidates: list[Iterator[int]] = []
        for _ in range(MAX_STEPS + len(self._parts)):
            if len(self._selected) == len(self._parts):
                return self._build_allocations()
            if len(candidates) == len(self._selected):
                candidates.append(iter(self._list_candidates()))
            if (index := next(candidates[-1], None)) is not None:
                self._add_free_amounts(index, -1)
                self._selected.append(index)
            elif self._selected:
                candidates.pop()
                self._add_free_amounts(self._selected.pop(), 1)
            else:
                break
        return None

    def _get_rank_key(self, server_index: int) -> tuple[int, int]:
        return min(
            (
                sum(map(request.is_supported_by, self._providers)),
                -sum(amount for _, amount in request.resources),
            )
            for request in self._requests[server_index].provider_requests
        )

    def _add_free_amounts(self, provider_index: int, sign: int) -> None:
        """Apply the first part that is not allocated to one provider."""
        for name, amount in self._parts[len(self._selected)].request.resources:
            self._free[provider_index][name] += sign * amount

    def _list_candidates(self) -> list[int]:
        """Return the providers for the next part, the least used first."""
        part = self._parts[len(self._selected)]
        candidates: dict[object, int] = {}
        for index, provider in enumerate(self._providers):
            free = self._free[index]
            if (
                part.request.is_supported_by(provider)
                and all(free[name] >= n for name, n in part.request.resources)
                and self._is_valid_combination(part, index)
            ):
                # Only one of several equivalent providers needs to be tried.
                key = (
                    provider.traits,
                    tuple(provider.inventory.items()),
                    tuple(free.values()),
                )
                candidates.setdefault(key, index)
        return sorted(
            candidates.values(), key=lambda i: -sum(self._free[i].values())
        )

    def _is_valid_combination(self, part: _Part, provider_index: int) -> bool:
        """Check the constraints that span the parts of one server."""
        request = self._requests[part.server_index]
        indexes = [*self._selected[part.first_index :], provider_index]
        pairs = list(zip(request.provider_requests, indexes, strict=False))
        numbered = [index for part, index in pairs if part.is_numbered]
        if request.isolate and len(set(numbered)) < len(numbered):
            return False
        if len(pairs) < len(request.provider_requests):
            return True
        return request.required_traits <= self._providers[0].traits.union(
            *(self._providers[i].traits for r, i in pairs if not r.is_numbered)
        )

    def _build_allocations(self) -> list[DeviceAllocation]:
        allocations: list[DeviceAllocation] = [{} for _ in self._requests]
        for part, index in zip(self._parts, self._selected, strict=True):
            resources = allocations[part.server_index].setdefault(index, {})
            for name, amount in part.request.resources:
                resources[name] = resources.get(name, 0) + amount
        return allocations
