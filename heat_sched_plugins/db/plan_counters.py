"""Counters that all engines and schedulers share, for Prometheus metrics."""

import contextlib
import math

from oslo_db import exception as db_exception

from heat_sched_plugins import exception
from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import PlanCounter

#: The names of the rejection counters, whose labels are causes.
ADMISSION_STAGE, PLAN_STAGE, MOVE_STAGE = 'admission', 'plan', 'move'
#: The name of the latency counters, whose labels are ``LATENCY_BOUNDS``.
LATENCY = 'latency'
#: The upper bounds of the latency histogram's buckets, in seconds.
LATENCY_BOUNDS = (0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, math.inf)


def increment_counter(name: str, label: str, seconds: float = 0) -> None:
    """Add 1 and ``seconds`` to a counter. Database errors are ignored."""

    def update_row() -> bool:
        return engine.update_rows(
            PlanCounter,
            PlanCounter.name == name,
            PlanCounter.label == label,
            event_count=PlanCounter.event_count + 1,
            total_seconds=PlanCounter.total_seconds + seconds,
        )

    with contextlib.suppress(exception.HeatSchedError, db_exception.DBError):
        if update_row():
            return
        # Another process may insert the row first.
        with (
            contextlib.suppress(db_exception.DBDuplicateEntry),
            engine.begin_transaction() as session,
        ):
            row = PlanCounter(name=name, label=label)
            engine.insert_copies(session, PlanCounter, [row])
        update_row()


def record_latency(seconds: float) -> None:
    """Count a committed plan in the first bucket that includes ``seconds``."""
    bound = next(bound for bound in LATENCY_BOUNDS if seconds <= bound)
    increment_counter(LATENCY, str(bound), seconds)


def list_counters() -> list[PlanCounter]:
    """Return all counters."""
    return engine.select_rows(PlanCounter)
