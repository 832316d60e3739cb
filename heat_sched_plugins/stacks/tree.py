"""A root stack and its nested stacks, as they will be after an operation."""

from collections.abc import Collection, Mapping

from heat.common.context import RequestContext
from heat.engine.stack import Stack

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model import group_ids
from heat_sched_plugins.stacks import (
    child_stacks,
    heat_db,
    heat_engine,
    nested_stacks,
    resource_category,
)
from heat_sched_plugins.stacks.change_prediction import ChangePredictor
from heat_sched_plugins.stacks.heat_db import ResourceRecordSet
from heat_sched_plugins.stacks.nodes import (
    BaseStackTree,
    Change,
    ResourceNode,
    StackNode,
    StackSource,
)


class StackTree(BaseStackTree):
    """The resources of a root stack, with nested stacks expanded on demand.

    ``BaseStackTree`` describes the other parameters.

    :param heat_stack: an unsaved root stack, which the tree modifies.
    :param is_proposed: the template is that of an API request, and is not
        stored yet.
    """

    def __init__(
        self,
        heat_stack: Stack,
        record_set: ResourceRecordSet | None = None,
        is_proposed: bool = False,
        sizes: Mapping[str, int] | None = None,
        removals: Mapping[str, Collection[str]] | None = None,
        proposed_children: Mapping[str, Stack] | None = None,
        is_offline: bool = False,
    ) -> None:
        super().__init__(record_set, sizes, removals)
        self.proposed_children = proposed_children or {}
        self.is_offline = is_offline
        self._is_proposed = is_proposed
        self._change_predictor = ChangePredictor()
        row = None
        if record_set:
            row = record_set.get_stack_row(record_set.root_stack_id)
        traversal = heat_db.get_running_traversal(row) if row else None
        self.is_adopting = bool(row and row.action == 'ADOPT' and traversal)
        self.root_update = heat_db.get_running_update(row) if row else None
        if is_proposed:
            traversal = self.root_update = heat_db.PREVIEW_TRAVERSAL
        source = StackSource(heat_stack, row, traversal, not is_proposed)
        self.root = StackNode(self, source, None)

    @classmethod
    def from_live_stack(
        cls,
        context: RequestContext,
        root_stack_id: str,
        sizes: Mapping[str, int] | None = None,
    ) -> 'StackTree':
        """Build the tree of a stored root stack's current template."""
        record_set = ResourceRecordSet(context, root_stack_id)
        row = record_set.get_stack_row(root_stack_id)
        assert row, f'Stack {root_stack_id} is deleted.'
        template = heat_engine.load_stored_template(context, row)
        stack = heat_engine.build_unsaved_stack(context, row.name, template)
        return cls(stack, record_set, sizes=sizes)

    @classmethod
    def from_proposed_stack(cls, stack: Stack) -> 'StackTree':
        """Build the tree of the unsaved stack of a create or update call."""
        record_set = None
        if stack_id := heat_engine.get_updated_stack_id(stack):
            *_, root_row = heat_db.iter_ancestor_rows(stack.context, stack_id)
            if root_row.id != stack_id:
                tree = cls.from_live_stack(stack.context, root_row.id)
                tree.proposed_children = {stack_id: stack}
                return tree
            record_set = ResourceRecordSet(stack.context, stack_id)
        return cls(heat_engine.copy_stack(stack), record_set, is_proposed=True)

    def remove_members(
        self, removals: Mapping[str, Collection[str]]
    ) -> 'StackTree':
        """Return a new tree without these members of AutoScalingGroups."""
        return StackTree(
            heat_engine.copy_stack(self.root.heat_stack),
            self.record_set,
            self._is_proposed,
            self.sizes,
            removals,
            self.proposed_children,
        )

    @property
    def is_preview(self) -> bool:
        """Whether the tree is that of an operation that has not started."""
        return self._is_proposed or bool(self.sizes or self.proposed_children)

    @property
    def has_groups(self) -> bool:
        """Whether the tree defines a group, or joins one of another stack."""
        return any(
            node.category in resource_category.GROUPS
            for node in self.root.iter_nodes()
        ) or any(
            group_ids.is_foreign_group_id(group_id, self.root_stack_id)
            for node in self.root.iter_nodes()
            if node.category in resource_category.PLACEABLE
            for group_id in resource_category.list_group_ids(node.__getitem__)
        )

    def get_node(self, path: str) -> ResourceNode:
        """Return one resource, expanding only the stacks on its path.

        :raises InvalidInput: if the tree has no resource at ``path``.
        """
        node = None
        for name in path.split('/'):
            stack_node = node.nested_stack if node else self.root
            if not stack_node or name not in stack_node.nodes:
                raise InvalidInput(
                    f'{path} cannot be placed: it is no longer in the stack, '
                    f'or is in an unsupported kind of nested stack.'
                )
            node = stack_node.nodes[name]
        assert node
        return node

    def expand_nested_stack(self, node: ResourceNode) -> StackSource:
        return nested_stacks.expand_nested_stack(node)

    def find_exclusion_reason(self, node: ResourceNode) -> str | None:
        return child_stacks.find_exclusion_reason(node)

    def predict_change(self, node: ResourceNode) -> Change | None:
        return self._change_predictor.predict_change(node)
