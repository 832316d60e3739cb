"""``drain`` plans no move to another cell, and fails for a down cell."""

import json

import pytest

from tests.fixtures import cells, leases, moves, polling

pytestmark = [pytest.mark.clouds, pytest.mark.own_sandbox]


def test_drain_selects_host_in_source_cell(cloud):
    cloud.configure_hosts([{}])
    server = cloud.boot_server()
    # The last two hosts are the emptiest, and are in the other cell.
    hosts = cloud.configure_hosts([moves.SMALL] * 5 + [moves.LARGE] * 2)

    def is_planned_without_rejection():
        result = leases.run_admin_cli(
            cloud, 'drain', server.host, '-f', 'json'
        )
        (step,) = json.loads(result.stdout)
        assert step['destination'] in hosts[1:5]
        return 'cell boundary' not in result.stderr

    # Until the scheduler publishes a new node's cell, only the probe knows it.
    polling.wait_until(is_planned_without_rejection, 'the published cells')

    config = '--config-file', cloud.sandbox.get_config_file('heat')
    with cells.break_cell(cloud, 'west'):
        result = cloud.run_cli(
            'heat-sched', 'drain', hosts[5], *config, check=False
        )
    assert result.returncode == 1, result.stderr
    assert hosts[5] in result.stderr
