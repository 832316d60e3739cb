"""The rules of Nova's scheduler that concern several servers or no filter."""

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.model.cloud import Cloud, Inventory
from heat_sched_plugins.model.problem import Preference, Status
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning import matching
from tests.fixtures.model_builders import (
    build_host,
    build_request,
    build_server,
)

LIMIT_RULES = SchedulerRules(
    enabled_filters=('AggregateNumInstancesFilter',), max_instances_per_host=3
)
PINNED = build_server('s', 2, {'hw:cpu_policy': 'dedicated'})


def get_shape(member, hosts, rules):
    cloud = Cloud(tuple(hosts), rules=rules)
    problem = matching.build_problem(build_request([member]), cloud)
    return problem.shapes[member.path]


def plan_servers(count, hosts, rules=LIMIT_RULES, **fields):
    servers = [build_server(f's{index}', **fields) for index in range(count)]
    cloud = Cloud(tuple(hosts), rules=rules)
    request = build_request(servers)
    return planning.plan(request, cloud, prefer=Preference.PACK).result


def test_instance_limit_applies_to_servers_of_one_plan():
    limit = {'max_instances_per_host': '2'}
    hosts = [build_host('a', server_count=2), build_host('b', metadata=limit)]

    assert sorted(plan_servers(3, hosts).placements.values()) == list('abb')
    result = plan_servers(4, hosts)
    assert result.status is Status.INFEASIBLE
    assert 'max_instances_per_host' in result.reason


def test_instance_limit_counts_server_that_is_being_replaced():
    hosts = [
        build_host('a', server_count=2, capabilities={'num_instances': 3}),
        build_host('b'),
    ]

    assert plan_servers(1, hosts, previous_host='a').placements == {'s0': 'b'}


def test_build_limit_is_exceeded_only_without_other_solution():
    rules = SchedulerRules(
        enabled_filters=('IoOpsFilter',), max_io_ops_per_host=2
    )
    hosts = [build_host('a', used=1), build_host('b')]

    placements = plan_servers(4, hosts, rules).placements
    assert sorted(placements.values()) == list('aabb')
    assert plan_servers(5, hosts, rules).status is Status.PLACED


def test_disabled_cell_excludes_nodes_of_its_services():
    hosts = [
        build_host('a'),
        build_host('b'),
        build_host('node', service_host='b'),
    ]
    rules = SchedulerRules(disabled_cell_hosts=('b',))

    assert get_shape(build_server('s'), hosts, rules).hosts == {'a'}


@pytest.mark.parametrize(
    ('rules', 'expected_hosts'),
    [
        (SchedulerRules(), {'legacy'}),
        (SchedulerRules(disable_fallback_pcpu_query=True), set()),
        (None, set()),
    ],
)
def test_pcpu_fallback_follows_nova_option(rules, expected_hosts):
    shape = get_shape(PINNED, [build_host('legacy')], rules)

    assert shape.hosts == expected_hosts
    assert ('VCPU' in shape.demand) == bool(expected_hosts)


def test_pcpu_fallback_never_uses_vcpu_of_host_with_pcpu():
    host = build_host('small', inventory={'PCPU': Inventory(1)})

    assert not get_shape(PINNED, [host], SchedulerRules()).hosts
