"""The validation and the synchronization of location metadata."""

from unittest import mock

import pytest
from novaclient import exceptions as nova_errors
from novaclient.v2.servers import Server

from heat_sched_plugins import exception
from heat_sched_plugins.clients import sessions
from heat_sched_plugins.conductor import domain_aliases, location_metadata
from heat_sched_plugins.db import plan_store
from heat_sched_plugins.db.models import AssignmentState, Plan
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.request import Group
from heat_sched_plugins.stacks import heat_db
from tests.fixtures import hot
from tests.unit.db.builders import store_assignment
from tests.unit.stacks.test_request_builder import load_builder

__all__ = ['load_builder']

SERVER_ID = '5d1c7b0e-53b7-4c1a-9d0a-0f3c2a8f6b11'
ZONE_KEY, HOST_KEY = 'placement:zone', 'placement:host'
STALE = {ZONE_KEY: 'az0', 'placement:power': 'power-0'}


@pytest.fixture
def location():
    host_alias = domain_aliases.get_domain_alias('project', 'host', 'h1')
    return {ZONE_KEY: 'az1', HOST_KEY: host_alias}


@pytest.fixture
def synchronize(migrated_database, monkeypatch):
    """Return a function that synchronizes one server with STALE metadata.

    That returns Nova's metadata, the managed keys and the ``SyncResult``.
    """

    def synchronize_server(
        is_enabled=True, own=(), error=None, row_values=(), **server_fields
    ):
        groups = {'g': Group('g', ('inner',)), 'inner': Group('inner', ('a',))}
        document = PlanDocument(
            groups, metadata_groups=frozenset(['g'] if is_enabled else [])
        ).to_dict()
        plan = Plan(root_stack_id='stack', project_id='p', document=document)
        plan_store.save_plan([], plan)
        store_assignment(
            'a',
            domains={'zone': 'az1', 'rack': 'unlisted', 'host': 'h1'},
            **{'state': AssignmentState.PLACED, **dict(row_values)},
        )
        metadata = STALE | dict(own)
        data = {heat_db.MANAGED_METADATA_KEY: ','.join(STALE)}
        fields = {
            'id': SERVER_ID,
            'name': 'a',
            'tenant_id': 'project',
            'status': 'ACTIVE',
            'OS-EXT-STS:vm_state': 'active',
            'metadata': dict(metadata),
        }
        servers = mock.Mock()
        servers.get.return_value = Server(None, fields | server_fields, True)
        servers.delete_meta.side_effect = error or (
            lambda _, keys: metadata.pop(*keys)
        )
        servers.set_meta.side_effect = lambda _, items: metadata.update(items)
        nova = mock.Mock(servers=servers)
        monkeypatch.setattr(sessions, 'get_nova_client', lambda: nova)
        monkeypatch.setattr(
            heat_db,
            'set_resource_data',
            lambda _context, _id, key, value: data.update({key: value}),
        )
        record = mock.Mock(uuid='resource-a', physical_id=SERVER_ID, data=data)
        record_set = mock.MagicMock()
        record_set.__iter__.return_value = [record]
        record_set.get_properties.return_value = {'metadata': dict(own)}
        result = location_metadata.MetadataSynchronizer(
            mock.Mock(), 'stack', 'project'
        ).synchronize_records(record_set)
        keys = data[heat_db.MANAGED_METADATA_KEY].split(',')
        return metadata, set(filter(None, keys)), result

    return synchronize_server


def test_member_of_nested_group_gets_only_visible_levels(
    synchronize, location
):
    own = {'placement:note': 'own'}
    metadata, keys, result = synchronize(own=own)

    assert metadata == location | own
    assert keys == location.keys()
    assert len(result.updated) == 1


def test_disabling_keeps_key_that_author_has_taken_over(synchronize):
    metadata, keys, _ = synchronize(is_enabled=False, own={ZONE_KEY: 'own'})

    assert (metadata, keys) == ({ZONE_KEY: 'own'}, set())


@pytest.mark.parametrize(
    ('arguments', 'deferred_count'),
    [
        ({'tenant_id': 'other-project'}, 0),
        ({'row_values': {'superseded': True}, 'is_enabled': False}, 0),
        ({'row_values': {'state': AssignmentState.ACQUIRED}}, 0),
        ({'OS-EXT-STS:vm_state': 'shelved_offloaded'}, 1),
    ],
)
def test_server_is_unchanged(synchronize, arguments, deferred_count):
    metadata, keys, result = synchronize(**arguments)

    assert (metadata, keys) == (STALE, STALE.keys())
    assert len(result.deferred) == deferred_count


@pytest.mark.parametrize(
    ('error', 'expected_counts'),
    [
        (nova_errors.Conflict(409), (1, 0)),
        (nova_errors.Forbidden(403), (0, 1)),
        (nova_errors.ClientException(500), (0, 1)),
    ],
)
def test_failed_write_is_reported_and_keeps_keys_managed(
    synchronize, location, error, expected_counts
):
    _, keys, result = synchronize(error=error)

    assert keys == STALE.keys() | location.keys()
    assert (len(result.deferred), len(result.failed)) == expected_counts


@pytest.mark.parametrize(
    ('is_enabled', 'metadata', 'limit', 'error_type'),
    [
        (True, {'role': 'db'}, 3, None),
        (True, {'role': 'db'}, -1, None),
        ('true', {'role': 'db'}, 2, exception.SchedulingFailed),
        (True, {ZONE_KEY: 'own'}, 128, exception.InvalidInput),
        ('false', {ZONE_KEY: 'own'}, 1, None),
    ],
)
def test_validation_checks_quota_and_key_conflict(
    load_builder, is_enabled, metadata, limit, error_type
):
    builder = load_builder(
        outer=hot.build_resource(
            'OS::Scheduler::ResourceGroup',
            members=['g'],
            location_metadata=is_enabled,
        ),
        web=hot.build_server('g', metadata=metadata),
    )
    context = mock.Mock()
    plugin = context.clients.client_plugin()
    plugin.absolute_limits.return_value = {'maxServerMeta': limit}

    if error_type:
        with pytest.raises(error_type, match=r'^web: '):
            location_metadata.validate_servers(context, builder)
    else:
        location_metadata.validate_servers(context, builder)
