"""Keep a replaced server's ports attached until its replacement has a host.

Heat detaches them before it creates the replacement, and attaches them again
only in a rollback. In a tree with groups the replacement detaches them after
it is planned, and reattaches them to the old server if its create fails.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tenacity
from heat.common import exception
from heat.engine import resource
from oslo_log import log

from heat_sched_plugins.conductor import api
from heat_sched_plugins.stacks import heat_engine
from heat_sched_plugins.stacks.heat_db import DETACHED_PORTS_KEY
from heat_sched_plugins.stacks.resource_locator import ResourceLocator

LOG = log.getLogger(__name__)

#: Nova's errors for a project or a subnet with no free port or address.
_PORT_SHORTAGE = re.compile('number of ports|allocate the network')


class PortShortage(exception.ResourceInError):
    """Makes Heat retry a create that did not fail because of its host."""


class DetachedPort(NamedTuple):
    """A port that a replacement has detached. Stored as a JSON list."""

    port_id: str
    network_id: str
    ip_address: str | None


class PortHandoverMixin(resource.Resource):
    """Transfers the ports of an OS::Nova::Server to its replacement.

    It must follow ``GroupMemberMixin``, which plans the create, among the
    bases.
    """

    resource_id: str | None

    def prepare_for_replace(self) -> None:
        if (
            api.has_groups(self.context, ResourceLocator(self))
            and self._is_server_running()
        ):
            self._store_detached_ports(self.list_detached_ports())
        else:
            self.data_delete(DETACHED_PORTS_KEY)
            super().prepare_for_replace()

    def restore_prev_rsrc(self, convergence: bool = False) -> None:
        # The update that follows restores the ports that were detached.
        if DETACHED_PORTS_KEY not in self.data():
            super().restore_prev_rsrc(convergence)

    def update(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        # Heat updates this server, so it has abandoned the replacement.
        if self.list_detached_ports():
            with self.lock(self._calling_engine_id):
                yield from self.restore_ports()
        yield from super().update(*args, **kwargs)

    def create(self) -> Iterator[Any]:
        try:
            yield from super().create()
        except exception.ResourceFailure:
            try:
                yield from self._restore_predecessor_ports()
            except Exception:
                # The predecessor's next update retries.
                LOG.exception('The ports of %s were not restored.', self)
            raise

    def handle_create(self) -> Any:
        networks = self.properties['networks'] or ()
        addresses = {network['fixed_ip'] for network in networks}
        for predecessor in self._iter_predecessors():
            predecessor.detach_ports_for_replacement(addresses)
        try:
            return super().handle_create()
        except Exception as error:
            self._retry_port_shortage(error)
            raise

    def check_create_complete(self, server_id: str) -> bool:
        try:
            return bool(super().check_create_complete(server_id))
        except exception.ResourceInError as error:
            self._retry_port_shortage(error)
            raise

    def detach_ports_for_replacement(self, addresses: set[str] | None) -> bool:
        """Detach ports for a replacement; return whether there were any.

        Nova deletes a port that it created when the port is detached, so such
        a port is detached only if the replacement needs its address.

        :param addresses: the replacement's fixed IPs; None detaches all ports.
        """
        if not self._is_server_running():
            return False
        old_properties = self.frozen_definition().properties(
            self.properties_schema, self.context
        )
        self.translate_properties(old_properties, ignore_resolve_error=True)
        preserved_ids = {
            network['port'] for network in old_properties['networks'] or ()
        }
        preserved_ids.update(port['id'] for port in self._data_get_ports())
        known_ids = {port['id'] for port in self.get_all_ports(self)}
        nova, has_detached = self.client_plugin(), False
        for interface in nova.get_server(self.resource_id).interface_list():
            port_id = interface.port_id
            fixed_ips = [ip['ip_address'] for ip in interface.fixed_ips]
            if port_id in known_ids and (
                addresses is None
                or port_id in preserved_ids
                or addresses.intersection(fixed_ips)
            ):
                port = DetachedPort(
                    port_id, interface.net_id, next(iter(fixed_ips), None)
                )
                self._store_detached_ports([*self.list_detached_ports(), port])
                self._detach_port(self.resource_id, port_id)
                has_detached = True
        return has_detached

    def restore_ports(self) -> Iterator[None]:
        """Reattach the ports that were detached for a replacement.

        A port that now belongs to any device but a replacement of this server
        is skipped, with a stack event.
        """
        neutron = self.client_plugin('neutron')
        for detached in self.list_detached_ports():
            if not self._is_server_running():
                break
            port = None
            with neutron.ignore_not_found:
                port = neutron.client().show_port(detached.port_id)['port']
            if not port:
                self._recreate_port(detached)
            elif port['device_id'] != self.resource_id:
                yield from self._reattach_port(port['id'], port['device_id'])
            self._store_detached_ports(self.list_detached_ports()[1:])

    def _recreate_port(self, detached: DetachedPort) -> None:
        """Replace a port that Nova deleted, with the same address."""
        groups = self._stored_properties_data.get('security_groups') or []
        group_ids = self.client_plugin('neutron').get_secgroup_uuids(groups)
        self.client_plugin().interface_attach(
            self.resource_id,
            net_id=detached.network_id,
            fip=detached.ip_address,
            security_groups=group_ids,
        )
        self.store_external_ports()

    def _reattach_port(self, port_id: str, device_id: str) -> Iterator[None]:
        if device_id:
            if not self._is_replacement_server(device_id):
                heat_engine.add_event(
                    self,
                    f'Port {port_id} was not reattached: it now belongs to '
                    f'{device_id}, which is not a replacement of this server.',
                )
                return
            yield from self._detach_from_replacement(device_id, port_id)
        # Nova responds after the port is attached.
        self.client_plugin().interface_attach(self.resource_id, port_id)

    def _is_replacement_server(self, server_id: str) -> bool:
        rows = heat_engine.list_later_versions(self)
        if any(row.physical_resource_id == server_id for row in rows):
            return True
        # An engine may have stopped before it stored the new server's ID.
        return any(
            api.get_orphaned_physical_id(row.uuid) == server_id
            for row in rows
            if not row.physical_resource_id
        )

    def _restore_predecessor_ports(self) -> Iterator[None]:
        for predecessor in self._iter_predecessors():
            if predecessor.list_detached_ports():
                yield from predecessor.restore_ports()
                return

    def _detach_from_replacement(
        self, server_id: str, port_id: str
    ) -> Iterator[None]:
        nova = self.client_plugin()
        # Nova cannot detach a port from a server that is being built.
        while (
            server := nova.fetch_server(server_id)
        ) and server.status == 'BUILD':
            yield
        if server and server.status != 'ERROR':
            self._detach_port(server_id, port_id)
        else:
            unbound = {'port': {'device_id': '', 'device_owner': ''}}
            self.client('neutron').update_port(port_id, unbound)

    def _detach_port(self, server_id: str | None, port_id: str) -> None:
        nova = self.client_plugin()
        nova.interface_detach(server_id, port_id)
        try:
            nova.check_interface_detach(server_id, port_id)
        except tenacity.RetryError:
            raise exception.InterfaceDetachFailed(
                port=port_id, server=server_id
            ) from None

    def _retry_port_shortage(self, error: Exception) -> None:
        """On a port shortage, free the predecessors' ports and retry."""
        if not _PORT_SHORTAGE.search(str(error)):
            return
        predecessors = self._iter_predecessors()
        if sum(
            server.detach_ports_for_replacement(None)
            for server in predecessors
        ):
            raise PortShortage(
                resource_status='ERROR', status_reason=str(error)
            ) from None

    def _is_server_running(self) -> bool:
        nova = self.client_plugin()
        if self.resource_id:
            with nova.ignore_not_found:
                status = nova.client().servers.get(self.resource_id).status
                return bool(status != 'ERROR')
        return False

    def _iter_predecessors(self) -> Iterator['PortHandoverMixin']:
        if self.replaces:
            yield from heat_engine.iter_earlier_versions(
                self, DETACHED_PORTS_KEY
            )

    def list_detached_ports(self) -> list[DetachedPort]:
        """Return the ports that were detached and are not restored yet."""
        entries = json.loads(self.data().get(DETACHED_PORTS_KEY, '[]'))
        return [DetachedPort(*entry) for entry in entries]

    def _store_detached_ports(self, ports: Sequence[DetachedPort]) -> None:
        self.data_set(DETACHED_PORTS_KEY, json.dumps(ports))
