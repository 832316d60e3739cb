"""Each phase of the solver, run alone, agrees with brute force.

``plan`` solves most small problems in its first greedy pass, so tests of
``plan`` rarely reach the later phases.
"""

import math

import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.planning.solver import feasibility
from heat_sched_plugins.planning.solver.constraints import survive
from heat_sched_plugins.planning.solver.counting_proofs import prove_infeasible
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact.core import extract_core
from heat_sched_plugins.planning.solver.exact.highs import SolverStatus
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.exact.search import ExactSearch
from heat_sched_plugins.planning.solver.heuristics.greedy import (
    assign_greedily,
)
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    OverloadingHostSelector,
)
from heat_sched_plugins.planning.solver.heuristics.overload_repair import (
    OverloadRepair,
)
from heat_sched_plugins.planning.solver.search_state import SearchState
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)
from tests.unit.planning.solver.cases import (
    TYPE_COMBINATIONS,
    build_rack_cloud,
    build_servers,
    build_subproblem,
    generate_exact_fit,
    iter_solved_cases,
)

parametrize_types = pytest.mark.parametrize(
    'types', TYPE_COMBINATIONS, ids='+'.join
)

NO_DEADLINE = Deadline(math.inf)


def build_exact_search(subproblem):
    return ExactSearch(PresolvedProblem(subproblem), NO_DEADLINE)


def solve_exactly(subproblem):
    return build_exact_search(subproblem).find_solution(math.inf)


@parametrize_types
def test_exact_search_finds_valid_plan_or_proves_infeasible(types):
    for seed, request, cloud, _, valid_plans in iter_solved_cases(types, 10):
        subproblem = build_subproblem(request, cloud)
        search = build_exact_search(subproblem)

        status = search.find_solution(math.inf)

        if valid_plans:
            assert status is SolverStatus.OPTIMAL, seed
            plan = subproblem.indexed.build_placements(search.hosts)
            assert plan in valid_plans, seed
        else:
            assert status is SolverStatus.INFEASIBLE, seed


@parametrize_types
def test_exact_search_from_max_costs_reaches_min_costs(types):
    for case in iter_solved_cases(types, 6, soft_probability=0.7):
        costs = set(map(case.reference.compute_costs, case.valid_plans))
        if not costs:
            continue
        subproblem = build_subproblem(case.request, case.cloud)
        cost = max(costs)

        for minimize in (
            ExactSearch.minimize_shortfall,
            ExactSearch.minimize_traffic,
        ):
            search = build_exact_search(subproblem)
            status = minimize(search, cost, math.inf)
            assert status in (SolverStatus.OPTIMAL, SolverStatus.INFEASIBLE), (
                case.seed
            )
            if search.hosts:
                plan = subproblem.indexed.build_placements(search.hosts)
                cost = case.reference.compute_costs(plan)

        assert cost == min(costs), case.seed


@parametrize_types
def test_core_of_feasible_subproblem_is_feasible(types):
    for seed, request, cloud, _, valid_plans in iter_solved_cases(types, 10):
        subproblem = build_subproblem(request, cloud)
        core = extract_core(subproblem)

        # The first test of this module covers a core that omits no member.
        if valid_plans and core.members != subproblem.members:
            assert solve_exactly(core) is SolverStatus.OPTIMAL, seed


def test_find_feasible_solves_whole_subproblem_if_core_plan_blocks_it(
    monkeypatch,
):
    # Each large host fits a member of the core, but only the rack of h2 also
    # has capacity for the small server.
    hosts = [build_host(f'h{i}', 8, rack=f'r{i}') for i in range(5)]
    hosts += [build_host(f'far{i}', 1, rack='far') for i in range(9)]
    hosts.append(build_host('near', 1, rack='r2'))
    request = build_request(
        [*build_servers(5, 8), build_server('small')],
        build_policy('affinity', 'pair', level='rack'),
        groups={'pair': ['db0', 'small']},
    )
    subproblem = build_subproblem(
        request, Cloud(tuple(hosts), ('zone', 'rack'))
    )
    assert len(extract_core(subproblem).members) == 5
    monkeypatch.setattr(
        feasibility._FeasibilitySearch,
        '_run_greedy_pass',
        lambda *_, **__: feasibility.FeasibilityResult(Status.UNKNOWN),
    )
    monkeypatch.setattr(feasibility, 'prove_infeasible', lambda state: None)
    monkeypatch.setattr(OverloadRepair, 'remove_overloads', lambda *_: False)
    state = SearchState(subproblem)

    result = feasibility.find_feasible(state, NO_DEADLINE, max_rounds=1)

    assert result.status is Status.PLACED
    plan = state.indexed.build_placements(state.hosts)
    assert (plan['db0'], plan['small']) == ('h2', 'near')


