"""OS::Nova::Server, extended to be placed by a plan."""

import functools
import types
from collections.abc import Sequence
from typing import Any

from heat.common import exception
from heat.engine.clients.progress import ServerUpdateProgress
from heat.engine.properties import Properties
from heat.engine.resources.openstack.nova import server

from heat_sched_plugins.conductor import drivers
from heat_sched_plugins.leases.deferral import DeferrableMixin
from heat_sched_plugins.leases.unshelve_mixin import UnshelveMixin
from heat_sched_plugins.resources import group_member
from heat_sched_plugins.resources.boot_volumes import BootVolumesMixin
from heat_sched_plugins.resources.capacity_wait import CapacityWaitMixin
from heat_sched_plugins.resources.location_metadata import (
    LocationMetadataMixin,
)
from heat_sched_plugins.resources.port_handover import PortHandoverMixin
from heat_sched_plugins.stacks import resource_category
from heat_sched_plugins.stacks.heat_db import TRACKED_KEY


class Server(
    DeferrableMixin,
    CapacityWaitMixin,
    UnshelveMixin,
    BootVolumesMixin,
    LocationMetadataMixin,
    group_member.GroupMemberMixin,
    PortHandoverMixin,
    server.Server,
):
    __doc__ = server.Server.__doc__

    placement_category = resource_category.ResourceCategory.SERVER
    properties_schema = (
        server.Server.properties_schema | group_member.PROPERTIES_SCHEMA
    )

    #: Whether ``handle_create`` is running.
    _is_booting = False
    #: Whether an update changes only the group in the scheduler hints.
    _is_regrouping = False

    def handle_create(self) -> Any:
        self._is_booting = True
        try:
            return super().handle_create()
        finally:
            self._is_booting = False

    def client(
        self, name: str | None = None, version: str | None = None
    ) -> Any:
        # Heat has no hook for a destination host, so the one Nova call of its
        # handle_create, servers.create, is redirected to the driver.
        if self._is_booting and self.assignment and name is None:
            create = functools.partial(
                self.create_with_location,
                drivers.get_driver(self.context).create_server,
                self.assignment,
            )
            return types.SimpleNamespace(
                servers=types.SimpleNamespace(create=create)
            )
        return super().client(name, version)

    def update_template_diff_properties(
        self, after: Properties, before: Properties
    ) -> Any:
        self._is_regrouping = self._changes_only_group(
            before[self.SCHEDULER_HINTS], after[self.SCHEDULER_HINTS]
        )
        return super().update_template_diff_properties(after, before)

    def calc_update_allowed(self, props: Properties) -> set[str]:
        allowed: set[str] = super().calc_update_allowed(props)
        if self._is_regrouping:
            return allowed | {self.SCHEDULER_HINTS}
        return allowed

    def check_update_complete(
        self, updaters: Sequence[ServerUpdateProgress]
    ) -> bool:
        # Heat would wait until its timeout for a resize that Nova has aborted.
        for step in updaters if TRACKED_KEY in self.data() else ():
            if step.handler == 'resize' and step.called and not step.complete:
                self._check_resize_is_running()
        return bool(super().check_update_complete(updaters))

    def _check_resize_is_running(self) -> None:
        nova_server = self.client_plugin().fetch_server(self.resource_id)
        if nova_server and nova_server.status in ('ACTIVE', 'SHUTOFF'):
            raise exception.Error(
                'Nova found no host that has capacity for the new flavor and '
                "satisfies the server's hard policies. The server is "
                'unchanged.'
            )

    def _changes_only_group(
        self,
        old_hints: dict[str, Any] | None,
        new_hints: dict[str, Any] | None,
    ) -> bool:
        """Return whether the hints differ only by an OS::Scheduler group.

        :raises exception.Error: if the server would join a Nova server group.
        """
        old_hints, new_hints = dict(old_hints or {}), dict(new_hints or {})
        old_group = old_hints.pop('group', None)
        new_group = new_hints.pop('group', None)
        if old_hints != new_hints or not any(
            map(resource_category.is_group_id, (old_group, new_group))
        ):
            return False
        if new_group and not resource_category.is_group_id(new_group):
            # In a rollback, the server is still in its original Nova group.
            nova_group = self.client().server_groups.get(new_group)
            if self.resource_id not in nova_group.members:
                raise exception.Error(
                    'Nova cannot add an existing server to a server group, '
                    'and a change of group never replaces one. To replace '
                    'it, mark it unhealthy and update again.'
                )
        return True
