"""Application tiers, each planted on hosts that satisfy its policies."""

import random

from benchmarks.planner.stack import StackBuilder
from benchmarks.planner.topology import RACK, Topology
from heat_sched_plugins.model.cloud import ZONE, Flavor

FLAVORS = [
    Flavor(f'c{vcpus}m{gib}', vcpus, 1024 * gib, 20)
    for vcpus, gib in (
        *((1, 2), (2, 4), (2, 8), (4, 8), (4, 16), (6, 12)),
        *((8, 16), (8, 32), (12, 24), (16, 32), (16, 64)),
    )
]


class TierGenerator:
    def __init__(self, layout: Topology, rng: random.Random) -> None:
        self.stack = StackBuilder()
        self._layout = layout
        self._rng = rng

    def add_tiers(self, servers: int) -> StackBuilder:
        """Add tiers of every kind until the stack has ``servers`` servers."""
        kinds = [
            self._add_web_tier,
            self._add_quorum_tier,
            self._add_cache_tier,
            self._add_replica_tier,
        ]
        while remaining := servers - len(self.stack.members):
            # No tier has more than 12 servers.
            if remaining < 12:
                self.add_anti_affine_group(
                    self._rng.sample(self._layout.hosts, remaining)
                )
            else:
                self._rng.choice(kinds)()
        return self.stack

    def add_anti_affine_group(
        self, hosts: list[str], level: str = 'host'
    ) -> str:
        """Add a group of one flavor, with a server planted on each host."""
        flavor = self._rng.choice(FLAVORS)
        group = self.stack.add_group(
            self.stack.add_server(flavor, h) for h in hosts
        )
        self.stack.add_policy(group, 'anti-affinity', level=level)
        return group

    def _add_web_tier(self) -> None:
        self.add_anti_affine_group(
            self._rng.sample(self._layout.hosts, self._rng.randint(4, 12))
        )

    def _add_quorum_tier(self) -> None:
        """Three to five racks of one zone."""
        zone = self._rng.choice(self._layout.zones)
        racks = self._rng.sample(zone, min(self._rng.randint(3, 5), len(zone)))
        group = self.add_anti_affine_group(
            [self._rng.choice(rack) for rack in racks], RACK
        )
        self.stack.add_policy(group, 'affinity', level=ZONE)

    def _add_cache_tier(self, racks: list[list[str]] | None = None) -> str:
        """Two to four hosts of one rack."""
        rack = self._rng.choice(racks or self._layout.racks)
        group = self.add_anti_affine_group(
            self._rng.sample(rack, self._rng.randint(2, 4))
        )
        self.stack.add_policy(group, 'affinity', level=RACK)
        return group

    def _add_replica_tier(self) -> None:
        """Three caches, each in a zone of its own."""
        zones = self._rng.sample(self._layout.zones, 3)
        group = self.stack.add_group(
            [self._add_cache_tier(zone) for zone in zones]
        )
        self.stack.add_policy(group, 'anti-affinity', level=ZONE)
