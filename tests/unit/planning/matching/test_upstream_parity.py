"""Compare host filtering with that of the installed Nova and Cinder."""

import dataclasses
import importlib.util
import json
import pathlib
import random
import subprocess
import sys
from typing import NamedTuple

import pytest

from heat_sched_plugins.model import aggregates, image_properties
from heat_sched_plugins.model.cloud import Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.model.scheduler_rules import (
    DISABLED_TRAIT,
    SchedulerRules,
)
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.matching import nova_prefilters
from heat_sched_plugins.planning.matching.resource_requests import (
    build_resource_request,
)
from tests.fixtures.model_builders import (
    build_request,
    build_volume,
    build_volume_backend,
)

ORACLE_SCRIPT = pathlib.Path(__file__).with_name('upstream_oracle.py')

#: Extra specs and image properties that Nova converts to a Placement query.
QUERIES = [
    ({}, {}),
    ({'resources:VCPU': '1', 'resources:DISK_GB': '0'}, {}),
    ({'resources:PCPU': '4'}, {}),
    ({'resources:VCPU': '0', 'resources:CUSTOM_BAREMETAL': '1'}, {}),
    ({'resources1:VGPU': '1', 'resources_b:VGPU': '2'}, {}),
    ({'resources1:MEMORY_MB': '64', 'trait1:CUSTOM_A': 'required'}, {}),
    ({'resources:VGPU': '-1', 'resources:vgpu': '1', 'resources:X': '1'}, {}),
    ({'resources:VGPU': 'two', 'resources:PGPU': ' 2 '}, {}),
    ({'trait:CUSTOM_A': 'forbidden', 'trait:CUSTOM_B': 'preferred'}, {}),
    ({}, {'trait:CUSTOM_A': 'required', 'trait:CUSTOM_B': 'forbidden'}),
    ({'hw:cpu_policy': 'dedicated'}, {}),
    ({'hw:cpu_policy': 'shared'}, {}),
    ({}, {'hw_cpu_policy': 'dedicated', 'hw_cpu_thread_policy': 'isolate'}),
    (
        {
            'hw:cpu_policy': 'dedicated',
            'hw:emulator_threads_policy': 'isolate',
            'hw:cpu_thread_policy': 'require',
        },
        {},
    ),
    ({'hw:cpu_policy': 'mixed', 'hw:cpu_dedicated_mask': '0-2, ^1'}, {}),
    ({'hw:cpu_policy': 'mixed', 'hw:cpu_dedicated_mask': '^0'}, {}),
    (
        {'hw:cpu_policy': 'mixed', 'hw:cpu_realtime': 'yes'},
        {'hw_cpu_realtime_mask': '^0-2'},
    ),
    ({'hw:pmem': 'small, small,4GB'}, {}),
    ({'hw:tpm_version': '2.0', 'hw:tpm_model': 'tpm-crb'}, {}),
    ({}, {'hw_tpm_version': '1.2', 'os_secure_boot': 'required'}),
    ({'hw:maxphysaddr_mode': 'emulate', 'accel:device_profile': 'p'}, {}),
    ({'hw:pci_numa_affinity_policy': 'socket'}, {}),
    ({'hw:virtio_packed_ring': 'True'}, {}),
    ({}, {'hw_firmware_type': 'uefi', 'hw_firmware_stateless': 'true'}),
    (
        {'hw:mem_encryption': 'true'},
        {'hw_firmware_type': 'uefi', 'hw_machine_type': 'q35'},
    ),
    ({'hw:ephemeral_encryption': 'true'}, {}),
    ({'hw:ephemeral_encryption_format': 'luks'}, {}),
    (
        {'hw:ephemeral_encryption_format': 'luks'},
        {'hw_ephemeral_encryption': 'yes'},
    ),
    ({'hw:sound_model': 'virtio'}, {'disk_format': 'qcow2'}),
    ({}, {'hw_sound_model': 'ac97', 'disk_format': 'qed'}),
    ({'hw:tpm_version': '2.0', 'hw:tpm_secret_security': 'host'}, {}),
    ({}, {'hw_disk_bus': 'scsi', 'hw_vif_model': 'VirtualE1000'}),
    ({}, {'architecture': 'amd64', 'hw_emulation_architecture': 'aarch64'}),
    ({}, {'hw_video_model': 'qxl', 'hw_cdrom_bus': 'ide'}),
    ({}, {'hw_disk_bus': 'scsi', 'hw_viommu_model': 'intel'}),
    ({}, {'os_type': 'Windows', 'hw_pmu': 'no', 'hw_boot_menu': 'on'}),
    ({}, {'vm_mode': 'HV', 'hypervisor_type': 'QEMU', 'hw_cpu_cores': '02'}),
    ({}, {'hw_custom': 'x', 'os_version': '9', 'hw_video_ram': '0'}),
]

