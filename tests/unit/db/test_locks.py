"""The order, the expiry and the counting of FIFO lock requests."""

import contextlib
import threading
from unittest import mock

import pytest
from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.db import locks, plan_store

pytestmark = pytest.mark.usefixtures('migrated_database')


def expire_requests():
    """Return a context in which the existing requests have expired."""
    future_time = timeutils.utcnow() + 2 * locks.LOCK_TTL
    return mock.patch.object(timeutils, 'utcnow', return_value=future_time)


def test_lock_is_acquired_in_request_order():
    order, threads = [], []

    def acquire_and_release(index, lock, exit_stack):
        with exit_stack:
            lock.acquire()
            order.append(index)

    for index in range(6):
        exit_stack = contextlib.ExitStack()
        lock = exit_stack.enter_context(locks.request_lock('name'))
        arguments = (index, lock, exit_stack)
        threads.append(
            threading.Thread(target=acquire_and_release, args=arguments)
        )
    for thread in reversed(threads):
        thread.start()
    for thread in threads:
        thread.join()
    assert order == list(range(6))


def test_lock_expired_passes_to_next_request_and_blocks_write():
    plan = plan_store.get_or_build_plan('stack', 'project')
    with (
        locks.lock_stack('stack') as expired_lock,
        expire_requests(),
        locks.lock_stack('stack'),
        pytest.raises(exception.ServiceUnavailable),
    ):
        plan_store.save_plan([expired_lock], plan)
    assert plan_store.get_plan('stack') is None


def test_lock_stack_with_stop_waiting_yields_while_held():
    stop_waiting = mock.Mock(side_effect=[False, True])
    with locks.lock_stack('stack'), locks.lock_stack('stack', stop_waiting):
        assert stop_waiting.call_count == 2


def test_position_counts_only_earlier_requests_of_the_project(monkeypatch):
    monkeypatch.setattr(locks, 'LOCK_WAIT_TIMEOUT', 0)
    with (
        locks.request_lock('name', 'other'),
        locks.request_lock('name', 'a') as first,
        locks.request_lock('name', 'a') as second,
    ):
        first.wait_for_position(1)
        second.wait_for_position(2)
        with pytest.raises(exception.ServiceUnavailable):
            second.wait_for_position(1)


def test_count_requests_omits_other_projects_and_expired_requests():
    with locks.request_lock('name', 'a'), locks.request_lock('name', 'b'):
        assert locks.count_requests('name', 'a') == 1
        assert locks.delete_expired_requests() == 0
        with expire_requests():
            assert locks.count_requests('name', 'a') == 0
            assert locks.delete_expired_requests() == 2
