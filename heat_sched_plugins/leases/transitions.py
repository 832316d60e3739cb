"""The state transitions of a lease, with their events and notifications.

Each transition notifies before it writes, so a crash can repeat a notification
but never lose one. The generators yield a description of the change, if any.
"""

import contextlib
import datetime
from collections.abc import Iterator

from oslo_utils import timeutils

from heat_sched_plugins import conf
from heat_sched_plugins.db import assignment_store, leases, locks, plan_store
from heat_sched_plugins.db.models import AssignmentState, LeaseRecord
from heat_sched_plugins.model.formatting import format_count, format_timestamp
from heat_sched_plugins.stacks import heat_service


def get_notice_period() -> datetime.timedelta:
    """Return the time from a notice to the start of the release."""
    return datetime.timedelta(seconds=conf.CONF.notice_seconds)


@contextlib.contextmanager
def lock_lease(lease: LeaseRecord) -> Iterator[bool]:
    """Lock the lease's stack, and yield whether ``lease`` is still current."""
    with locks.lock_stack(lease.root_stack_id):
        yield leases.is_lease_unchanged(lease)


def send_notice(lease: LeaseRecord, preempted: bool) -> Iterator[str]:
    """Announce the time of the release of a RUNNING lease.

    :param preempted: whether the cause is preemption rather than expiry.
    """
    release_at = (
        timeutils.utcnow().replace(microsecond=0) + get_notice_period()
    )
    if not preempted and lease.expires_at:
        release_at = lease.expires_at
    spec = leases.get_lease_spec(lease)
    cause = 'The lease is preempted' if preempted else 'The lease expires'
    action = 'deleted' if spec.deletable else 'shelved'
    message = (
        f'{cause}: {format_count(len(spec.servers), "server")} will be '
        f'{action} at {format_timestamp(release_at)}.'
    )
    with lock_lease(lease) as is_current:
        if is_current:
            _notify_owner(lease, 'notice', message, release_at, preempted)
            leases.mark_noticed(lease, release_at, preempted)
            yield f'{lease.path}: {message}'


def cancel_notice(lease: LeaseRecord) -> Iterator[str]:
    """Cancel the preemption of a NOTICED lease."""
    message = 'The preemption is cancelled, and the servers keep running.'
    with lock_lease(lease) as is_current:
        if is_current:
            _notify_owner(lease, 'reprieve', message, release_at=None)
            leases.mark_running(lease)
            yield f'{lease.path}: {message}'


def start_release(lease: LeaseRecord) -> Iterator[str]:
    """Start releasing a NOTICED lease, if it is due and fully placed."""
    if not lease.release_at or lease.release_at > timeutils.utcnow():
        return
    with lock_lease(lease) as is_current:
        assignments = leases.filter_releasable_assignments(
            lease, assignment_store.list_by_stack(lease.root_stack_id)
        )
        plan = plan_store.get_plan(lease.root_stack_id)
        is_placed = all(
            assignment.state is AssignmentState.PLACED
            for assignment in assignments
        )
        if is_current and plan and is_placed:
            now = timeutils.utcnow().replace(microsecond=0)
            message = f'Releasing {format_count(len(assignments), "server")}.'
            _notify_owner(lease, 'release.start', message, now)
            leases.mark_releasing(lease, now, plan.traversal_id)
            yield f'{lease.path}: {message}'


def finish_release(lease: LeaseRecord, message: str) -> Iterator[str]:
    """End the release of a lease. The caller must hold ``lock_lease``."""
    _notify_owner(lease, 'release.end', message, lease.release_at)
    leases.mark_released(lease)
    yield f'{lease.path}: {message}'


def _notify_owner(
    lease: LeaseRecord,
    event_name: str,
    message: str,
    release_at: datetime.datetime | None,
    preempted: bool = False,
) -> None:
    """Add a stack event, and send a notification.

    :param preempted: True if this transition starts a preemption.
    """
    root_stack = heat_service.load_stack(lease.root_stack_id)
    heat_service.add_event(
        heat_service.find_resource(root_stack, lease.path), message
    )
    heat_service.send_notification(
        f'lease.{event_name}',
        {
            'tenant_id': lease.project_id,
            'stack_identity': root_stack.id,
            'stack_name': root_stack.name,
            'policy': lease.path,
            'servers': leases.get_lease_spec(lease).servers,
            'cause': 'preempted'
            if lease.preempted or preempted
            else 'expired',
            'release_at': release_at and format_timestamp(release_at),
            'message': message,
        },
    )
