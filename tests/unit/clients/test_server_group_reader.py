"""One group with a member in a down cell does not hide the others."""

from unittest import mock

import pytest
from novaclient import exceptions as nova_errors

from heat_sched_plugins import exception
from heat_sched_plugins.clients import sessions
from heat_sched_plugins.clients.server_group_reader import (
    ServerGroupReader,
    ServerGroupUnreachable,
)

GROUP = {'members': ['a'], 'policy': 'affinity', 'rules': {}}


@pytest.fixture
def nova(monkeypatch):
    """Return a client on which the list of groups fails."""
    client = mock.Mock()
    client.server_groups.list.side_effect = nova_errors.ClientException(500)
    client.servers.get.return_value.server_groups = ['group']
    client.server_groups.get.return_value.to_dict.return_value = GROUP
    monkeypatch.setattr(sessions, 'get_nova_client', lambda *_: client)
    return client


def test_groups_are_read_singly_if_list_fails(nova):
    assert ServerGroupReader().list_groups('a') == [GROUP]


@pytest.mark.parametrize(
    ('status', 'error_type'),
    [(500, ServerGroupUnreachable), (503, exception.ServiceUnavailable)],
)
def test_only_internal_error_is_specific_to_group(nova, status, error_type):
    nova.server_groups.get.side_effect = nova_errors.ClientException(status)
    with pytest.raises(exception.ServiceUnavailable) as error:
        ServerGroupReader().list_groups('a')
    assert error.type is error_type
