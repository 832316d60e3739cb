"""The tables that ``heat-sched queue`` prints."""

import collections
from typing import NamedTuple

from heat_sched_plugins.clients import heat_api
from heat_sched_plugins.db import queue_entries
from heat_sched_plugins.leases.queue_snapshot import QueueSnapshot
from heat_sched_plugins.leases.scheduler.fair_share import ProjectShare
from heat_sched_plugins.leases.scheduler.jobs import PendingJob
from heat_sched_plugins.model.formatting import format_timestamp


class QueueRow(NamedTuple):
    """One waiting stack. The field names are the command's columns."""

    place: int
    stack: str
    stack_id: str
    project: str
    #: The project's share and usage, in percent.
    share: float
    usage: float
    priority: float
    members: int
    since: str
    until: str
    note: str


class ProjectRow(NamedTuple):
    """One project. The field names are the columns of ``--projects``."""

    project: str
    share: float
    usage: float
    waiting: int


def list_queue_rows() -> list[QueueRow]:
    """Return a row for each waiting stack, in scheduling order."""
    queue = QueueSnapshot(queue_entries.list_queue_entries())
    stack_names = heat_api.list_stack_names() if queue.jobs else {}
    rows = []
    for position, job in enumerate(queue.jobs, 1):
        share = queue.project_shares[job.project_id]
        deadline = queue.entries_by_stack[job.root_stack_id].deadline
        rows.append(
            QueueRow(
                position,
                stack_names.get(job.root_stack_id, ''),
                job.root_stack_id,
                job.project_id,
                *_to_percentages(share),
                round(queue.config.get_priority(job, share, queue.now), 3),
                len(job.demands),
                format_timestamp(job.enqueued_at),
                format_timestamp(deadline) if job.is_queued else '',
                _get_note(job),
            )
        )
    return rows


def list_project_rows() -> list[ProjectRow]:
    """Return a row for each project that has usage or a waiting stack."""
    queue = QueueSnapshot(queue_entries.list_queue_entries())
    job_counts = collections.Counter(job.project_id for job in queue.jobs)
    return [
        ProjectRow(project_id, *_to_percentages(share), job_counts[project_id])
        for project_id, share in sorted(queue.project_shares.items())
    ]


def _get_note(job: PendingJob) -> str:
    if job.has_pending_preemption:
        return 'preempting'
    return 'preemptible' if job.preemptible else ''


def _to_percentages(share: ProjectShare) -> tuple[float, float]:
    return round(share.share * 100, 1), round(share.usage * 100, 1)
