"""Stop the create of a member whose traversal has already failed."""

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.stacks import heat_db

STACK_FAILED_REASON = 'Not created, because the stack has already failed.'


def require_running_traversal(
    context: RequestContext, assignment: Assignment
) -> None:
    """Check that the stack which creates a member is still in progress.

    :raises SchedulingFailed: if it is not.
    """
    stack_id = str(assignment.traversal_stack_id)
    if not heat_db.is_stack_building(context, stack_id):
        raise exception.SchedulingFailed(STACK_FAILED_REASON)
