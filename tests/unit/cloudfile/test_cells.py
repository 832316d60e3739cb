"""The ``cell`` key of a host in a cloud file."""

from heat_sched_plugins import cloudfile

HOSTS = """
hosts:
  - {name: h1, cell: east, inventory: {VCPU: 1}}
  - {name: h2, inventory: {VCPU: 1}}
"""


def load_text(tmp_path, text):
    path = tmp_path / 'cloud.yaml'
    path.write_text(text)
    return cloudfile.load(path)


def test_cell_is_not_a_level_and_survives_a_round_trip(tmp_path):
    cloud, catalog = load_text(tmp_path, HOSTS)

    assert [host.cell for host in cloud.hosts] == ['east', None]
    assert 'cell' not in cloud.all_levels
    assert load_text(tmp_path, cloudfile.dump(cloud, catalog))[0] == cloud


def test_cell_listed_as_a_level_is_also_a_domain(tmp_path):
    cloud, catalog = load_text(tmp_path, f'levels: [cell]{HOSTS}')

    assert [host.get_domain('cell') for host in cloud.hosts] == ['east', None]
    assert cloud.hosts[0].cell == 'east'
    assert load_text(tmp_path, cloudfile.dump(cloud, catalog))[0] == cloud
