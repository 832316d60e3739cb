"""Make oslo.messaging's in-memory driver behave like a broker.

Requests and replies are serialized as JSON, so that client and server share
no objects, and listeners block until a message arrives instead of polling.
"""

import collections
import threading
from typing import Any

from heat_sched_plugins.sandbox.services import thread_pools

_IDLE_TIMEOUT = 10


def patch_fake_driver() -> None:
    """Patch the driver, before any transport is created."""
    from oslo_messaging._drivers import impl_fake
    from oslo_serialization import jsonutils

    thread_pools.patch_thread_pool()
    driver_module: Any = impl_fake
    # By topic, each listener's server name and wake-up event.
    listeners: dict[str, list[tuple[str, threading.Event]]]
    listeners = collections.defaultdict(list)
    original_deliver = driver_module.FakeExchange.deliver_message
    original_reply = driver_module.FakeIncomingMessage.reply

    def copy_as_json(value: object) -> object:
        return jsonutils.loads(jsonutils.dumps(value))

    def deliver_message(
        exchange: object,
        topic: str,
        context: object,
        message: object,
        server: str | None = None,
        **options: object,
    ) -> None:
        context, message = copy_as_json(context), copy_as_json(message)
        original_deliver(
            exchange, topic, context, message, server=server, **options
        )
        for server_name, message_event in listeners[topic]:
            if server in (None, server_name):
                message_event.set()

    def send_reply(
        message: Any, result: object = None, failure: object = None
    ) -> None:
        if message._reply_q:
            original_reply(message, copy_as_json(result), failure)

    class BlockingListener(impl_fake.FakeListener):
        def __init__(self, manager: Any, targets: Any, pool: Any = None):
            super().__init__(manager, targets, pool)
            self._message_event = threading.Event()
            listeners[targets[0].topic].append(
                (targets[0].server, self._message_event)
            )

        def poll(self, *_args: object, **_options: object) -> Any:
            self._message_event.clear()
            messages = super().poll(timeout=0)
            if not messages:
                self._message_event.wait(_IDLE_TIMEOUT)
            return messages

        def stop(self) -> None:
            super().stop()
            self._message_event.set()

    driver_module.FakeListener = BlockingListener
    driver_module.FakeExchange.deliver_message = deliver_message
    driver_module.FakeIncomingMessage.reply = send_reply
