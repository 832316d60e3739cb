"""An operator's permission for one move to violate the server's policies."""

import contextlib
from collections.abc import Iterator

from oslo_utils import timeutils

from heat_sched_plugins.db import engine, move_store
from heat_sched_plugins.db.models import MoveWaiver


@contextlib.contextmanager
def grant_waiver(server_id: str, node: str) -> Iterator[None]:
    """Store a waiver. On exit, delete it and all expired waivers.

    :param node: the hypervisor that the move's request will name.
    """
    now = timeutils.utcnow()
    engine.replace_rows(
        MoveWaiver(
            physical_id=server_id,
            node=node,
            expires_at=now + move_store.MOVE_TTL,
        )
    )
    try:
        yield
    finally:
        engine.delete_rows(
            MoveWaiver,
            (MoveWaiver.physical_id == server_id)
            | (MoveWaiver.expires_at < now),
        )
