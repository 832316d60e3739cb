"""Adapter for the private APIs of Heat's templates, stacks and resources.

tests/unit/stacks/test_heat_compatibility.py lists each private name, and
reports the one that a Heat release removes or changes.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from heat.common import exception, identifier
from heat.common.context import RequestContext
from heat.db import api as db_api
from heat.engine import environment, properties, resources, stk_defn
from heat.engine.clients.client_plugin import ClientPlugin
from heat.engine.node_data import NodeData
from heat.engine.resource import Resource
from heat.engine.resources.stack_resource import StackResource
from heat.engine.rsrc_defn import ResourceDefinition
from heat.engine.stack import Stack
from heat.engine.template import Template
from heat.rpc import api as rpc_api
from heat.scaling import template as scaling_template

from heat_sched_plugins.stacks.heat_rows import ResourceRow, StackRow

#: Keys of each entry that the ``list_stack_resources`` RPC call returns.
RPC_RESOURCE_NAME: str = rpc_api.RES_NAME
RPC_RESOURCE_STATUS: str = rpc_api.RES_STATUS


def get_raw_properties(definition: ResourceDefinition) -> Any:
    """Return the properties with their intrinsic functions unresolved.

    The result is a dict, or one function that resolves to a dict.
    """
    return definition._properties or {}


def get_update_policy(definition: ResourceDefinition) -> Any:
    """Return ``update_policy`` with its intrinsic functions unresolved."""
    return definition._update_policy or {}


def get_required_names(
    definition: ResourceDefinition, excluded_property: str
) -> set[str]:
    """Return the names of the resources on which a definition depends.

    :param excluded_property: a property whose references are ignored.
    """
    remaining = dict(get_raw_properties(definition))
    remaining.pop(excluded_property, None)
    reduced = ResourceDefinition(
        definition.name,
        definition.resource_type,
        remaining,
        definition._metadata,
        definition._depends,
    )
    return set(reduced.required_resource_names())


def build_unsaved_stack(
    context: RequestContext,
    name: str,
    template: Template,
    nested_depth: int = 0,
) -> Stack:
    """Return a stack that has no ID, and therefore accesses no database."""
    return Stack(
        context,
        name,
        template,
        nested_depth=nested_depth,
        strict_validate=False,
    )


def copy_stack(stack: Stack) -> Stack:
    """Return an unsaved root stack with the template of ``stack``."""
    return build_unsaved_stack(stack.context, stack.name, stack.t)


def load_stored_template(context: RequestContext, row: StackRow) -> Template:
    """Return the current template of a stored stack."""
    return Template.load(context, row.raw_template_id, row.raw_template)


def set_stack_id(stack: Stack, row: StackRow) -> None:
    """Set an unsaved stack's ``OS::stack_id`` to that of a stored stack."""
    stack.parameters.set_stack_id(
        identifier.HeatIdentifier(row.tenant, row.name, row.id)
    )


def get_updated_stack_id(proposed_stack: Stack) -> str | None:
    """Return the ID of the stack that an unsaved stack updates, if any."""
    if not proposed_stack.current_traversal:
        return None
    parameters = proposed_stack.parameters
    # In a CloudFormation template, the parameter is an ARN.
    return str(parameters[parameters.PARAM_STACK_ID]).rpartition('/')[2]


class ResourceTypes:
    """The resource classes of a stored template."""

    def __init__(self, context: RequestContext, template_id: int) -> None:
        template = Template.load(context, template_id)
        self._registry = template.env.registry
        self._resources = template[template.RESOURCES]

    def get_class(self, name: str) -> type[Resource] | None:
        """Return the class of a resource; None if it is not declared."""
        if not (snippet := self._resources.get(name)):
            return None
        resource_class: type[Resource] = (
            self._registry.get_class_to_instantiate(
                snippet['Type'], resource_name=name
            )
        )
        return resource_class


def set_node_data(stack: Stack, data_by_name: Mapping[str, NodeData]) -> None:
    """Set the source of ``get_resource`` and ``get_attr`` for each name."""
    stack.defn._resource_data = dict(data_by_name)


def build_unsaved_resource(
    stack: Stack, definition: ResourceDefinition, values: Mapping[str, Any]
) -> Resource:
    """Return an unsaved resource whose properties are resolved ``values``."""
    resolved = ResourceDefinition(
        definition.name, definition.resource_type, values
    )
    return Resource(definition.name, resolved, stack)


def translate_property(resource: Resource, name: str, value: Any) -> Any:
    """Return a value as Heat compares it: typed, with IDs for names."""
    single_property = properties.Properties(
        resource.properties_schema, {name: value}, context=resource.context
    )
    rules = resource.translation_rules(single_property) or ()
    single_property.update_translation(
        [rule for rule in rules if rule.translation_path[0] == name],
        ignore_resolve_error=True,
    )
    return single_property[name]


def requires_replacement(
    resource: Resource, new_values: Mapping[str, Any]
) -> bool:
    """Return whether an update to ``new_values`` replaces the resource."""
    before = resource.t
    after = before.freeze(properties=new_values)
    after_properties = after.properties(
        resource.properties_schema, resource.context
    )
    resource.translate_properties(after_properties, client_resolve=False)
    try:
        Resource.preview_update(
            resource,
            after,
            before,
            after_properties,
            resource.properties,
            None,
        )
    except exception.UpdateReplace:
        return True
    return False


def iter_attribute_sources(resource: Resource) -> Iterator[Resource]:
    """Yield a new instance of each resource that it reads attributes of."""
    stack, definition = resource.stack, resource.t
    for name in set(definition.required_resource_names()):
        if list(definition.dep_attrs(name)):
            yield Resource(name, stack.defn.resource_definition(name), stack)


