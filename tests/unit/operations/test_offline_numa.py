"""``heat-sched plan`` for flavors with pinned CPUs, huge pages and devices."""

import json
import logging

import pytest

from heat_sched_plugins.cli import main
from tests.fixtures.hot import build_group, build_server, build_template

FLAVOR_SPECS = {
    'pinned': {'hw:cpu_policy': 'dedicated'},
    'pages': {'hw:mem_page_size': '1GB'},
    'gpu': {'pci_passthrough:alias': 'a100:1'},
    'iommu': {'hw:viommu_model': 'intel'},
}
INVENTORY = {'VCPU': 32, 'PCPU': 16, 'MEMORY_MB': 65536, 'DISK_GB': 100}
NODE = {
    'inventory': {'VCPU': 16, 'PCPU': 8, 'MEMORY_MB': 32768},
    'hugepages': {'1GB': 8},
}
NUMA_HOSTS = [{'name': 'h0', 'inventory': INVENTORY, 'numa_nodes': [NODE] * 2}]
PLAIN_HOSTS = [{'name': f'h{n}', 'inventory': INVENTORY} for n in range(10)]
GPU_HOSTS = [
    {**host, 'pci_devices': {'a100': 2}} if index in (3, 7) else host
    for index, host in enumerate(PLAIN_HOSTS)
]


@pytest.fixture
def run_plan(tmp_path, capsys, monkeypatch):
    """Return a function that returns the JSON output and the warnings."""
    monkeypatch.setattr(logging.getLogger(), 'handlers', [])

    def run_command(hosts, flavor, server_count):
        flavors = {
            name: {'vcpus': 5, 'ram': 5120, 'disk': 1, 'extra_specs': specs}
            for name, specs in FLAVOR_SPECS.items()
        }
        cloud = {'flavors': flavors, 'images': {'cirros': {}}, 'hosts': hosts}
        servers = {
            f's{index}': build_server('group', flavor)
            for index in range(server_count)
        }
        template = build_template(group=build_group(), **servers)
        command = ['plan', '-f', 'json']
        for option, document in (('cloud', cloud), ('template', template)):
            path = tmp_path / f'{option}.yaml'
            path.write_text(json.dumps(document))
            command += [f'--{option}', str(path)]
        code = main.main(command)
        stdout, stderr = capsys.readouterr()
        assert stdout, stderr
        output = json.loads(stdout)
        assert code == (output['status'] != 'placed')
        return output, stderr

    return run_command


@pytest.mark.parametrize(
    ('flavor', 'resource'),
    [('pinned', '5 dedicated CPUs'), ('pages', '1GB pages')],
)
def test_two_nodes_fit_two_guests_but_not_three(run_plan, flavor, resource):
    placed, warnings = run_plan(NUMA_HOSTS, flavor, 2)
    rejected, _ = run_plan(NUMA_HOSTS, flavor, 3)

    assert (placed['status'], warnings) == ('placed', '')
    assert rejected['status'] == 'infeasible'
    assert 'NUMA node' in rejected['reason'] and resource in rejected['reason']


def test_servers_with_alias_use_only_hosts_with_devices(run_plan):
    placed, warnings = run_plan(GPU_HOSTS, 'gpu', 2)
    rejected, _ = run_plan(GPU_HOSTS, 'gpu', 5)

    assert (set(placed['placements'].values()), warnings) == ({'h3', 'h7'}, '')
    assert rejected['status'] == 'infeasible'
    assert 'PCI devices of alias a100' in rejected['reason']


@pytest.mark.parametrize(
    ('flavor', 'cause'),
    [('pinned', 'NUMA'), ('gpu', 'a100'), ('iommu', 'hw:viommu_model')],
)
def test_unchecked_requirement_prints_warning(run_plan, flavor, cause):
    output, warnings = run_plan(PLAIN_HOSTS, flavor, 1)

    assert output['status'] == 'placed'
    assert warnings.startswith('Warning: ') and cause in warnings
