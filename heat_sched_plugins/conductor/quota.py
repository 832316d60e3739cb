"""Reject a plan that would exceed the project's quota partway through."""

from collections.abc import Iterable, Sequence

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import compute_quota, volume_quota
from heat_sched_plugins.db import assignment_store, serialization
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.request import Member


def list_quota_members(assignments: Iterable[Assignment]) -> list[Member]:
    """Return the members that need quota. A shelved server already has it."""
    return [
        serialization.load_member(assignment)
        for assignment in assignments
        if not assignment.is_unshelve
    ]


def get_pending_quota_usage(
    project_id: str, excluded_root_stack_id: str = ''
) -> list[Member]:
    """Return the planned members of a project that will need quota."""
    return list_quota_members(
        assignment_store.list_planned_by_project(
            project_id, excluded_root_stack_id
        )
    )


def check_quota(
    context: RequestContext,
    new_members: Sequence[Member],
    pending_members: Iterable[Member],
    resizes: Iterable[tuple[Flavor, Flavor]] = (),
) -> None:
    """Check that the remaining quota covers the new members and resizes.

    :param pending_members: what the project's other stacks will create.
    :param resizes: the old and the new flavor of each resized server.
    :raises OverQuota: if the request exceeds only the remaining quota.
    :raises SchedulingFailed: if it exceeds the limit itself.
    """
    pending = list(pending_members)
    exceeded = [
        *compute_quota.list_exceeded_limits(
            context, new_members, pending, list(resizes)
        ),
        *volume_quota.list_exceeded_limits(context, new_members, pending),
    ]
    # Waiting cannot help if any limit is too low, so that one is reported.
    for limit in sorted(exceeded, key=lambda limit: limit.is_attainable):
        error_class = (
            exception.OverQuota
            if limit.is_attainable
            else exception.SchedulingFailed
        )
        raise error_class(limit.format_message())
