"""Placeholder allocations on nested providers."""

import pytest

from heat_sched_plugins.model.cloud import Inventory, Provider
from tests.fixtures import hot

pytestmark = pytest.mark.clouds

#: Placement lists the first one first, so Nova prefers it for any GPU.
GPUS = [
    Provider('gpu0', {'VGPU': Inventory(2)}, frozenset(['CUSTOM_A100'])),
    Provider('gpu1', {'VGPU': Inventory(2)}),
]


def get_gpu_traits(cloud, consumer_uuid):
    """Return the traits of the one GPU on which a consumer is allocated."""
    placement = cloud.admin.placement
    consumer = placement('GET', f'/allocations/{consumer_uuid}')
    (uuid,) = [
        uuid
        for uuid, allocation in consumer['allocations'].items()
        if 'VGPU' in allocation['resources']
    ]
    return placement('GET', f'/resource_providers/{uuid}/traits')['traits']


def test_placeholders_keep_devices_for_their_members(cloud, database):
    cloud.configure_hosts([{'children': GPUS}])
    specs = {'resources1:VGPU': '1', 'trait1:CUSTOM_A100': 'required'}
    a100 = cloud.create_flavor('a100', extra_specs=specs)
    servers = {
        **hot.build_servers(2, prefix='any', flavor='gpu'),
        **hot.build_servers(2, prefix='fast', flavor=a100),
    }
    for server in servers.values():
        server['depends_on'] = 'gate'
    gate = hot.build_resource('OS::Heat::TestResource')
    stack = cloud.create_stack(
        hot.build_template(
            g=hot.build_group(), gate=gate | {'depends_on': 'g'}, **servers
        ),
        environment=hot.build_hook_environment('gate'),
        wait=False,
    )
    hot.wait_for_hooks(stack, 'gate')
    consumers = {
        assignment.path: assignment.placeholder_consumer_uuid
        for assignment in database.list_assignments()
    }
    expected = {
        name: ['CUSTOM_A100'] if name.startswith('fast') else []
        for name in servers
    }

    def get_traits(consumer_uuids):
        return {
            path: get_gpu_traits(cloud, consumer_uuid)
            for path, consumer_uuid in consumer_uuids.items()
        }

    assert get_traits(consumers) == expected
    for consumer_uuid in consumers.values():
        cloud.admin.placement('DELETE', f'/allocations/{consumer_uuid}')
    config_file = cloud.sandbox.get_config_file('heat')
    cloud.run_cli('heat-sched', 'reconcile', '--config-file', config_file)
    assert get_traits(consumers) == expected
    assert cloud.boot_server('gpu', user=hot.OTHER_USER).status == 'ERROR'

    hot.clear_hooks(stack, 'gate')
    stack.wait_for_action('CREATE_COMPLETE')
    assert get_traits(stack.get_ids()) == expected
    assert cloud.count_boots() == 1 + len(servers)
    assert not database.get_placeholder_usage()
