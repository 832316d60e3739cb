"""The requests, credentials, microversions and pagination of each client."""

import subprocess
import sys
import uuid

import pytest
from keystoneauth1 import exceptions as keystone_errors

from heat_sched_plugins import exception
from heat_sched_plugins.clients import (
    admin_servers,
    cinder_api,
    glance_api,
    heat_api,
    locator,
    nova_api,
    sessions,
)
from heat_sched_plugins.model.cloud import Flavor, Kind

SIZES = {'vcpus': 2, 'ram': 512, 'disk': 10, 'swap': 0, 'extra_specs': {}}


def build_server_document(server_id, project_id='project'):
    return {
        'id': server_id,
        'name': 'web',
        'tenant_id': project_id,
        'status': 'ACTIVE',
        'image': '',
        'flavor': {**SIZES, 'original_name': 'small', 'ephemeral': 1},
        'OS-EXT-SRV-ATTR:hypervisor_hostname': 'node1',
        'OS-EXT-STS:task_state': None,
        'os-extended-volumes:volumes_attached': [],
    }


def add_pages(api, path, key, *pages):
    for page in (*pages, []):
        api.add_response(path, {key: page})


def get_query_values(api, name):
    return [request.query.get(name) for request in api.requests]


def test_package_import_does_not_import_heat():
    script = 'import sys, heat_sched_plugins.clients; print(*sys.modules)'

    output = subprocess.check_output([sys.executable, '-c', script], text=True)

    assert not {'heat', sessions.__name__} & set(output.split())


def test_list_servers_reads_all_pages_and_skips_partial_records(api):
    first_page = [{'id': 'in-down-cell'}, build_server_document('a')]
    second_page = [build_server_document('b')]
    add_pages(api, '/servers/detail', 'servers', first_page, second_page)

    servers = list(admin_servers.list_servers(host='node1'))

    assert [server.id for server in servers] == ['a', 'b']
    assert servers[0].flavor == Flavor('small', 2, 512, 10, 1)
    assert servers[0].boots_from_volume
    assert api.requests[0].query == {'all_tenants': '1', 'host': 'node1'}
    assert get_query_values(api, 'marker') == [None, 'a', 'b']
    assert api.get_versions() == {'compute 2.96'}


def test_get_server_sends_one_request(api):
    add_pages(api, '/servers/detail', 'servers', [build_server_document('a')])

    assert admin_servers.get_server('a').host == 'node1'
    assert admin_servers.get_server('b') is None
    assert get_query_values(api, 'uuid') == ['a', 'b']


def test_list_server_ids_reads_all_pages(api):
    add_pages(api, '/servers', 'servers', [{'id': 'a'}], [{'id': 'b'}])

    assert nova_api.list_server_ids() == {'a', 'b'}
    assert set(get_query_values(api, 'all_tenants')) == {'1'}


def test_list_flavors_reads_all_pages_including_private_flavors(api):
    pages = (
        [{**SIZES, 'id': name, 'name': name, 'OS-FLV-EXT-DATA:ephemeral': 1}]
        for name in 'ab'
    )
    add_pages(api, '/flavors/detail', 'flavors', *pages)

    assert nova_api.list_flavors() == [
        Flavor(name, 2, 512, 10, 1) for name in 'ab'
    ]
    assert get_query_values(api, 'marker') == [None, 'a', 'b']
    assert set(get_query_values(api, 'is_public')) == {'None'}


def test_list_server_groups_reads_all_pages(api):
    groups = [{'id': name, 'members': [name]} for name in 'abc']
    add_pages(
        api, '/os-server-groups', 'server_groups', groups[:2], groups[2:]
    )

    assert nova_api.list_server_groups() == groups
    assert get_query_values(api, 'offset') == [None, '2', '3']
    assert set(get_query_values(api, 'all_projects')) == {'True'}


def test_start_live_migration_accepted_returns_none(api):
    api.add_response('/servers/a/action', status=202, method='POST')

    assert nova_api.start_live_migration('a', 'node2') is None
    assert api.requests[0].body == {
        'os-migrateLive': {'host': 'node2', 'block_migration': 'auto'}
    }


@pytest.mark.parametrize('status', [400, 404, 409])
def test_start_live_migration_rejected_returns_reason(api, status):
    body = {'error': {'message': 'No valid host'}}
    api.add_response('/servers/a/action', body, status, 'POST')

    assert 'No valid host' in nova_api.start_live_migration('a', 'node2')


def test_list_migrations_returns_documents(api):
    migration = {'id': 1, 'uuid': 'm', 'memory_total_bytes': 8}
    for path in ('/os-migrations', '/servers/a/migrations'):
        api.add_response(path, {'migrations': [migration]})

    assert nova_api.list_migrations('a') == [migration]
    assert nova_api.list_migration_progress('a') == [migration]
    assert api.requests[0].query == {'instance_uuid': 'a'}


def test_disable_compute_service_sends_reason(api):
    service = {'id': 's', 'state': 'up', 'status': 'enabled'}
    api.add_response('/os-services', {'services': [service]})
    api.add_response('/os-services/s', {'service': service}, method='PUT')

    assert nova_api.get_compute_service('node1') == service
    nova_api.disable_compute_service('s', 'drain')

    list_request, update_request = api.requests
    assert list_request.query == {'host': 'node1', 'binary': 'nova-compute'}
    assert update_request.body == {
        'status': 'disabled',
        'disabled_reason': 'drain',
    }


