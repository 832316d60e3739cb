"""Heat's API rejects an invalid template before it stores a stack."""

import pytest
from heatclient import exc

from tests.fixtures import hot
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_server,
    build_template,
    get_resource,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.smoke


def build_policy_template(type_, **properties):
    return build_template(
        g=build_group(), rule=build_policy('g', type_, **properties)
    )


INVALID_TEMPLATES = {
    'type': (
        build_policy_template('near'),
        ['rule', 'near', 'anti-affinity', 'spread'],
    ),
    'level': (
        build_policy_template('spread', level='row'),
        ['rule', 'row', 'rack'],
    ),
    'property': (
        build_policy_template('spread', skew=1),
        ['rule', 'skew', 'max_skew'],
    ),
    'foreign property': (
        build_policy_template('affinity', max_skew=2),
        ['rule', 'max_skew', 'max_domains'],
    ),
    'missing property': (build_policy_template('survive'), ['rule', 'keep']),
    'fraction': (
        build_policy_template('spread', max_skew=1.5),
        ['rule', 'max_skew', '1.5'],
    ),
    'cycle': (
        build_template(
            left=build_group(get_resource('right')),
            right=build_group(get_resource('left')),
        ),
        ['left', 'right', 'cycle'],
    ),
    'policy on a server': (
        build_template(s=build_server(), rule=build_policy('s', 'affinity')),
        ['rule', 'OS::Scheduler::ResourceGroup'],
    ),
    'name for a group': (
        build_template(g=build_group(), web=build_server(['g'])),
        ['web', 'get_resource'],
    ),
    'member': (
        build_template(g=build_group('wbe'), web=build_server()),
        ['wbe', 'web'],
    ),
}


@pytest.mark.parametrize(
    ('template', 'expected_words'),
    INVALID_TEMPLATES.values(),
    ids=INVALID_TEMPLATES,
)
def test_validation_error_names_resource_and_choices(
    cloud, template, expected_words
):
    with pytest.raises(exc.HTTPBadRequest) as error:
        cloud.create_stack(template)
    for word in expected_words:
        assert word in error.value.error['error']['message']


def test_nested_template_error_is_reported_at_root(cloud):
    with pytest.raises(exc.HTTPBadRequest, match='inner/rule.*row'):
        cloud.create_stack(
            build_template(inner=hot.build_resource('child.yaml')),
            files={'child.yaml': build_policy_template('spread', level='row')},
        )


def test_group_of_another_stack_is_rejected(cloud):
    other = cloud.create_stack(
        build_template(g=build_group(), outputs={'id': get_resource('g')})
    )
    template = build_template(
        g=build_group(), s=build_server([other.get_outputs()['id']])
    )
    assert (
        'another stack' in cloud.create_stack(template, expect=FAILED).reason
    )
    assert cloud.count_boots() == 0


@pytest.mark.parametrize('name', ['ResourceGroup', 'Policy', 'ServerGroup'])
def test_resource_type_describes_each_property(cloud, name):
    heat, name = cloud.get_heat_client(), f'OS::Scheduler::{name}'
    (summary,) = heat.resource_types.list(
        filters={'name': name}, with_description=True
    )
    schema = heat.resource_types.get(name)
    entries = schema['properties'] | schema['attributes']
    assert summary._info['description']
    assert all(entry['description'] for entry in entries.values())
