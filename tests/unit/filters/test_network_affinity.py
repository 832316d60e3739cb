"""A host's layout shows whether Nova ties networks to its NUMA nodes.

Run as a script, this module prints the verdict for each of METADATA as JSON.
"""

import json
import sys

from tests.unit.filters.scripts import run_script

#: The libvirt driver reports the first for a node without any affinity.
METADATA = [
    {'physnets': set(), 'tunneled': False},
    {'physnets': {'physnet1'}, 'tunneled': False},
    {'physnets': set(), 'tunneled': True},
]


def test_only_physnets_and_tunnels_are_network_affinity():
    assert run_script('test_network_affinity') == [False, True, True]


def main():
    from nova import monkey_patch

    monkey_patch.patch(backend='threading')

    from nova import objects

    objects.register_all()

    from heat_sched_plugins.db import layout_conversion
    from heat_sched_plugins.filters import nova_layouts

    results = []
    for metadata in METADATA:
        cell = objects.NUMACell(
            id=0,
            cpuset={0},
            pcpuset=set(),
            memory=1024,
            cpu_usage=0,
            memory_usage=0,
            pinned_cpus=set(),
            siblings=[],
            mempages=[],
            network_metadata=objects.NetworkMetadata(**metadata),
        )
        topology = objects.NUMATopology(cells=[cell]).obj_to_primitive()
        hardware = layout_conversion.build_hardware(
            nova_layouts.parse_layout(json.dumps(topology), None, 1, 1),
            nova_layouts.get_fit_options(),
        )
        results.append(hardware.has_network_affinity)
    json.dump(results, sys.stdout)


if __name__ == '__main__':
    main()
