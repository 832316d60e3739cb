"""Create a server in its zone and server group, and verify its host."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

import tenacity
from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.clients.base import NovaServer
from heat_sched_plugins.conductor import traversals
from heat_sched_plugins.conductor.drivers import zone_client
from heat_sched_plugins.db import assignment_store, locks, plan_store
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.cloud import ZONE
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import Policy

#: Seconds that a server waits for the other boots of its server group. The
#: assignment must not expire during the wait.
_BOOT_WAIT_TIMEOUT = assignment_store.ACQUIRED_TTL.total_seconds() / 2


def create_server(
    context: RequestContext,
    assignment: Assignment,
    arguments: Mapping[str, Any],
) -> NovaServer:
    """Create a server in its planned zone and its Nova server group, if any.

    :param arguments: Heat's arguments for novaclient's ``servers.create``.
    """
    arguments = {**arguments, 'availability_zone': assignment.domains[ZONE]}
    document = _load_document(assignment)
    with contextlib.ExitStack() as exit_stack:
        if policy := find_delegated_policy(document, assignment.path):
            group_id = document.nova_groups[policy.path]
            hints = arguments['scheduler_hints'] or {}
            arguments['scheduler_hints'] = {**hints, 'group': group_id}
            exit_stack.enter_context(
                _serialize_boot(context, group_id, assignment)
            )
        server = context.clients.client('nova').servers.create(**arguments)
        # Heat must receive the ID even if the database is unreachable.
        with contextlib.suppress(exception.ServiceUnavailable):
            assignment_store.set_physical_id(assignment.ticket, server.id)
        return server


def find_violated_policy(
    context: RequestContext, assignment: Assignment, server_id: str
) -> Policy | None:
    """Return the delegated hard policy whose shortfall a server increases."""
    document = _load_document(assignment)
    policy = find_delegated_policy(document, assignment.path)
    if not policy or policy.soft:
        return None
    peer_paths = document.get_leaves(policy.group) - {assignment.path}
    peer_ids = {
        peer.physical_id
        for peer in assignment_store.list_by_stack(assignment.root_stack_id)
        if peer.path in peer_paths
        and peer.physical_id
        and peer.state is not AssignmentState.FAILED
        and not peer.superseded
    }
    locations = zone_client.get_server_locations(
        context, peer_ids | {server_id}
    )

    def compute_shortfall(server_ids: set[str]) -> int:
        hosts = {
            member_id: host_id
            for member_id in server_ids
            if (host_id := locations[member_id].host_id)
        }
        direct_members = [[member_id] for member_id in hosts]
        return policy.compute_shortfall(GroupView(direct_members, hosts))

    # A violation from an operator's forced move is not due to this server.
    shortfall_with = compute_shortfall(set(locations))
    shortfall_without = compute_shortfall(locations.keys() - {server_id})
    return policy if shortfall_with > shortfall_without else None


def find_delegated_policy(document: PlanDocument, path: str) -> Policy | None:
    """Return the policy that a Nova server group enforces for a member."""
    for policy in document.policies:
        is_delegated = policy.path in document.nova_groups
        if is_delegated and path in document.get_leaves(policy.group):
            return policy
    return None


def _load_document(assignment: Assignment) -> PlanDocument:
    plan = plan_store.get_plan(assignment.root_stack_id)
    if document := plan_store.load_document(plan):
        return document
    raise exception.SchedulingFailed(
        f'Not created, because stack {assignment.root_stack_id} has no plan.'
    )


@contextlib.contextmanager
def _serialize_boot(
    context: RequestContext, group_id: str, assignment: Assignment
) -> Iterator[None]:
    """Wait until no other server of a Nova server group is in BUILD.

    Nova's scheduler does not count those, so concurrent boots would race.
    After _BOOT_WAIT_TIMEOUT, the boot proceeds regardless.
    """
    deadline = time.monotonic() + _BOOT_WAIT_TIMEOUT

    def is_timed_out() -> bool:
        traversals.require_running_traversal(context, assignment)
        return time.monotonic() > deadline

    def is_group_idle() -> bool:
        with zone_client.open_client(context) as nova:
            member_ids = nova.server_groups.get(group_id).members
        locations = zone_client.get_server_locations(context, member_ids)
        return all(server.status != 'BUILD' for server in locations.values())

    with locks.request_lock(f'boot:{group_id}') as lock:
        lock.acquire(stop_waiting=is_timed_out)
        tenacity.Retrying(
            retry=tenacity.retry_if_not_result(bool),
            wait=tenacity.wait_exponential(0.2, max=2, exp_base=1.4),
        )(lambda: is_timed_out() or is_group_idle())
        yield
