"""Alerts, metrics, ``show`` and ``placement preview``."""

import json
from concurrent import futures

import pytest
import yaml

from tests.fixtures import hot, moves
from tests.fixtures.runbooks import (
    force_down,
    iter_runbook,
    read_metrics,
    run_command,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.runbooks

LAST_SUCCESS = 'reconcile_last_success_timestamp_seconds'


def list_alerts(cloud, stack):
    return [
        (item['event_type'], payload['policy'], payload['members'])
        for item in cloud.get_notifications()
        if item['event_type'].startswith('orchestration.policy.')
        and (payload := item['payload'])['stack_identity'] == stack.id
    ]


def run_placement(cloud, *arguments, code=0):
    command = 'openstack', 'stack', 'placement', *arguments
    result = cloud.run_cli(*command, check=False)
    assert result.returncode == code, result.stdout + result.stderr
    cloud.assert_no_secret(result.stdout, result.stderr)
    return result


def test_each_change_is_reported_once(cloud, tmp_path):
    cloud.configure_hosts([{}] * 3)
    template = hot.build_group_template(3)
    template['resources']['quorum'] = hot.build_policy('g', 'survive', keep=2)
    template['resources']['s0']['properties']['name'] = 'primary'
    stack = cloud.create_stack(template)
    first, second, _ = stack.get_locations().values()
    assert moves.is_move_rejected(cloud, first.id)

    report, _ = run_command(cloud, 'show', stack.name)
    (move,) = report['rejected_moves']
    assert (move['path'], move['id']) == ('s0', first.id)
    assert move['reason'].startswith('policy ')
    member = report['members'][0]
    assert (member['name'], member['id']) == ('primary', first.id)
    assert member['domains']['host'] == first.host
    assert member['aliases'] == stack.get_attributes('g')['placements']['s0']
    assert report['health'] == []

    cloud.migrate_server(first.id, host=second.host, force=True)
    files = [tmp_path / 'first.prom', tmp_path / 'second.prom']
    with futures.ThreadPoolExecutor() as pool:
        before, other = pool.map(read_metrics, [cloud] * 2, files)
    violated = [
        ('orchestration.policy.violated', path, ['s0', 's1'])
        for path in ('p', 'quorum')
    ]
    assert list_alerts(cloud, stack) == violated
    assert before['hard_violations'] == other['hard_violations'] == 2
    assert before['rejections_total filter move'] >= 1
    assert before['plan_duration_seconds_count'] >= 1

    cloud.migrate_server(first.id, host=first.host)
    stack.assert_update_rejected(hot.build_group_template(4))
    # Nova reports a host that is both disabled and down as in maintenance.
    cloud.disable_host(first.host)
    force_down(cloud, first.host)
    cloud.run_server_action(second.id, 'os-resetState', {'state': 'error'})
    after = read_metrics(cloud, files[0])
    assert list_alerts(cloud, stack) == violated + [
        ('orchestration.policy.satisfied', path, [])
        for path in ('p', 'quorum')
    ]
    events = [
        event.resource_status_reason
        for event in stack.list_events()
        if event.resource_status_reason.startswith('Policy p ')
    ]
    assert ['violated' in event for event in events] == [True, False]
    cloud.assert_no_secret(events)
    assert after['hard_violations'] == 0
    assert after['members_on_down_hosts'] == after['members_in_error'] == 1
    assert after['policies_at_risk'] == 1
    assert after[LAST_SUCCESS] > before[LAST_SUCCESS] > 0
    assert {
        key: after[key] - before[key]
        for key in after
        if 'admission' in key and after[key] != before[key]
    } == {'rejections_total policy admission': 1}

    findings, _ = run_command(cloud, 'audit', code=1)
    assert {row['state']: set(row['hosts']) for row in findings} == {
        'down': {first.host},
        'error': {second.host},
        'at-risk': {first.host, second.host},
    }
    table = run_placement(cloud, 'show', stack.name).stdout
    for text in ('s0 (primary)', 'down: s0', 'error: s1', 'at-risk: Policy'):
        assert text in table
    cloud.enable_host(first.host)


def test_rejected_stack_runbook(cloud, tmp_path):
    cloud.configure_hosts([{}] * 2)
    template = hot.build_group_template(3)
    template['resources']['s0']['properties']['name'] = 'primary'
    path = tmp_path / 'stack.yaml'
    path.write_text(yaml.safe_dump(template))
    stack = cloud.create_stack(template, expect=FAILED)
    steps = iter_runbook(
        cloud, 'rejected-stack', STACK=stack.name, TEMPLATE=str(path)
    )

    shown = next(steps)
    assert shown.returncode == 0, shown.stderr
    assert 'anti-affinity' in shown.stdout
    capacity = next(steps)
    assert 'anti-affinity' in capacity.stdout + capacity.stderr
    defragment = next(steps)
    assert defragment.returncode == 1, defragment.stderr
    rejected = run_placement(cloud, 'preview', '-t', path, 'new', code=1)
    assert 'create of stack new would be rejected' in rejected.stderr
    assert 'anti-affinity' in rejected.stderr

    cloud.configure_hosts([{}] * 3)
    (preview,) = steps
    assert preview.returncode == 0, preview.stderr
    assert 's0 (primary)' in preview.stdout
    assert len(preview.stdout.splitlines()) <= 24
    cloud.assert_no_secret(preview.stdout)
    assert not cloud.count_boots()


def test_preview_matches_nested_create_and_update(cloud, tmp_path):
    cloud.configure_hosts([{}] * 3)
    outer = hot.build_template(app=hot.build_resource('inner.yaml'))
    path = tmp_path / 'outer.yaml'
    path.write_text(yaml.safe_dump(outer))

    def preview_hosts(server_count, action):
        inner = hot.build_group_template(server_count)
        (tmp_path / 'inner.yaml').write_text(yaml.safe_dump(inner))
        result = run_placement(cloud, 'preview', '-fjson', '-t', path, 'web')
        data = json.loads(result.stdout)
        assert data['action'] == action
        return list_hosts(data['domains'])

    def list_hosts(domains):
        return [
            host
            for domain in domains
            for host in list_hosts(domain['domains']) or [domain]
        ]

    created_hosts = preview_hosts(2, 'create')
    cloud.create_stack(
        outer,
        stack_name='web',
        files={'inner.yaml': hot.build_group_template(2)},
    )
    updated_hosts = preview_hosts(3, 'update')

    assert len(updated_hosts) == 3
    existing_hosts = [host for host in updated_hosts if 'names' in host]
    servers = cloud.get_api_client().nova('GET', '/servers')['servers']
    assert {
        name for host in existing_hosts for name in host.pop('names').values()
    } == {server['name'] for server in servers}
    assert existing_hosts == created_hosts
    assert cloud.count_boots() == 2
