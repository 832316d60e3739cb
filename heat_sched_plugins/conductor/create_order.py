"""Start the servers of a host in an order in which Nova fits all of them.

Nova takes no hint for a NUMA node, so the order of the claims decides. A
server starts when no claim is outstanding on its host, and the host's current
state shows that the other planned servers still fit after it. Until then its
assignment stays PLANNED, so that a new plan can move it.
"""

import dataclasses
import enum
import time
from collections.abc import Mapping, Sequence

from heat.common.context import RequestContext
from oslo_utils import timeutils

from heat_sched_plugins import checker
from heat_sched_plugins.conductor import placeholders, traversals
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.db import (
    assignment_store,
    layout_conversion,
    layout_requests,
    locks,
    pending_guests,
)
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    compute_digest,
)
from heat_sched_plugins.model import numa_fit
from heat_sched_plugins.model.numa import Hardware, PciPolicy

#: Seconds that a server waits while no assignment on its host advances.
STALL_TIMEOUT = 120
#: After this many plans of its own, a server starts regardless of the order.
MAX_PLANS = 4

_POLL_INTERVAL = 0.2
#: Seconds after which a layout is read again though no assignment has changed.
_LAYOUT_TTL = 10


class _Verdict(enum.Enum):
    START = enum.auto()
    WAIT_FOR_CLAIM = enum.auto()
    WAIT_FOR_PREDECESSOR = enum.auto()
    REPLAN = enum.auto()


class CreateGate:
    """Acquires the assignment of one resource once it may be created."""

    def __init__(
        self, context: RequestContext, trigger: TriggeringResource
    ) -> None:
        self._context = context
        #: The trigger of the resource's next plan.
        self.trigger = trigger
        self._selected: Assignment | None = None
        self._plan_count = 0

    def select_assignment(self, assignment: Assignment) -> bool:
        """Acquire a PLANNED assignment, or keep it for ``wait_for_turn``.

        :returns: False if the assignment is no longer PLANNED.
        """
        if assignment.guest_spec and self.trigger.keeps_create_order:
            self._selected = assignment
            return True
        return assignment_store.acquire_assignment(
            assignment, self.trigger.resource_uuid
        )

    def wait_for_turn(self, assessment: checker.Assessment | None) -> bool:
        """Block until the selected assignment, if any, is acquired.

        :param assessment: that of the plan which the resource has just made.
        :returns: False if an assignment must be selected or planned again.
        :raises SchedulingFailed: if the stack fails during the wait.
        """
        selected, self._selected = self._selected, None
        if selected:
            return self._acquire_in_order(selected)
        orders = assessment.create_order.values() if assessment else ()
        if not self.trigger.keeps_create_order or not any(
            self.trigger.path in order for order in orders
        ):
            return True
        self._plan_count += 1
        if self._plan_count >= MAX_PLANS:
            self.trigger = dataclasses.replace(
                self.trigger, keeps_create_order=False
            )
        return False

    def _acquire_in_order(self, assignment: Assignment) -> bool:
        stall_timer = timeutils.StopWatch(STALL_TIMEOUT)
        layout_timer = timeutils.StopWatch(_LAYOUT_TTL)
        previous_states, verdict = None, None
        while True:
            traversals.require_running_traversal(self._context, assignment)
            rows = _list_pending(assignment.host)
            states = _get_states(rows)
            if states.get(assignment.ticket) is not AssignmentState.PLANNED:
                return False
            if states != previous_states:
                previous_states, verdict = states, None
                stall_timer.restart()
            if (
                verdict is not _Verdict.WAIT_FOR_PREDECESSOR
                or layout_timer.expired()
            ):
                verdict = _get_verdict(assignment, rows)
                layout_timer.restart()
            if verdict is _Verdict.REPLAN:
                assignment_store.invalidate_assignment(assignment.ticket)
                return False
            if verdict is _Verdict.START:
                resource_uuid = self.trigger.resource_uuid
                if _acquire_if_unchanged(assignment, resource_uuid, rows):
                    return True
            elif stall_timer.expired():
                self._resolve_stall(assignment, rows)
                return False
            else:
                time.sleep(_POLL_INTERVAL)

    def _resolve_stall(
        self, assignment: Assignment, rows: Sequence[Assignment]
    ) -> None:
        """Require a plan in which the resource waits for none of ``rows``."""
        self.trigger = dataclasses.replace(self.trigger, starts_first=True)
        # No plan can reorder the servers of another stack.
        if assignment_store.invalidate_assignment(assignment.ticket) and any(
            row.root_stack_id != assignment.root_stack_id for row in rows
        ):
            placeholders.delete_placeholders([assignment])
            assignment_store.mark_failed(assignment.ticket)


def _list_pending(host: str) -> list[Assignment]:
    return pending_guests.list_by_host(host).get(host, [])


def _get_states(rows: Sequence[Assignment]) -> dict[str, AssignmentState]:
    return {row.ticket: row.state for row in rows}


def _are_interchangeable(
    assignment: Assignment, rows: Sequence[Assignment]
) -> bool:
    member = pending_guests.load_member(assignment)
    return all(pending_guests.load_member(row) == member for row in rows)


def _get_verdict(
    assignment: Assignment, rows: Sequence[Assignment]
) -> _Verdict:
    """Decide from the host's pending assignments, including this one."""
    if _are_interchangeable(assignment, rows):
        return _Verdict.START
    acquired_tickets = {
        row.ticket for row in rows if row.state is AssignmentState.ACQUIRED
    }
    if any(a.ticket in acquired_tickets and not a.physical_id for a in rows):
        return _Verdict.WAIT_FOR_CLAIM
    reply = layout_requests.request_layouts(
        [assignment.host], acquired_tickets
    )
    if not reply or assignment.host not in reply['nodes']:
        return _Verdict.START
    if acquired_tickets.difference(reply['claimed_tickets']):
        return _Verdict.WAIT_FOR_CLAIM
    options = reply['options']
    return _judge_order(
        assignment,
        [row for row in rows if row.ticket not in acquired_tickets],
        layout_conversion.build_hardware(
            reply['nodes'][assignment.host], options
        ),
        layout_conversion.get_pci_aliases(options),
    )


def _judge_order(
    assignment: Assignment,
    waiting: Sequence[Assignment],
    hardware: Hardware,
    pci_aliases: Mapping[str, PciPolicy],
) -> _Verdict:
    planned = pending_guests.project_claims(hardware, waiting, pci_aliases)
    if assignment.root_stack_id in planned.displaced_stack_ids:
        return _Verdict.REPLAN
    if planned.order[0].ticket == assignment.ticket:
        return _Verdict.START
    guest = pending_guests.load_guest(assignment, pci_aliases)
    if fit := numa_fit.fit_guest(hardware, guest):
        others = [row for row in waiting if row.ticket != assignment.ticket]
        rest = pending_guests.project_claims(fit.hardware, others, pci_aliases)
        if rest.displaced_stack_ids <= planned.displaced_stack_ids:
            return _Verdict.START
    return _Verdict.WAIT_FOR_PREDECESSOR


def _acquire_if_unchanged(
    assignment: Assignment, resource_uuid: str, rows: Sequence[Assignment]
) -> bool:
    """Acquire, unless the host's assignments differ from ``rows`` by now."""
    with locks.request_lock(f'host:{compute_digest(assignment.host)}') as lock:
        lock.acquire()
        current_rows = _list_pending(assignment.host)
        if _get_states(current_rows) != _get_states(rows) and (
            not _are_interchangeable(assignment, current_rows)
        ):
            return False
        return assignment_store.acquire_assignment(assignment, resource_uuid)
