"""The solvers and the number of cases for each family."""

import functools
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.planner import families, vbp
from benchmarks.planner.stack import Case
from benchmarks.planner.topology import (
    draw_nearly_full_spare,
    draw_underloaded_spare,
)
from benchmarks.planner.trial import (
    CP_SAT,
    HIGHS,
    LOOP,
    NOVA,
    PLANNER,
    REBALANCER,
    REDUCED_CP_SAT,
    REDUCED_HIGHS,
)


class Experiment(NamedTuple):
    title: str
    cases: Sequence[Callable[[], Case]]
    #: By solver, how many of the first cases it gets.
    runs: Mapping[str, int]


def build_experiments(
    first_seed: int, data: Path | None
) -> dict[str, Experiment]:
    def build_experiment(title, runs, family, *arguments):
        cases = [
            functools.partial(family, *arguments, random.Random(seed))
            for seed in range(first_seed, first_seed + runs[PLANNER])
        ]
        return Experiment(title, cases, runs)

    # The baselines that use the whole time limit get one case each.
    slow_runs = {NOVA: 1, HIGHS: 1}
    easy = {PLANNER: 10, REBALANCER: 3, LOOP: 3, **slow_runs}
    tight = {**easy, REBALANCER: 1, LOOP: 2}
    found = {
        'small': build_experiment(
            '30 servers, 48 hosts',
            {**easy, CP_SAT: 1},
            families.build_mixed_case,
            30,
            48,
            draw_underloaded_spare,
        ),
        'underloaded': build_experiment(
            '200 servers, 1,000 hosts',
            {PLANNER: 10, REBALANCER: 10, LOOP: 3, NOVA: 1},
            *(families.build_mixed_case, 200, 1000, draw_underloaded_spare),
        ),
        'large': build_experiment(
            '700 servers, 10,000 hosts',
            {PLANNER: 5, REBALANCER: 1, LOOP: 1},
            *(families.build_mixed_case, 700, 10_000, draw_underloaded_spare),
        ),
        'nearly-full': build_experiment(
            '200 servers, 1,000 nearly full hosts',
            tight,
            *(families.build_mixed_case, 200, 1000, draw_nearly_full_spare),
        ),
        'exact-equal': build_experiment(
            '120 servers fill 40 equal hosts',
            tight,
            *(families.build_exact_fit_case, families.choose_equal_thirds, 40),
        ),
        'exact-unequal': build_experiment(
            '120 servers fill 40 unequal hosts',
            {**tight, CP_SAT: 1, REDUCED_CP_SAT: 1, REDUCED_HIGHS: 1},
            *(families.build_exact_fit_case, families.choose_any_three, 40),
        ),
        'exact-300': build_experiment(
            '900 servers fill 300 unequal hosts',
            {PLANNER: 10, REBALANCER: 1, LOOP: 1},
            *(families.build_exact_fit_case, families.choose_any_three, 300),
        ),
        'exact-400': build_experiment(
            '1,200 servers fill 400 unequal hosts',
            {PLANNER: 10},
            *(families.build_exact_fit_case, families.choose_any_three, 400),
        ),
        'dense': build_experiment(
            '900 servers, 300 nearly full hosts',
            {PLANNER: 20, REBALANCER: 1, LOOP: 1},
            *(families.build_mixed_case, 900, 300, draw_nearly_full_spare),
        ),
        'conflict': build_experiment(
            'Two policies conflict',
            {PLANNER: 10, REBALANCER: 1, LOOP: 1, HIGHS: 1},
            families.build_conflict_case,
        ),
        'chains': build_experiment(
            '60 servers in chains', easy, families.build_chain_case
        ),
        'tenfold': build_experiment(
            '2,000 servers, 10,000 hosts',
            {PLANNER: 3},
            *(families.build_mixed_case, 2000, 10_000, draw_underloaded_spare),
        ),
        'tenfold-nearly-full': build_experiment(
            '2,000 servers, 10,000 nearly full hosts',
            {PLANNER: 10, LOOP: 1},
            *(families.build_mixed_case, 2000, 10_000, draw_nearly_full_spare),
        ),
        'tenfold-large': build_experiment(
            '7,000 servers, 100,000 hosts',
            {PLANNER: 3},
            *(
                families.build_mixed_case,
                7000,
                100_000,
                draw_underloaded_spare,
            ),
        ),
    }
    if data:
        cases = vbp.list_cases(data / 'vbp')
        runs = dict.fromkeys([PLANNER, LOOP], len(cases))
        found['vbp'] = Experiment('Vector bin packing', cases, runs)
    return found
