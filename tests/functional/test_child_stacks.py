"""The members of OS::Heat::Stack and AWS::CloudFormation::Stack."""

import contextlib
import functools
import http.server
import json
import threading

import pytest
from heatclient import exc

from heat_sched_plugins.db.models import Plan
from tests.fixtures import hot, leases, moves, polling
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_resource,
    build_server,
    build_servers,
    build_template,
    get_attr,
    get_param,
    get_resource,
)
from tests.fixtures.runbooks import run_command
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.clusters


def build_child(template, **properties):
    return build_resource(
        'OS::Heat::Stack', template=json.dumps(template), **properties
    )


def build_parent(*selectors, **resources):
    return build_template(
        g=build_group(*selectors),
        p=build_policy('g', 'anti-affinity'),
        **resources,
    )


def get_child(cloud, parent, path='c'):
    return cloud.get_stack(parent.get_resources()[path].physical_resource_id)


def get_locations(parent, child):
    """Return the locations in a parent and its child c, by path."""
    return parent.get_locations() | {
        f'c/{path}': location
        for path, location in child.get_locations().items()
    }


def count_hosts(locations):
    return len({location.host for location in locations.values()})


def list_planned_stack_ids(database):
    return {plan.root_stack_id for plan in database.list_rows(Plan)}


@contextlib.contextmanager
def serve_directory(directory):
    """Yield the loopback URL of a directory."""
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=directory
    )
    with http.server.ThreadingHTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f'http://127.0.0.1:{server.server_port}'
        finally:
            server.shutdown()


def test_members_of_each_kind_of_stack_share_one_plan(
    cloud, database, tmp_path
):
    cloud.configure_hosts([{}] * 3)
    cloud_formation = build_template(
        parameters={'flavor': 'string'},
        s=build_server(flavor=get_param('flavor')),
    )
    (tmp_path / 'cfn.json').write_text(json.dumps(cloud_formation))
    child_template = build_template(
        parameters={'group': 'string'},
        s=build_server(),
        data=hot.build_volume(get_param('group')),
    )
    with serve_directory(tmp_path) as url:
        template = build_parent(
            '*',
            a=build_server(),
            storage=build_group(),
            c=build_child(
                child_template,
                parameters={'group': get_resource('storage')},
                context={'region_name': 'RegionOne'},
            ),
            cfn=build_resource(
                'AWS::CloudFormation::Stack',
                TemplateURL=f'{url}/cfn.json',
                Parameters={'flavor': 'c2'},
            ),
        )
        preview = cloud.get_heat_client().stacks.preview(
            stack_name='preview', template=template
        )
        stack = cloud.create_stack(template)
        child = get_child(cloud, stack)
        locations = get_locations(stack, child)
        assert locations.keys() == {'a', 'c/s', 'c/data', 'cfn/s'}
        assert count_hosts(locations) == 4
        assert database.count_plans(stack) == 1
        assert {
            row.path: (row.root_stack_id, row.host)
            for row in database.list_assignments()
        } == {path: (stack.id, item.host) for path, item in locations.items()}
        assert stack.get_attributes('g')['placements'] in [
            entry['attributes'].get('placements')
            for entry in preview.resources
            if isinstance(entry, dict)
        ]
        assert moves.is_move_rejected(cloud, locations['c/s'].id)

        cloud_formation['resources']['extra'] = build_server()
        (tmp_path / 'cfn.json').write_text(json.dumps(cloud_formation))
        assert '4 hosts' in stack.assert_update_rejected()
    stack.delete()
    assert cloud.count_boots() == 3
    database.assert_empty()


def test_operations_on_a_child_keep_the_policy_of_its_parent(cloud, database):
    cloud.configure_hosts([{}] * 3)

    def build_child_template(**resources):
        return build_template(
            pool=hot.build_scaling_group(build_server()),
            **hot.build_scaling_policies('pool'),
            **resources,
        )

    def build_version(**resources):
        child = build_child(build_child_template(**resources))
        return build_parent('*', a=build_server(), c=child)

    stack = cloud.create_stack(build_version())
    child = get_child(cloud, stack)
    initial_locations = get_locations(stack, child)

    failing = build_resource('OS::Heat::TestResource', fail=True)
    stack.update(
        build_version(s=build_server(), gate=failing | {'depends_on': 's'}),
        disable_rollback=False,
        expect='ROLLBACK_COMPLETE',
    )
    assert get_locations(stack, child) == initial_locations

    child.signal_resource('grow')
    assert count_hosts(get_locations(stack, child)) == 3
    child.signal_resource('grow')
    assert 'is rejected' in str(leases.get_event_messages(child, 'pool'))
    assert '4 hosts' in stack.assert_update_rejected(
        build_version(s=build_server())
    )
    extended = build_child_template(s=build_server())
    assert '4 hosts' in child.assert_update_rejected(extended)

    child.signal_resource('shrink')
    child.update(extended)
    locations = get_locations(stack, child)
    assert len(locations) == count_hosts(locations) == 3
    assert set(stack.get_attributes('g')['members']) == locations.keys()
    assert cloud.count_boots() == 5

    cloud.migrate_server(
        locations['c/s'].id, host=locations['a'].host, force=True
    )
    (finding,), _ = run_command(cloud, 'audit', code=1)
    assert (finding['stack_id'], finding['policy']) == (stack.id, 'p')
    run_command(cloud, 'repair', child.name, '--apply')
    assert count_hosts(get_locations(stack, child)) == 3
    spare_host = cloud.configure_hosts([{}] * 4)[3]
    drained_host = child.get_locations()['s'].host
    run_command(cloud, 'drain', drained_host, '--apply')
    assert child.get_locations()['s'].host == spare_host
    stack.delete()
    database.assert_empty()


