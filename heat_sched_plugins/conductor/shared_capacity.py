"""One snapshot on which the stored plans of several stacks are assessed."""

from collections.abc import Iterable, Sequence

from heat_sched_plugins.clients.host_details import NO_DETAILS, HostDetails
from heat_sched_plugins.conductor import required_details, shared_groups
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.db import assignment_store, plan_store
from heat_sched_plugins.db.models import Assignment, Plan
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.planning.capacity_view import (
    ProviderUsage,
    ResourceUsage,
)


class SharedCapacity:
    """A snapshot with the details that all the stacks depend on.

    :param stacks: each stack's plan and assignments.
    :param details: those that the caller needs in addition.
    :param has_volumes: read Cinder even if no stack has a volume.
    """

    def __init__(
        self,
        stacks: Iterable[tuple[Plan, Sequence[Assignment]]],
        details: HostDetails = NO_DETAILS,
        has_volumes: bool = False,
    ) -> None:
        for plan, assignments in stacks:
            document = plan_store.load_document(plan)
            details |= required_details.get_stored_details(
                assignments, document.policies if document else ()
            )
            has_volumes |= any(row.kind is Kind.VOLUME for row in assignments)
        #: The capacity that is available to a new stack.
        self.available = AvailableCapacity('', has_volumes, details=details)

    @classmethod
    def from_plans(
        cls,
        plans: Iterable[Plan],
        details: HostDetails = NO_DETAILS,
        has_volumes: bool = False,
    ) -> 'SharedCapacity':
        """Read a snapshot for the plans and their stored assignments."""
        stacks = (
            shared_groups.merge_stack(
                plan,
                assignment_store.list_by_stack(plan.root_stack_id),
                is_complete=True,
            )
            for plan in plans
        )
        return cls(stacks, details, has_volumes)

    def get_stack_cloud(
        self, root_stack_id: str, assignments: Iterable[Assignment]
    ) -> Cloud:
        """Return the cloud as one of the stacks sees it."""
        superseded_usages = tuple(
            ProviderUsage(row.host, {}, server_count=-1)
            for row in assignments
            if row.superseded
        )
        view = self.available.get_view_for_stack(root_stack_id)
        return view.add_usage(
            ResourceUsage(superseded_usages)
        ).get_cloud_for_stack(root_stack_id)
