"""Read the groups of OS::Heat::Stack resources that have a region policy.

Whether such a stack is expanded depends on its membership, so membership is
read from the templates of its ancestors without evaluating any reference.
"""

import fnmatch
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from heat.engine import function
from heat.engine.hot.functions import GetResource
from oslo_utils import strutils

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.request import Group, Policy
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.regions import REGION
from heat_sched_plugins.stacks import heat_engine, template_values
from heat_sched_plugins.stacks.nodes import (
    BaseStackTree,
    ResourceNode,
    StackNode,
)
from heat_sched_plugins.stacks.resource_category import (
    NESTED,
    PLACEABLE,
    ResourceCategory,
)

#: In the resource data of an OS::Heat::Stack: the region of its stack.
REGION_KEY = 'placement_region'

#: The maximum number of members of one tree's region groups.
MAX_MEMBERS = 64


class _Declarations(NamedTuple):
    """The region policies of one template, by resource name."""

    #: The name of each policy's group.
    policy_groups: dict[str, str]
    #: The selectors of those groups and of the groups that they contain.
    selectors: dict[str, list[str]]


_declarations = weakref.WeakKeyDictionary[StackNode, _Declarations]()


def is_region_member(node: ResourceNode) -> bool:
    """Return whether a node is an OS::Heat::Stack under a region policy."""
    if node.category is not ResourceCategory.CHILD_STACK:
        return False
    ancestor: ResourceNode | None = node
    enclosing_children: list[ResourceNode] = []
    while ancestor:
        stack_node = ancestor.stack_node
        if (
            ancestor is not node
            and ancestor.category is ResourceCategory.CHILD_STACK
        ):
            enclosing_children.append(ancestor)
        if any(
            _is_selected(node, stack_node, selector)
            and not any(
                _is_selected(child, stack_node, selector)
                for child in enclosing_children
            )
            for selectors in _get_declarations(stack_node).selectors.values()
            for selector in selectors
        ):
            return True
        ancestor = stack_node.parent
    return False


def is_opaque_member(node: ResourceNode) -> bool:
    """Return whether a node is, or was, a member of a region group.

    The Heat of its region plans its hosts, so the tree does not expand it.
    """
    record = node.record
    return bool(record and REGION_KEY in record.data) or is_region_member(node)


def get_named_region(properties: Mapping[str, Any]) -> str | None:
    """Return an OS::Heat::Stack's ``region_name``, which may be UNKNOWN."""
    context = properties.get('context')
    if isinstance(context, Mapping):
        return context.get('region_name') or None
    return template_values.UNKNOWN if context else None


class RegionDefinitions:
    """The validated region groups and region policies of a stack tree.

    :raises InvalidInput: if a selector, member or policy is invalid.
    """

    def __init__(self, tree: BaseStackTree) -> None:
        self.groups: dict[str, Group] = {}
        self.members: dict[str, ResourceNode] = {}
        self.policies: list[Policy] = []
        #: The paths of all the policies, including the unresolved ones.
        self.policy_paths: set[str] = set()
        #: The group of each policy whose properties are not known yet.
        self.unresolved: dict[str, str] = {}
        policy_nodes = tree.nodes_by_category[ResourceCategory.POLICY]
        for stack_node in dict.fromkeys(n.stack_node for n in policy_nodes):
            policy_groups, selectors = _get_declarations(stack_node)
            nodes = stack_node.nodes
            for name in selectors:
                self._add_group(nodes[name], selectors)
            for name, group_name in policy_groups.items():
                self._add_policy(nodes[name], nodes[group_name])
        matching.validate_groups(self.groups)
        if len(self.members) > MAX_MEMBERS:
            raise InvalidInput(
                f'The region policies have {len(self.members)} members; the '
                f'limit is {MAX_MEMBERS}.'
            )

    def validate_separation(
        self,
        host_groups: Mapping[str, Group],
        policy_groups: Mapping[str, str],
    ) -> None:
        """Raise InvalidInput if a region group takes part in the host plan.

        :param host_groups: all the groups, as the host plan has them.
        :param policy_groups: by path, the group of each other policy.
        """
        relations = [
            *policy_groups.items(),
            *((m, g.path) for g in host_groups.values() for m in g.members),
        ]
        for first, second in relations:
            if (first in self.groups) != (second in self.groups):
                group, other = (
                    (first, second)
                    if first in self.groups
                    else (second, first)
                )
                raise InvalidInput(
                    f'{group} has a policy at the level {REGION}, so it '
                    f'cannot be combined with {other}. Such a group has only '
                    f'OS::Heat::Stack members and policies at that level.'
                )

    def _add_group(
        self, group: ResourceNode, selectors: Mapping[str, Sequence[str]]
    ) -> None:
        if strutils.bool_from_string(group['shared']):
            raise InvalidInput(
                f'{group.path} has a policy at the level {REGION}, so it '
                f'cannot be shared.'
            )
        paths = []
        for selector in selectors[group.name]:
            if selector in selectors:
                paths.append(group.stack_node.nodes[selector].path)
                continue
            for node in _select_stacks(group, selector):
                context = node['context']
                if isinstance(context, Mapping) and context.get(
                    'credential_secret_id'
                ):
                    raise InvalidInput(
                        f'{node.path} has credential_secret_id, so it cannot '
                        f'be a member of {group.path}: a region policy '
                        f'applies to the regions of one cloud.'
                    )
                self.members[node.path] = node
                paths.append(node.path)
        self.groups[group.path] = Group(
            group.path, tuple(dict.fromkeys(paths))
        )

    def _add_policy(self, node: ResourceNode, group: ResourceNode) -> None:
        self.policy_paths.add(node.path)
        properties = node.get_properties() | {'level': REGION}
        if template_values.is_unknown(properties):
            self.unresolved[node.path] = group.path
            return
        policy = policies.parse_policy(node.path, group.path, properties)
        if not (
            policy.domain_limit
            or policy.members_per_domain_limit
            or policy.balances_domains
        ):
            raise InvalidInput(
                f'Policy {node.path}: the level {REGION} takes the types '
                f'affinity, anti-affinity and spread, not {policy.type}.'
            )
        self.policies.append(policy)


