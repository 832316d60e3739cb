"""Find the compute nodes that the segments of a routed network reach.

The requests are those of Nova's ``routed_networks_filter``: Neutron maps
subnets to segments, and each segment is a Placement provider that shares an
aggregate with its compute nodes.
"""

import collections
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from keystoneauth1.session import Session

from heat_sched_plugins.clients import api_errors, factory
from heat_sched_plugins.clients.base import CloudSettings

#: Keeps the query string below the usual limit of 8 KiB.
_MAX_IDS_PER_REQUEST = 100


class Port(NamedTuple):
    """The location of a Neutron port."""

    network_id: str
    #: That of its first address. None if its IP allocation is deferred.
    subnet_id: str | None


class Subnet(NamedTuple):
    """A Neutron subnet."""

    id: str
    cidr: str
    #: None unless the network is routed.
    segment_id: str | None


class SegmentReader:
    """Reads Neutron and Placement, and caches the results of one plan.

    :param session: must have the admin role, which ``segment_id`` requires.
    """

    def __init__(self, session: Session, settings: CloudSettings) -> None:
        self._neutron = factory.create_neutron_adapter(session, settings)
        self._placement = factory.create_placement_adapter(session, settings)
        self.list_subnets = functools.cache(self._fetch_subnets)
        self.get_segment_id = functools.cache(self._fetch_segment_id)
        self.intersect_segments = functools.cache(self._compute_intersection)
        self._get_node_names = functools.cache(self._fetch_node_names)

    def get_ports(self, port_ids: Collection[str]) -> dict[str, Port]:
        """Return the ports that exist, by ID."""
        return {key: port for key, _, port in self._iter_ports('id', port_ids)}

    def get_server_hosts(
        self, server_ids: Collection[str]
    ) -> dict[str, frozenset[str]]:
        """Return the hosts that reach all the ports of each existing server.

        :returns: by server ID. It omits the servers that any host can take.
        """
        alternatives = collections.defaultdict(set)
        for _, server_id, port in self._iter_ports('device_id', server_ids):
            if segment_id := port.subnet_id and self.get_segment_id(
                port.subnet_id
            ):
                alternatives[server_id].add(frozenset([segment_id]))
        return {
            server_id: hosts
            for server_id, segments in alternatives.items()
            if (hosts := self.intersect_segments(frozenset(segments)))
            is not None
        }

    def _iter_ports(
        self, field: str, values: Collection[str]
    ) -> Iterator[tuple[str, str, Port]]:
        """Yield the ID, the device ID and the location of matching ports."""
        ids = sorted(values)
        for start in range(0, len(ids), _MAX_IDS_PER_REQUEST):
            query = {
                field: ids[start : start + _MAX_IDS_PER_REQUEST],
                'fields': ['id', 'device_id', 'network_id', 'fixed_ips'],
            }
            with api_errors.translate_api_errors('Neutron'):
                response = self._neutron.get('/v2.0/ports', params=query)
            for port in response.json()['ports']:
                subnet_ids = (ip['subnet_id'] for ip in port['fixed_ips'])
                location = Port(port['network_id'], next(subnet_ids, None))
                yield port['id'], port['device_id'], location

    def _compute_intersection(
        self, alternatives: frozenset[frozenset[str]]
    ) -> frozenset[str] | None:
        """Return the hosts that reach all interfaces; None if any host does.

        :param alternatives: for each interface, the segments it may use.
        """
        host_sets = []
        for segment_ids in filter(None, alternatives):
            node_names = list(map(self._get_node_names, segment_ids))
            if None not in node_names:
                host_sets.append(frozenset().union(*filter(None, node_names)))
        return frozenset.intersection(*host_sets) if host_sets else None

    def _fetch_subnets(self, network_id: str) -> Sequence[Subnet]:
        return self._query_subnets(network_id=network_id)

    def _fetch_segment_id(self, subnet_id: str) -> str | None:
        subnets = self._query_subnets(id=subnet_id)
        return subnets[0].segment_id if subnets else None

    def _query_subnets(self, **filters: str) -> list[Subnet]:
        with api_errors.translate_api_errors('Neutron'):
            response = self._neutron.get('/v2.0/subnets', params=filters)
        return [
            Subnet(subnet['id'], subnet['cidr'], subnet.get('segment_id'))
            for subnet in response.json()['subnets']
        ]

    def _fetch_node_names(self, segment_id: str) -> frozenset[str] | None:
        """Return None if Neutron has not yet created the aggregate."""
        with api_errors.translate_api_errors('Placement'):
            response = self._placement.get(
                '/resource_providers', params={'uuid': segment_id}
            )
            if not response.json()['resource_providers']:
                return None
            path = f'/resource_providers/{segment_id}/aggregates'
            aggregates = self._placement.get(path).json()['aggregates']
            if not aggregates:
                return None
            response = self._placement.get(
                '/resource_providers',
                params={'member_of': f'in:{",".join(aggregates)}'},
            )
        providers = response.json()['resource_providers']
        return frozenset(provider['name'] for provider in providers)
