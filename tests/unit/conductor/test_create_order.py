"""When a server that claims NUMA nodes may start, and what plans count."""

import datetime
import itertools
from unittest import mock

import pytest

from heat_sched_plugins.conductor import (
    create_order,
    host_hardware,
    traversals,
)
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.db import (
    assignment_store,
    engine,
    layout_requests,
    pending_guests,
    published_documents,
    serialization,
)
from heat_sched_plugins.db.models import AssignmentState, LayoutRequest
from heat_sched_plugins.model import numa_fit
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.request import Member
from tests.unit.db.builders import build_assignment

PLANNED, ACQUIRED = AssignmentState.PLANNED, AssignmentState.ACQUIRED
COMMIT_TIME = datetime.datetime(2027, 1, 1)

pytestmark = pytest.mark.usefixtures('migrated_database')


class FakeScheduler:
    """Replies for the host h1, which has two NUMA nodes of 8 CPUs."""

    def __init__(self):
        self.pinned_counts = [0, 0]
        self.claimed_tickets = []

    def request_layouts(self, _node_names, tickets):
        cells = [
            {
                'id': index,
                'cpuset': [],
                'pcpuset': list(range(8)),
                'pinned_cpus': list(range(count)),
                'siblings': [],
                'memory': 8192,
                'memory_usage': count,
                'cpu_usage': 0,
                'mempages': [],
            }
            for index, count in enumerate(self.pinned_counts)
        ]
        ratios = {'cpu_allocation_ratio': 1, 'ram_allocation_ratio': 1}
        return {
            'nodes': {'h1': {'cells': cells, 'pools': [], **ratios}},
            'claimed_tickets': set(tickets) & set(self.claimed_tickets),
            'options': {
                'packs_nodes': False,
                'aliases': {},
                'has_numa_filter': True,
            },
        }

    def claim_guest(self, assignment):
        hardware = host_hardware.read_hardware(None).hardware_by_host['h1']
        guest = pending_guests.load_guest(assignment, {})
        (node_id,) = numa_fit.fit_guest(hardware, guest).node_ids
        self.pinned_counts[node_id] += guest.nodes[0].dedicated_cpus
        self.claimed_tickets.append(assignment.ticket)
        assignment_store.set_physical_id(assignment.ticket, assignment.path)


@pytest.fixture
def scheduler(monkeypatch):
    fake = FakeScheduler()
    published_documents.publish_rules('controller', {})
    monkeypatch.setattr(
        layout_requests, 'request_layouts', fake.request_layouts
    )
    monkeypatch.setattr(traversals, 'require_running_traversal', mock.Mock())
    # A server that must wait stalls at once.
    monkeypatch.setattr(create_order, 'STALL_TIMEOUT', 0)
    return fake


def store_guests(*cpu_counts, stack='stack', state=PLANNED):
    """Store the assignments of a stack; 'stack' has the earliest commit."""
    rows = []
    for index, count in enumerate(cpu_counts):
        specs = {'hw:cpu_policy': 'dedicated'}
        member = Member(
            '', flavor=Flavor('f', count, count, extra_specs=specs)
        )
        row = build_assignment(
            f'{state.name}{index}',
            state=state,
            root_stack_id=stack,
            member=serialization.dump_member(member),
            expires_at=COMMIT_TIME + datetime.timedelta(stack != 'stack'),
        )
        pending_guests.set_guest_spec(row, member)
        rows.append(row)
    engine.replace_rows(*rows)
    return rows


def run_gate(assignment):
    """Return the gate, and the state in which it leaves the assignment."""
    trigger = TriggeringResource(assignment.path, None, 'resource', {})
    gate = create_order.CreateGate(None, trigger)
    assert gate.select_assignment(assignment)
    is_acquired = gate.wait_for_turn(None)
    (row,) = assignment_store.list_by_tickets([assignment.ticket])
    assert is_acquired == (row.state is ACQUIRED)
    return gate, row.state


@pytest.mark.parametrize('arrival', [(4, 4, 3, 3, 2), (2, 3, 3, 4, 4)])
def test_any_arrival_order_fills_both_nodes(scheduler, arrival):
    waiting = store_guests(*arrival)
    for row in list(waiting) * len(arrival):
        if row not in waiting:
            continue
        if run_gate(row)[1] is ACQUIRED:
            scheduler.claim_guest(row)
            waiting.remove(row)
        else:
            assignment_store.revalidate_assignment(row.ticket)
    assert scheduler.pinned_counts == [8, 8]


def test_server_waits_for_an_outstanding_claim(scheduler):
    (first,) = store_guests(2, state=ACQUIRED)
    (second,) = store_guests(1)
    assignment_store.set_physical_id(first.ticket, 'server')
    assert run_gate(second)[1] is not ACQUIRED
    assignment_store.revalidate_assignment(second.ticket)
    scheduler.claim_guest(first)
    assert run_gate(second)[1] is ACQUIRED


def test_equal_servers_start_concurrently(scheduler):
    rows = store_guests(4, 4, 4)
    assert [run_gate(row)[1] for row in rows] == [ACQUIRED] * 3


def test_stalled_server_is_first_in_its_next_plan(scheduler):
    scheduler.pinned_counts = [0, 4]
    small, _large = store_guests(4, 8)
    gate, state = run_gate(small)
    assert state is AssignmentState.INVALIDATED
    assert gate.trigger.starts_first


def test_server_stalled_by_another_stack_avoids_the_host(scheduler):
    scheduler.pinned_counts = [0, 4]
    store_guests(8)
    (small,) = store_guests(4, stack='other')
    assert run_gate(small)[1] is AssignmentState.FAILED


def test_displaced_server_is_planned_again(scheduler):
    scheduler.pinned_counts = [2, 2]
    small, _large = store_guests(1, 7)
    gate, state = run_gate(small)
    assert state is AssignmentState.INVALIDATED
    assert not gate.trigger.starts_first


def test_server_ignores_the_order_after_max_plans(scheduler):
    (row,) = store_guests(1)
    trigger = TriggeringResource(row.path, None, 'resource', {})
    gate = create_order.CreateGate(None, trigger)
    assessment = mock.Mock(create_order={'h1': (row.path,)})
    results = map(gate.wait_for_turn, itertools.repeat(assessment))
    plan_count = create_order.MAX_PLANS
    assert list(itertools.islice(results, plan_count)) == [False] * plan_count
    assert gate.select_assignment(row)
    assert assignment_store.list_by_state(ACQUIRED)


def test_snapshot_counts_each_pending_server_once(scheduler):
    def count_free_cpus(root_stack_id):
        snapshot = host_hardware.read_hardware(root_stack_id)
        nodes = snapshot.hardware_by_host['h1'].nodes
        return sum(node.free_dedicated_cpus for node in nodes)

    claimed, _unclaimed = store_guests(1, 2, state=ACQUIRED)
    scheduler.claim_guest(claimed)
    store_guests(4)
    assert count_free_cpus(None) == 16 - 1
    assert count_free_cpus('stack') == 16 - 1 - 2
    assert count_free_cpus('other') == 16 - 1 - 2 - 4


def test_hardware_is_unknown_without_a_reply(monkeypatch):
    with mock.patch.object(layout_requests, 'request_layouts') as request:
        assert not host_hardware.read_hardware('').hardware_by_host
    request.assert_not_called()
    published_documents.publish_rules('controller', {})
    monkeypatch.setattr(layout_requests, 'REPLY_TIMEOUT', 0)
    assert not host_hardware.read_hardware('').hardware_by_host
    assert not engine.select_rows(LayoutRequest)
