"""``heat-sched plan`` reads templates as Heat does, without any service."""

import json
import logging
import os
import subprocess
import sys

import pytest
import yaml

from heat_sched_plugins.cli import main
from tests.fixtures import hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_resource,
    build_server,
    build_template,
    count_occurrences,
    get_attr,
    get_param,
    get_resource,
)
from tests.fixtures.shared_sandbox import CLOUD_FILE, get_program_path


@pytest.fixture
def run_plan(tmp_path, capsys, monkeypatch):
    """Return a function that returns the exit code, and the JSON or text."""
    # Each run adds a log handler for the stream that is current then.
    monkeypatch.setattr(logging.getLogger(), 'handlers', [])

    def run_command(template, *arguments, files=None, output_format='json'):
        files = {'stack.yaml': template, **(files or {})}
        for name, content in files.items():
            if isinstance(content, dict):
                content = yaml.safe_dump(content)
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        command = ['plan', '--cloud', str(CLOUD_FILE), '-f', output_format]
        command += [
            str(tmp_path / argument) if argument in files else argument
            for argument in ('-t', 'stack.yaml', *arguments)
        ]
        code = main.main(command)
        stdout, stderr = capsys.readouterr()
        if stdout and output_format == 'json':
            return code, json.loads(stdout)
        return code, stdout + stderr

    return run_command


def build_anti_affinity_template(**resources):
    return build_template(
        g=build_group(), p=build_policy('g', 'anti-affinity'), **resources
    )


def list_placed_paths(result):
    """Return the sorted paths, after asserting that no two share a host."""
    code, output = result
    assert code == 0, output
    assert set(count_occurrences(output['placements'].values())) <= {1}
    return sorted(output['placements'])


def test_plan_reports_feasible_and_infeasible_templates(run_plan):
    assert list_placed_paths(run_plan(hot.build_group_template(3))) == [
        's0',
        's1',
        's2',
    ]
    code, output = run_plan(hot.build_group_template(5, level='rack'))
    assert (code, output['status'], output['conflict']) == (
        1,
        'infeasible',
        ['p'],
    )
    assert output['placements'] == {} and output['solve_seconds'] > 0


def test_plan_prints_table_and_svg(run_plan):
    code, table = run_plan(
        hot.build_group_template(5, level='rack', soft=True),
        output_format='table',
    )
    assert code == 0
    assert 'secret-rack-r1' in table and 'p (anti-affinity)' in table
    assert (
        '<svg' in run_plan(hot.build_group_template(2), output_format='svg')[1]
    )


def test_plan_applies_parameters_environments_and_conditions(run_plan):
    template = build_anti_affinity_template(
        web=hot.build_heat_resource_group(
            get_param('count'), build_resource('My::Web', g=get_resource('g'))
        ),
        spare=build_server('g')
        | {'condition': {'equals': [get_param('tier'), 'gold']}},
    )
    template['parameters'] = {
        'count': {'type': 'number', 'default': 1},
        'tier': {
            'type': 'string',
            'constraints': [{'custom_constraint': 'nova.keypair'}],
        },
    }
    files = {
        'web.yaml': build_template(
            {'g': 'string'}, s=build_server(get_param('g'))
        ),
        'env.yaml': {
            'resource_registry': {'My::Web': 'web.yaml'},
            'parameters': {'tier': 'gold', 'count': 5},
        },
    }
    result = run_plan(template, '-e', 'env.yaml', '-P', 'count=2', files=files)
    assert list_placed_paths(result) == ['spare', 'web/0/s', 'web/1/s']


def test_plan_applies_index_variable_and_removal_policies(run_plan):
    child = build_template(
        {'sizes': 'json', 'n': 'number'},
        s=build_server(flavor={'get_param': ['sizes', get_param('n')]}),
    )
    member = build_resource(
        'child.yaml', sizes=['c1', 'missing', 'c2'], n='%index%'
    )
    template = build_template(
        g=build_group('web'),
        p=build_policy('g', 'anti-affinity'),
        web=hot.build_heat_resource_group(
            2, member, removal_policies=[{'resource_list': [1]}]
        ),
    )
    assert list_placed_paths(
        run_plan(template, files={'child.yaml': child})
    ) == [
        'web/0/s',
        'web/2/s',
    ]


