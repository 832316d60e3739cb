"""Tests of reading and writing valid, unusual and invalid cloud files."""

import json
import pathlib
import textwrap

import pytest
import yaml

from heat_sched_plugins import cloudfile
from heat_sched_plugins.cloudfile import yaml_parser
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Flavor, Inventory, Kind

SAMPLE = pathlib.Path(__file__).with_name('cloud.yaml').read_text()


@pytest.fixture
def load_content(tmp_path):
    """Return a function that loads text or bytes as a cloud file."""

    def write_and_load(content):
        path = tmp_path / 'cloud.yaml'
        is_text = isinstance(content, str)
        path.write_bytes(content.encode() if is_text else content)
        return cloudfile.load(path)

    return write_and_load


def format_host(entries):
    """Return a cloud file with one host that also has ``entries``."""
    return f'hosts: [{{name: h, inventory: {{VCPU: 4}}, {entries}}}]'


def test_load_sample_reads_hosts(load_content):
    cloud, _ = load_content(SAMPLE)
    first_host, second_host, _, _ = cloud.hosts

    assert (cloud.levels, cloud.cross_levels) == (('zone', 'rack'), ('power',))
    assert first_host.domains == {'zone': 'az1', 'rack': 'r1', 'power': 'a'}
    assert first_host.inventory['VCPU'].capacity == 256
    assert first_host.inventory['VCPU'].physical_total == 64
    assert first_host.inventory['VCPU'].used == 12
    assert first_host.inventory['MEMORY_MB'].capacity == (524288 - 4096) * 1.5
    assert first_host.inventory['MEMORY_MB'].max_unit == 262144
    assert first_host.traits == {'HW_CPU_X86_AVX2'}
    assert first_host.metadata == {'gpu': {'a100'}, 'tier': {'gold', 'silver'}}
    assert first_host.capabilities == {'cpu_info': {'vendor': 'AMD'}}
    assert first_host.children[1].inventory == {'VGPU': Inventory(4, used=1)}
    assert (first_host.server_count, first_host.unavailable_reason) == (
        1,
        None,
    )
    assert second_host.domains == {'zone': 'nova', 'rack': 'r2'}
    assert (second_host.server_count, second_host.unavailable_reason) == (
        0,
        'disabled',
    )


def test_load_sample_reads_volume_backends_links_and_catalog(load_content):
    cloud, catalog = load_content(SAMPLE)
    first_host, _, ceph, lvm = cloud.hosts

    assert ceph.kind is Kind.VOLUME
    assert ceph.inventory == {'VOLUME_GB': Inventory(10000, used=2500)}
    assert lvm.domains == {**first_host.domains, 'host': 'h1'}
    assert cloud.links == {
        ('rack', 'r1'): 40000,
        ('rack', 'r2'): 40000,
        ('zone', 'az1'): 10000,
    }
    assert catalog.flavors['g1.small'] == Flavor(
        'g1.small', 2, 4096, extra_specs={'resources:VGPU': '1'}
    )
    assert catalog.images == {'cirros': {'hw_architecture': 'x86_64'}}
    assert catalog.volume_types == {'fast': {'tier': 'ssd'}}


def test_dump_sample_round_trips(load_content):
    loaded = load_content(SAMPLE)

    assert load_content(cloudfile.dump(*loaded)) == loaded


@pytest.mark.parametrize(
    'content',
    [
        SAMPLE.encode('utf-8-sig'),
        SAMPLE.encode('utf-16'),
        SAMPLE.replace('\n', '\r\n'),
        f'---\n{SAMPLE}---\n',
        textwrap.indent(SAMPLE, '  '),
        json.dumps(yaml.safe_load(SAMPLE), indent='\t'),
        json.dumps(yaml.safe_load(SAMPLE), separators=(',', ':')),
        SAMPLE.replace('VCPU', 'vcpu').replace('VGPU', 'Vgpu'),
        SAMPLE.replace('rack', 'Rack').replace('hosts:', 'HOSTS:'),
        SAMPLE.replace('HW_CPU_X86_AVX2', 'hw_cpu_x86_avx2'),
        SAMPLE.replace('VCPU: 64', "VCPU: ' 64'").replace('80', '80.0'),
        SAMPLE.replace('[zone, rack]', 'zone, rack, host'),
        SAMPLE.replace('[zone, rack]', '[rack]'),
        SAMPLE.replace('disabled: true', 'disabled: Yes'),
    ],
    ids=range(14),
)
def test_load_equivalent_syntax_gives_same_result(load_content, content):
    assert load_content(content) == load_content(SAMPLE)


@pytest.mark.parametrize('name', ['010', '1.10', 'no', '12:30', '2024-01-02'])
def test_load_scalar_like_name_stays_string(load_content, name):
    loaded = load_content(
        f'hosts:\n- name: {name}\n  rack: {name}\n  inventory: {{}}'
    )

    (host,) = loaded[0].hosts

    assert (host.name, host.get_domain('rack')) == (name, name)
    assert load_content(cloudfile.dump(*loaded)) == loaded


