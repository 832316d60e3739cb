"""The checks of ``heat-sched sandbox`` that precede any process start."""

import socket
import subprocess

import pytest

from heat_sched_plugins import cloudfile
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.sandbox import lifecycle
from heat_sched_plugins.sandbox.state import LOOPBACK
from tests.fixtures import shared_sandbox


def run_sandbox_command(*arguments):
    program = shared_sandbox.get_program_path('heat-sched')
    return subprocess.run(
        [program, 'sandbox', *map(str, arguments)],
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize('command', ['up', 'env', 'down'])
def test_command_rejects_unrelated_directory(tmp_path, command):
    (tmp_path / 'db').mkdir()
    (tmp_path / 'db' / 'user-file').write_text('data')

    result = run_sandbox_command(command, '--dir', tmp_path)

    assert result.returncode == 2
    names = sorted(path.name for path in tmp_path.rglob('*'))
    assert names == ['db', 'user-file']


def test_up_reports_port_in_use(tmp_path):
    base_port = shared_sandbox.reserve_base_port()
    with socket.create_server((LOOPBACK, base_port + 3)):
        result = run_sandbox_command(
            'up', '--dir', tmp_path, '--base-port', base_port
        )
    assert result.returncode != 0
    assert str(base_port + 3) in result.stderr
    assert not list(tmp_path.iterdir())


def test_default_cloud_has_documented_size():
    cloud, catalog = cloudfile.load(lifecycle.DEFAULT_CLOUD)
    hosts = [host for host in cloud.hosts if host.kind is Kind.SERVER]
    assert [
        len({host.get_domain(level) for host in hosts})
        for level in ('host', 'rack', 'zone')
    ] == [12, 4, 2]
    assert {'m1.tiny', 'm1.xlarge'} <= catalog.flavors.keys()
