"""``heat-sched plan`` on oversized, malformed and unusual input files."""

import math
import xml.etree.ElementTree as ElementTree

import pytest
import yaml

from tests.fixtures.hot import (
    build_group,
    build_heat_resource_group,
    build_policy,
    build_resource,
    build_server,
    build_template,
    build_volume,
    get_attr,
    get_param,
    get_resource,
)
from tests.unit.operations.test_offline_plan import run_plan as run_plan

HEADER = 'heat_template_version: 2018-08-31\n'
NAME = 'web\x1b[2J\x9b\u202e\n'
ESCAPED_NAME = r'web\x1b[2J\x9b\u202e\n'


def build_alias_bomb(first='[x]', repetition='[{}]'):
    """Return a flow map whose ten levels each repeat the previous one."""
    levels = [f'a0: &a0 {first}']
    for level in range(1, 11):
        aliases = ', '.join([f'*a{level - 1}'] * 10)
        levels.append(f'a{level}: &a{level} {repetition.format(aliases)}')
    return f'{{{", ".join(levels)}}}'


OVERSIZED_VALUES = {
    'aliases': (build_alias_bomb(), 'expand to more than 250000 values'),
    'merge keys': (
        build_alias_bomb('{x: 1}', '{{<<: [{}]}}'),
        'expand to more than 250000 values',
    ),
    'long scalar': (
        build_alias_bomb('x' * 100_000),
        'expand to more than 16777216 characters',
    ),
    'recursion': ('&a [*a]', 'the alias *a is recursive'),
    'depth': ('[' * 200 + ']' * 200, 'nest more than 100 deep'),
}


@pytest.mark.parametrize('name', OVERSIZED_VALUES)
def test_oversized_yaml_is_rejected_in_every_file(run_plan, name):
    value, cause = OVERSIZED_VALUES[name]
    oversized = f'{HEADER}outputs: {{o: {{value: {value}}}}}'
    files = {
        'child.yaml': oversized,
        'parent.yaml': build_template(child=build_resource('child.yaml')),
        'env.yaml': f'\nparameter_defaults: {{p: {value}}}',
        'registry.yaml': {'resource_registry': {'My::Type': 'child.yaml'}},
    }
    script = build_server(user_data={'get_file': 'child.yaml'})
    for template, arguments, file_name in (
        (oversized, [], 'stack.yaml'),
        (
            build_template(parent=build_resource('parent.yaml')),
            [],
            'child.yaml',
        ),
        (build_template(s=script), [], 'child.yaml'),
        (build_template(), ['-e', 'env.yaml'], 'env.yaml'),
        (build_template(), ['-e', 'registry.yaml'], 'child.yaml'),
    ):
        code, message = run_plan(template, *arguments, files=files)
        assert code == 2
        assert f'{file_name}: line 2: ' in message and cause in message


def test_alias_bomb_in_a_remote_template_is_not_expanded(run_plan):
    text = HEADER + 'outputs: ' + OVERSIZED_VALUES['merge keys'][0]
    remote = build_resource('OS::Heat::Stack', template=text)
    code, message = run_plan(build_template(g=build_group('*'), remote=remote))
    assert code == 2 and 'remote: line 2: YAML aliases' in message


def test_ordinary_aliases_and_binary_files_are_accepted(run_plan):
    definition = build_server('g', user_data={'get_file': 'data.bin'})
    template = build_template(
        g=build_group(), **{f's{n}': definition for n in range(20)}
    )
    assert '*id' in yaml.safe_dump(template)
    code, output = run_plan(template, files={'data.bin': b'\xff\x00{['})
    assert code == 0 and len(output['placements']) == 20


def build_flavored_server(**properties):
    flavor = build_resource(
        'OS::Nova::Flavor', **{'vcpus': 1, 'ram': 1} | properties
    )
    return {'x': flavor, 's': build_server('g', get_resource('x'))}


NUMERIC_PROPERTIES = {
    'size': lambda value: {'x': build_volume('g', value)},
    'vcpus': lambda value: build_flavored_server(vcpus=value),
    'swap': lambda value: build_flavored_server(swap=value),
    'count': lambda value: {
        'x': build_heat_resource_group(value, build_server('g'))
    },
    'max_size': lambda value: {
        'x': build_resource(
            'OS::Heat::AutoScalingGroup',
            min_size=value,
            max_size=value,
            resource=build_server('g'),
        )
    },
    'max_skew': lambda value: {
        'x': build_policy('g', 'spread', max_skew=value)
    },
}


@pytest.mark.parametrize('value', [10**30, math.inf, math.nan, -1])
@pytest.mark.parametrize('name', NUMERIC_PROPERTIES)
def test_out_of_range_number_is_rejected(run_plan, name, value):
    code, message = run_plan(
        build_template(g=build_group(), **NUMERIC_PROPERTIES[name](value))
    )
    assert code == 2, message
    assert 'stack.yaml: ' in message
    assert name in message or 'limit of 50000' in message


def test_oversized_resource_spec_is_rejected(run_plan):
    resources = build_flavored_server(extra_specs={'resources:VGPU': 10**30})
    code, message = run_plan(build_template(g=build_group(), **resources))
    assert code == 2 and 'resources:VGPU must be at most' in message


