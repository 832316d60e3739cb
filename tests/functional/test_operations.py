"""The operator's commands, verified against the services' records."""

import json
import subprocess
import uuid
from concurrent import futures

import pytest
import sqlalchemy as sa
import yaml

from heat_sched_plugins import cloudfile
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    ExclusiveDomainRecord,
    PeriodicTaskRun,
    Plan,
)
from heat_sched_plugins.sandbox import processes
from tests.fixtures import hot, leases, polling, shared_sandbox
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_servers,
    build_template,
)

RELEASED_CHECK_NAMES = {
    *('ledger', 'heat plugin_dirs', 'heat service user', 'heat backend'),
    *('heat privacy', 'lease clock', 'login', 'heat resource types'),
    *('compute hosts', 'volume backends', 'nova policy, live', 'nova policy'),
    *('nova service token', 'nova filter', 'nova ledger', 'nova zones'),
    *('cinder filter', 'cinder ledger'),
}


@pytest.fixture
def run_command(cloud):
    """Run ``heat-sched`` on Heat's configuration, and check its exit code."""

    def run_and_check(*arguments, code=0):
        config = '--config-file', cloud.sandbox.get_config_file('heat')
        result = cloud.run_cli('heat-sched', *arguments, *config, check=False)
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run_and_check


def parse_rows(result):
    return json.loads(result.stdout)


def list_stack_rows(database, model, stack):
    return [
        row
        for row in database.list_rows(model)
        if row.root_stack_id == stack.id
    ]


def get_column_values(row):
    columns = sa.inspect(row).mapper.column_attrs
    return {column.key: getattr(row, column.key) for column in columns}


def create_paused_stack(cloud, database, template):
    """Create a stack that is planned and whose servers wait at a hook."""
    stack = cloud.create_stack(
        template, environment=hot.build_hook_environment('s*'), wait=False
    )
    polling.wait_until(
        lambda: (
            {
                assignment.state
                for assignment in list_stack_rows(database, Assignment, stack)
            }
            == {AssignmentState.PLANNED}
        ),
        'the plan',
    )
    return stack


def get_placeholder(cloud, assignment):
    return cloud.admin.placement(
        'GET', f'/allocations/{assignment.placeholder_consumer_uuid}'
    )


def test_reconcile_restores_lost_and_deletes_orphaned_placeholders(
    cloud, database, run_command
):
    cloud.configure_hosts([{}] * 3)
    paused_stack, orphaned = (
        create_paused_stack(cloud, database, hot.build_group_template(2))
        for _ in 'ab'
    )
    lost, kept = list_stack_rows(database, Assignment, paused_stack)
    deleted, invalidated = list_stack_rows(database, Assignment, orphaned)
    before = get_placeholder(cloud, lost)
    cloud.admin.placement(
        'DELETE', f'/allocations/{lost.placeholder_consumer_uuid}'
    )
    cloud.execute_sql(
        'ledger',
        sa.delete(Assignment).where(Assignment.ticket == deleted.ticket),
        # The state after an engine is killed while it plans.
        sa.update(Assignment)
        .where(Assignment.ticket == invalidated.ticket)
        .values(state=AssignmentState.INVALIDATED),
    )

    with futures.ThreadPoolExecutor() as pool:
        list(pool.map(run_command, ['reconcile'] * 2))

    after = get_placeholder(cloud, lost)
    assert after['project_id'] == before['project_id']
    assert after['allocations'].keys() == before['allocations'].keys()
    assert get_placeholder(cloud, kept)['allocations']
    assert database.get_placeholder_usage()['consumer_count'] == 2
    assert not list_stack_rows(database, Assignment, orphaned)
    hot.clear_hooks(paused_stack, 's0', 's1')
    paused_stack.wait_for_action('CREATE_COMPLETE')
    assert paused_stack.get_hosts() == {
        assignment.path: assignment.host for assignment in (lost, kept)
    }
    assert not database.get_placeholder_usage()


def test_reconcile_invalidates_assignment_whose_capacity_is_taken(
    cloud, database, run_command
):
    cloud.configure_hosts([{'vcpus': 4}] * 2)
    stack = create_paused_stack(
        cloud,
        database,
        hot.build_group_template(2, server_properties={'flavor': 'c4'}),
    )
    lost, kept = list_stack_rows(database, Assignment, stack)
    cloud.admin.placement(
        'DELETE', f'/allocations/{lost.placeholder_consumer_uuid}'
    )
    assert cloud.boot_server('c4').host == lost.host

    run_command('reconcile')

    hot.clear_hooks(stack, kept.path, lost.path)
    stack.wait_for_action('CREATE_FAILED')
    assert cloud.count_boots() == 1
    assert not database.get_placeholder_usage()


