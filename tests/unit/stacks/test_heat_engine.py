"""The adapter for Heat's internals, tested against Heat's own classes."""

import threading
import types

from heat.engine import service

from heat_sched_plugins.stacks import heat_engine


def test_discard_finished_threads_keeps_running_threads():
    manager = service.ThreadGroupManager()
    stack = types.SimpleNamespace(id='stack', thread_group_mgr=manager)
    stop_event = threading.Event()
    running_thread = manager.start(stack.id, stop_event.wait)
    manager.start(stack.id, int).join()
    try:
        heat_engine.discard_finished_threads(stack)
        assert manager.groups[stack.id].threads == [running_thread]
    finally:
        stop_event.set()
