"""The stacks that wait for capacity, in scheduling order."""

from collections.abc import Iterable

from oslo_utils import timeutils

from heat_sched_plugins.db import project_usage
from heat_sched_plugins.db.models import QueueEntry, QueueState
from heat_sched_plugins.leases import accounting, job_loader


class QueueSnapshot:
    """The WAITING entries that have a job, as of ``now``."""

    def __init__(self, entries: Iterable[QueueEntry]) -> None:
        self.now = timeutils.utcnow()
        self.config = accounting.load_fair_share_config()
        usage = project_usage.get_usage_by_project()
        self.entries_by_stack = {
            entry.root_stack_id: entry
            for entry in entries
            if entry.job and entry.state is QueueState.WAITING
        }
        jobs = [
            job_loader.load_pending_job(entry)
            for entry in self.entries_by_stack.values()
        ]
        #: In scheduling order.
        self.jobs = self.config.sort_jobs(jobs, usage, self.now)
        self.project_shares = self.config.get_project_shares(usage, jobs)
