"""The Nova server groups that enforce the delegated policies of a stack.

A name prefix identifies them, so that a crash cannot orphan one.
"""

import contextlib
from collections.abc import Collection, Mapping, Sequence

from heat.common.context import RequestContext
from novaclient import exceptions as nova_exceptions
from novaclient.v2.server_groups import ServerGroup

from heat_sched_plugins.clients.base import NovaClient
from heat_sched_plugins.conductor.drivers import zone_client
from heat_sched_plugins.db import locks, plan_store
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.planning.zones.policy_delegation import (
    Delegation,
    UnenforceablePolicy,
)

_MAX_NAME_LENGTH = 255


class ServerGroups:
    """Creates and deletes the Nova server groups of one root stack."""

    def __init__(self, context: RequestContext, root_stack_id: str) -> None:
        self._context = context
        self._root_stack_id = root_stack_id
        self._name_prefix = f'heat-sched:{root_stack_id}:'

    def ensure_groups(
        self,
        delegations: Sequence[Delegation],
        existing_ids: Mapping[str, str | None],
        new_paths: Collection[str],
        failed_ids: Collection[str | None],
        dry_run: bool = False,
    ) -> dict[str, str]:
        """Create the missing groups, and return all IDs by policy path.

        :param existing_ids: the IDs of the servers that exist, by path.
        :param new_paths: the paths of the servers to create.
        :param failed_ids: the IDs of failed servers, which Heat deletes first.
        :param dry_run: only validate, and return no group.
        :raises UnenforceablePolicy: before any group is created.
        """
        if not delegations:
            return {}
        stack_groups = self._list_groups()
        matches = [
            (d, self._find_group(d, stack_groups, existing_ids))
            for d in delegations
        ]
        with zone_client.open_client(self._context) as nova:
            _check_group_quotas(nova, matches, new_paths, failed_ids)
            if dry_run:
                return {}
            return {
                d.policy.path: (group or self._create_group(nova, d)).id
                for d, group in matches
            }

    def delete_unused_groups(self) -> None:
        """Delete the empty groups that the plan does not reference.

        A group with servers is kept: a rollback could not add them again.
        """
        if not self._list_unused_ids():
            return
        # A running plan may have created a group and not yet recorded it.
        with (
            locks.lock_stack(self._root_stack_id),
            zone_client.open_client(self._context) as nova,
        ):
            for group_id in self._list_unused_ids():
                with contextlib.suppress(nova_exceptions.NotFound):
                    nova.server_groups.delete(group_id)

    def _list_unused_ids(self) -> set[str]:
        plan = plan_store.get_plan(self._root_stack_id)
        document = plan_store.load_document(plan)
        used_ids = document.nova_groups.values() if document else ()
        return {
            group.id
            for group in self._list_groups()
            if not (group.members or group.id in used_ids)
        }

    def _list_groups(self) -> list[ServerGroup]:
        with zone_client.open_client(self._context) as nova:
            groups = nova.server_groups.list()
        return [g for g in groups if g.name.startswith(self._name_prefix)]

    def _build_name(self, delegation: Delegation) -> str:
        max_path_length = _MAX_NAME_LENGTH - len(self._name_prefix)
        return self._name_prefix + delegation.policy.path[-max_path_length:]

    def _find_group(
        self,
        delegation: Delegation,
        stack_groups: list[ServerGroup],
        existing_ids: Mapping[str, str | None],
    ) -> ServerGroup | None:
        candidates = [
            group
            for group in stack_groups
            if (group.policy, group.rules)
            == (delegation.nova_policy, delegation.rules)
        ]
        paths = [path for path in delegation.servers if path in existing_ids]
        if not paths:
            name = self._build_name(delegation)
            return next((g for g in candidates if g.name == name), None)
        # Matching by members allows an update to rename the policy.
        paths_to_replace = paths
        for group in candidates:
            missing_paths = [
                path
                for path in paths
                if existing_ids[path] not in group.members
            ]
            if not missing_paths:
                return group
            paths_to_replace = min(paths_to_replace, missing_paths, key=len)
        raise UnenforceablePolicy(
            delegation.policy,
            f'Nova cannot add an existing server to a server group, or change '
            f"a group's policy. Replace {format_names(paths_to_replace)} by "
            f'marking each unhealthy, and update again',
        )

    def _create_group(
        self, nova: NovaClient, delegation: Delegation
    ) -> ServerGroup:
        return nova.server_groups.create(
            name=self._build_name(delegation),
            policy=delegation.nova_policy,
            rules=dict(delegation.rules),
        )


def _check_group_quotas(
    nova: NovaClient,
    matches: Sequence[tuple[Delegation, ServerGroup | None]],
    new_paths: Collection[str],
    failed_ids: Collection[str | None],
) -> None:
    """Check the quotas on server groups and on their members.

    :param matches: each delegation with its existing group, if it has one.
    """
    limits = {limit.name: limit.value for limit in nova.limits.get().absolute}
    group_count = limits['totalServerGroupsUsed']
    for delegation, group in matches:
        if new_count := len(set(delegation.servers).intersection(new_paths)):
            member_ids = set(group.members if group else ()) - set(failed_ids)
            _check_limit(
                delegation,
                len(member_ids) + new_count,
                'member',
                limits['maxServerGroupMembers'],
                ' per group',
            )
        if not group:
            group_count += 1
            max_groups = limits['maxServerGroups']
            _check_limit(delegation, group_count, 'server group', max_groups)


def _check_limit(
    delegation: Delegation, count: int, noun: str, limit: int, scope: str = ''
) -> None:
    # With unified limits, Nova shows 0 for a limit that it does not enforce.
    if 0 < limit < count:
        raise UnenforceablePolicy(
            delegation.policy,
            f'it requires {format_count(count, noun)} in Nova, and the '
            f"project's quota is {limit}{scope}",
        )
