"""The hosts at which a peer counts, and the domains of a host."""

import datetime
import types
from unittest import mock

import pytest
from oslo_utils import timeutils

from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.db.move_store import ExclusiveDomainInfo
from heat_sched_plugins.filters.move_check import exclusivity
from heat_sched_plugins.filters.move_check.peers import (
    InstanceLocation,
    PeerLocator,
    select_effective_assignments,
)
from heat_sched_plugins.filters.move_check.topology import Topology
from tests.unit.filters.builders import build_assignment

STATIONARY = InstanceLocation('b1')
MOVING = InstanceLocation('b1', 'b1', is_moving=True)
MIGRATING = InstanceLocation('c1', 'c1', True, migration_hosts=('b1', 'c1'))


def build_move_fields(ttl_minutes):
    """Return the fields of an assignment that is moving to d1."""
    expires_at = timeutils.utcnow() + datetime.timedelta(minutes=ttl_minutes)
    return {'move_destination': {'host': 'd1'}, 'move_expires_at': expires_at}


PEER_CASES = {
    'moved': ({}, STATIONARY, ('b1',)),
    'shelved': ({}, InstanceLocation(None), ('a1',)),
    'deleted': ({}, None, ()),
    'planned': ({'state': AssignmentState.PLANNED}, None, ('a1',)),
    'migrating': ({}, MIGRATING, ('b1', 'c1')),
    'move recorded': (build_move_fields(60), MOVING, ('b1', 'd1')),
    'move finished': (build_move_fields(60), STATIONARY, ('b1',)),
    'move expired': (build_move_fields(-1), MOVING, ('b1',)),
}


@pytest.mark.parametrize('case', PEER_CASES)
def test_possible_hosts_combine_assignment_and_instance(case):
    fields, instance, expected_hosts = PEER_CASES[case]
    peer = build_assignment(physical_id='uuid', **fields)
    locator = PeerLocator([peer], {'uuid': instance} if instance else {})
    assert locator.get_possible_hosts(peer) == expected_hosts


def test_move_recorded_after_nova_query_counts():
    before = build_assignment(physical_id='uuid')
    after = build_assignment(
        physical_id='uuid', ticket=before.ticket, **build_move_fields(60)
    )
    locator = PeerLocator([before], {'uuid': STATIONARY})
    assert locator.get_possible_hosts(after) == ('b1', 'd1')


def test_superseded_assignment_counts_only_without_replacement():
    superseded = build_assignment(superseded=True, resource_uuid='old')
    planned = build_assignment(state=AssignmentState.PLANNED)
    failed = build_assignment(state=AssignmentState.FAILED)
    for assignments, expected in (
        ([planned, superseded], planned),
        ([superseded, planned], planned),
        ([superseded, failed], superseded),
    ):
        effective = select_effective_assignments(assignments)
        assert effective == {'server': expected}


def test_host_in_two_racks_has_no_rack():
    entries = [('h1', 'r1'), ('h1', 'r2'), ('h2', 'r1, r2'), ('h3', ' r1')]
    metadata = [(host, 'rack', value) for host, value in entries]
    topology = Topology(['zone', 'rack'], metadata, 'nova')
    racks = topology.get_domains(['h1', 'h2', 'h3'], 'rack')
    assert racks == [None, None, 'r1']
    assert topology.get_location('h1') == {'host': 'h1', 'zone': 'nova'}


@pytest.mark.parametrize(
    ('level', 'domain', 'expected_hosts'),
    [
        ('host', 'h1', ['h2', 'h3']),
        ('rack', 'r2', ['h3']),
        ('rack', 'r3', ['h1', 'h2', 'h3']),
        ('zone', 'az1', ['h1', 'h3']),
        ('zone', 'nova', ['h2']),
    ],
)
def test_exclusive_domain_excludes_its_hosts(level, domain, expected_hosts):
    aggregates = [
        mock.Mock(metadata={'rack': 'r1,r2'}, hosts=['h1', 'h2']),
        mock.Mock(metadata={'availability_zone': 'az1'}, hosts=['h2']),
    ]
    hosts = [
        types.SimpleNamespace(
            host=name,
            nodename=name,
            aggregates=[
                aggregate
                for aggregate in aggregates
                if name in aggregate.hosts
            ],
        )
        for name in ('h1', 'h2', 'h3')
    ]
    allowed = exclusivity.filter_exclusive_domains(
        hosts, [ExclusiveDomainInfo('stack', 'p', level, domain)], 'nova'
    )
    assert [host.host for host in allowed] == expected_hosts
