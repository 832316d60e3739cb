"""What Nova's stock rules allow with a Nova server group, a plan allows too.

The hosts that a rule excludes are the emptiest, so both Nova's weighers and a
plan would select them first.
"""

import json

import pytest

from heat_sched_plugins.model.aggregates import TENANT_KEY
from heat_sched_plugins.model.scheduler_rules import DISABLED_TRAIT
from heat_sched_plugins.sandbox import config
from heat_sched_plugins.sandbox.state import LOOPBACK
from tests.fixtures import hot
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.clouds

ISOLATED_HOST = 'secret-host-13'
ISOLATED_IMAGE_ID = '00000000-0000-4000-8000-000000000013'
FILTERS = (
    'AllHostsFilter',
    'ComputeFilter',
    'ComputeCapabilitiesFilter',
    'ImagePropertiesFilter',
    'AggregateImagePropertiesIsolation',
    'AggregateMultiTenancyIsolation',
    'AggregateNumInstancesFilter',
    'AggregateTypeAffinityFilter',
    'IsolatedHostsFilter',
    'NumInstancesFilter',
    'ServerGroupAntiAffinityFilter',
    'ServerGroupAffinityFilter',
    'PlacementTicketFilter',
)
HINT_AND_LOAD_FILTERS = (
    *config.NOVA_FILTERS,
    'AggregateIoOpsFilter',
    'IoOpsFilter',
    'JsonFilter',
    'MetricsFilter',
    'SimpleCIDRAffinityFilter',
    'PlacementTicketFilter',
)

with_optional_rules = pytest.mark.service_conf(
    nova=config.render_sections(
        {
            'DEFAULT': {'default_schedule_zone': 'az1'},
            'filter_scheduler': {
                'enabled_filters': ','.join(FILTERS),
                'isolated_hosts': ISOLATED_HOST,
                'isolated_images': ISOLATED_IMAGE_ID,
                'max_instances_per_host': 3,
            },
            'scheduler': {
                'enable_isolated_aggregate_filtering': True,
                'image_metadata_prefilter': True,
                'limit_tenants_to_placement_aggregate': True,
                'query_placement_for_image_type_support': True,
            },
        }
    )
)

with_hint_and_load_filters = pytest.mark.service_conf(
    nova=config.render_sections(
        {
            'filter_scheduler': {
                'enabled_filters': ','.join(HINT_AND_LOAD_FILTERS),
                'max_io_ops_per_host': 100,
            }
        }
    )
)

#: The spec of a host that the weighers and a plan both select last.
LOADED = {'vcpus': 8, 'ram': 8192, 'used': {'VCPU': 4, 'MEMORY_MB': 4096}}


def build_server_group_template(count, policy='anti-affinity', **properties):
    hints = {'group': hot.get_resource('g')}
    return hot.build_template(
        g=hot.build_resource('OS::Nova::ServerGroup', policies=[policy]),
        **hot.build_servers(count, None, scheduler_hints=hints, **properties),
    )


def create_planned_stack(cloud, template):
    """Return the hosts of a stack that completes with no failed boot."""
    initial_boot_count = cloud.count_boots()
    stack = cloud.create_stack(template, environment=hot.SERVER_GROUP_ALIAS)
    hosts = sorted(stack.get_hosts().values())
    assert stack.get_attributes('g')['placements']
    assert cloud.count_boots() - initial_boot_count == len(hosts)
    stack.delete()
    return hosts


def create_stock_stack(cloud, template):
    """Return the hosts that Nova selects for a Nova server group."""
    stack = cloud.create_stack(template)
    hosts = sorted(stack.get_hosts().values())
    stack.delete()
    return hosts


def assert_same_hosts(cloud, template, expected_hosts):
    assert create_planned_stack(cloud, template) == expected_hosts
    assert create_stock_stack(cloud, template) == expected_hosts


def configure_hosts(cloud, specs):
    """Also delete empty aggregates, which would confine their projects."""
    hosts = cloud.configure_hosts(specs)
    for aggregate in cloud.admin.nova('GET', '/os-aggregates')['aggregates']:
        if not aggregate['hosts'] and TENANT_KEY in aggregate['metadata']:
            cloud.admin.nova('DELETE', f'/os-aggregates/{aggregate["id"]}')
    return hosts


