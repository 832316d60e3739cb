"""Count rejected operations by cause, for ``reconcile --metrics-file``."""

import contextlib
from collections.abc import Iterator

from heat_sched_plugins import exception
from heat_sched_plugins.conductor.plan_limit import PlanLimitExceeded
from heat_sched_plugins.db import plan_counters

#: A subclass precedes its base. Outages and deferrals are not rejections.
CAUSES: dict[type[Exception], str] = {
    exception.OverQuota: 'quota',
    exception.PolicyConflict: 'policy',
    exception.InsufficientCapacity: 'capacity',
    PlanLimitExceeded: 'plan_limit',
    exception.SchedulingFailed: 'other',
    exception.InvalidInput: 'invalid_input',
    exception.BackendFailed: 'backend',
}


@contextlib.contextmanager
def count_rejection(stage: str) -> Iterator[None]:
    """Count an exception of a type in ``CAUSES``, and raise it again."""
    try:
        yield
    except tuple(CAUSES) as error:
        cause = next(
            cause
            for error_type, cause in CAUSES.items()
            if isinstance(error, error_type)
        )
        plan_counters.increment_counter(stage, cause)
        raise
