"""The stored formats and public names of release 0.2.0 (commit b5588a1).

The files in ``tests/fixtures/data`` were written by that release on a sandbox
with six stacks: one with most policy types, an exclusive one, a converted
server group, a released lease, a running lease and a queued stack. A failure
here means that a change needs a migration or breaks users; do not edit the
expected values.
"""

import collections
import contextlib
import importlib.metadata
import importlib.util
import json
import pkgutil
import sqlite3
from pathlib import Path

import pytest
from oslo_config import cfg

from heat_sched_plugins import conf
from heat_sched_plugins.conductor import domain_aliases
from heat_sched_plugins.db import (
    engine,
    leases,
    migrations,
    models,
    plan_store,
    queue_entries,
    serialization,
)
from heat_sched_plugins.db.queue_records import JobRecord
from heat_sched_plugins.operations import audit, queue_report
from heat_sched_plugins.operations.doctor.results import CheckResult
from heat_sched_plugins.operations.migration.tasks import MigrationStep
from heat_sched_plugins.report import summary
from heat_sched_plugins.stacks import heat_db, member_specs, resource_category
from heat_sched_plugins.stacks.resource_category import ResourceCategory
from tests.fixtures.database_fixture import get_schema_differences

DATA_DIRECTORY = Path(__file__).parents[1] / 'fixtures' / 'data'
HEAT_RESOURCES = json.loads(
    (DATA_DIRECTORY / 'heat_resources_v2.json').read_text()
)


@pytest.fixture(scope='module')
def released_database(tmp_path_factory):
    path = tmp_path_factory.mktemp('released') / 'heat_sched.db'
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            (DATA_DIRECTORY / 'schema_v2.sql').read_text()
        )
    cfg.CONF.set_override(
        'connection', f'sqlite:///{path}', conf.DATABASE_GROUP
    )
    migrations.upgrade_schema()
    yield
    cfg.CONF.clear_override('connection', conf.DATABASE_GROUP)


def test_released_database_loads_every_row(released_database):
    assert get_schema_differences(engine.get_engine()) == []
    row_counts = {
        mapper.local_table.name: len(engine.select_rows(mapper.class_))
        for mapper in models.Base.registry.mappers
    }
    assert row_counts == {
        'plans': 6,
        'slots': 8,
        'fences': 1,
        'turns': 0,
        'tenures': 2,
        'shelved': 1,
        'waiters': 1,
        'usages': 0,
        'ticks': 2,
    }


def test_released_plans_round_trip(released_database):
    type_names = set()
    # The queued stack has a plan row, but no document yet.
    for plan in (plan for plan in plan_store.list_plans() if plan.document):
        document = plan_store.load_document(plan)
        assert document.to_dict().items() >= plan.document.items()
        type_names.update(policy.type for policy in document.policies)
    # The eighth type, lease, is stored in its own table.
    assert len(type_names) == 7


def test_released_assignments_round_trip(released_database):
    for assignment in engine.select_rows(models.Assignment):
        assert assignment.state is models.AssignmentState.PLACED
        member = serialization.load_member(assignment)
        assert serialization.dump_member(member) == assignment.member


def test_released_leases_and_queue_round_trip(released_database):
    records = engine.select_rows(models.LeaseRecord)
    assert {record.state.value for record in records} == {
        'released',
        'running',
    }
    for record in records:
        assert leases.get_lease_spec(record).to_dict() == record.spec
        assert leases.get_lease(record.root_stack_id, record.path)
    (entry,) = queue_entries.list_queue_entries()
    assert (entry.state, entry.position) == (models.QueueState.WAITING, 1)
    assert JobRecord.from_entry(entry).to_dict().items() >= entry.job.items()


def test_released_spec_hashes_are_current(released_database):
    server = {'flavor': 'c1', 'image': 'cirros'}
    assert {
        row.spec_hash for row in engine.select_rows(models.Assignment)
    } == {
        member_specs.compute_spec_hash(ResourceCategory.SERVER, server.get),
        member_specs.compute_spec_hash(
            ResourceCategory.VOLUME, {'size': 1}.get
        ),
    }


