"""Start one move in Nova, and poll it until it ends."""

import time
from collections.abc import Callable

from heat_sched_plugins import exception
from heat_sched_plugins.clients import admin_servers, nova_api, sessions
from heat_sched_plugins.clients.admin_servers import ServerInfo
from heat_sched_plugins.clients.nova_api import MigrationInfo
from heat_sched_plugins.operations.migration.problem import Method

_SUCCESS_STATUSES = ('completed', 'confirmed', 'done')
FINAL_STATUSES = (
    *_SUCCESS_STATUSES,
    'cancelled',
    'error',
    'failed',
    'reverted',
)
_POWER_ACTIONS = ('reboot', 'restore', 'start', 'stop', 'unrescue', 'unshelve')
#: Seconds to wait for Nova to free the source's allocation after a move.
_RELEASE_TIMEOUT = 10


def is_own_migration(migration: MigrationInfo) -> bool:
    """Return whether this process's user requested it, and not as a resize."""
    return (
        migration['migration_type'] != 'resize'
        and migration['user_id'] == sessions.get_session().get_user_id()
    )


class ServerMove:
    """One migration or evacuation. A cold migration is also confirmed.

    :param timeout: seconds that it may take.
    :param migration_uuid: the record of a move that has already started.
    """

    def __init__(
        self,
        server_id: str,
        timeout: float,
        report_progress: Callable[[str], None],
        migration_uuid: str | None = None,
    ) -> None:
        self._server_id = server_id
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._release_deadline: float | None = None
        self._report_progress = report_progress
        self._last_progress = ''
        self._migration_uuid = migration_uuid
        self._earlier_uuids: set[str] = set()
        self._needs_stop = False
        #: Why the move was rejected or has failed.
        self.error: str | None = None

    def send_request(
        self, server: ServerInfo, method: Method, host: str
    ) -> None:
        """Request the move. It is never forced, so Nova's filters check it.

        :param host: the destination's compute service host.
        """
        self._earlier_uuids = {
            item['uuid'] for item in nova_api.list_migrations(server.id)
        }
        if method is Method.LIVE:
            self.error = nova_api.start_live_migration(server.id, host)
        elif method is Method.COLD:
            self.error = nova_api.start_cold_migration(server.id, host)
        else:
            self._needs_stop = _was_stopped_before_error(server)
            self.error = nova_api.start_evacuation(
                server.id, host, stays_stopped=server.status == 'SHUTOFF'
            )

    def poll_status(self) -> bool:
        """Return whether the move has ended; if it has failed, set ``error``.

        :raises ServiceUnavailable: after the timeout.
        """
        try:
            if self.error or self._has_ended():
                return True
        except exception.ServiceUnavailable as error:
            self._set_progress(str(error))
        if time.monotonic() >= self._deadline:
            raise exception.ServiceUnavailable(
                f'Server {self._server_id} is still migrating after '
                f'{self._timeout:g} s. Run the command again to finish.'
            )
        return False

    def _has_ended(self) -> bool:
        if not (server := admin_servers.get_server(self._server_id)):
            self.error = 'The server was deleted.'
            return True
        migration = self._find_migration()
        # Nova's conductor creates the record some time after the request.
        default_status = 'requested' if server.task_state else 'error'
        status = migration['status'] if migration else default_status
        if migration and status in _SUCCESS_STATUSES:
            if not (server.is_stable or self._is_release_overdue()):
                return False
            if self._needs_stop:
                self._needs_stop = False
                self._set_progress(
                    nova_api.stop_server(server.id) or 'stopping'
                )
                return False
            if not (_is_released(migration) or self._is_release_overdue()):
                return False
        elif status in FINAL_STATUSES:
            if server.task_state:
                return False
            self.error = (
                nova_api.find_action_error(server.id)
                or f'The status of the migration is {status}.'
            )
            return True
        elif (
            migration
            and status == 'finished'
            and server.status == 'VERIFY_RESIZE'
            and is_own_migration(migration)
        ):
            status = nova_api.confirm_migration(server.id) or 'confirming'
        self._set_progress(_format_progress(server.id, status))
        return status in _SUCCESS_STATUSES

    def _find_migration(self) -> MigrationInfo | None:
        """Return the move's record: the oldest that followed the request."""
        for migration in reversed(nova_api.list_migrations(self._server_id)):
            uuid = migration['uuid']
            if uuid == self._migration_uuid or not (
                self._migration_uuid or uuid in self._earlier_uuids
            ):
                return migration
        return None

    def _is_release_overdue(self) -> bool:
        now = time.monotonic()
        if self._release_deadline is None:
            self._release_deadline = now + _RELEASE_TIMEOUT
        return now >= self._release_deadline

    def _set_progress(self, progress: str) -> None:
        if progress != self._last_progress:
            self._report_progress(progress)
            self._last_progress = progress


def _was_stopped_before_error(server: ServerInfo) -> bool:
    """A failed evacuation sets ERROR, and the next one starts the server."""
    if server.status != 'ERROR':
        return False
    actions = nova_api.list_action_names(server.id)
    return next((a for a in actions if a in _POWER_ACTIONS), None) == 'stop'


def _is_released(migration: MigrationInfo) -> bool:
    """Return whether the source's capacity is free for the next move."""
    path = f'/allocations/{migration["uuid"]}'
    return not sessions.get_placement_client().get_json(path)['allocations']


def _format_progress(server_id: str, status: str) -> str:
    if status == 'running':
        for progress in nova_api.list_migration_progress(server_id):
            if total_bytes := progress['memory_total_bytes']:
                remaining_bytes = progress['memory_remaining_bytes'] or 0
                copied_fraction = 1 - remaining_bytes / total_bytes
                return f'{status}, {copied_fraction:.0%} of memory copied'
    return status
