"""The solution of admission is reused only while it is valid."""

import dataclasses
import json
from unittest import mock

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.conductor import solving
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.request import Group, Member, Request

FLAVOR = Flavor('c1', vcpus=1, ram=1)
ANTI_AFFINITY = policies.AntiAffinity(path='apart', group='g')


def build_cloud(*free_vcpus):
    return Cloud(
        tuple(
            Host(
                f'h{index}', {'VCPU': Inventory(n), 'MEMORY_MB': Inventory(9)}
            )
            for index, n in enumerate(free_vcpus)
        )
    )


def build_request(*hosts):
    members = {
        f's{index}': Member(f's{index}', flavor=FLAVOR, host=host)
        for index, host in enumerate(hosts)
    }
    return Request(
        members, {'g': Group('g', tuple(members))}, (ANTI_AFFINITY,)
    )


def admit_request(request, cloud, tolerances):
    """Return the outcome, and a solver for the operation itself."""
    solver = solving.CachingSolver({}, lambda _problem: tolerances)
    outcome = solver.solve(request, cloud, isolate=False)
    stored = json.loads(json.dumps(solver.solutions))
    return outcome, solving.CachingSolver(stored, lambda _problem: tolerances)


@pytest.fixture
def plan_spy():
    with mock.patch.object(planning, 'plan', wraps=planning.plan) as spy:
        yield spy


@pytest.mark.parametrize(
    ('hosts', 'tolerances'),
    [(('h0', None), {}), (('h0', 'h0', None), {'apart': 1})],
)
def test_solver_valid_cached_solution_skips_solve(plan_spy, hosts, tolerances):
    request, cloud = build_request(*hosts), build_cloud(4, 2, 1)
    admitted, solver = admit_request(request, cloud, tolerances)
    plan_spy.reset_mock()
    outcome = solver.solve(request, build_cloud(4, 1, 4))
    assert outcome.result.placements == admitted.result.placements
    plan_spy.assert_not_called()


def test_solver_cached_host_full_solves_again():
    request = build_request('h0', None)
    admitted, solver = admit_request(request, build_cloud(4, 2, 0), {})
    assert admitted.result.placements['s1'] == 'h1'
    outcome = solver.solve(request, build_cloud(4, 0, 2), isolate=False)
    assert outcome.result.placements['s1'] == 'h2'


def test_solver_changed_request_solves_again(plan_spy):
    request, cloud = build_request('h0', None), build_cloud(4, 2)
    _, solver = admit_request(request, cloud, {})
    plan_spy.reset_mock()
    changed = dataclasses.replace(request, policies=())
    solver.solve(changed, cloud, isolate=False)
    plan_spy.assert_called_once()


def test_solver_shortfall_above_tolerance_has_no_solution():
    request = build_request('h0', 'h0', None)
    outcome, _ = admit_request(request, build_cloud(4), {'apart': 1})
    assert not outcome.assessment
