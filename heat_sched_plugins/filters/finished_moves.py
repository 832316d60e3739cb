"""Record in the database the moves that Nova has finished.

No decision of the filter depends on this. It frees the domain that an
exclusive server has left, and records the host of a server that may later be
shelved.
"""

from heat_sched_plugins.db import assignment_store, domain_store
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.filters import nova_db
from heat_sched_plugins.filters.move_check import peers
from heat_sched_plugins.model.cloud import HOST


def record_finished_moves() -> None:
    """Replace each finished move's destination with the actual location."""
    assignments = assignment_store.list_moving_assignments()
    if not assignments:
        return
    instances = nova_db.get_instance_locations(
        {str(assignment.physical_id) for assignment in assignments}
    )
    topology = nova_db.get_topology(
        {
            level
            for assignment in assignments
            for location in (assignment.domains, assignment.move_destination)
            for level in location or ()
        }
    )
    changed_stack_ids = set()
    for assignment in assignments:
        instance = instances.get(str(assignment.physical_id))
        if (
            instance
            and instance.is_moving
            and (instance.migration_hosts or peers.has_active_move(assignment))
        ):
            continue
        if instance and instance.host:
            location = _get_node_location(
                assignment, instance
            ) or topology.get_location(instance.host)
            is_changed = assignment_store.finish_move(
                assignment, instance.node, location
            )
        else:
            is_changed = assignment_store.finish_move(assignment)
        if is_changed:
            changed_stack_ids.add(assignment.root_stack_id)
    for root_stack_id in changed_stack_ids:
        domain_store.prune_domains(root_stack_id)


def _get_node_location(
    assignment: Assignment, instance: peers.InstanceLocation
) -> dict[str, str] | None:
    """Return the stored location of the server's bare-metal node, if any."""
    for location in (assignment.move_destination, assignment.domains):
        if location and location.get(HOST) == instance.node != instance.host:
            return location
    return None
