"""The lease scheduler, driven as the lease manager drives it."""

import dataclasses
import datetime
from collections import Counter

from benchmarks.leases.simulation import JobRecord, Simulation, to_datetime
from benchmarks.leases.workload import PROJECTS
from heat_sched_plugins.leases.scheduler.backfill import (
    BackfillScheduler,
    Grant,
)
from heat_sched_plugins.leases.scheduler.fair_share import FairShareConfig
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob

NOTICE_SECONDS = 120


class FairShare:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._config = FairShareConfig({p.name: p.share for p in PROJECTS})
        self._usage: dict[str, float] = {}
        self._current_usage: Counter[str] = Counter()
        self._last = 0
        self._jobs: dict[JobRecord, PendingJob] = {}
        self._preempting: set[JobRecord] = set()
        #: When each notice expires.
        self._notices: dict[JobRecord, int] = {}

    def schedule_jobs(self) -> None:
        self._accrue_usage()
        while self._run_pass():
            pass
        self._current_usage = Counter()
        for record in self._simulation.running:
            for load in record.usage.provider_usages:
                weight = self._config.weigh_resources(load.resources)
                self._current_usage[record.project] += weight

    def _accrue_usage(self) -> None:
        elapsed = datetime.timedelta(seconds=self._simulation.now - self._last)
        self._last = self._simulation.now
        for project in (
            *self._usage,
            *(self._current_usage.keys() - self._usage),
        ):
            self._usage[project] = self._config.accrue_usage(
                self._usage.get(project, 0),
                self._current_usage[project],
                elapsed,
            )
        # The order of a sum must not depend on the hashes of names.
        self._usage = dict(sorted(self._usage.items()))

    def _run_pass(self) -> bool:
        """Return whether it released a group, so that another pass is due."""
        simulation, now = self._simulation, to_datetime(self._simulation.now)
        self._jobs = {
            record: self._build_pending_job(record)
            for record in simulation.waiting
        }
        records = {job: record for record, job in self._jobs.items()}
        scheduler = BackfillScheduler(
            now,
            simulation.capacity,
            map(self._build_running_job, simulation.running),
            self._config,
            datetime.timedelta(seconds=NOTICE_SECONDS),
            simulation.find_placements,
        )
        jobs = self._config.sort_jobs(records, self._usage, now)
        project_shares = self._config.get_project_shares(self._usage, jobs)
        grants = list(scheduler.iter_grants(jobs, project_shares))
        for grant in grants:
            if not grant.victims:
                simulation.start_job(records[grant.job], grant.placements)
        self._preempting = {
            records[item.job] for item in grants if item.victims
        }
        return self._send_notices(grants)

    def _send_notices(self, grants: list[Grant]) -> bool:
        simulation = self._simulation
        victims = [t.key for g in grants for t in g.victims if t.preemptible]
        if any(record not in self._notices for record in victims):
            simulation.schedule_event(simulation.now + NOTICE_SECONDS)
        self._notices = {
            record: self._notices.get(record, simulation.now + NOTICE_SECONDS)
            for record in victims
        }
        due = [
            record
            for record, at in self._notices.items()
            if at <= simulation.now
        ]
        for record in due:
            simulation.preempt_job(record)
        return bool(due)

    def _build_pending_job(self, record: JobRecord) -> PendingJob:
        job = self._jobs.get(record) or PendingJob(
            root_stack_id=record.name,
            request=record.submission.request,
            enqueued_at=to_datetime(record.submitted),
            lifetime=datetime.timedelta(seconds=record.submission.lifetime),
            preemptible=record.submission.preemptible,
            may_preempt=not record.submission.preemptible,
        )
        if job.has_pending_preemption != (record in self._preempting):
            return dataclasses.replace(
                job, has_pending_preemption=not job.has_pending_preemption
            )
        return job

    def _build_running_job(self, record: JobRecord) -> RunningJob:
        return RunningJob(
            key=record,
            root_stack_id=record.name,
            usage=record.usage,
            started_at=to_datetime(record.started),
            ends_at=to_datetime(record.started + record.submission.lifetime),
            preemptible=record.submission.preemptible,
            has_preemption_notice=record in self._notices,
        )
