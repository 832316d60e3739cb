"""Patterns, dives, and the integer program on large coefficients."""

import collections
import itertools
import math
import random

import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact import patterns
from heat_sched_plugins.planning.solver.exact.diving import PatternDive
from heat_sched_plugins.planning.solver.exact.highs import (
    IntegerProgram,
    SolverStatus,
)
from heat_sched_plugins.planning.solver.heuristics.greedy import (
    assign_greedily,
)
from heat_sched_plugins.planning.solver.heuristics.overload_repair import (
    OverloadRepair,
)
from heat_sched_plugins.planning.solver.heuristics.pattern_selection import (
    PatternHostSelector,
)
from heat_sched_plugins.planning.solver.search_state import SearchState
from tests.fixtures.model_builders import (
    build_host,
    build_request,
    build_server,
)
from tests.unit.planning.solver.cases import (
    build_subproblem,
    generate_exact_fit,
)

NO_DEADLINE = Deadline(math.inf)


def build_pool(server_sizes, host_sizes):
    servers = [build_server(f's{i}', n) for i, n in enumerate(server_sizes)]
    hosts = tuple(build_host(f'h{i}', n) for i, n in enumerate(host_sizes))
    subproblem = build_subproblem(build_request(servers), Cloud(hosts))
    return patterns.PatternPool(subproblem, NO_DEADLINE)


def test_pool_has_each_pattern_that_wastes_at_most_the_slack():
    server_sizes, host_sizes = [7, 5, 5, 3, 2, 2, 2], [10, 10, 7]

    pool = build_pool(server_sizes, host_sizes)

    type_sizes = [server_sizes[members[0]] for members in pool.members_by_type]
    actual = [
        (
            host_sizes[pool.hosts_by_class[class_index][0]],
            tuple(type_sizes[t] for t in types if t < len(type_sizes)),
        )
        for class_index, types in zip(pool.classes, pool.types.T, strict=True)
    ]
    expected = {
        (host_size, sizes)
        for host_size, length in itertools.product(host_sizes, range(1, 8))
        for sizes in itertools.combinations(server_sizes, length)
        if 0 <= host_size - sum(sizes) <= 1
    }
    assert sorted(actual) == sorted(expected)


def test_pool_beyond_size_limit_is_empty(monkeypatch):
    monkeypatch.setattr(patterns, '_MAX_TYPES_AND_CLASSES', 2)

    assert not len(build_pool([3, 2], [5]).classes)


def test_dive_without_enough_patterns_chooses_no_pattern():
    pool = build_pool([6] * 8, [10] * 5)

    assert PatternDive(pool, NO_DEADLINE, 0).choose_patterns(1000) == []


@pytest.mark.parametrize('seed', range(2))
def test_dive_on_exact_fit_leaves_few_repair_steps(seed):
    state = SearchState(build_subproblem(*generate_exact_fit(seed, 60)))
    pool = patterns.PatternPool(state.subproblem, NO_DEADLINE)

    chosen = PatternDive(pool, NO_DEADLINE, seed).choose_patterns(30_000)

    counts = collections.Counter(pool.types[:, chosen].flat)
    assert all(counts[t] >= n for t, n in enumerate(pool.member_counts))
    selector = PatternHostSelector(state, pool, chosen)
    assert not assign_greedily(selector, state.subproblem.members, NO_DEADLINE)
    assert OverloadRepair(state, NO_DEADLINE, 0).remove_overloads(10, 10)
    plan = state.indexed.build_placements(state.hosts)
    assessment = checker.validate_plan(state.indexed.problem, plan)
    assert not any(assessment.shortfalls.values())


@pytest.mark.parametrize('scale', [1, 10**3, 10**6, 10**8])
def test_integer_program_is_exact_at_any_scale(scale):
    for seed in range(8):
        rng = random.Random(seed)
        sizes = [
            rng.randint(3, 20) * scale + rng.randrange(2) for _ in range(7)
        ]
        first_capacity = sum(sizes[:3]) - seed % 2
        capacities = first_capacity, sum(sizes) - first_capacity
        program = IntegerProgram()
        flags = [[program.add_variable(1) for _ in sizes] for _ in capacities]
        for first, second in zip(*flags, strict=True):
            program.add_constraint(first + second == 1)
        for row, capacity in zip(flags, capacities, strict=True):
            loads = [
                size * flag for size, flag in zip(sizes, row, strict=True)
            ]
            program.add_constraint(program.build_sum(loads) <= capacity)

        status = program.solve(math.inf, math.inf)

        is_feasible = any(
            sum(subset) == first_capacity
            for length in range(len(sizes))
            for subset in itertools.combinations(sizes, length)
        )
        expected = SolverStatus['OPTIMAL' if is_feasible else 'INFEASIBLE']
        assert status is expected, seed


def test_search_without_presolve_overrules_false_proof(monkeypatch):
    run_solver = IntegerProgram._run_solver

    def reject_in_presolve(program, work_limit, time_limit, presolve):
        if presolve == 'on':
            return SolverStatus.INFEASIBLE
        return run_solver(program, work_limit, time_limit, presolve)

    monkeypatch.setattr(IntegerProgram, '_run_solver', reject_in_presolve)
    program = IntegerProgram()
    variable = program.add_variable(9)
    program.add_constraint(3 * variable == 12)

    assert program.solve(1, math.inf) is SolverStatus.OPTIMAL
    assert program.get_value(variable) == 4


def test_integer_program_stops_at_work_limit():
    rng = random.Random(0)
    program = IntegerProgram()
    flags = [program.add_variable(1) for _ in range(40)]
    for _ in range(5):
        sizes = rng.choices(range(100), k=len(flags))
        loads = [size * flag for size, flag in zip(sizes, flags, strict=True)]
        program.add_constraint(program.build_sum(loads) == sum(sizes) // 2)

    assert program.solve(0.01, math.inf) is SolverStatus.UNKNOWN
