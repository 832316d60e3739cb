"""The shortcuts of ``find_placement``."""

import pytest

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import probe
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
)
from tests.unit.planning.solver.cases import build_servers

ZONE_SPREAD = build_policy('spread', level='zone')
# The first host has capacity for one server, and the second for eight.
CLOUD = Cloud(
    (
        build_host('full', 8, used=7, zone='az1'),
        build_host('empty', 8, zone='az2'),
    )
)


@pytest.fixture
def forbid_search(monkeypatch):
    monkeypatch.setattr(
        probe, 'find_feasible', lambda *_, **__: pytest.fail('searched')
    )


def test_identical_members_fill_fullest_host_first(forbid_search):
    placements = probe.find_placement(build_request(build_servers(3)), CLOUD)

    assert placements == {'db0': 'full', 'db1': 'empty', 'db2': 'empty'}


def test_identical_members_over_capacity_return_none(forbid_search):
    assert (
        probe.find_placement(build_request(build_servers(10)), CLOUD) is None
    )


def test_spread_over_smallest_domain_capacity_returns_none(forbid_search):
    request = build_request(build_servers(4), ZONE_SPREAD)

    assert probe.find_placement(request, CLOUD) is None


def test_spread_at_smallest_domain_capacity_is_placed():
    request = build_request(build_servers(3), ZONE_SPREAD)

    placements = probe.find_placement(request, CLOUD)

    assert sorted(placements.values()) == ['empty', 'empty', 'full']
