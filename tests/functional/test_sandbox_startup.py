"""Interrupted start-up. Each test starts its own sandbox."""

import subprocess
import sys

import psutil
import pytest

from heat_sched_plugins.sandbox import lifecycle, processes
from heat_sched_plugins.sandbox.state import Sandbox
from tests.fixtures import polling, shared_sandbox

pytestmark = pytest.mark.own_sandbox


@pytest.mark.parametrize('interruption', ['terminate', 'owner', 'down'])
def test_up_interrupted_leaves_no_process(tmp_path, interruption):
    owner = subprocess.Popen(
        [sys.executable, '-c', 'input()'], stdin=subprocess.PIPE
    )
    up_command = subprocess.Popen(
        [
            *(shared_sandbox.get_program_path('heat-sched'), 'sandbox', 'up'),
            *('--stock', '--dir', tmp_path, '--owner', str(owner.pid)),
            *('--base-port', str(shared_sandbox.reserve_base_port())),
        ]
    )
    with owner, up_command:
        polling.wait_until(
            (tmp_path / 'run/cinder.pid').exists, 'the services to be spawned'
        )
        children = psutil.Process(up_command.pid).children()
        match interruption:
            case 'terminate':
                up_command.terminate()
            case 'owner':
                owner.kill()
            case 'down':
                lifecycle.stop_sandbox(Sandbox.from_directory(tmp_path))
        assert up_command.wait() != 0

    assert len(children) >= 7
    polling.wait_until(
        lambda: not any(map(processes.is_alive, children)),
        'the services to exit',
        timeout=60,
    )
