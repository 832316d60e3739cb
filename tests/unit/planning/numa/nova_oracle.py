"""Claim random guests on random hosts with Nova's code and with the model.

It runs as a script, because Nova's and Heat's options conflict in one process:
``python -m tests.unit.planning.numa.nova_oracle HOST_COUNT``. It prints the
differences, and how often each kind of case occurred, as JSON.
"""

import itertools
import json
import random
import sys
from collections import Counter

from nova import conf, exception, objects
from nova.pci import stats
from nova.virt import hardware as nova_hardware

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.numa import (
    Hardware,
    NumaNode,
    PagePool,
    PciPolicy,
    PciPool,
)
from heat_sched_plugins.model.numa_fit import fit_guest
from heat_sched_plugins.model.numa_guest import build_guest
from heat_sched_plugins.model.request import Member

GUESTS_PER_HOST = 10
#: The product ids that each alias matches.
ALIAS_PRODUCTS = {'gpu': ('a',), 'nic': ('b',), 'either': ('a', 'b')}
PAGE_SIZES = ('small', 'large', 'any', '2048', '2MB', '1GB', '4')


def draw_cell(rng, cell_id, threads, has_one_cpu_set):
    cpus = range(cell_id * 100, cell_id * 100 + threads * rng.randint(3, 10))
    dedicated = set(cpus if has_one_cpu_set else cpus[rng.randint(0, 5) :])
    pages = {4: rng.choice([4, 8, 16]) << 18}
    pages |= {2048: rng.choice([0, 2048]), 1 << 20: rng.choice([0, 4, 8])}
    return objects.NUMACell(
        id=cell_id,
        cpuset=set(cpus) if has_one_cpu_set else set(cpus) - dedicated,
        pcpuset=dedicated,
        pinned_cpus={cpu for cpu in dedicated if rng.random() < 0.1},
        siblings=[
            set(cpus[first : first + threads])
            for first in range(0, len(cpus), threads)
        ],
        memory=sum(size * count for size, count in pages.items()) >> 10,
        memory_usage=0,
        cpu_usage=0,
        socket=cell_id // 2 if rng.random() < 0.95 else None,
        mempages=[
            objects.NUMAPagesTopology(
                size_kb=size,
                total=count,
                used=0,
                reserved=min(count, rng.choice([0, 0, 1])),
            )
            for size, count in pages.items()
        ],
    )


def draw_host(rng):
    """Return Nova's NUMA topology and PCI statistics of an unused host."""
    threads, has_one_cpu_set = rng.choice([1, 2, 2, 4]), rng.random() < 0.2
    cells = [
        draw_cell(rng, cell_id, threads, has_one_cpu_set)
        for cell_id in range(rng.choice([1, 2, 2, 3, 4]))
    ]
    topology = objects.NUMATopology(cells=cells)
    pci_stats = stats.PciDeviceStats(topology)
    pci_stats.pools = [
        {'product_id': product, 'numa_node': node, 'count': rng.randint(1, 3)}
        for product in 'abc'
        for node in (*range(len(cells)), None)
        if rng.random() < 0.4
    ]
    rng.shuffle(pci_stats.pools)
    return topology, pci_stats


def draw_member(rng):
    node_count = rng.choice([1, 1, 1, 2, 2, 3])
    vcpus = node_count * rng.randint(1, 4)
    ram = node_count * rng.choice([512, 1024, 1024, 2048, 4096])
    specs, image = {}, {}

    def set_value(name, value):
        if rng.random() < 0.8:
            specs[f'hw:{name}'] = value
        else:
            image[f'hw_{name}'] = value

    if node_count > 1 or rng.random() < 0.4:
        set_value('numa_nodes', str(node_count))
    if node_count == 2 and rng.random() < 0.3:
        specs |= {'hw:numa_cpus.0': '0', 'hw:numa_cpus.1': f'1-{vcpus - 1}'}
        specs |= {'hw:numa_mem.0': '512', 'hw:numa_mem.1': str(ram - 512)}
    policy = rng.choice(['dedicated', 'dedicated', 'mixed', 'shared', None])
    if policy:
        set_value('cpu_policy', policy)
    elif rng.random() < 0.3:
        specs['resources:PCPU'] = str(vcpus)
    if policy == 'mixed':
        mask = rng.choice(['^0', '0', '0-3,^1'])
        if rng.random() < 0.7:
            specs['hw:cpu_dedicated_mask'] = mask
        else:
            specs |= {'hw:cpu_realtime': 'yes', 'hw:cpu_realtime_mask': mask}
    if policy in ('dedicated', 'mixed'):
        if rng.random() < 0.4:
            choices = ['prefer', 'require', 'isolate']
            set_value('cpu_thread_policy', rng.choice(choices))
        elif rng.random() < 0.1:
            choices = ['required', 'forbidden']
            specs['trait:HW_CPU_HYPERTHREADING'] = rng.choice(choices)
        if rng.random() < 0.3:
            choices = ['isolate', 'isolate', 'share']
            specs['hw:emulator_threads_policy'] = rng.choice(choices)
    if rng.random() < 0.4:
        specs['hw:mem_page_size'] = rng.choice(PAGE_SIZES)
        if rng.random() < 0.1:
            image['hw_mem_page_size'] = rng.choice(PAGE_SIZES)
    if rng.random() < 0.4:
        specs['pci_passthrough:alias'] = ', '.join(
            f'{alias}:{rng.choice([1, 1, 2])}'
            for alias in rng.sample(list(ALIAS_PRODUCTS), rng.randint(1, 2))
        )
        if rng.random() < 0.4:
            set_value('pci_numa_affinity_policy', rng.choice(list(PciPolicy)))
    flavor = Flavor('f', vcpus, ram, extra_specs=specs)
    return Member('m', flavor=flavor, image_properties=image)