def test_plan_resolves_members_by_refs_outputs_values_and_paths(run_plan):
    template = build_template(
        g=build_group(
            get_attr('web', 'refs'),
            get_attr('name', 'value'),
            get_resource('wrapped'),
            'deep/s',
        ),
        p=build_policy('g', 'anti-affinity'),
        web=hot.build_heat_resource_group(2, build_server()),
        name=build_resource('OS::Heat::Value', value=get_resource('db')),
        db=build_server(),
        wrapped=build_resource('one.yaml'),
        deep=build_resource('one.yaml'),
        non_member=build_server(),
    )
    child = build_template(
        s=build_server(),
        other=build_server(),
        outputs={'OS::stack_id': get_resource('s')},
    )
    assert list_placed_paths(
        run_plan(template, files={'one.yaml': child})
    ) == [
        'db',
        'deep/s',
        'web/0',
        'web/1',
        'wrapped/s',
    ]


def test_plan_ignores_resources_of_other_services(run_plan):
    template = build_anti_affinity_template(
        balancer=build_resource(
            'OS::Octavia::LoadBalancer', vip_subnet='private'
        ),
        vendor=build_resource('Vendor::Thing'),
        secret=build_resource('OS::Heat::RandomString'),
        s=build_server(
            'g', user_data=get_attr('secret', 'value'), key_name='mine'
        ),
    )
    assert list_placed_paths(run_plan(template)) == ['s']


def test_plan_ignores_group_mapped_to_none(run_plan):
    environment = {
        'resource_registry': {'OS::Scheduler::ResourceGroup': 'OS::Heat::None'}
    }
    assert (
        list_placed_paths(
            run_plan(
                hot.build_group_template(2),
                '-e',
                'env.yaml',
                files={'env.yaml': environment},
            )
        )
        == []
    )


@pytest.mark.parametrize(
    'encode',
    [
        lambda text: text.replace('\n', '\r\n').encode(),
        lambda text: text.encode('utf-8-sig'),
        lambda text: text.replace(': 2', ": '2'").encode(),
        lambda text: (
            text.replace('anti-affinity', 'Anti-Affinity')
            .replace('rack', 'Rack')
            .encode()
        ),
    ],
    ids=['CRLF', 'BOM', 'quoted number', 'letter case'],
)
def test_plan_is_independent_of_encoding_quoting_and_case(run_plan, encode):
    text = yaml.safe_dump(
        hot.build_group_template(6, level='rack', max_per_domain=2)
    )
    assert (
        run_plan(encode(text))[1]['placements']
        == run_plan(text)[1]['placements']
    )


INVALID_TEMPLATES = {
    'syntax': ('a: [', 'stack.yaml'),
    'empty': ('', 'stack.yaml: the file is empty'),
    'no version': ({'resources': {}}, 'version'),
    'flavor': (
        build_anti_affinity_template(s=build_server('g', 'huge')),
        's: the cloud file has no flavor huge',
    ),
    'level': (
        hot.build_group_template(1, level='row'),
        'zone, rack, power, host',
    ),
    'property': (
        build_anti_affinity_template(s=build_server(resource_groups=['g'])),
        'resource_groups',
    ),
    'type': (
        build_template(g=build_resource('OS::Scheduler::Group')),
        'OS::Scheduler::Group',
    ),
    'reference': (
        build_anti_affinity_template(s=build_server('nothing')),
        'nothing',
    ),
    'parameter': (build_template({'size': 'number'}), 'size'),
    'undeclared parameter': (
        build_anti_affinity_template(s=build_server('g', get_param('size'))),
        'size',
    ),
    'zone and host': (
        build_anti_affinity_template(
            s=build_server('g', availability_zone='az1:h')
        ),
        'require',
    ),
    'size': (
        build_anti_affinity_template(
            web=hot.build_heat_resource_group(10**9, build_server('g'))
        ),
        'limit of 50000',
    ),
    'self-inclusion': (
        build_template(again=build_resource('stack.yaml')),
        'include themselves',
    ),
    'property of ResourceGroup': (
        build_anti_affinity_template(
            web=hot.build_heat_resource_group(None, build_server('g'), cuont=3)
        ),
        'web: unknown property cuont',
    ),
    'negative count': (
        build_anti_affinity_template(
            web=hot.build_heat_resource_group(-1, build_server('g'))
        ),
        'count: -1',
    ),
    'missing file': (
        build_template(child=build_resource('absent.yaml')),
        'absent.yaml',
    ),
    'cycle': (
        build_anti_affinity_template(
            a=build_server('g') | {'depends_on': 'b'},
            b=build_server('g') | {'depends_on': 'a'},
        ),
        'cycle',
    ),
}


