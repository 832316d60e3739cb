"""Detect resources that create servers outside the stack tree."""

from collections.abc import Set

from heat.common import exception, template_format
from heat.engine.resources import stack_resource
from heat.engine.resources.aws.ec2 import instance as ec2_instance
from heat.engine.resources.openstack.heat import (
    remote_stack,
    software_deployment,
)
from heat.engine.resources.openstack.magnum import cluster as magnum_cluster
from heat.engine.resources.openstack.nova import server
from heat.engine.resources.openstack.trove import cluster as trove_cluster
from heat.engine.resources.openstack.trove import instance as trove_instance
from heat.engine.template import Template

from heat_sched_plugins.stacks import yaml_limits
from heat_sched_plugins.stacks.nodes import ResourceNode, StackNode
from heat_sched_plugins.stacks.resource_category import (
    NESTED,
    ResourceCategory,
    get_category,
)

# StackResource covers OS::Heat::InstanceGroup, the AWS scaling group and load
# balancer, and other plugins' nested stacks.
_STACK_CLASSES = (stack_resource.StackResource, remote_stack.RemoteStack)
_SERVER_CLASSES = (
    ec2_instance.Instance,
    magnum_cluster.Cluster,
    server.Server,
    trove_cluster.TroveCluster,
    trove_instance.Instance,
)


def may_hide_members(
    node: ResourceNode, categories: Set[ResourceCategory]
) -> bool:
    """Return whether the node may create members that no plan can place.

    :param categories: the categories of member that a selector selects.
    """
    if not (node.exclusion_reason or _is_opaque(node.resource_class)):
        return False
    if issubclass(node.resource_class, remote_stack.RemoteStack):
        return _may_contain(node, categories)
    return True


def is_opaque_stack(node: ResourceNode) -> bool:
    """Return whether the node has a nested stack that the tree omits."""
    return bool(node.exclusion_reason) or (
        _is_opaque(node.resource_class)
        and issubclass(node.resource_class, _STACK_CLASSES)
    )


def find_declared_class(
    stack_node: StackNode, name: str, template: Template
) -> type:
    """Return the class of a resource of ``template``; ``object`` if unknown.

    It also works for a resource whose condition is false, which has no node.

    :param stack_node: the stack whose resource registry maps the type.
    """
    registry = stack_node.heat_stack.env.registry
    try:
        resource_class: type = registry.get_class_to_instantiate(
            template.t[template.RESOURCES][name][template.RES_TYPE],
            resource_name=name,
        )
    except exception.StackValidationFailed:
        return object
    return resource_class


def may_have_children(resource_class: type) -> bool:
    """Return whether the class is, or may substitute for, a nested stack."""
    return (
        resource_class is object
        or get_category(resource_class) is ResourceCategory.NONE_RESOURCE
        or issubclass(resource_class, _STACK_CLASSES)
    )


def _is_opaque(resource_class: type) -> bool:
    return (
        get_category(resource_class) is ResourceCategory.OTHER
        and issubclass(resource_class, _STACK_CLASSES + _SERVER_CLASSES)
        and not issubclass(
            resource_class, software_deployment.SoftwareDeploymentGroup
        )
    )


def _may_contain(
    remote: ResourceNode, categories: Set[ResourceCategory]
) -> bool:
    """Return False only if an OS::Heat::Stack's template excludes them."""
    try:
        yaml_limits.check_expansion(remote['template'])
        template = Template(template_format.parse(remote['template']))
        classes = [
            find_declared_class(remote.stack_node, name, template)
            for name in template.t.get(template.RESOURCES) or ()
        ]
    except (exception.HeatException, KeyError, TypeError, ValueError):
        return True
    return any(
        resource_class is object
        or _is_opaque(resource_class)
        or get_category(resource_class) in categories | NESTED
        for resource_class in classes
    )
