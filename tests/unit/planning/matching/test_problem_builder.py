"""Host filtering and request validation in ``build_problem``."""

import dataclasses

import pytest

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Cloud, Inventory
from heat_sched_plugins.model.request import Group, Member
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.matching import validation
from tests.fixtures.model_builders import (
    build_gpu,
    build_host,
    build_policy,
    build_request,
    build_server,
    build_volume,
    build_volume_backend,
)


def build_shape(member, *hosts, project=None):
    problem = matching.build_problem(
        build_request([member], project=project), Cloud(hosts)
    )
    return problem.shapes[member.path]


def build_vcpu_fields(**limits):
    return {'inventory': {'VCPU': Inventory(16, **limits)}}


UNIT_REASON = (
    'cannot allocate 4 VCPU to one server (min_unit, max_unit or step_size)'
)


@pytest.mark.parametrize(
    ('member_fields', 'valid_fields', 'invalid_fields', 'reason'),
    [
        ({}, {}, {'unavailable_reason': 'down'}, 'are down'),
        ({'zone': 'az1'}, {}, {'zone': 'az2'}, 'are outside zone az1'),
        (
            {'only_hosts': frozenset(['valid'])},
            {},
            {},
            'cannot reach the segments of the routed networks',
        ),
        (
            {'avoid_hosts': frozenset(['invalid'])},
            {},
            {},
            'were already tried or excluded',
        ),
        ({}, {'used': 16}, {'vcpus': 3}, 'have less than 4 VCPU in total'),
        (
            {},
            build_vcpu_fields(max_unit=4),
            build_vcpu_fields(max_unit=3),
            UNIT_REASON,
        ),
        (
            {},
            build_vcpu_fields(min_unit=4),
            build_vcpu_fields(min_unit=5),
            UNIT_REASON,
        ),
        (
            {},
            build_vcpu_fields(step_size=2),
            build_vcpu_fields(step_size=3),
            UNIT_REASON,
        ),
        (
            {'specs': {'hw:cpu_policy': 'dedicated'}},
            {'inventory': {'PCPU': Inventory(4)}},
            {},
            'have no PCPU',
        ),
        (
            {'image_properties': {'trait:CUSTOM_A': 'required'}},
            {'traits': ['CUSTOM_A']},
            # The traits of a provider that supplies nothing do not count.
            {'children': (build_gpu('g', 1, traits=['CUSTOM_A']),)},
            'lack trait CUSTOM_A',
        ),
        (
            {'specs': {'trait:CUSTOM_A': 'forbidden'}},
            {},
            {'traits': ['CUSTOM_A']},
            'have forbidden trait CUSTOM_A',
        ),
        (
            {'specs': {'trait:CUSTOM_A': 'required'}},
            {
                'traits': ['CUSTOM_A'],
                'metadata': {'trait:CUSTOM_A': 'required'},
            },
            {
                'traits': ['CUSTOM_A'],
                'metadata': {'trait:CUSTOM_B': 'required'},
            },
            'are restricted to servers that require a certain trait',
        ),
        (
            {},
            {'metadata': {'filter_tenant_id': 'beta,alpha'}},
            {'metadata': {'filter_tenant_id9': 'beta'}},
            'are restricted to other projects',
        ),
        (
            {'image_properties': {'hw_architecture': 'aarch64'}},
            {},
            {'traits': ['HW_ARCH_X86_64']},
            "cannot run the image's architecture aarch64",
        ),
        (
            {'specs': {'capabilities:host': 'valid'}},
            {'capabilities': {'host': 'valid'}},
            {'capabilities': {'host': 'invalid'}},
            "do not match the flavor's capabilities:host",
        ),
    ],
)
def test_shape_invalid_host_is_rejected_with_reason(
    member_fields, valid_fields, invalid_fields, reason
):
    hosts = (
        build_host('valid', **valid_fields),
        build_host('invalid', **invalid_fields),
    )

    shape = build_shape(
        build_server('s', 4, **member_fields), *hosts, project='alpha'
    )

    assert shape.hosts == {'valid'}
    assert shape.ruled_out == {reason: 1}


def test_shape_counts_each_host_under_first_reason():
    hosts = (
        build_host('a', 1, unavailable_reason='down'),
        build_host('b', 1),
        build_host('c', 1),
        build_volume_backend('d'),
    )

    assert build_shape(build_server('s', 2), *hosts).ruled_out == {
        'are down': 1,
        'have less than 2 VCPU in total': 2,
    }


@pytest.mark.parametrize(
    'specs', [{'owner': 'finance'}, {'capabilities:num_io_ops': '<= 4'}]
)
def test_shape_spec_without_snapshot_data_passes_all_hosts(specs):
    assert build_shape(
        build_server('s', specs=specs), build_host('h')
    ).hosts == {'h'}


def test_shape_volume_is_filtered_by_type_size_and_zone():
    specs = {'tier': 'ssd', 'RESKEY:availability_zones': 'az1, az3'}
    ssd = {'capabilities': {'tier': 'ssd'}}

    shape = build_shape(
        build_volume('v', 50, volume_specs=specs),
        build_host('compute'),
        build_volume_backend('valid', **ssd),
        build_volume_backend('small', 49, **ssd),
        build_volume_backend('other-zone', zone='az2', **ssd),
        build_volume_backend('slow'),
    )

    assert (shape.label, shape.demand) == (
        'a 50 GiB volume',
        {'VOLUME_GB': 50},
    )
    assert shape.hosts == {'valid'}
    assert list(shape.ruled_out.values()) == [1, 1, 1]


