"""Adapter that finds the links between OS::Heat::Stack and its child stack.

Heat stores no parent for a child stack, but ends its name with 60 random bits
of the resource's UUID, and no API call renames a stack or sets that UUID. A
link needs that suffix, the same project, the child's ID in the resource's row,
and ``LINKED_STACK_KEY``. So neither another stack's name, nor ``external_id``,
nor adoption data creates one.
"""

import re

from heat.common import short_id
from heat.common.context import RequestContext
from heat.db import api as db_api
from heat.engine.resource import Resource

from heat_sched_plugins.stacks.heat_rows import ResourceRow, StackRow

#: The resource data key of an OS::Heat::Stack whose child stack is linked. Its
#: value is the child's name, and is stored before the child is created.
LINKED_STACK_KEY = 'linked_stack'

_CHILD_NAME_PATTERN = re.compile(r'.+-[a-z2-7]{12}')
#: Matches a resource that has not stored its child's ID yet.
_CREATING_FILTERS = {
    'physical_resource_id': None,
    'action': 'CREATE',
    'status': 'IN_PROGRESS',
}


def get_linked_name(row: ResourceRow) -> str | None:
    """Return the value of a resource's ``LINKED_STACK_KEY``, if it has one."""
    values = (item.value for item in row.data if item.key == LINKED_STACK_KEY)
    return next(values, None)


def find_child_row(
    context: RequestContext, row: ResourceRow
) -> StackRow | None:
    """Return the undeleted child stack that a resource has created."""
    if row.physical_resource_id:
        filters = {'id': row.physical_resource_id}
    elif _is_creating(row) and (name := get_linked_name(row)):
        filters = {'name': name}
    else:
        return None
    parent = db_api.stack_get(context, row.stack_id, True, False)
    children: list[StackRow] = db_api.stack_get_all(
        context, filters={**filters, 'tenant': parent.tenant}, show_hidden=True
    )
    return next((c for c in children if _has_suffix(c.name, row)), None)


def find_owner_row(
    context: RequestContext, project_id: str, name: str, stack_id: str | None
) -> ResourceRow | None:
    """Return the OS::Heat::Stack to which a stack is linked, if any.

    :param stack_id: None for a stack whose create is being validated.
    """
    if not _CHILD_NAME_PATTERN.fullmatch(name):
        return None
    stack_filters: dict[str, object] = {'tenant': project_id}
    # The name starts with the parent's, unless Heat has truncated it.
    if len(name) < Resource.physical_resource_name_limit:
        separators = re.finditer('-', name)
        stack_filters['name'] = [name[: dash.start()] for dash in separators]
    # In this order, a concurrent write of the ID cannot hide the row.
    row_filters = [_CREATING_FILTERS]
    if stack_id:
        row_filters.append({'physical_resource_id': stack_id})
    for parent in db_api.stack_get_all(
        context, filters=stack_filters, show_nested=True, show_hidden=True
    ):
        for filters in row_filters:
            rows: dict[str, ResourceRow] = db_api.resource_get_all_by_stack(
                context, parent.id, filters
            )
            for row in rows.values():
                if (
                    get_linked_name(row) == name
                    and _has_suffix(name, row)
                    and not is_deleted(row)
                ):
                    return row
    return None


def list_tree_rows(
    context: RequestContext, root_stack_id: str
) -> list[tuple[ResourceRow, str | None]]:
    """Return the resources of a stack, its nested and its linked stacks.

    :returns: each row, with the ID of its linked child stack or None.
    """
    pairs = []
    rows = db_api.resource_get_all_by_root_stack(context, root_stack_id)
    for row in rows.values():
        is_linked = get_linked_name(row) and not is_deleted(row)
        child = find_child_row(context, row) if is_linked else None
        pairs.append((row, child.id if child else None))
        if child:
            pairs += list_tree_rows(context, child.id)
    return pairs


def is_deleted(row: ResourceRow) -> bool:
    """Return whether Heat has deleted, retained or abandoned a resource."""
    return (row.action, row.status) == ('DELETE', 'COMPLETE')


def _is_creating(row: ResourceRow) -> bool:
    return (row.action, row.status) == ('CREATE', 'IN_PROGRESS')


def _has_suffix(stack_name: str, row: ResourceRow) -> bool:
    return stack_name.endswith(f'-{short_id.get_id(row.uuid)}')
