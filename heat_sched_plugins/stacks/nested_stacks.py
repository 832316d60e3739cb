"""Expand the nested stack of a template, a group or a resource chain."""

import itertools
from collections.abc import Collection

from heat.engine.properties import Properties
from heat.engine.resources.stack_resource import StackResource
from heat.engine.rsrc_defn import ResourceDefinition

from heat_sched_plugins.stacks import (
    child_stacks,
    heat_db,
    heat_engine,
    scaling_members,
    template_values,
)
from heat_sched_plugins.stacks.heat_db import PREVIEW_TRAVERSAL, Traversal
from heat_sched_plugins.stacks.heat_rows import StackRow
from heat_sched_plugins.stacks.nodes import ResourceNode, StackSource
from heat_sched_plugins.stacks.resource_category import ResourceCategory


def expand_nested_stack(node: ResourceNode) -> StackSource:
    """Return the nested stack of a node.

    A stack that the traversal has reached is read from its stored template.
    Any other is predicted from the properties of its parent resource.
    """
    tree, record = node.stack_node.tree, node.record
    pending = None if node.is_up_to_date else node.stack_node.traversal
    if node.path in tree.sizes and not pending:
        pending = PREVIEW_TRAVERSAL
    row = None
    if (
        tree.record_set
        and record
        and record.physical_id
        and not node.is_replaced
    ):
        row = tree.record_set.get_stack_row(record.physical_id)
    if row and (proposed := tree.proposed_children.get(row.id)):
        stack = heat_engine.copy_stack(proposed)
        return StackSource(stack, row, PREVIEW_TRAVERSAL, is_stored=False)
    running = None
    # A proposed update supersedes a running traversal.
    if row and pending is not PREVIEW_TRAVERSAL:
        running = heat_db.get_running_traversal(row)
    is_signalled = record and record.status != 'IN_PROGRESS'
    traversal = pending or (running if is_signalled else None)

    if row and (
        running or not pending or child_stacks.has_unknown_template(node)
    ):
        return _read_stored_stack(node, row, traversal, bool(pending))
    if node.category is ResourceCategory.CHILD_STACK:
        stack = child_stacks.build_child_stack(node, row)
        return StackSource(stack, row, traversal, is_stored=False)
    if node.category is ResourceCategory.URL_STACK:
        stack = child_stacks.build_url_stack(node, row)
        return StackSource(stack, row, traversal, is_stored=False)
    parent = _build_parent_resource(node)
    if node.category is ResourceCategory.AUTOSCALING_GROUP:
        return _predict_scaling_group(node, parent, row, traversal)
    if node.category is ResourceCategory.HEAT_RESOURCE_GROUP:
        return _predict_resource_group(node, parent, row, traversal)
    if node.category is ResourceCategory.RESOURCE_CHAIN:
        definitions = heat_engine.list_chain_definitions(parent)
        stack = heat_engine.build_group_stack(parent, definitions, row)
        return StackSource(stack, row, traversal, is_stored=False)
    # Heat would substitute a default for a value that it cannot convert.
    unknown_parameters = {
        name: value
        for name, value in node.get_properties().items()
        if value == template_values.UNKNOWN
    }
    parameters = parent.child_params() | unknown_parameters
    stack = heat_engine.build_nested_stack(
        parent, parent.child_template(), parameters, row
    )
    return StackSource(stack, row, traversal, is_stored=False)


def _build_parent_resource(node: ResourceNode) -> StackResource:
    return heat_engine.build_unsaved_resource(
        node.stack_node.heat_stack, node.definition, node.get_properties()
    )


def _read_stored_stack(
    node: ResourceNode,
    row: StackRow,
    traversal: Traversal | None,
    is_unfinished: bool,
) -> StackSource:
    """Return a nested stack from its stored template.

    :param is_unfinished: add the members that later batches will create.
    """
    parent_stack = node.stack_node.heat_stack
    template = heat_engine.load_stored_template(parent_stack.context, row)
    depth = parent_stack.nested_depth + 1 if row.owner_id else 0
    stack = heat_engine.build_unsaved_stack(
        parent_stack.context, row.name, template, depth
    )
    existing_names = stack.defn.enabled_rsrc_names()
    order = None
    added: dict[str, ResourceDefinition] = {}
    batches: dict[str, int] = {}
    if node.category is ResourceCategory.AUTOSCALING_GROUP:
        members = _list_scaling_members(node, row, existing_names)
        if is_unfinished:
            parent = _build_parent_resource(node)
            added = _define_new_scaling_members(
                node, parent, row, existing_names, len(existing_names)
            )
        order = [*(member.name for member in members), *added]
        # An AutoScalingGroup grows after its rolling update.
        batches = dict.fromkeys(added, 1)
    elif (
        node.category is ResourceCategory.HEAT_RESOURCE_GROUP and is_unfinished
    ):
        added = _define_indexed_members(
            node, _build_parent_resource(node), row
        )
    for name in added.keys() - existing_names:
        heat_engine.add_definition(stack, name, added[name])
    return StackSource(
        stack, row, traversal, is_stored=True, batches=batches, order=order
    )


