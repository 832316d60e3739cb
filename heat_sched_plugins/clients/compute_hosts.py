"""Build compute hosts from Placement's providers and Nova's topology."""

import collections
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NotRequired, TypedDict

from oslo_log import log

from heat_sched_plugins.clients.base import CloudSettings, NovaClient
from heat_sched_plugins.clients.provider_reader import ProviderReader
from heat_sched_plugins.clients.provider_state import ProviderState
from heat_sched_plugins.model.aggregates import merge_metadata
from heat_sched_plugins.model.cloud import (
    BLAZAR_POOL,
    HOST,
    ZONE,
    Host,
    Inventory,
    Provider,
)
from heat_sched_plugins.model.compute_node import ComputeNode

LOG = log.getLogger(__name__)

#: The prefixes of the traits that Nova sets on its own providers.
NOVA_TRAIT_PREFIXES = ('COMPUTE_', 'OWNER_NOVA')

_ZONE_KEY = 'availability_zone'
_BLAZAR_ZONE_PREFIXES = ('blazar_', 'blazar:')

#: By metadata key, its values in all of a host's aggregates.
_Metadata = Mapping[str, frozenset[str]]


class _Service(TypedDict):
    """A compute service. One in a cell that is down has no optional key."""

    host: str
    status: str
    state: NotRequired[str]
    zone: NotRequired[str]


class NovaTopology:
    """Nova's services and aggregates, which the constructor reads.

    :param nova: a client with ``NOVA_CELL_DOWN_MICROVERSION``.
    :param freepool: the name of Blazar's free pool aggregate.
    """

    def __init__(self, nova: NovaClient, freepool: str) -> None:
        _, body = nova.client.get('/os-services?binary=nova-compute')
        #: By service host.
        self.services: Mapping[str, _Service] = {
            service['host']: service for service in body['services']
        }
        #: By aggregate UUID.
        self.aggregate_metadata: dict[str, _Metadata] = {}
        entries_by_uuid, uuids_by_host = {}, collections.defaultdict(list)
        for aggregate in nova.aggregates.list():
            entries = dict(aggregate.metadata)
            # Blazar's filter identifies these aggregates by their names.
            zone = entries.get(_ZONE_KEY, '')
            if aggregate.name == freepool or zone.startswith(
                _BLAZAR_ZONE_PREFIXES
            ):
                entries[BLAZAR_POOL] = aggregate.name
            self.aggregate_metadata[aggregate.uuid] = merge_metadata([entries])
            entries_by_uuid[aggregate.uuid] = entries
            for host in aggregate.hosts:
                uuids_by_host[host].append(aggregate.uuid)

        @functools.cache
        def get_metadata(*uuids: str) -> _Metadata:
            return merge_metadata([entries_by_uuid[uuid] for uuid in uuids])

        #: By service host.
        self.host_metadata = {
            host: get_metadata(*uuids) for host, uuids in uuids_by_host.items()
        }

    @property
    def is_cell_down(self) -> bool:
        return any(
            'state' not in service for service in self.services.values()
        )


@dataclass(slots=True)
class ComputeHost:
    """A compute node with its provider tree, whose details may still load."""

    root: ProviderState
    children: list[ProviderState]
    node: ComputeNode
    domains: dict[str, str]
    metadata: _Metadata
    unavailable_reason: str | None
    is_down: bool

    @property
    def providers(self) -> list[ProviderState]:
        return [self.root, *self.children]

    @property
    def has_allocations(self) -> bool:
        """Whether the allocations of all its providers have been read."""
        return all(state.allocations is not None for state in self.providers)

    def build_host(self, excluded_consumers: Collection[str]) -> Host:
        """Return the host without the allocations of those consumers."""
        root, node = self.root, self.node
        inventory = root.build_inventory(excluded_consumers)
        # Unlike Nova's count, this includes builds and incoming migrations.
        server_count = len(
            {
                uuid
                for state in self.providers
                for uuid in state.allocations or ()
                if uuid not in excluded_consumers
            }
        )
        capabilities = {
            **node.capabilities,
            'host': node.service_host,
            'hypervisor_hostname': root.name,
        }
        if root.inventories is not None:
            capabilities |= _get_size_capabilities(inventory)
        if self.has_allocations:
            capabilities['num_instances'] = server_count
        else:
            server_count = max(server_count, 1)
        return Host(
            name=root.name,
            uuid=root.uuid,
            inventory=inventory,
            traits=root.traits or frozenset(),
            children=tuple(
                Provider(
                    child.name,
                    child.build_inventory(excluded_consumers),
                    child.traits or frozenset(),
                    child.uuid,
                )
                for child in self.children
            ),
            domains=self.domains,
            metadata=self.metadata,
            capabilities=capabilities,
            has_all_capabilities=node.has_stats,
            server_count=server_count,
            unavailable_reason=self.unavailable_reason,
            is_down=self.is_down,
            cell=node.cell,
            service_host=node.service_host if node.is_bare_metal else None,
        )


