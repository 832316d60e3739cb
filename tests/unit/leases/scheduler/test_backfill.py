"""Which jobs a pass starts, and which may pass a blocked job."""

import pytest

from heat_sched_plugins.leases.scheduler.backfill import MAX_JOBS_PER_PASS
from heat_sched_plugins.leases.scheduler.fair_share import (
    DEFAULT_AGEING_PERIOD,
    FairShareConfig,
    ProjectShare,
)
from tests.fixtures.model_builders import build_gpu, build_host
from tests.unit.leases.scheduler.scenarios import (
    HOUR,
    NOTICE_PERIOD,
    NOW,
    Scenario,
    build_job,
    build_random_job,
    build_random_scenario,
)

parametrize_waiting_time = pytest.mark.parametrize(
    ('waiting_time', 'expected_start'),
    [(HOUR, True), (DEFAULT_AGEING_PERIOD, False)],
)


def build_random_queue(rng):
    return [
        build_random_job(
            rng,
            f'j{index}',
            max_servers=2 if index else 4,
            lifetime=rng.choice([None, HOUR / 2, 3 * HOUR, 20 * HOUR]),
            preemptible=index > 4,
            may_preempt=rng.random() < 0.6,
        )
        for index in range(7)
    ]


def build_half_full_scenario():
    scenario = Scenario(build_host('h0', 4))
    scenario.start_server('old', 2, 'h0', ends_in=2 * HOUR)
    return scenario


def iter_grant_usages(scenario, grants):
    """Yield each grant with its usage, given the grants before it."""
    capacity = scenario.capacity
    for grant in grants:
        after_preemption = capacity.remove_usage(
            *(victim.usage for victim in grant.victims)
        )
        usage = grant.job.get_resource_usage(
            after_preemption, grant.placements
        )
        capacity = capacity.add_usage(usage)
        yield grant, usage


def find_earliest_start(scenario, job, grant_usages=()):
    """Return the first end of a lease after which ``job`` fits, or None."""

    def is_freed(preemptible, end, time):
        return (preemptible and job.may_preempt) or (end and end <= time)

    end_times = {running.ends_at for running in scenario.running_jobs}
    for time in sorted(end_times - {None}):
        removed_jobs = [
            running
            for running in scenario.running_jobs
            if is_freed(running.preemptible, running.ends_at, time)
        ]
        added_usages = []
        for grant, usage in grant_usages:
            start = NOW + NOTICE_PERIOD * bool(grant.victims)
            end = grant.job.lifetime and start + grant.job.lifetime
            if not is_freed(grant.job.preemptible, end, time):
                added_usages.append(usage)
        if scenario.can_place(job, removed_jobs, added_usages):
            return time
    return None


def assert_grants_fit_together(scenario, grant_usages):
    added_usages = []
    for grant, usage in grant_usages:
        scenario.validate_grant(grant, added_usages)
        added_usages.append(usage)
    victims = {victim for grant, _ in grant_usages for victim in grant.victims}
    cloud = scenario.compute_cloud(build_job('any', 1), victims, added_usages)
    for host in cloud.hosts:
        for provider in (host, *host.children):
            for inventory in provider.inventory.values():
                assert inventory.used <= inventory.capacity


@pytest.mark.parametrize('seed', range(60))
def test_random_pass_fits_capacity_and_does_not_delay_first_job(seed):
    scenario, rng = build_random_scenario(seed)
    jobs = build_random_queue(rng)
    scheduler = scenario.build_scheduler()
    grants = list(scheduler.iter_grants(jobs))
    grant_usages = list(iter_grant_usages(scenario, grants))

    assert_grants_fit_together(scenario, grant_usages)
    first = jobs[0]
    if any(grant.job is first for grant in grants):
        return
    if expected_start := find_earliest_start(scenario, first):
        assert scheduler.blocked_jobs[0].job is first
        assert scheduler.blocked_jobs[0].expected_start == expected_start
        actual_start = find_earliest_start(scenario, first, grant_usages)
        assert actual_start and actual_start <= expected_start


@pytest.mark.parametrize(
    ('fields', 'expected_start'),
    [
        ({'lifetime': 2 * HOUR}, True),
        ({'lifetime': 3 * HOUR}, False),
        ({}, False),
        ({'preemptible': True}, True),
    ],
)
def test_backfill_starts_job_that_ends_in_time(fields, expected_start):
    grants = build_half_full_scenario().list_grants(
        build_job('large', 4), build_job('small', 2, **fields)
    )
    assert len(grants) == expected_start


@pytest.mark.parametrize(
    ('usage', 'fields', 'expected_start'),
    [
        (50, {}, True),
        (100, {}, True),
        (105, {}, True),
        (200, {}, False),
        (200, {'preemptible': True}, True),
        (200, {'is_queued': False}, True),
        (200, {'project': 'a'}, True),
    ],
)
def test_backfill_skips_project_above_its_share(usage, fields, expected_start):
    jobs = [
        build_job('large', 4, project='a'),
        build_job('small', 2, lifetime=HOUR, **{'project': 'b', **fields}),
    ]
    shares = FairShareConfig().get_project_shares({'a': 100, 'b': usage}, jobs)
    grants = build_half_full_scenario().list_grants(
        *jobs, project_shares=shares
    )
    assert len(grants) == expected_start


