"""Build the scheduler's pending and running jobs from stored state."""

import collections
import datetime
from collections.abc import Iterable, Iterator, Sequence

from heat_sched_plugins.clients import api_errors, sessions
from heat_sched_plugins.clients.host_details import HostDetails
from heat_sched_plugins.conductor import provider_allocations, required_details
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.db import domain_store, leases, plan_store
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    LeaseState,
    QueueEntry,
)
from heat_sched_plugins.db.queue_records import JobRecord
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.planning.capacity_view import (
    ExclusiveDomain,
    ResourceUsage,
)


def build_pending_job(
    record: JobRecord,
    root_stack_id: str,
    enqueued_at: datetime.datetime,
    has_pending_preemption: bool = False,
) -> PendingJob:
    """Convert a job record to the scheduler's type."""
    return PendingJob(
        root_stack_id=root_stack_id,
        request=record.request,
        enqueued_at=enqueued_at,
        lifetime=record.lifetime,
        preemptible=record.preemptible,
        may_preempt=record.may_preempt,
        is_queued=record.is_queued,
        has_pending_preemption=has_pending_preemption,
    )


def load_pending_job(entry: QueueEntry) -> PendingJob:
    """Return the job of a queue entry that has one."""
    return build_pending_job(
        JobRecord.from_entry(entry),
        entry.root_stack_id,
        entry.enqueued_at,
        has_pending_preemption=bool(entry.grant),
    )


def get_details(jobs: Iterable[PendingJob]) -> HostDetails:
    """Return the snapshot details of ``jobs`` and of the running jobs."""
    details = required_details.get_assignment_details(
        leases.list_assignments_of_reclaimable_stacks()
    )
    for job in jobs:
        details |= required_details.get_request_details(
            job.request.members.values(), job.request.policies
        )
    return details


def iter_running_jobs(available: AvailableCapacity) -> Iterator[RunningJob]:
    """Yield a job for each lease whose capacity will or may become free.

    The key of each job is its ``LeaseRecord``.

    :param available: read with the result of ``get_details``.
    """
    if not (reclaimable := leases.list_reclaimable_leases()):
        return
    assignments_by_stack = collections.defaultdict(list)
    for assignment in leases.list_assignments_of_reclaimable_stacks():
        assignments_by_stack[assignment.root_stack_id].append(assignment)
    # Nova cannot shelve a server in ERROR, so its capacity is not reclaimable.
    failed_server_ids = _list_failed_server_ids()
    for lease in reclaimable:
        stack_assignments = assignments_by_stack[lease.root_stack_id]
        releasable = [
            assignment
            for assignment in leases.filter_releasable_assignments(
                lease, stack_assignments
            )
            if assignment.physical_id not in failed_server_ids
        ]
        pending = [
            assignment
            for assignment in releasable
            if assignment.state is not AssignmentState.PLACED
        ]
        provider_usages = [
            usage
            for assignment in releasable
            for usage in available.allocations_by_consumer.get(
                assignment.physical_id or '', ()
            )
        ]
        provider_usages += available.view.distribute_demands(
            (assignment.host, provider_allocations.get_demand(assignment))
            for assignment in pending
        )
        domains = _get_freed_domains(available, releasable, stack_assignments)
        is_releasing = lease.state is LeaseState.RELEASING
        yield RunningJob(
            key=lease,
            root_stack_id=lease.root_stack_id,
            usage=ResourceUsage(tuple(provider_usages), domains),
            started_at=lease.started_at,
            ends_at=lease.release_at if is_releasing else lease.expires_at,
            preemptible=lease.preemptible and not pending,
            has_preemption_notice=lease.preempted,
        )


def _get_freed_domains(
    available: AvailableCapacity,
    released: Sequence[Assignment],
    stack_assignments: Sequence[Assignment],
) -> frozenset[ExclusiveDomain]:
    """Return the exclusive domains that only ``released`` occupy."""
    root_stack_id = released[0].root_stack_id if released else ''
    domains = {
        domain
        for domain in available.view.exclusive_domains
        if domain.root_stack_id == root_stack_id
    }
    if domains and (
        document := plan_store.load_document(
            plan_store.get_plan(root_stack_id)
        )
    ):
        remaining = domain_store.compute_exclusive_domains(
            root_stack_id, document, set(stack_assignments) - set(released)
        )
        domains -= {
            ExclusiveDomain(root_stack_id, row.level, row.domain)
            for row in remaining
        }
    return frozenset(domains)


def _list_failed_server_ids() -> set[str]:
    search_options = {'all_tenants': True, 'status': 'ERROR'}
    with api_errors.translate_api_errors('Nova'):
        servers = sessions.get_nova_client().servers.list(
            detailed=False, search_opts=search_options, limit=-1
        )
    return {server.id for server in servers}
