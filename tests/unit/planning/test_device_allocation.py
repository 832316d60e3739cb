"""The device allocation agrees with an exhaustive search."""

import collections
import random

from heat_sched_plugins.model.cloud import Provider
from heat_sched_plugins.planning import device_allocation
from heat_sched_plugins.planning.matching import (
    nested_providers,
    resource_requests,
)
from tests.fixtures.model_builders import build_gpu, build_server
from tests.unit.planning.matching.test_nested_providers import (
    build_specs,
    generate_gpus,
    is_allocatable,
)

ROOT = Provider('', {})


def build_device_request(request_groups, isolate=False):
    server = build_server('s', specs=build_specs(request_groups, isolate))
    request = resource_requests.build_resource_request(server)
    return nested_providers.split_request(request, {'VGPU'})[1]


def generate_server(rng):
    request_groups = [
        (rng.randint(1, 3), rng.choice([None, None, 'A', 'B']))
        for _ in range(rng.randint(1, 2))
    ]
    return request_groups, rng.random() < 0.5


def test_allocate_devices_equals_exhaustive_search():
    rng, verdicts = random.Random(0), collections.Counter()
    for _ in range(400):
        gpus = generate_gpus(rng)
        servers = [generate_server(rng) for _ in range(rng.randint(1, 3))]
        allocations = device_allocation.allocate_devices(
            [ROOT, *gpus], [build_device_request(*s) for s in servers]
        )
        verdicts[bool(allocations)] += 1
        assert bool(allocations) == is_allocatable(gpus, servers)
        used = collections.Counter()
        for allocation, (groups, isolate) in zip(
            allocations or (), servers, strict=bool(allocations)
        ):
            amounts = {i: used['VGPU'] for i, used in allocation.items()}
            assert sum(amounts.values()) == sum(n for n, _ in groups)
            assert not isolate or len(amounts) == len(groups)
            used.update(amounts)
        for index, amount in used.items():
            assert amount <= gpus[index - 1].inventory['VGPU'].free
    assert min(verdicts.values()) > 50


def test_allocate_devices_fills_large_host():
    gpus = [build_gpu(f'g{index}', 128) for index in range(8)]
    requests = [build_device_request([(1, None)])] * 1024
    assert device_allocation.allocate_devices([ROOT, *gpus], requests)
