"""Combine a stack tree's groups, members and policies into a request."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model import group_ids, numa_guest, policies
from heat_sched_plugins.model.cloud import DEFAULT_ZONE, ZONE, Cloud, Kind
from heat_sched_plugins.model.request import (
    Group,
    Member,
    Policy,
    PolicyOrigin,
    Request,
)
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning import contested_domains
from heat_sched_plugins.stacks import (
    create_stages,
    lease_scope,
    member_specs,
    nova_zones,
    port_devices,
)
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from heat_sched_plugins.stacks.implicit_policies import (
    ImplicitPolicy,
    ImplicitPolicyBuilder,
)
from heat_sched_plugins.stacks.name_resolver import NameResolver
from heat_sched_plugins.stacks.resource_category import (
    PLACEABLE,
    ResourceCategory,
)
from heat_sched_plugins.stacks.tree import StackTree

#: The weight of a hard policy while it is planned as a soft one.
RELAXED_HARD_POLICY_WEIGHT = 10_000

#: By the type of a hint's policy, the filter without which Nova ignores it.
_HINT_FILTERS = {
    'affinity': 'SameHostFilter',
    'anti-affinity': 'DifferentHostFilter',
}


class RequestBuilder:
    """Reads a stack tree's requirements, and builds requests from them.

    :param levels: the topology levels that a policy may name.
    :param validate_groups: called before any name is resolved.
    :param includes_ungrouped: the servers and volumes in no group are members
        too.
    :raises InvalidInput: if a group, policy or member is invalid.
    """

    def __init__(
        self,
        tree: StackTree,
        levels: Sequence[str],
        resolver: NameResolver,
        validate_groups: Callable[[GroupDefinitions], object] | None = None,
        includes_ungrouped: bool = False,
    ) -> None:
        self.tree = tree
        self.definitions = GroupDefinitions(tree, levels)
        if validate_groups:
            validate_groups(self.definitions)
        grouped_nodes = {
            path: node
            for group in self.definitions.groups.values()
            for path in group.members
            if (node := tree.nodes[path]).category in PLACEABLE
        }
        for path, node in grouped_nodes.items():
            if node['backup_id'] and not node.physical_id:
                raise InvalidInput(
                    f'{path}: a volume that is restored from a backup cannot '
                    f'be in a group, since Cinder takes no hints for it.'
                )
        if includes_ungrouped:
            grouped_nodes |= {
                path: node
                for path, node in tree.nodes.items()
                if node.category in PLACEABLE
            }
        self.implicit = ImplicitPolicyBuilder(tree, grouped_nodes, resolver)
        planned_nodes = grouped_nodes | self.implicit.attached_volumes
        #: The members of groups, and the volumes that they use.
        self.members = {
            path: member_specs.build_member(node, resolver)
            for path, node in planned_nodes.items()
        }
        for scope in self.definitions.lease_scopes:
            if scope.lease.reservation:
                for path in scope.servers:
                    self.members[path] = lease_scope.apply_blazar_reservation(
                        self.members[path], scope.lease
                    )
        self._add_hardware_requirements(resolver)
        #: The members of the stack's groups that belong to other stacks.
        self.linked_members: Mapping[str, Member] = {}
        self._linked_groups: Mapping[str, Group] = {}
        self._alternates: contested_domains.AlternateLocations = {}

    def link_groups(
        self,
        groups: Mapping[str, Group],
        policies: Sequence[Policy],
        members: Mapping[str, Member],
        alternates: contested_domains.AlternateLocations,
    ) -> None:
        """Replace the declared groups and policies with their merged view.

        ``definitions.groups`` then still lists only this stack's leaves.

        :param members: the other stacks' members, with their hosts.
        :param alternates: their other possible locations.
        """
        self._alternates = alternates
        self._linked_groups, self.linked_members = groups, members
        self.definitions.policies = list(policies)
        self.definitions.groups = _restrict_groups(groups, self.members)

    @property
    def has_volumes(self) -> bool:
        """Whether planning needs Cinder's backends."""
        members = (*self.members.values(), *self.linked_members.values())
        kinds = [member.kind for member in members]
        kinds += [kind for kind, _ in self.implicit.external_members.values()]
        return Kind.VOLUME in kinds

    def get_warnings(self) -> Iterator[str]:
        """Yield a warning for each input that is unknown before a create."""
        if self.tree.is_partial:
            yield 'Some members depend on resources that do not exist yet.'
        for path in self.definitions.unresolved:
            yield (
                f'Policy {path} is omitted: its properties are not known yet.'
            )
        for path in filter(group_ids.is_group_id, self.definitions.groups):
            yield (
                f'The policies and the other members of group {path} are '
                f'omitted: it belongs to another stack.'
            )
        for path, member in self.members.items():
            if member.flavor is member_specs.UNKNOWN_FLAVOR:
                yield f'{path} counts as 1 vCPU: its flavor is not known yet.'

    def is_provisional(self, path: str) -> bool:
        """Return whether a member must be planned again at its create."""
        return path in self.implicit.provisional_paths or bool(
            self._list_unresolved_policies(path)
        )

    def require_resolved(self, path: str) -> None:
        """Raise InvalidInput if a policy of a member is not known yet."""
        if unresolved := self._list_unresolved_policies(path):
            raise InvalidInput(
                f'{path} is ready to be created, but the properties of its '
                f'policy {unresolved[0]} come from a resource that is not. '
                f'Add that resource to its depends_on.'
            )

    def build_request(
        self,
        members: Mapping[str, Member],
        cloud: Cloud,
        project: str | None = None,
        tracked: Collection[str] = (),
        is_partial: bool = False,
    ) -> Request:
        """Return the request for the members that exist or will be created.

        :param tracked: the paths of volumes that an earlier plan placed. They
            stay in the request even if no policy constrains them any more.
        :param is_partial: the stack will have more members than ``members``.
        """
        implicit_policies = self._select_implicit_policies(members, cloud)
        omitted_paths = {
            *self.implicit.attached_volumes,
            *self.implicit.external_members,
        }.difference(
            tracked, *(policy.member_paths for policy in implicit_policies)
        )
        included = {
            path: member
            for path, member in members.items()
            if path not in omitted_paths
        } | {
            path: member
            for path, member in self.linked_members.items()
            if member.host in cloud.by_name
        }
        groups = _restrict_groups(
            self._linked_groups or self.definitions.groups, included
        )
        # A volume that is attached twice yields one name twice.
        policies_by_name = {}
        for implicit in implicit_policies:
            name = implicit.name
            groups[name] = Group(name, implicit.member_paths)
            policies_by_name[name] = policies.parse_policy(
                name, name, implicit.properties, origin=implicit.origin
            )
        request = Request(
            included,
            groups,
            (*self._relax_policies(is_partial), *policies_by_name.values()),
            project,
            self._indexed_groups,
        )
        request = contested_domains.avoid_contested_domains(
            request, cloud, self._alternates
        )
        return nova_zones.apply_default_zone(request, cloud)

    def _add_hardware_requirements(self, resolver: NameResolver) -> None:
        for path, member in self.members.items():
            if member.kind is Kind.SERVER:
                self.members[path] = port_devices.add_port_requests(
                    member, self.tree.nodes[path], resolver
                )
        guest_paths = {
            path
            for path, member in self.members.items()
            if numa_guest.needs_hardware(member)
        }
        stages = create_stages.compute_stages(self.tree.root, guest_paths)
        for path, stage in stages.items():
            self.members[path] = dataclasses.replace(
                self.members[path], create_stage=stage
            )

    def _select_implicit_policies(
        self, members: Mapping[str, Member], cloud: Cloud
    ) -> list[ImplicitPolicy]:
        """Return the implicit policies that constrain the plan."""
        policy_filter = _ImplicitPolicyFilter(
            cloud, members, self.implicit.clone_sources
        )
        restricted = (
            dataclasses.replace(
                policy,
                member_paths=tuple(
                    path for path in policy.member_paths if path in members
                ),
            )
            for policy in self.implicit.policies
        )
        return [
            _relax_attachment(policy, cloud.rules)
            for policy in restricted
            if policy_filter.constrains_plan(policy)
        ]

    def _relax_policies(self, is_partial: bool) -> Iterator[Policy]:
        """Yield the policies, as soft if missing members may satisfy them."""
        is_partial = is_partial or self.tree.is_partial
        for policy in self.definitions.policies:
            if (
                is_partial
                and policy.improves_with_more_members
                and not policy.soft
            ):
                yield dataclasses.replace(
                    policy, soft=True, weight=RELAXED_HARD_POLICY_WEIGHT
                )
            else:
                yield policy

    def _list_unresolved_policies(self, member_path: str) -> list[str]:
        return [
            policy_path
            for policy_path, group in self.definitions.unresolved.items()
            if member_path in self._declared_request.get_leaves(group)
        ]

    @functools.cached_property
    def _declared_request(self) -> Request:
        return Request(self.members, self.definitions.groups)

    @functools.cached_property
    def _indexed_groups(self) -> tuple[tuple[str, ...], ...]:
        """The index paths of each OS::Heat::ResourceGroup, in order."""
        nodes = self.tree.nodes_by_category
        return tuple(
            tuple(index.path for index in group.nested_stack.nodes.values())
            for group in nodes[ResourceCategory.HEAT_RESOURCE_GROUP]
            if group.nested_stack
        )


