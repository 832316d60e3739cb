"""The member locations that resources read, which a move does not change.

Heat updates or replaces a resource when an attribute in its properties
changes. Resources therefore read the initial location of each member, while
outputs and API clients read the current one.
"""

from heat.common.context import RequestContext

from heat_sched_plugins.conductor import domain_aliases
from heat_sched_plugins.db import assignment_store, plan_store
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.stacks.heat_db import ResourceRecordSet, Traversal
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.tree import StackTree

#: By path, the alias of a member's domain at each level.
Locations = dict[str, dict[str, str]]


def get_stable_locations(
    context: RequestContext, root_stack_id: str, traversal: Traversal | None
) -> tuple[PlanDocument, Locations] | None:
    """Return a stack's plan document, and the locations of its members.

    :param traversal: a member that it creates or replaces has its planned
        location, so that the member's own properties can contain it.
    :returns: None for a stack that has no plan.
    """
    plan = plan_store.get_plan(root_stack_id)
    if not (plan and (document := plan_store.load_document(plan))):
        return None
    traversal_id = traversal.traversal_id if traversal else None
    placed, planned = {}, {}
    if plan.traversal_id == traversal_id:
        planned = {
            path: entry.domains
            for path, entry in document.forecast.items()
            if not entry.new_flavor
        }
    for assignment in assignment_store.list_by_stack(root_stack_id):
        if assignment.state is AssignmentState.PLACED:
            placed[assignment.path] = assignment.domains
        elif (
            assignment.state in assignment_store.PENDING_STATES
            and assignment.traversal_id == traversal_id
            and not assignment.is_unshelve
        ):
            planned[assignment.path] = assignment.domains

    record_set = ResourceRecordSet(context, root_stack_id)
    member_paths = set().union(*map(document.get_leaves, document.groups))
    locations = {}
    for path in member_paths:
        record = None if path in planned else record_set.find_record(path)
        if record and record.initial_location:
            locations[path] = record.initial_location
        elif domains := planned.get(path) or placed.get(path):
            locations[path] = domain_aliases.get_aliases_by_level(
                plan.project_id, domains
            )
    return document, locations


def may_reach_resources(
    context: RequestContext, root_stack_id: str, path: str
) -> bool:
    """Return whether a resource may read ``path``'s attributes via outputs."""
    node = StackTree.from_live_stack(context, root_stack_id).nodes.get(path)
    return has_attribute_readers(node.stack_node.parent if node else None)


def has_attribute_readers(node: ResourceNode | None) -> bool:
    """Return whether a resource reads attributes of a node or an ancestor."""
    while node:
        for sibling in node.stack_node.nodes.values():
            if list(sibling.definition.dep_attrs(node.name, load_all=True)):
                return True
        node = node.stack_node.parent
    return False
