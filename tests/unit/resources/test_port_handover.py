"""How a server gets back the ports that its failed replacement detached."""

import json
import types
from unittest import mock

import pytest

from heat_sched_plugins.resources import port_handover
from heat_sched_plugins.stacks import heat_engine
from heat_sched_plugins.stacks.heat_db import DETACHED_PORTS_KEY


def build_row(row_id, name, physical_id):
    return types.SimpleNamespace(
        id=row_id,
        uuid=f'uuid-{row_id}',
        name=name,
        physical_resource_id=physical_id,
    )


#: The resources of the stack. The server under test is row 10.
ROWS = [
    build_row(9, 'server', 'earlier-version'),
    build_row(10, 'server', 'server-id'),
    build_row(11, 'server', 'replacement'),
    build_row(12, 'other', 'other-resource'),
    build_row(13, 'server', 'second-replacement'),
    build_row(14, 'server', None),
]


@pytest.fixture
def server(build_server, plugins, monkeypatch):
    """Return an active server from which the port "port" was detached."""
    monkeypatch.setattr(
        heat_engine.db_api,
        'resource_get_all_active_by_stack',
        lambda _context, _stack_id: {row.id: row for row in ROWS},
    )
    monkeypatch.setattr(
        port_handover.api,
        'get_orphaned_physical_id',
        {'uuid-14': 'unrecorded-replacement'}.get,
    )
    plugins['nova'].client().servers.get().status = 'ACTIVE'
    plugins['nova'].fetch_server().status = 'ACTIVE'
    server = build_server()
    detached_ports = [['port', 'network', '10.0.0.5']]
    server.data_set(DETACHED_PORTS_KEY, json.dumps(detached_ports))
    return server


def set_port_devices(plugins, **device_ids):
    plugins['neutron'].client().show_port.side_effect = lambda port_id: {
        'port': {'id': port_id, 'device_id': device_ids[port_id]}
    }


@pytest.mark.parametrize(
    'device_id',
    ['replacement', 'second-replacement', 'unrecorded-replacement'],
)
def test_restore_ports_detaches_port_from_replacement(
    server, plugins, device_id
):
    set_port_devices(plugins, port=device_id)
    list(server.restore_ports())
    nova = plugins['nova']
    nova.interface_detach.assert_called_once_with(device_id, 'port')
    nova.interface_attach.assert_called_once_with('server-id', 'port')
    assert server.list_detached_ports() == []


@pytest.mark.parametrize('status', ['ACTIVE', 'ERROR'])
@pytest.mark.parametrize(
    'device_id', ['earlier-version', 'other-resource', 'other-stack']
)
def test_restore_ports_skips_port_of_unrelated_server(
    server, plugins, events, device_id, status
):
    detached_ports = [['taken', 'network', None], ['free', 'network', None]]
    server.data_set(DETACHED_PORTS_KEY, json.dumps(detached_ports))
    set_port_devices(plugins, taken=device_id, free='')
    nova = plugins['nova']
    nova.fetch_server().status = status
    list(server.restore_ports())
    nova.interface_detach.assert_not_called()
    plugins['neutron'].client().update_port.assert_not_called()
    nova.interface_attach.assert_called_once_with('server-id', 'free')
    assert server.list_detached_ports() == []
    (event,) = events
    assert 'taken' in event and device_id in event


def test_restore_ports_unbinds_port_of_replacement_in_error(server, plugins):
    set_port_devices(plugins, port='replacement')
    nova = plugins['nova']
    nova.fetch_server.side_effect = [
        mock.Mock(status=status) for status in ('BUILD', 'ERROR')
    ]
    list(server.restore_ports())
    nova.interface_detach.assert_not_called()
    plugins['neutron'].client().update_port.assert_called_once_with(
        'port', {'port': {'device_id': '', 'device_owner': ''}}
    )
    nova.interface_attach.assert_called_once_with('server-id', 'port')


def test_restore_ports_keeps_port_that_is_still_attached(server, plugins):
    set_port_devices(plugins, port='server-id')
    list(server.restore_ports())
    plugins['nova'].interface_attach.assert_not_called()
    assert server.list_detached_ports() == []


def test_restore_ports_recreates_deleted_port(server, plugins):
    neutron = plugins['neutron']
    neutron.client().show_port.return_value = {'port': None}
    server._stored_properties_data = {'security_groups': ['web']}
    server.store_external_ports = mock.Mock()
    list(server.restore_ports())
    plugins['nova'].interface_attach.assert_called_once_with(
        'server-id',
        net_id='network',
        fip='10.0.0.5',
        security_groups=neutron.get_secgroup_uuids.return_value,
    )
    neutron.get_secgroup_uuids.assert_called_once_with(['web'])


def test_restore_ports_does_nothing_for_server_in_error(server, plugins):
    plugins['nova'].client().servers.get().status = 'ERROR'
    list(server.restore_ports())
    plugins['nova'].interface_attach.assert_not_called()
    assert len(server.list_detached_ports()) == 1


@pytest.mark.parametrize(
    ('addresses', 'expected_indexes'),
    [(set(), [0]), ({'10.0.0.1'}, [0, 1]), (None, [0, 1, 2])],
)
def test_detach_ports_keeps_nova_ports_unless_address_is_needed(
    build_server, plugins, addresses, expected_indexes
):
    server = build_server(networks=[{'port': 'port0'}])
    server.translate_properties = mock.Mock()
    # Nova created ports 1 and 2. Port 3 was attached outside the stack.
    external_ports = [{'id': f'port{index}'} for index in range(3)]
    server.data_set('external_ports', json.dumps(external_ports))
    plugins['nova'].get_server().interface_list.return_value = [
        mock.Mock(
            port_id=f'port{index}',
            net_id='network',
            fixed_ips=[{'ip_address': f'10.0.0.{index}'}],
        )
        for index in range(4)
    ]
    assert server.detach_ports_for_replacement(addresses)
    assert json.loads(server.data()[DETACHED_PORTS_KEY]) == [
        [f'port{index}', 'network', f'10.0.0.{index}']
        for index in expected_indexes
    ]
    assert plugins['nova'].interface_detach.call_count == len(expected_indexes)