def test_groups_of_children_are_planned_together(cloud, database):
    cloud.configure_hosts([{'vcpus': 2}] * 2)
    pair = hot.build_group_template(2)
    pair['outputs'] = {'layout': {'value': get_attr('g', 'placements')}}
    template = build_template(**dict.fromkeys('cde', build_child(pair)))
    with pytest.raises(exc.HTTPBadRequest, match='VCPU|vCPU'):
        cloud.get_heat_client().stacks.preview(
            stack_name='preview', template=template
        )
    stack = cloud.create_stack(template, expect=FAILED)
    assert not cloud.count_boots()

    retained = build_child(pair) | {'deletion_policy': 'Retain'}
    stack.update(build_template(c=retained))
    child = get_child(cloud, stack)
    locations = child.get_locations()
    assert child.get_outputs()['layout'].keys() == {'s0', 's1'}
    assert list_planned_stack_ids(database) == {stack.id}

    # On stock Heat, a failed check would make the update replace the child.
    cloud.migrate_server(
        locations['s0'].id, host=locations['s1'].host, force=True
    )
    stack.check(expect=FAILED)
    stack.update()
    assert get_child(cloud, stack).id == child.id
    leases.run_admin_cli(cloud, 'repair', child.name, '--apply')
    assert count_hosts(child.get_locations()) == 2

    stack.delete()
    assert list_planned_stack_ids(database) == {child.id}
    assert moves.is_move_rejected(cloud, locations['s0'].id)
    child.delete()
    assert cloud.count_boots() == 2
    database.assert_empty()


def test_existing_child_joins_unless_it_has_its_own_plan(cloud, database):
    cloud.configure_hosts([{}] * 2)
    plain, grouped = build_servers(1, None), hot.build_group_template(1)
    children = {
        'c': build_child(build_template(**plain)),
        'own': build_child(build_template(**plain)),
    }
    stack = cloud.create_stack(build_template(**children))
    database.assert_empty()
    child, own = get_child(cloud, stack), get_child(cloud, stack, 'own')
    # The stored state is now that of a child that release 0.2.0 has planned.
    own.update(grouped)
    own_server = own.get_locations()['s0']
    own_group_id = own.get_resources()['g'].physical_resource_id

    children['own'] = build_child(grouped)
    assert 'plan of its own' in stack.assert_update_rejected(
        build_parent('*', **children)
    )
    stack.update(build_parent('a', 'c', a=build_server(), **children))
    assert count_hosts(get_locations(stack, child)) == 2
    assert list_planned_stack_ids(database) == {stack.id, own.id}
    assert own.get_locations()['s0'] == own_server
    assert own.get_resources()['g'].physical_resource_id == own_group_id
    assert cloud.count_boots() == 3

    stack.mark_unhealthy('c')
    stack.update()
    replacement = get_child(cloud, stack)
    assert replacement.id != child.id
    locations = get_locations(stack, replacement)
    assert count_hosts(locations) == 2
    assert database.get_physical_ids() == {
        location.id for location in (*locations.values(), own_server)
    }
    stack.delete()
    database.assert_empty()


def test_group_that_only_a_template_url_declares_is_planned(
    cloud, database, tmp_path
):
    cloud.configure_hosts([{'vcpus': 2}, {}])
    nested = build_parent('*', **build_servers(2, None))
    (tmp_path / 'cfn.json').write_text(json.dumps(nested))
    with serve_directory(tmp_path) as url:
        resource = build_resource(
            'AWS::CloudFormation::Stack', TemplateURL=f'{url}/cfn.json'
        )
        stack = cloud.create_stack(build_template(cfn=resource))
    assert count_hosts(stack.get_locations()) == 2
    assert database.get_physical_ids() == set(stack.get_ids().values())


def test_lease_in_a_child_is_queued_released_and_restored(cloud, database):
    cloud.configure_hosts([{'vcpus': 4}])
    blocker = cloud.boot_server('c4')
    job = leases.build_leased_template(wait=leases.HOUR, lifetime='long')
    stack = cloud.create_stack(build_template(c=build_child(job)), wait=False)
    polling.wait_until(
        lambda: any(
            resource.physical_resource_id
            for resource in stack.get_resources().values()
        ),
        'the child stack',
    )
    child = get_child(cloud, stack)
    leases.wait_for_queue_position(child, 1)
    cloud.get_api_client().nova('DELETE', f'/servers/{blocker.id}')
    stack.wait_for_action('CREATE_COMPLETE')

    leases.release_stack(cloud, database, stack)
    assert leases.get_statuses(child) == {'s0': leases.SHELVED_OFFLOADED}
    stack.update()
    assert leases.get_statuses(child) == {'s0': 'ACTIVE'}
    stack.delete()
    database.wait_until_empty()
