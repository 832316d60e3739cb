"""OS::Scheduler::ServerGroup."""

import copy

from heat.engine import properties
from heat.engine.resources.openstack.nova import server_group

from heat_sched_plugins.resources import attributes, base
from heat_sched_plugins.stacks.resource_category import ResourceCategory


def _copy_as_updatable(schema: properties.Schema) -> properties.Schema:
    schema = copy.copy(schema)
    schema.update_allowed = True
    return schema


class ServerGroup(base.BaseGroup):
    """A group and one policy, with the properties of OS::Nova::ServerGroup.

    Servers join by the scheduler hint "group". Unlike a Nova server group, it
    is placed as a whole before any server is created, and has no size quota.

    To use it without editing a template, put the line
    "OS::Nova::ServerGroup: OS::Scheduler::ServerGroup" in the
    resource_registry of the stack's environment.
    """

    placement_category = ResourceCategory.SERVER_GROUP

    properties_schema = {
        name: _copy_as_updatable(schema)
        for name, schema in server_group.ServerGroup.properties_schema.items()
    }

    attributes_schema = attributes.GROUP_SCHEMA | attributes.POLICY_SCHEMA

    def handle_check(self) -> None:
        attributes.check_policy(self.get_placement_status(), self.locator.path)
