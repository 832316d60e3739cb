"""Hosts in racks and zones, filled around a planted answer."""

import random
from collections import Counter
from collections.abc import Callable, Mapping

from benchmarks.planner.stack import StackBuilder
from heat_sched_plugins.model.cloud import ZONE, Cloud, Host, Inventory

RACK = 'rack'
CAPACITY = {'VCPU': 64, 'MEMORY_MB': 262_144, 'DISK_GB': 2000}

#: Returns what one host has free, beyond what is planted on it.
Spare = Callable[[random.Random], Mapping[str, int]]


def draw_underloaded_spare(rng: random.Random) -> dict[str, int]:
    share = rng.uniform(0.3, 0.9)
    return {name: int(share * total) for name, total in CAPACITY.items()}


def draw_nearly_full_spare(rng: random.Random) -> dict[str, int]:
    vcpus = rng.randint(0, 2)
    return {'VCPU': vcpus, 'MEMORY_MB': 4096 * vcpus, 'DISK_GB': 500}


def draw_full_spare(rng: random.Random) -> dict[str, int]:
    return {'DISK_GB': 500}


class Topology:
    def __init__(self, hosts: int, per_rack: int, zones: int) -> None:
        self.hosts = [f'h{index}' for index in range(hosts)]
        #: Each rack as its hosts, and each zone as its racks.
        self.racks = [
            self.hosts[start : start + per_rack]
            for start in range(0, hosts, per_rack)
        ]
        self.zones = [self.racks[first::zones] for first in range(zones)]

    def build_cloud(
        self, stack: StackBuilder, spare: Spare, rng: random.Random
    ) -> Cloud:
        loads = stack.get_planted_usage()
        hosts = [
            Host(
                name,
                _build_inventory(
                    loads.get(name, Counter()) + Counter(spare(rng))
                ),
                {ZONE: f'az{zone}', RACK: f'r{zone}-{rack}'},
            )
            for zone, racks in enumerate(self.zones)
            for rack, names in enumerate(racks)
            for name in names
        ]
        return Cloud(tuple(hosts), (ZONE, RACK))


def _build_inventory(free: Counter[str]) -> dict[str, Inventory]:
    return {
        name: Inventory(max(total, free[name]), max(total - free[name], 0))
        for name, total in CAPACITY.items()
    }
