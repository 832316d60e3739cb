"""The operator's view of one stack, for ``heat-sched show``."""

from typing import NamedTuple, TypedDict

from heat_sched_plugins import exception, report
from heat_sched_plugins.conductor import (
    domain_aliases,
    member_health,
    plan_records,
)
from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.db import move_rejections, plan_store
from heat_sched_plugins.model.formatting import format_timestamp
from heat_sched_plugins.operations import stack_lookup
from heat_sched_plugins.report import summary
from heat_sched_plugins.stacks import heat_db, heat_service


class MemberDetails(TypedDict):
    """A server or volume. The keys are public."""

    path: str
    #: Nova's name of a server. None for a volume, and before the create.
    name: str | None
    id: str | None
    #: By level, the real names.
    domains: dict[str, str]
    #: By level, the names that the project sees. Hidden levels are omitted.
    aliases: dict[str, str]


class RejectedMove(TypedDict):
    """The last move of a server that the filter rejected. Keys are public."""

    path: str
    id: str
    time: str
    reason: str


class StackReport(NamedTuple):
    """The output of ``heat-sched show``. The field names are its columns."""

    stack: str
    stack_id: str
    project: str
    #: Why the stack's last plan was rejected; empty if it was not.
    rejection: str
    members: list[MemberDetails]
    policies: list[summary.PolicyEntry]
    health: list[summary.HealthEntry]
    rejected_moves: list[RejectedMove]


def build_report(name_or_id: str) -> StackReport:
    """Return the report of a root stack.

    :raises InvalidInput: if there is no such stack, or it has no plan.
    :raises ConfigurationError: without heat-engine's configuration, whose
        ``auth_encryption_key`` determines the aliases.
    """
    context = heat_service.get_admin_context()
    stack_id = stack_lookup.resolve_root_stack_id(name_or_id)
    if not (plan := plan_store.get_plan(stack_id)):
        raise exception.InvalidInput(
            f'Stack {name_or_id} has no plan and no stored rejection.'
        )
    row = heat_db.find_stack_row(context, stack_id)
    header = (
        row.name if row else '',
        stack_id,
        plan.project_id,
        plan.rejection_reason or '',
    )
    if not (status := stack_lookup.get_placement_status(stack_id)):
        return StackReport(*header, [], [], [], [])
    layout = report.build_operator_summary(
        status.problem, status.placements, status.assessment
    )
    members = [_build_member(status, path) for path in layout['members']]
    return StackReport(
        *header,
        members,
        layout['policies'],
        member_health.list_health_entries(status),
        _list_rejected_moves(status),
    )


def _build_member(status: PlacementStatus, path: str) -> MemberDetails:
    domains = plan_records.get_host_domains(
        status.problem.cloud, status.placements[path]
    )
    return {
        'path': path,
        'name': status.server_names.get(path),
        'id': status.assignments[path].physical_id,
        'domains': domains,
        'aliases': domain_aliases.get_aliases_by_level(
            status.plan.project_id, domains
        ),
    }


def _list_rejected_moves(status: PlacementStatus) -> list[RejectedMove]:
    paths_by_id = {
        assignment.physical_id: path
        for path, assignment in status.assignments.items()
        if assignment.physical_id
    }
    rows = move_rejections.get_rejections(list(paths_by_id)).values()
    return [
        {
            'path': paths_by_id[row.physical_id],
            'id': row.physical_id,
            'time': format_timestamp(row.rejected_at),
            'reason': row.reason,
        }
        for row in sorted(rows, key=lambda row: row.rejected_at)
    ]
