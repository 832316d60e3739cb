"""Write the Prometheus text file of ``reconcile --metrics-file``."""

import contextlib
import itertools
import pathlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping

import prometheus_client
from oslo_utils import timeutils
from prometheus_client import core, parser, registry, utils

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import rejection_counters
from heat_sched_plugins.db import plan_counters, queue_entries
from heat_sched_plugins.db.models import QueueState

_LAST_SUCCESS = 'heat_sched_reconcile_last_success_timestamp_seconds'

#: By the state of an audit finding, the name and the help text of its gauge.
_FINDING_GAUGES = {
    'broken': ('hard_violations', 'Violated hard policies.'),
    'short': ('soft_violations', 'Violated soft policies.'),
    'at-risk': (
        'policies_at_risk',
        'Policies that one failure would violate.',
    ),
    'down': ('members_on_down_hosts', 'Members on a host that is down.'),
    'error': ('members_in_error', 'Members in ERROR on a host that is up.'),
    'unknown': ('unchecked_stacks', 'Stacks that could not be checked.'),
}


class _PassCollector(registry.Collector):
    def __init__(
        self, finding_counts: Mapping[str, int], last_success: float
    ) -> None:
        self._finding_counts = finding_counts
        self._last_success = last_success

    def collect(self) -> Iterator[core.Metric]:
        for state, (name, description) in _FINDING_GAUGES.items():
            count = self._finding_counts.get(state, 0)
            yield core.GaugeMetricFamily(
                f'heat_sched_{name}', description, count
            )
        yield from _iter_queue_metrics()
        yield from _iter_counter_metrics()
        yield core.GaugeMetricFamily(
            _LAST_SUCCESS,
            'The end of the last pass with no failure; 0 if there was none.',
            self._last_success,
        )


def write_metrics(
    path: pathlib.Path, finding_counts: Mapping[str, int], is_success: bool
) -> None:
    """Replace the file at ``path`` atomically.

    :param finding_counts: the number of audit findings, by state.
    :param is_success: if False, the file keeps its time of the last success.
    :raises ConfigurationError: if the file cannot be written.
    """
    last_success = time.time() if is_success else _read_last_success(path)
    collectors = prometheus_client.CollectorRegistry()
    collectors.register(_PassCollector(finding_counts, last_success))
    try:
        prometheus_client.write_to_textfile(str(path), collectors)
    except OSError as error:
        raise exception.ConfigurationError(
            f'Cannot write --metrics-file {path}: {error.strerror}.'
        ) from None


def _read_last_success(path: pathlib.Path) -> float:
    with contextlib.suppress(OSError, ValueError):
        for family in parser.text_string_to_metric_families(path.read_text()):
            if family.name == _LAST_SUCCESS and family.samples:
                return float(family.samples[0].value)
    return 0


def _iter_queue_metrics() -> Iterator[core.Metric]:
    ages = [
        (timeutils.utcnow() - entry.enqueued_at).total_seconds()
        for entry in queue_entries.list_queue_entries()
        if entry.state is not QueueState.COMPLETED
    ]
    yield core.GaugeMetricFamily(
        'heat_sched_queue_length', 'Stacks in the queue.', len(ages)
    )
    yield core.GaugeMetricFamily(
        'heat_sched_queue_oldest_age_seconds',
        'The longest time that a stack now in the queue has waited.',
        max(ages, default=0),
    )


def _iter_counter_metrics() -> Iterator[core.Metric]:
    rows = plan_counters.list_counters()
    counts = Counter({(row.name, row.label): row.event_count for row in rows})
    bounds = plan_counters.LATENCY_BOUNDS
    cumulative_counts = itertools.accumulate(
        counts[plan_counters.LATENCY, str(bound)] for bound in bounds
    )
    yield core.HistogramMetricFamily(
        'heat_sched_plan_duration_seconds',
        'The time from reading a stack to committing its plan.',
        list(
            zip(
                map(utils.floatToGoString, bounds),
                cumulative_counts,
                strict=True,
            )
        ),
        sum(row.total_seconds for row in rows),
    )
    rejections = core.CounterMetricFamily(
        'heat_sched_rejections',
        'Rejected operations and moves.',
        labels=['stage', 'cause'],
    )
    # Zeros are included: Prometheus sees no increase in a new series.
    for labels in (
        *itertools.product(
            (plan_counters.ADMISSION_STAGE, plan_counters.PLAN_STAGE),
            rejection_counters.CAUSES.values(),
        ),
        (plan_counters.MOVE_STAGE, 'filter'),
    ):
        rejections.add_metric(labels, counts[labels])
    yield rejections