def _predict_scaling_group(
    node: ResourceNode,
    parent: StackResource,
    row: StackRow | None,
    traversal: Traversal | None,
) -> StackSource:
    tree = node.stack_node.tree
    existing: dict[str, ResourceDefinition] = {}
    if row:
        template = heat_engine.load_stored_template(parent.context, row)
        existing = template.resource_definitions(None)
    members = _list_scaling_members(node, row, existing)
    size = sum(member.is_counted for member in members)
    removal_count = len(members) - _get_target_size(node, parent, size)
    removed = tree.removals.get(node.path, ())
    definition = heat_engine.get_scaled_definition(parent)
    outdated = [name for name in existing if existing[name] != definition]
    if removal_count > 0 and not removed:
        tree.surpluses[node.path] = scaling_members.Surplus(
            members, removal_count, frozenset(outdated)
        )
    kept = [member.name for member in members if member.name not in removed]
    added = _define_new_scaling_members(node, parent, row, existing, size)

    batches: dict[str, int] = {}
    if outdated and node.stack_node.traversal:
        batch_size = parent.properties['rolling_updates']['max_batch_size']
        batches = _assign_batches(kept, batch_size)
        batches |= dict.fromkeys(added, len(kept))
        # A definition stores its resource's name, so it cannot be shared.
        existing = {
            name: heat_engine.get_scaled_definition(parent) for name in kept
        }
    definitions = {name: existing[name] for name in kept} | added
    stack = heat_engine.build_group_stack(parent, definitions.items(), row)
    return StackSource(
        stack,
        row,
        traversal,
        is_stored=False,
        batches=batches,
        order=definitions,
    )


def _list_scaling_members(
    node: ResourceNode, row: StackRow | None, names: Collection[str]
) -> list[scaling_members.ScalingMember]:
    record_set = node.stack_node.tree.record_set
    if not (record_set and row and node.record):
        return []
    return scaling_members.list_members(
        record_set, row.id, names, node.record.data
    )


def _get_target_size(
    node: ResourceNode, parent: StackResource, current_size: int
) -> int:
    sizes = node.stack_node.tree.sizes
    if node.path in sizes:
        return sizes[node.path]
    properties = parent.properties
    desired = properties['desired_capacity'] or current_size
    return int(
        min(max(desired, properties['min_size']), properties['max_size'])
    )


def _define_new_scaling_members(
    node: ResourceNode,
    parent: StackResource,
    row: StackRow | None,
    existing_names: Collection[str],
    current_size: int,
) -> dict[str, ResourceDefinition]:
    """Return the definitions of the members that the group will add."""
    tree = node.stack_node.tree
    target_size = _get_target_size(node, parent, current_size)
    count = max(target_size - len(existing_names), 0)
    tree.check_resource_limit(count, node.path)
    if tree.root_stack_id:
        names = scaling_members.generate_names(
            tree.root_stack_id, node.path, row, existing_names
        )
    else:
        names = map(str, itertools.count())
    return {
        name: heat_engine.get_scaled_definition(parent)
        for name in itertools.islice(names, count)
    }


def _predict_resource_group(
    node: ResourceNode,
    parent: StackResource,
    row: StackRow | None,
    traversal: Traversal | None,
) -> StackSource:
    definitions = _define_indexed_members(node, parent, row)
    stack = heat_engine.build_group_stack(parent, definitions.items(), row)
    update_policy = template_values.resolve_snippet(
        heat_engine.get_update_policy(node.definition)
    )
    record_set = node.stack_node.tree.record_set
    batches = {}
    if (
        record_set
        and row
        and (rolling := update_policy.get('rolling_update')) is not None
        and node.stored_properties.get('resource_def') != node['resource_def']
    ):
        # Heat adds the new indexes, and then updates from the highest down.
        existing_names = set(record_set.list_names(row.id))
        order = sorted(
            definitions, key=lambda name: (name in existing_names, -int(name))
        )
        batches = _assign_batches(order, rolling.get('max_batch_size', 1))
    return StackSource(stack, row, traversal, is_stored=False, batches=batches)


def _assign_batches(names: list[str], batch_size: int | str) -> dict[str, int]:
    return {
        name: index // max(int(batch_size), 1)
        for index, name in enumerate(names)
    }


def _define_indexed_members(
    node: ResourceNode, parent: StackResource, row: StackRow | None
) -> dict[str, ResourceDefinition]:
    """Return the definition of each index of an OS::Heat::ResourceGroup."""
    count = parent.properties['count']
    node.stack_node.tree.check_resource_limit(count, node.path)
    skipped = _get_skipped_names(node, parent.properties, row)
    names = (
        name for name in map(str, itertools.count()) if name not in skipped
    )
    definition = parent.get_resource_def()
    return {
        name: parent.build_resource_definition(name, definition)
        for name in itertools.islice(names, count)
    }


def _get_skipped_names(
    node: ResourceNode, properties: Properties, row: StackRow | None
) -> set[str]:
    """Return the indexes that ``removal_policies`` excludes."""
    entries = {
        str(entry)
        for policy in properties['removal_policies'] or ()
        for entry in policy['resource_list'] or ()
    }
    record_set = node.stack_node.tree.record_set
    if not (record_set and row and node.record):
        return entries
    names_by_id = record_set.get_names_by_physical_id(row.id)
    previously_skipped = set(
        template_values.iter_names(node.record.data.get('name_blacklist'))
    )
    # An entry is a member's name, its ID, or the ARN of its stack.
    skipped = {
        names_by_id.get(entry.rpartition('/')[2], entry) for entry in entries
    }
    skipped &= previously_skipped | set(names_by_id.values())
    if properties['removal_policies_mode'] == 'update':
        return skipped
    return skipped | previously_skipped
