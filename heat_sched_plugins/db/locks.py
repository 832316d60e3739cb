"""FIFO locks that are shared between processes and machines.

A lock request expires unless its process extends the TTL, so the locks of a
dead engine are freed.
"""

import contextlib
import datetime
import threading
from collections.abc import Callable, Iterator

import sqlalchemy as sa
import tenacity
from oslo_db import exception as db_exception
from oslo_utils import timeutils
from sqlalchemy import orm

from heat_sched_plugins import exception
from heat_sched_plugins.db.engine import (
    Condition,
    begin_transaction,
    retry_on_deadlock,
)
from heat_sched_plugins.db.models import LockRequest

LOCK_TTL = datetime.timedelta(seconds=30)
LOCK_WAIT_TIMEOUT = datetime.timedelta(minutes=10)

_HEARTBEATS_PER_TTL = 6


class FifoLock:
    """One request for a named lock. ``request_lock`` creates it."""

    def __init__(self, request: LockRequest) -> None:
        self._request_id = request.id
        self._name = request.lock_name
        self._project_id = request.project_id
        self._update = sa.update(LockRequest).where(
            LockRequest.id == request.id
        )

    def acquire(self, stop_waiting: Callable[[], bool] | None = None) -> None:
        """Block until all earlier requests have ended, and take the lock.

        :param stop_waiting: if it returns True, return without the lock.
        :raises ServiceUnavailable: after LOCK_WAIT_TIMEOUT.
        """
        self._wait_until(
            lambda: (stop_waiting and stop_waiting()) or self._try_acquire()
        )

    def wait_for_position(self, max_position: int) -> None:
        """Block until at most ``max_position`` - 1 earlier requests remain.

        Only the requests of the same project count.

        :raises ServiceUnavailable: after LOCK_WAIT_TIMEOUT.
        """
        self._wait_until(
            lambda: (
                count_requests(
                    self._name,
                    self._project_id,
                    LockRequest.id < self._request_id,
                )
                < max_position
            )
        )

    def extend_ttl(self, session: orm.Session) -> None:
        """Extend the TTL of the request in the transaction of ``session``.

        :raises ServiceUnavailable: if the request has expired and has been
            deleted. This rolls back the transaction.
        """
        expires_at = timeutils.utcnow() + LOCK_TTL
        statement = self._update.values(expires_at=expires_at)
        if not session.connection().execute(statement).rowcount:
            raise exception.ServiceUnavailable(
                f'Lock {self._name} expired, because the heat-sched database '
                f'responded too slowly. Try again later.'
            )

    def _wait_until(self, predicate: Callable[[], bool]) -> None:
        try:
            tenacity.Retrying(
                retry=tenacity.retry_if_not_result(bool),
                wait=tenacity.wait_exponential(0.02, max=0.5, exp_base=1.4),
                stop=tenacity.stop_after_delay(LOCK_WAIT_TIMEOUT),
            )(predicate)
        except tenacity.RetryError:
            raise exception.ServiceUnavailable(
                f'Timed out waiting for lock {self._name}: too many stacks '
                f'are being placed. Try again later.'
            ) from None

    @retry_on_deadlock
    def _try_acquire(self) -> bool:
        now = timeutils.utcnow()
        earlier_requests = sa.select(LockRequest.id).where(
            LockRequest.lock_name == self._name,
            LockRequest.id < self._request_id,
            LockRequest.expires_at > now,
        )
        with begin_transaction() as session:
            if session.scalar(earlier_requests.limit(1)):
                return False
        # A higher ID can become visible first, so the unique key on held_name
        # provides the mutual exclusion.
        with contextlib.suppress(db_exception.DBDuplicateEntry):
            with begin_transaction() as session:
                self.extend_ttl(session)
                session.execute(
                    sa.delete(LockRequest).where(LockRequest.expires_at <= now)
                )
                session.execute(self._update.values(held_name=self._name))
            return True
        return False


@contextlib.contextmanager
def request_lock(
    name: str, project_id: str | None = None
) -> Iterator[FifoLock]:
    """Enqueue a request for a lock, and delete the request on exit.

    The lock is not held until the caller calls ``FifoLock.acquire``.

    :param project_id: the project for which ``count_requests`` counts it.
    """
    request = _insert_request(name, project_id)
    lock, stop_event = FifoLock(request), threading.Event()
    threading.Thread(
        target=_run_heartbeat, args=(lock, stop_event), daemon=True
    ).start()
    try:
        yield lock
    finally:
        stop_event.set()
        # If the database is unreachable, the request expires instead.
        with contextlib.suppress(exception.ServiceUnavailable):
            _delete_request(request)


@contextlib.contextmanager
def lock_stack(
    root_stack_id: str, stop_waiting: Callable[[], bool] | None = None
) -> Iterator[FifoLock]:
    """Acquire the planning lock of a root stack.

    :param stop_waiting: if it returns True, yield without the lock.
    :raises ServiceUnavailable: after LOCK_WAIT_TIMEOUT.
    """
    with request_lock(f'stack:{root_stack_id}') as lock:
        lock.acquire(stop_waiting)
        yield lock


def count_requests(
    name: str, project_id: str | None, *conditions: Condition
) -> int:
    """Return the number of a project's unexpired requests for a lock."""
    query = sa.select(sa.func.count()).where(
        LockRequest.lock_name == name,
        LockRequest.project_id == project_id,
        LockRequest.expires_at > timeutils.utcnow(),
        *conditions,
    )
    with begin_transaction() as session:
        return session.scalar(query) or 0


@retry_on_deadlock
def delete_expired_requests() -> int:
    """Delete the expired requests for all locks, and return their number."""
    statement = sa.delete(LockRequest).where(
        LockRequest.expires_at <= timeutils.utcnow()
    )
    with begin_transaction() as session:
        return session.connection().execute(statement).rowcount


@retry_on_deadlock
def _insert_request(name: str, project_id: str | None) -> LockRequest:
    request = LockRequest(
        lock_name=name,
        project_id=project_id,
        expires_at=timeutils.utcnow() + LOCK_TTL,
    )
    with begin_transaction() as session:
        session.add(request)
    return request


@retry_on_deadlock
def _delete_request(request: LockRequest) -> None:
    with begin_transaction() as session:
        session.execute(
            sa.delete(LockRequest).where(LockRequest.id == request.id)
        )


def _run_heartbeat(lock: FifoLock, stop_event: threading.Event) -> None:
    while not stop_event.wait(LOCK_TTL.total_seconds() / _HEARTBEATS_PER_TTL):
        with (
            contextlib.suppress(
                exception.ServiceUnavailable, db_exception.DBDeadlock
            ),
            begin_transaction() as session,
        ):
            lock.extend_ttl(session)