def test_reconcile_records_changes_made_outside_heat(
    cloud, database, run_command
):
    gpu = {'metadata': {'gpu': 'a100'}}
    hosts = cloud.configure_hosts([gpu, gpu, {}, {}])
    stack = cloud.create_stack(
        build_template(
            g=build_group(),
            apart=build_policy('g', 'anti-affinity'),
            alone=build_policy('g', 'exclusive'),
            fast=build_policy('g', 'require', specs={'gpu': 'a100'}),
            **build_servers(2),
        ),
        user='admin',
    )
    locations = stack.get_locations()
    cloud.admin.nova('DELETE', f'/servers/{locations["s0"].id}')
    cloud.migrate_server(locations['s1'].id, host=hosts[2], force=True)
    polling.wait_until(
        lambda: 's0' not in stack.get_locations(), 'the deletion'
    )
    cloud.configure_hosts([gpu, {}, {**gpu, 'rack': 'r9'}, {}])

    run_command('reconcile')

    (assignment,) = list_stack_rows(database, Assignment, stack)
    assert (assignment.path, assignment.host) == ('s1', hosts[2])
    assert assignment.domains['rack'].endswith('r9')
    assert [
        domain.domain
        for domain in list_stack_rows(database, ExclusiveDomainRecord, stack)
    ] == [hosts[2]]
    (plan,) = list_stack_rows(database, Plan, stack)
    matching = set(plan.document['matches']['fast']).intersection(hosts)
    assert matching == {hosts[0], hosts[2]}

    # A delete leaves these rows if the database is down.
    orphaned_rows = {
        model: [
            get_column_values(row)
            for row in list_stack_rows(database, model, stack)
        ]
        for model in (Plan, Assignment, ExclusiveDomainRecord)
    }
    stack.delete()
    cloud.execute_sql(
        'ledger',
        *(
            sa.insert(model).values(values)
            for model, values in orphaned_rows.items()
        ),
    )
    config = '--config-file', cloud.sandbox.get_config_file('heat')
    with subprocess.Popen(
        [
            shared_sandbox.get_program_path('heat-sched'),
            'reconcile',
            '--every',
            '0.1',
            *config,
        ],
        env=processes.build_environment(cloud.sandbox),
        stdout=subprocess.PIPE,
        text=True,
    ) as reconciler:
        try:
            assert any(stack.id in line for line in reconciler.stdout)
        finally:
            reconciler.terminate()
    assert not any(
        list_stack_rows(database, model, stack) for model in orphaned_rows
    )


def test_audit_finds_forced_move_and_repair_reverts_it(cloud, run_command):
    cloud.configure_hosts([{}] * 4)
    stack = cloud.create_stack(hot.build_group_template(3))
    locations = stack.get_locations()
    cloud.migrate_server(
        locations['s0'].id, host=locations['s1'].host, force=True
    )
    violating_hosts = stack.get_hosts()

    (finding,) = parse_rows(run_command('audit', '-f', 'json', code=1))
    assert (finding['stack'], finding['policy']) == (stack.name, 'p')
    assert finding['hosts'] == [locations['s1'].host]
    assert (
        len(parse_rows(run_command('repair', stack.name, '-f', 'json'))) == 1
    )
    assert stack.get_hosts() == violating_hosts

    result = run_command('repair', stack.id, '--apply', '-f', 'json')

    (step,) = parse_rows(result)
    assert list(step)[:5] == ['step', 'server', 'id', 'source', 'destination']
    assert '[1/1]' in result.stderr
    assert 'error' not in result.stderr
    assert cloud.get_location(step['id']).host == step['destination']
    assert len(set(stack.get_hosts().values())) == 3
    assert parse_rows(run_command('audit', '-f', 'json')) == []


def test_drain_moves_affinity_group_and_disables_host(cloud, run_command):
    first, *_ = cloud.configure_hosts([{}])
    pair = cloud.create_stack(
        hot.build_group_template(2, 'affinity', {'flavor': 'c4'})
    )
    plain = cloud.boot_server('c6')
    # Nova's weighers would send the first of the pair to the emptiest host.
    _, small_host, large_host = cloud.configure_hosts(
        [{}, {'vcpus': 6}, {'vcpus': 8, 'ram': 2048}]
    )

    steps = parse_rows(run_command('drain', first, '--apply', '-f', 'json'))

    assert len(steps) == 3
    assert pair.get_hosts() == {'s0': large_host, 's1': large_host}
    assert cloud.get_location(plain.id).host == small_host
    path = f'/os-services?binary=nova-compute&host={first}'
    (service,) = cloud.admin.nova('GET', path)['services']
    assert service['status'] == 'disabled'


def test_drain_with_blocked_servers_changes_nothing(cloud, run_command):
    first, _ = cloud.configure_hosts([{}] * 2)
    stack = cloud.create_stack(hot.build_group_template(2))
    suspended = cloud.boot_server(user='admin', host=first)
    cloud.run_server_action(suspended.id, 'suspend')
    before = stack.get_hosts()

    result = run_command('drain', first, '--apply', '-f', 'json', code=1)

    assert parse_rows(result) == []
    assert f'{stack.name}/p' in result.stderr
    assert 'SUSPENDED' in result.stderr
    assert stack.get_hosts() == before
    assert cloud.boot_server(user='admin', host=first).status == 'ACTIVE'


