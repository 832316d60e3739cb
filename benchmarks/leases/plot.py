"""One seed's month as a plot."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.leases.metrics import (
    FIRST_COME,
    KINDS,
    LEASE,
    QUOTAS,
    STARVATION_SECONDS,
    RunMetrics,
)
from benchmarks.leases.workload import DAY, HOUR, PROJECTS

_COLORS = {LEASE: '#0072b2', QUOTAS: '#e69f00', FIRST_COME: '#009e73'}
_STEP = 12 * HOUR
_WIDTH = 0.26


def draw_plot(
    seed: int, results: Mapping[str, RunMetrics], path: Path
) -> None:
    figure = Figure((9, 5.8), layout='constrained')
    axes = figure.subplot_mosaic('tt\nuw')
    for offset, (name, run) in enumerate(results.items(), -1):
        _plot_utilization(axes['t'], name, run)
        _plot_usage(axes['u'], offset, name, run)
        _plot_waits(axes['w'], offset, name, run)

    axes['t'].set(xlabel='day', ylabel='% of cores', ylim=(0, 102))
    axes['t'].set_title(f'Utilization, seed {seed}')
    axes['t'].margins(x=0)
    axes['t'].legend(loc='lower center', ncols=3, frameon=False)

    indexes = range(len(PROJECTS))
    axes['u'].hlines(
        [100 * project.share for project in PROJECTS],
        [position - 0.45 for position in indexes],
        [position + 0.45 for position in indexes],
        color='k',
        label='share',
    )
    axes['u'].set_xticks(indexes, [project.name for project in PROJECTS])
    axes['u'].set(title='Usage by project', ylabel='% of core-hours used')
    axes['u'].legend(loc='upper center', frameon=False)

    axes['w'].axhline(
        STARVATION_SECONDS / DAY, color='k', ls=':', label='starved'
    )
    axes['w'].set_xticks(range(len(KINDS)), list(KINDS))
    axes['w'].set(title='Waits: median (dark) and longest', ylabel='days')
    axes['w'].legend(loc='upper left', frameon=False)
    axes['w'].margins(y=0.2)
    for item in axes.values():
        item.spines[['top', 'right']].set_visible(False)
    figure.savefig(path, dpi=100)


def _plot_utilization(axes: Axes, name: str, run: RunMetrics) -> None:
    starts = range(0, run.end - _STEP + 1, _STEP)
    axes.plot(
        [(start + _STEP / 2) / DAY for start in starts],
        [100 * run.get_utilization(start, start + _STEP) for start in starts],
        color=_COLORS[name],
        label=f'{name}: {100 * run.get_utilization():.1f}%',
    )


def _plot_usage(axes: Axes, offset: int, name: str, run: RunMetrics) -> None:
    for position, part in enumerate(run.usage.values()):
        at = position + offset * _WIDTH
        axes.bar(at, 100 * part, _WIDTH, color=_COLORS[name])


def _plot_waits(axes: Axes, offset: int, name: str, run: RunMetrics) -> None:
    for position, kind in enumerate(KINDS):
        days = [wait / DAY for wait in run.list_waits(kind)] or [0]
        at, color = position + offset * _WIDTH, _COLORS[name]
        axes.bar(at, max(days), _WIDTH, color=color, alpha=0.35)
        axes.bar(at, statistics.median(days), _WIDTH, color=color)
