"""The predicted errors of Nova's API, and the volumes that a create adds."""

import importlib.util
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from heat.engine.resources.openstack.nova.server import Server

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Catalog, Flavor
from heat_sched_plugins.model.request import NewVolume
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks import create_checks, member_specs
from heat_sched_plugins.stacks.name_resolver import Image
from tests.fixtures import hot
from tests.unit.operations.test_offline_plan import run_plan as run_plan

GIB = 2**30
FAST = {'tier': 'fast'}
SERVER_SNAPSHOT = {
    'block_device_mapping': json.dumps(
        [{'boot_index': 0, 'destination_type': 'volume', 'volume_size': 7}]
    ),
    'min_disk': '7',
}
CATALOG = Catalog(
    {'c1': Flavor('c1', 1, 512, 1), 'diskless': Flavor('diskless', 1, 512)},
    {
        'typed': {'cinder_img_volume_type': 'fast'},
        'sparse': {'virtual_size': str(2 * GIB)},
        'large': {'min_ram': '1024'},
        'encrypted': {'cinder_encryption_key_id': 'key'},
        'snapshot': SERVER_SNAPSHOT,
        'invalid': {'min_disk': '1G'},
    },
    {'fast': FAST},
)


@pytest.fixture
def load_nodes(tmp_path):
    def load_resources(**resources):
        path = tmp_path / 'stack.yaml'
        path.write_text(yaml.safe_dump(hot.build_template(**resources)))
        return offline_plan.load_stack_tree(str(path)).nodes

    return load_resources


def build_member(node, catalog=CATALOG):
    resolver = offline_plan.CatalogNameResolver(catalog)
    return member_specs.build_member(node, resolver)


def find_error(node, catalog=CATALOG):
    resolver = offline_plan.CatalogNameResolver(catalog)
    try:
        member = member_specs.build_member(node, resolver)
        create_checks.validate_create(node, member, resolver)
    except InvalidInput as error:
        return str(error)
    return None


def build_mapped_server(group_name=None, **mapping):
    return hot.build_server(
        group_name, image=None, block_device_mapping_v2=[mapping]
    )


def generate_case(rng):
    def choose(usual, *others):
        return rng.choice(others) if rng.random() < 0.25 else usual

    has_image = rng.random() < 0.5
    mappings = []
    if not has_image:
        mappings.append({'image': 'image', 'volume_size': choose(3, 2, None)})
    for _ in range(rng.randint(0, 2)):
        index = rng.choice([-1, 1, 2])
        mappings.append(
            rng.choice(
                [
                    {'image': 'image', 'volume_size': 3, 'boot_index': index},
                    {'swap_size': choose(512, 513)},
                    {'ephemeral_size': choose(1, 2, 3)},
                    {'ephemeral_format': 'ext4'},
                ]
            )
        )
    return {
        'has_image': has_image,
        'mappings': mappings,
        'flavor': {
            'memory_mb': 512,
            'root_gb': choose(3, 0, 1, 2),
            'ephemeral_gb': choose(2, 0),
            'swap': choose(512, 0),
        },
        'image': {
            'status': choose('active', 'active', 'deactivated'),
            'min_ram': choose(0, 512, 513),
            'min_disk': choose(0, 2, 3),
            'size': choose(1, GIB, GIB + 1, 2 * GIB),
        },
    }


