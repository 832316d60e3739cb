"""Each project's decayed usage, in weighted seconds."""

import datetime
from collections.abc import Mapping

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import PeriodicTaskRun, ProjectUsage
from heat_sched_plugins.db.periodic_tasks import USAGE_TASK


def get_usage_by_project() -> dict[str, float]:
    """Return the usage of each project that has any, by project id."""
    rows = engine.select_rows(ProjectUsage)
    return {row.project_id: row.amount for row in rows}


def save_usage(
    usage: Mapping[str, float], sampled_at: datetime.datetime
) -> None:
    """Store the usage by project id and its time, in one transaction."""
    engine.replace_rows(
        *(
            ProjectUsage(project_id=project_id, amount=amount)
            for project_id, amount in usage.items()
        ),
        PeriodicTaskRun(task_name=USAGE_TASK, finished_at=sampled_at),
    )


def delete_usage_below(min_amount: float) -> None:
    """Delete the rows of projects whose usage is less than ``min_amount``."""
    engine.delete_rows(ProjectUsage, ProjectUsage.amount < min_amount)
