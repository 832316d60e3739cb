"""Apply ``max_plans_per_project`` to admissions and to running operations.

Each has a lock that is never acquired, and whose requests are counted.
"""

import contextlib
from collections.abc import Iterator

from heat_sched_plugins import conf, exception
from heat_sched_plugins.db import locks

_ADMISSION_LOCK_NAME = 'preview'
_PLAN_LOCK_NAME = 'plan'


class PlanLimitExceeded(exception.SchedulingFailed):
    """The project has ``max_plans_per_project`` admissions in progress."""


@contextlib.contextmanager
def limit_admission(project_id: str) -> Iterator[None]:
    """Count an admission. It runs inside an API call, so it cannot wait.

    :raises PlanLimitExceeded: if the project is at the limit.
    """
    max_plans = conf.CONF.max_plans_per_project
    if locks.count_requests(_ADMISSION_LOCK_NAME, project_id) >= max_plans:
        raise PlanLimitExceeded(
            f'The project has reached its limit of concurrent plans '
            f'(max_plans_per_project is {max_plans}). Try again when they '
            f'have finished.'
        )
    with locks.request_lock(_ADMISSION_LOCK_NAME, project_id):
        yield


@contextlib.contextmanager
def limit_plan(project_id: str, is_dispatched: bool) -> Iterator[None]:
    """Count an operation's plan, and wait while the project is at the limit.

    :param is_dispatched: a stack from the queue has a grant, and never waits.
    :raises ServiceUnavailable: after ``locks.LOCK_WAIT_TIMEOUT``.
    """
    with locks.request_lock(_PLAN_LOCK_NAME, project_id) as request:
        if not is_dispatched:
            request.wait_for_position(conf.CONF.max_plans_per_project)
        yield
