"""The order of a move's destinations equals that of the checker's costs."""

import dataclasses
import random
import types

from heat_sched_plugins import checker
from heat_sched_plugins.filters.move_check import soft_policies
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.problem import Preference
from heat_sched_plugins.model.request import Group, Member, Request
from heat_sched_plugins.planning import matching
from tests.unit.filters.builders import (
    HOSTS,
    build_assignment,
    build_move_context,
)

FLAVOR = Flavor('c1', 1, 0)
POLICY_PROPERTIES = [
    {'type': 'affinity', 'level': 'rack'},
    {'type': 'affinity'},
    {'type': 'anti-affinity', 'level': 'rack'},
    {'type': 'anti-affinity'},
    {'type': 'spread', 'level': 'rack'},
    {'type': 'survive', 'level': 'rack', 'keep': 3},
    {'type': 'exclusive', 'level': 'rack'},
    {'type': 'require', 'specs': {'gpu': 'a100'}},
    {'type': 'traffic', 'bandwidth': 10},
]


def build_problem(rng, placements, non_member_hosts):
    hosts = tuple(
        Host(
            name,
            {'VCPU': Inventory(100)},
            {'rack': name[0]},
            metadata={'gpu': frozenset([rng.choice(['a100', 't4'])])},
            server_count=int(name in non_member_hosts),
        )
        for name in HOSTS
    )
    request = Request(
        {path: Member(path, flavor=FLAVOR) for path in placements},
        {'g': Group('g', tuple(placements))},
        tuple(
            policies.parse_policy(
                f'p{index}',
                'g',
                properties | {'soft': True, 'weight': rng.randint(1, 5)},
            )
            for index, properties in enumerate(
                rng.sample(POLICY_PROPERTIES, 3)
            )
        ),
    )
    cloud = Cloud(hosts, levels=('rack',))
    return matching.build_problem(request, cloud, Preference.SPREAD, 1)


def build_context(problem, placements):
    request = problem.request
    stored = checker.build_policy_context(
        problem, request.policies, placements
    )
    context = build_move_context(
        request.policies[0],
        placements,
        spread_domains=stored.spread_domains,
        matching_hosts=stored.matching_hosts,
    )
    return dataclasses.replace(
        context,
        document=dataclasses.replace(
            context.document, policies=request.policies
        ),
        assignments={
            path: build_assignment(path, host)
            for path, host in placements.items()
        },
        nested_levels=problem.cloud.levels,
    )


def test_hosts_are_sorted_stably_by_soft_cost_then_traffic_cost():
    rng = random.Random(36)
    reordered_count = 0
    for _ in range(150):
        paths = ['server', *(f's{n}' for n in range(rng.randint(1, 6)))]
        placements = {path: rng.choice(HOSTS) for path in paths}
        non_member_hosts = rng.sample(HOSTS, 2)
        problem = build_problem(rng, placements, non_member_hosts)
        hosts = rng.sample(HOSTS, len(HOSTS))
        costs = {}
        for host in hosts:
            assessment = checker.assess(problem, placements | {'server': host})
            costs[host] = assessment.soft_cost, assessment.traffic_cost

        result = soft_policies.sort_by_soft_cost(
            build_context(problem, placements),
            [
                types.SimpleNamespace(host=host, nodename=host)
                for host in hosts
            ],
            {
                policy.path: {host[0] for host in non_member_hosts}
                for policy in problem.request.policies
            },
        )

        expected = sorted(hosts, key=costs.get)
        assert [host.host for host in result] == expected, problem.request
        reordered_count += expected != hosts
    assert reordered_count > 100
