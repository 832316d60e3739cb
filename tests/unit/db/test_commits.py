"""A commit preserves the changes made between its read and its write."""

import dataclasses

import pytest

from heat_sched_plugins.db import (
    assignment_store,
    commits,
    domain_store,
    locks,
    move_store,
    plan_store,
)
from heat_sched_plugins.db.models import AssignmentState, Plan
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.request import Group
from tests.unit.db.builders import build_assignment, get_assignment, get_states

DOCUMENT = PlanDocument(
    {'group': Group('group', ('a', 'b'))},
    (policies.Exclusive(path='policy', group='group', level='host'),),
)
PLAN = Plan(
    root_stack_id='stack', project_id='project', document=DOCUMENT.to_dict()
)

pytestmark = pytest.mark.usefixtures('migrated_database')


def stage_plan(baseline=(), existing=(), new=()):
    commits.stage_plan([], PLAN, baseline=baseline, existing=existing, new=new)


def get_exclusive_hosts():
    return sorted(row.domain for row in domain_store.list_exclusive_domains())


def start_move(host):
    view = move_store.read_stack_view('stack')
    with move_store.begin_move_transaction(view, []) as transaction:
        assignment = transaction.assignments[0]
        transaction.record_move(assignment, DOCUMENT, {'host': host})


@pytest.fixture
def baseline(migrated_database):
    """Return the rows that a plan reads before its solve."""
    stage_plan(existing=[build_assignment('a', 'h1')])
    return assignment_store.list_by_stack('stack')


@pytest.mark.parametrize('superseded', [False, True])
def test_stage_keeps_move_started_during_solve(baseline, superseded):
    start_move('h2')
    computed = dataclasses.replace(baseline[0], superseded=superseded)
    stage_plan(baseline, [computed])
    assert get_assignment('a').move_destination == {'host': 'h2'}
    assert get_assignment('a').superseded is superseded
    assert get_exclusive_hosts() == ['h1', 'h2']


def test_stage_keeps_move_finished_during_solve(baseline):
    start_move('h2')
    baseline = assignment_store.list_by_stack('stack')
    assignment_store.finish_move(baseline[0], 'h2', {'host': 'h2'})
    stage_plan(baseline, baseline)
    assert get_assignment('a').host == 'h2'
    assert get_assignment('a').move_expires_at is None
    assert get_exclusive_hosts() == ['h2']


def test_stage_writes_location_without_concurrent_change(baseline):
    moved = dataclasses.replace(baseline[0], host='h3', domains={'host': 'h3'})
    stage_plan(baseline, [moved])
    assert get_assignment('a').host == 'h3'
    assert get_exclusive_hosts() == ['h3']


def test_stage_does_not_reinsert_deleted_assignment(baseline):
    assignment_store.delete_assignments(baseline)
    stage_plan(baseline, baseline)
    assert get_states() == {}
    assert get_exclusive_hosts() == []


@pytest.mark.parametrize('is_superseded', [False, True])
def test_stage_keeps_assignment_confirmed_during_solve(is_superseded):
    stage_plan(
        existing=[build_assignment('a', 'h1', AssignmentState.ACQUIRED)]
    )
    baseline = assignment_store.list_by_stack('stack')
    assignment_store.mark_placed(baseline[0].ticket, 'server-a', 'h1')
    superseded = dataclasses.replace(baseline[0], superseded=True)
    stage_plan(baseline, [superseded] if is_superseded else [])
    assert get_assignment('a').state is AssignmentState.PLACED
    assert get_assignment('a').physical_id == 'server-a'


def test_stage_deletes_former_member_even_if_moving(baseline):
    start_move('h2')
    stage_plan(baseline)
    assert get_states() == {}
    assert get_exclusive_hosts() == []


def test_stage_repeated_inserts_joining_member_once(baseline):
    for _ in range(2):
        stage_plan(baseline, [*baseline, build_assignment('b', 'h2')])
    assignments = assignment_store.list_by_stack('stack')
    assert sorted(a.path for a in assignments) == ['a', 'b']


@pytest.mark.parametrize('is_deleted', [False, True])
def test_publish_requires_all_staged_rows(is_deleted):
    new = [build_assignment(p, 'h1', AssignmentState.PLANNED) for p in 'ab']
    stage_plan(new=new)
    assignment_store.delete_assignments(new[1:] if is_deleted else [])
    published = dataclasses.replace(PLAN, traversal_id='traversal')
    with locks.lock_stack('stack') as lock:
        assert commits.publish_plan(lock, published, new) is not is_deleted
    if is_deleted:
        assert get_states() == {'a': AssignmentState.INVALIDATED}
        assert plan_store.get_plan('stack').traversal_id is None
    else:
        assert get_states() == dict.fromkeys('ab', AssignmentState.PLANNED)
        assert plan_store.get_plan('stack').traversal_id == 'traversal'