def create_image(cloud, name, **properties):
    formats = {'disk_format': 'raw', 'container_format': 'bare'}
    body = {'name': name, 'visibility': 'public', **formats, **properties}
    image = cloud.admin.glance('POST', '/v2/images', body)
    cloud.admin.glance('PUT', image['file'], bytes(1024))
    path = f'/v2/images/{image["id"]}'
    cloud.add_cleanup(lambda: cloud.admin.glance('DELETE', path))
    return name


def update_traits(cloud, host, added=(), removed=()):
    """Change traits that ``configure_hosts`` leaves to Nova, for one test."""
    admin = cloud.admin
    (provider,) = admin.placement('GET', f'/resource_providers?name={host}')[
        'resource_providers'
    ]
    path = f'/resource_providers/{provider["uuid"]}/traits'

    def put_traits(traits):
        body = admin.placement('GET', path) | {'traits': sorted(traits)}
        admin.placement('PUT', path, body)

    initial_traits = set(admin.placement('GET', path)['traits'])
    put_traits(initial_traits.union(added).difference(removed))
    cloud.add_cleanup(lambda: put_traits(initial_traits))


def get_project_id(cloud, user='demo'):
    return cloud.get_api_client(user).session.get_project_id()


@with_optional_rules
def test_each_rule_excludes_its_host(cloud):
    tenant = {TENANT_KEY: get_project_id(cloud)}
    image = create_image(
        cloud,
        'restricted',
        os_distro='debian',
        os_secure_boot='required',
        hw_disk_bus='scsi',
        hw_ephemeral_encryption='true',
    )
    required_traits = [
        'COMPUTE_IMAGE_TYPE_RAW',
        'COMPUTE_SECURITY_UEFI_SECURE_BOOT',
        'COMPUTE_STORAGE_BUS_SCSI',
        'COMPUTE_EPHEMERAL_ENCRYPTION',
    ]
    hosts = configure_hosts(
        cloud,
        [
            LOADED | {'metadata': tenant | {'os_distro': 'debian'}},
            LOADED | {'metadata': tenant | {'instance_type': 'c1'}},
            {},
            {'metadata': tenant | {'trait:CUSTOM_LICENSED': 'required'}},
            {'metadata': tenant | {'os_distro': 'windows'}},
            {'metadata': tenant | {'instance_type': 'c2'}},
            {'metadata': tenant | {'max_instances_per_host': '0'}},
            # Four lack a trait, one has DISABLED_TRAIT, and one is isolated.
            *[{'metadata': tenant}] * 6,
        ],
    )
    missing_traits = dict(zip(hosts[7:11], required_traits, strict=True))
    for host in hosts:
        update_traits(cloud, host, required_traits, [missing_traits.get(host)])
    update_traits(cloud, hosts[11], [DISABLED_TRAIT])
    template = build_server_group_template(2, image=image)

    rejected_stack = cloud.create_stack(
        build_server_group_template(3, image=image),
        environment=hot.SERVER_GROUP_ALIAS,
        expect=FAILED,
    )
    assert cloud.count_boots() == 0
    cloud.assert_no_secret(rejected_stack.reason)
    assert create_planned_stack(cloud, template) == hosts[:2]
    # A claim removes the traits that the virt driver does not support.
    for host in hosts[:2]:
        update_traits(cloud, host, required_traits)
    assert create_stock_stack(cloud, template) == hosts[:2]


@with_optional_rules
def test_default_zone_and_other_project_exclude_hosts(cloud):
    other_tenant = {TENANT_KEY: get_project_id(cloud, hot.OTHER_USER)}
    hosts = configure_hosts(
        cloud, [LOADED, {'metadata': other_tenant}, {'zone': 'az2'}]
    )

    assert_same_hosts(cloud, build_server_group_template(1), hosts[:1])

    stack = cloud.create_stack(hot.build_group_template(2, level='zone'))
    assert sorted(stack.get_hosts().values()) == [hosts[0], hosts[2]]


