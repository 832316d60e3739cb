"""The names of a PCI pool are the requests that Nova lets use it.

Run as a script, this module prints both verdicts for each pool as JSON.
"""

import itertools
import json
import sys

from tests.unit.filters.scripts import run_script

ALIASES = [
    {'name': 'model', 'vendor_id': '8086', 'product_id': '154d'},
    {'name': 'vendor', 'vendor_id': '8086'},
    {'name': 'pf', 'vendor_id': '8086', 'device_type': 'type-PF'},
    {'name': 'vf', 'product_id': '154D', 'device_type': 'type-VF'},
    {'name': 'vf', 'product_id': '10ed', 'device_type': 'type-VF'},
]
#: The specs that Nova builds for direct and direct-physical ports.
PORT_SPECS = {
    'physnet:p1': {'physical_network': 'p1', 'remote_managed': 'False'},
    'physnet-pf:p1': {
        'physical_network': 'p1',
        'remote_managed': 'False',
        'dev_type': 'type-PF',
    },
}


def iter_pools():
    for product_id, device_type, physnet, is_remote in itertools.product(
        ('154d', '10ed', 'ffff'),
        ('type-PCI', 'type-VF', 'type-PF', 'vdpa'),
        ('p1', None),
        ('false', 'true'),
    ):
        pool = {'vendor_id': '8086', 'product_id': product_id, 'count': 1}
        pool |= {'dev_type': device_type, 'numa_node': 0}
        if physnet:
            pool['physical_network'] = physnet
        if device_type != 'type-PCI':
            pool['remote_managed'] = is_remote
        yield pool


def test_pool_names_match_novas_support_requests():
    results = run_script('test_pci_pools')
    assert any(expected for _pool, expected, _actual in results)
    for pool, expected, actual in results:
        assert actual == expected, pool


def main():
    from nova import monkey_patch

    monkey_patch.patch(backend='threading')

    import nova.conf
    from nova import objects

    objects.register_all()

    from nova.objects import pci_device_pool
    from nova.pci import stats

    from heat_sched_plugins.db import layout_conversion
    from heat_sched_plugins.filters import nova_layouts

    nova.conf.CONF.set_override('alias', list(map(json.dumps, ALIASES)), 'pci')
    options = nova_layouts.get_fit_options()
    specs = {name: alias[1] for name, alias in options['aliases'].items()}
    specs |= {name: [spec] for name, spec in PORT_SPECS.items()}
    results = []
    for pool in iter_pools():
        pools = pci_device_pool.from_pci_stats([pool])
        nova_stats = stats.PciDeviceStats(None, stats=pools)
        expected = [
            name
            for name, spec in specs.items()
            if nova_stats.support_requests(
                [objects.InstancePCIRequest(count=1, spec=spec)], None
            )
        ]
        layout = nova_layouts.parse_layout(
            None, json.dumps(pools.obj_to_primitive()), 1, 1
        )
        (actual,) = layout_conversion.build_hardware(layout, options).pci_pools
        results.append([pool, sorted(expected), sorted(actual.names)])
    json.dump(results, sys.stdout)


if __name__ == '__main__':
    main()
