"""The NUMA nodes and PCI devices of a cloud file."""

import pytest

from heat_sched_plugins import cloudfile
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.numa import Hardware, PciPolicy, PciPool

SAMPLE = """
pack_numa_nodes: true
pci_aliases: {a100: required}
allocation_ratios: {VCPU: 4}
hosts:
- name: h1
  inventory: {PCPU: 20, VCPU: 2, MEMORY_MB: 65536}
  pci_devices: {qat: 1}
  numa_nodes:
  - inventory: {PCPU: 10, VCPU: 2, MEMORY_MB: {total: 32770, reserved: 2}}
    used: {PCPU: 3, MEMORY_MB: 5120}
    threads_per_core: 2
    hugepages: {1GB: {total: 16, used: 4}, 2MB: 512}
    pci_devices: {"a100,gpu": {total: 2, used: 1}, "physnet:data": 8}
  - {inventory: {PCPU: 10, MEMORY_MB: 32768}, socket: 0}
- {name: unknown, inventory: {VCPU: 1}}
- {name: flat, inventory: {VCPU: 1}, numa_nodes: []}
"""


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text):
        (tmp_path / 'cloud.yaml').write_text(text)
        return cloudfile.load(tmp_path / 'cloud.yaml')

    return write_and_load


def test_load_reads_nodes_pages_and_devices(load_text):
    cloud, _ = load_text(SAMPLE)
    hardware, unknown, flat = (host.hardware for host in cloud.hosts)
    first, second = hardware.nodes

    assert (first.memory_mb, first.free_threads) == (32768, (1, 2, 2, 2))
    assert {pool.size_kb: pool.free_kb >> 20 for pool in first.pages} == {
        4: 14,
        2048: 1,
        1 << 20: 12,
    }
    assert (second.id, second.socket, second.shared_cpus) == (1, 0, 0)
    assert hardware.pci_pools == (
        PciPool(frozenset(['a100', 'gpu']), 2, 1, 0),
        PciPool(frozenset(['physnet:data']), 8, 0, 0),
        PciPool(frozenset(['qat']), 1),
    )
    assert (hardware.cpu_allocation_ratio, hardware.packs_nodes) == (4, True)
    assert unknown == Hardware(nodes=None, pci_pools=())
    assert (flat.nodes, flat.pci_pools) == ((), ())
    assert cloud.pci_aliases == {
        'a100': PciPolicy.REQUIRED,
        'gpu': PciPolicy.LEGACY,
        'qat': PciPolicy.LEGACY,
    }


def test_dump_round_trips(load_text):
    loaded = load_text(SAMPLE)

    assert load_text(cloudfile.dump(*loaded)) == loaded


@pytest.mark.parametrize(
    ('old_text', 'new_text', 'expected'),
    [
        ('numa_nodes: []', 'numa_nodes: 2', 'host flat: numa_nodes must be'),
        ('[]', '[' + '{}, ' * 65 + ']', 'more than 64'),
        ('[]', '[{used: {}}]', 'NUMA node 0: inventory is missing'),
        ('10, MEMORY_MB: 32768', '10', 'node 1, inventory: MEMORY_MB is'),
        ('10, MEMORY_MB: 32768', '5000, MEMORY_MB: 1', 'more than 4096'),
        ('PCPU: 3', 'PCPU: 11', r'11 > 10'),
        ('PCPU: 3', 'DISK_GB: 3', 'unknown key DISK_GB'),
        ('MEMORY_MB: 5120', 'MEMORY_MB: 1', '1 < 4096'),
        ('hugepages', 'huge_pages', 'did you mean hugepages'),
        ('2MB', 'big', 'big is not a huge page size'),
        ('2MB', '1024MB', 'appears twice'),
        ('2MB: 512', '2MB: 9000', 'more than MEMORY_MB'),
        ('used: 1}', 'used: 3}', '3 > 2'),
        ('physnet:data', 'net:data', 'must be a PCI alias'),
        ('per_core: 2', 'per_core: 9', 'at most 8'),
        ('required', 'near', 'a100 must be one of'),
    ],
)
def test_load_rejects_invalid_value(load_text, old_text, new_text, expected):
    with pytest.raises(InvalidInput, match=rf'line \d+: .*{expected}'):
        load_text(SAMPLE.replace(old_text, new_text))
