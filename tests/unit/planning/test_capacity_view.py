"""Hypothetical usage on a cloud, and the feasibility test that uses it."""

import datetime

import numpy as np
import pytest

from heat_sched_plugins import checker
from heat_sched_plugins.leases.scheduler.jobs import PendingJob
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    ExclusiveDomain,
    ProviderUsage,
    ResourceUsage,
)
from tests.fixtures.brute_force import BruteForce
from tests.fixtures.model_builders import (
    build_gpu,
    build_host,
    build_policy,
    build_request,
    build_server,
    build_volume,
    build_volume_backend,
)
from tests.fixtures.random_cases import (
    POLICY_TYPES,
    generate_case,
    sample_features,
)

CLOUD = Cloud(
    (
        build_host('a', vcpus=8, used=2, rack='r1', server_count=1),
        build_host('b', vcpus=8, rack='r2'),
        build_volume_backend('pool', zone='az2'),
    ),
    levels=('zone', 'rack'),
)


def get_free_vcpus(view):
    return view.get_free_capacity('VCPU').tolist()


def test_add_and_remove_usage_leave_original_view_unchanged():
    view = CapacityView(CLOUD)
    usage = ResourceUsage((ProviderUsage('a', {'VCPU': 4}, 1),))

    added = view.add_usage(usage)

    assert get_free_vcpus(added) == [2, 8, 0]
    assert added.cloud.by_name['a'].server_count == 2
    assert added.remove_usage(usage).cloud == view.cloud == CLOUD
    assert get_free_vcpus(view.remove_usage(usage)) == [8, 8, 0]


def test_capacity_queries_count_per_host_and_in_total():
    view = CapacityView(CLOUD)

    assert view.get_max_members_per_host({'VCPU': 4}, 9).tolist() == [1, 2, 0]
    assert view.has_total_capacity({'VCPU': 14})
    assert not view.has_total_capacity({'VCPU': 15})
    assert get_free_vcpus(view.fill_hosts(['b', 'unknown'])) == [6, 0, 0]


def test_remove_other_usage_retains_existing_members():
    members = [build_server('old', 1, host='a'), build_server('new', 4)]

    view = CapacityView(CLOUD).remove_other_usage('s', build_request(members))

    assert get_free_vcpus(view) == [7, 8, 0]


@pytest.mark.parametrize(
    ('level', 'soft', 'expected'),
    [('zone', False, ['az1']), ('host', False, ['b']), ('zone', True, [])],
)
def test_compute_usage_reserves_server_domains_of_hard_exclusive(
    level, soft, expected
):
    request = build_request(
        [build_server('server'), build_volume('volume')],
        build_policy('exclusive', level=level, soft=soft),
    )

    usage = CapacityView(CLOUD).compute_usage(
        'stack', request, {'server': 'b', 'volume': 'pool'}
    )

    assert usage.hosts == {'b', 'pool'}
    assert usage.exclusive_domains == {
        ExclusiveDomain('stack', level, domain) for domain in expected
    }


def test_compute_usage_isolated_groups_use_distinct_providers():
    gpus = build_gpu('large', 8), build_gpu('small', 1)
    specs = {
        'resources1:VGPU': '1',
        'resources2:VGPU': '1',
        'group_policy': 'isolate',
    }
    request = build_request([build_server('server', specs=specs)])
    view = CapacityView(Cloud((build_host('h', children=gpus),)))

    usage = view.compute_usage('stack', request, {'server': 'h'})

    assert {u.provider: u.resources for u in usage.provider_usages} == {
        None: {'VCPU': 1, 'MEMORY_MB': 512},
        'large': {'VGPU': 1},
        'small': {'VGPU': 1},
    }


def test_get_cloud_for_stack_excludes_domains_of_other_stacks():
    domains = frozenset([ExclusiveDomain('owner', 'rack', 'r2')])
    view = CapacityView(CLOUD, domains)

    hosts = view.get_cloud_for_stack('other', np.array([1, 1, 0])).hosts

    assert view.get_cloud_for_stack('owner') == CLOUD
    assert [host.unavailable_reason for host in hosts] == [None, 'reserved']


@pytest.mark.parametrize('policy_type', POLICY_TYPES)
@pytest.mark.parametrize('extra_types', [(), ('spread',), ('affinity',)])
def test_find_placements_matches_brute_force(policy_type, extra_types):
    for seed in range(25):
        request, cloud = generate_case(
            seed, (policy_type, *extra_types), sample_features(seed)
        )
        job = PendingJob(
            root_stack_id='new',
            request=request,
            enqueued_at=datetime.datetime(2027, 1, 1),
        )
        reference = BruteForce(request, cloud)

        placements = job.find_placements(CapacityView(cloud))

        plans = reference.iter_satisfying_plans(reference.hard_policies)
        assert bool(placements) == any(plans), seed
        if placements:
            problem = matching.build_problem(request, cloud)
            checker.validate_plan(problem, placements)