def _restrict_groups(
    groups: Mapping[str, Group], leaves: Collection[str]
) -> dict[str, Group]:
    """Return the groups without the servers and volumes not in ``leaves``."""
    return {
        path: Group(
            path, tuple(m for m in group.members if m in leaves or m in groups)
        )
        for path, group in groups.items()
    }


def _relax_attachment(
    policy: ImplicitPolicy, rules: SchedulerRules | None
) -> ImplicitPolicy:
    """Make a same-zone policy soft if Nova attaches volumes across zones."""
    if policy.origin is not PolicyOrigin.VOLUME_ATTACHMENT or not (
        rules and rules.cross_az_attach
    ):
        return policy
    soft = {'soft': True, 'weight': RELAXED_HARD_POLICY_WEIGHT}
    return dataclasses.replace(
        policy, properties={**policy.properties, **soft}
    )


class _ImplicitPolicyFilter:
    """Detects implicit policies that leave a plan nothing to decide."""

    def __init__(
        self,
        cloud: Cloud,
        members: Mapping[str, Member],
        clone_sources: Mapping[str, str],
    ) -> None:
        self._cloud = cloud
        self._members = members
        self._clone_sources = clone_sources

    def constrains_plan(self, policy: ImplicitPolicy) -> bool:
        """Return whether the policy restricts a member that has no host."""
        members = [self._members[path] for path in policy.member_paths]
        if len(members) < 2 or all(member.host for member in members):
            return False
        rules = self._cloud.rules
        if rules and policy.origin is PolicyOrigin.SCHEDULER_HINT:
            return rules.has_filter(_HINT_FILTERS[policy.properties['type']])
        if policy.origin is not PolicyOrigin.VOLUME_ATTACHMENT:
            return True
        if rules and not rules.cross_az_attach:
            return True
        fixed_zones = list(filter(None, map(self._get_fixed_zone, members)))
        if len(fixed_zones) == len(members):
            return False
        if fixed_zones:
            return fixed_zones[0] in self._shared_zones
        return bool(self._shared_zones)

    @functools.cached_property
    def _shared_zones(self) -> set[str | None]:
        """The availability zones that both Nova and Cinder have."""
        hosts = self._cloud.hosts
        nova_zones, cinder_zones = (
            {host.get_domain(ZONE) for host in hosts if host.kind is kind}
            for kind in (Kind.SERVER, Kind.VOLUME)
        )
        # A Cinder that has only the default zone is not configured for zones.
        if cinder_zones == {DEFAULT_ZONE}:
            return set()
        return nova_zones & cinder_zones

    def _get_fixed_zone(self, member: Member) -> str | None:
        if member.host:
            return self._cloud.by_name[member.host].get_domain(ZONE)
        source = self._members.get(self._clone_sources.get(member.path, ''))
        return self._get_fixed_zone(source) if source else member.zone
