"""A cloud snapshot: hosts, their inventories and their topology."""

import enum
import functools
import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field

from heat_sched_plugins.model.numa import Hardware, PciPolicy
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.model.topology import DomainQualifier, Location

HOST = 'host'
ZONE = 'zone'

#: The zone of a Nova or Cinder service for which none is configured.
DEFAULT_ZONE = 'nova'

#: The largest amount that Placement, Nova and Cinder store.
MAX_AMOUNT = 2**31 - 1

#: The resource class for the size of volumes and of volume backends.
VOLUME_GB = 'VOLUME_GB'

#: The name of a member's flavor while it depends on another resource.
UNKNOWN_FLAVOR_NAME = 'not known yet'

#: A key in ``Host.metadata``: Blazar's free pool, or a reservation's id.
BLAZAR_POOL = 'blazar:pool'


class Kind(enum.Enum):
    """The type of a member, and of the members that a host accepts."""

    SERVER = 'server'
    VOLUME = 'volume'


def get_configured_location(kind: Kind, location: Location) -> Location:
    """Omit Cinder's default zone, which is not a physical location."""
    if kind is Kind.VOLUME and location.get(ZONE) == DEFAULT_ZONE:
        return {level: location[level] for level in location if level != ZONE}
    return location


@dataclass(frozen=True, slots=True)
class Inventory:
    """The capacity and usage of one resource class of one provider."""

    #: Placement's (total - reserved) * allocation_ratio.
    capacity: int
    used: int = 0
    min_unit: int = 1
    max_unit: int | None = None
    step_size: int = 1
    #: The physical amount, if ``reserved`` or ``allocation_ratio`` is set.
    total: int | None = None
    reserved: int = 0
    allocation_ratio: float = 1.0
    #: The amounts that Placement rejects, if the unit limits were not read.
    rejected_amounts: frozenset[int] = frozenset()

    @classmethod
    def from_placement(
        cls,
        total: int,
        reserved: int = 0,
        allocation_ratio: float = 1.0,
        min_unit: int = 1,
        max_unit: int | None = None,
        step_size: int = 1,
        used: int = 0,
    ) -> 'Inventory':
        """Build an instance from the fields of a Placement inventory."""
        return cls(
            int((total - reserved) * allocation_ratio),
            used,
            min_unit,
            max_unit,
            step_size,
            total if reserved or allocation_ratio != 1 else None,
            reserved,
            allocation_ratio,
        )

    @property
    def free(self) -> int:
        return max(self.capacity - self.used, 0)

    @property
    def physical_total(self) -> int:
        """Placement's ``total``."""
        return self.capacity if self.total is None else self.total

    def allows_amount(self, amount: int) -> bool:
        """Return whether ``amount`` meets the unit limits, ignoring usage."""
        return (
            amount >= self.min_unit
            and (self.max_unit is None or amount <= self.max_unit)
            and amount % self.step_size == 0
            and amount not in self.rejected_amounts
        )


@dataclass(frozen=True, slots=True)
class Provider:
    """A resource provider nested under a host, such as a GPU."""

    name: str
    inventory: Mapping[str, Inventory]
    traits: frozenset[str] = frozenset()
    uuid: str | None = None