@pytest.mark.parametrize(
    ('template', 'cause'), INVALID_TEMPLATES.values(), ids=INVALID_TEMPLATES
)
def test_invalid_template_exits_with_2_and_names_the_cause(
    run_plan, template, cause
):
    code, message = run_plan(template)
    assert code == 2 and cause in message and 'Traceback' not in message


def test_undeclared_nested_template_property_is_rejected(run_plan):
    child = build_template(s=build_server(flavor=get_param('flavor')))
    child['parameters'] = {'flavor': {'type': 'string', 'default': 'c1'}}
    template = build_template(
        g=build_group('web'), web=build_resource('web.yaml', flavr='c2')
    )
    code, message = run_plan(template, files={'web.yaml': child})
    assert code == 2 and 'web: ' in message and 'flavr' in message


def test_unknown_type_warns_and_misspelled_alias_is_rejected(run_plan):
    template = build_anti_affinity_template(
        web=hot.build_heat_resource_group(2, build_resource('My::Web')),
        db=build_server('g'),
    )
    code, text = run_plan(template, output_format='table')
    assert code == 0
    assert 'My::Web' in text and 'web/0, web/1' in text
    environment = {'resource_registry': {'My::Web': 'OS::Nova::Sever'}}
    code, message = run_plan(
        template, '-e', 'env.yaml', files={'env.yaml': environment}
    )
    assert code == 2 and 'OS::Nova::Sever' in message


@pytest.mark.parametrize(
    'content',
    ['parameters:\n\ta: 1', 'parameters:', 'parameter: {}', b'# \xf6 x'],
    ids=['tab', 'empty section', 'section', 'Latin-1'],
)
def test_invalid_environment_error_names_the_file(run_plan, content):
    files = {'good.yaml': '', 'bad.yaml': content}
    arguments = '-e', 'good.yaml', '-e', 'bad.yaml'
    code, message = run_plan(
        hot.build_group_template(1), *arguments, files=files
    )
    assert code == 2 and message.partition(': ')[0].endswith('bad.yaml')


def test_plan_reads_non_ascii_names_and_exponents_in_ascii_locale(tmp_path):
    cloud, stack = tmp_path / 'cloud.json', tmp_path / 'stack.yaml'
    cloud.write_bytes(
        """{"allocation_ratios": {"VCPU": 2.0E+0},
        "flavors": {"c1": {"vcpus": 1, "ram": 1}},
        "hosts": [{"name": "hôte", "inventory": {"VCPU": 1, "MEMORY_MB": 9}}]}
        """.encode()
    )
    stack.write_text(yaml.safe_dump(hot.build_group_template(2, 'affinity')))
    process = subprocess.run(
        [
            get_program_path('heat-sched'),
            'plan',
            '-t',
            stack,
            '--cloud',
            cloud,
        ],
        env=os.environ | {'PYTHONIOENCODING': 'ascii'},
        capture_output=True,
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.decode().count('hôte') == 2


def test_help_imports_neither_heat_nor_the_solver():
    script = (
        'import sys; from heat_sched_plugins.cli import main\n'
        'try: main.main(["--help"])\n'
        'finally: assert not {"heat", "numpy"} & set(sys.modules)'
    )
    process = subprocess.run(
        [sys.executable, '-c', script], capture_output=True, text=True
    )
    assert (
        'sandbox up' in process.stdout
        and 'AssertionError' not in process.stderr
    )
