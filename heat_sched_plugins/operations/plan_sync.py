"""Update a stack's rows after migrations, deletions and aggregate changes."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.clients import admin_servers, locator, sessions
from heat_sched_plugins.conductor import plan_records
from heat_sched_plugins.db import (
    assignment_store,
    domain_store,
    linked_stacks,
    locks,
    plan_store,
    published_nodes,
)
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    ExclusiveDomainRecord,
    Plan,
)
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.topology import get_outer_levels
from heat_sched_plugins.planning import matching


class _Change(NamedTuple):
    message: str
    #: Writes the change, given the stack's lock.
    apply: Callable[[locks.FifoLock], object]


class PlanSynchronizer:
    """Compares stored plans with the live cloud.

    One cached cloud snapshot shows which stacks have changed. Only those are
    locked, and compared again with a new snapshot.
    """

    def __init__(self) -> None:
        self._read_cached_cloud = functools.cache(_read_cloud)

    def synchronize_plan(self, plan: Plan) -> list[str]:
        """Update the stack's rows, and return a message for each change.

        :raises ConfigurationError: if a policy's level is not configured.
        :raises ServerUnreachable: if a member is in a cell that is down.
        """
        if not any(_iter_changes(plan, self._read_cached_cloud)):
            return []
        messages = []
        with locks.lock_stack(plan.root_stack_id) as lock:
            # The stack may have been planned again, on a newer snapshot.
            if current_plan := plan_store.get_plan(plan.root_stack_id):
                for change in _iter_changes(current_plan, _read_cloud):
                    change.apply(lock)
                    messages.append(change.message)
        return messages


def _read_cloud(include_volumes: bool) -> Cloud:
    reader = sessions.get_snapshot_reader(published_nodes.get_nodes)
    return reader.read_snapshot(include_volumes)


def _iter_changes(
    plan: Plan, read_cloud: Callable[[bool], Cloud]
) -> Iterator[_Change]:
    """Yield lazily: the exclusive domains depend on the earlier changes."""
    if not (document := plan_store.load_document(plan)):
        return
    assignments = assignment_store.list_by_stack(plan.root_stack_id)
    cloud = read_cloud(any(row.kind is Kind.VOLUME for row in assignments))
    _validate_levels(document, cloud)
    placed = [
        row for row in assignments if row.state is AssignmentState.PLACED
    ]
    locations = locator.get_locations(
        ((row.kind, str(row.physical_id)) for row in placed), plan.project_id
    )
    for assignment in placed:
        location = locations.get(str(assignment.physical_id))
        yield from _iter_assignment_changes(assignment, location, cloud)
    # A node that the snapshot lacks, as in a cell that is down, is kept.
    node_locations = {
        **document.node_locations,
        **plan_records.get_node_locations(
            cloud, document.policies, (row.host for row in assignments)
        ),
    }
    yield from _iter_document_changes(plan, document, cloud, node_locations)
    yield from _iter_domain_changes(
        plan.root_stack_id,
        dataclasses.replace(document, node_locations=node_locations),
    )


def _validate_levels(document: PlanDocument, cloud: Cloud) -> None:
    """With a level missing, synchronizing would erase its stored domains."""
    try:
        for policy in document.policies:
            matching.normalize_level(policy, cloud.all_levels)
    except exception.InvalidInput as error:
        raise exception.ConfigurationError(str(error)) from None


def _iter_assignment_changes(
    assignment: Assignment,
    location: locator.ResourceLocation | None,
    cloud: Cloud,
) -> Iterator[_Change]:
    if not location:
        yield _Change(
            f'deleted the assignment of {assignment.path}, which no longer '
            f'exists.',
            lambda _lock: assignment_store.delete_assignments([assignment]),
        )
        return
    # A shelved server keeps its assigned host, so that it can be unshelved.
    host = location.host or assignment.host
    if host not in cloud.by_name:
        return
    domains = plan_records.get_host_domains(cloud, host)
    has_moved = (host, domains) != (assignment.host, assignment.domains)
    expires_at = assignment.move_expires_at
    is_move_expired = bool(expires_at and expires_at < timeutils.utcnow())
    if (has_moved or is_move_expired) and _is_stable_on(assignment, host):
        clear_move = is_move_expired or assignment.move_destination == domains
        description = ', '.join(
            f'{level} {domain}' for level, domain in domains.items()
        )
        # Nova's scheduler records a move without the stack's lock, so the
        # update is conditional on the row being unchanged.
        yield _Change(
            f'{assignment.path} is in {description}.',
            lambda _lock: assignment_store.correct_location(
                assignment, host, domains, clear_move=clear_move
            ),
        )


def _is_stable_on(assignment: Assignment, host: str) -> bool:
    """Return whether no running or revertible move can change the host."""
    if assignment.kind is Kind.VOLUME:
        return True
    server = admin_servers.get_server(str(assignment.physical_id))
    return bool(server and server.is_stable and server.host in (host, None))


def _iter_document_changes(
    plan: Plan,
    document: PlanDocument,
    cloud: Cloud,
    node_locations: dict[str, dict[str, str]],
) -> Iterator[_Change]:
    matching_hosts = {
        policy.path: frozenset(
            host.name for host in cloud.hosts if policy.matches_host(host)
        )
        for policy in document.policies
        if policy.selects_hosts
    }
    messages = []
    if changed_paths := [
        path
        for path, hosts in matching_hosts.items()
        if hosts != document.matching_hosts.get(path)
    ]:
        messages.append(f'other hosts now match {", ".join(changed_paths)}.')
    if any(
        tuple(get_outer_levels(policy.level, document.nested_levels))
        != tuple(get_outer_levels(policy.level, cloud.levels))
        for policy in document.policies
        if policy.colocates_members
    ):
        messages.append(f'the nested levels are {", ".join(cloud.levels)}.')
    if node_locations != document.node_locations:
        messages.append('the domains of bare-metal nodes have changed.')
    if messages:
        stored_document = dataclasses.replace(
            document,
            matching_hosts=matching_hosts,
            nested_levels=cloud.levels,
            node_locations=node_locations,
        ).to_dict()
        yield _Change(
            ' '.join(messages),
            lambda lock: plan_store.save_plan(
                [lock], dataclasses.replace(plan, document=stored_document)
            ),
        )


def _iter_domain_changes(
    root_stack_id: str, document: PlanDocument
) -> Iterator[_Change]:
    def update_domains(_lock: locks.FifoLock) -> None:
        domain_store.update_domains(root_stack_id)

    stored = _index_domains(domain_store.list_by_stack(root_stack_id))
    expected = _index_domains(
        domain_store.compute_exclusive_domains(
            root_stack_id,
            linked_stacks.read_merged_document(root_stack_id, document),
            assignment_store.list_by_stack(root_stack_id),
        )
    )
    for key in sorted(expected.keys() - stored.keys()):
        row = expected[key]
        yield _Change(
            f'{row.level} {row.domain} is now exclusive to {row.policy}.',
            update_domains,
        )
    for key in sorted(stored.keys() - expected.keys()):
        row = stored[key]
        yield _Change(
            f'{row.level} {row.domain} is no longer exclusive to '
            f'{row.policy}.',
            update_domains,
        )


def _index_domains(
    rows: Iterable[ExclusiveDomainRecord],
) -> dict[tuple[str, str], ExclusiveDomainRecord]:
    return {(row.policy, row.domain): row for row in rows}
