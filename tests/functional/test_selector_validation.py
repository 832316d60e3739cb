"""Heat's API rejects a selector that would miss servers."""

import pytest
import sqlalchemy as sa
from heatclient import exc

from tests.fixtures.hot import (
    build_group,
    build_heat_resource_group,
    build_policy,
    build_resource,
    build_server,
    build_template,
    get_attr,
)

FILES = {'unit.yaml': build_template(server=build_server())}


def build_selector_template(selector, **resources):
    return build_template(
        g=build_group(selector),
        p=build_policy('g', 'anti-affinity'),
        **resources,
    )


def test_selector_that_misses_servers_is_rejected_before_any_boot(cloud):
    resources = {
        'web': build_heat_resource_group(2, build_resource('unit.yaml')),
        'remote': build_resource(
            'OS::Heat::Stack', template=get_attr('text', 'value')
        )
        | {'depends_on': 'g'},
        'text': build_resource('OS::Heat::RandomString'),
    }
    for selector in ('web/*/sever', '*'):
        with pytest.raises(exc.HTTPBadRequest) as error:
            cloud.create_stack(
                build_selector_template(selector, **resources), files=FILES
            )
        message = error.value.error['error']['message']
        assert f'members has {selector!r}' in message
    assert cloud.count_boots() == 0


def test_globbed_groups_are_separated(cloud):
    cloud.configure_hosts([{}, {'vcpus': 2}])
    template = build_selector_template(
        'part*',
        part1=build_group('a'),
        part2=build_group('b'),
        a=build_server(),
        b=build_server(),
    )
    stack = cloud.create_stack(template)
    assert stack.get_attributes('g')['members'] == ['part1', 'part2']
    assert len(set(stack.get_hosts().values())) == 2


def test_stored_stack_with_a_rejected_selector_can_be_deleted(cloud):
    web = build_heat_resource_group(2, build_resource('unit.yaml'))
    stack = cloud.create_stack(
        build_selector_template('web/*/server', web=web), files=FILES
    )
    cloud.execute_sql(
        'heat',
        sa.text(
            'UPDATE raw_template SET template = '
            "REPLACE(template, 'web/*/server', 'web/*/sever')"
        ),
    )
    with pytest.raises(exc.HTTPBadRequest, match='sever'):
        stack.update()
    stack.delete()
    assert cloud.get_api_client().nova('GET', '/servers')['servers'] == []


def test_update_renames_a_selected_resource_in_a_scaling_group(cloud):
    def build_version(name):
        pool = build_resource(
            'OS::Heat::AutoScalingGroup',
            min_size=2,
            max_size=2,
            resource=build_resource(f'{name}.yaml'),
        )
        return {
            'template': build_selector_template(f'pool/*/{name}', pool=pool),
            'files': {
                f'{name}.yaml': build_template(**{name: build_server()})
            },
        }

    stack = cloud.create_stack(**build_version('old'))
    stack.update(**build_version('new'))
    hosts = stack.get_hosts()
    assert sorted(stack.get_attributes('g')['members']) == sorted(hosts)
    assert len(set(hosts.values())) == 2
    assert all(path.endswith('/new') for path in hosts)
