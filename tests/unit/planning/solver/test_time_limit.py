"""Whenever the time limit expires, the result claims only what is proved."""

import itertools
import types

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.planning.solver import deadline
from heat_sched_plugins.planning.solver.exact.highs import (
    IntegerProgram,
    SolverStatus,
)
from heat_sched_plugins.planning.solver.heuristics.overload_repair import (
    OverloadRepair,
)
from tests.fixtures.model_builders import build_policy, build_request
from tests.unit.planning.solver.cases import (
    build_rack_cloud,
    build_servers,
    generate_exact_fit,
)


@pytest.fixture
def plan_with_timeouts(monkeypatch):
    """Plan repeatedly, with a clock that expires after ever more readings.

    The last result is that of a solve in which the clock did not expire.
    """

    def list_results(request, cloud):
        results = []
        reading_count = 1
        while True:
            clock = itertools.chain([0] * reading_count, itertools.repeat(1e6))
            fake_time = types.SimpleNamespace(monotonic=clock.__next__)
            monkeypatch.setattr(deadline, 'time', fake_time)
            results.append(planning.plan(request, cloud).result)
            if next(clock) == 0:
                return results
            reading_count += 1 + reading_count // 3

    return list_results


@pytest.mark.parametrize('phase', ['repair', 'exact'])
def test_timeout_on_feasible_request_returns_unknown(
    plan_with_timeouts, phase, monkeypatch
):
    if phase == 'exact':
        monkeypatch.setattr(
            OverloadRepair, 'remove_overloads', lambda *_: False
        )

    *interrupted, complete = plan_with_timeouts(*generate_exact_fit(0, 6))

    assert complete.status is Status.PLACED
    unplaced = [r for r in interrupted if r.status is not Status.PLACED]
    assert {(r.status, r.conflict) for r in unplaced} == {(Status.UNKNOWN, ())}
    assert all('time limit of 10 s' in result.reason for result in unplaced)


def test_integer_program_with_zero_time_limit_returns_unknown():
    program = IntegerProgram()
    variables = [program.add_variable(9) for _ in range(3)]
    program.add_constraint(program.build_sum(variables) == 14)

    status = program.solve(1, time_limit=0)

    assert status is SolverStatus.UNKNOWN


def test_timeout_during_explanation_reports_unproved_minimality(
    plan_with_timeouts,
):
    request = build_request(
        build_servers(4),
        build_policy('anti-affinity', path='redundant'),
        build_policy('anti-affinity', path='apart', level='rack'),
        build_policy('affinity', path='same_zone', level='zone'),
    )

    results = plan_with_timeouts(request, build_rack_cloud(3, 2))

    rejections = [r for r in results if r.status is Status.INFEASIBLE]
    assert all({'apart', 'same_zone'} <= set(r.conflict) for r in rejections)
    assert 'not proved minimal' in rejections[0].reason
    assert 'is feasible' not in rejections[0].reason
    assert 'not proved minimal' not in rejections[-1].reason


def test_timeout_during_optimization_returns_plan_as_not_optimal(
    plan_with_timeouts,
):
    request = build_request(
        build_servers(5, 8), build_policy('traffic', bandwidth=10)
    )

    results = plan_with_timeouts(request, build_rack_cloud(2))

    statuses = [result.status for result in results]
    first_placed = statuses.index(Status.PLACED)
    assert set(statuses[first_placed:]) == {Status.PLACED}
    assert not results[first_placed].optimal
    assert results[-1].optimal
