"""Read the groups and policies that a stack tree declares."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oslo_utils import strutils

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model import group_ids, policies
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.request import Group, Policy, PolicyOrigin
from heat_sched_plugins.planning import matching
from heat_sched_plugins.stacks import (
    lease_scope,
    template_values,
)
from heat_sched_plugins.stacks.member_selectors import Selection, Selector
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.region_groups import RegionDefinitions
from heat_sched_plugins.stacks.resource_category import (
    GROUPS,
    PLACEABLE,
    ResourceCategory,
)
from heat_sched_plugins.stacks.tree import StackTree

_GROUP_TYPES = 'OS::Scheduler::ResourceGroup or OS::Scheduler::ServerGroup'

#: By group path, the paths of its direct members as an ordered set.
_DirectMembers = dict[str, dict[str, None]]


class GroupDefinitions:
    """The validated groups, policies and leases of a stack tree.

    :param levels: the topology levels that a policy may name.
    :raises InvalidInput: if a reference, selector or policy is invalid.
    """

    def __init__(self, tree: StackTree, levels: Sequence[str]) -> None:
        self._tree = tree
        tree.levels = levels
        #: The region groups, which have no server or policy in ``groups``.
        self.regions = RegionDefinitions(tree)
        self.groups = {
            path: Group(path, tuple(members))
            for path, members in self._collect_direct_members().items()
        }
        matching.validate_groups(self.groups)
        #: The paths of the groups that have ``location_metadata``.
        self.metadata_groups = frozenset(self._iter_metadata_groups())

        #: The placement policies, which exclude the leases.
        self.policies: list[Policy] = []
        #: The group of each policy whose properties are not known yet.
        self.unresolved: dict[str, str] = {}
        leases = []
        for node in tree.nodes.values():
            if node.path in self.regions.policy_paths:
                continue
            policy = self._parse_policy(node)
            if isinstance(policy, policies.Lease):
                leases.append(policy)
            elif policy:
                self.policies.append(matching.normalize_level(policy, levels))
        self.regions.validate_separation(
            self.groups,
            {p.path: p.group for p in (*self.policies, *leases)}
            | self.unresolved,
        )
        self.lease_scopes = lease_scope.build_lease_scopes(
            tree, self.groups, leases
        )
        #: The paths of the groups that other stacks may join.
        self.shared_groups = frozenset(self._iter_shared_groups(leases))

    def _iter_shared_groups(self, leases: Sequence[Policy]) -> Iterator[str]:
        lease_paths = {lease.group: lease.path for lease in leases}
        nodes = self._tree.nodes_by_category
        for node in nodes[ResourceCategory.SERVER_GROUP]:
            if node.path not in lease_paths:
                yield node.path
        for node in nodes[ResourceCategory.GROUP]:
            if template_values.is_unknown(node['shared']):
                self._tree.is_partial = True
                yield node.path
            elif strutils.bool_from_string(node['shared']):
                if lease_path := lease_paths.get(node.path):
                    raise InvalidInput(
                        f'Policy {lease_path}: a lease cannot apply to '
                        f'{node.path}, because that group is shared.'
                    )
                yield node.path

    def _iter_metadata_groups(self) -> Iterator[str]:
        for group in self._tree.nodes_by_category[ResourceCategory.GROUP]:
            value = group['location_metadata']
            if template_values.is_unknown(value):
                self._tree.is_partial = True
            elif strutils.bool_from_string(value):
                yield group.path

    def _collect_direct_members(self) -> _DirectMembers:
        nodes = self._tree.nodes.values()
        direct_members: _DirectMembers = {
            node.path: {} for node in nodes if node.category in GROUPS
        }
        selections = []
        for node in nodes:
            for group_path in self._iter_joined_groups(node):
                direct_members.setdefault(group_path, {})[node.path] = None
            if (
                node.category is ResourceCategory.GROUP
                and node.path not in self.regions.groups
            ):
                for selection in self._select_members(node):
                    paths = (member.path for member in selection.members)
                    direct_members[node.path].update(dict.fromkeys(paths))
                    selections.append((node.path, selection))
        self._add_matched_groups(direct_members, selections)
        return direct_members

    def _iter_joined_groups(self, node: ResourceNode) -> Iterator[str]:
        """Yield the path of each group that a resource names.

        For a group of another stack, the path is its ID.
        """
        for name, reference in self._iter_references(node):
            if group_ids.is_foreign_group_id(
                reference, self._tree.root_stack_id
            ):
                yield reference
            elif group := self._resolve_group(node, name, reference):
                yield group.path

    def _iter_references(
        self, node: ResourceNode
    ) -> Iterator[tuple[str, str]]:
        """Yield the entries of ``resource_group``, and the hint "group".

        Each comes after the name of its source. A Nova group is omitted.
        """
        if node.category not in (*PLACEABLE, ResourceCategory.GROUP):
            return
        for reference in template_values.iter_names(node['resource_group']):
            yield 'resource_group', reference
        hints = node['scheduler_hints']
        is_server = node.category is ResourceCategory.SERVER
        if is_server and isinstance(hints, Mapping):
            hint = hints.get('group')
            hinted = self._tree.find_by_reference(hint)
            if group_ids.is_group_id(hint) or (
                hinted and hinted.category in GROUPS
            ):
                yield 'the hint "group"', str(hint)

    def _resolve_group(
        self, node: ResourceNode, property_name: str, reference: str
    ) -> ResourceNode | None:
        """Return the group to which a property of ``node`` refers.

        :returns: None if it is not known yet, or is mapped to OS::Heat::None.
        :raises InvalidInput: if it is anything but a group of this tree.
        """
        target = self._tree.find_by_reference(reference)
        if target and target.category in GROUPS:
            return target
        if template_values.is_unknown(reference):
            self._tree.is_partial = True
            return None
        if target and target.category is ResourceCategory.NONE_RESOURCE:
            return None
        if group_ids.is_foreign_group_id(reference, self._tree.root_stack_id):
            raise InvalidInput(
                f'{node.path}: {property_name} names a group of another '
                f'stack. Only that stack can set the policies of the group.'
            )
        group_paths = sorted(
            group.path
            for category in GROUPS
            for group in self._tree.nodes_by_category[category]
        )
        target_name = target.path if target else repr(reference)
        raise InvalidInput(
            f'{node.path}: {property_name} is {target_name}, which is not a '
            f'group. It takes {{get_resource: NAME}} of an {_GROUP_TYPES}; '
            f'this stack has {format_names(group_paths) or "none"}.'
        )

    def _select_members(self, group: ResourceNode) -> Iterator[Selection]:
        for entry in template_values.iter_names(group['members']):
            if template_values.is_unknown(entry):
                self._tree.is_partial = True
            else:
                yield Selector(group, entry).select_nodes()

    def _add_matched_groups(
        self,
        direct_members: _DirectMembers,
        selections: Sequence[tuple[str, Selection]],
    ) -> None:
        """Add the groups that globs match as members, except redundant ones.

        A group is redundant if it contains the selecting group, or if the glob
        also selects its servers: ``web*`` matches web1 and web_pair.
        """
        explicit = {
            path: list(paths) for path, paths in direct_members.items()
        }
        potential = {path: list(paths) for path, paths in explicit.items()}
        for path, selection in selections:
            potential[path] += [node.path for node in selection.matched_groups]
        for path, selection in selections:
            selected = {node.path for node in selection.members}
            categories = {node.category for node in selection.members}
            categories.add(ResourceCategory.SERVER)
            for group in selection.matched_groups:
                adds_leaves = not selected or any(
                    self._tree.nodes[descendant].category in categories
                    for descendant in _find_descendants(potential, group.path)
                    - selected
                )
                if adds_leaves and path not in _find_descendants(
                    explicit, group.path
                ):
                    direct_members[path][group.path] = None

    def _parse_policy(self, node: ResourceNode) -> Policy | None:
        """Return the policy of a node, or add it to ``unresolved``."""
        if node.category is ResourceCategory.SERVER_GROUP:
            origin = PolicyOrigin.SERVER_GROUP_RESOURCE
            group: ResourceNode | None = node
            properties = convert_nova_policy(
                node.path, node['policies'], node['rules']
            )
        elif node.category is ResourceCategory.POLICY:
            origin = PolicyOrigin.POLICY_RESOURCE
            properties = node.get_properties()
            reference = properties.pop('group', None)
            if not reference:
                raise InvalidInput(f'{node.path}: group is missing.')
            group = self._resolve_group(node, 'group', str(reference))
        else:
            return None
        if group and template_values.is_unknown(properties):
            self.unresolved[node.path] = group.path
        elif group:
            return policies.parse_policy(
                node.path, group.path, properties, origin=origin
            )
        return None


def convert_nova_policy(
    path: str, policy_names: object, rules: object
) -> dict[str, Any]:
    """Return a Nova server group's policy as OS::Scheduler::Policy properties.

    :param path: the name of the server group in error messages.
    :param policy_names: the ``policies`` property; anti-affinity if empty.
    :param rules: the ``rules`` property, which may be UNKNOWN.
    """
    names = list(template_values.iter_names(policy_names))
    name, *other_names = names or ['anti-affinity']
    if other_names:
        raise InvalidInput(f'{path}: policies takes exactly one policy.')
    max_per_host = (
        rules.get('max_server_per_host') if isinstance(rules, dict) else rules
    )
    if (
        max_per_host
        and name != 'anti-affinity'
        and not template_values.is_unknown([name, max_per_host])
    ):
        raise InvalidInput(
            f'{path}: max_server_per_host is valid only for anti-affinity, '
            f'not for {name}.'
        )
    return {
        'type': name.removeprefix('soft-'),
        'soft': name.startswith('soft-'),
        'max_per_domain': max_per_host or None,
    }


def _find_descendants(
    members_by_group: Mapping[str, Sequence[str]], group: str
) -> set[str]:
    descendants: set[str] = set()
    pending = [group]
    while pending:
        members = set(members_by_group.get(pending.pop(), ())) - descendants
        descendants |= members
        pending += members
    return descendants
