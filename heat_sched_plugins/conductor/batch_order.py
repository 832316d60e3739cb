"""The order in which an update changes members and frees their capacity."""

import collections
import functools
import graphlib
from collections.abc import Collection, Set

from heat_sched_plugins.stacks import create_stages
from heat_sched_plugins.stacks.nodes import ResourceNode, StackNode
from heat_sched_plugins.stacks.tree import StackTree

#: The member paths of each batch. A batch starts when the previous one ends.
Schedule = list[list[str]]


def schedule_rolling_updates(
    tree: StackTree, paths: Collection[str], first_path: str | None = None
) -> Schedule:
    """Group members by the batches of the rolling updates that contain them.

    :param first_path: a member that Heat has already reached.
    """
    batches = collections.defaultdict(list)
    for path in paths:
        batch_indexes = [
            node.stack_node.batches[node.name]
            for node in _list_ancestry(tree.nodes[path])
            if node.name in node.stack_node.batches and path != first_path
        ]
        while batch_indexes and not batch_indexes[-1]:
            batch_indexes.pop()
        batches[tuple(batch_indexes)].append(path)
    return [batches[key] for key in sorted(batches)] or [[]]


class DependencyOrder:
    """The order that the templates impose on the resources of a tree."""

    def __init__(self, tree: StackTree) -> None:
        self._tree = tree
        self._get_dependencies = functools.cache(_compute_dependencies)

    def schedule_serially(
        self, created: Collection[str], changed: Collection[str]
    ) -> Schedule:
        """Change one member at a time, which needs the least capacity.

        :param created: new members. They are all in the first batch.
        :param changed: members that are replaced or resized.
        """
        ordered = sorted(changed, key=self._get_sort_key)
        return [[*created, *ordered[:1]], *([path] for path in ordered[1:])]

    def list_blocked_paths(self, unfinished: Collection[str]) -> set[str]:
        """Return the paths whose old resources remain until ``unfinished``.

        Heat deletes a replaced resource only after it has updated all that
        depends on it in the same stack.
        """
        blocked = set(unfinished)
        nodes = {
            node
            for path in unfinished
            for node in _list_ancestry(self._tree.nodes[path])
        }
        for node in nodes:
            names = self._get_dependencies(node.stack_node)[node.name]
            blocked.update(node.stack_node.nodes[name].path for name in names)
        return blocked

    def _get_sort_key(self, path: str) -> list[tuple[int, int, str]]:
        return [
            (
                len(self._get_dependencies(node.stack_node)[node.name]),
                node.stack_node.batches.get(node.name, 0),
                node.name,
            )
            for node in _list_ancestry(self._tree.nodes[path])
        ]


def _list_ancestry(node: ResourceNode) -> list[ResourceNode]:
    """Return the ancestors of a node, outermost first, and then the node."""
    parent = node.stack_node.parent
    return [*(_list_ancestry(parent) if parent else ()), node]


def _compute_dependencies(stack_node: StackNode) -> dict[str, Set[str]]:
    """Return the transitive dependencies of a stack's resources, by name."""
    direct = {
        name: set(create_stages.iter_direct_dependencies(stack_node, name))
        for name in stack_node.nodes
    }
    transitive: dict[str, Set[str]] = {}
    for name in graphlib.TopologicalSorter(direct).static_order():
        indirect = (transitive[dependency] for dependency in direct[name])
        transitive[name] = direct[name].union(*indirect)
    return transitive
