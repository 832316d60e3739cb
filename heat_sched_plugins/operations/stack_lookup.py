"""Look up the root stacks of all projects."""

from oslo_config import cfg
from oslo_utils import uuidutils

from heat_sched_plugins import exception
from heat_sched_plugins.clients import heat_api
from heat_sched_plugins.conductor import placement_status
from heat_sched_plugins.conductor.shared_capacity import SharedCapacity
from heat_sched_plugins.db import plan_store
from heat_sched_plugins.stacks import heat_db, heat_service


def get_stack_names() -> dict[str, str]:
    """Return the name of every root stack, by id."""
    return heat_api.list_stack_names()


def resolve_root_stack_id(name_or_id: str) -> str:
    """Return the id of a root stack; for a linked child, that of its root.

    :raises InvalidInput: if no root stack matches, or several do.
    """
    if uuidutils.is_uuid_like(name_or_id) and plan_store.get_plan(name_or_id):
        return name_or_id
    stack_ids = [
        stack_id
        for stack_id, name in get_stack_names().items()
        if name_or_id in (stack_id, name)
    ]
    if len(stack_ids) > 1:
        raise exception.InvalidInput(
            f'Several stacks are named {name_or_id}. Specify one of their '
            f'ids: {", ".join(sorted(stack_ids))}.'
        )
    if not stack_ids:
        raise exception.InvalidInput(f'There is no root stack {name_or_id}.')
    if plan_store.get_plan(stack_ids[0]) or not cfg.CONF.database.connection:
        return stack_ids[0]
    context = heat_service.get_admin_context()
    *_, root_row = heat_db.iter_ancestor_rows(context, stack_ids[0])
    return root_row.id


def get_placement_status(
    root_stack_id: str,
    capacity: SharedCapacity | None = None,
    is_complete: bool = False,
) -> placement_status.PlacementStatus | None:
    """Return the stack's current placement, or None if it has no plan.

    :param capacity: a snapshot to use instead of reading one.
    :param is_complete: include all groups and policies of the linked stacks.
    :raises ConfigurationError: if the stored plan is invalid under this
        process's configuration, for example because a level is missing.
    """
    try:
        return placement_status.get_placement_status(
            root_stack_id, capacity=capacity, is_complete=is_complete
        )
    except exception.InvalidInput as error:
        raise exception.ConfigurationError(
            f'Stack {root_stack_id} cannot be checked. {error} Use the same '
            f'[heat_sched] section as heat-engine.'
        ) from None
