"""Seeded problems whose correct answer is known."""

import itertools
import random
from collections.abc import Callable, Sequence

from benchmarks.planner import topology
from benchmarks.planner.stack import Case, StackBuilder
from benchmarks.planner.tiers import FLAVORS, TierGenerator
from benchmarks.planner.topology import RACK, Topology
from heat_sched_plugins.model.cloud import ZONE, Flavor
from heat_sched_plugins.model.problem import Preference


def build_mixed_case(
    servers: int, hosts: int, spare: topology.Spare, rng: random.Random
) -> Case:
    layout = Topology(hosts, per_rack=min(hosts // 12, 20), zones=3)
    stack = TierGenerator(layout, rng).add_tiers(servers)
    # Packing gives sequential baselines their best chance on a full cloud.
    prefer = (
        Preference.SPREAD
        if spare is topology.draw_underloaded_spare
        else Preference.PACK
    )
    cloud = layout.build_cloud(stack, spare, rng)
    return Case(stack.build_request(), cloud, prefer, stack.planted)


def choose_equal_thirds(rng: random.Random) -> Sequence[Flavor]:
    """Return three flavors, of 15 to 25 vCPUs, that add up to 60."""
    triples = itertools.combinations_with_replacement(range(15, 26), 3)
    sizes = rng.choice([item for item in triples if sum(item) == 60])
    return [Flavor(f'c{size}', size, 2048 * size, 20) for size in sizes]


def choose_any_three(rng: random.Random) -> Sequence[Flavor]:
    return rng.choices(FLAVORS, k=3)


def build_exact_fit_case(
    choose_flavors: Callable[[random.Random], Sequence[Flavor]],
    host_count: int,
    rng: random.Random,
) -> Case:
    """Return anti-affine threes that take every vCPU and MiB of the hosts."""
    layout = Topology(host_count, per_rack=10, zones=1)
    assignments = [
        (flavor, host)
        for host in layout.hosts
        for flavor in choose_flavors(rng)
    ]
    while True:
        rng.shuffle(assignments)
        threes = [
            assignments[start : start + 3]
            for start in range(0, len(assignments), 3)
        ]
        if all(len({host for _, host in three}) == 3 for three in threes):
            break
    stack = StackBuilder()
    for three in threes:
        group = stack.add_group(
            stack.add_server(*assignment) for assignment in three
        )
        stack.add_policy(group, 'anti-affinity')
    cloud = layout.build_cloud(stack, topology.draw_full_spare, rng)
    return Case(stack.build_request(), cloud, Preference.PACK, stack.planted)


def build_conflict_case(rng: random.Random) -> Case:
    """Return a stack with a group that needs more racks than any zone has."""
    layout = Topology(600, per_rack=20, zones=rng.choice([3, 5, 6, 10]))
    tiers = TierGenerator(layout, rng)
    stack = tiers.add_tiers(rng.randrange(80))
    racks = rng.sample(layout.racks, len(layout.zones[0]) + 1)
    group = tiers.add_anti_affine_group(
        [rng.choice(rack) for rack in racks], RACK
    )
    apart = stack.policies[-1].path
    together = stack.add_policy(group, 'affinity', level=ZONE)
    tiers.add_tiers(100)
    return Case(
        stack.build_request(),
        layout.build_cloud(stack, topology.draw_underloaded_spare, rng),
        planted=stack.planted,
        conflict=frozenset([apart, together]),
    )


def build_chain_case(rng: random.Random) -> Case:
    """Return ten chains of six, each planted in a rack, two to a host."""
    layout = Topology(120, per_rack=10, zones=3)
    stack = StackBuilder()
    for rack in rng.sample(layout.racks, 10):
        chain = [
            stack.add_server(rng.choice(FLAVORS), host)
            for host in rng.sample(rack, 3)
            for _ in range(2)
        ]
        for pair in itertools.pairwise(chain):
            bandwidth = rng.choice([10, 50, 100, 500])
            stack.add_policy(
                stack.add_group(pair), 'traffic', bandwidth=bandwidth
            )
    cloud = layout.build_cloud(stack, topology.draw_nearly_full_spare, rng)
    return Case(stack.build_request(), cloud, Preference.PACK, stack.planted)
