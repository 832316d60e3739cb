"""Ask a region's Heat, as the user, whether OS::Heat::Stack members fit."""

import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from heat.common import template_format
from heat.engine import environment
from heatclient import exc as heat_errors
from keystoneauth1 import exceptions as keystone_errors
from oslo_log import log

from heat_sched_plugins.planning.regions import RegionUnavailable
from heat_sched_plugins.stacks import template_values, yaml_limits
from heat_sched_plugins.stacks.heat_regions import RegionCatalog
from heat_sched_plugins.stacks.nodes import ResourceNode

LOG = log.getLogger(__name__)

#: The start of the stack name in the dry run of a create.
STACK_NAME_PREFIX = 'region-dry-run-'

#: The resource that makes the region plan all the servers of a dry run.
_GROUP_NAME = 'region_dry_run'
#: A resource whose attribute represents a value that is not known yet.
_UNKNOWN_NAME = 'region_dry_run_unknown'

_MISSING_TYPE_PATTERN = re.compile(r'Type \(OS::Scheduler::ResourceGroup\)')
_SYMBOLIC_REFERENCE_PATTERN = re.compile(r'<[^<>]+>')


class _DryRunUnsupported(RegionUnavailable):
    """The region's Heat is reachable, but cannot complete a dry run."""


def preview_creates(
    catalog: RegionCatalog, region: str, nodes: Sequence[ResourceNode]
) -> str | None:
    """Return why the region cannot create these stacks together, or None.

    They are the nested templates of one stack, which the region plans jointly.

    :raises RegionUnavailable: if the region cannot tell.
    """
    resources: dict[str, Any] = {_UNKNOWN_NAME: {'type': 'OS::Heat::None'}}
    files: dict[str, str] = {}
    registries = {}
    for index, node in enumerate(nodes):
        parameters, template = node['parameters'] or {}, _parse_template(node)
        if not (template and isinstance(parameters, Mapping)):
            continue
        name, file_name = (
            node.path.replace('/', '.'),
            f'member-dry-run-{index}.yaml',
        )
        files |= {**node.stack_node.heat_stack.t.files}
        files[file_name] = node['template']
        registry = _build_environment(node, {})['resource_registry']
        registries[name] = registry.get('resources', {})
        resources[name] = {
            'type': file_name,
            'properties': {
                key: _convert_parameter(node, template, key, value)
                for key, value in parameters.items()
            },
        }
    stack_environment = _build_environment(nodes[0], {})
    stack_environment['resource_registry']['resources'] = registries
    return _send_preview(
        region,
        catalog.create_client(region).stacks.preview,
        {'heat_template_version': '2013-05-23', 'resources': resources},
        stack_name=f'{STACK_NAME_PREFIX}{uuid.uuid4()}',
        files=files,
        environment=stack_environment,
    )


def preview_update(
    catalog: RegionCatalog, region: str, node: ResourceNode
) -> str | None:
    """Return why the region rejects an existing stack's update, or None.

    :raises RegionUnavailable: if the region is unreachable.
    """
    parameters, template = node['parameters'] or {}, _parse_template(node)
    if not template or _is_unknown(node, parameters):
        return None
    try:
        return _send_preview(
            region,
            catalog.create_client(region).stacks.preview_update,
            template,
            stack_id=node.physical_id,
            parameters=parameters,
            files=dict(node.stack_node.heat_stack.t.files),
            environment=_build_environment(node, parameters),
        )
    except _DryRunUnsupported:
        return None


def _send_preview(
    region: str,
    send_request: Callable[..., object],
    template: Mapping[str, Any],
    selectors: Sequence[str] = ('*',),
    **fields: object,
) -> str | None:
    """Preview ``template`` with a group added, and return any rejection."""
    extended_template = dict(template)
    if 'heat_template_version' in template:
        extended_template['resources'] = {
            **(template.get('resources') or {}),
            _GROUP_NAME: {
                'type': 'OS::Scheduler::ResourceGroup',
                'properties': {'members': selectors},
            },
        }
    try:
        send_request(template=extended_template, **fields)
        return None
    except heat_errors.HTTPBadRequest as error:
        reason = str(error).removeprefix('ERROR: ')
    except heat_errors.HTTPException as error:
        LOG.warning('The dry run in region %s failed: %s', region, error)
        raise _DryRunUnsupported(
            f'The dry run in {region} failed with HTTP {error.code}.'
        ) from None
    except keystone_errors.ClientException as error:
        LOG.warning('The Heat of region %s is unreachable: %s', region, error)
        raise RegionUnavailable(
            f'The Heat of {region} is unreachable.'
        ) from None
    if _MISSING_TYPE_PATTERN.search(reason):
        raise _DryRunUnsupported(
            f'The Heat of {region} lacks the OS::Scheduler types.'
        )
    if selectors and f'{_GROUP_NAME}: members has' in reason:
        # Some servers cannot be members, so only the stack's own groups count.
        return _send_preview(region, send_request, template, (), **fields)
    return reason


def _parse_template(node: ResourceNode) -> dict[str, Any] | None:
    """Return None if it is unknown, or if Heat's validation rejects it."""
    if template_values.is_unknown(text := node['template']):
        return None
    try:
        yaml_limits.check_expansion(text)
        return dict(template_format.parse(text))
    except (TypeError, ValueError):
        return None


def _build_environment(
    node: ResourceNode, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    child_environment = environment.get_child_environment(
        node.stack_node.heat_stack.env, parameters
    )
    return dict(child_environment.user_env_as_dict())


def _convert_parameter(
    node: ResourceNode, template: Mapping[str, Any], name: str, value: object
) -> object:
    """Return a parameter's value as the property of a nested template."""
    if _is_unknown(node, value):
        return {'get_attr': [_UNKNOWN_NAME, 'value']}
    schema = (template.get('parameters') or {}).get(name) or {}
    if isinstance(value, list) and schema.get('type') != 'json':
        return list(map(str, value))
    # A map could be parsed as an intrinsic function.
    return json.dumps(value) if isinstance(value, Mapping | list) else value


def _is_unknown(node: ResourceNode, value: object) -> bool:
    """Return whether a value depends on a resource that does not exist."""
    return template_values.is_unknown(value) or any(
        node.stack_node.tree.find_by_reference(text)
        for text in _SYMBOLIC_REFERENCE_PATTERN.findall(str(value))
    )