def test_server_checks_equal_those_of_nova(load_nodes):
    if not importlib.util.find_spec('nova'):
        pytest.skip('nova is not installed')
    rng = random.Random(0)
    cases = [generate_case(rng) for _ in range(150)]
    convert_mappings = Server._build_block_device_mapping_v2
    process = subprocess.run(
        [sys.executable, '-P', Path(__file__).with_name('create_oracle.py')],
        input=json.dumps(
            [
                case | {'mappings': convert_mappings(case['mappings']) or []}
                for case in cases
            ]
        ),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    expected_errors = json.loads(process.stdout)
    nodes = load_nodes(
        **{
            f's{index}': hot.build_server(
                image='image' if case['has_image'] else None,
                block_device_mapping_v2=case['mappings'],
            )
            for index, case in enumerate(cases)
        }
    )
    for index, case in enumerate(cases):
        flavor = Flavor('c1', 1, *case['flavor'].values())
        catalog = Catalog({'c1': flavor}, {'image': case['image']})
        actual, expected = (
            find_error(nodes[f's{index}'], catalog),
            expected_errors[index],
        )
        assert bool(actual) == bool(expected), (case, actual, expected)
    assert len(set(expected_errors)) >= 10


def test_other_checks_name_resource_and_cause(load_nodes):
    causes_and_resources = {
        'bytes': hot.build_volume(image='sparse'),
        'source': hot.build_volume(source_volid=hot.get_resource('two')),
        'min_ram': build_mapped_server(volume_id=hot.get_resource('root')),
        'encrypted': hot.build_server(image='encrypted'),
        'integer': hot.build_server(image='invalid'),
        'metadata': hot.build_server(metadata={'key': 'x' * 256}),
        'user_data': hot.build_server(
            user_data='x' * 49_150, user_data_format='RAW'
        ),
    }
    valid = {
        'two': hot.build_volume(size=2, image='sparse'),
        'root': hot.build_volume(image='large'),
        'mapped': build_mapped_server(image='encrypted', volume_size=1),
        'restored': hot.build_server(image='snapshot'),
        'long': hot.build_server(
            metadata={'key': 'x' * 255},
            user_data='x' * 49_149,
            user_data_format='RAW',
        ),
    }
    nodes = load_nodes(**causes_and_resources, **valid)
    for cause in causes_and_resources:
        path, _, message = find_error(nodes[cause]).partition(': ')
        assert path == cause
        assert cause in message
    assert not any(find_error(nodes[path]) for path in valid)


def test_exported_image_keeps_validated_attributes():
    for name in CATALOG.images.keys() - {'invalid'}:
        image = Image.from_document(name, CATALOG.images[name])
        assert Image.from_document(name, image.to_document()) == image


def test_new_volumes_have_type_and_size_of_source(load_nodes):
    def build_clone(source_name, **properties):
        source = hot.get_resource(source_name)
        return hot.build_volume(size=None, source_volid=source, **properties)

    nodes = load_nodes(
        source=hot.build_volume(size=3, volume_type='fast'),
        clone=build_clone('source'),
        second_clone=build_clone('clone'),
        from_image=hot.build_volume(size=3, image='typed'),
        image_clone=build_clone('from_image'),
        mapped=build_mapped_server(image='typed', volume_size=3),
    )
    for node in nodes.values():
        assert build_member(node).new_volumes == (NewVolume(3, 'fast', FAST),)


def test_image_of_volume_backed_server_creates_its_volume(load_nodes):
    nodes = load_nodes(s=hot.build_server(flavor='diskless', image='snapshot'))
    member = build_member(nodes['s'])
    assert member.new_volumes == (NewVolume(7),)
    assert not create_checks.needs_zero_disk_permission(member)


@pytest.mark.parametrize(
    ('sizes', 'expected_code'),
    [([1000, 900], 0), ([1000, 901], 1), ([600, 500, 500, 300], 0)],
)
def test_offline_plan_fits_mapped_volumes(run_plan, sizes, expected_code):
    """The two pools of the type ``fast`` have 1000 and 900 GiB free."""
    servers = {
        f's{index}': build_mapped_server(
            'g', image='cirros', volume_size=size, volume_type='fast'
        )
        for index, size in enumerate(sizes)
    }
    code, result = run_plan(hot.build_template(g=hot.build_group(), **servers))
    assert code == expected_code
    assert ('storage' in result['reason']) == bool(expected_code)


def test_offline_plan_rejects_invalid_create(run_plan):
    server = build_mapped_server('g', image='cirros')
    code, message = run_plan(hot.build_template(g=hot.build_group(), s=server))
    assert code == 2
    assert 's: ' in message
    assert 'volume_size' in message
