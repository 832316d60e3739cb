"""The scheduler hints, create errors and updates of OS::Nova::Server."""

from unittest import mock

import pytest
from heat.common import exception
from heat.engine.clients.progress import ServerUpdateProgress

from heat_sched_plugins.db import TICKET_HINT
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.resources import group_member
from heat_sched_plugins.resources.port_handover import PortShortage
from heat_sched_plugins.stacks.heat_db import TRACKED_KEY
from heat_sched_plugins.stacks.resource_category import build_group_id

GROUP_ID = build_group_id('root', 'g')


def build_assignment(requires_ticket=True, **member):
    return mock.Mock(
        spec=Assignment,
        ticket='ticket',
        requires_ticket=requires_ticket,
        member=member,
    )


@pytest.mark.parametrize(
    ('assignment', 'hints', 'expected_hints'),
    [
        (None, {'group': 'nova-id'}, {'group': 'nova-id'}),
        (build_assignment(), {'group': GROUP_ID}, {TICKET_HINT: 'ticket'}),
        (build_assignment(False), {'group': GROUP_ID}, None),
        (
            build_assignment(False, reservation='blazar-id'),
            {'group': 'nova-id'},
            {'group': 'nova-id', 'reservation': 'blazar-id'},
        ),
    ],
)
def test_scheduler_hints_have_ticket_and_no_scheduler_group(
    build_server, assignment, hints, expected_hints
):
    server = build_server()
    server.assignment = assignment
    assert server._scheduler_hints(hints) == expected_hints


@pytest.mark.parametrize(
    'error_type', [exception.ResourceInError, PortShortage]
)
def test_create_error_fails_assignment_unless_ports_are_short(
    build_server, monkeypatch, error_type
):
    api, placeholders = mock.Mock(), mock.Mock()
    api.redact_host_names.return_value = 'redacted'
    monkeypatch.setattr(group_member, 'api', api)
    monkeypatch.setattr(group_member, 'placeholders', placeholders)
    server = build_server()
    server.assignment = build_assignment()
    with (
        pytest.raises(exception.ResourceInError) as raised,
        server._handle_create_error(),
    ):
        raise error_type(resource_status='ERROR', status_reason='on host1')
    assert raised.value.kwargs['status_reason'] == 'redacted'
    is_port_shortage = error_type is PortShortage
    assert api.mark_assignment_failed.called != is_port_shortage
    assert bool(placeholders.method_calls) == is_port_shortage


@pytest.mark.parametrize(
    ('old_hints', 'new_hints', 'is_in_place'),
    [
        (None, {'group': GROUP_ID}, True),
        ({'group': GROUP_ID}, None, True),
        ({'group': 'nova-id'}, {'group': GROUP_ID}, True),
        ({'group': GROUP_ID}, {'group': 'nova-id'}, True),
        (None, {'group': 'nova-id'}, False),
        (None, {'group': GROUP_ID, 'same_host': 'other'}, False),
    ],
)
def test_hint_update_is_in_place_only_for_scheduler_group(
    build_server, plugins, old_hints, new_hints, is_in_place
):
    plugins['nova'].client().server_groups.get().members = ['server-id']
    server = build_server()
    assert server._changes_only_group(old_hints, new_hints) == is_in_place


def test_joining_nova_group_is_rejected(build_server, plugins):
    plugins['nova'].client().server_groups.get().members = []
    with pytest.raises(exception.Error):
        build_server()._changes_only_group(
            {'group': GROUP_ID}, {'group': 'nova-id'}
        )


def test_update_fails_if_nova_aborts_resize(build_server, plugins):
    server = build_server()
    server.data_set(TRACKED_KEY, '1')
    resize = ServerUpdateProgress('server-id', 'resize', called=True)
    plugins['nova'].fetch_server().status = 'ACTIVE'
    with pytest.raises(exception.Error):
        server.check_update_complete([resize])


def test_boot_defers_delete_on_termination_of_existing_volume(
    build_server, plugins
):
    devices = [
        {'volume_id': 'existing', 'delete_on_termination': True},
        {'image': 'cirros', 'delete_on_termination': True},
    ]
    server = build_server(block_device_mapping_v2=devices)
    server.assignment = build_assignment()
    mappings = server._build_block_device_mapping_v2(devices)
    flags = [mapping['delete_on_termination'] for mapping in mappings]
    assert flags == [False, True]

    server.data_set(
        'unconfirmed_boot',
        '{"existing_volumes": {"existing": true, "retained": false}}',
    )
    server._confirm_boot()
    volumes = plugins['nova'].client().volumes
    volumes.update_server_volume.assert_called_once_with(
        'server-id', 'existing', 'existing', delete_on_termination=True
    )
    assert server.data() == {}
