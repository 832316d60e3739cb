"""The head job of EASY backfilling, which later jobs must not delay."""

import collections
import dataclasses
import datetime
from collections.abc import Sequence
from dataclasses import dataclass

from heat_sched_plugins.leases.scheduler.first_fit import find_first_fit
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import CapacityView, Placements


@dataclass(eq=False)
class BlockedJob:
    """A job that cannot start now, and the capacity that it waits for."""

    job: PendingJob
    #: The names of all hosts that it could use.
    eligible_hosts: frozenset[str]
    #: The cloud with only the other hosts.
    ineligible_cloud: Cloud
    #: When enough leases will have ended; None if expiry never suffices.
    expected_start: datetime.datetime | None
    #: The capacity at ``expected_start``, or of the empty cloud without one.
    capacity: CapacityView
    #: Valid placements on ``capacity``.
    placements: Placements

    @classmethod
    def predict_start(
        cls,
        job: PendingJob,
        capacity: CapacityView,
        running_jobs: Sequence[RunningJob],
    ) -> 'BlockedJob | None':
        """Find the earliest end of a lease after which ``job`` fits.

        :returns: None if the job does not fit even the empty cloud.
        """
        after_preemption = capacity.remove_usage(
            *(
                running.usage
                for running in running_jobs
                if running.is_preemptible_by(job)
            )
        )
        expiring_jobs = [
            running
            for running in running_jobs
            if running.ends_at and not running.is_preemptible_by(job)
        ]
        end_times = sorted(
            {running.ends_at for running in running_jobs if running.ends_at}
        )

        def build_capacity(index: int) -> CapacityView:
            time = end_times[index]
            return after_preemption.remove_usage(
                *(
                    running.usage
                    for running in expiring_jobs
                    if running.frees_capacity_for(job, time)
                )
            )

        expected_start = None
        if fit := find_first_fit(job, len(end_times), build_capacity):
            expected_start = end_times[fit.capacity_index]
            future_capacity, placements = fit.capacity, fit.placements
        else:
            future_capacity = capacity.remove_other_usage(
                job.root_stack_id, job.request
            )
            if not (placements := job.find_placements(future_capacity) or {}):
                return None
        cloud = capacity.cloud
        eligible_hosts = _get_eligible_hosts(job, cloud)
        other_hosts = tuple(
            host for host in cloud.hosts if host.name not in eligible_hosts
        )
        return cls(
            job,
            eligible_hosts,
            dataclasses.replace(cloud, hosts=other_hosts),
            expected_start,
            future_capacity,
            placements,
        )

    def covers_hosts_of(self, job: PendingJob) -> bool:
        """Return whether ``job`` can use only hosts in ``eligible_hosts``."""
        return not (
            self.ineligible_cloud.hosts
            and _get_eligible_hosts(job, self.ineligible_cloud)
        )

    def is_always_delayed_by(
        self, job: PendingJob, candidate: RunningJob
    ) -> bool:
        """Return whether ``job`` delays this one wherever it is placed.

        :param candidate: ``job`` as it would run; its usage is ignored.
        """
        combined = collections.Counter(self.job.total_demand)
        combined.update(job.total_demand)
        demand = {name: combined[name] for name in self.job.total_demand}
        return self._overlaps_start(
            candidate
        ) and not self.capacity.has_total_capacity(demand)

    def is_delayed_by(self, candidate: RunningJob) -> bool:
        """Return whether starting ``candidate`` would delay this job."""
        if not self._overlaps_start(candidate):
            return False
        shares_hosts = not self.eligible_hosts.isdisjoint(
            candidate.usage.hosts
        )
        if shares_hosts and not (self.expected_start or candidate.ends_at):
            return True
        return not self._find_placements_with(candidate)

    def record_backfilled_job(self, backfilled: RunningJob) -> None:
        """Update ``capacity`` and ``placements`` for a job that starts."""
        if self._overlaps_start(backfilled):
            self.placements = (
                self._find_placements_with(backfilled) or self.placements
            )
            self.capacity = self.capacity.add_usage(backfilled.usage)

    def _find_placements_with(self, other: RunningJob) -> Placements | None:
        if (
            other.usage.hosts.isdisjoint(self.placements.values())
            and self.job.has_only_local_policies
            and not other.usage.exclusive_domains
        ):
            return self.placements
        return self.job.find_placements(self.capacity.add_usage(other.usage))

    def _overlaps_start(self, other: RunningJob) -> bool:
        """Return whether ``other`` still holds capacity at the start."""
        has_ended = self.expected_start and other.frees_capacity_for(
            self.job, self.expected_start
        )
        return not (has_ended or other.is_preemptible_by(self.job))


def _get_eligible_hosts(job: PendingJob, cloud: Cloud) -> frozenset[str]:
    shapes = matching.build_problem(job.request, cloud).shapes
    return frozenset().union(*{shapes[path].hosts for path in job.demands})
