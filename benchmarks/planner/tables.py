"""The results as text."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

import prettytable

from benchmarks.planner.huawei import Replay
from benchmarks.planner.trial import Trial


def format_trials(title: str, results: Mapping[str, Sequence[Trial]]) -> str:
    table = prettytable.PrettyTable(
        ['', 'correct', 'median s', 'worst s', 'median CPU s', 'MiB', 'notes'],
        title=title,
        align='l',
    )
    for solver_name, trials in results.items():
        verdicts = Counter(trial.verdict for trial in trials)
        correct = verdicts.pop('correct', 0)
        notes = [f'{count} {verdict}' for verdict, count in verdicts.items()]
        if costs := [t.traffic_cost for t in trials if t.traffic_cost]:
            notes.append(
                f'cost over planted: median {statistics.median(costs):.2f}, '
                f'worst {max(costs):.2f}'
            )
        table.add_row(
            [
                solver_name,
                f'{correct} of {len(trials)}',
                f'{statistics.median(t.seconds for t in trials):.3g}',
                f'{max(t.seconds for t in trials):.3g}',
                f'{statistics.median(t.cpu_seconds for t in trials):.3g}',
                round(max(trial.peak_mib for trial in trials)),
                '; '.join(notes),
            ]
        )
    return table.get_string()


def format_replays(results: Mapping[str, Replay]) -> str:
    table = prettytable.PrettyTable(
        [
            '',
            'VMs',
            'admitted',
            'infeasible',
            'no answer',
            'violating',
            'VMs rejected by Nova',
            'CPU s',
        ],
        title='Huawei sequences: VMs admitted, stacks rejected or violating',
        align='l',
        float_format='.1',
    )
    table.add_rows([[name, *replay] for name, replay in results.items()])
    return table.get_string()
