"""A constraint with only the two required methods is solved correctly."""

import dataclasses
import math

import pytest

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver import constraints
from heat_sched_plugins.planning.solver.constraints.base import (
    Constraint,
    triangular_penalty,
)
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.exact.search import ExactSearch
from heat_sched_plugins.planning.solver.joint import JointSolver
from tests.fixtures.model_builders import build_host, build_request
from tests.unit.planning.solver.cases import build_servers, build_subproblem

# More identical hosts than one greedy attempt tries, and none has a rack.
CLOUD = Cloud(
    tuple(build_host(f'h{i}', 1) for i in range(20)), ('zone', 'rack')
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pin(Policy):
    """Distinguishes one member and one host from identical ones."""

    type = 'pin'

    member: str = 'db1'
    host: str = 'h19'


class PinConstraint(Constraint):
    def __init__(self, indexed, policy):
        super().__init__(indexed, policy)
        self._member = indexed.member_index[policy.member]
        self._host = indexed.host_index[policy.host]

    def get_shortfall(self):
        host = self.assigned_hosts.get(self._member, self._host)
        return triangular_penalty(int(host != self._host))

    def encode_excesses(self, model):
        yield model.sum_terms(
            count
            for host, count in model.iter_host_counts([self._member])
            if host != self._host
        )


@pytest.fixture(autouse=True)
def _register_constraint(monkeypatch):
    monkeypatch.setitem(constraints.CONSTRAINT_CLASSES, Pin, PinConstraint)


def solve_policies(*policies):
    request = build_request(build_servers(3), *policies)
    return JointSolver().solve(matching.build_problem(request, CLOUD))


@pytest.mark.parametrize('soft', [False, True], ids=['hard', 'soft'])
def test_solve_satisfies_new_policy_type(soft):
    result = solve_policies(
        Pin(path='pin', group='all', level='rack', soft=soft)
    )

    assert result.placements['db1'] == 'h19'
    assert result.optimal


def test_presolve_by_default_merges_no_members_or_hosts():
    request = build_request(build_servers(3), Pin(path='pin', group='all'))
    presolved = PresolvedProblem(build_subproblem(request, CLOUD))
    search = ExactSearch(presolved, Deadline(math.inf))

    search.find_solution(math.inf)

    assert presolved.variable_count == 3 * 20
    assert search.hosts[1] == 19


def test_solve_explains_conflict_of_new_policy_type():
    result = solve_policies(
        Pin(path='first', group='all'),
        Pin(path='redundant', group='all', member='db0', host='h0'),
        Pin(path='second', group='all', member='db2'),
    )

    assert result.status is Status.INFEASIBLE
    assert result.conflict == ('first', 'second')
    assert 'soft: true on first' in result.reason


def test_solve_with_unregistered_type_names_it(monkeypatch):
    monkeypatch.delitem(constraints.CONSTRAINT_CLASSES, Pin)

    with pytest.raises(NotImplementedError, match='my_policy .* pin'):
        solve_policies(Pin(path='my_policy', group='all'))
