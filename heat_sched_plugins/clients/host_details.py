"""The data that a snapshot reads in addition to that of the bulk requests."""

from dataclasses import dataclass

#: Pairs of resource class and amount that one server requests.
Demand = frozenset[tuple[str, int]]

#: The capabilities that only Nova's hypervisor API or its scheduler has.
HYPERVISOR_CAPABILITIES = frozenset(
    {'cpu_info', 'host_ip', 'hypervisor_type', 'hypervisor_version'}
)


@dataclass(frozen=True)
class HostDetails:
    """What the caller of a snapshot depends on.

    Every snapshot has each host's traits, capacity, usage, aggregates and
    availability. Without details, a host has no unit limits and no
    capabilities, and its ``server_count`` is 1 if it has any usage.
    """

    #: Each host with enough free capacity is checked against the unit limits.
    demands: frozenset[Demand] = frozenset()
    #: Each domain at these levels is checked too, even if its hosts are full.
    eligibility_levels: frozenset[str] = frozenset()
    #: The hosts whose inventories and allocations are read.
    host_names: frozenset[str] = frozenset()
    #: The consumers whose hosts are read like ``host_names``. One that is on
    #: none of ``host_names`` costs an additional request.
    consumer_uuids: frozenset[str] = frozenset()
    #: Whether to find every host's physical totals.
    totals: bool = False
    #: Whether to read every host's inventories.
    all_inventories: bool = False
    #: Whether to read every host's allocations, which give its server count.
    all_allocations: bool = False
    #: The top-level capabilities to read for every host.
    capability_names: frozenset[str] = frozenset()
    #: Whether to read the capabilities of hosts with no architecture trait.
    architectures: bool = False
    #: Whether ``AvailableCapacity`` adds the NUMA nodes and PCI devices.
    hardware: bool = False

    def __or__(self, other: 'HostDetails') -> 'HostDetails':
        return HostDetails(
            **{
                name: value | getattr(other, name)
                for name, value in vars(self).items()
            }
        )


NO_DETAILS = HostDetails()
ALL_DETAILS = HostDetails(
    all_inventories=True,
    all_allocations=True,
    capability_names=HYPERVISOR_CAPABILITIES,
)
