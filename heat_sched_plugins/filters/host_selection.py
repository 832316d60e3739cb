"""Select the host for a member's first boot or move."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import tenacity
from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.db import (
    assignment_store,
    move_rejections,
    move_store,
)
from heat_sched_plugins.db.assignment_info import AssignmentInfo
from heat_sched_plugins.db.engine import retry_on_deadlock
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.db.move_store import ExclusiveDomainInfo
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.filters import host_observer, nova_db
from heat_sched_plugins.filters.filter_request import (
    FilterRequest,
    filter_non_member_hosts,
)
from heat_sched_plugins.filters.move_check import (
    domain_capacity,
    policy_filters,
)
from heat_sched_plugins.filters.move_check.context import (
    MoveContext,
    get_hard_policies,
    get_soft_policies,
)
from heat_sched_plugins.filters.protocols import HostState, RequestSpec
from heat_sched_plugins.model.cloud import HOST, Kind

LOG = log.getLogger(__name__)

_MAX_ATTEMPTS = 4
#: Seconds that an exclusive move waits for Nova to record earlier requests.
_EARLIER_REQUEST_TIMEOUT = 30


class _StaleDecision(exception.ServiceUnavailable):
    """An input of the decision changed after it was read."""


def filter_hosts_for_boot(
    ticket: str,
    spec: RequestSpec,
    hosts: Sequence[HostState],
    exclusive_domains: Sequence[ExclusiveDomainInfo],
) -> Sequence[HostState]:
    """Return the assigned host if the ticket and the plan are still valid."""
    server_uuid = spec.instance_uuid
    assignment = assignment_store.bind_ticket(
        ticket, Kind.SERVER, spec.project_id, server_uuid
    )
    if assignment is None:
        LOG.warning('Server %s has no valid placement ticket.', server_uuid)
        return []
    host_observer.record_candidates(assignment, spec, hosts)
    root_stack_id = assignment.root_stack_id
    hosts = [host for host in hosts if host.nodename == assignment.host]
    # During planning, a non-member may have entered an exclusive domain, or an
    # existing member may have moved.
    may_be_stale = any(
        domain.root_stack_id == root_stack_id for domain in exclusive_domains
    ) or move_store.has_earlier_servers(assignment)
    if not (
        view := may_be_stale and move_store.read_stack_view(root_stack_id)
    ):
        return filter_non_member_hosts(hosts, exclusive_domains)
    assignments = view.list_assignments()
    request = FilterRequest(view.document, assignments, assignment, hosts)
    hosts = request.filter_by_exclusivity(hosts, exclusive_domains)
    context = request.build_context(assignments, is_first_boot=True)
    return request.filter_by_policies(context, hosts)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_StaleDecision),
    stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
    reraise=True,
)
def filter_hosts_for_move(
    server_uuid: str,
    root_stack_id: str,
    hosts: Sequence[HostState],
    exclusive_domains: Sequence[ExclusiveDomainInfo],
    rank_hosts: Callable[[Sequence[HostState]], Sequence[HostState]],
    set_host_order: Callable[[Sequence[HostState]], None],
) -> Sequence[HostState]:
    """Return the best host that the server's hard policies allow, if any.

    The host is selected and recorded as the move's destination under one lock.
    A server with no hard policy is not restricted to one host, unless its
    resize has a planned host: its soft policies only order the hosts.

    :param rank_hosts: sorts hosts in the order of Nova's weighers.
    :param set_host_order: overrides that order for this request.
    :raises ServiceUnavailable: if a database is unreachable, or if the inputs
        change during each of _MAX_ATTEMPTS attempts.
    """
    view = move_store.read_stack_view(root_stack_id)
    assignments = view.list_assignments() if view else []
    assignment = _find_assignment(server_uuid, assignments)
    if not (view and assignment):
        return filter_non_member_hosts(hosts, exclusive_domains)
    document = view.document
    if not get_hard_policies(document, assignment.path):
        planned_node = _get_resize_node(document, assignment)
        if hosts and not (
            hosts := filter_non_member_hosts(hosts, exclusive_domains)
        ):
            move_rejections.record_rejection(
                server_uuid,
                root_stack_id,
                "another group's exclusive policy excludes the last hosts.",
            )
        planned = [host for host in hosts if host.nodename == planned_node]
        if not planned and get_soft_policies(document, assignment.path):
            with _ignore_soft_policy_errors(assignment):
                request = FilterRequest(
                    document, assignments, assignment, hosts
                )
                request.load_soft_policy_inputs()
                set_host_order(
                    _sort_hosts_and_record_first(
                        request,
                        view,
                        assignment,
                        rank_hosts(hosts),
                        set(),
                    )
                )
        return planned or hosts
    request = FilterRequest(document, assignments, assignment, hosts)
    with _ignore_soft_policy_errors(assignment):
        request.load_soft_policy_inputs()
    # Exclusive groups of other stacks compete for the same empty domains.
    competing_stack_ids = {
        domain.root_stack_id for domain in exclusive_domains
    }
    selected = _sort_hosts_and_record_first(
        request,
        view,
        assignment,
        rank_hosts(hosts),
        competing_stack_ids,
    )[:1]
    if not selected and request.rejection_reason:
        move_rejections.record_rejection(
            server_uuid, root_stack_id, request.rejection_reason
        )
    if selected and request.is_exclusive:
        _wait_for_earlier_requests()
        if request.has_new_neighbors(selected[0]):
            raise _StaleDecision('Another server entered the selected domain.')
    return selected


@contextlib.contextmanager
def _ignore_soft_policy_errors(assignment: AssignmentInfo) -> Iterator[None]:
    """Log any error, because a soft policy must never make a move fail."""
    try:
        yield
    except Exception as error:
        LOG.warning(
            'The move of server %s ignores its soft policies: %r',
            assignment.physical_id,
            error,
            exc_info=not isinstance(error, exception.HeatSchedError),
        )


def _get_resize_node(
    document: PlanDocument, assignment: AssignmentInfo
) -> str | None:
    """Return the planned hypervisor of a resize that has not finished."""
    forecast = document.forecast.get(assignment.path)
    flavor = assignment.member['flavor']
    current_flavor = flavor['name'] if flavor else None
    if forecast and forecast.new_flavor not in (None, current_flavor):
        return forecast.host
    return None


def _wait_for_earlier_requests() -> None:
    """Wait until requests that predate an exclusive domain have a host.

    :raises ServiceUnavailable: after _EARLIER_REQUEST_TIMEOUT.
    """
    pending = nova_db.list_servers_without_destination()

    def is_finished() -> bool:
        pending.difference_update(move_store.list_servers_with_destination())
        if pending:
            pending.intersection_update(
                nova_db.list_servers_without_destination()
            )
        return not pending

    try:
        tenacity.Retrying(
            retry=tenacity.retry_if_not_result(bool),
            wait=tenacity.wait_exponential(0.05, max=1),
            stop=tenacity.stop_after_delay(_EARLIER_REQUEST_TIMEOUT),
        )(is_finished)
    except tenacity.RetryError:
        raise exception.ServiceUnavailable(
            f'Nova recorded no host for {", ".join(sorted(pending))} within '
            f'{_EARLIER_REQUEST_TIMEOUT} seconds.'
        ) from None


@retry_on_deadlock
def _sort_hosts_and_record_first(
    request: FilterRequest,
    view: move_store.StackView,
    assignment: AssignmentInfo,
    hosts: Sequence[HostState],
    competing_stack_ids: set[str],
) -> Sequence[HostState]:
    """Return the allowed hosts, best first, with the plans locked.

    The first is recorded as the move's destination.
    """
    document = view.document
    with move_store.begin_move_transaction(
        view, competing_stack_ids
    ) as transaction:
        if not transaction.is_current:
            raise _StaleDecision("The stack's plan has changed.")
        context = request.build_context(transaction.assignments)
        incoming_servers = (
            list(transaction.iter_incoming_servers())
            if request.is_exclusive
            else []
        )
        hosts = request.filter_by_exclusivity(
            hosts,
            transaction.exclusive_domains,
            incoming_servers,
            context.source[HOST],
        )
        # Only a request that names its destination can have a waiver.
        if len(hosts) != 1 or not transaction.consume_waiver(
            str(assignment.physical_id), hosts[0].nodename
        ):
            hosts = request.filter_by_policies(context, hosts)
        hosts = _filter_preferred_hosts(context, hosts)
        with _ignore_soft_policy_errors(assignment):
            hosts = request.sort_by_soft_policies(context, hosts)
        planned_node = _get_resize_node(document, assignment)
        hosts = sorted(hosts, key=lambda host: host.nodename != planned_node)
        if hosts and (
            row := _find_assignment(
                assignment.physical_id, transaction.assignments
            )
        ):
            destination = request.topology.get_candidate_location(hosts[0])
            transaction.record_move(row, document, destination)
    return hosts


def _filter_preferred_hosts(
    context: MoveContext, hosts: Sequence[HostState]
) -> Sequence[HostState]:
    """Apply each preference that leaves at least one host."""
    for policy in context.policies:
        if policy_filters.is_draining(context, policy):
            hosts = (
                domain_capacity.filter_domains_with_capacity(
                    context, policy, hosts
                )
                or hosts
            )
    for policy in context.policies:
        hosts = (
            policy_filters.filter_improving_hosts(context, policy, hosts)
            or hosts
        )
    return hosts


def _find_assignment(
    server_uuid: str | None, assignments: Sequence[AssignmentInfo]
) -> AssignmentInfo | None:
    for assignment in assignments:
        if (
            assignment.state is not AssignmentState.FAILED
            and assignment.physical_id == server_uuid
        ):
            return assignment
    return None
