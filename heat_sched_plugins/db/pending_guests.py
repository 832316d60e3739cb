"""The planned servers that have yet to claim NUMA nodes or PCI devices.

On each host, Nova is expected to fit first the servers that are being
created, and then those of each stack in the order of the stacks' commits.
Plans, creates and the filter all judge a host by that one sequence.
"""

import collections
import datetime
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins.db import assignment_store, engine, serialization
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model import numa_fit, numa_guest, numa_order
from heat_sched_plugins.model.numa import (
    Guest,
    Hardware,
    PciPolicy,
    PciRequest,
)
from heat_sched_plugins.model.request import Member


class Projection(NamedTuple):
    """The result of fitting the pending servers of one host."""

    #: The state with all the servers that fit.
    hardware: Hardware
    #: Those servers, in the order of their claims.
    order: Sequence[Assignment]
    #: The root stacks that have a server which does not fit.
    displaced_stack_ids: frozenset[str]


def set_guest_spec(assignment: Assignment, member: Member) -> None:
    """Mark an unsaved assignment as one whose create order matters."""
    assignment.guest_spec = {
        'stage': member.create_stage,
        'pci_requests': [list(request) for request in member.pci_requests],
    }


def list_by_host(host: str | None = None) -> dict[str, list[Assignment]]:
    """Return the pending assignments with a ``guest_spec``, by host.

    :param host: the only hypervisor to include, if any.
    """
    conditions: list[engine.Condition] = [
        Assignment.state.in_(assignment_store.PENDING_STATES),
        Assignment.guest_spec.is_not(None),
    ]
    if host:
        conditions.append(Assignment.host == host)
    rows_by_host = collections.defaultdict(list)
    for row in engine.select_rows(Assignment, *conditions):
        rows_by_host[row.host].append(row)
    return dict(rows_by_host)


def load_member(assignment: Assignment) -> Member:
    """Return the requirements of an assignment, without its path and host."""
    spec = assignment.guest_spec
    pci_requests = tuple(
        PciRequest(name, count, PciPolicy(policy) if policy else None)
        for name, count, policy in (spec['pci_requests'] if spec else ())
    )
    return serialization.build_member(
        assignment.member, path='', pci_requests=pci_requests
    )


def load_guest(
    assignment: Assignment, pci_aliases: Mapping[str, PciPolicy]
) -> Guest:
    """Return what the server of an assignment claims."""
    member = load_member(assignment)
    return numa_guest.build_guest(member, pci_aliases) or Guest()


def project_claims(
    hardware: Hardware,
    assignments: Collection[Assignment],
    pci_aliases: Mapping[str, PciPolicy],
) -> Projection:
    """Fit the unclaimed servers of one host."""
    order, displaced_stack_ids = [], set()
    for batch in _list_batches(assignments):
        guests = [(_get_stage(a), load_guest(a, pci_aliases)) for a in batch]
        indexes = numa_order.find_create_order(hardware, guests)
        for index in indexes or range(len(batch)):
            if fit := numa_fit.fit_guest(hardware, guests[index][1]):
                hardware = fit.hardware
                order.append(batch[index])
            else:
                displaced_stack_ids.add(batch[index].root_stack_id)
    return Projection(hardware, order, frozenset(displaced_stack_ids))


def _list_batches(assignments: Iterable[Assignment]) -> list[list[Assignment]]:
    """Group the rows by stack, with the ACQUIRED ones in separate batches."""
    batches = collections.defaultdict(list)
    for row in sorted(assignments, key=lambda a: (_get_stage(a), a.path)):
        is_waiting = row.state is not AssignmentState.ACQUIRED
        batches[is_waiting, row.root_stack_id].append(row)

    def get_sort_key(key: tuple[bool, str]) -> tuple[object, ...]:
        # The order of expiry is that of the commits.
        expiry = min(
            a.expires_at or datetime.datetime.min for a in batches[key]
        )
        return key[0], expiry, key[1]

    return [batches[key] for key in sorted(batches, key=get_sort_key)]


def _get_stage(assignment: Assignment) -> int:
    return assignment.guest_spec['stage'] if assignment.guest_spec else 0
