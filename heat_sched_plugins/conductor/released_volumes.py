"""Detect a volume whose server a lease has released, in any stack."""

import contextlib

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.db import assignment_store, leases
from heat_sched_plugins.db.models import LeaseState
from heat_sched_plugins.stacks import heat_db
from heat_sched_plugins.stacks.heat_rows import ResourceRow

#: The first that lists attachments, including those that are only reserved.
_CINDER_MICROVERSION = '3.27'


def has_released_server(context: RequestContext, volume_id: str) -> bool:
    """Return whether the volume's server is released or being released."""
    cinder_plugin = context.clients.client_plugin('cinder')
    attachments = cinder_plugin.client(_CINDER_MICROVERSION).attachments.list(
        search_opts={'volume_id': volume_id}
    )
    return any(
        _is_released(context, row)
        for attachment in attachments
        if attachment.instance
        for row in heat_db.list_resource_rows_by_physical_id(
            context, attachment.instance
        )
    )


def _is_released(context: RequestContext, resource_row: ResourceRow) -> bool:
    keys = {entry.key for entry in resource_row.data}
    # A shelved server and a non-member need no query of our database.
    return heat_db.SHELVED_TRAVERSAL_KEY in keys or (
        heat_db.TRACKED_KEY in keys
        and _is_being_released(context, resource_row)
    )


def _is_being_released(
    context: RequestContext, resource_row: ResourceRow
) -> bool:
    *_, root_row = heat_db.iter_ancestor_rows(context, resource_row.stack_id)
    root_stack_id = root_row.id
    with contextlib.suppress(exception.HeatSchedError):
        return any(
            assignment.resource_uuid == resource_row.uuid
            for lease in leases.list_leases_by_stack(root_stack_id)
            if lease.state is LeaseState.RELEASING
            for assignment in leases.filter_releasable_assignments(
                lease, assignment_store.list_by_stack(root_stack_id)
            )
        )
    return False
