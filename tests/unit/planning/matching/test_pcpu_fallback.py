"""Pinned servers on a cloud with both PCPU hosts and VCPU-only hosts."""

import dataclasses

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.model.cloud import Cloud, Inventory
from heat_sched_plugins.model.numa import Hardware, NumaNode
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning import matching
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)

DEDICATED = {'hw:cpu_policy': 'dedicated'}
PCPU_HOST = build_host('pcpu', inventory={'PCPU': Inventory(4)}, vcpus=1)
VCPU_HOST = build_host('vcpu', vcpus=4)


def plan_servers(
    pinned_count, *policies, shared_count=0, vcpu_host=VCPU_HOST, **options
):
    """Plan servers with 2 CPUs each."""
    servers = [
        *(build_server(f'p{i}', 2, DEDICATED) for i in range(pinned_count)),
        *(build_server(f's{i}', 2) for i in range(shared_count)),
    ]
    cloud = Cloud((PCPU_HOST, vcpu_host), rules=SchedulerRules(**options))
    return planning.plan(build_request(servers, *policies), cloud)


def list_hosts(outcome):
    return sorted(outcome.result.placements.values())


@pytest.mark.parametrize(
    ('pinned_count', 'shared_count', 'expected_hosts'),
    [
        (2, 0, ['pcpu'] * 2),
        (4, 0, ['pcpu'] * 2 + ['vcpu'] * 2),
        (3, 1, ['pcpu'] * 2 + ['vcpu'] * 2),
        (5, 0, []),
        (3, 2, []),
    ],
)
def test_overflow_shares_vcpu_inventory_with_unpinned_servers(
    pinned_count, shared_count, expected_hosts
):
    outcome = plan_servers(pinned_count, shared_count=shared_count)

    assert list_hosts(outcome) == expected_hosts


def test_hard_policy_uses_vcpu_host_with_demand_of_that_host():
    outcome = plan_servers(2, build_policy('anti-affinity'))

    problem = outcome.problem
    demands = {
        host: matching.get_demand(
            problem.request.members[path], problem.cloud.get_host(host)
        )
        for path, host in outcome.result.placements.items()
    }
    assert demands['pcpu'].keys() & {'PCPU', 'VCPU'} == {'PCPU'}
    assert demands['vcpu'].keys() & {'PCPU', 'VCPU'} == {'VCPU'}


def test_disabled_fallback_query_rejects_overflow():
    outcome = plan_servers(3, disable_fallback_pcpu_query=True)

    assert outcome.result.status is Status.INFEASIBLE


@pytest.mark.parametrize(
    ('dedicated_cpus', 'expected_status'),
    [(4, Status.PLACED), (0, Status.INFEASIBLE)],
)
def test_vcpu_host_needs_numa_node_that_pins_cpus(
    dedicated_cpus, expected_status
):
    node = NumaNode(
        0,
        65536,
        shared_cpus=4,
        dedicated_cpus=dedicated_cpus,
        free_threads=(1,) * dedicated_cpus,
        has_one_cpu_set=bool(dedicated_cpus),
    )
    host = dataclasses.replace(VCPU_HOST, hardware=Hardware((node,)))

    assert plan_servers(3, vcpu_host=host).result.status is expected_status
