"""Restrict servers to the hosts that the segments of their networks reach."""

import dataclasses
import functools
import ipaddress
from collections.abc import Iterator, Mapping
from typing import Any

from heat.common.context import RequestContext

from heat_sched_plugins.clients import sessions
from heat_sched_plugins.clients.network_segments import SegmentReader
from heat_sched_plugins.db import published_documents
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.stacks import template_values
from heat_sched_plugins.stacks.nodes import BaseStackTree
from heat_sched_plugins.stacks.request_builder import RequestBuilder

#: An entry of a server's ``networks``.
_Interface = Mapping[str, Any]


def restrict_members(
    context: RequestContext, request_builder: RequestBuilder
) -> None:
    """Set ``only_hosts`` of the servers that are on routed networks.

    It has no effect unless Nova's routed network prefilter is enabled.
    """
    members, tree = request_builder.members, request_builder.tree
    interfaces_by_path = {
        path: interfaces
        for path, member in members.items()
        if member.kind is Kind.SERVER
        and (interfaces := _list_mappings(tree.nodes[path]['networks']))
    }
    rules = interfaces_by_path and published_documents.get_scheduler_rules()
    if not (rules and rules.query_placement_for_routed_network_aggregates):
        return
    reader = SegmentReader(sessions.get_session(), sessions.get_settings())
    resolver = _SegmentResolver(context, tree, reader, interfaces_by_path)
    for path, interfaces in interfaces_by_path.items():
        if (hosts := resolver.get_reachable_hosts(interfaces)) is not None:
            members[path] = dataclasses.replace(
                members[path], only_hosts=hosts
            )


class _SegmentResolver:
    """Maps the entries of ``networks`` to segments and hosts.

    A name that cannot be resolved restricts nothing; Heat itself reports it.
    """

    def __init__(
        self,
        context: RequestContext,
        tree: BaseStackTree,
        reader: SegmentReader,
        interfaces_by_path: Mapping[str, list[_Interface]],
    ) -> None:
        self._neutron = context.clients.client_plugin('neutron')
        self._tree = tree
        self._reader = reader
        self._resolve_name = functools.cache(self._fetch_id)
        self._ports = reader.get_ports(
            {
                port_id
                for interfaces in interfaces_by_path.values()
                for interface in interfaces
                if (port_id := self._get_id('port', interface.get('port')))
            }
        )

    def get_reachable_hosts(
        self, interfaces: list[_Interface]
    ) -> frozenset[str] | None:
        """Return the hosts that reach all the interfaces; None if any does."""
        return self._reader.intersect_segments(
            frozenset(map(self._get_segment_ids, interfaces))
        )

    def _get_segment_ids(self, interface: _Interface) -> frozenset[str]:
        return frozenset(filter(None, self._iter_segment_ids(interface)))

    def _iter_segment_ids(self, interface: _Interface) -> Iterator[str | None]:
        reference = interface.get('port')
        if port := self._ports.get(self._get_id('port', reference) or ''):
            yield from self._iter_subnet_segments(
                port.network_id, port.subnet_id
            )
            return
        if node := reference and self._tree.find_by_reference(reference):
            fixed_ip = next(iter(_list_mappings(node['fixed_ips'])), {})
            interface = {
                'network': node['network'] or node['network_id'],
                'subnet': fixed_ip.get('subnet') or fixed_ip.get('subnet_id'),
                'fixed_ip': fixed_ip.get('ip_address'),
            }
        yield from self._iter_subnet_segments(
            self._get_id(
                'network', interface.get('network') or interface.get('uuid')
            ),
            self._get_id('subnet', interface.get('subnet')),
            interface.get('fixed_ip'),
        )

    def _iter_subnet_segments(
        self,
        network_id: str | None,
        subnet_id: str | None,
        address: object = None,
    ) -> Iterator[str | None]:
        if subnet_id:
            yield self._reader.get_segment_id(subnet_id)
        elif network_id:
            subnets = self._reader.list_subnets(network_id)
            matching = [
                s for s in subnets if _contains_address(s.cidr, address)
            ]
            yield from (subnet.segment_id for subnet in matching or subnets)

    def _get_id(self, resource_type: str, reference: object) -> str | None:
        """Return None for a resource that does not exist yet."""
        if not reference or template_values.is_unknown(reference):
            return None
        node = self._tree.find_by_reference(reference)
        if node and not node.definition.external_id():
            return node.physical_id if reference == node.physical_id else None
        return self._resolve_name(resource_type, str(reference))

    def _fetch_id(self, resource_type: str, name: str) -> str | None:
        """Resolve a name as the stack's owner, who may not see every one."""
        try:
            return str(
                self._neutron.find_resourceid_by_name_or_id(
                    resource_type, name
                )
            )
        except Exception as error:
            if self._neutron.is_client_exception(error):
                return None
            raise


def _list_mappings(value: object) -> list[_Interface]:
    entries = value if isinstance(value, list) else []
    return [entry for entry in entries if isinstance(entry, Mapping)]


def _contains_address(cidr: str, address: object) -> bool:
    try:
        return ipaddress.ip_address(str(address)) in ipaddress.ip_network(cidr)
    except ValueError:
        return False
