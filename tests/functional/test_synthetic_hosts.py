"""``sandbox up --synthetic-hosts``, on a sandbox of its own."""

import os
import subprocess

import pytest

from heat_sched_plugins import clients
from heat_sched_plugins.sandbox import lifecycle
from heat_sched_plugins.sandbox.seed.api import ApiClient, create_session
from heat_sched_plugins.sandbox.state import Sandbox
from tests.fixtures import shared_sandbox

pytestmark = [pytest.mark.clouds, pytest.mark.own_sandbox]

HOST_COUNT = 100


def start_sandbox(directory, host_count):
    return subprocess.run(
        [
            *(shared_sandbox.get_program_path('heat-sched'), 'sandbox', 'up'),
            *('--dir', directory, '--owner', str(os.getpid())),
            *('--base-port', str(shared_sandbox.reserve_base_port())),
            *('--stock', '--quick', '--synthetic-hosts', str(host_count)),
        ],
        check=False,
    )


def test_snapshot_of_synthetic_hosts_takes_four_requests(tmp_path):
    assert start_sandbox(tmp_path, HOST_COUNT).returncode == 0
    sandbox = Sandbox.from_directory(tmp_path)
    try:
        nodes = ApiClient(sandbox).nova('GET', '/os-hypervisors')
        session, urls = create_session(sandbox, 'admin'), []
        session.session.hooks['response'].append(
            lambda response, **_: urls.append(response.url)
        )
        settings = clients.CloudSettings(levels=('zone', 'rack'))
        cloud = clients.SnapshotReader(session, settings).read_snapshot()
    finally:
        lifecycle.stop_sandbox(sandbox)

    assert len(cloud.hosts) == HOST_COUNT
    assert cloud.by_name.keys() == {
        node['hypervisor_hostname'] for node in nodes['hypervisors']
    }
    for host in cloud.hosts:
        assert host.domains.keys() == {'zone', 'rack'}
        assert not host.unavailable_reason
    assert (
        sum(
            '/os-' in url or 'allocation' in url or 'provider' in url
            for url in urls
        )
        == 4
    )


def test_fewer_hosts_than_cloud_file_is_rejected(tmp_path):
    assert start_sandbox(tmp_path, 1).returncode != 0
    assert not any(tmp_path.iterdir())
