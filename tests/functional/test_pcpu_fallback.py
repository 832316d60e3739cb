"""Pinned servers overflow from hosts with PCPU to hosts with only VCPU."""

import pytest

from tests.fixtures import hot, numa_hosts

pytestmark = pytest.mark.clusters


def test_one_stack_pins_cpus_of_both_classes(cloud):
    cloud.configure_hosts([{'inventory': {'PCPU': 2}}, {'vcpus': 2}])
    flavor = numa_hosts.create_pinned_flavor(cloud, 2)
    stack = cloud.create_stack(
        hot.build_template(
            g=hot.build_group(), **hot.build_servers(2, flavor=flavor)
        )
    )
    classes = []
    for server_id in stack.get_ids().values():
        response = cloud.admin.placement('GET', f'/allocations/{server_id}')
        (allocation,) = response['allocations'].values()
        classes += allocation['resources'].keys() & {'PCPU', 'VCPU'}
    assert sorted(classes) == ['PCPU', 'VCPU']
    assert cloud.count_boots() == 2
