"""The type names under which Heat registers the resource classes."""

from heat_sched_plugins.resources.child_stack import ChildStack
from heat_sched_plugins.resources.group import ResourceGroup
from heat_sched_plugins.resources.member_status import HeatResourceGroup
from heat_sched_plugins.resources.nova_server_group import NovaServerGroup
from heat_sched_plugins.resources.policy import Policy
from heat_sched_plugins.resources.scaling_group import AutoScalingGroup
from heat_sched_plugins.resources.server import Server
from heat_sched_plugins.resources.server_group import ServerGroup
from heat_sched_plugins.resources.volume import Volume


def resource_mapping() -> dict[str, type]:
    """Return the classes by type name. Most replace Heat's own."""
    return {
        'OS::Scheduler::ResourceGroup': ResourceGroup,
        'OS::Scheduler::Policy': Policy,
        'OS::Scheduler::ServerGroup': ServerGroup,
        'OS::Heat::AutoScalingGroup': AutoScalingGroup,
        'OS::Heat::ResourceGroup': HeatResourceGroup,
        'OS::Heat::Stack': ChildStack,
        'OS::Nova::Server': Server,
        'OS::Nova::ServerGroup': NovaServerGroup,
        'OS::Cinder::Volume': Volume,
    }
