"""``capacity``, ``impact`` and ``defragment``, live and on an export."""

import json

import pytest

from tests.fixtures import hot

pytestmark = pytest.mark.runbooks


def test_rejected_stack_boots_after_defragmentation(cloud, tmp_path):
    def run_command(*arguments, code=0):
        config = '--config-file', cloud.sandbox.get_config_file('heat')
        result = cloud.run_cli('heat-sched', *arguments, *config, check=False)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout

    def run_live_and_offline(*arguments, code=0):
        live, offline = (
            json.loads(run_command(*arguments, '-f', 'json', *more, code=code))
            for more in ((), ('--cloud', cloud_file))
        )
        assert live == offline
        return live

    def write_template(name, template):
        (tmp_path / name).write_text(json.dumps(template))
        return tmp_path / name

    # Each of the four large hosts gets one server, and 146 vCPUs stay free.
    specs = [{'vcpus': 16, 'rack': f'r{index}'} for index in range(4)]
    specs += [
        {'vcpus': vcpus, 'rack': f'r{4 + index // 2}'}
        for index, vcpus in enumerate([12] * 6 + [13] * 2)
    ]
    cloud.configure_hosts(specs[:1])
    stopped = cloud.boot_server('c4', name='no stack, stopped')
    cloud.run_server_action(stopped.id, 'os-stop')
    disabled = specs[0] | {'unavailable_reason': 'disabled'}
    cloud.configure_hosts([disabled, *specs[1:4]], backends=[0])
    stack = cloud.create_stack(
        hot.build_template(
            g=hot.build_group(),
            apart=hot.build_policy('g', 'anti-affinity', level='rack'),
            pinned=hot.build_policy('g', 'pin', level='zone'),
            balanced=hot.build_policy('g', 'spread', level='zone'),
            disks=hot.build_group(),
            disk=hot.build_volume('disks'),
            **hot.build_servers(3, flavor='c4'),
        )
    )
    hosts = cloud.configure_hosts(specs)
    large = hot.build_group_template(4, server_properties={'flavor': 'c16'})
    large_file = write_template('large.json', large)
    cloud.create_stack(large, expect='FAILED')
    cloud_file = tmp_path / 'cloud.yaml'
    cloud_file.write_text(run_command('cloud', 'export', '--stacks'))

    impact = run_live_and_offline('impact', hosts[0], 'rack=secret-rack-r1')
    (member,) = (p for p, h in stack.get_hosts().items() if h == hosts[1])
    assert {(row['type'], row['id'], row['outcome']) for row in impact} == {
        ('server', stopped.id, 'recoverable'),
        ('server', stack.get_ids()[member], 'recoverable'),
        ('volume', '', 'unavailable'),
        ('policy', '', 'satisfied'),
    }
    assert len(run_live_and_offline('drain', *hosts[:2])) == 2
    assert len(run_live_and_offline('defragment', '-t', large_file)) == 4
    # Servers in no group count too: 12 hosts fit one each.
    five_file = write_template(
        'five.json',
        hot.build_template(**hot.build_servers(5, None, flavor='c12')),
    )
    answer = run_live_and_offline('capacity', '-t', five_file)
    assert (answer['count'], answer['proved']) == (2, True)
    assert answer['limited_by'] == ['VCPU']

    steps = json.loads(
        run_command('defragment', '-t', large_file, '--apply', '-f', 'json')
    )

    assert len(steps) == 4
    for step in steps:
        assert cloud.get_location(step['id']).host == step['destination']
    assert cloud.get_location(stopped.id).status == 'SHUTOFF'
    stack.check()
    assert set(cloud.create_stack(large).get_hosts().values()) == {*hosts[:4]}
    answer = json.loads(
        run_command('capacity', '-t', large_file, '-f', 'json')
    )
    assert (answer['count'], answer['proved']) == (0, True)