def test_released_resource_data_uses_current_keys():
    key_counts = collections.Counter(
        key for resource in HEAT_RESOURCES for key in resource['data']
    )
    assert key_counts[heat_db.TRACKED_KEY] == 9
    assert key_counts[heat_db.SHELVED_TRAVERSAL_KEY] == 1
    assert key_counts[heat_db.DEFERRED_TRAVERSAL_KEY] == 1
    assert heat_db.FORMER_ID_KEY == 'former_id'


def test_released_group_ids_are_current():
    groups = [
        resource
        for resource in HEAT_RESOURCES
        if resource_category.is_group_id(resource['physical_id'])
    ]
    assert len(groups) == 17
    for group in groups:
        assert group['physical_id'] == resource_category.build_group_id(
            group['root_stack_id'], group['name']
        )


def test_released_alias_is_current():
    cfg.CONF.set_override(
        'auth_encryption_key', '8936358f334060601207459cec769f2a'
    )
    try:
        alias = domain_aliases.get_domain_alias(
            '04bc9a0e9d9845f18270dcd3a810ee93', 'rack', 'secret-rack-r2'
        )
    finally:
        cfg.CONF.clear_override('auth_encryption_key')
    assert alias == 'rack-01bb44094d'


@pytest.mark.parametrize(
    ('row_type', 'expected_keys'),
    [
        (
            audit.Finding,
            'stack stack_id project policy state shortfall hosts detail',
        ),
        (
            queue_report.QueueRow,
            'place stack stack_id project share usage priority members since '
            'until note',
        ),
        (queue_report.ProjectRow, 'project share usage waiting'),
        (MigrationStep, 'server id source destination'),
        (CheckResult, 'check status detail'),
        (summary.DomainEntry, 'level name domains members'),
        (
            summary.PolicyEntry,
            'path type group level state shortfall detail involved',
        ),
        (summary.FailureImpact, 'level name members groups'),
    ],
)
def test_command_columns_are_released_ones(row_type, expected_keys):
    keys = expected_keys.split()
    assert list(row_type.__annotations__)[: len(keys)] == keys


def test_plan_json_has_released_keys(capsys):
    from heat_sched_plugins.cli import main
    from heat_sched_plugins.sandbox import lifecycle

    template = DATA_DIRECTORY.parents[2] / 'templates' / 'three-tier.yaml'
    files = '-t', str(template), '--cloud', str(lifecycle.DEFAULT_CLOUD)
    assert main.main(['plan', *files, '-f', 'json']) == 0
    assert json.loads(capsys.readouterr().out).keys() == {
        *('status', 'placements', 'conflict', 'reason', 'solve_seconds'),
        *('shortfalls', 'traffic_cost', 'optimal'),
    }


@pytest.mark.parametrize(
    'name',
    [
        'checker:assess',
        'cloudfile:load',
        'model.cloud:Cloud',
        'model.problem:Result',
        'model.problem:Status',
        'model.request:Member',
        'model.request:Request',
        'planning:plan',
        'resources.mapping:resource_mapping',
        'resources.plugin_dir.heat_sched_types:resource_mapping',
    ],
)
def test_documented_import_resolves(name):
    assert callable(pkgutil.resolve_name(f'heat_sched_plugins.{name}'))


def test_documented_nova_filter_module_exists():
    # Importing it would register Nova's options in a process that has Heat's.
    assert importlib.util.find_spec('heat_sched_plugins.filters.nova')


@pytest.mark.parametrize(
    ('group', 'names'),
    [
        ('heat_sched.backends', 'joint zones'),
        (
            'heat_sched.commands',
            'audit cloud_export db_sync doctor drain plan queue reconcile '
            'repair sandbox_down sandbox_env sandbox_up',
        ),
        ('openstack.orchestration.v1', 'stack_placement_show'),
    ],
)
def test_released_entry_points_load(group, names):
    entry_points = importlib.metadata.entry_points(group=group)
    for name in names.split():
        assert callable(entry_points[name].load())