def test_probe_server_create_sends_both_tokens_and_returns_error(api):
    api.add_response('/servers', {'forbidden': {}}, 403, 'POST')
    user_session = api.create_session('user-token')

    response = nova_api.probe_server_create(user_session, {'name': 'probe'})

    [request] = api.requests
    assert response.status_code == 403
    assert request.body == {'server': {'name': 'probe'}}
    assert request.headers['X-Auth-Token'] == 'user-token'
    assert request.headers['X-Service-Token'] == 'service-token'


def test_create_user_nova_client_sends_both_tokens(api, monkeypatch):
    monkeypatch.setattr(sessions.heat_config, 'get_ssl_options', lambda _: {})
    api.add_response('/servers/a', {'server': {'id': 'a'}})
    arguments = {'session': api.create_session('user-token')}

    sessions.create_user_nova_client('2.74', arguments).servers.get('a')

    assert api.requests[0].headers['X-Auth-Token'] == 'user-token'
    assert api.requests[0].headers['X-Service-Token'] == 'service-token'
    assert api.get_versions() == {'compute 2.74'}


def test_get_locations_omits_missing_and_foreign_resources(api):
    own, foreign, missing, volume = (str(uuid.uuid4()) for _ in range(4))
    for server_id, project_id in ((own, 'project'), (foreign, 'other')):
        document = build_server_document(server_id, project_id)
        api.add_response(f'/servers/{server_id}', {'server': document})
    for collection in ('servers', 'volumes'):
        api.add_response(f'/{collection}/{missing}', status=404)
    document = {
        'id': volume,
        'status': 'error',
        'cluster_name': None,
        'os-vol-host-attr:host': 'store@lvm#pool',
        'os-vol-tenant-attr:tenant_id': 'project',
    }
    api.add_response(f'/volumes/{volume}', {'volume': document})
    resources = [
        *((Kind.SERVER, i) for i in (own, foreign, missing, 'not-a-uuid')),
        *((Kind.VOLUME, i) for i in (volume, missing, 'not-a-uuid')),
    ]

    assert locator.get_locations(resources, 'project') == {
        own: ('node1', False, build_server_document(own)['name']),
        volume: ('store@lvm#pool', True, ''),
    }
    assert api.get_versions() == {'compute 2.53', 'volume 3.61'}


def test_get_locations_of_many_servers_lists_the_project(api):
    server_ids = [str(uuid.uuid4()) for _ in range(10)]
    documents = list(map(build_server_document, server_ids))
    add_pages(api, '/servers/detail', 'servers', documents)
    resources = [(Kind.SERVER, server_id) for server_id in server_ids[1:]]

    assert list(locator.get_locations(resources, 'project')) == server_ids[1:]
    assert set(get_query_values(api, 'tenant_id')) == {'project'}


def test_volume_type_functions_return_extra_specs(api):
    fast = {'id': 't', 'name': 'fast', 'extra_specs': {'tier': 'ssd'}}
    api.add_response('/types', {'volume_types': [fast, {'name': 'plain'}]})
    api.add_response('/types/t', {'volume_type': fast})

    assert cinder_api.list_volume_types() == {
        'fast': {'tier': 'ssd'},
        'plain': {},
    }
    assert api.requests[0].query == {'is_public': 'None'}
    assert api.get_versions() == {None}
    assert cinder_api.get_volume_type_specs('t') == {'tier': 'ssd'}


def test_list_public_images_reads_all_pages(api):
    add_pages(api, '/images', 'images', [{'id': 'a'}], [{'id': 'b'}])

    assert glance_api.list_public_images() == [{'id': 'a'}, {'id': 'b'}]
    assert get_query_values(api, 'marker') == [None, 'a', 'b']
    assert set(get_query_values(api, 'visibility')) == {'public'}


def test_check_image_creation_deletes_image_as_given_user(api):
    api.add_response('/images', {'id': 'i'}, 201, 'POST')
    api.add_response('/images/i', status=204, method='DELETE')

    glance_api.check_image_creation(api.create_session('user-token'), 'check')

    assert [(r.method, r.headers['X-Auth-Token']) for r in api.requests] == [
        ('POST', 'user-token'),
        ('DELETE', 'user-token'),
    ]


def test_check_image_creation_forbidden_raises_keystoneauth_error(api):
    api.add_response('/images', {}, 403, 'POST')

    with pytest.raises(keystone_errors.Forbidden):
        glance_api.check_image_creation(sessions.get_session(), 'check')


def test_heat_functions_return_names(api):
    api.add_response('/stacks', {'stacks': [{'id': 's', 'stack_name': 'web'}]})
    api.add_response('/resource_types', {'resource_types': ['Type']})
    api.add_response('/resource_types/Type', {'properties': {'size': {}}})

    assert heat_api.list_stack_names() == {'s': 'web'}
    assert heat_api.list_resource_types() == ['Type']
    assert heat_api.get_property_names('Type') == {'size'}


@pytest.mark.parametrize(
    ('status', 'error_type'),
    [
        (401, exception.ConfigurationError),
        (403, exception.ConfigurationError),
        (503, exception.ServiceUnavailable),
    ],
)
@pytest.mark.parametrize(
    ('path', 'function'),
    [
        ('/servers', nova_api.list_server_ids),
        ('/types', cinder_api.list_volume_types),
        ('/images', glance_api.list_public_images),
        ('/stacks', heat_api.list_stack_names),
    ],
)
def test_client_error_is_translated_without_host_names(
    api, path, function, status, error_type
):
    api.add_response(path, {'error': {'message': 'node1 failed'}}, status)

    with pytest.raises(error_type) as error:
        function()

    assert 'node1' not in str(error.value)
    assert error.value.__cause__ is None
