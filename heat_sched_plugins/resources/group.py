"""OS::Scheduler::ResourceGroup."""

from heat.engine import properties
from heat.engine.dependencies import Dependencies

from heat_sched_plugins.resources import (
    attributes,
    base,
    dependencies,
    group_member,
)
from heat_sched_plugins.resources.region_attributes import RegionAwareResource
from heat_sched_plugins.stacks.resource_category import ResourceCategory


class ResourceGroup(RegionAwareResource, base.BaseGroup):
    """A set of servers and volumes that are placed jointly.

    One plan places all the groups of a stack and its nested stacks before any
    server is created. If the capacity is insufficient for their members, or
    their hard policies cannot be satisfied, the stack fails with the cause.

    A server, a volume or another group joins by naming the group in its
    resource_group property, or by being listed in members. A server may also
    name the group in the scheduler hint "group". OS::Scheduler::Policy
    constrains the placement of the members.
    """

    placement_category = ResourceCategory.GROUP

    properties_schema = {
        dependencies.MEMBERS: properties.Schema(
            properties.Schema.LIST,
            'The members, each as {get_resource: NAME}, a name or a glob. "*" '
            'selects every server in this stack and its nested stacks. A '
            'nested stack, OS::Heat::ResourceGroup or '
            'OS::Heat::AutoScalingGroup selects every server in it.',
            update_allowed=True,
            allow_conversion=True,
        ),
        'shared': properties.Schema(
            properties.Schema.BOOLEAN,
            "If true, other stacks of the project may join by the group's ID, "
            'and its policies bind their members too. The group then lasts, '
            'with its policies, until its last member leaves.',
            default=False,
            update_allowed=True,
        ),
        'location_metadata': properties.Schema(
            properties.Schema.BOOLEAN,
            'Whether each server of the group and its nested groups has the '
            'Nova metadata "placement:LEVEL" for every level, with the values '
            'of the attribute placements. The metadata follows a migration, '
            'and never updates or replaces the server.',
            default=False,
            update_allowed=True,
        ),
        **group_member.PROPERTIES_SCHEMA,
    }

    attributes_schema = dict(attributes.GROUP_SCHEMA)

    def add_explicit_dependencies(self, deps: Dependencies) -> None:
        deps += (self, None)
        for edge in dependencies.get_dependency_edges(self):
            deps += edge
