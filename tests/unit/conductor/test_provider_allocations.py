"""The providers of placeholders, on a host with an A100 and another GPU."""

import dataclasses
from unittest import mock

import pytest

from heat_sched_plugins import clients
from heat_sched_plugins.clients import sessions
from heat_sched_plugins.conductor import provider_allocations
from heat_sched_plugins.db import serialization
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import CapacityView
from tests.fixtures.model_builders import build_gpu, build_host, build_server
from tests.unit.db.builders import store_assignment

pytestmark = pytest.mark.usefixtures('migrated_database')

GPUS = (build_gpu('a100', 1, traits=['A100']), build_gpu('t4', 1))
HOST = build_host(
    'host',
    uuid='root',
    children=tuple(dataclasses.replace(gpu, uuid=gpu.name) for gpu in GPUS),
)
ANY_GPU = {'resources:VGPU': '1'}
A100 = {'resources1:VGPU': '1', 'trait1:A100': 'required'}


@pytest.fixture
def allocations(monkeypatch):
    """Return Placement's allocations, by provider and consumer."""
    by_provider = {'root': {}, 'a100': {}, 't4': {}}
    client = mock.Mock(get_provider_allocations=by_provider.get)
    monkeypatch.setattr(sessions, 'get_placement_client', lambda: client)
    return by_provider


def store_server(path, specs, state=AssignmentState.INVALIDATED):
    member = build_server(path, specs=specs)
    return store_assignment(
        path,
        state,
        host=HOST.name,
        member=serialization.dump_member(member),
        demand=matching.get_demand(member),
        placeholder_consumer_uuid=path,
    )


@pytest.mark.usefixtures('allocations')
def test_placeholder_leaves_device_of_member_without_allocation():
    store_server('booting', A100, AssignmentState.ACQUIRED)
    new = store_server('new', ANY_GPU)
    assert provider_allocations.build_allocations(HOST, [new]) == {
        'new': {'root': {'VCPU': 1, 'MEMORY_MB': 512}, 't4': {'VGPU': 1}}
    }


def test_devices_taken_since_snapshot_are_a_conflict(allocations):
    allocations['a100']['other'] = {'VGPU': 1}
    assignments = [store_server(path, ANY_GPU) for path in 'ab']
    with pytest.raises(clients.AllocationConflict):
        provider_allocations.build_allocations(HOST, assignments)


def test_pending_demand_counts_on_provider_with_required_trait():
    host = dataclasses.replace(HOST, children=HOST.children[::-1])
    demand = provider_allocations.get_demand(store_server('s', A100))
    usages = CapacityView(Cloud((host,))).distribute_demands(
        [('host', demand)]
    )
    assert [usage.provider for usage in usages] == [None, 'a100']
