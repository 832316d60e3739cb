"""One scheduling pass: EASY backfilling with fair share and preemption."""

import collections
import dataclasses
import datetime
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins.leases.scheduler import preemption
from heat_sched_plugins.leases.scheduler.blocked_job import BlockedJob
from heat_sched_plugins.leases.scheduler.fair_share import (
    FairShareConfig,
    FairShareGate,
    ProjectShare,
)
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    Placements,
    ResourceUsage,
)

MAX_JOBS_PER_PASS = 200
#: The number of one project's queued jobs that a pass examines.
MAX_JOBS_PER_PROJECT = 50
#: At this count, no further overdue job becomes a blocked job.
_MAX_BLOCKED_JOBS = 8

PlanFunction = Callable[[Request, Cloud], Placements | None]


class Grant(NamedTuple):
    """Capacity that a pass allots to a job."""

    job: PendingJob
    placements: Placements
    #: The jobs that must be released first. If empty, the job starts now.
    victims: Sequence[RunningJob] = ()


class BackfillScheduler:
    """Decides which jobs start now and which running jobs are preempted.

    An instance performs one pass.

    :param notice_period: the time from a preemption notice to the release.
    :param plan_request: computes the placements with which a job starts.
    :param has_quota: returns whether a job's quota allows it to start now.
    """

    def __init__(
        self,
        now: datetime.datetime,
        capacity: CapacityView,
        running_jobs: Iterable[RunningJob],
        config: FairShareConfig,
        notice_period: datetime.timedelta,
        plan_request: PlanFunction,
        has_quota: Callable[[PendingJob], bool] = lambda job: True,
    ) -> None:
        self._now = now
        self._notice_end = now + notice_period
        self._capacity = capacity
        self._running_jobs = list(running_jobs)
        self._config = config
        self._plan_request = plan_request
        self._has_quota = has_quota
        self._selected_victims = {
            running
            for running in self._running_jobs
            if running.has_preemption_notice
        }
        self._possible_victims = [
            running
            for running in self._running_jobs
            if running.preemptible or running.ends_by(self._notice_end)
        ]
        #: The last inputs and result of ``_get_capacity_without``.
        self._cached_capacity: tuple[
            CapacityView, list[RunningJob], CapacityView
        ] = capacity, [], capacity
        #: The first waiting job for each set of hosts, and the overdue jobs.
        self.blocked_jobs: list[BlockedJob] = []

    def iter_grants(
        self,
        jobs: Iterable[PendingJob],
        project_shares: Mapping[str, ProjectShare] | None = None,
    ) -> Iterator[Grant]:
        """Yield a grant for each job that can start, now or after preemption.

        :param jobs: in scheduling order.
        :param project_shares: if None, fair share does not limit backfill.
        """
        gates = collections.defaultdict[BlockedJob, FairShareGate](
            lambda: FairShareGate(project_shares or {}, self._has_quota)
        )
        jobs = list(
            itertools.islice(_limit_jobs_per_project(jobs), MAX_JOBS_PER_PASS)
        )
        first_queued = next(
            (
                job
                for job in jobs
                if job.is_queued and not job.has_pending_preemption
            ),
            None,
        )
        for job in jobs:
            blocked = self._find_blocked_job(job)
            # Without an expected start, the gate could leave capacity idle
            # indefinitely.
            if (
                blocked
                and blocked.expected_start
                and gates[blocked].blocks_job(job)
            ):
                continue
            grant = None
            if job.has_pending_preemption:
                grant = self._try_start_without_delaying(first_queued, job)
            grant = grant or self._try_start(job) or self._try_preemption(job)
            if grant:
                yield grant
            elif job.is_queued:
                is_overdue = self._config.is_overdue(job, self._now)
                # If large jobs became blocked jobs only one at a time, the
                # later ones would wait for weeks.
                if not blocked or (
                    is_overdue and self._may_block_behind(job, blocked)
                ):
                    added = self._add_blocked_job(job, is_behind=bool(blocked))
                    blocked = blocked or added
                if blocked:
                    gates[blocked].add_waiting_job(job, is_overdue)

    def _find_blocked_job(self, job: PendingJob) -> BlockedJob | None:
        """Return the first blocked job that can use all hosts of ``job``."""
        for blocked in self.blocked_jobs:
            if blocked.covers_hosts_of(job):
                return blocked
        return None

    def _try_start_without_delaying(
        self, first_queued: PendingJob | None, job: PendingJob
    ) -> Grant | None:
        """Start ``job`` on hosts that ``first_queued`` does not need.

        A pending preemption sorts ``job`` first, but it should not delay the
        first queued job if that is avoidable.
        """
        if not (first_queued and job.find_placements(self._capacity)):
            return None
        blocked = BlockedJob.predict_start(
            first_queued, self._capacity, self._running_jobs
        )
        if not blocked:
            return None
        self.blocked_jobs.append(blocked)
        grant = self._try_start(job)
        self.blocked_jobs.pop()
        return grant

    def _try_start(self, job: PendingJob) -> Grant | None:
        if self._always_delays_blocked_job(job, self._now):
            return None
        for capacity in self._iter_capacity_variants(self._capacity):
            if not (feasible := job.find_placements(capacity)):
                return None
            usage = job.get_resource_usage(capacity, feasible)
            if self._delays_blocked_job(
                _build_running_job(job, usage, self._now)
            ):
                continue
            if not self._has_quota(job):
                return None
            optimized = self._plan_request(
                job.request, capacity.get_cloud_for_stack(job.root_stack_id)
            )
            # Prefer the backend's placements, unless they delay a blocked job.
            for placements in (optimized, feasible) if optimized else ():
                usage = job.get_resource_usage(capacity, placements)
                candidate = _build_running_job(job, usage, self._now)
                if not self._delays_blocked_job(candidate):
                    self._record_start(candidate)
                    return Grant(job, placements)
        return None

    def _try_preemption(self, job: PendingJob) -> Grant | None:
        start = self._notice_end
        if self._always_delays_blocked_job(job, start):
            return None
        possible_victims = [
            running
            for running in self._possible_victims
            if running.is_preemptible_by(job)
            or running.frees_capacity_for(job, start)
        ]
        if not (
            job.has_pending_preemption
            or any(
                victim.is_preemptible_by(job) for victim in possible_victims
            )
        ):
            return None
        max_capacity = self._get_capacity_without(possible_victims)
        if not (feasible := job.find_placements(max_capacity)):
            return None
        # Selecting victims is expensive, so first check that one feasible
        # placement delays no blocked job.
        usage = job.get_resource_usage(max_capacity, feasible)
        if self._delays_blocked_job(_build_running_job(job, usage, start)):
            return None
        plan = preemption.select_victims(
            job, self._capacity, self._compute_costs(job, possible_victims)
        )
        if not (plan and plan.victims):
            return None
        usage = job.get_resource_usage(plan.capacity, plan.placements)
        candidate = _build_running_job(job, usage, start)
        if self._delays_blocked_job(candidate) or not self._has_quota(job):
            return None
        self._record_start(candidate)
        self._selected_victims.update(plan.victims)
        return Grant(job, plan.placements, plan.victims)

    def _get_capacity_without(self, victims: list[RunningJob]) -> CapacityView:
        # Between two grants, most jobs have the same possible victims.
        if self._cached_capacity[:2] != (self._capacity, victims):
            remaining = self._capacity.remove_usage(
                *(victim.usage for victim in victims)
            )
            self._cached_capacity = self._capacity, victims, remaining
        return self._cached_capacity[2]

    def _compute_costs(
        self, job: PendingJob, victims: list[RunningJob]
    ) -> dict[RunningJob, int]:
        """Return the cost of preempting each of ``victims``.

        It is 0 if the lease expires within the notice period, and 1 if it is
        already selected. Otherwise it grows with the weighted size and, for
        equal sizes, with the age.
        """
        costs = {
            victim: 0
            for victim in victims
            if victim.frees_capacity_for(job, self._notice_end)
        }
        youngest_first = sorted(
            (victim for victim in victims if victim not in costs),
            key=lambda victim: victim.started_at,
            reverse=True,
        )
        # It exceeds the sum of all age ranks, so age only breaks ties.
        size_scale = (len(youngest_first) + 2) ** 2
        for age_rank, victim in enumerate(youngest_first, 2):
            size = sum(
                self._config.weigh_resources(usage.resources)
                for usage in victim.usage.provider_usages
            )
            cost = round(size * 100) * size_scale + age_rank
            costs[victim] = 1 if victim in self._selected_victims else cost
        return costs

    def _may_block_behind(self, job: PendingJob, blocked: BlockedJob) -> bool:
        return (
            bool(blocked.expected_start)
            and len(self.blocked_jobs) < _MAX_BLOCKED_JOBS
            and not job.preemptible
        )

    def _add_blocked_job(
        self, job: PendingJob, is_behind: bool
    ) -> BlockedJob | None:
        """Protect the expected start of ``job`` from later jobs.

        :param is_behind: whether a blocked job already covers its hosts.
        """
        earlier_jobs = [
            _build_running_job(
                other.job,
                other.job.get_resource_usage(other.capacity, other.placements),
                other.expected_start,
            )
            for other in self.blocked_jobs
            if other.expected_start
        ]
        capacity = self._capacity.add_usage(
            *(earlier.usage for earlier in earlier_jobs)
        )
        blocked = BlockedJob.predict_start(
            job, capacity, [*self._running_jobs, *earlier_jobs]
        )
        if is_behind and blocked and not blocked.expected_start:
            return None
        if not (blocked and self._has_quota(job)):
            return None
        self.blocked_jobs.append(blocked)
        return blocked

    def _iter_capacity_variants(
        self, capacity: CapacityView
    ) -> Iterator[CapacityView]:
        """Yield ``capacity``, then it with the blocked jobs' hosts full."""
        yield capacity
        if self.blocked_jobs:
            planned_hosts = (
                blocked.placements.values() for blocked in self.blocked_jobs
            )
            yield capacity.fill_hosts(set().union(*planned_hosts))

    def _always_delays_blocked_job(
        self, job: PendingJob, start: datetime.datetime
    ) -> bool:
        candidate = _build_running_job(job, ResourceUsage(), start)
        return any(
            blocked.is_always_delayed_by(job, candidate)
            for blocked in self.blocked_jobs
        )

    def _delays_blocked_job(self, candidate: RunningJob) -> bool:
        return any(
            blocked.is_delayed_by(candidate) for blocked in self.blocked_jobs
        )

    def _record_start(self, started: RunningJob) -> None:
        self._capacity = self._capacity.add_usage(started.usage)
        for blocked in self.blocked_jobs:
            blocked.record_backfilled_job(started)
        # It has no servers yet, so there is nothing to preempt.
        self._running_jobs.append(
            dataclasses.replace(started, preemptible=False)
        )


def _build_running_job(
    job: PendingJob, usage: ResourceUsage, start: datetime.datetime
) -> RunningJob:
    return RunningJob(
        key=None,
        root_stack_id=job.root_stack_id,
        usage=usage,
        started_at=start,
        ends_at=start + job.lifetime if job.lifetime else None,
        preemptible=job.preemptible,
    )


def _limit_jobs_per_project(
    jobs: Iterable[PendingJob],
) -> Iterator[PendingJob]:
    """Keep a project that has no quota from filling the whole pass."""
    queued_counts: collections.Counter[str] = collections.Counter()
    for job in jobs:
        queued_counts[job.project_id] += job.is_queued
        if queued_counts[job.project_id] <= MAX_JOBS_PER_PROJECT:
            yield job