def test_load_resolves_anchors_and_merge_keys(load_content):
    cloud, _ = load_content(
        'x-big: &big {inventory: {VCPU: 64}, zone: az1}\n'
        'hosts: [{<<: *big, name: a}, {name: b, zone: az2, <<: *big}]'
    )

    assert [host.get_domain('zone') for host in cloud.hosts] == ['az1', 'az2']
    assert cloud.hosts[1].inventory == {'VCPU': Inventory(64)}


@pytest.mark.parametrize(
    ('content', 'expected_fragment'),
    [
        ('', 'there are no hosts'),
        ('- a', 'expected a map, not a list'),
        ('hosts:\n\t- name: a', "line 2: not YAML or JSON in '\\t- name: a'"),
        (
            'hosts:\n- name:\xa0a\n  zone: b',
            'line 2: a no-break space follows',
        ),
        ('hosts: [', 'not YAML or JSON at the end'),
        (b'hosts: caf\xe9 x', 'save the file as plain text in UTF-8'),
        ('hosts: []\n---\nhosts: []', 'line 3: a second document starts'),
        ('host: []', 'unknown key host; did you mean hosts?'),
        ('hosts: {a: {}}', 'hosts must be a list'),
        ('hosts: [{nmae: a}]', 'unknown key nmae; did you mean name?'),
        ('hosts: [{name: a}]', 'host a: inventory is missing'),
        ('hosts: []\nhosts: []', 'line 2: the key hosts appears twice'),
        (format_host('zone: a, Zone: b'), 'the key zone appears twice'),
        (
            SAMPLE.replace('name: ceph', 'name: h1'),
            'volume backend h1: the name is already used on line 13',
        ),
        (SAMPLE.replace('gpu1', 'gpu0'), 'two providers have the same name'),
        (
            format_host('zoen: a'),
            'host h: unknown key zoen; did you mean zone?',
        ),
        (format_host('az: a'), 'did you mean zone?'),
        (format_host('enabled: false'), 'did you mean disabled?'),
        (format_host('tags: [a]'), 'unknown key tags; the keys are name'),
        (format_host('rack:r1'), 'unknown key rack:r1'),
        (format_host('metadata: {gpu:a100}'), 'gpu:a100 has no value'),
        (format_host('disabled: maybe'), 'disabled must be true or false'),
        (format_host('traits: [A B]'), "'A B' must consist of letters"),
        (
            format_host('used: {RAM: 1}'),
            'used: RAM is not a valid resource class',
        ),
        (format_host('used: {DISK_GB: 1}'), 'DISK_GB is not in the inventory'),
        (
            format_host('used: {VCPU: 1,024}'),
            '024 is not a valid resource class',
        ),
        *(
            (format_host(f'servers: {number}'), 'servers must be an integer')
            for number in ('-1', '1.5', '1.000', '010', '8G', '.inf', '9' * 99)
        ),
        (SAMPLE.replace('4096, max', '999999, max'), 'reserved is more than'),
        (SAMPLE.replace('{VCPU: 4}', '{VCPU: 0}'), 'must be a number above 0'),
        (SAMPLE.replace('{az1:', '{az9:'), 'no host is in zone az9'),
        (SAMPLE.replace('vcpus: 2, ', ''), 'g1.small: vcpus is missing'),
        (SAMPLE.replace("VGPU': 1", "VGPU': one"), 'VGPU must be an integer'),
        (SAMPLE + 'cross_levels: [rack]', 'rack is in both levels and'),
        ('hosts: ' + '[' * 30 + ']' * 30, 'values nest more than 20 deep'),
        ('hosts: ' + '[' * 100_000, ' nest'),
        ('hosts: &a [*a]', '*a is not defined above'),
        (
            'x-0: &a0 []\n'
            + ''.join(f'x-{n + 1}: &a{n + 1} [*a{n}]\n' for n in range(30)),
            'values nest more than 20 deep',
        ),
        (
            'x-0: &a0 []\n'
            + ''.join(
                f'x-{n + 1}: &a{n + 1} [{f"*a{n}, " * 10}]\n' for n in range(9)
            ),
            'there are more than 10000000 values',
        ),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_load_invalid_file_raises_with_line_and_reason(
    load_content, content, expected_fragment
):
    with pytest.raises(
        InvalidInput, match=r'cloud.yaml: (line|position) \d'
    ) as raised:
        load_content(content)

    assert expected_fragment in str(raised.value)


def test_load_oversized_file_raises(load_content, monkeypatch):
    monkeypatch.setattr(yaml_parser, 'MAX_BYTES', 1 << 20)

    with pytest.raises(InvalidInput, match='larger than 1 MiB'):
        load_content(SAMPLE + '#' * (1 << 20))


def test_load_missing_file_raises(tmp_path):
    with pytest.raises(
        InvalidInput, match='missing.yaml: cannot be read: No such'
    ):
        cloudfile.load(tmp_path / 'missing.yaml')
