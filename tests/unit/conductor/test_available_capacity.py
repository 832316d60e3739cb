"""A pending assignment counts once, whenever it advances during the read."""

import dataclasses
import itertools
import uuid

import pytest

from heat_sched_plugins.conductor import placeholders
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import AssignmentState
from tests.unit.clients.conftest import api
from tests.unit.clients.simulated_cloud import simulated_cloud
from tests.unit.db.builders import store_assignment

__all__ = ['api', 'simulated_cloud']

pytestmark = pytest.mark.usefixtures('migrated_database')

DEMAND = {'MEMORY_MB': 2}


class Boot:
    """The writes to the database and Placement that create one member."""

    def __init__(self, cloud, provider, path='a'):
        self._placement, self._provider = cloud.placement, provider
        self.row = store_assignment(
            path,
            AssignmentState.PLANNED,
            demand=DEMAND,
            placeholder_consumer_uuid=self._placement.allocate(
                provider, placeholders.CONSUMER_TYPE, **DEMAND
            ),
        )

    def iter_steps(self):
        yield self._update_row(state=AssignmentState.ACQUIRED)
        yield self._placement.deallocate(self.row.placeholder_consumer_uuid)
        # The filter binds the ticket before Nova's scheduler claims the host.
        yield self._update_row(physical_id=str(uuid.uuid4()))
        yield self._placement.allocate(
            self._provider, consumer_uuid=self.row.physical_id, **DEMAND
        )
        yield self._update_row(state=AssignmentState.PLACED)

    def _update_row(self, **values):
        self.row = dataclasses.replace(self.row, **values)
        engine.replace_rows(self.row)


@pytest.fixture
def provider(simulated_cloud):
    """Return the host h1, on which a non-member uses 1 MiB."""
    provider = simulated_cloud.add_host('h1', MEMORY_MB=16)
    simulated_cloud.placement.allocate(provider, MEMORY_MB=1)
    return provider


def get_used(capacity):
    return capacity.cloud.by_name['h1'].inventory['MEMORY_MB'].used


def test_planned_assignment_needs_no_allocations(simulated_cloud, provider):
    Boot(simulated_cloud, provider)

    assert get_used(AvailableCapacity('other', False)) == 3
    assert not simulated_cloud.count_requests('/resource_providers/')


def test_assignment_without_placeholder_counts(simulated_cloud, provider):
    row = Boot(simulated_cloud, provider).row
    simulated_cloud.placement.deallocate(row.placeholder_consumer_uuid)

    assert get_used(AvailableCapacity('other', False)) == 3


@pytest.mark.parametrize('initial_step_count', range(5))
@pytest.mark.parametrize('steps_per_request', [1, 3])
def test_advancing_assignment_counts_once(
    simulated_cloud, provider, initial_step_count, steps_per_request
):
    steps = Boot(simulated_cloud, provider).iter_steps()
    list(itertools.islice(steps, initial_step_count))

    def advance_boot(path):
        if not path.startswith('/os-'):
            list(itertools.islice(steps, steps_per_request))

    simulated_cloud.on_request = advance_boot

    assert get_used(AvailableCapacity('other', False)) == 3


def test_refresh_adds_later_plans_without_requests(simulated_cloud, provider):
    capacity = AvailableCapacity('other', False)
    assert (get_used(capacity), capacity.is_stale(['h1'])) == (1, False)
    list(Boot(simulated_cloud, provider, 'placed').iter_steps())
    assert capacity.is_stale(['h1'])
    assert not capacity.is_stale(['h2'])
    Boot(simulated_cloud, provider, 'planned')
    simulated_cloud.paths.clear()

    capacity.refresh_assignments()

    assert (get_used(capacity), capacity.is_stale(None)) == (5, False)
    assert not simulated_cloud.paths