def test_shape_is_shared_by_equivalent_members():
    members = [
        build_server('a'),
        build_server('b', host='h'),
        build_server('c', zone='az1'),
    ]

    shapes = matching.build_problem(
        build_request(members), Cloud((build_host('h'),))
    ).shapes

    assert shapes['a'] is shapes['b']
    assert shapes['a'] is not shapes['c']


def test_build_problem_accepts_member_with_deleted_flavor_and_host():
    members = [Member('old', host='retired')]

    problem = matching.build_problem(
        build_request(members), Cloud((build_host('h'),))
    )

    assert problem.shapes['old'].demand == {}
    assert problem.cloud.by_name['retired'].unavailable_reason


@pytest.mark.parametrize(
    ('specs', 'expected'),
    [
        ({'gpu': 'a100'}, True),
        ({'gpu': 'a100', 'ssd': False}, False),
        ({'ssd': True}, True),
        ({'aggregate_instance_extra_specs:gpu': '<or> t4 <or> a100'}, True),
        ({'missing': 's!= x'}, False),
        ({'zone': 'az1'}, True),
        ({'vcpus': '== 16', 'memory_mb': '>= 65536'}, True),
        ({'vcpus': '>= 17'}, False),
        ({'disk_gb': '>= 1'}, False),
        ({'trait:CUSTOM_A': 'required', 'trait:CUSTOM_B': 'required'}, True),
        ({'trait:CUSTOM_A': 'forbidden'}, False),
        ({'trait:CUSTOM_C': 'forbidden'}, True),
        ({'capabilities:cpu_info:vendor': 'AMD'}, True),
        ({'hypervisor_type': 'QEMU'}, True),
        ({'hypervisor_hostname': '<in> h'}, False),
        ({'filter_tenant_id': '<in> t'}, False),
    ],
)
def test_build_problem_evaluates_require_specs(specs, expected):
    compute = build_host(
        'h',
        inventory={'VCPU': Inventory.from_placement(16, allocation_ratio=4)},
        metadata={'gpu': 'a100', 'ssd': 'True', 'filter_tenant_id': 'beta'},
        traits=['CUSTOM_A'],
        children=(build_gpu('g', 1, traits=['CUSTOM_B']),),
        capabilities={
            'cpu_info': {'vendor': 'AMD'},
            'hypervisor_type': 'QEMU',
            'hypervisor_hostname': 'h',
        },
    )
    policy = build_policy('require', specs=specs)

    problem = matching.build_problem(
        build_request([], policy), Cloud((compute, build_volume_backend('b')))
    )

    assert problem.matches['rule'] == ({'h', 'b'} if expected else {'b'})
    assert policy.matches_host(compute) is expected


def test_build_problem_normalizes_letter_case_of_level():
    cloud = Cloud((build_host('h'),), cross_levels=('PowerFeed',))

    problem = matching.build_problem(
        build_request([], build_policy('spread', level='POWERFEED')), cloud
    )

    assert problem.request.policies[0].level == 'PowerFeed'


def build_group_chain(length):
    return {f'g{i}': [f'g{i + 1}'] for i in range(length)} | {f'g{length}': []}


@pytest.mark.parametrize(
    ('policies', 'groups', 'pattern'),
    [
        (
            [build_policy('spread', level='row')],
            {},
            "rule: .*'row'.* zone, host",
        ),
        ([build_policy('spread', 's')], {}, 'rule: s '),
        ([], {'g': ['x']}, 'g: x '),
        ([], {'g': ['g']}, 'g contains g'),
        (
            [],
            {'a': ['b'], 'b': ['c'], 'c': ['a']},
            'a contains b contains c contains a',
        ),
        ([], build_group_chain(2000), 'g1968 .* 32 '),
        ([], build_group_chain(10_000), '10002 groups.* 10000'),
    ],
)
def test_build_problem_malformed_request_is_rejected(
    policies, groups, pattern
):
    with pytest.raises(InvalidInput, match=pattern):
        matching.build_problem(
            build_request([build_server('s')], *policies, groups=groups),
            Cloud(()),
        )


@pytest.mark.parametrize('limit', ['MEMBERS', 'POLICIES', 'MEMBERSHIPS'])
def test_build_problem_request_above_limit_is_rejected(monkeypatch, limit):
    monkeypatch.setattr(validation, f'MAX_{limit}', 1)
    policy = build_policy('spread')
    policies = policy, dataclasses.replace(policy, path='other')

    with pytest.raises(InvalidInput, match='limit'):
        matching.build_problem(
            build_request([build_server('a'), build_server('b')], *policies),
            Cloud(()),
        )


def test_validate_groups_accepts_shared_subgroup():
    subgroups = {'top': ('a', 'b'), 'a': ('c',), 'b': ('c',), 'c': ('server',)}
    groups = {
        path: Group(path, members) for path, members in subgroups.items()
    }

    assert matching.validate_groups(groups) is None
