"""The locator never reports a server in a down cell as deleted."""

import uuid

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.clients import locator
from heat_sched_plugins.model.cloud import Kind

SERVER_IDS = [str(uuid.UUID(int=number)) for number in range(10)]
RESOURCES = [(Kind.SERVER, server_id) for server_id in SERVER_IDS]
ERROR_BODY = {'computeFault': {'message': 'Unexpected API Error.'}}


def build_document(server_id):
    return {
        'id': server_id,
        'name': 'web',
        'tenant_id': 'project',
        'status': 'ACTIVE',
        'OS-EXT-SRV-ATTR:hypervisor_hostname': 'node1',
    }


def list_all_but_first_server(api):
    for server_ids in (SERVER_IDS[1:], []):
        documents = list(map(build_document, server_ids))
        api.add_response('/servers/detail', {'servers': documents})


@pytest.mark.parametrize(
    ('status', 'body'),
    [
        (500, ERROR_BODY),
        (200, {'server': {'id': SERVER_IDS[0], 'status': 'UNKNOWN'}}),
    ],
)
def test_unlisted_server_in_down_cell_raises(api, status, body):
    list_all_but_first_server(api)
    api.add_response(f'/servers/{SERVER_IDS[0]}', body, status)

    with pytest.raises(exception.ServerUnreachable, match=SERVER_IDS[0]):
        locator.get_locations(RESOURCES, 'project')


def test_unlisted_server_that_is_not_found_is_omitted(api):
    list_all_but_first_server(api)
    api.add_response(f'/servers/{SERVER_IDS[0]}', ERROR_BODY, 404)

    assert list(locator.get_locations(RESOURCES, 'project')) == SERVER_IDS[1:]


def test_failed_list_request_falls_back_to_single_requests(api):
    api.add_response('/servers/detail', ERROR_BODY, 500)
    for server_id in SERVER_IDS:
        body = {'server': build_document(server_id)}
        api.add_response(f'/servers/{server_id}', body)

    assert sorted(locator.get_locations(RESOURCES, 'project')) == SERVER_IDS
