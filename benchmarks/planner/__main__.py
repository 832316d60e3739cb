"""Measure the planner against baselines, and print a table for each family."""

import argparse
import itertools
import shutil
import time
from pathlib import Path

from benchmarks.planner import experiments, huawei, tables, trial
from heat_sched_plugins.model.problem import Preference

#: Tune on seeds below this one, so that the published ones are held out.
FIRST_SEED = 1000


def main() -> None:
    parser = argparse.ArgumentParser(
        prog='python -m benchmarks.planner', description=__doc__
    )
    parser.add_argument('family', nargs='*', help='default: all')
    parser.add_argument('--data', type=Path, help='has vbp/ and huawei/')
    parser.add_argument('--seed', type=int, default=FIRST_SEED, help='first')
    parser.add_argument('--no-baselines', action='store_true')
    parser.add_argument('--plot', type=Path, help='an image file to write')
    parser.add_argument(
        '--rebalancer-python',
        type=Path,
        metavar='PYTHON',
        help='an interpreter that has the package rebalancer',
    )
    options = parser.parse_args()
    if not (options.rebalancer_python or options.no_baselines):
        print('Without --rebalancer-python, Rebalancer is skipped.')
    elif options.rebalancer_python and not shutil.which(
        options.rebalancer_python
    ):
        parser.error(f'{options.rebalancer_python} is not an executable file')
    if not options.data:
        print('Without --data, the public data sets are skipped.')
    elif not all((options.data / name).is_dir() for name in ('vbp', 'huawei')):
        parser.error(f'{options.data} must hold vbp/ and huawei/')
    by_name = experiments.build_experiments(options.seed, options.data)
    known = [*by_name, *(['huawei'] if options.data else [])]
    if not set(options.family).issubset(known):
        parser.error(f'the families are {", ".join(known)}')

    results = {}
    for name in options.family or known:
        start_time = time.monotonic()
        if name == 'huawei':
            table = _run_replays(options.data / name, options.no_baselines)
        else:
            experiment = by_name[name]
            results[experiment.title] = trials = _run_trials(
                experiment, options.no_baselines, options.rebalancer_python
            )
            table = tables.format_trials(f'{name}: {experiment.title}', trials)
        seconds = time.monotonic() - start_time
        print(f'{table}\n{name} took {seconds:.0f} s.\n', flush=True)
    if options.plot and results:
        # Not at the top, where every trial's process would import it too.
        from benchmarks.planner import plot

        plot.draw_plot(results, options.plot)


def _run_trials(
    experiment: experiments.Experiment,
    planner_only: bool,
    rebalancer_python: Path | None,
) -> dict[str, list[trial.Trial]]:
    """Interleave the solvers, so that machine load affects all equally."""
    trials = {
        name: []
        for name in ([trial.PLANNER] if planner_only else experiment.runs)
        if name != trial.REBALANCER or rebalancer_python
    }
    for (index, case), name in itertools.product(
        enumerate(experiment.cases), trials
    ):
        if index < experiment.runs[name]:
            trials[name].append(
                trial.call_in_new_process(
                    trial.run_trial, name, case, rebalancer_python
                )
            )
    return trials


def _run_replays(data_directory: Path, planner_only: bool) -> str:
    solver_names = (
        [trial.PLANNER] if planner_only else [trial.PLANNER, trial.LOOP]
    )
    return tables.format_replays(
        {
            f'{sequence}, {prefer.value}, {name}': trial.call_in_new_process(
                huawei.replay_sequence, name, data_directory, sequence, prefer
            )
            for sequence, prefer, name in itertools.product(
                huawei.SEQUENCES, Preference, solver_names
            )
            # A replay is slow, so the baseline gets one sequence.
            if name == trial.PLANNER or sequence == huawei.SEQUENCES[0]
        }
    )


if __name__ == '__main__':
    main()
