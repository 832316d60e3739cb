"""The reason for the last rejected move of each member server."""

import contextlib
import datetime
from collections.abc import Collection

from oslo_db import exception as db_exception
from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.db import engine, plan_counters
from heat_sched_plugins.db.models import MoveRejection

REJECTION_TTL = datetime.timedelta(days=7)
MAX_REASON_LENGTH = 1000


def record_rejection(server_id: str, root_stack_id: str, reason: str) -> None:
    """Replace the server's stored reason. Database errors are ignored."""
    with contextlib.suppress(exception.HeatSchedError, db_exception.DBError):
        engine.replace_rows(
            MoveRejection(
                physical_id=server_id,
                root_stack_id=root_stack_id,
                reason=reason[:MAX_REASON_LENGTH],
                # MariaDB would discard the fraction.
                rejected_at=timeutils.utcnow().replace(microsecond=0),
            )
        )
        plan_counters.increment_counter(plan_counters.MOVE_STAGE, 'filter')


def get_rejections(server_ids: Collection[str]) -> dict[str, MoveRejection]:
    """Return the unexpired rejections of ``server_ids``, by server ID."""
    rows = engine.select_rows(
        MoveRejection,
        MoveRejection.physical_id.in_(server_ids),
        MoveRejection.rejected_at > timeutils.utcnow() - REJECTION_TTL,
    )
    return {row.physical_id: row for row in rows}


def delete_expired_rejections() -> None:
    """Delete the rejections that are older than ``REJECTION_TTL``."""
    engine.delete_rows(
        MoveRejection,
        MoveRejection.rejected_at <= timeutils.utcnow() - REJECTION_TTL,
    )
