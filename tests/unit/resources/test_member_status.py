"""The member states that Heat's group types read."""

from unittest import mock

import pytest
from heat.engine import resource

from heat_sched_plugins.resources import member_status
from heat_sched_plugins.stacks import heat_db
from tests.fixtures import hot


def build_row(name, action, data_keys):
    row = mock.Mock(
        id=1,
        stack_id='nested',
        action=action,
        status='FAILED',
        created_at=None,
        replaced_by=None,
        data=[
            mock.Mock(key=key, value='1', redact=False) for key in data_keys
        ],
    )
    row.name = name
    return row


@pytest.mark.parametrize(
    ('has_groups', 'data_keys', 'expected_status'),
    [
        (True, [], 'COMPLETE'),
        (False, [heat_db.TRACKED_KEY], 'COMPLETE'),
        (False, [], 'FAILED'),
    ],
    ids=['group', 'former member', 'no group'],
)
def test_intact_failed_member_counts_with_group_or_former_member(
    load_stack, monkeypatch, has_groups, data_keys, expected_status
):
    rows = {
        'intact': build_row('intact', 'UPDATE', data_keys),
        'uncreated': build_row('uncreated', 'CREATE', []),
    }
    client = mock.Mock()
    client.list_stack_resources.return_value = [
        {'resource_name': name, 'resource_status': 'FAILED'} for name in rows
    ]
    monkeypatch.setattr(resource.Resource, 'rpc_client', lambda _: client)
    monkeypatch.setattr(
        heat_db.db_api, 'resource_get_all_by_root_stack', lambda *_: rows
    )
    monkeypatch.setattr(member_status.api, 'has_groups', lambda *_: has_groups)
    definition = hot.build_heat_resource_group(2, hot.build_server())
    group = load_stack(web=definition)['web']
    group.id, group.resource_id, group.data = 1, 'nested', dict

    members = group.rpc_client().list_stack_resources(None, 'nested')
    statuses = [member['resource_status'] for member in members]
    assert statuses == [expected_status, 'FAILED']
