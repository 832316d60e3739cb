"""OS::Heat::Stack, extended to take part in its parent's plan."""

from heat.engine.resources.openstack.heat import remote_stack

from heat_sched_plugins.resources.region_member import RegionMemberMixin
from heat_sched_plugins.resources.stack_link import StackLinkMixin


class ChildStack(RegionMemberMixin, StackLinkMixin, remote_stack.RemoteStack):
    __doc__ = remote_stack.RemoteStack.__doc__