def test_survive_encoding_counts_each_merged_member_beside_nested_group():
    request = build_request(
        build_servers(4),
        build_policy('survive', 'three', level='zone', keep=1, failures=2),
        groups={'pair': ['db0', 'db1'], 'three': ['pair', 'db2', 'db3']},
    )
    subproblem = build_subproblem(request, build_rack_cloud(1, 1))

    assert solve_exactly(subproblem) is SolverStatus.INFEASIBLE


def test_exact_search_on_overconstrained_model_returns_unknown(monkeypatch):
    zones = {'a0': 0, 'a1': 1, 'b0': 0, 'b1': 1, 'c': 2, 'd': 3}
    request = build_request(
        [build_server(path, zone=f'az{zone}') for path, zone in zones.items()],
        build_policy('survive', 'four', level='zone', keep=1, failures=2),
        groups={'a': ['a0', 'a1'], 'b': ['b0', 'b1'], 'four': list('abcd')},
    )
    subproblem = build_subproblem(request, build_rack_cloud(1, 1, 1, 1))
    assert solve_exactly(subproblem) is SolverStatus.OPTIMAL

    # The compact encoding counts a and b twice if both of their zones fail.
    monkeypatch.setattr(survive, '_MAX_FAILURE_SETS', 0)

    assert solve_exactly(subproblem) is SolverStatus.UNKNOWN


@parametrize_types
def test_counting_proofs_exclude_no_valid_plan(types):
    for seed, request, cloud, _, valid_plans in iter_solved_cases(types, 10):
        subproblem = build_subproblem(request, cloud)
        indexed = subproblem.indexed

        proof = prove_infeasible(SearchState(subproblem))

        assert proof is None or not valid_plans, seed
        for member, allowed in subproblem.allowed_hosts.items():
            names = {plan[indexed.paths[member]] for plan in valid_plans}
            assert all(allowed[indexed.host_index[n]] for n in names), seed


@pytest.mark.parametrize('seed', range(5))
def test_overload_repair_on_exact_fit_finds_valid_plan(seed):
    state = SearchState(build_subproblem(*generate_exact_fit(seed, 12)))
    selector = OverloadingHostSelector(state)
    assert not assign_greedily(selector, state.subproblem.members, NO_DEADLINE)
    assert (state.free < 0).any()

    assert OverloadRepair(state, NO_DEADLINE, seed).remove_overloads(20_000)

    plan = state.indexed.build_placements(state.hosts)
    assessment = checker.validate_plan(state.indexed.problem, plan)
    assert not any(assessment.shortfalls.values())


def test_overload_repair_swaps_zones_of_two_nested_groups():
    hosts = [
        build_host(f'{zone}{index}', 4, zone=zone, rack=zone)
        for zone, host_count in (('narrow', 1), ('wide', 2))
        for index in range(host_count)
    ]
    groups = {'small': ['db0', 'db1'], 'large': ['big0', 'big1']}
    request = build_request(
        [*build_servers(2, 2), *(build_server(p, 4) for p in groups['large'])],
        build_policy('anti-affinity', 'both', level='zone'),
        *(
            build_policy('affinity', g, f'{g}_rack', level='rack')
            for g in groups
        ),
        groups={**groups, 'both': list(groups)},
    )
    cloud = Cloud(tuple(hosts), ('zone', 'rack'))
    state = SearchState(build_subproblem(request, cloud))
    state.move_members(enumerate([1, 2, 0, 0]))

    assert OverloadRepair(state, NO_DEADLINE, 0).remove_overloads(50)

    plan = state.indexed.build_placements(state.hosts)
    assert plan['big0'].startswith('wide')


def test_find_feasible_doubles_work_limit_in_each_round(monkeypatch):
    work_limits = []

    def record_search(search, work_limit):
        work_limits.append(work_limit)
        return SolverStatus.UNKNOWN

    monkeypatch.setattr(ExactSearch, 'find_solution', record_search)
    monkeypatch.setattr(OverloadRepair, 'remove_overloads', lambda *_: False)
    state = SearchState(build_subproblem(*generate_exact_fit(0, 6)))

    result = feasibility.find_feasible(state, NO_DEADLINE, max_rounds=3)

    assert result.status is Status.UNKNOWN
    assert [limit / work_limits[0] for limit in work_limits] == [1, 2, 4]
