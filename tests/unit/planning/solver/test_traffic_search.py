"""The traffic search and its plan agree with brute force and the checker."""

import math
import random

import pytest

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.heuristics.traffic_plan import (
    TrafficPlan,
)
from heat_sched_plugins.planning.solver.heuristics.traffic_search import (
    TrafficSearch,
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
    build_subproblem,
    iter_solved_cases,
)


def build_state(request, cloud, placements):
    state = SearchState(build_subproblem(request, cloud))
    indexed = state.indexed
    state.move_members(
        (member, indexed.host_index[placements[indexed.paths[member]]])
        for member in indexed.new_members
    )
    return state


@pytest.mark.parametrize(
    'types', [t for t in TYPE_COMBINATIONS if 'traffic' in t], ids='+'.join
)
def test_reassignment_keeps_plan_valid_and_tracks_traffic_cost(types):
    rng = random.Random(0)
    for case in iter_solved_cases(types, 6, soft_probability=0.7):
        if not case.valid_plans:
            continue
        placements = max(case.valid_plans, key=case.reference.compute_costs)
        max_soft_cost, _ = case.reference.compute_costs(placements)
        state = build_state(case.request, case.cloud, placements)
        plan = TrafficPlan(state)
        movable, hosts = (
            state.indexed.new_members,
            range(len(state.free_sizes)),
        )
        for _ in range(15 if movable else 0):
            members = rng.sample(movable, rng.randint(1, len(movable)))

            plan.try_reassignment(members, rng.choice(hosts), hosts, math.inf)

            placements = state.indexed.build_placements(plan.hosts)
            assert placements in case.valid_plans, case.seed
            soft_cost, traffic_cost = case.reference.compute_costs(placements)
            assert soft_cost <= max_soft_cost, case.seed
            assert plan.traffic_cost == traffic_cost, case.seed
            max_soft_cost = soft_cost


def test_search_colocates_pairs_on_full_hosts():
    sizes = [3, 5, 6, 9, 11, 14]
    hosts = [build_host(f'h{i}', size + 1) for i, size in enumerate(sizes)]
    servers = [build_server(f'large{i}', size) for i, size in enumerate(sizes)]
    servers += [build_server(f'small{i}') for i in range(6)]
    groups = {f'g{i}': [f'large{i}', f'small{i}'] for i in range(6)}
    policies = [
        build_policy('traffic', group, f'{group}_traffic', bandwidth=10)
        for group in groups
    ]
    placements = {f'large{i}': f'h{i}' for i in range(6)}
    placements |= {f'small{i}': f'h{(i + 1) % 6}' for i in range(6)}
    request = build_request(servers, *policies, groups=groups)
    state = build_state(request, Cloud(tuple(hosts)), placements)
    search = TrafficSearch(state, 0, Deadline(math.inf))

    search.improve_plan()

    assert search.best_hosts == [*range(6), *range(6)]
