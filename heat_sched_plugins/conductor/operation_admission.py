"""Accept or reject an update, a scaling signal or a dry run before it starts.

Admission plans the whole operation and allocates no capacity, so a rejection
changes nothing. The operation then commits the same plan, if it is still
valid.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from heat.common.context import RequestContext
from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import (
    placement_status,
    plan_limit,
    region_planner,
    rejection_counters,
    scale_in,
)
from heat_sched_plugins.conductor.hooks import PlanHooks
from heat_sched_plugins.conductor.plan_builder import (
    PlanBuilder,
)
from heat_sched_plugins.conductor.plan_records import PlanRecords
from heat_sched_plugins.conductor.region_plans import RegionPlan
from heat_sched_plugins.db import locks, plan_counters, plan_store
from heat_sched_plugins.db.documents import StoredSolution
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.stacks.tree import StackTree

LOG = log.getLogger(__name__)


@dataclass(frozen=True)
class AdmittedOperation:
    """The uncommitted plan of an operation that admission has accepted."""

    builder: PlanBuilder
    #: None for a stack that will wait in the queue, and has no hosts yet.
    records: PlanRecords | None
    #: None for a stack without region policies.
    regions: RegionPlan | None

    @property
    def tree(self) -> StackTree:
        return self.builder.request_builder.tree

    def predict_status(self) -> placement_status.PlacementStatus | None:
        """Return the placement status after the operation has ended."""
        if not (records := self.records):
            return None
        status = placement_status.build_status(
            dataclasses.replace(
                self.builder.plan, document=records.document.to_dict()
            ),
            [
                *records.placed,
                *self.builder.member_states.in_flight.values(),
                *records.new,
                *records.list_forecast_assignments(),
            ],
            self.builder.driver,
        )
        if not status:
            return None
        # Heat generates the name of a new server that has no name property.
        server_names = status.server_names | {
            path: name
            for path, row in status.assignments.items()
            if row.kind is Kind.SERVER
            and (node := self.tree.nodes.get(path))
            and isinstance(name := node['name'], str)
        }
        return dataclasses.replace(
            status, server_names=server_names, is_predicted=True
        )


@rejection_counters.count_rejection(plan_counters.ADMISSION_STAGE)
def admit_operation(
    context: RequestContext, hooks: PlanHooks, tree: StackTree
) -> AdmittedOperation | None:
    """Plan what a tree describes, without committing it.

    :returns: None if the tree has no group, or is deferred to a fixed time.
    :raises PlanLimitExceeded: if the project has too many admissions in
        progress; see ``skip_admission_at_limit``.
    :raises HeatSchedError: if the operation is rejected.
    """
    if not tree.has_groups:
        return None
    root_stack_id = tree.root_stack_id or ''
    plan = plan_store.get_or_build_plan(root_stack_id, context.project_id)
    try:
        builder = scale_in.create_plan_builder(context, hooks, tree, plan)
        with builder.admit_plan(plan_limit.limit_admission(plan.project_id)):
            member_states = builder.member_states
            builder.leases.validate_not_released(member_states.to_create)
            _, request, records, *_ = builder.solve_plan()
            builder.check_quota(records)
            builder.driver.prepare_commit(
                records, request, builder.request_builder, member_states
            )
    except exception.InsufficientCapacity as rejection:
        hooks.validate_can_wait(builder, rejection)
        regions = region_planner.admit_regions(context, tree)
        return AdmittedOperation(builder, None, regions)
    except exception.PlanDeferredUntil:
        return None
    regions = region_planner.admit_regions(context, tree)
    if plan.document and builder.solver.solutions:
        _store_solutions(root_stack_id, builder.solver.solutions)
    return AdmittedOperation(builder, records, regions)


@contextlib.contextmanager
def skip_admission_at_limit(stack_name: str) -> Iterator[None]:
    """Suppress PlanLimitExceeded from the admission of an update or a signal.

    The limit bounds the load of admissions. It must not reject an operation
    that Heat would run without this plugin. A dry run is still rejected,
    because its result is the admission.
    """
    try:
        yield
    except plan_limit.PlanLimitExceeded:
        LOG.warning(
            'Skipped the admission of stack %s, because its project has '
            'reached max_plans_per_project. The operation starts, and is '
            'planned before it creates or replaces any member.',
            stack_name,
        )


def _store_solutions(
    root_stack_id: str, solutions: Mapping[str, StoredSolution]
) -> None:
    """Cache the solutions for the engine that will commit the plan."""
    with locks.lock_stack(root_stack_id) as lock:
        plan = plan_store.get_plan(root_stack_id)
        if plan and (document := plan_store.load_document(plan)):
            document = dataclasses.replace(document, solutions=solutions)
            plan = dataclasses.replace(plan, document=document.to_dict())
            plan_store.save_plan([lock], plan)
