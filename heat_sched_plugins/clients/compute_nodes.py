"""Match Placement's root providers to Nova's compute nodes.

Nova's hypervisor list runs a query for each node and fails if any cell is
down, so a provider is matched to its compute service by name where possible.
"""

import collections
import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from novaclient import exceptions as nova_errors
from novaclient.v2.hypervisors import Hypervisor

from heat_sched_plugins import exception
from heat_sched_plugins.clients import api_errors
from heat_sched_plugins.clients.base import NovaClient, list_all_pages
from heat_sched_plugins.clients.host_details import (
    HYPERVISOR_CAPABILITIES,
    HostDetails,
)
from heat_sched_plugins.clients.provider_state import ProviderState
from heat_sched_plugins.model.compute_node import ComputeNode

#: In seconds.
_NODE_CACHE_TTL = 600
#: If more nodes than this must be read, all nodes are listed.
_MAX_SINGLE_FETCHES = 20


#: By root provider UUID: the node, and the monotonic time when it expires.
NodeCache = dict[str, tuple[ComputeNode, float]]
#: Takes root provider UUIDs, and returns the nodes that the scheduler has
#: published.
GetPublishedNodes = Callable[[Collection[str]], Mapping[str, ComputeNode]]


class NodeResolver:
    """Finds the compute nodes for one snapshot.

    :param cache: shared by the process's snapshots, and updated.
    :param is_cell_down: if True, a node that cannot be read is matched by
        name, or omitted.
    """

    def __init__(
        self,
        nova: NovaClient,
        cache: NodeCache,
        service_hosts: Collection[str],
        is_cell_down: bool,
    ) -> None:
        self._nova = nova
        self._cache = cache
        self._service_hosts = service_hosts
        self._is_cell_down = is_cell_down

    def resolve_nodes(
        self,
        roots: Sequence[ProviderState],
        details: HostDetails,
        get_published_nodes: GetPublishedNodes,
    ) -> dict[str, ComputeNode]:
        """Return the node of each root provider that Nova can schedule to.

        :param roots: in the order of their creation.
        """
        nodes = dict(self._iter_name_matches(roots))
        required_uuids = [
            root.uuid
            for root in roots
            if root.uuid not in nodes or _needs_hypervisor(root, details)
        ]
        published: Mapping[str, ComputeNode] = {}
        if details.capability_names or details.totals:
            published = get_published_nodes([root.uuid for root in roots])
        elif required_uuids:
            published = get_published_nodes(required_uuids)
        unmapped_uuids = self._load_nodes(
            [uuid for uuid in required_uuids if uuid not in published]
        )
        # Placement and the service list have a new host before nova-manage
        # has mapped it to its cell. That command maps all earlier hosts too.
        for root in () if self._is_cell_down else reversed(roots):
            if root.uuid not in unmapped_uuids:
                if root.get_usage() or not self._load_nodes([root.uuid]):
                    break
                unmapped_uuids.add(root.uuid)
        now = time.monotonic()
        for root in roots:
            node, expires_at = self._cache.get(root.uuid, (None, 0))
            is_usable = expires_at > now or self._is_cell_down
            if node and is_usable:
                nodes[root.uuid] = node
        nodes.update(published)
        for uuid in unmapped_uuids:
            nodes.pop(uuid, None)
        return nodes

    def _iter_name_matches(
        self, roots: Sequence[ProviderState]
    ) -> Iterator[tuple[str, ComputeNode]]:
        """Match equal names, then a unique FQDN and its first label."""
        unmatched_hosts = set(self._service_hosts)
        unmatched_roots = collections.defaultdict(list)
        for root in roots:
            if root.name in unmatched_hosts:
                unmatched_hosts.remove(root.name)
                yield root.uuid, ComputeNode(root.name, {})
            else:
                unmatched_roots[root.name.partition('.')[0]].append(root)
        hosts_by_label = collections.defaultdict(list)
        for host in unmatched_hosts:
            hosts_by_label[host.partition('.')[0]].append(host)
        for label, hosts in hosts_by_label.items():
            matches = unmatched_roots[label]
            if len(hosts) == len(matches) == 1:
                yield matches[0].uuid, ComputeNode(hosts[0], {})

    def _load_nodes(self, uuids: Sequence[str]) -> set[str]:
        """Cache the nodes, and return the UUIDs that Nova does not know."""
        now = time.monotonic()
        missing_uuids = {
            uuid
            for uuid in uuids
            if uuid not in self._cache or self._cache[uuid][1] <= now
        }
        if len(missing_uuids) > _MAX_SINGLE_FETCHES:
            with self._suppress_cell_errors():
                hypervisors: list[Hypervisor] = list_all_pages(
                    lambda items: self._nova.hypervisors.list(
                        marker=items[-1].id if items else None
                    )
                )
                return missing_uuids - set(map(self._cache_node, hypervisors))
            return set()
        unknown_uuids = set()
        for uuid in missing_uuids:
            with self._suppress_cell_errors():
                try:
                    self._cache_node(self._nova.hypervisors.get(uuid))
                except nova_errors.NotFound:
                    unknown_uuids.add(uuid)
        return unknown_uuids

    def _cache_node(self, hypervisor: Hypervisor) -> str:
        document = hypervisor.to_dict()
        node = ComputeNode(
            document['service']['host'],
            {key: document[key] for key in HYPERVISOR_CAPABILITIES},
        )
        uuid: str = document['id']
        self._cache[uuid] = node, time.monotonic() + _NODE_CACHE_TTL
        return uuid

    @contextlib.contextmanager
    def _suppress_cell_errors(self) -> Iterator[None]:
        try:
            with api_errors.translate_api_errors('Nova'):
                yield
        except exception.ServiceUnavailable:
            if not self._is_cell_down:
                raise


def _needs_hypervisor(root: ProviderState, details: HostDetails) -> bool:
    """Return whether the name of its service is not enough for a provider."""
    may_be_bare_metal = 'MEMORY_MB' not in (
        root.summary or root.inventories or ()
    )
    return (
        may_be_bare_metal
        or not details.capability_names.isdisjoint(HYPERVISOR_CAPABILITIES)
        or (
            details.architectures
            and not any(t.startswith('HW_ARCH_') for t in root.traits or ())
        )
    )
