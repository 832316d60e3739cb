"""The order in which a stack's groups, policies and members are created.

Members depend on their group, so that a rejection fails the group before any
member is created. An added edge never closes a cycle: its target is a resource
that depends on no server or volume.
"""

import fnmatch
from collections.abc import Iterator

from heat.engine.resource import Resource

from heat_sched_plugins.stacks import heat_engine, template_values
from heat_sched_plugins.stacks.resource_category import (
    NESTED,
    NEVER_REPLACED,
    PLACEABLE,
    ResourceCategory,
    get_category,
)

MEMBERS = 'members'

#: The categories that are, or may contain, servers and volumes.
_MEMBER_CATEGORIES = PLACEABLE | NESTED
#: Unless a group selects one, it may be the source of a policy's properties.
_SELECTED_ONLY_CATEGORIES = {
    ResourceCategory.CHILD_STACK,
    ResourceCategory.URL_STACK,
}


def get_dependency_edges(
    group: Resource,
) -> Iterator[tuple[Resource, Resource]]:
    """Yield the (requirer, required) edges that replace a group's own."""
    stack = group.stack
    for name in _get_direct_requirements(group):
        yield group, stack[name]
    for policy_input in _iter_policy_inputs(group):
        yield group, policy_input

    if any(map(_may_have_members, _list_transitive_requirements(group))):
        return
    for name in _get_selected_names(group) & set(stack):
        if _may_have_members(stack[name]):
            yield stack[name], group


def _get_selected_names(group: Resource) -> set[str]:
    names = set(group.t.required_resource_names())
    selectors = template_values.resolve_snippet(
        heat_engine.get_raw_properties(group.t).get(MEMBERS)
    )
    for selector in template_values.iter_names(selectors):
        names.update(fnmatch.filter(group.stack, selector.partition('/')[0]))
    return names


def _may_have_members(resource: Resource) -> bool:
    category = get_category(type(resource))
    if category not in _SELECTED_ONLY_CATEGORIES:
        return category in _MEMBER_CATEGORIES
    return any(
        get_category(type(other)) is ResourceCategory.GROUP
        and resource.name in _get_selected_names(other)
        for other in resource.stack.values()
    )


def _get_direct_requirements(resource: Resource) -> set[str]:
    """Return the names that a resource requires, except a group's members."""
    stack = resource.stack
    names = {required.name for required in resource.t.dependencies(stack)}
    if get_category(type(resource)) is not ResourceCategory.GROUP:
        return names
    other_references = heat_engine.get_required_names(
        resource.t, excluded_property=MEMBERS
    )
    return {
        name
        for name in names
        if name in other_references or _is_independent(stack[name])
    }


def _list_transitive_requirements(resource: Resource) -> list[Resource]:
    requirements, pending = {}, [resource]
    while pending:
        for name in _get_direct_requirements(pending.pop()):
            if name not in requirements:
                requirements[name] = resource.stack[name]
                pending.append(requirements[name])
    return list(requirements.values())


def _is_independent(resource: Resource) -> bool:
    """Return whether it neither is nor requires a member, group or policy."""
    visited, pending = {resource.name}, [resource]
    while pending:
        current = pending.pop()
        category = get_category(type(current))
        if category in NEVER_REPLACED or _may_have_members(current):
            return False
        unvisited = [
            required
            for required in current.t.dependencies(current.stack)
            if required.name not in visited
        ]
        visited.update(required.name for required in unvisited)
        pending += unvisited
    return True


def _iter_policy_inputs(group: Resource) -> Iterator[Resource]:
    """Yield the independent resources that the group's policies require."""
    stack = group.stack
    for resource in stack.values():
        if get_category(type(resource)) is ResourceCategory.POLICY and (
            group.name in resource.t.required_resource_names()
        ):
            yield from filter(_is_independent, resource.t.dependencies(stack))