def refresh_properties(
    resource: Resource, sources: Iterable[Resource]
) -> None:
    """Resolve a new resource's properties again.

    :param sources: the resources whose attributes are read again first.
    """
    for source in sources:
        stk_defn.update_resource_data(
            resource.stack.defn, source.name, source.node_data()
        )
    resource.reparse()
    resource._update_stored_properties()


def iter_earlier_versions(
    resource: Resource, data_key: str
) -> Iterator[Resource]:
    """Yield the resources that ``resource`` replaces, newest first.

    Each is usable only until the next is yielded, since a resource has a weak
    reference to its stack.

    :param data_key: only versions with this resource data key are loaded.
    """
    context, stack = resource.context, resource.stack
    rows = db_api.resource_get_all_active_by_stack(context, stack.id)
    for _, row in sorted(rows.items(), reverse=True):
        if (
            row.name == resource.name
            and row.id != resource.id
            and any(entry.key == data_key for entry in row.data)
        ):
            version, _owning_stack, _latest_stack = Resource.load(
                context, row.id, stack.current_traversal, False, {}
            )
            yield version


def list_later_versions(resource: Resource) -> list[ResourceRow]:
    """Return the undeleted replacements of a resource.

    They are the newer rows with its name, of which ``replaced_by`` has only
    one.
    """
    rows = db_api.resource_get_all_active_by_stack(
        resource.context, resource.stack.id
    )
    return [
        row
        for row in rows.values()
        if row.name == resource.name and row.id > resource.id
    ]


def has_own_reference(resource_class: type[Resource]) -> bool:
    """Return whether ``get_resource`` may differ from the physical ID."""
    return resource_class.get_reference_id is not Resource.get_reference_id


def build_nested_stack(
    parent: StackResource,
    template: Template | Mapping[str, Any],
    parameters: Mapping[str, Any],
    row: StackRow | None,
) -> Stack:
    """Return the unsaved nested stack of ``parent``.

    :param row: the stored nested stack, if it exists.
    """
    name = row.name if row else f'{parent.stack.name}-{parent.name}'
    return parent._parse_nested_stack(name, template, parameters)


def build_group_stack(
    parent: StackResource,
    definitions: Iterable[tuple[str, ResourceDefinition]],
    row: StackRow | None,
) -> Stack:
    """Return the unsaved nested stack of a group with these members."""
    template = scaling_template.make_template(definitions)
    return build_nested_stack(parent, template, {}, row)


def make_scaling_template(
    group: StackResource,
    definitions: Sequence[tuple[str, ResourceDefinition]],
    version: tuple[str, str],
) -> Template:
    """Return the nested template of an AutoScalingGroup with these members."""
    child_environment = environment.get_child_environment(
        group.stack.env,
        group.child_params(),
        item_to_remove=group.resource_info,
    )
    template = scaling_template.make_template(
        definitions, version, child_environment
    )
    get_attr, get_resource = (
        functools.partial(template.functions[name], None, name)
        for name in ('get_attr', 'get_resource')
    )
    names = [name for name, _ in definitions]
    for output in group._nested_output_defns(names, get_attr, get_resource):
        template.add_output(output)
    return template


def add_definition(
    stack: Stack, name: str, definition: ResourceDefinition
) -> None:
    """Add a resource to an unsaved stack, and rename ``definition``."""
    definition.name = name
    stk_defn.add_resource(stack.defn, definition)


def get_scaled_definition(group: StackResource) -> ResourceDefinition:
    """Return a new definition of one member of an AutoScalingGroup."""
    return group._get_resource_definition()


def list_chain_definitions(
    chain: StackResource,
) -> list[tuple[str, ResourceDefinition]]:
    """Return the names and definitions of a ResourceChain's members.

    The chain's public ``child_template`` would query Heat's database.
    """
    type_names = chain.properties[chain.RESOURCES]
    return [
        (name, chain._build_resource_definition(name, type_name))
        for name, type_name in zip(
            chain._resource_names(type_names), type_names, strict=True
        )
    ]


def list_global_alias_targets() -> list[str]:
    """Return the types to which the global environment maps other types."""
    entries = resources.global_env().registry._registry.values()
    targets = (getattr(entry, 'value', None) for entry in entries)
    return [target for target in targets if isinstance(target, str)]


def get_nova_client_arguments(
    plugin: ClientPlugin, version: str
) -> dict[str, Any]:
    """Return the keyword arguments with which Heat builds its Nova client."""
    return dict(plugin._get_args(version))


def add_event(
    resource: Resource, reason: str, state: tuple[str, str] | None = None
) -> None:
    """Add a stack event for a resource, without changing its state.

    :param state: the event's action and status; by default the resource's.
    """
    resource._add_event(*state or resource.state, reason)


def discard_finished_threads(stack: Stack) -> None:
    """Keep a stack below Heat's limit of 1,000 threads in each engine.

    Heat starts a thread for each event, and counts it even after it has ended.
    At the limit it can neither update nor delete the stack until a restart.
    """
    manager = stack.thread_group_mgr
    if group := manager and manager.groups.get(stack.id):
        for thread in list(group.threads):
            if not thread.is_alive():
                group.thread_done(thread)


def iter_parent_stacks(stack: Stack) -> Iterator[Stack]:
    """Yield ``stack``, and then each ancestor that is loaded in memory."""
    while stack is not None:
        yield stack
        proxy = stack.parent_resource
        stack = proxy._stack_ref() if proxy and proxy._stack_ref else None
