"""A pool's free capacity is the largest size that CapacityFilter passes.

Run as a script, this module prints the filter's verdicts. It needs its own
process, because Cinder cannot be imported together with Heat.
"""

import json
import subprocess
import sys
from pathlib import Path

from heat_sched_plugins.clients import volume_pools

DEFAULT_REPORT = {'total_capacity_gb': 100, 'free_capacity_gb': 50}
REPORTS = [
    {'free_capacity_gb': 60, 'provisioned_capacity_gb': 30},
    {'free_capacity_gb': 80.5, 'allocated_capacity_gb': 30},
    {'free_capacity_gb': 100, 'reserved_percentage': 15},
    {'free_capacity_gb': None},
    {'free_capacity_gb': 'unknown'},
    {'total_capacity_gb': 'infinite'},
    {'total_capacity_gb': 'infinite', 'reserved_percentage': 1},
    {'total_capacity_gb': 0},
    *(
        {
            'thin_provisioning_support': True,
            'max_over_subscription_ratio': ratio,
            'provisioned_capacity_gb': 120,
            'reserved_percentage': 10,
        }
        for ratio in (None, 0.5, 1.0, '2.5', 'auto')
    ),
]


def test_pool_capacity_matches_cinder_capacity_filter():
    output = subprocess.check_output(
        [sys.executable, '-m', __name__], cwd=Path(__file__).parents[3]
    )

    verdicts = json.loads(output)
    for report, verdict in zip(REPORTS, verdicts, strict=True):
        free, free_passes, larger_passes = verdict
        assert free == 0 or free_passes, report
        assert free > 10**9 or not larger_passes, report


def get_verdict(report):
    """Return the free size, and whether it and the next size pass."""
    from cinder import objects

    objects.register_all()
    from cinder.scheduler import host_manager
    from cinder.scheduler.filters import capacity_filter

    pool = host_manager.PoolState('host@backend', None, {}, 'pool')
    pool.update_from_volume_capability({**report, 'timestamp': None})
    free = volume_pools.build_inventory(report).free
    passes = capacity_filter.CapacityFilter().backend_passes
    return free, passes(pool, {'size': free}), passes(pool, {'size': free + 1})


if __name__ == '__main__':
    json.dump([get_verdict(DEFAULT_REPORT | r) for r in REPORTS], sys.stdout)