def test_drain_avoids_host_that_nova_filter_rejects(cloud, run_command):
    first, second = cloud.configure_hosts([{}] * 2)
    other_server = cloud.boot_server(user='admin', host=second)
    # Nova stores the hint, but its API does not show it to the planner.
    hinted_server = cloud.boot_server(
        hints={'different_host': [other_server.id]}
    )
    *_, third = cloud.configure_hosts([{}, {}, {'zone': 'az2'}])

    result = run_command('drain', first, '--apply')

    assert f'DifferentHostFilter rejects {second}' in result.stderr
    assert cloud.get_location(hinted_server.id).host == third


def test_cloud_export_matches_cloud_without_config_file(cloud, tmp_path):
    cloud.configure_hosts()
    export = 'heat-sched', 'cloud', 'export', '--levels', 'zone,rack'
    path = tmp_path / 'cloud.yaml'
    path.write_text(cloud.run_cli(*export, user='admin').stdout)

    exported, catalog = cloudfile.load(path)

    _, seeded = cloudfile.load(shared_sandbox.CLOUD_FILE)
    assert catalog.flavors.items() >= seeded.flavors.items()
    assert catalog.images['avx2'] == seeded.images['avx2']
    assert catalog.volume_types['fast'] == seeded.volume_types['fast']
    assert len(exported.hosts) == len(cloud.model.hosts)
    for host in cloud.model.hosts:
        if exported_host := exported.by_name.get(host.name):
            assert exported_host.inventory == host.inventory
            assert exported_host.get_domain('rack') == host.get_domain('rack')
            assert exported_host.unavailable_reason == host.unavailable_reason


def test_commands_name_missing_prerequisite(
    cloud, run_command, tmp_path, monkeypatch
):
    login = cloud.sandbox.get_credentials('admin')
    clouds = tmp_path / 'clouds.yaml'
    clouds.write_text(yaml.safe_dump({'clouds': {'lab': {'auth': login}}}))
    monkeypatch.chdir(tmp_path)

    as_member = cloud.run_cli('heat-sched', 'audit', check=False)
    no_database = cloud.run_cli(
        'heat-sched', 'audit', '--os-cloud=lab', check=False
    )

    assert (as_member.returncode, no_database.returncode) == (2, 1)
    assert 'admin role' in as_member.stderr
    assert '[heat_sched_database] connection' in no_database.stderr
    assert 'typo' in run_command('drain', 'typo', code=2).stderr
    unknown_id = str(uuid.uuid4())
    assert unknown_id in run_command('repair', unknown_id, code=2).stderr


def run_doctor(run_command, nova, cinder, code):
    files = '--nova-config', nova, '--cinder-config', cinder
    results = parse_rows(
        run_command('doctor', *files, '-f', 'json', code=code)
    )
    return {row.pop('check'): row for row in results}


def test_doctor_passes_sandbox_without_booting(cloud, run_command):
    cloud.configure_hosts([{'rack': 'r1', 'power': 'p1'}])
    conf = cloud.sandbox.get_config_file
    results = run_doctor(run_command, conf('nova'), conf('cinder'), code=0)
    assert {row['status'] for row in results.values()} == {'ok'}, results
    assert results.keys() >= RELEASED_CHECK_NAMES
    assert cloud.count_boots() == 0


def test_doctor_fails_stopped_lease_manager_only_with_leases(
    cloud, database, run_command
):
    def check_lease_manager(code):
        conf = cloud.sandbox.get_config_file
        return run_doctor(run_command, conf('nova'), conf('cinder'), code)[
            'lease clock'
        ]

    cloud.configure_hosts([{'rack': 'r1', 'power': 'p1'}])
    cloud.kill_processes('heat-reconcile')
    database.update_rows(
        PeriodicTaskRun, finished_at=leases.get_past_time(minutes=16)
    )
    assert check_lease_manager(code=0)['status'] != 'failed'
    cloud.create_stack(leases.build_leased_template(lifetime='short'))
    assert 'reconcile --leases' in check_lease_manager(code=1)['detail']


def test_doctor_names_fix_for_each_missing_step(cloud, run_command, tmp_path):
    (host,) = cloud.configure_hosts([{}])
    nova, cinder = tmp_path / 'nova.conf', tmp_path / 'cinder.conf'
    nova.write_text('[DEFAULT]\ndefault_schedule_zone = az1\n')
    cinder.write_text('[heat_sched_database]\nconnection = mysql://db/other\n')

    results = run_doctor(run_command, nova, cinder, code=1)

    for check, status, advice in (
        ('compute hosts', 'warning', host),
        ('nova policy', 'failed', 'service_user_id:'),
        ('nova service token', 'warning', 'service_token_roles_required'),
        ('nova filter', 'failed', 'available_filters'),
        ('nova ledger', 'failed', 'connection'),
        ('nova zones', 'failed', 'pin_zone'),
        ('cinder filter', 'failed', 'scheduler_default_filters'),
        ('cinder ledger', 'failed', 'other'),
    ):
        assert results[check]['status'] == status, check
        assert advice in results[check]['detail']
