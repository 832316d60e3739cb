"""The commit protocol of a plan: conflicts, retries and rejections."""

from unittest import mock

import pytest

from heat_sched_plugins import clients, exception
from heat_sched_plugins.conductor import manager, scale_in
from heat_sched_plugins.conductor.plan_builder import (
    Solution,
)
from heat_sched_plugins.db import locks, plan_store
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.stacks.heat_db import Traversal
from heat_sched_plugins.stacks.tree import StackTree
from tests.unit.db.builders import build_assignment, get_states

PLANNED = AssignmentState.PLANNED


def raise_rejection(_builder, rejection):
    raise rejection


def ensure_plan(traversal_id='traversal', is_plan_current=False):
    """Plan a stack that may not wait in the queue."""
    queue = mock.Mock(grant=None, on_no_capacity=raise_rejection)
    queue.must_queue.return_value = False
    hooks = mock.Mock()
    hooks.load_queue_state.return_value = queue
    return manager.ensure_plan(
        mock.Mock(project_id='project'),
        hooks,
        'stack',
        Traversal('stack', traversal_id),
        lambda: is_plan_current,
    )


@pytest.fixture
def builder(migrated_database, monkeypatch):
    """Return a PlanBuilder mock that solves to one new member, 'a'."""
    builder = mock.Mock(
        plan=plan_store.get_or_build_plan('stack', 'project'), assignments=[]
    )
    builder.member_states.configure_mock(in_flight={}, failed=[])
    builder.admit_plan.side_effect = lambda limit: limit
    builder.capacity.is_stale.return_value = False
    builder.shared_groups.is_stale.return_value = False
    builder.shared_groups.linked_stack_ids = []
    builder.read_capacity.return_value = builder.capacity

    def solve_plan(_grant, _capacity):
        records = mock.Mock(
            document=PlanDocument({}),
            new=[build_assignment('a', state=PLANNED)],
            placed=[],
            superseded=[],
        )
        assessment = mock.sentinel.assessment
        return Solution(builder.capacity, Request({}), records, assessment, 0)

    builder.solve_plan.side_effect = solve_plan
    tree = mock.MagicMock(record_set=None)
    monkeypatch.setattr(StackTree, 'from_live_stack', lambda *args: tree)
    monkeypatch.setattr(scale_in, 'create_plan_builder', lambda *args: builder)
    return builder


def test_ensure_plan_publishes_after_placeholders(builder):
    states = []
    builder.driver.create_placeholders = lambda *_: states.append(get_states())
    assert ensure_plan() is mock.sentinel.assessment
    assert states == [{'a': AssignmentState.INVALIDATED}]
    assert get_states() == {'a': PLANNED}
    assert plan_store.get_plan('stack').traversal_id == 'traversal'


def test_ensure_plan_with_current_plan_does_not_solve(builder):
    assert ensure_plan(is_plan_current=True) is None
    builder.solve_plan.assert_not_called()


def test_ensure_plan_after_conflicts_solves_again(builder):
    builder.capacity.is_stale.side_effect = [True, False]
    conflict = clients.AllocationConflict('Inventory is exceeded.')
    builder.driver.create_placeholders.side_effect = [conflict, None]
    assert ensure_plan()
    assert builder.solve_plan.call_count == 3
    assert get_states() == {'a': PLANNED}


def test_ensure_plan_requests_commit_lock_between_read_and_solve(builder):
    events = []

    def record(name, function):
        def record_and_call(*arguments):
            events.append((name, locks.count_requests('commit', None)))
            return function(*arguments)

        return record_and_call

    builder.read_capacity = record('read', builder.read_capacity)
    builder.solve_plan = record('solve', builder.solve_plan)
    builder.capacity.is_stale.return_value = True

    assert ensure_plan()
    assert events == [('read', 0), ('solve', 1), ('solve', 1)]
    builder.capacity.refresh_assignments.assert_called_once()


def test_ensure_plan_rejects_only_after_new_read(builder):
    solution = builder.solve_plan(None, None)
    rejection = exception.InsufficientCapacity('No capacity.')
    builder.solve_plan.side_effect = [solution, rejection, solution]
    builder.capacity.is_stale.side_effect = [True, False]

    assert ensure_plan()
    assert builder.read_capacity.call_count == 2


def test_ensure_plan_rejection_applies_only_to_its_traversal(builder):
    conflict = clients.AllocationConflict('Inventory is exceeded.')
    builder.driver.create_placeholders.side_effect = conflict
    with pytest.raises(exception.SchedulingFailed) as raised:
        ensure_plan()
    # Heat shows the name of the class.
    assert raised.type is exception.SchedulingFailed
    builder.driver.create_placeholders.side_effect = None
    with pytest.raises(exception.SchedulingFailed):
        ensure_plan()
    assert get_states() == {}
    assert ensure_plan('next-traversal')
