"""Stored move rejections, counters, and the metrics that read them."""

import datetime
from unittest import mock

import pytest
from oslo_utils import timeutils
from prometheus_client import parser

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import rejection_counters
from heat_sched_plugins.db import engine, move_rejections, plan_counters
from heat_sched_plugins.db.models import MoveRejection, QueueEntry
from heat_sched_plugins.operations import metrics

LAST_SUCCESS = 'reconcile_last_success_timestamp_seconds'


def write_samples(path, is_success=True):
    metrics.write_metrics(path, {'broken': 2}, is_success)
    return {
        ' '.join(
            [sample.name.removeprefix('heat_sched_'), *sample.labels.values()]
        ): sample.value
        for family in parser.text_string_to_metric_families(path.read_text())
        for sample in family.samples
    }


def test_last_rejection_is_truncated_and_expires(migrated_database):
    with mock.patch.object(
        timeutils, 'utcnow', return_value=timeutils.utcnow()
    ) as utcnow:
        for reason in ('first', 'x' * 2000):
            move_rejections.record_rejection('server', 'stack', reason)
        move_rejections.delete_expired_rejections()
        (row,) = move_rejections.get_rejections(['server', 'other']).values()
        assert row.reason == 'x' * move_rejections.MAX_REASON_LENGTH

        utcnow.return_value += move_rejections.REJECTION_TTL
        assert not move_rejections.get_rejections(['server'])
        move_rejections.delete_expired_rejections()
    assert not engine.select_rows(MoveRejection)


def test_database_error_does_not_replace_rejection(empty_database):
    move_rejections.record_rejection('server', 'stack', 'reason')
    with (
        pytest.raises(exception.OverQuota),
        rejection_counters.count_rejection(plan_counters.PLAN_STAGE),
    ):
        raise exception.OverQuota


def test_metrics_have_counters_queue_and_last_success(
    migrated_database, tmp_path
):
    for seconds in (0.25, 3, 4, 1000):
        plan_counters.record_latency(seconds)
    for error_type in (exception.OverQuota, exception.ServiceUnavailable):
        with (
            pytest.raises(error_type),
            rejection_counters.count_rejection(plan_counters.PLAN_STAGE),
        ):
            raise error_type
    now = timeutils.utcnow()
    engine.replace_rows(
        QueueEntry(
            root_stack_id='stack',
            project_id='project',
            traversal_id='traversal',
            traversal_stack_id='stack',
            enqueued_at=now - datetime.timedelta(seconds=90),
            deadline=now,
            reason='',
        )
    )
    path = tmp_path / 'heat_sched.prom'
    assert write_samples(path, is_success=False)[LAST_SUCCESS] == 0

    with mock.patch.object(timeutils, 'utcnow', return_value=now):
        samples = write_samples(path)

    expected_samples = {
        'hard_violations': 2,
        'soft_violations': 0,
        'queue_length': 1,
        'queue_oldest_age_seconds': 90,
        'plan_duration_seconds_bucket 0.25': 1,
        'plan_duration_seconds_bucket 5.0': 3,
        'plan_duration_seconds_bucket +Inf': 4,
        'plan_duration_seconds_sum': 1007.25,
        'rejections_total quota plan': 1,
    }
    assert {key: samples[key] for key in expected_samples} == expected_samples
    assert sum(samples[key] for key in samples if 'rejections' in key) == 1
    after_failure = write_samples(path, is_success=False)
    assert after_failure[LAST_SUCCESS] == samples[LAST_SUCCESS] > 0