def list_nova_roots(states: Iterable[ProviderState]) -> list[ProviderState]:
    """Return the root providers, except those of Neutron and Cyborg."""
    return [
        state
        for state in states
        if state.uuid == state.root_uuid
        and any(
            trait.startswith(NOVA_TRAIT_PREFIXES)
            for trait in state.traits or ()
        )
    ]


def build_compute_hosts(
    providers: ProviderReader,
    nodes: Mapping[str, ComputeNode],
    topology: NovaTopology,
    settings: CloudSettings,
) -> dict[str, ComputeHost]:
    """Return the host of each node, by its name.

    :param nodes: by the UUID of the root provider.
    """
    children_by_root = collections.defaultdict(list)
    for state in providers.states.values():
        if state.uuid != state.root_uuid:
            children_by_root[state.root_uuid].append(state)
    levels = {*settings.levels, *settings.cross_levels} - {HOST, ZONE}
    bare_metal_roots = [
        providers.states[uuid]
        for uuid, node in nodes.items()
        if node.is_bare_metal
    ]
    node_levels = _read_node_levels(
        providers, bare_metal_roots, topology, levels
    )
    hosts = {}
    for uuid, node in nodes.items():
        root = providers.states[uuid]
        service = topology.services.get(node.service_host)
        metadata = topology.host_metadata.get(node.service_host, {})
        domains = _get_domains(
            root.name, {**metadata, **node_levels.get(uuid, {})}, levels
        )
        if service and 'zone' in service and _ZONE_KEY not in metadata:
            # This is Nova's default_availability_zone.
            domains[ZONE] = service['zone']
        if node.service_host != root.name and not node.is_bare_metal:
            domains[HOST] = node.service_host
        hosts[root.name] = ComputeHost(
            root,
            sorted(children_by_root[uuid], key=lambda child: child.name),
            node,
            domains,
            metadata,
            get_unavailable_reason(service['status'], service['state'])
            if service and 'state' in service
            else 'down',
            is_down=not service or service.get('state') != 'up',
        )
    return hosts


def get_unavailable_reason(status: str, state: str) -> str | None:
    """Return why a Nova or Cinder service is unavailable, if it is."""
    if status != 'enabled':
        return 'disabled'
    return None if state == 'up' else 'down'


def _read_node_levels(
    providers: ProviderReader,
    roots: Sequence[ProviderState],
    topology: NovaTopology,
    levels: Collection[str],
) -> Mapping[str, _Metadata]:
    """Return the domains that bare-metal nodes have in Placement, by UUID.

    A Nova aggregate contains all nodes of a service or none. A single node is
    in a domain if its provider is in the Placement aggregate that has the Nova
    aggregate's UUID, or has the trait ``CUSTOM_<LEVEL>_<DOMAIN>``.
    """
    values: dict[str, _Metadata] = collections.defaultdict(dict)
    level_metadata = {
        uuid: {level: metadata[level] for level in levels if level in metadata}
        for uuid, metadata in topology.aggregate_metadata.items()
        if any(level in metadata for level in levels)
    }
    members = providers.list_aggregate_members(roots, level_metadata)
    for aggregate_uuid, states in members.items():
        for state in states:
            values[state.uuid] = _unite_values(
                values[state.uuid], level_metadata[aggregate_uuid]
            )
    for level in levels:
        prefix = f'CUSTOM_{level.upper()}_'
        for root in roots:
            if level not in values[root.uuid] and (
                domains := frozenset(
                    trait.removeprefix(prefix).lower()
                    for trait in root.traits or ()
                    if trait.startswith(prefix)
                )
            ):
                values[root.uuid] = {**values[root.uuid], level: domains}
    return values


def _get_domains(
    host_name: str, metadata: _Metadata, levels: Collection[str]
) -> dict[str, str]:
    domains = {}
    for level in (ZONE, *levels):
        values = metadata.get(_ZONE_KEY if level == ZONE else level, ())
        if len(values) == 1:
            (domains[level],) = values
        elif values:
            LOG.warning(
                'Host %s is assigned to no %s, because its aggregates name '
                'several: %s.',
                host_name,
                level,
                ', '.join(sorted(values)),
            )
    return domains


def _unite_values(left: _Metadata, right: _Metadata) -> _Metadata:
    return {
        **left,
        **right,
        **{key: left[key] | right[key] for key in left.keys() & right.keys()},
    }


def _get_size_capabilities(
    inventory: Mapping[str, Inventory],
) -> dict[str, int]:
    """Return the size attributes of Nova's ``HostState``."""
    cpu, ram, disk = (
        inventory.get(resource_class, Inventory(0))
        for resource_class in ('VCPU', 'MEMORY_MB', 'DISK_GB')
    )
    free_disk_gb = disk.physical_total - disk.reserved - disk.used
    return {
        'vcpus_total': cpu.physical_total,
        'vcpus_used': cpu.reserved + cpu.used,
        'total_usable_ram_mb': ram.physical_total,
        'free_ram_mb': ram.physical_total - ram.reserved - ram.used,
        'total_usable_disk_gb': disk.physical_total,
        'free_disk_mb': free_disk_gb * 1024,
    }
