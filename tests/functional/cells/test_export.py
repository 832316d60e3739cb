"""``cloud export`` on a cloud of two cells."""

import pytest
import yaml

from tests.fixtures import polling

pytestmark = [pytest.mark.clouds, pytest.mark.own_sandbox]


def test_export_has_cell_of_each_host(cloud):
    config_file = cloud.sandbox.get_config_file('heat')

    def export_cells():
        result = cloud.run_cli(
            'heat-sched', 'cloud', 'export', '--config-file', config_file
        )
        hosts = yaml.safe_load(result.stdout)['hosts']
        cells = {host['name']: host.get('cell') for host in hosts}
        return all(cells.values()) and cells

    assert polling.wait_until(export_cells, 'the published nodes') == {
        host.name: host.cell for host in cloud.model.hosts if host.cell
    }
