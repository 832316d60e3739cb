"""The links of child stacks, on Heat's own database schema."""

import pytest
from heat.common import short_id
from heat.common.context import RequestContext
from heat.db import api as db_api
from heat.db import models
from heat.engine.resource import Resource
from oslo_db.sqlalchemy import enginefacade

from heat_sched_plugins.stacks import heat_db, heat_links

PROJECT = 'project-a'
OTHER_PROJECT = 'project-b'


@pytest.fixture
def context(monkeypatch):
    """Return an admin context whose transactions use an empty database."""
    manager = enginefacade.transaction_context()
    manager.configure(connection='sqlite://')
    models.BASE.metadata.create_all(manager.writer.get_engine())
    monkeypatch.setattr(
        db_api.context_manager._root, '_root_factory', manager._factory
    )
    return RequestContext(is_admin=True)


def create_stack(context, name, project=PROJECT):
    template = db_api.raw_template_create(context, {'template': {}})
    values = {
        'name': name,
        'tenant': project,
        'raw_template_id': template.id,
        'disable_rollback': True,
        'backup': False,
        'nested_depth': 0,
    }
    return db_api.stack_create(context, values)


def create_resource(context, stack, name, physical_id=None):
    values = {
        'name': name,
        'stack_id': stack.id,
        'root_stack_id': stack.id,
        'physical_resource_id': physical_id,
        'action': 'CREATE',
        'status': 'IN_PROGRESS',
    }
    return db_api.resource_create(context, values)


def create_owner(context, parent):
    """Return an OS::Heat::Stack in its create, and the name of its child."""
    row = create_resource(context, parent, 'my-child')
    name = Resource.reduce_physical_resource_name(
        f'{parent.name}-{row.name}-{short_id.get_id(row.uuid)}', 255
    )
    set_link_key(context, row, name)
    return row, name


def set_link_key(context, row, name):
    db_api.resource_data_set(
        context, row.id, heat_links.LINKED_STACK_KEY, name
    )


def update_resource(context, row, **values):
    db_api.resource_update_and_save(context, row.id, values)


def get_root_id(context, stack):
    *_, root_row = heat_db.iter_ancestor_rows(context, stack.id)
    return root_row.id


def find_server(context, parent, owner_name='my-child'):
    record_set = heat_db.ResourceRecordSet(context, parent.id)
    return record_set.find_record(f'{owner_name}/server')


@pytest.mark.parametrize('parent_name', ['my-parent', 'p' * 250])
def test_link_lasts_from_before_the_id_is_stored_until_deletion(
    context, parent_name
):
    parent = create_stack(context, parent_name)
    owner, name = create_owner(context, parent)
    found = heat_links.find_owner_row(context, PROJECT, name, None)
    assert found.id == owner.id

    child = create_stack(context, name)
    server = create_resource(context, child, 'server')
    for values in ({}, {'physical_resource_id': child.id}):
        update_resource(context, owner, **values)
        assert get_root_id(context, child) == parent.id
        assert find_server(context, parent).id == server.id

    update_resource(context, owner, action='DELETE', status='COMPLETE')
    assert get_root_id(context, child) == child.id
    assert not find_server(context, parent)


def test_stack_of_another_project_with_the_same_name_is_not_linked(context):
    parent = create_stack(context, 'parent')
    _, name = create_owner(context, parent)
    other = create_stack(context, name, OTHER_PROJECT)
    create_resource(context, other, 'server')
    assert get_root_id(context, other) == other.id
    assert not find_server(context, parent)


@pytest.mark.parametrize('state', ['COMPLETE', 'FAILED'])
def test_stack_that_reuses_the_name_of_a_child_is_not_linked(context, state):
    parent = create_stack(context, 'parent')
    owner, name = create_owner(context, parent)
    physical_id = 'deleted-child' if state == 'COMPLETE' else None
    update_resource(
        context, owner, status=state, physical_resource_id=physical_id
    )
    other = create_stack(context, name)
    create_resource(context, other, 'server')
    assert get_root_id(context, other) == other.id
    assert not find_server(context, parent)


@pytest.mark.parametrize('project', [PROJECT, OTHER_PROJECT])
def test_adopted_id_and_key_are_not_a_link(context, project):
    stack = create_stack(context, 'parent-adopted-aaaaaaaaaaaa')
    create_resource(context, stack, 'server')
    parent = create_stack(context, 'parent', project)
    adopted = create_resource(context, parent, 'adopted', stack.id)
    set_link_key(context, adopted, stack.name)
    assert get_root_id(context, stack) == stack.id
    assert not find_server(context, parent, 'adopted')
