"""The oslo.messaging driver for ``sandbox:///DIRECTORY``."""

import json
import time
import uuid
from pathlib import Path
from typing import Any

import oslo_messaging
from oslo_messaging._drivers import impl_fake
from oslo_serialization import jsonutils

from heat_sched_plugins.sandbox.relay import notification_log

_TARGET_FIELDS = ('exchange', 'topic', 'server', 'fanout')


class Driver(impl_fake.FakeDriver):
    """The in-memory driver in Heat's process, and a file spool elsewhere.

    Another process writes each cast to a file in the directory, where it
    waits for Heat as it would in a broker's queue.
    """

    #: Whether the RPC servers of this bus run in this process.
    is_server_process = False

    def __init__(self, conf: Any, url: Any, **options: Any) -> None:
        super().__init__(conf, url, **options)
        self._directory = Path(url.virtual_host)

    def send(
        self,
        target: Any,
        ctxt: Any,
        message: Any,
        wait_for_reply: Any = None,
        *args: Any,
        **options: Any,
    ) -> Any:
        if self.is_server_process:
            return super().send(
                target, ctxt, message, wait_for_reply, *args, **options
            )
        if wait_for_reply:
            raise oslo_messaging.MessagingException(
                'Only casts reach Heat from another process, unless the '
                'sandbox is started with --production.'
            )
        fields = {name: getattr(target, name) for name in _TARGET_FIELDS}
        path = self._directory / f'{time.time_ns()}-{uuid.uuid4().hex}.tmp'
        path.write_text(jsonutils.dumps([fields, ctxt, message]))
        path.rename(path.with_suffix('.cast'))
        return None

    def send_notification(
        self,
        target: Any,
        ctxt: Any,
        message: Any,
        version: Any,
        retry: Any = None,
    ) -> None:
        # The bus has no notification listener, so they would accumulate.
        notification_log.append_notification(self._directory, message)

    def deliver_spooled_casts(self) -> None:
        """Move the casts of other processes to the bus, oldest first."""
        for path in sorted(self._directory.glob('*.cast')):
            fields, ctxt, message = json.loads(path.read_text())
            self.send(oslo_messaging.Target(**fields), ctxt, message)
            path.unlink()
