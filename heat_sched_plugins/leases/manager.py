"""The lease manager: it ends leases and dispatches queued stacks."""

import contextlib
from collections.abc import Iterable, Iterator

from oslo_log import log
from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.db import (
    leases,
    locks,
    periodic_tasks,
    queue_entries,
    queue_records,
)
from heat_sched_plugins.db.models import LeaseRecord, LeaseState, QueueState
from heat_sched_plugins.leases import (
    accounting,
    queue_position,
    release,
    retrigger,
    transitions,
)
from heat_sched_plugins.leases.dispatcher import QueueDispatcher
from heat_sched_plugins.leases.queue_snapshot import QueueSnapshot

LOG = log.getLogger(__name__)

#: A stored name: managers of different releases must exclude each other.
_LOCK_NAME = 'clock'


class LeaseManager:
    """Performs the periodic work of leases.

    Every step is idempotent, and a lock serializes the runs of all hosts.
    """

    def __init__(self) -> None:
        #: An error message for each step that was skipped.
        self.failures: list[str] = []

    def run_once(self) -> Iterator[str]:
        """Perform one run, yielding a description of each change.

        The work is done as the caller iterates.
        """
        with locks.request_lock(_LOCK_NAME) as lock:
            lock.acquire()
            periodic_tasks.record_heartbeat()
            with self._record_failure('Usage'):
                accounting.update_project_usage()
            yield from self._expire_leases()
            yield from self._process_queue()
            for entry in queue_entries.list_entries_to_retrigger():
                yield from self._run_step(
                    entry.root_stack_id, retrigger.retrigger_resources(entry)
                )

    def _expire_leases(self) -> Iterator[str]:
        notice_end = timeutils.utcnow() + transitions.get_notice_period()
        for lease in leases.list_expiring_leases(notice_end):
            yield from self._run_step(
                lease.root_stack_id,
                transitions.send_notice(lease, preempted=False),
            )
        for lease in leases.list_noticed_leases(preempted=False):
            yield from self._run_step(
                lease.root_stack_id, transitions.start_release(lease)
            )
        for lease in leases.list_releasing_leases():
            yield from self._run_step(
                lease.root_stack_id, release.advance_release(lease)
            )

    def _process_queue(self) -> Iterator[str]:
        entries = queue_entries.list_queue_entries()
        for entry in entries:
            if (
                entry.state is not QueueState.COMPLETED
                and not retrigger.is_traversal_running(entry)
            ):
                yield from self._run_step(
                    entry.root_stack_id, retrigger.cancel_if_stopped(entry)
                )
                # The new traversal may request less, so do not preempt yet.
                queue_records.disable_preemption(entry)
        queue = QueueSnapshot(entries)
        # If the pass fails, no lease is preempted and no entry times out.
        with self._record_failure('The queue'):
            dispatcher = QueueDispatcher(queue)
            for root_stack_id in dispatcher.dispatch_entries():
                yield f'Stack {root_stack_id}: dispatched with a grant.'
            yield from self._preempt_leases(dispatcher.victims)
            for entry in entries:
                if (
                    entry.state is QueueState.WAITING
                    and not entry.grant
                    and entry.deadline <= queue.now
                ):
                    queue_entries.dispatch_entry(entry)
        self._report_positions(queue)

    def _report_positions(self, queue: QueueSnapshot) -> None:
        queued = (
            queue.entries_by_stack[job.root_stack_id]
            for job in queue.jobs
            if job.is_queued
        )
        waiting = [
            entry for entry in queued if entry.state is QueueState.WAITING
        ]
        for position, entry in enumerate(waiting, 1):
            with self._record_failure(f'Stack {entry.root_stack_id}'):
                queue_position.report_queue_position(entry, position)

    def _preempt_leases(self, victims: Iterable[LeaseRecord]) -> Iterator[str]:
        """Advance the preemption of ``victims``, and cancel any other."""
        victims_by_key = {
            (lease.root_stack_id, lease.path): lease for lease in victims
        }
        for lease in leases.list_noticed_leases(preempted=True):
            if (lease.root_stack_id, lease.path) not in victims_by_key:
                yield from self._run_step(
                    lease.root_stack_id, transitions.cancel_notice(lease)
                )
        for lease in victims_by_key.values():
            if lease.state is LeaseState.RUNNING:
                yield from self._run_step(
                    lease.root_stack_id,
                    transitions.send_notice(lease, preempted=True),
                )
            elif lease.state is LeaseState.NOTICED:
                yield from self._run_step(
                    lease.root_stack_id, transitions.start_release(lease)
                )

    def _run_step(
        self, root_stack_id: str, step: Iterable[str]
    ) -> Iterator[str]:
        with self._record_failure(f'Stack {root_stack_id}'):
            for message in step:
                yield f'Stack {root_stack_id}: {message}'

    @contextlib.contextmanager
    def _record_failure(self, subject: str) -> Iterator[None]:
        """Catch any error, so that one stack cannot stop the whole run."""
        try:
            yield
        except exception.HeatSchedError as error:
            self.failures.append(f'{subject}: {error}')
        except Exception as error:
            LOG.exception('%s was skipped.', subject)
            self.failures.append(f'{subject}: {error!r}')
