"""Prevent Heat's groups from removing a member that is FAILED but intact."""

import functools
from typing import Any

from heat.engine import resource
from heat.engine.resources.openstack.heat import resource_group

from heat_sched_plugins.conductor import api
from heat_sched_plugins.stacks import scaling_members
from heat_sched_plugins.stacks.heat_db import TRACKED_KEY, ResourceRecordSet
from heat_sched_plugins.stacks.heat_engine import (
    RPC_RESOURCE_NAME,
    RPC_RESOURCE_STATUS,
)
from heat_sched_plugins.stacks.resource_locator import ResourceLocator


class MemberStatusMixin(resource.Resource):
    """Makes a Heat group type count its FAILED members that are intact.

    It applies while the stack tree has a group, and afterwards for as long as
    any former member remains: a server or volume that has the tracked flag.
    In any other tree, Heat's own counting is unchanged.
    """

    def rpc_client(self) -> Any:
        # Heat counts and orders the members by the states that it reads here.
        return _MemberStatusClient(super().rpc_client(), self)

    def list_counted_names(self) -> set[str]:
        """Return the members that count as healthy, even if FAILED."""
        record_set = ResourceRecordSet(
            self.context, self._locator.root_stack_id
        )
        # An update may remove the policy that made a member fail.
        had_groups = any(TRACKED_KEY in record.data for record in record_set)
        if not (had_groups or self._has_groups):
            return set()
        stack_id = str(self.resource_id)
        members = scaling_members.list_members(
            record_set, stack_id, record_set.list_names(stack_id), self.data()
        )
        return {member.name for member in members if member.is_counted}

    @functools.cached_property
    def _locator(self) -> ResourceLocator:
        return ResourceLocator(self)

    @functools.cached_property
    def _has_groups(self) -> bool:
        return bool(self.id) and api.has_groups(self.context, self._locator)


class HeatResourceGroup(MemberStatusMixin, resource_group.ResourceGroup):
    # Heat takes a type's description from its docstring. The mixin is needed
    # because a rolling update that lowers the count deletes FAILED indexes.
    __doc__ = resource_group.ResourceGroup.__doc__


class _MemberStatusClient:
    """Wraps Heat's RPC client to report only unhealthy members as FAILED."""

    def __init__(self, client: Any, group: MemberStatusMixin) -> None:
        self._client = client
        self._group = group

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def list_stack_resources(
        self, *args: Any, **kwargs: Any
    ) -> list[dict[str, Any]]:
        group = self._group
        members: list[dict[str, Any]] = self._client.list_stack_resources(
            *args, **kwargs
        )
        failed = [
            member
            for member in members
            if member[RPC_RESOURCE_STATUS] == group.FAILED
        ]
        counted_names = group.list_counted_names() if failed else ()
        for member in failed:
            if member[RPC_RESOURCE_NAME] in counted_names:
                member[RPC_RESOURCE_STATUS] = group.COMPLETE
        return members
