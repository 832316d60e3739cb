"""Expand OS::Heat::Stack and AWS::CloudFormation::Stack, or exclude them."""

from collections.abc import Mapping
from typing import Any

from heat.common import exception, template_format
from heat.common.context import RequestContext
from heat.engine import environment
from heat.engine.resources.stack_resource import StackResource
from heat.engine.stack import Stack
from heat.engine.template import Template
from oslo_config import cfg

from heat_sched_plugins.stacks import (
    heat_engine,
    region_groups,
    template_values,
    yaml_limits,
)
from heat_sched_plugins.stacks.heat_db import TRACKED_KEY, ResourceRecordSet
from heat_sched_plugins.stacks.heat_links import LINKED_STACK_KEY
from heat_sched_plugins.stacks.heat_rows import StackRow
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.resource_category import (
    ResourceCategory,
    is_group_id,
)

_TEMPLATE_PROPERTIES = {
    ResourceCategory.CHILD_STACK: 'template',
    ResourceCategory.URL_STACK: 'TemplateURL',
}


def find_exclusion_reason(node: ResourceNode) -> str | None:
    """Return why a node's stack is not part of the tree; None if it is."""
    if node.category not in _TEMPLATE_PROPERTIES:
        return None
    if node.definition.external_id():
        return 'it has an external_id'
    record = None if node.is_replaced else node.record
    has_url = node.category is ResourceCategory.URL_STACK
    if record and (record.physical_id if has_url else record.is_linked):
        return None
    if region_groups.is_opaque_member(node):
        return 'a policy selects its region'
    if has_unknown_template(node):
        return f'its {_TEMPLATE_PROPERTIES[node.category]} is not known yet'
    if has_url:
        return _check_template_url(node)
    return (
        _check_context(node)
        or _check_depth(node)
        or _include_existing_stack(node)
    )


def has_unknown_template(node: ResourceNode) -> bool:
    """Return whether the template is an attribute that is not known yet."""
    name = _TEMPLATE_PROPERTIES.get(node.category)
    return bool(name and template_values.is_unknown(node[name]))


def build_child_stack(node: ResourceNode, row: StackRow | None) -> Stack:
    """Return the unsaved stack that an OS::Heat::Stack sends to Heat's API.

    :param row: the stored child stack, if it exists.
    """
    parent = node.stack_node.heat_stack
    template = Template(
        _parse_template(node['template']),
        files=parent.t.files,
        env=environment.get_child_environment(
            parent.env, _get_parameters(node, 'parameters')
        ),
    )
    name = row.name if row else f'{parent.name}-{node.name}'
    return heat_engine.build_unsaved_stack(parent.context, name, template)


def build_url_stack(node: ResourceNode, row: StackRow | None) -> Stack:
    """Return the unsaved nested stack of an AWS::CloudFormation::Stack.

    :param row: the stored nested stack, if it exists.
    """
    return heat_engine.build_nested_stack(
        _build_resource(node),
        _fetch_template(node),
        _get_parameters(node, 'Parameters'),
        row,
    )


def _build_resource(node: ResourceNode) -> StackResource:
    return heat_engine.build_unsaved_resource(
        node.stack_node.heat_stack, node.definition, node.get_properties()
    )


def _fetch_template(node: ResourceNode) -> dict[str, Any]:
    """Return the template at ``TemplateURL``, once for each tree and URL."""
    tree, url = node.stack_node.tree, str(node['TemplateURL'])
    if url not in tree.templates_by_url:
        tree.templates_by_url[url] = (
            _parse_template(node.stack_node.heat_stack.t.files[url])
            if tree.is_offline
            else _build_resource(node).child_template()
        )
    return tree.templates_by_url[url]


def _parse_template(text: object) -> dict[str, Any]:
    if not isinstance(text, str):
        raise TypeError('The template must be a string, as get_file returns.')
    yaml_limits.check_expansion(text)
    return dict(template_format.parse(text))


def _get_parameters(node: ResourceNode, name: str) -> dict[str, Any]:
    parameters = node[name] or {}
    if not isinstance(parameters, Mapping):
        raise TypeError(f'{name} must be a map.')
    return dict(parameters)


def _check_template_url(node: ResourceNode) -> str | None:
    files = node.stack_node.heat_stack.t.files
    url = str(node['TemplateURL'])
    # The tree substitutes "<PATH>" for the ID of a new resource.
    if '<' in url:
        return 'its TemplateURL is not known yet'
    if node.stack_node.tree.is_offline and url not in files:
        return 'its TemplateURL is not among the files of an offline plan'
    # Another resource may publish the template before Heat fetches it.
    try:
        _fetch_template(node)
    except (exception.HeatException, TypeError, ValueError) as error:
        return f'its template cannot be read ({error})'
    return None


def _check_context(node: ResourceNode) -> str | None:
    context = node['context'] or {}
    if not isinstance(context, Mapping):
        return 'its context is not known yet'
    if context.get('credential_secret_id'):
        return 'its credential_secret_id may be that of another project'
    region = context.get('region_name')
    if region and (
        node.stack_node.tree.is_offline
        or region != _get_local_region(node.stack_node.heat_stack.context)
    ):
        return f'it is in the region {region}'
    return None


def _get_local_region(context: RequestContext) -> str | None:
    """Return the configured region, or else the only one that has Heat."""
    region: str | None = (
        context.region_name or cfg.CONF.region_name_for_services
    )
    if region:
        return region
    access = context.auth_plugin.get_access(context.keystone_session)
    endpoints = access.service_catalog.get_endpoint_data_list('orchestration')
    regions = {endpoint.region_name for endpoint in endpoints}
    return regions.pop() if len(regions) == 1 else None


def _check_depth(node: ResourceNode) -> str | None:
    """Heat sets no limit, so a template could include itself without end."""
    depth, ancestor = 0, node.stack_node.parent
    while ancestor:
        depth += ancestor.category is ResourceCategory.CHILD_STACK
        ancestor = ancestor.stack_node.parent
    if depth >= cfg.CONF.max_nested_stack_depth:
        return f'it is nested in {depth} other OS::Heat::Stack resources'
    return None


def _include_existing_stack(node: ResourceNode) -> str | None:
    """Add an unlinked child to the record set, or return why it cannot be."""
    tree, record = node.stack_node.tree, node.record
    record_set = tree.record_set
    if tree.is_adopting:
        return 'it is adopted'
    if not (record_set and record and record.physical_id) or node.is_replaced:
        return None
    child = record_set.find_child_row(record)
    if not child:
        is_deleted = not record_set.get_stack_row(record.physical_id)
        if is_deleted and LINKED_STACK_KEY in record.data:
            return None
        return 'it has not created its stack in this region and project'
    context = node.stack_node.heat_stack.context
    if _has_own_plan(ResourceRecordSet(context, child.id)):
        return (
            'its stack has a plan of its own; remove the groups from it in an '
            'earlier update, or replace it'
        )
    record_set.include_child(record, child)
    return None


def _has_own_plan(record_set: ResourceRecordSet) -> bool:
    """Return whether a stored resource is, or refers to, a group."""
    for record in record_set:
        references: list[object] = [record.physical_id]
        if TRACKED_KEY in record.data:
            properties = record_set.get_properties(record)
            references += [
                (properties.get('scheduler_hints') or {}).get('group'),
                *template_values.iter_names(properties.get('resource_group')),
            ]
        if any(map(is_group_id, references)):
            return True
    return False
