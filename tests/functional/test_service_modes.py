"""Cinder in an active/active cluster, and Nova with unified limits."""

import pytest
from keystoneauth1 import exceptions

from heat_sched_plugins.sandbox.state import REGION
from tests.fixtures import hot
from tests.fixtures.stack_fixture import FAILED

CLUSTER = 'secret-cluster'

pytestmark = [
    pytest.mark.clouds,
    pytest.mark.service_conf(
        cinder=f'[DEFAULT]\ncluster = {CLUSTER}\n',
        nova=f"""
[quota]
driver = nova.quota.UnifiedLimitsDriver
[oslo_limit]
auth_section = placement
endpoint_service_type = compute
endpoint_region_name = {REGION}
""",
    ),
]


def create_limit(cloud, collection, **fields):
    """Create a limit for Nova in Keystone, and return its path."""
    keystone = cloud.admin.keystone
    (service,) = keystone('GET', '/services?type=compute')['services']
    fields |= {'service_id': service['id'], 'region_id': REGION}
    response = keystone('POST', f'/{collection}', {collection: [fields]})
    path = f'/{collection}/{response[collection][0]["id"]}'
    cloud.add_cleanup(lambda: keystone('DELETE', path))
    return path


def register_limit(cloud, name, value):
    return create_limit(
        cloud, 'registered_limits', resource_name=name, default_limit=value
    )


def test_volumes_are_placed_on_pools_of_clusters(cloud, database):
    stack = cloud.create_stack(
        hot.build_template(
            g=hot.build_group(),
            p=hot.build_policy('g', 'anti-affinity'),
            **{f'v{n}': hot.build_volume('g', 600) for n in range(4)},
        )
    )
    assignments = database.list_assignments()
    assert len({assignment.host for assignment in assignments}) == 4
    for assignment in assignments:
        response = cloud.admin.session.get(
            f'{cloud.sandbox.get_url("cinder")}/volumes/'
            f'{assignment.physical_id}',
            headers={'OpenStack-API-Version': 'volume 3.61'},
        )
        assert response.json()['volume']['cluster_name'] == assignment.host
        assert assignment.host.startswith(f'{CLUSTER}@')
    stack.check()

    fifth = hot.build_template(
        g=hot.build_group(), v=hot.build_volume('g', 600)
    )
    rejected = cloud.create_stack(fifth, expect=FAILED)
    assert not rejected.get_ids()
    cloud.assert_no_secret(rejected.reason, stack.get_attributes('g'))


def test_unified_limits_have_the_verdict_of_nova(cloud):
    def build_servers(count, flavor):
        servers = hot.build_servers(count, flavor=flavor)
        return hot.build_template(g=hot.build_group(), **servers)

    def get_rejection_reason(count, flavor):
        boot_count = cloud.count_boots()
        stack = cloud.create_stack(build_servers(count, flavor), expect=FAILED)
        assert cloud.count_boots() == boot_count
        return stack.reason

    cloud.configure_hosts([{'inventory': {'PCPU': 16}}])
    specs = {'hw:cpu_policy': 'dedicated'}
    pinned = cloud.create_flavor('pinned', vcpus=2, extra_specs=specs)
    # By default, Nova requires a limit only for servers.
    assert 'instances' in get_rejection_reason(1, 'c1')
    register_limit(cloud, 'servers', 4)
    cloud.create_stack(build_servers(1, 'c1'))

    register_limit(cloud, 'class:VCPU', 1)
    register_limit(cloud, 'class:PCPU', 1)
    project_id = cloud.get_api_client().session.get_project_id()
    create_limit(
        cloud,
        'limits',
        project_id=project_id,
        resource_name='class:PCPU',
        resource_limit=2,
    )
    assert '4 more PCPU' in get_rejection_reason(2, pinned)
    # No VCPU is left, and a pinned server needs none.
    cloud.create_stack(build_servers(1, pinned))
    for flavor, unit in ((pinned, 'PCPU'), ('c1', 'cores')):
        assert unit in get_rejection_reason(1, flavor)
        with pytest.raises(exceptions.Forbidden):
            cloud.boot_server(flavor)
