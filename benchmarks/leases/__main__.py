"""Simulate a month on a full cloud: leases, static quotas and first come."""

import argparse
from pathlib import Path

from benchmarks.leases import metrics, speed, tables
from heat_sched_plugins.model.problem import Preference

#: Tune on seeds below this one, so that the published ones are held out.
FIRST_SEED = 3000


def main() -> None:
    parser = argparse.ArgumentParser(
        prog='python -m benchmarks.leases', description=__doc__
    )
    parser.add_argument('--seed', type=int, default=FIRST_SEED, help='first')
    parser.add_argument('--seeds', type=int, default=1, help='how many')
    parser.add_argument('--days', type=int, default=30)
    parser.add_argument(
        '--prefer',
        choices=[item.value for item in Preference],
        default=Preference.PACK.value,
        help="the planner's last objective; the lease manager packs",
    )
    parser.add_argument('--no-baselines', action='store_true')
    parser.add_argument(
        '--plot', type=Path, help='an image file to write, of the first seed'
    )
    parser.add_argument(
        '--speed', action='store_true', help='time single passes instead'
    )
    options = parser.parse_args()
    if min(options.seeds, options.days) < 1:
        parser.error('--seeds and --days must be at least 1')
    if options.speed:
        print(speed.format_timings(options.seed))
        return

    names = [metrics.LEASE] if options.no_baselines else metrics.METHODS
    prefer = Preference(options.prefer)
    results = {
        seed: {
            name: metrics.RunMetrics(name, seed, options.days, prefer=prefer)
            for name in names
        }
        for seed in range(options.seed, options.seed + options.seeds)
    }
    print(tables.format_runs(results))
    if options.plot:
        # Not at the top, so that the table needs no matplotlib.
        from benchmarks.leases import plot

        plot.draw_plot(options.seed, results[options.seed], options.plot)


if __name__ == '__main__':
    main()
