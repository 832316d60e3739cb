"""Resolve one entry of a group's ``members`` to resources of the tree."""

import fnmatch
import re
from collections.abc import Set
from typing import NamedTuple

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.stacks import opaque_resources
from heat_sched_plugins.stacks.nodes import ResourceNode, StackNode
from heat_sched_plugins.stacks.resource_category import (
    GROUPS,
    NESTED,
    PLACEABLE,
    TEMPLATES,
    ResourceCategory,
    get_category,
)

_ALL_SERVERS = '*'

#: A path segment that can match an index: digits and wildcards only.
_INDEX_PATTERN = re.compile(r'([0-9*?]|\[[0-9-]+\]|\[![^]]+\])+')
#: A path segment that can match the names that an AutoScalingGroup generates.
_GENERATED_NAME_PATTERN = re.compile(r'\*|[a-z2-7]{12}')

_INDEXED = frozenset(
    {ResourceCategory.HEAT_RESOURCE_GROUP, ResourceCategory.RESOURCE_CHAIN}
)
#: The categories that are valid in a selector even if they have no member.
_POSSIBLY_EMPTY = NESTED | {ResourceCategory.NONE_RESOURCE}
_SELECTABLE = PLACEABLE | GROUPS | _POSSIBLY_EMPTY


class Selection(NamedTuple):
    """The result of one selector."""

    members: list[ResourceNode]
    #: The groups that a glob matches, which may be redundant as members.
    matched_groups: list[ResourceNode]


