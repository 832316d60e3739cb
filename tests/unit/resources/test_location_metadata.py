"""Heat's create and update of a server that has location metadata."""

import types
from unittest import mock

import pytest

from heat_sched_plugins.conductor import location_metadata
from heat_sched_plugins.stacks.heat_db import MANAGED_METADATA_KEY

LOCATION = {'placement:zone': 'az1'}
OWN = {'role': 'db'}


@pytest.fixture
def server(build_server, monkeypatch):
    monkeypatch.setattr(
        location_metadata, 'get_managed_keys', lambda *_: set(LOCATION)
    )
    monkeypatch.setattr(
        location_metadata, 'build_create_metadata', lambda *_: LOCATION
    )
    return build_server(metadata=OWN)


def test_create_call_has_own_and_location_metadata(server):
    create_server = mock.Mock()

    server.create_with_location(create_server, 'row', meta=OWN, name='a')

    create_server.assert_called_once_with('row', meta=OWN | LOCATION, name='a')
    assert server.data() == {MANAGED_METADATA_KEY: 'placement:zone'}


def test_update_neither_deletes_nor_drops_managed_keys(server, plugins):
    server.data_set(MANAGED_METADATA_KEY, 'placement:zone')
    nova_server = types.SimpleNamespace(metadata={'old': '1'} | LOCATION)
    plugins['nova'].get_server.return_value = nova_server
    plugins['nova'].meta_serialize = dict
    template_diff = server.t.freeze() - server.t.freeze()

    (rebuild,) = server.handle_update(
        server.t, template_diff, {'metadata': OWN, 'image': 'cirros'}
    )

    plugins['nova'].meta_update.assert_called_once_with(nova_server, OWN)
    assert nova_server.metadata == {'old': '1'}
    assert rebuild.handler_kwargs['meta'] == OWN | LOCATION
