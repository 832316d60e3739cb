"""Prioritize jobs by their project's share and recent usage."""

import datetime
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from heat_sched_plugins.leases.scheduler.jobs import PendingJob

DEFAULT_HALF_LIFE = datetime.timedelta(days=7)
DEFAULT_AGEING_PERIOD = datetime.timedelta(days=4)
DEFAULT_WEIGHTS = {'VCPU': 1.0, 'PCPU': 1.0}

#: The ratio of usage to share above which a project may not backfill. It
#: exceeds 1 so that projects near their shares do not alternately block each
#: other.
_MAX_USAGE_RATIO = 1.1


class ProjectShare(NamedTuple):
    """A project's share and usage.

    Both are fractions of the total over the projects that have recent usage
    or a pending job.
    """

    share: float
    usage: float

    @property
    def factor(self) -> float:
        """The fair-share factor: 1 without usage, 0.5 at exactly the share."""
        return 2 ** (-self.usage / self.share) if self.share else 0.0


@dataclass(frozen=True)
class FairShareConfig:
    """The operator's fair-share options, and the formulas that use them."""

    shares: Mapping[str, float] = field(default_factory=dict)
    default_share: float = 1.0
    half_life: datetime.timedelta = DEFAULT_HALF_LIFE
    ageing_period: datetime.timedelta = DEFAULT_AGEING_PERIOD
    #: The weight of one unit of each resource class.
    weights: Mapping[str, float] = field(default_factory=DEFAULT_WEIGHTS.copy)

    def weigh_resources(self, resources: Mapping[str, int]) -> float:
        """Return the weighted sum of amounts, given by resource class."""
        return sum(
            amount * self.weights.get(resource_class, 0)
            for resource_class, amount in resources.items()
        )

    def accrue_usage(
        self, usage: float, allocated: float, elapsed: datetime.timedelta
    ) -> float:
        """Return ``usage``, in weighted seconds, after ``elapsed``.

        :param allocated: the weighted resources in use during that time.
        """
        decay: float = 2 ** -(elapsed / self.half_life)
        mean_lifetime = self.half_life.total_seconds() / math.log(2)
        return usage * decay + allocated * mean_lifetime * (1 - decay)

    def get_project_shares(
        self, usage: Mapping[str, float], jobs: Iterable[PendingJob]
    ) -> dict[str, ProjectShare]:
        """Return the share of each project that has usage or a job."""
        shares = {
            project_id: self.shares.get(project_id, self.default_share)
            for project_id in (*usage, *(job.project_id for job in jobs))
        }
        total_share, total_usage = sum(shares.values()), sum(usage.values())
        return {
            project_id: ProjectShare(
                share / (total_share or 1),
                usage.get(project_id, 0) / (total_usage or 1),
            )
            for project_id, share in shares.items()
        }

    def get_priority(
        self, job: PendingJob, share: ProjectShare, now: datetime.datetime
    ) -> float:
        """Return the job's priority; higher values are scheduled first."""
        # The cube makes age negligible at first. After one ageing period it
        # exceeds any fair-share factor.
        age = (now - job.enqueued_at) / self.ageing_period
        return share.factor + age**3

    def is_overdue(self, job: PendingJob, now: datetime.datetime) -> bool:
        """Return whether the job has waited for a whole ageing period."""
        return now - job.enqueued_at >= self.ageing_period

    def sort_jobs(
        self,
        jobs: Iterable[PendingJob],
        usage: Mapping[str, float],
        now: datetime.datetime,
    ) -> list[PendingJob]:
        """Return the jobs in scheduling order. The sort is stable."""
        jobs = list(jobs)
        shares = self.get_project_shares(usage, jobs)
        return sorted(
            jobs,
            key=lambda job: (
                not job.has_pending_preemption,
                job.is_queued,
                # If it started earlier, the later jobs would preempt it.
                job.preemptible,
                -self.get_priority(job, shares[job.project_id], now),
                job.enqueued_at,
            ),
        )


class FairShareGate:
    """Limits backfill past the jobs that wait for one set of hosts.

    Priority order alone is unfair, because backfill favors the project that
    submits the most jobs. A project above its share therefore does not pass
    one with a higher fair-share factor. Preemptible jobs delay no other job,
    so they are compared only with each other.
    """

    def __init__(
        self,
        project_shares: Mapping[str, ProjectShare],
        has_quota: Callable[[PendingJob], bool],
    ) -> None:
        self._project_shares = project_shares
        self._has_quota = has_quota
        #: The highest factor of a waiting job, by ``PendingJob.preemptible``.
        self._max_factors = {False: 0.0, True: 0.0}
        #: If True, free capacity is left to accumulate for that job.
        self._has_overdue_preemptible_job = False

    def add_waiting_job(self, job: PendingJob, is_overdue: bool) -> None:
        """Record a job that cannot start in this pass."""
        if job.preemptible and is_overdue and self._has_quota(job):
            self._has_overdue_preemptible_job = True
        share = self._project_shares.get(job.project_id)
        if (
            share
            and share.factor > self._max_factors[job.preemptible]
            and self._has_quota(job)
        ):
            self._max_factors[job.preemptible] = share.factor

    def blocks_job(self, job: PendingJob) -> bool:
        """Return whether ``job`` may not pass the waiting jobs."""
        if job.preemptible and self._has_overdue_preemptible_job:
            return True
        share = self._project_shares.get(job.project_id)
        if not share or job.has_pending_preemption or not job.is_queued:
            return False
        return (
            share.usage > share.share * _MAX_USAGE_RATIO
            and share.factor < self._max_factors[job.preemptible]
        )
