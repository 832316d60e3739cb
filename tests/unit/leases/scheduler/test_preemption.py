"""The selection of victims, compared with an exhaustive search."""

import dataclasses
import itertools

import pytest

from tests.fixtures.model_builders import build_host
from tests.unit.leases.scheduler.scenarios import (
    HOUR,
    NOTICE_PERIOD,
    NOW,
    Scenario,
    build_job,
    build_random_job,
    build_random_scenario,
)


def is_expiring(running):
    return bool(running.ends_at and running.ends_at <= NOW + NOTICE_PERIOD)


def count_preempted_vcpus(victims):
    return sum(
        usage.resources.get('VCPU', 0)
        for victim in victims
        for usage in victim.usage.provider_usages
        if not is_expiring(victim)
    )


def iter_subsets(items):
    for size in range(len(items) + 1):
        yield from itertools.combinations(items, size)


def build_two_victim_scenario(**older_fields):
    """Return a full scenario with an older and a younger job of equal size."""
    scenario = Scenario(build_host('h0', 4), build_host('h1', 4))
    older = scenario.start_server(
        'older', 4, 'h0', age=2 * HOUR, preemptible=True, **older_fields
    )
    younger = scenario.start_server('younger', 4, 'h1', preemptible=True)
    return scenario, older, younger


@pytest.mark.parametrize('seed', range(60))
def test_victims_are_cheapest_sufficient_set(seed):
    scenario, rng = build_random_scenario(seed)
    job = build_random_job(rng, rng.choice(['new', 'new', 't0', 't1']))
    other_jobs = [
        running
        for running in scenario.running_jobs
        if running.root_stack_id != job.root_stack_id
    ]
    if not any(running.preemptible for running in other_jobs):
        job = dataclasses.replace(job, has_pending_preemption=True)
    candidates = [
        running
        for running in other_jobs
        if running.preemptible or is_expiring(running)
    ]
    subsets = sorted(iter_subsets(candidates), key=count_preempted_vcpus)
    expected = next(
        (subset for subset in subsets if scenario.can_place(job, subset)), None
    )

    grants = scenario.list_grants(job)

    assert len(grants) == (expected is not None)
    for grant in grants:
        victims = set(grant.victims)
        assert victims <= set(candidates)
        assert count_preempted_vcpus(victims) == count_preempted_vcpus(
            expected
        )
        scenario.validate_grant(grant)
        for victim in victims:
            assert not scenario.can_place(job, victims - {victim})


@pytest.mark.parametrize(
    'fields', [{'preemptible': True}, {'may_preempt': False}]
)
def test_job_that_may_not_preempt_has_no_victims(fields):
    scenario, _, _ = build_two_victim_scenario()
    assert not scenario.list_grants(build_job('new', 4, **fields))
    for seed in range(5):
        scenario, rng = build_random_scenario(seed)
        grants = scenario.list_grants(build_random_job(rng, 'new', **fields))
        assert not any(grant.victims for grant in grants)


def test_victim_of_equal_sizes_is_youngest():
    scenario, _, younger = build_two_victim_scenario()
    (grant,) = scenario.list_grants(build_job('new', 4))
    assert grant.victims == [younger]


def test_victim_with_notice_is_preferred():
    scenario, older, _ = build_two_victim_scenario(has_preemption_notice=True)
    job = build_job('new', 4, has_pending_preemption=True)
    (grant,) = scenario.list_grants(job)
    assert grant.victims == [older]


def test_job_without_quota_preempts_nothing():
    scenario, _, _ = build_two_victim_scenario()
    job = build_job('new', 4)
    assert not scenario.list_grants(job, has_quota=lambda job: False)


def test_two_jobs_share_one_victim():
    scenario, _, younger = build_two_victim_scenario()
    grants = scenario.list_grants(build_job('a', 2), build_job('b', 2))
    assert [grant.victims for grant in grants] == [[younger], [younger]]
