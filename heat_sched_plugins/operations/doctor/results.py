"""Convert the outcome of a check to a result.

A check is a function that returns a message if it passes, and raises
otherwise.
"""

import enum
from collections.abc import Callable
from typing import NamedTuple

from oslo_config import cfg

from heat_sched_plugins import exception


class CheckStatus(enum.StrEnum):
    """The values of the ``status`` column."""

    OK = 'ok'
    SKIPPED = 'skipped'
    WARNING = 'warning'
    FAILED = 'failed'


class CheckResult(NamedTuple):
    """A row of ``heat-sched doctor``. The field names are its columns."""

    check: str
    status: str
    detail: str


class CheckSkipped(Exception):
    """An input of the check is not available."""


class CheckWarning(Exception):
    """Scheduling works, but possibly not as the operator intends."""


def run_check(name: str, check: Callable[[], str]) -> CheckResult:
    """Run a check, and return its status and message."""
    try:
        status, detail = CheckStatus.OK, check()
    except CheckSkipped as error:
        status, detail = CheckStatus.SKIPPED, str(error)
    except CheckWarning as error:
        status, detail = CheckStatus.WARNING, str(error)
    except (exception.HeatSchedError, cfg.Error) as error:
        status, detail = CheckStatus.FAILED, str(error)
    return CheckResult(name, status.value, detail)
