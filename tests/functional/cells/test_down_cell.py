"""With the cell ``west`` down, the stacks in the cell ``east`` go on."""

import json

import pytest

from tests.fixtures import cells, hot, moves

pytestmark = [pytest.mark.clouds, pytest.mark.own_sandbox]

DISABLED = {'unavailable_reason': 'disabled'}


def run_command(cloud, *arguments):
    config_file = cloud.sandbox.get_config_file('heat')
    return cloud.run_cli(
        'heat-sched',
        *arguments,
        *('--config-file', config_file),
        user='admin',
        check=False,
    )


def test_disabled_cell_takes_no_server(cloud):
    hosts = cloud.configure_hosts([moves.SMALL] * 5 + [moves.LARGE] * 2)

    with cells.disable_cell(cloud, 'west'):
        assert cloud.boot_server().host in hosts[:5]
        stack = cloud.create_stack(hot.build_group_template(2))
        assert set(stack.get_hosts().values()) <= set(hosts[:5])
        assert cloud.count_boots() == 3

    assert cloud.boot_server().host in hosts[5:]


def test_stacks_outside_down_cell_go_on(cloud, database):
    hosts = cloud.configure_hosts([{}] + [DISABLED] * 4 + [{}] * 2)
    east_hosts = set(hosts[:5])
    spanning_stack = cloud.create_stack(hot.build_group_template(3, soft=True))
    spanning_ids = {
        location.host: location.id
        for location in spanning_stack.get_locations().values()
    }
    assert spanning_ids.keys() == {hosts[0], *hosts[5:]}
    cloud.configure_hosts([{}] * 7)

    with cells.break_cell(cloud, 'west'):
        stack = cloud.create_stack(hot.build_group_template(1))
        stack.update(hot.build_group_template(2))
        before = stack.get_hosts()
        assert len(set(before.values()) & east_hosts) == 2
        location = cloud.migrate_server(stack.get_ids()['s0'])
        assert location.host in east_hosts - set(before.values())

        # A soft policy does not block a move, even with unreachable peers.
        location = cloud.migrate_server(spanning_ids[hosts[0]])
        assert location.host != hosts[0]

        message = spanning_stack.assert_update_rejected(
            hot.build_group_template(4, soft=True)
        )
        assert any(spanning_ids[host] in message for host in hosts[5:])
        cloud.assert_no_secret(message)

        result = run_command(cloud, 'audit', '-f', 'json')
        assert [
            (finding['stack_id'], finding['state'])
            for finding in json.loads(result.stdout)
        ] == [(spanning_stack.id, 'unknown')]
        result = run_command(cloud, 'reconcile')
        assert spanning_stack.id in result.stderr
        assert stack.id not in result.stderr

    assert cloud.count_boots() == 5
    assert {
        assignment.physical_id for assignment in database.list_assignments()
    } == {*spanning_ids.values(), *stack.get_ids().values()}


def test_drain_continues_past_stack_in_down_cell(cloud):
    hosts = cloud.configure_hosts([{}] + [DISABLED] * 4 + [{}, DISABLED])
    hard_stack, soft_stack = (
        cloud.create_stack(hot.build_group_template(2, soft=soft))
        for soft in (False, True)
    )
    hard_id, soft_id = (
        location.id
        for stack in (hard_stack, soft_stack)
        for location in stack.get_locations().values()
        if location.host == hosts[0]
    )
    # Nova cannot list any server group while one has a member in a down cell.
    group = cloud.get_api_client('demo').nova(
        'POST',
        '/os-server-groups',
        {'server_group': {'name': 'spanning', 'policy': 'anti-affinity'}},
    )['server_group']
    (grouped_id,) = (
        location.id
        for _ in range(2)
        if (location := cloud.boot_server(hints={'group': group['id']})).host
        == hosts[0]
    )
    cloud.configure_hosts([{}] + [DISABLED] * 6)
    local_stack = cloud.create_stack(hot.build_group_template(1))
    cloud.configure_hosts([{}] * 7)

    with cells.break_cell(cloud, 'west'):
        repair_result = run_command(cloud, 'repair', local_stack.id)
        result = run_command(cloud, 'drain', hosts[0], '--apply', '-f', 'json')

    assert repair_result.returncode == 0, repair_result.stderr
    assert result.returncode == 1
    assert {step['id'] for step in json.loads(result.stdout)} == {
        soft_id,
        local_stack.get_ids()['s0'],
    }
    assert hard_id[:8] in result.stderr
    assert grouped_id[:8] in result.stderr
    assert hosts[0] in hard_stack.get_hosts().values()
    for stack in (soft_stack, local_stack):
        assert hosts[0] not in stack.get_hosts().values()


def test_exclusive_member_boots_and_moves_outside_down_cell(cloud):
    hosts = cloud.configure_hosts([{}] * 7)

    with cells.break_cell(cloud, 'west'):
        template = hot.build_group_template(1, 'exclusive')
        stack = cloud.create_stack(template, user='admin')
        source = stack.get_locations()['s0']

        assert cloud.migrate_server(source.id).host in (
            set(hosts[:5]) - {source.host}
        )
