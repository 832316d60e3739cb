"""The capacity commands on a cloud file, and the file's workload."""

import dataclasses
import json
import logging

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.cli import main
from heat_sched_plugins.cloudfile import workload as workload_file
from heat_sched_plugins.model.request import Group, Request
from heat_sched_plugins.operations.capacity import cloud_state
from tests.fixtures import hot

CLOUD = """\
levels: [zone, rack]
flavors:
  c2: {vcpus: 2, ram: 512, disk: 1}
  c8: {vcpus: 8, ram: 512, disk: 1}
x-size: &size {VCPU: 8, MEMORY_MB: 65536, DISK_GB: 100}
hosts:
  - {name: h1, rack: r1, inventory: *size, used: {VCPU: 4}}
  - {name: h2, rack: r2, inventory: *size, used: {VCPU: 2}}
  - {name: h3, rack: r2, inventory: *size, used: {VCPU: 2}}
  - {name: h4, rack: r3, inventory: *size, used: {VCPU: 2}}
volume_backends:
  - {name: pool, rack: r1, capacity_gb: 100, used_gb: 10}
servers:
  - {name: db/a, stack: db, host: h1, flavor: c2, id: id-a}
  - {name: db/b, stack: db, host: h2, flavor: c2, move: cold}
  - name: 'one, alone'
    host: h1
    flavor: {name: deleted, vcpus: 2, ram: 512}
    boots_from_volume: true
    avoid_hosts: others
  - {name: busy, host: h3, flavor: c2, blocker: it is busy}
  - name: vault
    host: h4
    flavor: c2
    pinned_domains: {rack: {zone: nova, rack: r3}}
volumes:
  - {name: db/disk, host: pool, size: 10}
groups:
  - {name: db/all, members: [db/a, db/b]}
  - {name: safe, members: [vault]}
policies:
  - {name: db/apart, group: db/all, type: anti-affinity, level: rack}
  - {name: db/ha, group: db/all, type: survive, keep: 1, soft: true}
  - {name: alone, group: safe, type: exclusive}
  - {name: pinned, group: safe, type: pin, level: rack}
host_sets:
  others: [h2]
"""


@pytest.fixture
def cloud_file(tmp_path):
    path = tmp_path / 'cloud.yaml'
    path.write_text(CLOUD)
    return path


@pytest.fixture
def run_command(cloud_file, capsys, monkeypatch):
    """Return a function that returns the exit code and the parsed output."""
    monkeypatch.setattr(logging.getLogger(), 'handlers', [])

    def run_offline(*arguments, **resources):
        arguments = [*arguments, '--cloud', str(cloud_file), '-f', 'json']
        if resources:
            path = cloud_file.with_name('stack.json')
            path.write_text(json.dumps(hot.build_template(**resources)))
            arguments += ['-t', str(path)]
        return main.main(arguments), json.loads(capsys.readouterr().out or '0')

    return run_offline


def test_capacity_counts_ungrouped_resources_outside_exclusive_hosts(
    run_command,
):
    server = hot.build_server(flavor='c2')
    code, answer = run_command('capacity', s=server)
    assert (code, answer['count'], answer['proved']) == (0, 8, True)

    _, answer = run_command('capacity', s=server, v=hot.build_volume(size=40))
    assert (answer['count'], answer['limited_by']) == (2, ['VOLUME_GB'])


def test_impact_lists_servers_volumes_and_policies(run_command):
    code, rows = run_command('impact', 'rack=r1')

    assert code == 1
    assert {r['name']: (r['outcome'], r['destination']) for r in rows} == {
        'db/a': ('unrecoverable', ''),
        'db/disk': ('unavailable', ''),
        'one, alone': ('recoverable', 'h3'),
        'db/apart': ('satisfied', ''),
        'db/ha': ('violated', ''),
    }
    code, rows = run_command('impact', 'h3')
    assert (code, [row['outcome'] for row in rows]) == (0, ['recoverable'])
    assert run_command('impact', 'rack=r9')[0] == 2


def test_defragment_plans_offline_but_does_not_apply(run_command):
    server = hot.build_server(flavor='c8')

    code, (step,) = run_command('defragment', s=server)

    assert code == 0
    assert (step['server'], step['destination']) == ('db/b', 'h3')
    assert step['method'] == 'cold'
    assert run_command('defragment', s=server, t=server) == (1, [])
    assert run_command('defragment', '--apply', s=server)[0] == 2


def test_workload_survives_a_round_trip(cloud_file):
    original = workload_file.load_workload(cloud_file)
    cloud_file.write_text(workload_file.dump_workload(*original))

    assert workload_file.load_workload(cloud_file) == original


@pytest.mark.parametrize('name', ['a\x1b[0m\n', ' a', 'null', 'a, b: [c]'])
def test_any_server_name_is_exported_readably(cloud_file, name):
    cloud, catalog, workload = workload_file.load_workload(cloud_file)
    member = dataclasses.replace(
        workload.request.members['busy'],
        path=name,
        image_properties={'trait:CUSTOM_A': name},
    )
    request = Request({name: member}, {'g': Group('g', (name,))})
    servers = {name: workload_file.ServerState(name)}
    cloud_file.write_text(
        workload_file.dump_workload(
            cloud, catalog, workload_file.Workload(request, servers)
        )
    )

    request = workload_file.load_workload(cloud_file)[2].request

    assert request.get_leaves('g') == tuple(request.members)


@pytest.mark.parametrize(
    ('old', 'new', 'expected'),
    [
        ('host: h2', 'host: h9', 'line 15: server db/b: host h9'),
        ('host: h2', 'host: pool', 'line 15: server db/b: host pool'),
        ('flavor: c2, id', 'flavor: c3, id', 'line 14: .*c3'),
        ('move: cold', 'move: warm', 'line 15: .*warm'),
        ('move: cold', 'mvoe: cold', 'line 15: .*mvoe'),
        ('name: busy', 'name: db/a', 'line 21: .*line 14'),
        (', used: {VCPU: 4}', '', 'line 14: .*h1'),
        ('[db/a, db/b]', '[db/a, db/c]', 'line 29: .*db/c'),
        ('[vault]', '[vault, safe]', 'safe contains safe'),
        ('group: safe, type: e', 'group: sfe, type: e', 'line 34: .*sfe'),
        ('keep: 1', 'keep: many', 'line 33: .*keep'),
        ('affinity, level: rack', 'affinity, level: row', 'line 32: .*row'),
        ('others: [h2]', 'others: [h9]', 'h9'),
        ('avoid_hosts: others', 'avoid_hosts: h2', 'line 16: .*host_sets'),
    ],
)
def test_invalid_workload_is_rejected(cloud_file, old, new, expected):
    cloud_file.write_text(CLOUD.replace(old, new))

    with pytest.raises(exception.InvalidInput, match=expected):
        cloud_state.load_problem(cloud_file)
