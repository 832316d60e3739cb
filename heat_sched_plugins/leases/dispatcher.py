"""Run one scheduling pass on the live cloud, and store its grants."""

import functools
from collections.abc import Iterator, Sequence
from typing import cast

from heat.common import exception as heat_exception
from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import quota, solving
from heat_sched_plugins.conductor.available_capacity import (
    AvailableCapacity,
    get_granted_usage,
)
from heat_sched_plugins.db import queue_entries, queue_records
from heat_sched_plugins.db.models import LeaseRecord, QueueEntry, QueueState
from heat_sched_plugins.db.queue_records import GrantRecord, JobRecord
from heat_sched_plugins.leases import job_loader, transitions
from heat_sched_plugins.leases.queue_snapshot import QueueSnapshot
from heat_sched_plugins.leases.scheduler.backfill import (
    BackfillScheduler,
    Grant,
)
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.problem import Preference
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import CapacityView, Placements
from heat_sched_plugins.stacks import heat_service

LOG = log.getLogger(__name__)


class QueueDispatcher:
    """Grants capacity to the entries of a queue snapshot."""

    def __init__(self, queue: QueueSnapshot) -> None:
        self._queue = queue
        #: The entries that have a grant but no assignments yet.
        self._granted_entries: list[QueueEntry] = []
        #: The leases to preempt for the grants of this pass.
        self.victims: list[LeaseRecord] = []

    def dispatch_entries(self) -> Iterator[str]:
        """Store the grants, and yield the id of each dispatched root stack."""
        queue = self._queue
        if not queue.jobs:
            return
        has_volumes = any(
            member.kind is Kind.VOLUME
            for job in queue.jobs
            for member in job.request.members.values()
        )
        # No stack has an empty id, so the grants of all stacks are included.
        available = AvailableCapacity(
            '', has_volumes, details=job_loader.get_details(queue.jobs)
        )
        self._granted_entries = [
            entry
            for entry in available.granted_entries
            if entry.state is QueueState.DISPATCHED
        ]
        capacity = available.view.add_usage(
            *map(get_granted_usage, self._granted_entries)
        )
        scheduler = BackfillScheduler(
            queue.now,
            capacity,
            [
                *job_loader.iter_running_jobs(available),
                *map(self._build_starting_job, self._granted_entries),
            ],
            queue.config,
            transitions.get_notice_period(),
            _plan_packed,
            functools.cache(self._has_quota),
        )
        jobs = (
            job for job in queue.jobs if _has_valid_levels(job, capacity.cloud)
        )
        for grant in scheduler.iter_grants(jobs, queue.project_shares):
            if self._store_grant(grant, capacity) and not grant.victims:
                yield grant.job.root_stack_id
            capacity = capacity.add_usage(
                grant.job.get_resource_usage(capacity, grant.placements)
            )
        for entry in queue.entries_by_stack.values():
            if entry.grant and entry not in self._granted_entries:
                queue_entries.revoke_grant(entry)

    def _store_grant(self, grant: Grant, capacity: CapacityView) -> bool:
        """Return False if an engine has changed the entry since the read."""
        entry = self._queue.entries_by_stack[grant.job.root_stack_id]
        after_preemption = capacity.remove_usage(
            *(victim.usage for victim in grant.victims)
        )
        usage = grant.job.get_resource_usage(
            after_preemption, grant.placements
        )
        record = GrantRecord(
            grant.placements,
            usage.provider_usages,
            tuple(usage.exclusive_domains),
        )
        if not queue_entries.grant_capacity(
            entry, record, needs_preemption=bool(grant.victims)
        ):
            return False
        self._granted_entries.append(entry)
        self.victims += self._list_leases_to_preempt(grant.victims)
        return True

    def _list_leases_to_preempt(
        self, victims: Sequence[RunningJob]
    ) -> list[LeaseRecord]:
        """Omit the victims that expire within the notice period anyway."""
        notice_end = self._queue.now + transitions.get_notice_period()
        return [
            cast(LeaseRecord, victim.key)
            for victim in victims
            if victim.key
            and (
                victim.has_preemption_notice or not victim.ends_by(notice_end)
            )
        ]

    def _build_starting_job(self, entry: QueueEntry) -> RunningJob:
        lifetime, now = JobRecord.from_entry(entry).lifetime, self._queue.now
        return RunningJob(
            key=None,
            root_stack_id=entry.root_stack_id,
            usage=get_granted_usage(entry),
            started_at=now,
            ends_at=now + lifetime if lifetime else None,
        )

    def _has_quota(self, job: PendingJob) -> bool:
        pending_members = quota.get_pending_quota_usage(job.project_id)
        for entry in self._granted_entries:
            if entry.project_id == job.project_id:
                pending_members += queue_records.list_quota_members(entry)
        new_members = queue_records.list_quota_members(
            self._queue.entries_by_stack[job.root_stack_id]
        )
        try:
            context = heat_service.get_owner_context(job.root_stack_id)
            quota.check_quota(context, new_members, pending_members)
        except (
            exception.SchedulingFailed,
            heat_exception.AuthorizationFailure,
        ):
            return False
        except Exception:
            # An error in one project must not stop the pass for the others.
            LOG.exception(
                'Failed to check the quota of stack %s.', job.root_stack_id
            )
            return False
        return True


def _plan_packed(request: Request, cloud: Cloud) -> Placements | None:
    """Pack, because fragmentation keeps large stacks off a full cloud."""
    try:
        outcome = solving.solve_request(request, cloud, Preference.PACK)
    except exception.BackendFailed:
        # It is already logged. The stack gets the error at its deadline.
        return None
    return outcome.result.placements or None


def _has_valid_levels(job: PendingJob, cloud: Cloud) -> bool:
    """Return False if the operator has removed a level that the job uses."""
    try:
        for policy in job.request.policies:
            matching.normalize_level(policy, cloud.all_levels)
    except exception.InvalidInput:
        return False
    return True
