"""Select the members that each shrinking AutoScalingGroup removes."""

from heat.common.context import RequestContext

from heat_sched_plugins import checker, exception
from heat_sched_plugins.conductor.hooks import PlanHooks
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.conductor.plan_builder import PlanBuilder
from heat_sched_plugins.db import plan_store
from heat_sched_plugins.db.models import Plan
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.scaling import scale_in
from heat_sched_plugins.stacks.scaling_members import Surplus
from heat_sched_plugins.stacks.tree import StackTree


def create_plan_builder(
    context: RequestContext,
    hooks: PlanHooks,
    tree: StackTree,
    plan: Plan,
    trigger: TriggeringResource | None = None,
) -> PlanBuilder:
    """Return a builder for the tree as it will be after any scale-in.

    :raises SchedulingFailed: if every selection violates a hard policy.
    """
    builder = PlanBuilder(context, hooks, tree, plan, trigger)
    if not tree.surpluses:
        return builder
    selection = RemovalSelection(builder)
    # New members may compensate for the removed ones; the solver checks that.
    states = builder.member_states
    if states.to_create.keys() <= states.replaced_hosts.keys():
        selection.validate_policies()
    return PlanBuilder(
        context, hooks, tree.remove_members(selection.names), plan, trigger
    )


def select_removals(
    context: RequestContext, hooks: PlanHooks, tree: StackTree
) -> dict[str, list[str]]:
    """Return the names of the best members to remove, by group path."""
    plan = plan_store.get_or_build_plan(
        str(tree.root_stack_id), context.project_id
    )
    return RemovalSelection(PlanBuilder(context, hooks, tree, plan)).names


class RemovalSelection:
    """The members to remove from the groups in the tree's ``surpluses``."""

    def __init__(self, builder: PlanBuilder) -> None:
        planner = builder.take_snapshot()
        request = planner.build_current_request()
        self._initial_problem = matching.build_problem(
            request, planner.capacity.cloud
        )
        self._reduced_problem = self._initial_problem
        self._placements = {
            path: str(member.host) for path, member in request.members.items()
        }
        #: By the path of each group, the names of the members to remove.
        self.names = {
            path: self._select_names(path, surplus)
            for path, surplus in builder.request_builder.tree.surpluses.items()
        }

    def validate_policies(self) -> None:
        """Check that the removals increase no hard policy's shortfall.

        :raises SchedulingFailed: if they do.
        """
        before = checker.assess(self._initial_problem, self._placements)
        after = checker.assess(self._reduced_problem, self._placements)
        for policy in self._reduced_problem.request.policies:
            path = policy.path
            if (
                not policy.soft
                and after.shortfalls[path] > before.shortfalls[path]
            ):
                removals = ' and '.join(
                    f'{format_count(len(names), "member")} of {group}'
                    for group, names in self.names.items()
                )
                raise exception.SchedulingFailed(
                    f'No choice of {removals} to remove satisfies the hard '
                    f'policies. With the best choice: {after.details[path]}'
                )

    def _select_names(self, path: str, surplus: Surplus) -> list[str]:
        """Select uncounted members, then outdated ones, then the others."""
        uncounted, outdated, current = [], [], []
        # Heat's own order has FAILED members first.
        for member in sorted(surplus.members, key=lambda m: not m.is_failed):
            member_path = f'{path}/{member.name}'
            if not member.is_counted:
                uncounted.append(member_path)
            elif member.name in surplus.outdated:
                outdated.append(member_path)
            else:
                current.append(member_path)
        removed: list[str] = []
        for candidates in (uncounted, outdated, current):
            count = min(surplus.removal_count - len(removed), len(candidates))
            if count:
                selected = scale_in.select_removals(
                    self._reduced_problem, self._placements, candidates, count
                )
                self._reduced_problem = scale_in.remove_members(
                    self._reduced_problem, selected, self._placements
                )
                removed += selected
        return [member_path.rpartition('/')[2] for member_path in removed]
