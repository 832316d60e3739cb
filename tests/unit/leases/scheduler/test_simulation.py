"""A few simulated days of the lease benchmark, on a small cloud."""

import pytest

from benchmarks.leases import metrics


@pytest.fixture(scope='module')
def runs():
    return {
        method: metrics.RunMetrics(method, seed=0, days=3, hosts=8)
        for method in metrics.METHODS
    }


def test_leases_have_higher_utilization_than_baselines(runs):
    utilization = runs[metrics.LEASE].get_utilization()
    assert 0.9 <= utilization <= 1
    for baseline in (metrics.QUOTAS, metrics.FIRST_COME):
        assert utilization > runs[baseline].get_utilization() + 0.05


def test_leases_are_fairer_than_first_come(runs):
    assert runs[metrics.LEASE].worst_gap < runs[metrics.FIRST_COME].worst_gap


def test_only_preemptible_jobs_end_early(runs):
    ended = [record for record in runs[metrics.LEASE].records if record.ended]
    assert any(record.preempted for record in ended)
    for record in ended:
        run_seconds = record.ended - record.started
        assert record.preempted == (
            run_seconds < record.submission.run_seconds
        )
        assert record.submission.preemptible or not record.preempted