def _get_declarations(stack_node: StackNode) -> _Declarations:
    if stack_node not in _declarations:
        _declarations[stack_node] = _read_declarations(stack_node)
    return _declarations[stack_node]


def _read_declarations(stack_node: StackNode) -> _Declarations:
    declarations = _Declarations({}, {})
    # An operator's level of that name takes precedence.
    if REGION in map(str.lower, stack_node.tree.levels):
        return declarations
    groups = {
        name: node
        for name, node in stack_node.nodes.items()
        if node.category is ResourceCategory.GROUP
    }
    for name, node in stack_node.nodes.items():
        if (
            node.category is not ResourceCategory.POLICY
            or str(node['level']).strip().lower() != REGION
        ):
            continue
        group_name = next(_iter_entries(node, 'group'), '')
        if group_name not in groups:
            raise InvalidInput(
                f'Policy {node.path}: at the level {REGION}, group must be '
                f'{{get_resource: NAME}} of an OS::Scheduler::ResourceGroup '
                f'in the same template.'
            )
        declarations.policy_groups[name] = group_name
    pending = list(declarations.policy_groups.values())
    while pending:
        name = pending.pop()
        if name in groups and name not in declarations.selectors:
            declarations.selectors[name] = [
                *_iter_entries(groups[name], 'members'),
                *(
                    group.name
                    for group in groups.values()
                    if name in _iter_entries(group, 'resource_group')
                ),
            ]
            pending += declarations.selectors[name]
    return declarations


def _iter_entries(node: ResourceNode, property_name: str) -> Iterator[str]:
    """Yield a property's entries, with NAME for {get_resource: NAME}."""

    def iter_snippet(snippet: Any) -> Iterator[str]:
        if isinstance(snippet, GetResource):
            yield str(function.resolve(snippet.args))
        elif isinstance(snippet, function.Macro):
            yield from iter_snippet(snippet.parsed)
        elif isinstance(snippet, list):
            for item in snippet:
                yield from iter_snippet(item)
        elif list(function.dependencies(snippet)):
            raise InvalidInput(
                f'{node.path}: with a region policy, {property_name} takes '
                f'names and {{get_resource: NAME}}, but no other function of '
                f'a resource.'
            )
        elif (value := template_values.resolve_snippet(snippet)) is not ...:
            yield from template_values.iter_names(value)

    properties = heat_engine.get_raw_properties(node.definition)
    if not isinstance(properties, dict):
        properties = node.get_properties()
    return iter_snippet(properties.get(property_name))


def _is_selected(node: ResourceNode, owner: StackNode, selector: str) -> bool:
    """Return whether a selector of ``owner`` matches a node or its parent."""
    names = node.path.removeprefix(owner.path).lstrip('/').split('/')
    segments = selector.split('/')
    return len(segments) <= len(names) and all(
        name == segment or fnmatch.fnmatchcase(name, segment)
        for name, segment in zip(names, segments, strict=False)
    )


def _iter_selected_nodes(
    stack_node: StackNode, owner: StackNode, selector: str
) -> Iterator[ResourceNode]:
    """Yield the selected nodes, except those inside a selected child stack."""
    for node in stack_node.nodes.values():
        if _is_selected(node, owner, selector):
            yield node
            if node.category is ResourceCategory.CHILD_STACK:
                continue
        if node.nested_stack:
            yield from _iter_selected_nodes(node.nested_stack, owner, selector)


def _select_stacks(group: ResourceNode, selector: str) -> list[ResourceNode]:
    owner = group.stack_node
    prefix = f'{group.path}: members has {selector!r}, which'
    nodes = list(_iter_selected_nodes(owner, owner, selector))
    for node in nodes:
        if node.category in PLACEABLE:
            raise InvalidInput(
                f'{prefix} covers {node.path} '
                f'({node.definition.resource_type}). A policy at the level '
                f'{REGION} applies only to OS::Heat::Stack resources.'
            )
    stacks = [n for n in nodes if n.category is ResourceCategory.CHILD_STACK]
    if not (stacks or _may_be_empty(owner, selector.partition('/')[0])):
        raise InvalidInput(f'{prefix} matches no OS::Heat::Stack.')
    return stacks


def _may_be_empty(stack_node: StackNode, pattern: str) -> bool:
    """Return whether a condition or a size of 0 omits a matching resource."""
    template = stack_node.heat_stack.t
    return any(
        not (node := stack_node.nodes.get(name))
        or node.category is ResourceCategory.NONE_RESOURCE
        or (
            node.category in NESTED
            and not (node.nested_stack and node.nested_stack.nodes)
        )
        for name in fnmatch.filter(template.t[template.RESOURCES], pattern)
    )
