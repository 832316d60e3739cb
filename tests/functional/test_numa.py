"""Pinned CPUs, huge pages and PCI devices, as Nova judges them."""

import collections

import pytest

from heat_sched_plugins import cloudfile
from heat_sched_plugins.sandbox.seed import catalog
from tests.fixtures import hot, numa_hosts
from tests.fixtures.hot import build_group, build_server, build_template
from tests.fixtures.numa_hosts import (
    ALIAS,
    build_node,
    build_numa_spec,
    create_pinned_flavor,
    get_guest_nodes,
)
from tests.fixtures.runbooks import run_command
from tests.fixtures.stack_fixture import FAILED

pytestmark = [pytest.mark.clouds, numa_hosts.NUMA_CONF]

NFV_CLOUD = hot.TEMPLATES / 'clouds/nfv.yaml'
TWO_NODES = build_numa_spec(build_node(8), build_node(8))
#: They fill TWO_NODES exactly, but not in this order.
CPU_COUNTS = (4, 4, 3, 3, 2)


def build_stack(*flavors):
    servers = {
        f's{index}': build_server('g', flavor)
        for index, flavor in enumerate(flavors)
    }
    return build_template(g=build_group(), **servers)


def assert_rejected(cloud, template, *words):
    boot_count = cloud.count_boots()
    reason = cloud.create_stack(template, expect=FAILED).reason
    assert all(word in reason for word in words), reason
    cloud.assert_no_secret(reason)
    assert cloud.count_boots() == boot_count


def test_guests_that_fit_only_the_host_totals_are_rejected(cloud):
    node = build_node(8, hugepages={'1GB': 8})
    cloud.configure_hosts([build_numa_spec(node, node)])
    pinned = create_pinned_flavor(cloud, 5)
    huge = cloud.create_flavor(
        'huge',
        ram=5120,
        extra_specs={'hw:cpu_policy': 'dedicated', 'hw:mem_page_size': '1GB'},
    )
    for flavor in (pinned, huge):
        assert_rejected(cloud, build_stack(*[flavor] * 3), 'NUMA node')

    stack = cloud.create_stack(build_stack(huge, huge))
    nodes = [get_guest_nodes(cloud, i) for i in stack.get_ids().values()]
    assert sorted(nodes) == [[0], [1]]
    assert_rejected(cloud, build_stack(huge), 'NUMA node')
    stack.delete()
    cloud.create_stack(build_stack(huge, huge))
    assert cloud.count_boots() == 4


def test_alias_flavor_uses_only_hosts_with_devices(cloud, tmp_path):
    with_devices = build_numa_spec(build_node(pci_devices={ALIAS: 2}))
    hosts = cloud.configure_hosts([*[{}] * 8, with_devices, with_devices])
    flavor = cloud.create_flavor(
        'a100', extra_specs={'pci_passthrough:alias': f'{ALIAS}:1'}
    )
    assert_rejected(cloud, build_stack(*[flavor] * 5), ALIAS)
    template = hot.build_group_template(
        2, server_properties={'flavor': flavor}
    )
    stack = cloud.create_stack(template)
    assert set(stack.get_hosts().values()) == set(hosts[8:])
    assert cloud.count_boots() == 2

    path = tmp_path / 'cloud.yaml'
    config_file = cloud.sandbox.get_config_file('heat')
    command = ('heat-sched', 'cloud', 'export', '--config-file', config_file)
    path.write_text(cloud.run_cli(*command, user='admin').stdout)
    exported, _catalog = cloudfile.load(path)
    hardware = exported.by_name[hosts[8]].hardware
    assert hardware.nodes == with_devices['hardware'].nodes
    assert hardware.pci_pools == ((frozenset([ALIAS]), 2, 1, 0),)
    assert exported.by_name[hosts[0]].hardware.pci_pools == ()


def test_guests_that_fill_both_nodes_boot_once_each(cloud):
    cloud.configure_hosts([TWO_NODES])
    flavors = {n: create_pinned_flavor(cloud, n) for n in set(CPU_COUNTS)}
    template = build_stack(*map(flavors.get, CPU_COUNTS))
    stack = cloud.create_stack(template)
    server_ids = stack.get_ids()
    cpus_by_node = collections.Counter()
    for index, cpu_count in enumerate(CPU_COUNTS):
        (node,) = get_guest_nodes(cloud, server_ids[f's{index}'])
        cpus_by_node[node] += cpu_count
    assert cpus_by_node == {0: 8, 1: 8}
    assert cloud.count_boots() == len(CPU_COUNTS)

    # Their migrations need the same order.
    source, destination = cloud.configure_hosts([TWO_NODES] * 2)
    moves, _ = run_command(cloud, 'drain', source, '--apply')
    assert len(moves) == len(CPU_COUNTS)
    assert set(stack.get_hosts().values()) == {destination}
    stack.delete()
    cloud.configure_hosts([TWO_NODES])

    for index in range(1, len(CPU_COUNTS)):
        template['resources'][f's{index}']['depends_on'] = f's{index - 1}'
    assert_rejected(cloud, template, 'NUMA')


