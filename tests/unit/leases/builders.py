"""Builders of queue entries and lease records."""

import datetime

from oslo_utils import timeutils

from heat_sched_plugins.db import leases, queue_entries
from heat_sched_plugins.db.models import LeaseRecord, QueueEntry
from heat_sched_plugins.db.queue_records import JobRecord
from tests.fixtures import model_builders

HOUR = datetime.timedelta(hours=1)


def create_entry(root_stack_id='stack', project_id='project', **fields):
    """Store and return an entry, by default WAITING for one server."""
    job = JobRecord(
        request=model_builders.build_request(
            [model_builders.build_server('s')]
        ),
        shelved_paths=[],
        lease_paths=['l'],
        lifetime=None,
        preemptible=False,
        may_preempt=True,
        is_queued=True,
    )
    now = timeutils.utcnow()
    defaults = {
        'traversal_id': 'traversal',
        'traversal_stack_id': root_stack_id,
        'enqueued_at': now - HOUR,
        'deadline': now + HOUR,
        'reason': 'reason',
        'job': job.to_dict(),
    }
    entry = QueueEntry(
        root_stack_id=root_stack_id, project_id=project_id, **defaults | fields
    )
    queue_entries.save_entry(entry, previous=None)
    return queue_entries.get_queue_entry(root_stack_id)


def create_lease(**fields):
    """Store and return the lease l, which covers the server s."""
    lease = LeaseRecord(
        root_stack_id='stack',
        path='l',
        project_id='project',
        spec=leases.LeaseSpec({}, None, ['s'], []).to_dict(),
        started_at=timeutils.utcnow() - HOUR,
        **fields,
    )
    leases.save_lease(lease)
    return leases.get_lease('stack', 'l')