class Selector:
    """A reference, name, path or glob in the ``members`` of ``group``."""

    def __init__(self, group: ResourceNode, text: str) -> None:
        self._group = group
        self._text = text
        stack_node = group.stack_node
        referenced = stack_node.tree.find_by_reference(text)
        self._referenced = referenced or stack_node.nodes.get(text)
        self._is_glob = not self._referenced and any(
            wildcard in text for wildcard in '*?['
        )
        #: Whether it may match a resource that is not in the tree now.
        self._may_match_absent = False
        #: Why a branch of the path matched nothing, by the segment's index.
        self._mismatches: dict[int, str] = {}

    def select_nodes(self) -> Selection:
        """Return the matching groups, and the servers or else the volumes.

        :raises InvalidInput: if the selector can never match a member, or
            covers a server that cannot be a member.
        """
        if self._text == _ALL_SERVERS and not self._referenced:
            nodes = list(self._group.stack_node.nodes.values())
            servers = self._select_leaves(nodes, ResourceCategory.SERVER)
            return Selection(servers, [])
        nodes = [self._referenced] if self._referenced else self._match_path()
        groups = [
            node
            for node in nodes
            if node.category in GROUPS
            and not (self._is_glob and node is self._group)
        ]
        servers = self._select_leaves(nodes, ResourceCategory.SERVER)
        leaves = servers or self._select_leaves(nodes, ResourceCategory.VOLUME)
        if not (leaves or groups or self._may_match_absent):
            self._check_types(nodes)
        if self._is_glob:
            return Selection(leaves, groups)
        return Selection(leaves + groups, [])

    def _select_leaves(
        self, nodes: list[ResourceNode], category: ResourceCategory
    ) -> list[ResourceNode]:
        descendants = [
            descendant for node in nodes for descendant in node.iter_nodes()
        ]
        for node in descendants:
            self._check_transparent(node, {category})
        return [node for node in descendants if node.category is category]

    def _check_transparent(
        self, node: ResourceNode, categories: Set[ResourceCategory]
    ) -> None:
        if opaque_resources.may_hide_members(node, categories):
            reason = node.exclusion_reason
            raise self._make_error(
                f'covers {node.path} ({node.definition.resource_type}). The '
                f'servers and volumes that it may create cannot be members'
                f'{f", because {reason}" if reason else ""}. '
                f'Select the other resources by name or by a narrower glob'
            )

    def _check_types(self, nodes: list[ResourceNode]) -> None:
        """Reject an empty selection that no count or condition explains."""
        if any(
            node.category in _POSSIBLY_EMPTY
            or opaque_resources.is_opaque_stack(node)
            # Offline, a warning reports each unknown type.
            or (self._is_glob and node.resource_class is object)
            for node in nodes
        ):
            return
        matches = format_names(
            f'{node.path} ({node.definition.resource_type})' for node in nodes
        )
        raise self._make_error(
            f'matches only {matches}. It takes servers, volumes, other groups '
            f'and nested stacks'
        )

    def _match_path(self) -> list[ResourceNode]:
        segments = self._text.split('/')
        nodes = self._match_in_template(self._group.stack_node, segments, 0)
        if not (nodes or self._may_match_absent):
            cause = self._mismatches[max(self._mismatches)]
            raise self._make_error(f'matches no resource. {cause}')
        return nodes

    def _match_in_template(
        self, stack_node: StackNode, segments: list[str], index: int
    ) -> list[ResourceNode]:
        # all_rsrc_names() would translate the whole template on each call.
        template = stack_node.heat_stack.t
        declared = (template.t.get(template.RESOURCES) or {}).keys()
        names = _filter_names(declared, segments[index])
        if not names:
            owner = 'Its template' if index == 0 else stack_node.path
            declared_names = format_names(sorted(declared)) or 'none'
            self._mismatches.setdefault(index, f'{owner} has {declared_names}')
        is_last_segment = index == len(segments) - 1
        # These resources have a condition that is false.
        for name in names - stack_node.nodes.keys():
            resource_class = opaque_resources.find_declared_class(
                stack_node, name, template
            )
            is_selectable = (
                not self._is_glob
                or get_category(resource_class) in _SELECTABLE
            )
            if opaque_resources.may_have_children(resource_class) or (
                is_last_segment and is_selectable
            ):
                self._may_match_absent = True
        return self._match_remaining(stack_node, names, segments, index)

    def _match_remaining(
        self,
        stack_node: StackNode,
        names: Set[str],
        segments: list[str],
        index: int,
    ) -> list[ResourceNode]:
        """Match the segments after ``index`` below the named resources."""
        nodes = [
            node for node in stack_node.nodes.values() if node.name in names
        ]
        if index == len(segments) - 1:
            return nodes
        return [
            match
            for node in nodes
            for match in self._match_children(node, segments, index + 1)
        ]

    def _match_children(
        self, parent: ResourceNode, segments: list[str], index: int
    ) -> list[ResourceNode]:
        if nested_stack := parent.nested_stack:
            if parent.category in TEMPLATES:
                return self._match_in_template(nested_stack, segments, index)
            return self._match_in_group(parent, nested_stack, segments, index)
        if opaque_resources.is_opaque_stack(parent):
            self._check_transparent(parent, PLACEABLE)
        elif opaque_resources.may_have_children(parent.resource_class):
            self._may_match_absent = True
        self._mismatches.setdefault(
            index - 1,
            f'{parent.path} has no nested resource that can be a member',
        )
        return []

    def _match_in_group(
        self,
        parent: ResourceNode,
        stack_node: StackNode,
        segments: list[str],
        index: int,
    ) -> list[ResourceNode]:
        """Match in a stack whose resource names depend on its size."""
        segment = segments[index]
        pattern, naming = (
            (_INDEX_PATTERN, 'are named by index')
            if parent.category in _INDEXED
            else (_GENERATED_NAME_PATTERN, 'have random names')
        )
        if not pattern.fullmatch(segment):
            self._mismatches.setdefault(
                index,
                f'The members of {parent.path} {naming}; replace '
                f'{segment!r} with *',
            )
            return []
        # During a rolling update, members may still have their old template.
        is_outdated = (
            stack_node.tree.root_update and stack_node.template_id is not None
        )
        if is_outdated or not stack_node.nodes:
            self._may_match_absent = True
        if names := _filter_names(stack_node.nodes.keys(), segment):
            return self._match_remaining(stack_node, names, segments, index)
        # That member is absent, so the rest of the path is validated against
        # the other members.
        if parent.category is ResourceCategory.RESOURCE_CHAIN or (
            self._match_remaining(
                stack_node, stack_node.nodes.keys(), segments, index
            )
        ):
            self._may_match_absent = True
        return []

    def _make_error(self, cause: str) -> InvalidInput:
        name = self._referenced.path if self._referenced else self._text
        return InvalidInput(
            f'{self._group.path}: members has {name!r}, which {cause}.'
        )


def _filter_names(names: Set[str], segment: str) -> set[str]:
    """Return the name that equals ``segment``, or else its glob matches."""
    return (
        {segment} if segment in names else set(fnmatch.filter(names, segment))
    )
