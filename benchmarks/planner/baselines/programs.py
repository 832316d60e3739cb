"""Two integer programs, each for either library, on one thread."""

import itertools
import math
from collections import defaultdict

from benchmarks.planner.baselines.cp_sat_program import CpSatProgram
from benchmarks.planner.stack import Case
from heat_sched_plugins.model.cloud import HOST
from heat_sched_plugins.model.problem import DEFAULT_TIME_LIMIT, Result, Status
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact.highs import (
    IntegerProgram,
    SolverStatus,
)
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.exact.search import ExactSearch
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.subproblem import (
    Subproblem,
)

_UNPLACED = {
    SolverStatus.INFEASIBLE: Result(Status.INFEASIBLE),
    SolverStatus.UNKNOWN: Result(Status.UNKNOWN),
}


def solve_textbook_cp_sat(case: Case) -> Result:
    return _TextbookModel(case, CpSatProgram()).solve()


def solve_textbook_highs(case: Case) -> Result:
    return _TextbookModel(case, IntegerProgram()).solve()


def solve_reduced_cp_sat(case: Case) -> Result:
    return _solve_reduced(case, CpSatProgram(lightweight=True))


def solve_reduced_highs(case: Case) -> Result:
    return _solve_reduced(case, IntegerProgram())


def _solve_reduced(case: Case, program: IntegerProgram) -> Result:
    """Solve the planner's own model, with no search of ours before it."""
    indexed = IndexedProblem(matching.build_problem(case.request, case.cloud))
    reduction = PresolvedProblem(Subproblem(indexed, case.request.policies))
    search = ExactSearch(reduction, Deadline(DEFAULT_TIME_LIMIT), program)
    outcome = search.find_solution(math.inf)
    if search.hosts is None:
        return _UNPLACED[outcome]
    names = (indexed.hosts[host].name for host in search.hosts)
    return Result(Status.PLACED, dict(zip(indexed.paths, names, strict=True)))


class _TextbookModel:
    """One binary variable for each server and each host that fits it."""

    def __init__(self, case: Case, program: IntegerProgram) -> None:
        self._program = program
        self._request, self._cloud = case.request, case.cloud
        self._variables = defaultdict(dict)
        self._add_assignment_constraints()
        costs = []
        for policy in case.request.policies:
            direct_members = case.request.get_direct_members(policy.group)
            if policy.type == 'traffic':
                costs += (
                    policy.bandwidth
                    * self._add_separation_indicator(first, second, level)
                    for first, second in itertools.combinations(
                        direct_members, 2
                    )
                    for level in (HOST, *case.cloud.levels)
                )
            elif policy.type == 'affinity':
                used = self._get_domain_indicators(
                    sum(direct_members, ()), policy.level
                ).values()
                program.add_constraint(
                    program.build_sum([*used]) <= policy.max_domains
                )
            else:
                counts = defaultdict(list)
                for direct_member in direct_members:
                    for location, variable in self._get_domain_indicators(
                        direct_member, policy.level
                    ).items():
                        counts[location].append(variable)
                for variables in counts.values():
                    count = program.build_sum(variables)
                    program.add_constraint(count <= policy.max_per_domain)
        if costs:
            program.set_objective(program.build_sum(costs))

    def solve(self) -> Result:
        """Give the library the whole limit: building the model is extra."""
        outcome = self._program.solve(math.inf, DEFAULT_TIME_LIMIT)
        if outcome in _UNPLACED:
            return _UNPLACED[outcome]
        placements = {
            path: host
            for path, variables in self._variables.items()
            for host, variable in variables.items()
            if self._program.get_value(variable)
        }
        return Result(Status.PLACED, placements)

    def _add_assignment_constraints(self) -> None:
        program = self._program
        loads = defaultdict(list)
        for path, member in self._request.members.items():
            demand = matching.get_demand(member).items()
            for host in self._cloud.hosts:
                if all(host.inventory[r].free >= n for r, n in demand):
                    self._variables[path][host.name] = variable = (
                        program.add_variable(1)
                    )
                    for resource, amount in demand:
                        loads[host.name, resource].append(amount * variable)
            program.add_constraint(
                program.build_sum([*self._variables[path].values()]) == 1
            )
        for (name, resource), terms in loads.items():
            free = self._cloud.get_host(name).inventory[resource].free
            program.add_constraint(program.build_sum(terms) <= free)

    def _get_domain_indicators(
        self, servers: tuple[str, ...], level: str
    ) -> dict:
        """Return, by domain, an expression that is 1 if it has a server."""
        program = self._program
        inside = defaultdict(list)
        for path in servers:
            for name, variable in self._variables[path].items():
                inside[self._cloud.get_host(name).get_domain(level)].append(
                    variable
                )
        used = {
            location: program.build_sum(variables)
            for location, variables in inside.items()
        }
        if len(servers) > 1:
            for location, count in used.items():
                used[location] = program.add_variable(1)
                program.add_constraint(count <= len(servers) * used[location])
        return used

    def _add_separation_indicator(
        self, first: tuple[str], second: tuple[str], level: str
    ):
        variable = self._program.add_variable(1)
        there = self._get_domain_indicators(second, level)
        for location, here in self._get_domain_indicators(
            first, level
        ).items():
            self._program.add_constraint(
                here - there.get(location, 0) <= variable
            )
        return variable
