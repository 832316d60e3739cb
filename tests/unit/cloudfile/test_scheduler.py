"""The ``scheduler`` section of a cloud file."""

import dataclasses

import pytest

from heat_sched_plugins import cloudfile
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.scheduler_rules import SchedulerRules

HOSTS = 'hosts: [{name: h1, inventory: {VCPU: 1}}]\n'


def load_text(tmp_path, text):
    path = tmp_path / 'cloud.yaml'
    path.write_text(text)
    return cloudfile.load(path)


@pytest.mark.parametrize(
    'rules',
    [
        None,
        SchedulerRules(),
        SchedulerRules(
            enabled_filters=('NumInstancesFilter', 'SiteFilter'),
            max_instances_per_host=0,
            cross_az_attach=False,
            default_schedule_zone='az1',
            unified_limits_resource_list=(),
            disabled_cell_hosts=('h1',),
        ),
    ],
)
def test_rules_round_trip(tmp_path, rules):
    cloud, catalog = load_text(tmp_path, HOSTS)

    text = cloudfile.dump(dataclasses.replace(cloud, rules=rules), catalog)

    assert load_text(tmp_path, text)[0].rules == rules


def test_omitted_filters_default_to_those_of_nova(tmp_path):
    cloud, _ = load_text(tmp_path, HOSTS + 'scheduler: {cross_az_attach: no}')

    assert cloud.rules.has_filter('ImagePropertiesFilter')
    assert not cloud.rules.has_filter('AggregateMultiTenancyIsolation')


@pytest.mark.parametrize(
    ('key', 'value'),
    [
        ('enabled_filter', 'ComputeFilter'),
        ('max_instances_per_host', 'many'),
        ('cross_az_attach', 'maybe'),
        ('default_schedule_zone', '[az1]'),
    ],
)
def test_invalid_option_is_named(tmp_path, key, value):
    with pytest.raises(InvalidInput, match=key):
        load_text(tmp_path, f'{HOSTS}scheduler: {{{key}: {value}}}')
