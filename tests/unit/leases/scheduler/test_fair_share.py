"""The order of the queue, and the decay of usage."""

import random

import pytest

from heat_sched_plugins.leases.scheduler.fair_share import FairShareConfig
from tests.unit.leases.scheduler.scenarios import HOUR, NOW, build_job

CONFIG = FairShareConfig()


def build_waiting_job(project_id, waiting_time=HOUR, **fields):
    return build_job(
        project_id,
        1,
        project=project_id,
        enqueued_at=NOW - waiting_time,
        **fields,
    )


@pytest.mark.parametrize('usage', [0, 1e6])
def test_sort_jobs_with_equal_shares_and_usage_is_fifo(usage):
    rng = random.Random(0)
    jobs = [
        build_waiting_job(rng.choice('abc'), 10 ** rng.uniform(-6, 3) * HOUR)
        for _ in range(100)
    ]
    actual = CONFIG.sort_jobs(jobs, dict.fromkeys('abc', usage), NOW)
    assert actual == sorted(jobs, key=lambda job: job.enqueued_at)


def test_sort_jobs_compares_usage_relative_to_share():
    jobs = [build_waiting_job('a', 2 * HOUR), build_waiting_job('b')]
    usage = {'a': 200, 'b': 100}
    assert CONFIG.sort_jobs(jobs, usage, NOW) == jobs[::-1]
    assert FairShareConfig({'a': 3}).sort_jobs(jobs, usage, NOW) == jobs


@pytest.mark.parametrize('share', [0, 0.001, 1])
@pytest.mark.parametrize('newer_job_hours', [0, 100, 1000])
def test_sort_jobs_ageing_outweighs_any_factor(share, newer_job_hours):
    newer = build_waiting_job('idle', newer_job_hours * HOUR)
    older = build_waiting_job(
        'busy', newer_job_hours * HOUR + CONFIG.ageing_period + HOUR
    )
    config = FairShareConfig({'busy': share})
    assert config.sort_jobs([newer, older], {'busy': 1e9}, NOW)[0] is older


def test_sort_jobs_puts_pending_preemption_first_and_preemptible_last():
    jobs = [
        build_waiting_job('a', has_pending_preemption=True),
        build_waiting_job('a', 2 * HOUR, is_queued=False),
        build_waiting_job('a', 3 * HOUR),
        build_waiting_job('a', 400 * HOUR, preemptible=True),
    ]
    assert CONFIG.sort_jobs(reversed(jobs), {}, NOW) == jobs


def test_accrue_usage_halves_after_half_life():
    assert CONFIG.accrue_usage(80, 0, CONFIG.half_life) == pytest.approx(40)


def test_accrue_usage_counts_weighted_seconds():
    allocated = CONFIG.weigh_resources(
        {'VCPU': 2, 'PCPU': 1, 'MEMORY_MB': 512}
    )
    usage = CONFIG.accrue_usage(0, allocated, HOUR / 60)
    assert usage == pytest.approx(180, rel=1e-3)


@pytest.mark.parametrize('seed', range(5))
def test_accrue_usage_is_independent_of_sample_intervals(seed):
    rng = random.Random(seed)
    intervals = [10 ** rng.uniform(-4, 2) * HOUR for _ in range(200)]
    usage = 5e6
    for interval in intervals:
        usage = CONFIG.accrue_usage(usage, 7, interval)
    expected = CONFIG.accrue_usage(5e6, 7, sum(intervals, 0 * HOUR))
    assert usage == pytest.approx(expected)
