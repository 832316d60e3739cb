"""What one snapshot has read about a resource provider."""

import collections
import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypedDict

from heat_sched_plugins.clients.host_details import Demand
from heat_sched_plugins.clients.placement import NO_LIMIT, Resources
from heat_sched_plugins.model.cloud import Inventory

#: Equal hosts share objects, so a large cloud is faster to build and pickle.
_get_shared_inventory = functools.lru_cache(maxsize=4096)(Inventory)


class InventoryRecord(TypedDict):
    """Placement's inventory of one resource class."""

    total: int
    reserved: int
    allocation_ratio: float
    min_unit: int
    max_unit: int
    step_size: int


class ResourceSummary(TypedDict):
    """One resource class in the summary of an allocation candidate."""

    capacity: int
    used: int


@dataclass(slots=True, eq=False)
class ProviderState:
    """A provider at one generation. A field is None until it is read.

    It has a ``summary``, or both ``inventories`` and ``allocations``.
    """

    uuid: str
    name: str
    root_uuid: str
    generation: int
    #: By resource class. ``inventories`` and ``allocations`` override it.
    summary: Mapping[str, ResourceSummary] | None = None
    traits: frozenset[str] | None = None
    #: By resource class.
    inventories: Mapping[str, InventoryRecord] | None = None
    #: By consumer UUID.
    allocations: Mapping[str, Resources] | None = None
    #: The UUIDs of its aggregates.
    aggregates: frozenset[str] | None = None
    #: By resource class, the totals if they are known without ``inventories``.
    totals: Mapping[str, int] = field(default_factory=dict)
    #: By resource class, the amounts that fit but violate a unit limit.
    rejected_amounts: dict[str, frozenset[int]] = field(default_factory=dict)

    def get_usage(
        self, excluded_consumers: Collection[str] = ()
    ) -> Mapping[str, int]:
        """Return the used amount of each resource class that has one.

        :param excluded_consumers: has no effect without ``allocations``.
        """
        if self.allocations is None:
            return {
                resource_class: resource['used']
                for resource_class, resource in (self.summary or {}).items()
                if resource['used']
            }
        usage: collections.Counter[str] = collections.Counter()
        for consumer_uuid, resources in self.allocations.items():
            if consumer_uuid not in excluded_consumers:
                usage.update(resources)
        return usage

    def build_inventory(
        self, excluded_consumers: Collection[str] = ()
    ) -> dict[str, Inventory]:
        """Return the capacity and usage of each resource class."""
        usage = self.get_usage(excluded_consumers)
        if self.inventories is None:
            return {
                name: _get_shared_inventory(
                    resource['capacity'],
                    usage.get(name, 0),
                    total=self.totals.get(name),
                    rejected_amounts=self.rejected_amounts.get(
                        name, frozenset()
                    ),
                )
                for name, resource in (self.summary or {}).items()
            }
        return {
            name: Inventory.from_placement(
                record['total'],
                record['reserved'],
                record['allocation_ratio'],
                record['min_unit'],
                None if record['max_unit'] == NO_LIMIT else record['max_unit'],
                record['step_size'],
                usage.get(name, 0),
            )
            for name, record in self.inventories.items()
        }

    def build_minimal_queries(self) -> dict[str, bool]:
        """Return each class's smallest valid query, and whether it fits."""
        queries = {}
        for resource_class, inventory in self.build_inventory().items():
            step_size = inventory.step_size
            amount = math.ceil(inventory.min_unit / step_size) * step_size
            queries[f'{resource_class}:{amount}'] = amount <= inventory.free
        return queries

    def get_fitting_amounts(self, demand: Demand) -> Demand:
        """Return the amounts of its resource classes, if all of them fit."""
        summary = self.summary or {}
        amounts = frozenset(pair for pair in demand if pair[0] in summary)
        fits = all(
            summary[name]['used'] + amount <= summary[name]['capacity']
            for name, amount in amounts
        )
        return amounts if fits else frozenset()

    def is_amount_untested(self, resource_class: str, amount: int) -> bool:
        """Return whether only ``inventories`` can tell if it is allowed.

        Placement's list request tests an amount only where it is free.
        """
        resource = (self.summary or {}).get(resource_class)
        return (
            self.inventories is None
            and resource is not None
            and 0 <= resource['capacity'] - amount < resource['used']
        )
