"""The order in which pinned guests migrate to a host."""

import itertools

import pytest

from heat_sched_plugins.model.numa_guest import build_guest
from heat_sched_plugins.operations.migration import planner
from heat_sched_plugins.operations.migration.simulation import MoveSimulator
from tests.unit.operations.test_migration_planner import (
    TIME_LIMIT,
    build_migration_problem,
)
from tests.unit.planning.numa.builders import (
    build_numa_host,
    build_pinned_servers,
    can_create,
)

#: They fill two nodes of 8 CPUs, but only in some orders.
CPU_COUNTS = (4, 4, 3, 3, 2)


def build_problem(cpu_counts):
    return build_migration_problem(
        [build_numa_host('source', 0, 0), build_numa_host('empty', 8, 8)],
        build_pinned_servers(*cpu_counts, host='source'),
    )


@pytest.mark.parametrize(
    'cpu_counts', sorted(set(itertools.permutations(CPU_COUNTS)))[::5]
)
def test_drain_orders_guests_so_that_each_claim_succeeds(cpu_counts):
    problem = build_problem(cpu_counts)
    plan = planner.plan_drain(problem, ['source'], TIME_LIMIT)
    members = problem.request.members
    guests = [build_guest(members[move.path], {}) for move in plan.moves]
    assert len(guests) == len(CPU_COUNTS)
    assert can_create(problem.cloud.by_name['empty'].hardware, guests)


def test_reverse_move_frees_the_claim():
    simulator = MoveSimulator(build_problem((5, 5, 5)))
    for path in ('s0', 's1'):
        simulator.move_server(path, 'empty')
    assert not simulator.has_capacity('s2', 'empty')
    simulator.move_server('s1', 'source')
    assert simulator.has_capacity('s2', 'empty')