#: The filters of the cases that test the syntax of extra specs.
SPEC_FILTERS = (
    'AggregateInstanceExtraSpecsFilter',
    'AggregateMultiTenancyIsolation',
    'ComputeCapabilitiesFilter',
    'ImagePropertiesFilter',
)
FILTERS = (
    *SPEC_FILTERS,
    'AggregateImagePropertiesIsolation',
    'AggregateNumInstancesFilter',
    'AggregateTypeAffinityFilter',
    'IsolatedHostsFilter',
    'JsonFilter',
    'NumInstancesFilter',
    'SimpleCIDRAffinityFilter',
)
ISOLATED_IMAGE_ID = '00000000-0000-4000-8000-000000000001'

RULE_CASE_COUNT = 200
#: A random case selects one value of each option.
OPTION_VALUES = {
    'limit_tenants_to_placement_aggregate': [False, True],
    'placement_aggregate_required_for_tenants': [False, False, True],
    'enable_isolated_aggregate_filtering': [False, True],
    'query_placement_for_image_type_support': [False, True],
    'image_metadata_prefilter': [False, True],
    'max_instances_per_host': [3, 50],
    'isolated_hosts': [(), tuple(f'h{index}' for index in range(15))],
    'isolated_images': [(), (ISOLATED_IMAGE_ID,)],
    'restrict_isolated_hosts_to_isolated_images': [False, True],
    'aggregate_image_properties_isolation_namespace': [None, None, 'os'],
    'aggregate_image_properties_isolation_separator': ['.', '_'],
    'image_properties_default_architecture': [None, None, 'aarch64'],
}
RULE_SPECS = [
    ('trait:CUSTOM_A', 'required'),
    ('trait:CUSTOM_B', 'required'),
    ('aggregate_instance_extra_specs:disk', 'ssd'),
    ('capabilities:tier', 'ssd'),
    ('group_policy', 'none'),
    ('hw:maxphysaddr_bits', '46'),
    ('hw:ephemeral_encryption', 'true'),
]
RULE_PROPERTIES = [
    ('id', ISOLATED_IMAGE_ID),
    ('disk_format', 'qcow2'),
    ('trait:CUSTOM_A', 'required'),
    ('os_distro', 'ubuntu'),
    ('os_type', 'Windows'),
    ('os_version', '9'),
    ('os_secure_boot', 'required'),
    ('hw_pmu', 'yes'),
    ('hw_disk_bus', 'scsi'),
    ('architecture', 'amd64'),
    ('hypervisor_type', 'KVM'),
    ('vm_mode', 'hv'),
    ('img_hv_requested_version', '>=9.0'),
]
RULE_HINTS = [
    {},
    {'build_near_host_ip': '192.0.2.1'},
    {'build_near_host_ip': '192.0.2.9', 'cidr': '/25'},
    *(
        {'query': json.dumps(query)}
        for query in (
            ['>=', '$hypervisor_version', 9000000],
            ['not', ['<', '$num_instances', 2, 3]],
            ['in', '$hypervisor_type', 'ssd', '16', ''],
            ['or', ['=', '$num_instances', 0], ['and', ['>', 1], []]],
            ['and', ['not', ['=', 1, 1]], ['<=', '$num_instances', 3]],
        )
    ),
]
HOST_TRAITS = [
    'COMPUTE_EPHEMERAL_ENCRYPTION',
    'COMPUTE_IMAGE_TYPE_QCOW2',
    'COMPUTE_IMAGE_TYPE_RAW',
    'COMPUTE_SECURITY_UEFI_SECURE_BOOT',
    'COMPUTE_STORAGE_BUS_SCSI',
    'CUSTOM_A',
    'CUSTOM_B',
    'HW_ARCH_X86_64',
]