def test_backfill_without_expected_start_requires_only_lifetime():
    scenario = Scenario(build_host('h0', 4), build_host('h1', 2))
    scenario.start_server('old', 3, 'h0')
    large = build_job('large', 4, project='a')
    jobs = [large, build_job('small', 2, lifetime=HOUR, project='b')]
    shares = FairShareConfig().get_project_shares({'b': 100}, jobs)
    assert scenario.list_grants(*jobs, project_shares=shares)
    assert not scenario.list_grants(large, build_job('unlimited', 1, 2))


def test_job_that_cannot_start_does_not_block_others():
    scenario, small = build_half_full_scenario(), build_job('small', 2)
    assert scenario.list_grants(build_job('too_large', 4, 4), small)
    assert scenario.list_grants(build_job('large', 4, is_queued=False), small)
    assert scenario.list_grants(
        build_job('large', 4), small, has_quota=lambda job: job is small
    )


def test_each_host_set_has_own_blocked_job():
    scenario = Scenario(
        build_host('h0', 4), build_host('h1', 2, children=(build_gpu('g', 1),))
    )
    scenario.start_server('on_h0', 2, 'h0', ends_in=HOUR)
    scenario.start_server('on_h1', 2, 'h1', ends_in=HOUR)
    jobs = [
        build_job('gpu', 1, specs={'resources:VGPU': '1'}),
        build_job('large', 4),
        build_job('also_large', 4),
        build_job('small', 1),
    ]
    scheduler = scenario.build_scheduler()
    assert not list(scheduler.iter_grants(jobs))
    assert [blocked.job for blocked in scheduler.blocked_jobs][:2] == jobs[:2]


def test_job_with_pending_preemption_avoids_hosts_of_first_job():
    scenario = Scenario(build_host('h0', 8), build_host('h1', 2))
    scenario.start_server('old', 2, 'h0', ends_in=HOUR)
    (grant,) = scenario.list_grants(
        build_job('small', 2, has_pending_preemption=True),
        build_job('large', 8),
        plan_request=lambda request, cloud: {'s0': 'h0'},
    )
    assert grant.placements == {'s0': 'h1'}


def test_device_demand_is_not_split_across_providers():
    host = build_host('h0', children=(build_gpu('a', 1), build_gpu('b', 3)))
    jobs = [build_job(name, 1, specs={'resources:VGPU': '2'}) for name in 'xy']
    assert len(Scenario(host).list_grants(*jobs)) == 1


def test_device_demand_uses_provider_with_required_trait():
    gpus = build_gpu('a', 2), build_gpu('b', 1, traits=['CUSTOM_FAST'])
    specs = {'resources1:VGPU': '1', 'trait1:CUSTOM_FAST': 'required'}
    jobs = [build_job(name, 1, specs=specs) for name in 'xy']
    assert (
        len(Scenario(build_host('h0', children=gpus)).list_grants(*jobs)) == 1
    )


@parametrize_waiting_time
def test_overdue_second_job_is_also_protected(waiting_time, expected_start):
    scenario = Scenario(build_host('a', 8), build_host('b', 8))
    scenario.start_server('on_a', 8, 'a', ends_in=HOUR)
    scenario.start_server('on_b', 6, 'b', ends_in=2 * HOUR)
    grants = scenario.list_grants(
        build_job('first', 8, lifetime=20 * HOUR),
        build_job('second', 8, enqueued_at=NOW - waiting_time),
        build_job('small', 2, lifetime=20 * HOUR),
    )
    assert bool(grants) == expected_start


@parametrize_waiting_time
def test_overdue_preemptible_job_blocks_other_preemptible_jobs(
    waiting_time, expected_start
):
    scenario = Scenario(build_host('a', 8))
    scenario.start_server('running', 6, 'a', ends_in=HOUR)
    grants = scenario.list_grants(
        build_job('first', 8),
        build_job('old', 4, preemptible=True, enqueued_at=NOW - waiting_time),
        build_job('small', 2, preemptible=True),
    )
    assert bool(grants) == expected_start


def test_project_without_quota_does_not_fill_whole_pass():
    without_quota = [
        build_job(f'j{index}', 1, project='full')
        for index in range(MAX_JOBS_PER_PASS)
    ]
    last = build_job('last', 1, project='other')
    (grant,) = Scenario(build_host('a', 8)).list_grants(
        *without_quota, last, has_quota=lambda job: job is last
    )
    assert grant.job is last


@pytest.mark.parametrize('is_waiting_job_preemptible', [True, False])
def test_fair_share_compares_preemptible_jobs_only_with_each_other(
    is_waiting_job_preemptible,
):
    scenario = Scenario(build_host('a', 8))
    scenario.start_server('running', 6, 'a', ends_in=HOUR)
    grants = scenario.list_grants(
        build_job('first', 8, project='low_usage'),
        build_job(
            'waiting',
            4,
            project='low_usage',
            preemptible=is_waiting_job_preemptible,
        ),
        build_job('small', 2, project='high_usage', preemptible=True),
        project_shares={
            'low_usage': ProjectShare(0.5, 0.1),
            'high_usage': ProjectShare(0.5, 0.9),
        },
    )
    assert bool(grants) != is_waiting_job_preemptible
