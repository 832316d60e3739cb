"""Search a sequence of growing capacities for the first that fits a job."""

import bisect
import functools
from collections.abc import Callable
from typing import NamedTuple

from heat_sched_plugins.leases.scheduler.jobs import PendingJob
from heat_sched_plugins.planning.capacity_view import CapacityView, Placements


class FirstFit(NamedTuple):
    """The first capacity on which a job fits, and placements on it."""

    capacity_index: int
    capacity: CapacityView
    placements: Placements


def find_first_fit(
    job: PendingJob, count: int, build_capacity: Callable[[int], CapacityView]
) -> FirstFit | None:
    """Return the lowest index below ``count`` at which ``job`` fits.

    :param build_capacity: returns the capacity at an index. Free capacity
        must not decrease as the index increases.
    """
    get_capacity = functools.cache(build_capacity)
    get_placements = functools.cache(
        lambda index: job.find_placements(get_capacity(index))
    )
    indexes = range(count)
    # The solver is expensive, and the result is usually at or just after the
    # first index with enough capacity, so search exponentially from there.
    low = bisect.bisect(
        indexes, False, key=lambda index: job.has_capacity(get_capacity(index))
    )
    high, step = low, 1
    while high < count and not get_placements(high):
        low, high, step = high + 1, high + step, step * 2
    first = bisect.bisect(
        indexes,
        False,
        low,
        min(high, count),
        key=lambda index: bool(get_placements(index)),
    )
    if first < count and (placements := get_placements(first)):
        return FirstFit(first, get_capacity(first), placements)
    return None
