"""The results as text."""

import statistics
from collections.abc import Mapping

import prettytable

from benchmarks.leases.metrics import KINDS, RunMetrics
from benchmarks.leases.workload import HOUR, PROJECTS


def format_runs(results: Mapping[int, Mapping[str, RunMetrics]]) -> str:
    shares = ' '.join(f'{100 * item.share:.0f}' for item in PROJECTS)
    table = prettytable.PrettyTable(
        [
            *('seed', '', 'used %', 'unpreempted %', f'usage % ({shares})'),
            *(
                'gap',
                'non-preemptible gap',
                'started',
                'preempted',
                'rejected',
            ),
            *('starved', *KINDS),
        ],
        title='Gap: the worst, in points. Waits: median / longest, in hours',
        align='l',
        float_format='.1',
    )
    for seed, by_method in results.items():
        for name, run in by_method.items():
            table.add_row([seed, name, *_get_cells(run)])
    return table.get_string()


def _get_cells(run: RunMetrics) -> list[object]:
    return [
        100 * run.get_utilization(),
        100 * run.unpreempted_utilization,
        ' '.join(f'{100 * part:.0f}' for part in run.usage.values()),
        100 * run.worst_gap,
        100 * run.non_preemptible_gap,
        sum(record.started is not None for record in run.records),
        sum(record.preempted for record in run.records),
        sum(record.rejected for record in run.records),
        run.starved,
        *(_format_waits(run.list_waits(kind)) for kind in KINDS),
    ]


def _format_waits(waits: list[int]) -> str:
    if not waits:
        return '-'
    return f'{statistics.median(waits) / HOUR:.1f} / {max(waits) / HOUR:.0f}'
