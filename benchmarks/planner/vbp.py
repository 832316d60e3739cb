"""Vector bin packing, on exactly the optimal number of hosts."""

import csv
import functools
import random
from collections.abc import Callable
from pathlib import Path

from benchmarks.planner.stack import Case, StackBuilder
from benchmarks.planner.topology import CAPACITY
from heat_sched_plugins.model.cloud import Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.problem import Preference


def list_cases(data_directory: Path) -> list[Callable[[], Case]]:
    """Return the instances on which the best heuristic misses the optimum.

    Those with a negative size are omitted: no flavor has one, and with 0 in
    its place their demand exceeds the capacity.
    """
    with (data_directory / 'known.csv').open() as file:
        host_counts = {
            data_directory / f'{row["instance"]}.vbp': int(row['optimum'])
            for row in csv.DictReader(file)
            if int(row['best_published_heuristic']) > int(row['optimum'])
        }
    return [
        functools.partial(_read_instance, path, host_count)
        for path, host_count in host_counts.items()
        if '-' not in path.read_text()
    ]


def _read_instance(path: Path, hosts: int) -> Case:
    lines = path.read_text().strip().splitlines()
    _, capacity, _, *items = ([*map(int, line.split())] for line in lines)
    # Some files list the items bin by bin, which reveals the solution.
    random.Random(0).shuffle(items)
    stack = StackBuilder()
    for *size, copies in items:
        for _ in range(copies):
            stack.add_server(Flavor(str(size), *size))
    inventory = dict(zip(CAPACITY, map(Inventory, capacity), strict=True))
    cloud = Cloud(tuple(Host(f'h{n}', inventory) for n in range(hosts)))
    return Case(stack.build_request(), cloud, Preference.PACK)
