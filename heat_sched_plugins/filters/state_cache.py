"""Read the filter's state with a timeout, and cache it for outages."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Protocol, TypeVar

from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.db import move_store
from heat_sched_plugins.db.move_store import ExclusiveDomainInfo, FilterState

LOG = log.getLogger(__name__)

#: Seconds between two refresh cycles of the background thread.
REFRESH_INTERVAL = 5.0
#: Seconds that the request of a member waits for the database.
MEMBER_READ_TIMEOUT = 10.0
#: Seconds that any other request waits before it uses the cached state.
NON_MEMBER_READ_TIMEOUT = 1.0

_MAX_READER_THREADS = 64

_Result = TypeVar('_Result')


class DomainReplica(Protocol):
    """A copy of the exclusive domains outside the heat-sched database."""

    def load_domains(self) -> Sequence[ExclusiveDomainInfo]:
        """Return the stored domains."""

    def store_domains(self, domains: Sequence[ExclusiveDomainInfo]) -> None:
        """Replace the stored domains."""


class FilterStateCache:
    """Caches the exclusive domains and the members for database outages.

    :param after_refresh: runs after each successful background refresh.
    :param replica: has the exclusive domains for a process that starts while
        the database is unreachable.
    """

    def __init__(
        self, after_refresh: Callable[[], None], replica: DomainReplica
    ) -> None:
        self._after_refresh = after_refresh
        self._replica = replica
        self._cached_state: FilterState | None = None
        self._has_new_domains = threading.Event()
        self._member_uuids: frozenset[str] = frozenset()
        self._has_member_list = False
        self._is_database_down = False
        # A blocked database driver cannot be interrupted, so each read runs in
        # a thread that the request can abandon.
        self._readers = futures.ThreadPoolExecutor(
            _MAX_READER_THREADS, 'heat-sched-db'
        )
        self._start_lock = threading.Lock()

    @property
    def is_membership_unknown(self) -> bool:
        """Whether the database has been down since the process started."""
        return self._is_database_down and not self._has_member_list

    def may_be_member(self, server_uuid: str) -> bool:
        """Return False only if the cached members lack the server."""
        return not self._has_member_list or server_uuid in self._member_uuids

    def start_refresh_thread(self) -> None:
        """Start the background thread, unless it is running.

        The constructor cannot: Nova creates its filters before it forks.
        """
        if self._start_lock.acquire(blocking=False):
            threading.Thread(
                target=self._run_refresh_loop, daemon=True
            ).start()

    def get_state(
        self, moving_server_uuid: str | None, has_ticket: bool
    ) -> FilterState:
        """Return the current state, or the cached one for a non-member.

        :param moving_server_uuid: None for a first boot.
        :raises ServiceUnavailable: if the database is unreachable and the
            server has a ticket or is known to be a member.
        """
        if has_ticket or moving_server_uuid in self._member_uuids:
            return self._read_state(moving_server_uuid, MEMBER_READ_TIMEOUT)
        if not self._is_database_down:
            try:
                return self._read_state(
                    moving_server_uuid, NON_MEMBER_READ_TIMEOUT
                )
            except exception.HeatSchedError:
                pass
        if self._cached_state is None:
            self._cached_state = FilterState(self._replica.load_domains())
        return self._cached_state

    def read_if_available(self, read: Callable[[], _Result]) -> _Result | None:
        """Run a read for a non-member; return None if the database is down."""
        if not self._is_database_down:
            with contextlib.suppress(exception.HeatSchedError):
                return self._read_with_timeout(read, NON_MEMBER_READ_TIMEOUT)
        return None

    def refresh_state(self) -> None:
        """Reload the members and the domains, and update the replica."""
        self._member_uuids = self._read_with_timeout(
            move_store.list_member_server_uuids, MEMBER_READ_TIMEOUT
        )
        self._has_member_list = True
        state = self._read_state(None, MEMBER_READ_TIMEOUT)
        self._replica.store_domains(state.exclusive_domains)

    def _read_state(
        self, server_uuid: str | None, timeout: float
    ) -> FilterState:
        state = self._read_with_timeout(
            lambda: move_store.get_filter_state(server_uuid), timeout
        )
        domains, cached = state.exclusive_domains, self._cached_state
        if cached and len(domains) > len(cached.exclusive_domains):
            self._has_new_domains.set()
        self._cached_state = FilterState(domains)
        if (
            server_uuid
            and state.root_stack_id
            and server_uuid not in self._member_uuids
        ):
            self._member_uuids |= {server_uuid}
        return state

    def _read_with_timeout(
        self, read: Callable[[], _Result], timeout: float
    ) -> _Result:
        future = self._readers.submit(read)
        try:
            result = future.result(timeout)
        except (exception.HeatSchedError, TimeoutError) as error:
            future.cancel()
            cause = str(error) or (
                f'The heat-sched database did not respond within {timeout:g} '
                f'seconds.'
            )
            if not self._is_database_down:
                LOG.error('%s Only members of groups are affected.', cause)
            self._is_database_down = True
            raise exception.ServiceUnavailable(cause) from error
        if self._is_database_down:
            LOG.info('The heat-sched database is reachable again.')
        self._is_database_down = False
        return result

    def _run_refresh_loop(self) -> None:
        # Not a periodic task: a new exclusive domain ends the wait early, so
        # that it is replicated at once. At exit, the readers accept no work.
        while threading.main_thread().is_alive():
            try:
                self.refresh_state()
                self._after_refresh()
            except exception.HeatSchedError as error:
                LOG.debug('Skipped a refresh of the filter state: %s', error)
            except Exception:
                LOG.exception('Failed to refresh the filter state.')
            self._has_new_domains.wait(REFRESH_INTERVAL)
            self._has_new_domains.clear()
