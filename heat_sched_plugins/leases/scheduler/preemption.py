"""Select the cheapest set of running jobs whose release lets a job start."""

import contextlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

from heat_sched_plugins.leases.scheduler.first_fit import find_first_fit
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.leases.scheduler.preemption_bound import (
    PreemptionLowerBound,
)
from heat_sched_plugins.planning.capacity_view import CapacityView, Placements

#: The number of victim sets to evaluate when improving the first solution.
_MAX_EVALUATIONS = 200


class PreemptionPlan(NamedTuple):
    """A set of victims, and the job's placements after their release."""

    victims: list[RunningJob]
    #: The capacity without the victims.
    capacity: CapacityView
    placements: Placements


def select_victims(
    job: PendingJob, capacity: CapacityView, costs: Mapping[RunningJob, int]
) -> PreemptionPlan | None:
    """Return a sufficient and minimal set of victims, or None if none exists.

    The set has the lowest cost, unless the search reaches its limit.

    :param costs: the cost of each possible victim.
    """
    search = _VictimSearch(job, capacity, costs)
    if not (initial_plan := search.find_initial_plan()):
        return None
    with contextlib.suppress(_EvaluationLimitReached):
        search.improve_plan(initial_plan)
    return search.best_plan


class _EvaluationLimitReached(Exception):
    pass


class _VictimSearch:
    best_plan: PreemptionPlan

    def __init__(
        self,
        job: PendingJob,
        capacity: CapacityView,
        costs: Mapping[RunningJob, int],
    ) -> None:
        self._job = job
        self._capacity = capacity
        self._costs = costs
        self._cheapest_first = sorted(costs, key=costs.__getitem__)
        self._evaluation_count = 0

    def find_initial_plan(self) -> PreemptionPlan | None:
        """Take the shortest sufficient prefix of the jobs, sorted by cost."""
        candidates = self._cheapest_first
        fit = find_first_fit(
            self._job,
            len(candidates) + 1,
            lambda count: self._get_capacity_without(candidates[:count]),
        )
        if not fit:
            return None
        count, capacity, placements = fit
        self.best_plan = self._remove_redundant_victims(
            PreemptionPlan(candidates[:count], capacity, placements)
        )
        return self.best_plan

    def improve_plan(self, initial_plan: PreemptionPlan) -> None:
        """Evaluate the lower bound's sets until it has no cheaper one."""
        if self._get_cost(initial_plan) <= len(initial_plan.victims):
            return  # All victims expire or are already selected.
        bound = PreemptionLowerBound(self._job, self._capacity, self._costs)
        self._evaluation_count = 0
        while (
            victims := bound.find_cheaper_set(self._get_cost(self.best_plan))
        ) is not None:
            if plan := self._evaluate_within_limit(victims):
                self.best_plan = self._remove_redundant_victims(plan)
            else:
                bound.exclude_subsets(
                    self._extend_insufficient_set(
                        victims, self._cheapest_first
                    )
                )

    def _extend_insufficient_set(
        self, victims: list[RunningJob], candidates: list[RunningJob]
    ) -> list[RunningJob]:
        """Add as many ``candidates`` as keep ``victims`` insufficient."""
        included = set(victims)
        candidates = [job for job in candidates if job not in included]
        extended = [*victims, *candidates]
        if not candidates or not self._evaluate_within_limit(extended):
            return extended
        if len(candidates) == 1:
            return victims
        middle = len(candidates) // 2
        return self._extend_insufficient_set(
            self._extend_insufficient_set(victims, candidates[:middle]),
            candidates[middle:],
        )

    def _remove_redundant_victims(
        self, plan: PreemptionPlan
    ) -> PreemptionPlan:
        used_hosts = set(plan.placements.values())
        on_used_hosts = [
            victim
            for victim in plan.victims
            if victim.usage.hosts & used_hosts
        ]
        if len(on_used_hosts) < len(plan.victims):
            plan = self._evaluate_victims(on_used_hosts) or plan
        by_cost = sorted(plan.victims, key=self._costs.__getitem__)
        for omitted in reversed(by_cost):
            remaining = [
                victim for victim in plan.victims if victim is not omitted
            ]
            plan = self._evaluate_victims(remaining) or plan
        return plan

    def _get_capacity_without(
        self, victims: Collection[RunningJob]
    ) -> CapacityView:
        return self._capacity.remove_usage(
            *(victim.usage for victim in victims)
        )

    def _get_cost(self, plan: PreemptionPlan) -> int:
        return sum(self._costs[victim] for victim in plan.victims)

    def _evaluate_within_limit(
        self, victims: Collection[RunningJob]
    ) -> PreemptionPlan | None:
        if self._evaluation_count >= _MAX_EVALUATIONS:
            raise _EvaluationLimitReached
        return self._evaluate_victims(victims)

    def _evaluate_victims(
        self, victims: Collection[RunningJob]
    ) -> PreemptionPlan | None:
        self._evaluation_count += 1
        capacity = self._get_capacity_without(victims)
        if placements := self._job.find_placements(capacity):
            return PreemptionPlan(list(victims), capacity, placements)
        return None
