"""Classify resource types for placement."""

import enum
from collections.abc import Callable, Mapping

from heat.engine.resources import template_resource
from heat.engine.resources.aws.cfn import stack as cfn_stack
from heat.engine.resources.openstack.cinder import volume, volume_type
from heat.engine.resources.openstack.heat import (
    autoscaling_group,
    none_resource,
    remote_stack,
    resource_chain,
    resource_group,
    software_deployment,
    value,
)
from heat.engine.resources.openstack.nova import flavor, server_group

from heat_sched_plugins.model.group_ids import build_group_id as build_group_id
from heat_sched_plugins.model.group_ids import is_group_id as is_group_id
from heat_sched_plugins.stacks import template_values


class ResourceCategory(enum.Enum):
    """How a resource type affects placement."""

    SERVER = enum.auto()
    VOLUME = enum.auto()
    #: OS::Scheduler::ResourceGroup.
    GROUP = enum.auto()
    POLICY = enum.auto()
    #: OS::Scheduler::ServerGroup: a group and its one policy.
    SERVER_GROUP = enum.auto()
    NOVA_SERVER_GROUP = enum.auto()
    VOLUME_ATTACHMENT = enum.auto()
    FLAVOR = enum.auto()
    VOLUME_TYPE = enum.auto()
    VALUE = enum.auto()
    NONE_RESOURCE = enum.auto()
    #: A nested template.
    TEMPLATE = enum.auto()
    #: OS::Heat::Stack.
    CHILD_STACK = enum.auto()
    #: AWS::CloudFormation::Stack.
    URL_STACK = enum.auto()
    HEAT_RESOURCE_GROUP = enum.auto()
    RESOURCE_CHAIN = enum.auto()
    AUTOSCALING_GROUP = enum.auto()
    OTHER = enum.auto()


PLACEABLE = frozenset({ResourceCategory.SERVER, ResourceCategory.VOLUME})
GROUPS = frozenset({ResourceCategory.GROUP, ResourceCategory.SERVER_GROUP})
#: The OS::Scheduler types, which an update always changes in place.
NEVER_REPLACED = GROUPS | {ResourceCategory.POLICY}
#: The categories whose nested stack has a template that a user wrote.
TEMPLATES = frozenset(
    {
        ResourceCategory.TEMPLATE,
        ResourceCategory.CHILD_STACK,
        ResourceCategory.URL_STACK,
    }
)
#: The categories whose nested stacks can be part of a stack tree.
NESTED = TEMPLATES | {
    ResourceCategory.HEAT_RESOURCE_GROUP,
    ResourceCategory.RESOURCE_CHAIN,
    ResourceCategory.AUTOSCALING_GROUP,
}

#: The first match applies: SoftwareDeploymentGroup subclasses ResourceGroup.
_HEAT_CLASSES = {
    software_deployment.SoftwareDeploymentGroup: ResourceCategory.OTHER,
    server_group.ServerGroup: ResourceCategory.NOVA_SERVER_GROUP,
    volume.CinderVolumeAttachment: ResourceCategory.VOLUME_ATTACHMENT,
    flavor.NovaFlavor: ResourceCategory.FLAVOR,
    volume_type.CinderVolumeType: ResourceCategory.VOLUME_TYPE,
    value.Value: ResourceCategory.VALUE,
    none_resource.NoneResource: ResourceCategory.NONE_RESOURCE,
    template_resource.TemplateResource: ResourceCategory.TEMPLATE,
    remote_stack.RemoteStack: ResourceCategory.CHILD_STACK,
    cfn_stack.NestedStack: ResourceCategory.URL_STACK,
    resource_group.ResourceGroup: ResourceCategory.HEAT_RESOURCE_GROUP,
    resource_chain.ResourceChain: ResourceCategory.RESOURCE_CHAIN,
    autoscaling_group.AutoScalingResourceGroup: (
        ResourceCategory.AUTOSCALING_GROUP
    ),
}


def get_category(resource_class: type) -> ResourceCategory:
    """Return the category of a resource class.

    The classes of this project declare theirs in ``placement_category``.
    """
    inherited = (
        category
        for base, category in _HEAT_CLASSES.items()
        if issubclass(resource_class, base)
    )
    declared: ResourceCategory | None = getattr(
        resource_class, 'placement_category', None
    )
    return declared or next(inherited, ResourceCategory.OTHER)


def list_group_ids(get_property: Callable[[str], object]) -> set[str]:
    """Return the group IDs in the properties of a server or volume."""
    references = [*template_values.iter_names(get_property('resource_group'))]
    if isinstance(hints := get_property('scheduler_hints'), Mapping):
        references.append(str(hints.get('group')))
    return set(filter(is_group_id, references))