def test_planned_nodes_are_kept_from_other_guests(cloud):
    cloud.configure_hosts([TWO_NODES])
    flavors = {n: create_pinned_flavor(cloud, n) for n in (1, 2, 7)}
    stack = cloud.create_stack(
        build_stack(flavors[7], flavors[7]),
        environment=hot.build_hook_environment('s0', 's1'),
        wait=False,
    )
    hot.wait_for_hooks(stack, 's0', 's1')
    # Placement has two free PCPUs, and Nova sees two empty nodes.
    assert_rejected(cloud, build_stack(flavors[2]), 'NUMA node')
    assert cloud.boot_server(flavors[2], user='alice').status == 'ERROR'
    assert cloud.boot_server(flavors[1], user='alice').status == 'ACTIVE'
    hot.clear_hooks(stack, 's0', 's1')
    stack.wait_for_result('CREATE', 'COMPLETE')
    assert cloud.count_boots() == 4


def test_displaced_members_are_planned_again_without_a_failed_boot(cloud):
    cloud.configure_hosts([TWO_NODES])
    flavors = [create_pinned_flavor(cloud, count) for count in (7, 6)]
    stack = cloud.create_stack(
        build_stack(*flavors),
        environment=hot.build_hook_environment('s0', 's1'),
        wait=False,
    )
    hot.wait_for_hooks(stack, 's0', 's1')
    four_nodes = build_numa_spec(*[build_node(4)] * 4)
    hosts = cloud.configure_hosts([four_nodes, TWO_NODES])
    hot.clear_hooks(stack, 's0', 's1')
    stack.wait_for_result('CREATE', 'COMPLETE')
    assert set(stack.get_hosts().values()) == {hosts[1]}
    assert cloud.count_boots() == 2


def test_nfv_recipe_gets_cpus_pages_and_ports_on_one_node(cloud):
    model, model_catalog = cloudfile.load(NFV_CLOUD)
    hosts = cloud.configure_hosts(
        list(map(numa_hosts.convert_host, model.hosts))
    )
    flavor = model_catalog.flavors['nfv']
    cloud.create_flavor(
        'nfv', flavor.vcpus, flavor.ram, extra_specs=flavor.extra_specs
    )
    network_id = catalog.create_network(cloud.admin, 'data', 1, 'physnet1')
    cloud.add_cleanup(
        lambda: cloud.admin.neutron('DELETE', f'/v2.0/networks/{network_id}')
    )
    stack = cloud.create_stack(**hot.load_example('nfv.yaml'))
    assert set(stack.get_hosts().values()) == set(hosts[1:])
    for server_id in stack.get_ids().values():
        assert get_guest_nodes(cloud, server_id) == [1]
    path = f'/v2.0/ports?network_id={network_id}'
    profiles = [
        port['binding:profile']['physical_network']
        for port in cloud.admin.neutron('GET', path)['ports']
    ]
    assert profiles == ['physnet1'] * 2
    assert cloud.count_boots() == 2

    # An existing port, for a guest that fits only nodes with no function.
    port = {'network_id': network_id, 'binding:vnic_type': 'direct'}
    response = cloud.get_api_client().neutron(
        'POST', '/v2.0/ports', {'port': port}
    )
    port_id = response['port']['id']
    cloud.add_cleanup(
        lambda: cloud.admin.neutron('DELETE', f'/v2.0/ports/{port_id}')
    )
    cloud.create_flavor('wide', 5, 1024, extra_specs=flavor.extra_specs)
    server = build_server('g', 'wide', networks=[{'port': port_id}])
    assert_rejected(
        cloud, build_template(g=build_group(), s=server), 'physnet1'
    )


def test_unmodeled_port_is_reported_in_an_event(cloud):
    port = hot.build_resource(
        'OS::Neutron::Port',
        network='private',
        **{'binding:vnic_type': 'direct'},
    )
    server = build_server('g', networks=[{'port': hot.get_resource('nic')}])
    stack = cloud.create_stack(
        build_template(g=build_group(), nic=port, s=server),
        environment=hot.build_hook_environment('s'),
        wait=False,
    )
    hot.wait_for_hooks(stack, 's')
    reasons = [event.resource_status_reason for event in stack.list_events()]
    assert any('port nic' in reason for reason in reasons), reasons
