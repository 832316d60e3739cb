"""Wait for the requests that Nova scheduled before a domain became exclusive.

Such a request has passed the filter, but Nova may not have recorded its host
yet, and a failed build can still move to an alternate host unfiltered. Once it
has finished, the filter sees the server and rejects its domain for the member.
"""

import datetime
import functools
from collections.abc import Iterator

import tenacity
from heat.common.context import RequestContext
from novaclient import exceptions as nova_exceptions
from oslo_utils import timeutils

from heat_sched_plugins.clients import api_errors, sessions
from heat_sched_plugins.clients.base import NOVA_CELL_DOWN_MICROVERSION
from heat_sched_plugins.conductor import traversals
from heat_sched_plugins.db import assignment_store, domain_store, move_store
from heat_sched_plugins.db.models import Assignment, AssignmentState

#: Server list filters, in the order in which an unshelve matches them, each
#: with the server attribute that has the timestamp of the request.
_SERVER_QUERIES = (
    ({'vm_state': 'building'}, 'created'),
    ({'task_state': 'unshelving'}, 'updated'),
    ({'vm_state': 'shelved_offloaded', 'task_state': 'spawning'}, 'updated'),
)


def wait_for_earlier_requests(
    context: RequestContext, assignment: Assignment
) -> None:
    """Block if ``assignment`` is the first server in an exclusive domain.

    :raises SchedulingFailed: if the stack fails during the wait.
    """
    if not _is_first_in_exclusive_domain(assignment):
        return
    requests = _InFlightRequests()

    def is_finished() -> bool:
        traversals.require_running_traversal(context, assignment)
        return not requests.poll_server_ids()

    tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        wait=tenacity.wait_exponential(0.2, max=5),
    )(is_finished)


def _is_first_in_exclusive_domain(assignment: Assignment) -> bool:
    domains = {
        (row.level, row.domain)
        for row in domain_store.list_by_stack(assignment.root_stack_id)
    } & assignment.domains.items()
    if not domains:
        return False
    for peer in assignment_store.list_placed_servers(assignment.root_stack_id):
        domains -= peer.domains.items()
    return bool(domains)


class _InFlightRequests:
    """The boots and moves that were in flight at the first poll."""

    def __init__(self) -> None:
        self._nova = sessions.get_nova_client()
        self._server_ids: set[str] | None = None
        self._get_server = functools.cache(self._nova.servers.get)

    def poll_server_ids(self) -> set[str]:
        """Return the IDs of the servers whose requests are still running."""
        cutoff = timeutils.utcnow(with_timezone=True) - move_store.REQUEST_TTL
        with api_errors.translate_api_errors('Nova'):
            running_ids = {
                *self._iter_booting_servers(cutoff),
                *self._iter_moving_servers(cutoff),
            }
        self._server_ids = set(filter(self._is_tracked, running_ids))
        return self._server_ids

    def _is_tracked(self, server_id: str) -> bool:
        return self._server_ids is None or server_id in self._server_ids

    def _iter_booting_servers(
        self, cutoff: datetime.datetime
    ) -> Iterator[str]:
        timestamp_names = {
            server.id: timestamp_name
            for query, timestamp_name in _SERVER_QUERIES
            for server in self._nova.servers.list(
                detailed=False,
                search_opts={'all_tenants': True, **query},
                limit=-1,
            )
            if self._is_tracked(server.id)
        }
        # Plans account for the members that are being created.
        for member in assignment_store.list_by_state(AssignmentState.ACQUIRED):
            timestamp_names.pop(member.physical_id, None)
        for server_id, timestamp_name in timestamp_names.items():
            try:
                timestamp = getattr(
                    self._get_server(server_id), timestamp_name
                )
            except nova_exceptions.NotFound:
                continue
            if timeutils.parse_isotime(timestamp) > cutoff:
                yield server_id

    def _iter_moving_servers(self, cutoff: datetime.datetime) -> Iterator[str]:
        # Before microversion 2.59, any down cell makes the list request fail.
        nova = sessions.get_nova_client(NOVA_CELL_DOWN_MICROVERSION)
        for status in move_store.SCHEDULING_STATUSES:
            for migration in nova.migrations.list(status=status):
                if (
                    not migration.dest_compute
                    and timeutils.parse_isotime(migration.created_at) > cutoff
                ):
                    yield migration.instance_uuid
