"""Builders of hosts with NUMA nodes, and of pinned servers."""

from heat_sched_plugins.model.cloud import Inventory
from heat_sched_plugins.model.numa import (
    Hardware,
    NumaNode,
    PagePool,
    build_free_threads,
)
from heat_sched_plugins.model.numa_fit import fit_guest
from tests.fixtures.model_builders import build_host, build_server

PINNED = {'hw:cpu_policy': 'dedicated'}


def build_numa_host(
    name, *free_cpus, size=8, pci_pools=(), packs_nodes=False, **fields
):
    """Return a host with a node of ``size`` CPUs for each of ``free_cpus``."""
    nodes = tuple(
        NumaNode(
            node_id,
            32768,
            dedicated_cpus=size,
            free_threads=build_free_threads(free_count),
            pages=(PagePool(4, 32768 * 256),),
        )
        for node_id, free_count in enumerate(free_cpus)
    )
    total = size * len(nodes)
    return build_host(
        name,
        inventory={'PCPU': Inventory(total, total - sum(free_cpus))},
        hardware=Hardware(nodes, pci_pools, packs_nodes=packs_nodes),
        **fields,
    )


def build_pinned_servers(*sizes, **fields):
    """Return the servers s0, s1 and so on, with these numbers of CPUs."""
    return [
        build_server(f's{index}', size, PINNED, **fields)
        for index, size in enumerate(sizes)
    ]


def can_create(hardware, guests):
    """Return whether the guests fit when they are created in this order."""
    for guest in guests:
        if not (fit := fit_guest(hardware, guest)):
            return False
        hardware = fit.hardware
    return True


def assert_order_fits(outcome):
    """Assert that ``create_order`` has every new guest, and that it works."""
    assert outcome.assessment, outcome.result.reason
    problem, orders = outcome.problem, outcome.assessment.create_order
    assert {p: host for host in orders for p in orders[host]} == {
        path: host
        for path, host in outcome.result.placements.items()
        if problem.shapes[path].guest
        and not problem.request.members[path].host
    }
    for host, paths in orders.items():
        assert can_create(
            problem.cloud.by_name[host].hardware,
            [problem.shapes[path].guest for path in paths],
        )
