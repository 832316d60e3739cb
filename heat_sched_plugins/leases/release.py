"""Shelve or delete the servers of a lease, one step in each manager run."""

import datetime
from collections.abc import Iterator

from oslo_utils import timeutils

from heat_sched_plugins.clients import api_errors, locator, sessions
from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.conductor import placeholders
from heat_sched_plugins.db import assignment_store, leases, queue_entries
from heat_sched_plugins.db.models import Assignment, LeaseRecord
from heat_sched_plugins.leases import server_actions, transitions
from heat_sched_plugins.leases.server_status import (
    SHELVED,
    SHELVED_OFFLOADED,
    get_task_state,
)
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.stacks import heat_db, heat_service
from heat_sched_plugins.stacks.heat_rows import ResourceRow

#: How long to retry a server that Nova does not release.
_RELEASE_TIMEOUT = datetime.timedelta(hours=1)
#: The same once its snapshot has started, which takes hours for a large disk.
_SNAPSHOT_TIMEOUT = datetime.timedelta(days=1)

#: By server status, the next action if it is not ``shelve``.
_NEXT_ACTIONS = {
    'RESCUE': 'unrescue',
    'VERIFY_RESIZE': 'confirm_resize',
    SHELVED: 'shelve_offload',
}


def advance_release(lease: LeaseRecord) -> Iterator[str]:
    """Take the next step for each server, and end the release if all are done.

    It yields a description when the lease becomes RELEASED.
    """
    with transitions.lock_lease(lease) as is_current:
        if is_current and (message := _ReleaseStep(lease).advance_servers()):
            yield from transitions.finish_release(lease, message)
            queue_entries.redispatch_entry(lease.root_stack_id)


def may_delete(server: NovaServer) -> bool:
    """Return whether deleting would override no lock and delete no volume."""
    volumes = getattr(server, 'os-extended-volumes:volumes_attached')
    return not server.locked and not any(
        volume['delete_on_termination'] for volume in volumes
    )


def get_release_timeout(server: NovaServer | None) -> datetime.timedelta:
    """Return how long after a release's start ``server`` is still retried."""
    has_snapshot_started = server and (
        server.status == SHELVED
        or get_task_state(server).startswith('shelving_')
    )
    return _SNAPSHOT_TIMEOUT if has_snapshot_started else _RELEASE_TIMEOUT


class _ReleaseStep:
    def __init__(self, lease: LeaseRecord) -> None:
        self._lease = lease
        self._spec = leases.get_lease_spec(lease)
        self._resource_rows: dict[str | None, ResourceRow] = {
            row.uuid: row
            for row in heat_service.list_resource_rows(lease.root_stack_id)
        }
        now = timeutils.utcnow()
        self._elapsed = now - (lease.release_at or now)

    def advance_servers(self) -> str | None:
        """Return the final message, or None while a server is in progress."""
        assignments = self._list_assignments()
        server_ids = {str(item.physical_id) for item in assignments}
        search_options = {
            'all_tenants': True,
            'tenant_id': self._lease.project_id,
        }
        with api_errors.translate_api_errors('Nova'):
            servers = {
                server.id: server
                for server in locator.fetch_servers(
                    sessions.get_nova_client().servers,
                    server_ids,
                    search_options,
                )
            }
            in_progress = [
                self._advance_server(item, servers.get(item.physical_id))
                for item in assignments
            ]
        if any(in_progress):
            return None
        message = 'The servers are released. A stack update restores them.'
        if remaining := self._list_assignments():
            paths = format_names(sorted(item.path for item in remaining))
            message += f' Nova did not release {paths}.'
        return message

    def _list_assignments(self) -> list[Assignment]:
        releasable = leases.filter_releasable_assignments(
            self._lease,
            assignment_store.list_by_stack(self._lease.root_stack_id),
        )
        return [
            assignment
            for assignment in releasable
            if assignment.resource_uuid in self._resource_rows
        ]

    def _advance_server(
        self, assignment: Assignment, server: NovaServer | None
    ) -> bool:
        """Take one server's next step, and return whether more follow."""
        has_timed_out = self._elapsed > get_release_timeout(server)
        if server and get_task_state(server):
            return not has_timed_out
        if not server or server.status == SHELVED_OFFLOADED:
            # Nova deletes the allocation last, and Placement still has it if
            # the server is missing only because its cell is down.
            response = sessions.get_placement_client().get_json(
                f'/allocations/{assignment.physical_id}'
            )
            if response['allocations'] or not self._mark_resource_released(
                assignment, server
            ):
                return not has_timed_out
            placeholders.discard_assignments([assignment])
            return False
        if server.status == 'ERROR' or has_timed_out:
            leases.delete_shelved_server(server.id)
            return False
        if assignment.path in self._spec.deletable and may_delete(server):
            action = 'force_delete'
        else:
            self._record_shelved(assignment, server)
            action = _NEXT_ACTIONS.get(server.status, 'shelve')
        server_actions.request_server_action(
            self._lease.root_stack_id, action, server
        )
        return True

    def _mark_resource_released(
        self, assignment: Assignment, server: NovaServer | None
    ) -> bool:
        """Make the next update unshelve the server, or recreate a deleted one.

        :returns: False if an engine has locked or changed the resource.
        """
        if server:
            self._record_shelved(assignment, server)
            return True
        reason = f'{heat_db.DELETED_BY_LEASE_PREFIX}{self._lease.path} ended.'
        row = self._resource_rows[assignment.resource_uuid]
        return row.action == 'DELETE' or heat_service.set_resource_state(
            row, 'CHECK', 'FAILED', reason
        )

    def _record_shelved(
        self, assignment: Assignment, server: NovaServer
    ) -> None:
        heat_db.set_resource_data(
            heat_service.get_admin_context(),
            self._resource_rows[assignment.resource_uuid].id,
            heat_db.SHELVED_TRAVERSAL_KEY,
            str(self._lease.release_traversal_id),
        )
        host = getattr(server, 'OS-EXT-SRV-ATTR:hypervisor_hostname')
        assignment_store.record_shelved(assignment, host)
