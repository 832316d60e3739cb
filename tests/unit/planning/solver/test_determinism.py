"""Equal inputs give equal results, whatever the process and its hash seed."""

import os
import pickle
import subprocess
import sys

import pytest

from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver.joint import JointSolver
from tests.fixtures.model_builders import (
    build_policy,
    build_request,
    build_server,
)
from tests.unit.planning.solver.cases import (
    build_rack_cloud,
    build_servers,
    generate_exact_fit,
)

# One subprocess solves all cases.
SOLVE_SCRIPT = """
import pickle, sys
from heat_sched_plugins.planning.solver.joint import JointSolver
problems = pickle.load(sys.stdin.buffer)
results = {name: JointSolver().solve(p) for name, p in problems.items()}
pickle.dump(results, sys.stdout.buffer)
"""


def build_traffic_chain():
    members = [build_server(f's{i}', 3 + i % 5) for i in range(6)]
    groups = {f'g{i}': [f's{i}', f's{i + 1}'] for i in range(5)}
    policies = [
        build_policy('traffic', g, f'{g}_traffic', bandwidth=10)
        for g in groups
    ]
    policies.append(build_policy('spread', level='zone', soft=True))
    return build_request(members, *policies, groups=groups), build_rack_cloud(
        20, 20
    )


def build_conflict():
    policies = [
        build_policy('anti-affinity', path=f'apart{index}', level='rack')
        for index in range(3)
    ]
    policies.append(build_policy('affinity', path='same_zone', level='zone'))
    return build_request(build_servers(4), *policies), build_rack_cloud(3, 2)


def build_small_traffic_group():
    traffic = build_policy('traffic', bandwidth=10)
    return build_request(build_servers(5, 8), traffic), build_rack_cloud(2)


#: By the part of the solver that determines the result.
CASES = {
    'local_search': build_traffic_chain(),
    'explanation': build_conflict(),
    'exact_optimization': build_small_traffic_group(),
    'overload_repair': generate_exact_fit(1, 12),
}


@pytest.fixture(scope='module')
def problems():
    return {
        name: matching.build_problem(request, cloud, time_limit=60)
        for name, (request, cloud) in CASES.items()
    }


@pytest.fixture(scope='module')
def subprocess_results(problems):
    hash_seed = '2' if os.environ.get('PYTHONHASHSEED') == '1' else '1'
    output = subprocess.check_output(
        [sys.executable, '-c', SOLVE_SCRIPT],
        input=pickle.dumps(problems),
        env={**os.environ, 'PYTHONHASHSEED': hash_seed},
    )
    return pickle.loads(output)


@pytest.mark.parametrize('name', CASES)
def test_solve_in_another_process_gives_equal_result(
    name, problems, subprocess_results
):
    assert JointSolver().solve(problems[name]) == subprocess_results[name]
