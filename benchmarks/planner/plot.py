"""The results as a plot, with one marker for each trial."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.planner.trial import (
    CP_SAT,
    HIGHS,
    LOOP,
    NOVA,
    PLANNER,
    REBALANCER,
    Trial,
)

_COLORS = {
    PLANNER: '#0072b2',
    REBALANCER: '#d55e00',
    LOOP: '#e69f00',
    NOVA: '#009e73',
    CP_SAT: '#cc79a7',
    HIGHS: '#555555',
}
_MARKERS = {True: 'o', False: 'x'}


def draw_plot(
    results: Mapping[str, Mapping[str, Sequence[Trial]]], path: Path
) -> None:
    figure = Figure((9, 1.6 + 0.55 * len(results)), layout='constrained')
    axes = figure.subplots()
    for row, trials in enumerate(results.values()):
        axes.axhspan(row - 0.5, row + 0.5, color='0.95' if row % 2 else 'w')
        for offset, (name, color) in enumerate(_COLORS.items()):
            for trial in trials.get(name, ()):
                marker = _MARKERS[trial.verdict == 'correct']
                height = row + 0.15 * (offset - (len(_COLORS) - 1) / 2)
                axes.plot(
                    trial.cpu_seconds, height, marker, color=color, ms=4.5
                )
    axes.set_yticks(range(len(results)), list(results))
    axes.set(
        xscale='log', xlabel='CPU seconds', ylim=(len(results) - 0.5, -0.5)
    )
    axes.xaxis.set_major_formatter('{x:g}')
    axes.grid(axis='x', color='0.85')
    keys = [(name, 's', color) for name, color in _COLORS.items()]
    keys += [('correct answer', 'o', 'k'), ('wrong or no answer', 'x', 'k')]
    figure.legend(
        handles=[
            Line2D([], [], ls='', marker=marker, color=color, label=label)
            for label, marker, color in keys
        ],
        loc='outside upper center',
        ncols=len(keys) // 2,
        frameon=False,
        columnspacing=0.8,
        handletextpad=0,
    )
    figure.savefig(path, dpi=100)