@dataclass(frozen=True, slots=True)
class Host:
    """A compute node or a Cinder pool."""

    name: str
    inventory: Mapping[str, Inventory]
    #: Domain by level. It has a ``host`` entry only if that differs from
    #: ``name``: for a node of a multi-node host, or a pool of a backend.
    domains: Mapping[str, str] = field(default_factory=dict)
    kind: Kind = Kind.SERVER
    traits: frozenset[str] = frozenset()
    #: Each aggregate metadata key, with its values in all the aggregates.
    metadata: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: The reported capabilities, which ``capabilities:`` extra specs read.
    capabilities: Mapping[str, object] = field(default_factory=dict)
    children: tuple[Provider, ...] = ()
    #: The number of servers, including the request's existing members.
    server_count: int = 0
    #: Why the host accepts no new member. It completes a phrase such as
    #: "3 are disabled". None if the host is available.
    unavailable_reason: str | None = None
    #: Whether a live cloud reports its service down, even if it is disabled.
    is_down: bool = field(default=False, compare=False)
    #: The UUID of the root resource provider, on a live cloud.
    uuid: str | None = None
    #: The name of the Nova cell, if it is known.
    cell: str | None = None
    #: The host of the compute service, for a bare-metal node only. Such a
    #: node is its own domain at the level ``host``.
    service_host: str | None = None
    #: False if Nova may match capabilities that ``capabilities`` lacks.
    has_all_capabilities: bool = True
    #: The NUMA nodes and PCI devices. None if both are unknown.
    hardware: Hardware | None = None

    @property
    def location(self) -> Location:
        """The domain at each level, including ``host``."""
        return {HOST: self.name, **self.domains}

    def get_domain(self, level: str) -> str | None:
        """Return the domain at ``level``, or None if the host has none."""
        return self.domains.get(level, self.name if level == HOST else None)


@dataclass(frozen=True, slots=True)
class Flavor:
    """A Nova flavor, in Nova's units."""

    name: str
    vcpus: int
    ram: int
    disk: int = 0
    ephemeral: int = 0
    swap: int = 0
    extra_specs: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cloud:
    """The hosts on which members can be placed, and their topology."""

    hosts: tuple[Host, ...]
    #: The nested levels above ``host``, outermost first. They define the
    #: distance between hosts.
    levels: tuple[str, ...] = (ZONE,)
    #: Levels that are independent of the nested ones, such as ``power``.
    cross_levels: tuple[str, ...] = ()
    #: The capacity in Mbit/s of the link of a domain, by (level, domain).
    links: Mapping[tuple[str, str], int] = field(default_factory=dict)
    #: The configuration of Nova's scheduler. None if it is unknown.
    rules: SchedulerRules | None = None
    #: The NUMA policy of each PCI alias whose devices the hosts list.
    pci_aliases: Mapping[str, PciPolicy] = field(default_factory=dict)

    @property
    def all_levels(self) -> tuple[str, ...]:
        levels = (ZONE, *self.levels, *self.cross_levels, HOST)
        return tuple(dict.fromkeys(levels))

    @functools.cached_property
    def by_name(self) -> Mapping[str, Host]:
        return {host.name: host for host in self.hosts}

    def get_host(self, name: str) -> Host:
        """Return the host, or an empty one if it is not in the cloud."""
        return self.by_name.get(name) or Host(name, {})

    def list_domains(self, level: str) -> list[str | None]:
        """Return ``get_domain`` of each host, faster than a call for each."""
        if level == HOST:
            return [host.domains.get(HOST, host.name) for host in self.hosts]
        return [host.domains.get(level) for host in self.hosts]

    def get_qualified_domain(self, host: Host, level: str) -> str | None:
        """Return the host's domain, qualified if its name is ambiguous."""
        qualifier = self.get_qualifier(level)
        return qualifier.qualify_name(host.get_domain(level), host.domains)

    def get_qualifier(self, level: str) -> DomainQualifier:
        """Return the cached qualifier of the domain names at ``level``."""
        if level not in self._qualifiers:
            keys = map(operator.attrgetter('kind', 'domains'), self.hosts)
            # Adjacent hosts often have equal locations.
            locations = (
                get_configured_location(*key)
                for key, _ in itertools.groupby(keys)
            )
            self._qualifiers[level] = DomainQualifier(
                level, self.levels, locations
            )
        return self._qualifiers[level]

    @functools.cached_property
    def _qualifiers(self) -> dict[str, DomainQualifier]:
        return {}


@dataclass(frozen=True)
class Catalog:
    """Flavors, images and volume types, for offline plans and the sandbox."""

    flavors: Mapping[str, Flavor] = field(default_factory=dict)
    #: Glance properties by image name.
    images: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: Extra specs by volume type name.
    volume_types: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: The physical network of each provider network, by network name.
    physical_networks: Mapping[str, str] = field(default_factory=dict)