@with_optional_rules
def test_isolated_image_uses_isolated_host(cloud):
    configure_hosts(cloud, [{}] * 12 + [LOADED])
    image = create_image(cloud, 'isolated', id=ISOLATED_IMAGE_ID)

    template = build_server_group_template(1, image=image)

    assert_same_hosts(cloud, template, [ISOLATED_HOST])


@with_optional_rules
def test_instance_limit_counts_existing_servers(cloud):
    limited = {'metadata': {'max_instances_per_host': '1'}}
    configure_hosts(cloud, [{}])
    existing_hosts = [cloud.boot_server().host for _ in range(2)]
    hosts = configure_hosts(cloud, [{}, limited])
    assert existing_hosts == [hosts[0]] * 2

    template = build_server_group_template(2, 'soft-affinity')

    assert create_planned_stack(cloud, template) == hosts
    assert len(create_stock_stack(cloud, template)) == 2


@with_optional_rules
def test_pinned_flavor_and_spec_of_disabled_filter_need_only_vcpu(cloud):
    hosts = configure_hosts(cloud, [{}, {}])
    specs = {
        'hw:cpu_policy': 'dedicated',
        'aggregate_instance_extra_specs:pinned': 'true',
    }
    flavor = cloud.create_flavor('pinned', vcpus=2, extra_specs=specs)

    template = build_server_group_template(2, flavor=flavor)

    assert_same_hosts(cloud, template, hosts)


@with_hint_and_load_filters
def test_hints_and_build_limit_exclude_hosts(cloud):
    no_builds = {'metadata': {'max_io_ops_per_host': '0'}}
    hosts = cloud.configure_hosts([LOADED, no_builds, {}])
    template = build_server_group_template(1)
    template['resources']['s0']['properties']['scheduler_hints'] |= {
        'query': json.dumps(['not', ['=', '$hypervisor_hostname', hosts[2]]]),
        'build_near_host_ip': LOOPBACK,
    }

    assert_same_hosts(cloud, template, hosts[:1])


def test_default_rules_ignore_metadata_of_optional_rules(cloud):
    ignored_metadata = {
        'trait:CUSTOM_LICENSED': 'required',
        'instance_type': 'other',
        'max_instances_per_host': '0',
    }
    ssd = {'disk': 'ssd'}
    # Only the eleventh host has a hypervisor_version of at least 9.
    hosts = cloud.configure_hosts(
        [{'metadata': ssd}] * 10
        + [LOADED | {'metadata': ssd | ignored_metadata}]
    )
    image = create_image(
        cloud, 'new', architecture='amd64', img_hv_requested_version='>=9'
    )
    specs = {'aggregate_instance_extra_specs:disk': 'ssd'}
    flavor = cloud.create_flavor('ssd', extra_specs=specs)

    template = build_server_group_template(1, flavor=flavor, image=image)

    assert_same_hosts(cloud, template, hosts[10:])


def test_volume_attaches_across_zones_if_nova_allows_it(cloud):
    hosts = cloud.configure_hosts([{'vcpus': 1}, {'zone': 'az2'}])
    template = build_server_group_template(1, flavor='c2')
    template['resources'] |= {
        'v': hot.build_volume(availability_zone='az1'),
        'attachment': hot.build_attachment('s0', 'v'),
    }

    stack = cloud.create_stack(template, environment=hot.SERVER_GROUP_ALIAS)

    locations = stack.get_locations()
    assert (locations['s0'].host, locations['v'].zone) == (hosts[1], 'az1')


def test_host_with_disabled_trait_is_excluded_and_named_by_doctor(cloud):
    domains = {'rack': 'r1', 'power': 'p1'}
    hosts = cloud.configure_hosts([LOADED | domains, domains])
    update_traits(cloud, hosts[1], [DISABLED_TRAIT])

    template = build_server_group_template(1)
    assert create_planned_stack(cloud, template) == hosts[:1]

    result = cloud.run_cli(
        *('heat-sched', 'doctor', '-f', 'json'),
        *('--config-file', cloud.sandbox.get_config_file('heat')),
    )
    rows = {row['check']: row for row in json.loads(result.stdout)}
    assert rows['compute hosts']['status'] == 'warning'
    assert hosts[1] in rows['compute hosts']['detail']
    assert hosts[0] not in rows['compute hosts']['detail']
    assert rows['nova rules']['status'] == 'ok'
