"""Targets select compute nodes by host name or by domain."""

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.operations.migration import targets
from tests.fixtures.model_builders import build_host

CLOUD = Cloud(
    (
        build_host('h0', rack='r1'),
        build_host('h1', rack='r2'),
        build_host('h2', rack='r2'),
        build_host('h3', rack='r1', zone='az2'),
    ),
    ('zone', 'rack'),
)


@pytest.mark.parametrize(
    ('arguments', 'expected'),
    [
        (['h0'], {'h0'}),
        (['rack=r2', 'host=h0', 'h1'], {'h0', 'h1', 'h2'}),
        (['zone=az2,rack=r1'], {'h3'}),
    ],
)
def test_targets_select_union_of_hosts(arguments, expected):
    assert targets.select_hosts(CLOUD, arguments) == expected


@pytest.mark.parametrize(
    'target', ['h9', '', 'rack=', 'rack=r9', 'row=r2', 'rack=r1', 'h0,rack=r1']
)
def test_unknown_or_ambiguous_target_is_rejected(target):
    with pytest.raises(exception.InvalidInput):
        targets.select_hosts(CLOUD, ['h0', target])
