"""The cached capacity of domains equals a sum over their hosts."""

import random

import numpy as np

from heat_sched_plugins.planning.solver import domain_capacity
from heat_sched_plugins.planning.solver.indexed_problem import Level


def test_supply_follows_assignments_across_cache_resets(monkeypatch):
    monkeypatch.setattr(domain_capacity, '_MAX_ENTRIES', 2)
    monkeypatch.setattr(domain_capacity, '_MAX_LOG_LENGTH', 20)
    monkeypatch.setattr(domain_capacity, '_HOSTS_PER_REPLAY', 2)
    rng = random.Random(0)
    level = Level('rack', ['a', 'b', 'a', None, 'b', 'a'])
    masks = [np.arange(6) % 2 == 0, np.arange(6) > 2]
    free, demand = np.full((2, 6), 50), np.array([[1, 2], [3, 0]])
    capacity = domain_capacity.DomainCapacity(free, demand.T.tolist())
    for _ in range(100):
        for _ in range(rng.randrange(4)):
            member, host = rng.randrange(2), rng.randrange(6)
            delta = rng.choice([1, -1])
            free[:, host] -= delta * demand[:, member]
            capacity.record_assignment(member, host, delta)
        selected = rng.sample(masks, rng.randint(1, 2))
        allowed = np.any(selected, axis=0)

        supply = capacity.get_supply(level, selected)

        assert np.transpose(supply).tolist() == [
            free[:, allowed & (level.domains == domain)].sum(axis=1).tolist()
            for domain in range(3)
        ]
