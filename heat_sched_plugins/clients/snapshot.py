"""Read a cloud snapshot from Placement, Nova and Cinder."""

import collections
import threading
from collections.abc import Collection, Iterable, Mapping
from concurrent import futures
from dataclasses import dataclass, field

from keystoneauth1.session import Session

from heat_sched_plugins.clients import (
    api_errors,
    compute_hosts,
    factory,
    host_totals,
    unit_limits,
    volume_pools,
)
from heat_sched_plugins.clients.base import (
    NOVA_CELL_DOWN_MICROVERSION,
    CloudSettings,
)
from heat_sched_plugins.clients.compute_hosts import ComputeHost
from heat_sched_plugins.clients.compute_nodes import (
    GetPublishedNodes,
    NodeCache,
    NodeResolver,
)
from heat_sched_plugins.clients.host_details import NO_DETAILS, HostDetails
from heat_sched_plugins.clients.placement import PlacementClient
from heat_sched_plugins.clients.provider_reader import ProviderReader
from heat_sched_plugins.clients.provider_state import ProviderState
from heat_sched_plugins.model.cloud import Cloud


@dataclass
class _Cache:
    """The details that the process's earlier snapshots have read."""

    provider_states: Mapping[str, ProviderState] = field(default_factory=dict)
    nodes: NodeCache = field(default_factory=dict)


#: By Placement endpoint.
_CACHES: dict[str | None, _Cache] = collections.defaultdict(_Cache)
_CACHES_LOCK = threading.Lock()


class Snapshot:
    """The compute hosts, which the constructor reads.

    The constructor and all methods raise as ``read_snapshot`` does.
    """

    def __init__(
        self,
        session: Session,
        settings: CloudSettings,
        details: HostDetails,
        get_published_nodes: GetPublishedNodes,
    ) -> None:
        self._session = session
        self._settings = settings
        self._placement = PlacementClient(
            session, settings.region, settings.interface
        )
        endpoint = self._placement.get_endpoint()
        with _CACHES_LOCK:
            cache = _CACHES[endpoint]
        nova = factory.create_nova_client(
            session, settings, NOVA_CELL_DOWN_MICROVERSION
        )
        with futures.ThreadPoolExecutor(1) as pool:
            topology_future = pool.submit(
                compute_hosts.NovaTopology, nova, settings.freepool
            )
            providers = ProviderReader(self._placement, cache.provider_states)
            cache.provider_states = providers.states
            if not details.all_inventories:
                providers.test_demands(details.demands)
        with api_errors.translate_api_errors('Nova'):
            topology = topology_future.result()
        roots = compute_hosts.list_nova_roots(providers.states.values())
        nodes = NodeResolver(
            nova, cache.nodes, topology.services, topology.is_cell_down
        ).resolve_nodes(roots, details, get_published_nodes)
        self._providers = providers
        #: By name.
        self.hosts = compute_hosts.build_compute_hosts(
            providers, nodes, topology, settings
        )
        self._load_details(details)

    def load_allocations(self, host_names: Iterable[str]) -> None:
        """Read the allocations of those hosts that exist."""
        self._providers.load_allocations(self._list_providers(host_names))

    def build_cloud(
        self, include_volumes: bool, excluded_consumers: Collection[str] = ()
    ) -> Cloud:
        """Return the compute hosts, and optionally read Cinder's pools.

        :param excluded_consumers: the UUIDs of consumers to ignore on the
            hosts whose allocations have been read.
        """
        settings = self._settings
        hosts = [
            host.build_host(excluded_consumers) for host in self.hosts.values()
        ]
        if include_volumes:
            cinder = factory.create_cinder_client(self._session, settings)
            with api_errors.translate_api_errors('Cinder'):
                hosts += volume_pools.read_pools(cinder, settings)
        return Cloud(
            hosts=tuple(sorted(hosts, key=lambda host: host.name)),
            levels=settings.levels,
            cross_levels=settings.cross_levels,
            links=settings.links,
        )

    def _load_details(self, details: HostDetails) -> None:
        host_names = set(details.host_names)
        self.load_allocations(
            self.hosts if details.all_allocations else host_names
        )
        host_names.update(self._locate_consumers(details.consumer_uuids))
        self.load_allocations(host_names)
        self._providers.load_inventories(
            self._list_providers(
                self.hosts if details.all_inventories else host_names
            )
        )
        if details.totals:
            host_totals.load_totals(self._providers, self.hosts.values())
        for level in details.eligibility_levels:
            unit_limits.load_domain_limits(
                self._providers,
                self.hosts.values(),
                details.demands,
                level,
                (*self._settings.levels, *self._settings.cross_levels),
            )

    def _locate_consumers(self, consumer_uuids: frozenset[str]) -> list[str]:
        """Return the names of the hosts of the consumers."""
        if not consumer_uuids:
            return []
        states = self._providers.states
        provider_uuids, unlocated_uuids = set(), set(consumer_uuids)
        for state in states.values():
            if found := consumer_uuids.intersection(state.allocations or ()):
                provider_uuids.add(state.uuid)
                unlocated_uuids -= found
        for uuid in unlocated_uuids:
            consumer = self._placement.get_json(f'/allocations/{uuid}')
            provider_uuids.update(consumer['allocations'])
        return [
            root.name
            for uuid in provider_uuids & states.keys()
            if (root := states.get(states[uuid].root_uuid))
        ]

    def _list_providers(
        self, host_names: Iterable[str]
    ) -> list[ProviderState]:
        hosts: Iterable[ComputeHost]
        hosts = filter(None, map(self.hosts.get, set(host_names)))
        return [state for host in hosts for state in host.providers]


class SnapshotReader:
    """A thread-safe reader that uses the session's timeout.

    Readers share their caches, so creating one is cheap.

    :param get_published_nodes: by default, nodes are read from Nova's API.
    """

    def __init__(
        self,
        session: Session,
        settings: CloudSettings,
        get_published_nodes: GetPublishedNodes | None = None,
    ) -> None:
        self._session = session
        self._settings = settings
        self._get_published_nodes = get_published_nodes or (lambda _: {})

    def read_snapshot(
        self, include_volumes: bool = False, details: HostDetails = NO_DETAILS
    ) -> Cloud:
        """Return the compute hosts, and optionally Cinder's pools.

        Each Placement consumer uses capacity and counts as one server.

        :raises ConfigurationError: if the credentials are rejected, or the
            catalog lacks an endpoint.
        :raises ServiceUnavailable: if a request fails for another reason.
        """
        return self.open_snapshot(details).build_cloud(include_volumes)

    def open_snapshot(self, details: HostDetails) -> Snapshot:
        """Read the compute hosts, for a caller that reads more allocations."""
        return Snapshot(
            self._session, self._settings, details, self._get_published_nodes
        )
