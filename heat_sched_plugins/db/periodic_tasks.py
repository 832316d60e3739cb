"""The time of the last run of each of the lease manager's tasks."""

import datetime

from oslo_utils import timeutils

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import PeriodicTaskRun

#: The stored names of the tasks.
QUEUE_TASK = 'queue'
USAGE_TASK = 'usage'

#: The lease manager counts as stopped if its last run is older.
HEARTBEAT_TIMEOUT = datetime.timedelta(minutes=15)

#: The command that runs the lease manager, quoted for use in messages.
LEASE_MANAGER_COMMAND = '"heat-sched reconcile --leases --every 10"'


def get_last_run_time(task_name: str = QUEUE_TASK) -> datetime.datetime | None:
    """Return when a task last ran, or None if it never has."""
    run = engine.select_first_row(
        PeriodicTaskRun, PeriodicTaskRun.task_name == task_name
    )
    return run.finished_at if run else None


def record_heartbeat() -> None:
    """Record that the lease manager is processing the queue now."""
    engine.replace_rows(
        PeriodicTaskRun(task_name=QUEUE_TASK, finished_at=timeutils.utcnow())
    )


def is_lease_manager_running() -> bool:
    """Return whether the last heartbeat is within ``HEARTBEAT_TIMEOUT``."""
    heartbeat = get_last_run_time()
    return (
        heartbeat is not None
        and timeutils.utcnow() - heartbeat < HEARTBEAT_TIMEOUT
    )
