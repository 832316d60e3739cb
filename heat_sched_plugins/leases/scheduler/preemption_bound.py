"""A lower bound on the cost of a preemption, from capacity alone."""

import collections
from collections.abc import Collection, Mapping

from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import CapacityView
from heat_sched_plugins.planning.solver.exact.highs import (
    IntegerProgram,
    SolverStatus,
)

#: The limits of one solve, in deterministic and in wall-clock seconds.
_WORK_LIMIT = 0.2
_TIME_LIMIT = 5.0


class PreemptionLowerBound:
    """An integer program that selects victims and ignores policies.

    The caller checks each proposed set against the policies, and excludes
    those that fail.
    """

    def __init__(
        self,
        job: PendingJob,
        capacity: CapacityView,
        costs: Mapping[RunningJob, int],
    ) -> None:
        self._program = program = IntegerProgram()
        #: A binary variable for each possible victim.
        self._selected = {victim: program.add_variable(1) for victim in costs}
        self._total_cost = program.build_sum(
            [costs[victim] * self._selected[victim] for victim in costs]
        )
        program.set_objective(self._total_cost)
        self._add_capacity_constraints(job, capacity)

    def exclude_subsets(self, insufficient: Collection[RunningJob]) -> None:
        """Exclude the set ``insufficient`` and all its subsets."""
        excluded = set(insufficient)
        other_variables = [
            variable
            for victim, variable in self._selected.items()
            if victim not in excluded
        ]
        self._program.add_constraint(
            self._program.build_sum(other_variables) >= 1
        )

    def find_cheaper_set(self, cost: int) -> list[RunningJob] | None:
        """Return victims that cost less than ``cost``, or None."""
        program = self._program
        program.add_constraint(self._total_cost <= cost - 1)
        status = program.solve(_WORK_LIMIT, _TIME_LIMIT)
        if status not in (SolverStatus.OPTIMAL, SolverStatus.FEASIBLE):
            return None
        return [
            victim
            for victim, variable in self._selected.items()
            if program.get_value(variable)
        ]

    def _add_capacity_constraints(
        self, job: PendingJob, capacity: CapacityView
    ) -> None:
        program = self._program
        freed = collections.defaultdict(list)
        for victim, variable in self._selected.items():
            for usage in victim.usage.provider_usages:
                for resource_class, amount in usage.resources.items():
                    freed[usage.host, resource_class].append(amount * variable)
        victim_hosts = {host for host, _ in freed}

        max_capacity = capacity.remove_usage(
            *(victim.usage for victim in self._selected)
        )
        problem = matching.build_problem(
            job.request, job.get_candidate_cloud(max_capacity)
        )
        demands_by_shape = collections.defaultdict(list)
        for path, demand in job.demands.items():
            demands_by_shape[problem.shapes[path]].append(demand)
        consumed = collections.defaultdict(list)
        for shape, demands in demands_by_shape.items():
            member_counts, count_on_other_hosts = [], 0
            max_counts = max_capacity.get_max_members_per_host(
                demands[0], len(demands)
            )
            for host in sorted(shape.hosts):
                max_count = int(max_counts[capacity.get_host_index(host)])
                if host not in victim_hosts:
                    count_on_other_hosts += max_count
                elif max_count:
                    count = program.add_variable(max_count)
                    member_counts.append(count)
                    for resource_class, amount in demands[0].items():
                        consumed[host, resource_class].append(amount * count)
            program.add_constraint(
                sum(member_counts) >= len(demands) - count_on_other_hosts
            )
        for (host, resource_class), amounts in consumed.items():
            free_by_host = capacity.get_free_capacity(resource_class)
            free = int(free_by_host[capacity.get_host_index(host)])
            program.add_constraint(
                sum(amounts) <= free + sum(freed[host, resource_class])
            )
