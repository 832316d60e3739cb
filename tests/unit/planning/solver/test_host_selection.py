"""The shortlist and the scalar test of host selection."""

import pytest

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Preference
from heat_sched_plugins.planning.solver.heuristics.host_selection import (
    HostSelector,
)
from heat_sched_plugins.planning.solver.indexed_problem import UNASSIGNED
from heat_sched_plugins.planning.solver.search_state import SearchState
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
)
from tests.unit.planning.solver.cases import (
    TYPE_COMBINATIONS,
    build_servers,
    build_subproblem,
    iter_solved_cases,
)

FULLEST, EMPTIEST, WITH_GPU = 301, 503, 707


@pytest.fixture(scope='module')
def cloud():
    used = {FULLEST: 15, EMPTIEST: 0, WITH_GPU: 1}
    hosts = (
        build_host(
            f'h{index}',
            used=used.get(index, 8),
            metadata={'gpu': 'a100'} if index == WITH_GPU else {},
        )
        for index in range(800)
    )
    return Cloud(tuple(hosts))


def select_host(cloud, preference, *policies):
    request = build_request(build_servers(1), *policies)
    state = SearchState(build_subproblem(request, cloud))
    return HostSelector(state, preference).select_host(0, None)


@pytest.mark.parametrize(
    ('preference', 'expected_host'),
    [(Preference.PACK, FULLEST), (Preference.SPREAD, EMPTIEST)],
)
def test_shortlist_contains_preferred_host(cloud, preference, expected_host):
    assert select_host(cloud, preference) == expected_host


def test_shortlist_without_ideal_host_falls_back_to_all_hosts(cloud):
    require = build_policy('require', soft=True, specs={'gpu': 'a100'})

    assert select_host(cloud, Preference.PACK, require) == WITH_GPU


@pytest.mark.parametrize('preference', Preference)
def test_scalar_test_selects_same_host_as_array_scores(preference):
    for types in TYPE_COMBINATIONS:
        for case in iter_solved_cases(types, 3 * ('anti-affinity' in types)):
            state = SearchState(build_subproblem(case.request, case.cloud))
            selector = HostSelector(state, preference)
            # A mask disables the scalar test.
            all_hosts = state.free_sizes < float('inf')
            for member in state.subproblem.members if case.valid_plans else ():
                host = selector.select_host(member, None)

                assert host == selector.select_host(member, all_hosts), (
                    case.seed
                )
                if host != UNASSIGNED:
                    state.assign_member(member, host)
