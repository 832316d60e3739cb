"""Number servers so that Heat can create them in the order of the numbers."""

import graphlib
from collections.abc import Collection, Iterator

from heat_sched_plugins.stacks import resource_category
from heat_sched_plugins.stacks.nodes import StackNode


def compute_stages(root: StackNode, paths: Collection[str]) -> dict[str, int]:
    """Return the longest chain of ``paths`` on which each of them depends."""
    stages = {}

    def visit_stack(stack_node: StackNode, first_stage: int) -> int:
        """Return the first stage after all resources of the stack."""
        dependencies = {
            name: set(iter_direct_dependencies(stack_node, name))
            for name in stack_node.nodes
        }
        next_stages: dict[str, int] = {}
        for name in graphlib.TopologicalSorter(dependencies).static_order():
            node = stack_node.nodes[name]
            stage = max(
                (next_stages[other] for other in dependencies[name]),
                default=first_stage,
            )
            if node.path in paths:
                stages[node.path] = stage
                stage += 1
            elif node.nested_stack:
                stage = visit_stack(node.nested_stack, stage)
            next_stages[name] = stage
        return max(next_stages.values(), default=first_stage)

    if paths:
        visit_stack(root, 0)
    return stages


def iter_direct_dependencies(
    stack_node: StackNode, name: str
) -> Iterator[str]:
    """Yield the names of the resources that one resource requires."""
    node = stack_node.nodes[name]
    # A group references its members, but does not depend on them.
    if node.category not in resource_category.NEVER_REPLACED:
        yield from (
            stack_node.nodes.keys() & node.definition.required_resource_names()
        )