def test_error_in_a_nested_template_names_that_file(run_plan):
    files = {
        'child.yaml': build_template(data=build_volume(size=math.inf)),
        'env.yaml': {'resource_registry': {'My::Unit': 'child.yaml'}},
    }
    template = build_template(
        g=build_group('web'),
        web=build_heat_resource_group(1, build_resource('My::Unit')),
    )
    code, message = run_plan(template, '-e', 'env.yaml', files=files)
    assert code == 2 and 'child.yaml: web/0/data: size must be' in message


def test_resource_name_with_a_slash_is_rejected(run_plan):
    template = build_template(
        g=build_group('*'),
        web=build_heat_resource_group(1, build_server()),
        **{'web/0': build_server()},
    )
    code, message = run_plan(template)
    assert code == 2 and "stack.yaml: the resource name 'web/0'" in message
    parent = build_template(child=build_resource('child.yaml'))
    code, message = run_plan(parent, files={'child.yaml': template})
    assert code == 2 and "child.yaml: the resource name 'web/0'" in message


def build_named_template(**policy_properties):
    return build_template(
        g=build_group('*'),
        other=build_server(),
        **{
            NAME: build_server(),
            f'{NAME}p': build_policy(
                'g', 'spread', min_domains=3, **policy_properties
            ),
            f'{NAME}x': build_resource('My::Unknown'),
        },
    )


@pytest.mark.parametrize(
    ('template', 'expected_code', 'expected_count'),
    [
        # In the table, the shortfall's detail and the warning.
        (build_named_template(soft=True), 0, 3),
        (build_named_template(), 1, 2),
    ],
)
def test_table_escapes_control_characters(
    run_plan, template, expected_code, expected_count
):
    code, text = run_plan(template, output_format='table')
    assert code == expected_code
    assert text.count(ESCAPED_NAME) >= expected_count
    assert text.replace('\n', '').isprintable()


def test_json_and_svg_escape_control_characters(run_plan):
    template = build_named_template(soft=True)
    assert NAME in run_plan(template)[1]['placements']
    _, text = run_plan(template, output_format='svg')
    assert text.replace('\n', '').isprintable()
    image = ElementTree.fromstring(text.partition('Warning')[0])
    assert '\u202e' not in ''.join(image.itertext())


def test_error_escapes_control_characters(run_plan):
    code, message = run_plan(
        build_template(g=build_group(), **{NAME: build_server('g', 'huge')})
    )
    assert code == 2 and r'web\x1b[2J' in message
    assert message.replace('\n', '').isprintable()


@pytest.mark.parametrize(
    ('content', 'expected_cause'),
    [
        ('parameters:\n  count:\xa02', 'line 2: '),
        ('parameters:\n  count: \xa02', 'no-break space'),
        ('parameters:\n  count: 2\xa0', 'no-break space'),
        ('parameters:\n\xa0\xa0count: 2', 'no-break space'),
        ('parameter_defaults:\n  \xa0count: 2', 'no-break space'),
        ('parameter_defaults:\n  count\xa0: 2', 'no-break space'),
        ('parameters:\n  count:2', 'parameters must be a map'),
        ('parameters: {cuont: 2}', 'cuont'),
        ('parameters: {count: two}', 'two'),
        ('parameter_defaults: {count: two}', 'two'),
    ],
)
def test_error_in_an_environment_names_it(run_plan, content, expected_cause):
    template = build_template(
        g=build_group('web'),
        web=build_heat_resource_group(get_param('count'), build_server()),
    )
    template['parameters'] = {'count': {'type': 'number', 'default': 1}}
    files = {'good.yaml': '', 'bad.yaml': content}
    code, message = run_plan(
        template, '-e', 'good.yaml', '-e', 'bad.yaml', files=files
    )
    assert code == 2
    source, _, cause = message.partition(': ')
    assert source.endswith('bad.yaml') and 'good' not in source
    assert expected_cause in cause


def test_syntax_error_from_a_no_break_space_names_it(run_plan):
    code, message = run_plan(HEADER.replace(' ', '\xa0') + 'resources: {}')
    assert code == 2
    assert 'stack.yaml: line 1: ' in message and 'no-break space' in message


def test_no_break_space_inside_a_value_is_accepted(run_plan):
    content = 'parameter_defaults: {a: 10\xa0GB, b: "\xa0"}'
    template = build_template(g=build_group(), s=build_server('g'))
    code, output = run_plan(
        template, '-e', 'env.yaml', files={'env.yaml': content}
    )
    assert code == 0 and list(output['placements']) == ['s']


@pytest.mark.parametrize('version', ['2013-05-23', '2018-08-31'])
@pytest.mark.parametrize('parameter_type', ['string', 'number', 'json'])
@pytest.mark.parametrize(
    'value',
    [
        get_attr('port', 'fixed_ips', 0, 'ip_address'),
        get_attr('port', 'fixed_ips', 0),
        get_attr('ports', 'addresses', 0, 'ip_address'),
    ],
)
def test_path_into_an_unknown_attribute_is_unknown(
    run_plan, version, parameter_type, value
):
    port = build_resource('OS::Neutron::Port', network='private')
    files = {
        'ports.yaml': build_template(
            port=port, outputs={'addresses': get_attr('port', 'fixed_ips')}
        ),
        'child.yaml': build_template(
            {'peer': parameter_type},
            version=version,
            server=build_server(metadata={'peer': get_param('peer')}),
        ),
    }
    template = build_template(
        version=version,
        g=build_group('*'),
        port=port,
        ports=build_resource('ports.yaml'),
        app=build_resource('child.yaml', peer=value),
    )
    code, output = run_plan(template, files=files)
    assert code == 0, output
    assert list(output['placements']) == ['app/server']
