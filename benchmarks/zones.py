"""Compare the zones backend with random placement and the joint backend.

All three get the same seeded clouds and stacks, and one checker scores them.
"""

import argparse
import random
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import Any

import prettytable

from heat_sched_plugins import checker, planning
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import ZONE, Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.request import Group, Member, Request
from heat_sched_plugins.planning import matching

RACKS_PER_ZONE, HOSTS_PER_RACK, VCPUS, MB_PER_VCPU = 3, 4, 32, 2048

#: The share of each zone's vCPUs in use, on average.
LOADS = {
    'half full': (0.5, 0.5, 0.5),
    'nearly full': (0.85, 0.85, 0.85),
    'uneven': (0.3, 0.6, 0.95),
}
METHODS = ('random', 'zones', 'joint')


def build_cloud(rng: random.Random, loads: tuple[float, ...]) -> Cloud:
    def iter_hosts() -> Iterator[Host]:
        for zone, load in enumerate(rng.sample(loads, len(loads))):
            for index in range(RACKS_PER_ZONE * HOSTS_PER_RACK):
                share = rng.betavariate(8 * load, 8 * (1 - load))
                used = round(VCPUS * share)
                ram = Inventory(VCPUS * MB_PER_VCPU, used * MB_PER_VCPU)
                yield Host(
                    f'h{zone}-{index}',
                    {'VCPU': Inventory(VCPUS, used), 'MEMORY_MB': ram},
                    {
                        ZONE: f'az{zone}',
                        'rack': f'r{zone}-{index // HOSTS_PER_RACK}',
                    },
                )

    return Cloud(tuple(iter_hosts()), levels=(ZONE, 'rack'))


def build_request(rng: random.Random) -> Request:
    """Return four tiers, under policies that the zones backend accepts."""
    tiers = {
        'web': (rng.randint(4, 9), 2),
        'app': (rng.randint(4, 10), 2),
        'cache': (2, 1),
        'db': (3, 4),
    }
    members, groups = {}, {}
    for tier, (count, vcpus) in tiers.items():
        flavor = Flavor(f'c{vcpus}', vcpus, vcpus * MB_PER_VCPU)
        paths = tuple(f'{tier}{index}' for index in range(count))
        members |= {path: Member(path, flavor=flavor) for path in paths}
        groups[tier] = Group(tier, paths)
    for pair in (('web', 'app'), ('app', 'cache'), ('app', 'db')):
        groups['-'.join(pair)] = Group('-'.join(pair), pair)
    definitions: list[tuple[str, dict[str, Any]]] = [
        ('web', {'type': 'spread', 'level': ZONE}),
        ('web', {'type': 'anti-affinity'}),
        ('app', {'type': 'anti-affinity', 'soft': True}),
        ('cache', {'type': 'affinity', 'soft': True}),
        ('db', {'type': 'survive', 'level': ZONE, 'keep': 2}),
        ('db', {'type': 'anti-affinity'}),
        ('web-app', {'type': 'traffic', 'bandwidth': 10}),
        ('app-cache', {'type': 'traffic', 'bandwidth': 200}),
        ('app-db', {'type': 'traffic', 'bandwidth': 50}),
    ]
    return Request(
        members,
        groups,
        tuple(
            policies.parse_policy(f'p{index}', group, properties)
            for index, (group, properties) in enumerate(definitions)
        ),
    )


def place_randomly(
    rng: random.Random, request: Request, cloud: Cloud
) -> checker.Assessment | None:
    """Give each server a random host with capacity, ignoring the policies."""
    problem = matching.build_problem(request, cloud)
    free = Counter({h.name: h.inventory['VCPU'].free for h in cloud.hosts})
    placements = {}
    for path, shape in problem.shapes.items():
        vcpus = shape.demand['VCPU']
        if not (candidates := [name for name in free if free[name] >= vcpus]):
            return None
        placements[path] = rng.choice(candidates)
        free[placements[path]] -= vcpus
    return checker.assess(problem, placements)


def run_trial(
    seed: int, load: str, time_limit: float
) -> dict[str, checker.Assessment | None]:
    rng = random.Random(f'{load} {seed}')
    cloud, request = build_cloud(rng, LOADS[load]), build_request(rng)
    return {
        method: place_randomly(rng, request, cloud)
        if method == 'random'
        else planning.plan(
            request, cloud, backend=method, time_limit=time_limit
        ).assessment
        for method in METHODS
    }


def iter_rows(
    load: str, seeds: int, time_limit: float
) -> Iterator[list[object]]:
    trials = [run_trial(seed, load, time_limit) for seed in range(seeds)]
    # Means are comparable only over the same stacks.
    common = [result for result in trials if all(result.values())]
    for method in METHODS:
        scores = [
            (
                sum(assessment.shortfalls.values()) - assessment.soft_cost,
                assessment.soft_cost,
                assessment.traffic_cost,
            )
            for result in common
            if (assessment := result[method])
        ]
        means = [
            f'{statistics.mean(column):.1f}'
            for column in zip(*scores, strict=True)
        ]
        placed = sum(result[method] is not None for result in trials)
        yield [load, method, f'{placed}/{seeds}', *(means or '---')]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seeds', type=int, default=20)
    parser.add_argument('--time-limit', type=float, default=1.0)
    args = parser.parse_args()
    table = prettytable.PrettyTable(
        ['cloud', 'method', 'placed', 'hard', 'soft', 'traffic'], align='r'
    )
    for load in LOADS:
        table.add_rows(list(iter_rows(load, args.seeds, args.time_limit)))
    print(table)


if __name__ == '__main__':
    main()