HOST_VALUES = ['4', '16', '16.0', 'ssd', 'ssd-fast', 'True', 'true']
SPEC_VALUES = [
    *HOST_VALUES,
    *(
        f'{operator} 16'
        for operator in ('=', '==', '!=', '>=', '<=', '>', '<')
    ),
    *(
        f'{operator} ssd'
        for operator in ('s==', 's!=', 's<', 's<=', 's>', 's>=')
    ),
    '>=16',
    '>=',
    '',
    '<in> ssd',
    '<all-in> ssd fast',
    '<or> 4 <or> ssd',
    '<or> 4 ssd 16',
    '<is> True',
]
SPEC_KEYS = [
    'disk',
    'tier',
    'aggregate_instance_extra_specs:disk',
    'aggregate_instance_extra_specs:tier',
    'aggregate_instance_extra_specs:missing',
    'capabilities:hypervisor_type',
    'capabilities:tier',
    'capabilities:missing',
    'capabilities:cpu_info:features',
    'capabilities:cpu_info:topology:cores',
    'capabilities:cpu_info:missing',
    'quota:cpu_shares',
]


def run_oracle(service, **cases):
    if not importlib.util.find_spec(service):
        pytest.skip(f'{service} is not installed')
    process = subprocess.run(
        [sys.executable, '-P', ORACLE_SCRIPT, service],
        input=json.dumps(cases),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def build_nova_case(
    specs,
    image,
    boots_from_volume=False,
    project='alpha',
    flavor_name='f',
    hints=None,
    **rule_values,
):
    rules = SchedulerRules(**{'enabled_filters': SPEC_FILTERS} | rule_values)
    return {
        'rules': dataclasses.asdict(rules),
        'filters': rules.enabled_filters,
        'options': [
            (group, name, getattr(rules, name))
            for group, name in rules.list_options()
            if name in OPTION_VALUES
        ],
        'hints': hints or {},
        'flavor_name': flavor_name,
        'flavor': {
            'vcpus': 4,
            'memory_mb': 512,
            'root_gb': 20,
            'ephemeral_gb': 5,
            'swap': 1025,
            'extra_specs': specs,
        },
        'image': {'disk_format': 'raw'} | image,
        'boots_from_volume': boots_from_volume,
        'project': project,
    }


def build_member(case):
    return Member(
        'server',
        flavor=Flavor(case['flavor_name'], *case['flavor'].values()),
        image_properties=case['image'],
        host_hints=case['hints'],
        boots_from_volume=case['boots_from_volume'],
    )


def get_valid_hosts(member, hosts, project=None, rules=None):
    """Return the hosts that match the member and have capacity for it."""
    request = build_request([member], project=project)
    problem = matching.build_problem(request, Cloud(hosts, rules=rules))
    shape = problem.shapes[member.path]
    return sorted(
        host.name
        for host in problem.cloud.hosts
        if host.name in shape.hosts
        and all(host.inventory[c].free >= n for c, n in shape.demand.items())
    )


def generate_host_record(rng, name):
    host_aggregates = [
        {key: ','.join(rng.sample(values, rng.randint(1, max_count)))}
        for key, values, max_count, probability in (
            ('disk', ['ssd', 'ssd-fast', 'True', 'true'], 2, 0.8),
            ('tier', ['4', '16', '16.0'], 2, 0.8),
            ('filter_tenant_id', ['alpha', 'beta'], 2, 0.2),
            ('filter_tenant_id2', ['alpha', 'beta'], 1, 0.15),
            ('filter_tenant_id3', ['gamma, delta'], 1, 0.1),
            ('trait:CUSTOM_A', ['required', 'forbidden'], 1, 0.2),
            ('trait:CUSTOM_B', ['required'], 1, 0.1),
            ('instance_type', ['f', 'g', 'h'], 2, 0.3),
            ('max_instances_per_host', ['1', '5'], 1, 0.3),
            ('max_instances_per_host', ['2', 'many'], 1, 0.2),
            ('os_distro', ['ubuntu', 'debian'], 2, 0.3),
            ('os_type', ['windows', 'Windows', 'linux'], 1, 0.3),
            ('os_version', ['8'], 1, 0.3),
            ('hw_pmu', ['True', 'yes'], 1, 0.3),
        )
        if rng.random() < probability
    ]
    architecture = rng.choice(['x86_64', 'aarch64'])
    cpu_info = {
        'features': rng.sample(HOST_VALUES, 2),
        'topology': {'cores': rng.choice([4, 16])},
        **rng.choice([{}, *({'maxphysaddr': {'bits': n}} for n in (42, 48))]),
    }
    capabilities = {
        'cpu_info': rng.choice([cpu_info, json.dumps(cpu_info)]),
        'supported_instances': [
            [architecture, rng.choice(['kvm', 'qemu']), 'hvm'],
            *rng.choice([[], [['i686', 'kvm', 'exe']]]),
        ],
        'hypervisor_type': rng.choice(HOST_VALUES),
        'hypervisor_version': rng.choice([8002000, 9001000]),
        'host_ip': rng.choice(['192.0.2.5', '192.0.2.200', '198.51.100.5']),
        'num_instances': rng.randrange(5),
        **rng.choice([{}, {'tier': rng.choice(HOST_VALUES)}]),
    }
    traits = [trait for trait in HOST_TRAITS if rng.random() < 0.8]
    if rng.random() < 0.1:
        traits.append(DISABLED_TRAIT)
    return {
        'name': name,
        'aggregates': host_aggregates,
        'capabilities': capabilities,
        'traits': traits,
    }


def build_host(record):
    return Host(
        record['name'],
        dict.fromkeys(['VCPU', 'MEMORY_MB', 'DISK_GB'], Inventory(1000)),
        traits=frozenset(record['traits']),
        metadata=aggregates.merge_metadata(record['aggregates']),
        capabilities=record['capabilities'],
        server_count=record['capabilities']['num_instances'],
    )


def generate_rule_case(rng):
    return build_nova_case(
        dict(rng.sample(RULE_SPECS, rng.randint(0, 1))),
        dict(rng.sample(RULE_PROPERTIES, rng.randint(0, 4))),
        boots_from_volume=rng.random() < 0.2,
        project=rng.choice(['alpha', 'beta', 'gamma', 'other']),
        flavor_name=rng.choice(['f', 'g']),
        hints=rng.choice(RULE_HINTS),
        enabled_filters=tuple(rng.sample(FILTERS, rng.randint(0, 7))),
        **{name: rng.choice(values) for name, values in OPTION_VALUES.items()},
    )


class NovaResults(NamedTuple):
    hosts: tuple
    #: Pairs of a case and Nova's result for it.
    query_results: list
    filter_results: list
    rule_results: list


@pytest.fixture(scope='module')
def nova_results():
    """Evaluate all cases in one subprocess, since Nova is slow to import."""
    rng = random.Random(1)
    records = [generate_host_record(rng, f'h{index}') for index in range(40)]
    images = [{}, {'hw_architecture': 'aarch64'}, {'architecture': 'amd64'}]
    query_cases = [
        build_nova_case(
            *query,
            boots_from_volume,
            query_placement_for_image_type_support=True,
            image_metadata_prefilter=True,
        )
        for query in QUERIES
        for boots_from_volume in (False, True)
    ]
    filter_cases = [
        build_nova_case(
            {key: spec},
            rng.choice(images),
            project=rng.choice(['alpha', 'beta', 'gamma']),
        )
        for key in SPEC_KEYS
        for spec in SPEC_VALUES
    ]
    rule_cases = [generate_rule_case(rng) for _ in range(RULE_CASE_COUNT)]
    case_lists = (query_cases, filter_cases, rule_cases)
    results = iter(
        run_oracle(
            'nova',
            hosts=records,
            filters=FILTERS,
            servers=[case for cases in case_lists for case in cases],
        )
    )
    return NovaResults(
        tuple(map(build_host, records)),
        *([(case, next(results)) for case in cases] for cases in case_lists),
    )


def test_resource_request_matches_nova(nova_results):
    for case, expected in nova_results.query_results:
        member = build_member(case)

        request = build_resource_request(member)

        groups = request.groups.values()
        forbidden = {trait for g in groups for trait in g.forbidden_traits}
        assert matching.get_demand(member) == expected['resources'], case
        assert sorted(request.required_traits) == expected['required'], case
        assert sorted(forbidden) == expected['forbidden'], case


def test_demand_on_host_without_pcpu_matches_fallback_query(nova_results):
    results = [
        (case, expected)
        for case, expected in nova_results.query_results
        if 'dedicated'
        in (*case['flavor']['extra_specs'].values(), *case['image'].values())
    ]

    assert results
    for case, expected in results:
        demand = matching.get_demand(build_member(case), nova_results.hosts[0])
        assert demand == expected['fallback_resources'], case


def test_root_traits_match_nova_prefilters(nova_results):
    for case, expected in nova_results.query_results:
        rules = SchedulerRules.from_dict(
            case['rules'] | {'prefilters': expected['prefilters']}
        )

        traits = nova_prefilters.iter_root_traits(build_member(case), rules)

        assert sorted(set(traits)) == expected['root_required'], case


def test_normalized_image_properties_match_nova(nova_results):
    for case, expected in nova_results.query_results:
        selected = image_properties.select_properties(case['image'])

        actual = image_properties.normalize_properties(selected)

        assert actual == expected['image'], case


@pytest.mark.parametrize('field', ['filter_results', 'rule_results'])
def test_valid_hosts_match_nova_filters(nova_results, field):
    results = getattr(nova_results, field)

    assert len({tuple(expected['hosts']) for _, expected in results}) > 50
    for case, expected in results:
        actual = get_valid_hosts(
            build_member(case),
            nova_results.hosts,
            case['project'],
            SchedulerRules.from_dict(case['rules']),
        )
        assert actual == expected['hosts'], case


def test_valid_pools_match_cinder_filter():
    string_values = [*HOST_VALUES, ['4', 'ssd'], []]
    typed_values = [True, False, 16, 4.0, [True, False]]
    backends = {
        f'b{index}': {'tier': value, 'qos': {'tier': value}}
        for index, value in enumerate(string_values)
    } | {f't{i}': {'thin': value} for i, value in enumerate(typed_values)}
    keys = ['tier', 'capabilities:tier', 'capabilities:qos:tier', 'vendor:x']
    volume_types = [{key: spec} for key in keys for spec in SPEC_VALUES]
    volume_types += [
        {'thin': spec}
        for spec in ('<is> True', '<is> false', 'True', '16', '>= 5', '== 1')
    ]
    pools = tuple(
        build_volume_backend(name, capabilities=capabilities)
        for name, capabilities in backends.items()
    )

    results = run_oracle(
        'cinder', backends=backends, volume_types=volume_types
    )

    for specs, expected in zip(volume_types, results, strict=True):
        volume = build_volume('v', volume_specs=specs)
        assert get_valid_hosts(volume, pools) == expected, specs
