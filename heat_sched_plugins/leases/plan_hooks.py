"""The implementation of ``conductor.hooks.PlanHooks``."""

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.conductor.drivers.base import Driver
from heat_sched_plugins.conductor.hooks import PlanHooks, PlanView
from heat_sched_plugins.conductor.rollout_planner import RolloutPlanner
from heat_sched_plugins.db.locks import FifoLock
from heat_sched_plugins.db.models import Plan
from heat_sched_plugins.leases import blazar
from heat_sched_plugins.leases.admission import QueueAdmission
from heat_sched_plugins.leases.lifecycle import LeaseUpdater
from heat_sched_plugins.leases.queue_membership import QueueMembership
from heat_sched_plugins.stacks.group_definitions import GroupDefinitions
from heat_sched_plugins.stacks.heat_db import PREVIEW_TRAVERSAL, Traversal
from heat_sched_plugins.stacks.request_builder import RequestBuilder


class LeasePlanHooks(PlanHooks):
    """Applies leases, the queue and Blazar's reservations to a plan."""

    def load_queue_state(
        self, plan: Plan, traversal: Traversal, stack_lock: FifoLock
    ) -> QueueMembership:
        return QueueMembership(plan, traversal, stack_lock)

    def validate_groups(
        self,
        context: RequestContext,
        driver: Driver,
        definitions: GroupDefinitions,
    ) -> None:
        if definitions.lease_scopes and not driver.is_host_aware:
            raise exception.InvalidInput(
                f'Policy {definitions.lease_scopes[0].lease.path}: this cloud '
                f'does not support leases, because its placement backend has '
                f'no access to hosts.'
            )
        blazar.validate_reservations_active(context, definitions)

    def load_leases(
        self, request_builder: RequestBuilder, plan: Plan
    ) -> LeaseUpdater:
        return LeaseUpdater(
            request_builder, plan.root_stack_id, plan.project_id
        )

    def validate_snapshot(
        self, definitions: GroupDefinitions, planner: RolloutPlanner
    ) -> None:
        if definitions.lease_scopes:
            blazar.validate_existing_servers(
                definitions,
                planner.build_queue_request(),
                planner.capacity.cloud,
            )

    def validate_can_wait(
        self, builder: PlanView, rejection: exception.InsufficientCapacity
    ) -> None:
        QueueAdmission(builder, PREVIEW_TRAVERSAL).build_job(rejection)


#: The hooks to pass to the conductor.
LEASE_HOOKS = LeasePlanHooks()
