"""Learn from the boots that Nova rejects or fails to build.

Nova's scheduler stops at the first filter that leaves no host, so the filter
learns nothing from a rejected request that names a host. A request that names
none shows it every host that the site's rules allow.
"""

import json
from collections.abc import Iterable, Mapping

import tenacity
from oslo_utils import timeutils

from heat_sched_plugins.conductor import zone_pinning
from heat_sched_plugins.conductor.observed_hosts import ObservedHostSolver
from heat_sched_plugins.db import (
    assignment_store,
    observation_store,
    published_documents,
)
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    compute_digest,
)
from heat_sched_plugins.model.cloud import ZONE, Cloud
from heat_sched_plugins.model.host_observation import HostObservation
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.stacks import resource_category

#: Seconds that a retry waits for the stack's other boots to pass or fail.
_CONCURRENT_BOOT_TIMEOUT = 30


def compute_request_digest(
    project_id: str, spec_hash: str, member: Member, hints: object
) -> str:
    """Return a digest that is equal for servers that Nova treats alike.

    :param hints: the server's ``scheduler_hints``.
    """
    sent_hints = {
        str(name): str(value)
        for name, value in (
            hints if isinstance(hints, Mapping) else {}
        ).items()
        if not resource_category.is_group_id(value)
    }
    only_hosts = sorted(member.only_hosts or ())
    fields = [
        project_id,
        spec_hash,
        member.reservation,
        only_hosts,
        sent_hints,
    ]
    return compute_digest(json.dumps(fields, sort_keys=True))


def create_solver(
    request_digests: Mapping[str, str], cloud: Cloud
) -> ObservedHostSolver:
    """Return a solver with the stored observations.

    :param request_digests: by the path of each server to create.
    """
    observations = observation_store.get_observations(request_digests.values())
    no_observation = HostObservation()
    # A filter that the plan does not model may reject a host only briefly.
    has_site_filter = bool(cloud.rules and cloud.rules.unmodeled_filters)
    return ObservedHostSolver(
        {
            path: observations.get(digest, no_observation)
            for path, digest in request_digests.items()
            if has_site_filter or digest in observations
        },
        retries_rejected_hosts=has_site_filter,
    )


def should_request_host(assignment: Assignment) -> bool:
    """Return whether a server's create call names its planned host.

    That spares Nova from evaluating every host. It is omitted if Nova has a
    filter that the plan does not model, or if an equivalent server of the
    stack has failed; the filter still selects only the planned host.
    """
    if not assignment.request_digest:
        return True
    rules = published_documents.get_scheduler_rules()
    if rules and rules.unmodeled_filters:
        return False
    return not any(
        failed.request_digest == assignment.request_digest
        for failed in assignment_store.list_by_traversal(
            assignment.root_stack_id,
            assignment.traversal_id,
            AssignmentState.FAILED,
        )
    )


def record_failure(assignment: Assignment) -> None:
    """Add a failed create to the observation. It must not yet be FAILED."""
    if not assignment.request_digest:
        return
    host = assignment.host

    def add_failed_build(observation: HostObservation) -> HostObservation:
        is_rejected = observation.has_rejection and (
            host not in observation.allowed_hosts
        )
        hosts = [] if is_rejected else [host]
        return observation.add_failed_builds(hosts, timeutils.utcnow())

    def add_rejected_zone(observation: HostObservation) -> HostObservation:
        zone = assignment.domains[ZONE]
        return observation.add_candidates(frozenset(), host, zone)

    # The filter binds the ticket if any host has passed the earlier filters.
    if not assignment_store.is_ticket_unbound(assignment.ticket):
        update = add_failed_build
    elif zone_pinning.must_send_zone() and not should_request_host(assignment):
        update = add_rejected_zone
    else:
        return
    observation_store.update_observation(assignment.request_digest, update)


def wait_for_concurrent_boots(root_stack_id: str, resource_uuid: str) -> None:
    """Before a retry, wait for the stack's boots that may fail likewise.

    A plan cannot move a member that is being created, and so would arrange its
    peers around a host that Nova is about to reject.
    """
    failed_hosts = {
        assignment.host
        for assignment in assignment_store.list_by_resource(
            resource_uuid, AssignmentState.FAILED
        )
        if assignment.request_digest
    }
    if not failed_hosts:
        return
    tickets = [
        assignment.ticket
        for assignment in assignment_store.list_by_state(
            AssignmentState.ACQUIRED, root_stack_id
        )
        if assignment.request_digest
    ]

    def is_finished() -> bool:
        booting = assignment_store.list_by_tickets(
            tickets, AssignmentState.ACQUIRED
        )
        return failed_hosts.isdisjoint(row.host for row in booting) and (
            _are_hosts_allowed(booting)
        )

    tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        wait=tenacity.wait_exponential(0.1, max=1),
        stop=tenacity.stop_after_delay(_CONCURRENT_BOOT_TIMEOUT),
        retry_error_callback=lambda _: None,
    )(is_finished)


def _are_hosts_allowed(assignments: Iterable[Assignment]) -> bool:
    hosts = [(str(row.request_digest), row.host) for row in assignments]
    observations = observation_store.get_observations(dict(hosts))
    return all(
        digest in observations and host in observations[digest].allowed_hosts
        for digest, host in hosts
    )
