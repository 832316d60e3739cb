"""Run the examples in the manual."""

import pathlib
import re
import textwrap

import yaml

from heat_sched_plugins import checker, cloudfile
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.planning import matching
from tests.fixtures.model_builders import build_request

DOCS_DIRECTORY = pathlib.Path(__file__).parents[2] / 'docs'


def read_first_example(page):
    """Return the content of the first code block of a page."""
    text = (DOCS_DIRECTORY / page).read_text()
    block = re.search(r'code-block:: \w+\n((?:\n|   .*\n)+)', text)
    return textwrap.dedent(block[1])


def test_example_backend_solves_example_cloud_and_policy(tmp_path):
    path = tmp_path / 'cloud.yaml'
    path.write_text(read_first_example('cloud-file.rst'))
    cloud, catalog = cloudfile.load(path)
    properties = yaml.safe_load(read_first_example('policies.rst'))
    policy = policies.parse_policy('gpus', 'all', properties)
    namespace = {}
    exec(read_first_example('backends.rst'), namespace)
    flavor = catalog.flavors['g1.small']
    members = [Member(f's{index}', flavor=flavor) for index in range(5)]
    feasible = matching.build_problem(
        build_request(members[:4], policy), cloud
    )
    infeasible = matching.build_problem(build_request(members, policy), cloud)

    solve = namespace['FirstFit']().solve

    placements = solve(feasible).placements
    assert checker.validate_plan(feasible, placements).shortfalls == {
        'gpus': 0
    }
    assert solve(infeasible).status is Status.UNKNOWN