def build_nova_request(member, aliases):
    """Return the guest topology and the PCI requests that Nova derives."""
    from nova.pci import request

    flavor = objects.Flavor(
        name='f',
        vcpus=member.flavor.vcpus,
        memory_mb=member.flavor.ram,
        extra_specs=dict(member.flavor.extra_specs),
    )
    image = objects.ImageMeta.from_dict(
        {'properties': member.image_properties}
    )
    request.get_alias_from_config = request._get_alias_from_config = lambda: {
        name: (aliases[name].value, [{'product_id': p} for p in products])
        for name, products in ALIAS_PRODUCTS.items()
    }
    policy = nova_hardware.get_pci_numa_policy_constraint(flavor, image)
    return (
        nova_hardware.numa_get_constraints(flavor, image),
        request.get_pci_requests_from_flavor(flavor, policy).requests,
    )


def claim_with_nova(topology, pci_stats, limits, guest, pci_requests):
    """Return the new topology and the chosen nodes, or None."""
    cells = []
    if guest:
        fitted = nova_hardware.numa_fit_instance_to_host(
            topology, guest, None, limits, pci_requests, pci_stats
        )
        if not fitted:
            return None
        cells = fitted.cells
        try:
            topology = nova_hardware.numa_usage_from_instance_numa(
                topology.obj_clone(), fitted
            )
        except (exception.CPUPinningUnknown, exception.CPUPinningInvalid):
            return None
    elif not pci_stats.support_requests(pci_requests, None):
        return None
    pci_stats.apply_requests(pci_requests, None, cells)
    return topology, tuple(cell.id for cell in cells)


def convert_nodes(topology):
    return tuple(
        NumaNode(
            cell.id,
            cell.memory,
            cell.memory_usage,
            len(cell.cpuset),
            cell.cpu_usage,
            len(cell.pcpuset),
            tuple(len(cpus) for cpus in cell.free_siblings if cpus),
            max(map(len, cell.siblings)),
            tuple(
                PagePool(p.size_kb, p.total, p.used, p.reserved)
                for p in cell.mempages
            ),
            cell.socket,
            cell.cpuset == cell.pcpuset,
        )
        for cell in topology.cells
    )


def convert_pools(pci_stats):
    return tuple(
        PciPool(
            frozenset(
                name
                for name, products in ALIAS_PRODUCTS.items()
                if pool['product_id'] in products
            ),
            pool['count'],
            node_id=pool['numa_node'],
        )
        for pool in pci_stats.pools
    )


def list_free_devices(pools):
    return [(p.names, p.node_id, p.free) for p in pools if p.free]


def compare_claims(seed, case_counts):
    """Yield a description of the first difference on one host, if any."""
    rng = random.Random(seed)
    topology, pci_stats = draw_host(rng)
    aliases = {name: rng.choice(list(PciPolicy)) for name in ALIAS_PRODUCTS}
    state = Hardware(
        convert_nodes(topology),
        convert_pools(pci_stats),
        rng.choice([1.0, 1.5, 4.0]),
        rng.choice([0.5, 1.0, 1.5]),
        packs_nodes=rng.random() < 0.5,
    )
    limits = objects.NUMATopologyLimits(
        cpu_allocation_ratio=state.cpu_allocation_ratio,
        ram_allocation_ratio=state.ram_allocation_ratio,
    )
    conf.CONF.set_override(
        'packing_host_numa_cells_allocation_strategy',
        state.packs_nodes,
        'compute',
    )
    for member in (draw_member(rng) for _ in range(GUESTS_PER_HOST)):
        try:
            request = build_nova_request(member, aliases)
        except exception.NovaException:
            # Nova's API rejects the flavor, so no claim is made.
            continue
        try:
            guest = build_guest(member, aliases)
        except InvalidInput as error:
            yield f'seed {seed}: Nova accepts {member}: {error}'
            return
        if guest is None:
            if any(request):
                yield f'seed {seed}: no guest for {member}'
            continue
        expected = actual = None
        if claim := claim_with_nova(topology, pci_stats, limits, *request):
            topology, node_ids = claim
            devices = list_free_devices(convert_pools(pci_stats))
            expected = node_ids, convert_nodes(topology), devices
        if fit := fit_guest(state, guest):
            devices = list_free_devices(fit.hardware.pci_pools)
            actual = fit.node_ids, fit.hardware.nodes, devices
        if actual != expected:
            yield f'seed {seed}: {guest} on {state}: {actual} != {expected}'
            return
        state = fit.hardware if fit else state
        verdict = 'fits' if fit else 'fails'
        case_counts.update(
            f'{feature} {verdict}' for feature in iter_features(guest)
        )


def iter_features(guest):
    yield from ('any', guest.cpu_policy, guest.thread_policy)
    yield f'{len(guest.nodes)} nodes'
    yield from {f'PCI {request.policy}' for request in guest.pci_requests}
    if guest.page_size:
        yield f'pages {guest.page_size}'
    if guest.isolates_emulator:
        yield 'emulator'


def main():
    objects.register_all()
    conf.CONF([], default_config_files=[])
    case_counts = Counter()
    differences = itertools.chain.from_iterable(
        compare_claims(seed, case_counts) for seed in range(int(sys.argv[1]))
    )
    report = {'differences': list(differences), 'case_counts': case_counts}
    json.dump(report, sys.stdout)


if __name__ == '__main__':
    main()
