"""Report a waiting stack's queue position in its events."""

import functools
import itertools

from heat_sched_plugins.db import queue_entries, queue_records
from heat_sched_plugins.db.models import QueueEntry
from heat_sched_plugins.leases import retrigger
from heat_sched_plugins.stacks import heat_service

#: The number of a stack's deferred resources that get the event.
_MAX_REPORTED_RESOURCES = 3


def report_queue_position(entry: QueueEntry, position: int) -> None:
    """Add an event to the stack's leases and some of its deferred resources.

    A change of less than 10% of the last reported position is not reported.
    """
    if entry.position and abs(position - entry.position) * 10 < entry.position:
        return
    # The cache keeps each stack alive: a resource refers to it only weakly.
    load_stack = functools.cache(heat_service.load_stack)
    root_stack = load_stack(entry.root_stack_id)
    deferred = itertools.islice(
        retrigger.iter_deferred_resources(entry.root_stack_id),
        _MAX_REPORTED_RESOURCES,
    )
    resources = [
        *(load_stack(row.stack_id).get(row.name) for row, _ in deferred),
        *(
            heat_service.find_resource(root_stack, path)
            for path in queue_records.get_lease_paths(entry)
        ),
    ]
    by_uuid = {resource.uuid: resource for resource in resources if resource}
    for resource in by_uuid.values():
        # This text is documented, and must not change.
        heat_service.add_event(
            resource,
            f'Waiting for capacity: place {position} in the queue.',
            (resource.stack.action, resource.IN_PROGRESS),
        )
    queue_entries.record_position(entry, position)
