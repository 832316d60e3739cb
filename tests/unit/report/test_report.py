"""Tests of the summary of a placement, as data, as text and as SVG."""

import json
import zlib
from xml.etree import ElementTree

import pytest

from heat_sched_plugins import checker, report
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from heat_sched_plugins.report import plain_text
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
    build_volume,
    build_volume_backend,
)

SVG_NAMESPACE = '{http://www.w3.org/2000/svg}'
CLOUD = Cloud(
    (
        build_host('node10', rack='cage1'),
        build_host('node2', used=5, rack='cage1'),
        build_host('node3', rack='cage2', zone='az2'),
        build_volume_backend('pool'),
    ),
    levels=('zone', 'rack'),
)


def build_plan(members, placements, *policies, groups=None, cloud=CLOUD):
    """Return the problem, the placements and the assessment of a report."""
    request = build_request(members, *policies, groups=groups)
    problem = matching.build_problem(request, cloud)
    return problem, placements, checker.assess(problem, placements)


@pytest.fixture
def plan():
    return build_plan(
        [
            build_server('a', 4),
            build_server('b', 2, host='node2'),
            build_server('c'),
            build_volume('v'),
        ],
        {'a': 'node2', 'b': 'node2', 'c': 'node10', 'v': 'pool'},
        build_policy('anti-affinity', path='apart'),
        build_policy(
            'spread', 'db', 'even', level='zone', min_domains=2, soft=True
        ),
        build_policy('affinity', 'db', 'near', level='zone'),
        groups={'all': ['a', 'b', 'db'], 'db': ['c', 'v']},
    )


@pytest.fixture
def summary(plan):
    return report.build_operator_summary(*plan)


def get_alias(level, name):
    return f'{zlib.crc32(name.encode()):08x}'


def get_name_tree(domains):
    return {
        domain['name']: get_name_tree(domain['domains']) or domain['members']
        for domain in domains
    }


def get_svg_texts(svg, tag='text'):
    root = ElementTree.fromstring(svg)
    return {element.text for element in root.iter(SVG_NAMESPACE + tag)}


def test_summary_domains_form_json_safe_tree(summary):
    assert json.loads(json.dumps(summary)) == summary
    assert get_name_tree(summary['domains']) == {
        'az1': {
            'cage1': {'node2': ['a', 'b'], 'node10': ['c']},
            None: {'pool': ['v']},
        },
        'az2': {'cage2': {'node3': []}},
    }


def test_summary_load_counts_existing_member_once(summary):
    node2 = summary['domains'][0]['domains'][0]['domains'][0]

    assert node2['load']['VCPU'] == {'capacity': 16, 'stack': 6, 'others': 3}


def test_summary_policy_states_keep_public_values(summary):
    assert [
        (policy['path'], policy['state'], policy['involved'])
        for policy in summary['policies']
    ] == [
        ('apart', 'broken', ['a', 'b']),
        ('even', 'short', ['c', 'v']),
        ('near', 'kept', []),
    ]


def test_summary_losses_list_affected_members_by_domain(summary):
    impacts = {impact['name']: impact for impact in summary['losses']}

    assert set(impacts) == {'az1', 'cage1', 'node2', 'node10', 'pool'}
    assert impacts['cage1']['members'] == ['a', 'b', 'c']
    assert impacts['cage1']['groups'] == {'all': [3, 3], 'db': [1, 2]}
    assert impacts['node2']['groups'] == {'all': [2, 3]}


def test_member_summary_has_no_real_name_or_load(plan):
    stored = json.dumps(report.build_member_summary(*plan, get_alias))

    svg = report.render_svg(json.loads(stored))

    for secret in ('node', 'cage', 'pool', 'az2', 'VCPU', 'load', '%'):
        assert secret not in stored + svg
    rack_label = f'rack {get_alias("rack", "cage1")}'
    assert {'zone az1', rack_label} < get_svg_texts(svg)


def test_member_summary_omits_hidden_levels(plan):
    summary = report.build_member_summary(
        *plan, get_alias, hidden_levels=['rack', 'host']
    )

    lines = plain_text.format_domain_tree(summary['domains'])

    assert summary['levels'] == ['zone']
    assert list(lines) == ['zone az1', '  a, b, c, v']


def test_format_policies_says_satisfied_or_violated_once(summary):
    lines = list(plain_text.format_policies(summary['policies']))

    assert [line.split(': ')[:2] for line in lines] == [
        ['violated', 'apart (anti-affinity)'],
        ['violated (soft)', 'even (spread)'],
        ['satisfied', 'near (affinity)'],
    ]
    assert 'max_per_domain is 1' in lines[0]


def test_svg_shows_load_states_and_involved_members(plan):
    svg = report.render_operator_svg(*plan)

    assert {'node2', '56%'} < get_svg_texts(svg)
    assert {'satisfied', 'violated', 'violated (soft)'} < get_svg_texts(svg)
    assert 'a: apart is violated' in get_svg_texts(svg, 'title')


def test_svg_escapes_markup_and_control_characters():
    name = '<script>&"é\0'
    plan = build_plan(
        [build_server(name)],
        {name: name},
        build_policy('spread', name + 'g', name, min_domains=2),
        groups={name + 'g': [name]},
        cloud=Cloud((build_host(name, zone=name),)),
    )

    svg = report.render_operator_svg(*plan)

    assert not get_svg_texts(svg, 'script')
    assert '<script>&"é\\x00' in get_svg_texts(svg)


@pytest.mark.parametrize('member_count', [0, 5, 50, 500])
def test_svg_shows_every_member_within_screen_width(member_count):
    hosts = [
        build_host(f'h{index}', rack=f'r{index // 30}')
        for index in range(member_count // 2 + 1)
    ]
    placements = {
        f's{index}': f'h{index // 2}' for index in range(member_count)
    }
    groups = {f'g{index}': list(placements)[index::40] for index in range(40)}
    cloud = Cloud(tuple(hosts), levels=('zone', 'rack'))
    members = map(build_server, placements)

    svg = report.render_operator_svg(
        *build_plan(members, placements, groups=groups, cloud=cloud)
    )

    assert set(placements) < get_svg_texts(svg, 'title')
    assert int(ElementTree.fromstring(svg).get('width')) <= 1200
