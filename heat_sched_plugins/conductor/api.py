"""The life cycle of one member's assignment, for the Heat resources.

A create calls ``acquire_assignment``, and then ``confirm_assignment``,
``mark_assignment_failed`` before a retry, or ``abort_assignment``.
"""

import contextlib
from collections.abc import Callable

from heat.common.context import RequestContext
from oslo_log import log

from heat_sched_plugins import checker, exception
from heat_sched_plugins.clients import nova_api
from heat_sched_plugins.conductor import (
    boot_failures,
    conversion,
    create_order,
    domain_aliases,
    drivers,
    location_metadata,
    manager,
    placeholders,
    traversals,
)
from heat_sched_plugins.conductor.hooks import PlanHooks
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.db import (
    assignment_store,
    locks,
    plan_store,
    serialization,
)
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model.cloud import HOST, Kind
from heat_sched_plugins.stacks.heat_db import Traversal
from heat_sched_plugins.stacks.resource_locator import ResourceLocator
from heat_sched_plugins.stacks.tree import StackTree

LOG = log.getLogger(__name__)


def get_running_traversal(locator: ResourceLocator) -> Traversal:
    """Return the traversal that is processing a resource.

    :raises SchedulingFailed: if the stack is no longer in progress.
    """
    if traversal := locator.get_traversal():
        return traversal
    raise exception.SchedulingFailed(traversals.STACK_FAILED_REASON)


def has_groups(context: RequestContext, locator: ResourceLocator) -> bool:
    """Return whether a resource's stack tree has a group.

    This works even if the heat-sched database is unreachable.
    """
    if not locator.may_have_groups():
        return False
    with contextlib.suppress(exception.HeatSchedError):
        if plan_store.get_plan(locator.root_stack_id):
            return True
    return StackTree.from_live_stack(context, locator.root_stack_id).has_groups


def acquire_assignment(
    context: RequestContext,
    hooks: PlanHooks,
    root_stack_id: str,
    trigger: TriggeringResource,
    spec_hash: str,
    has_group_reference: bool,
    on_planned: Callable[[checker.Assessment | None], object] | None = None,
) -> Assignment | None:
    """Acquire a resource's assignment, after planning the stack if necessary.

    :param spec_hash: of the resource's resolved properties. An assignment
        with another hash is planned again.
    :param has_group_reference: whether the resource's own properties name a
        group. If so, a plan that lists it as ungrouped is out of date.
    :param on_planned: called with the result of ``manager.ensure_plan``.
    :returns: None if the resource is in no group.
    """
    traversal_id = trigger.traversal.traversal_id
    gate = create_order.CreateGate(context, trigger)

    def try_current_plan() -> bool:
        for row in assignment_store.list_by_path(root_stack_id, trigger.path):
            if row.state is AssignmentState.PLANNED:
                return (
                    row.traversal_id == traversal_id
                    and row.spec_hash == spec_hash
                    and gate.select_assignment(row)
                )
        if has_group_reference:
            return False
        plan = plan_store.get_plan(root_stack_id)
        document = plan_store.load_document(plan)
        return bool(
            plan
            and document
            and plan.traversal_id == traversal_id
            and trigger.path in document.ungrouped
            and not document.is_partial
        )

    boot_failures.wait_for_concurrent_boots(
        root_stack_id, trigger.resource_uuid
    )
    while True:
        assessment = manager.ensure_plan(
            context,
            hooks,
            root_stack_id,
            trigger.traversal,
            try_current_plan,
            gate.trigger,
        )
        if on_planned:
            on_planned(assessment)
        if gate.wait_for_turn(assessment):
            break
    acquired = assignment_store.list_by_resource(
        trigger.resource_uuid, AssignmentState.ACQUIRED
    )
    return acquired[0] if acquired else None


def confirm_assignment(
    context: RequestContext, assignment: Assignment, physical_id: str
) -> None:
    """Verify the location of a new member, and mark its assignment PLACED.

    :raises ResourceInError: if the member is not at its planned location.
    """
    driver = drivers.get_driver(context)
    host = driver.verify_location(assignment, physical_id)
    assignment_store.mark_placed(assignment.ticket, physical_id, host)


def retain_assignment(
    context: RequestContext,
    hooks: PlanHooks,
    locator: ResourceLocator,
    resource_uuid: str,
    new_flavor: str | None,
) -> None:
    """Record that Heat has updated a member in place. Errors are only logged.

    :param new_flavor: the flavor to which the server was resized, if it was.
    """

    def is_plan_current() -> bool:
        return not any(row.superseded for row in _list_placed(resource_uuid))

    try:
        if new_flavor:
            _store_flavor(context, resource_uuid, new_flavor)
        # The plan may have expected Heat to replace or remove the member.
        if not is_plan_current() and (traversal := locator.get_traversal()):
            manager.ensure_plan(
                context,
                hooks,
                locator.root_stack_id,
                traversal,
                is_plan_current,
            )
    except (
        exception.HeatSchedError,
        exception.PlanDeferred,
        LookupError,
    ) as error:
        LOG.warning(
            'The assignment of resource %s is out of date until the next '
            'plan: %s',
            resource_uuid,
            error,
        )


def mark_assignment_failed(assignment: Assignment) -> None:
    """Exclude the assigned host from the traversal's subsequent plans."""
    placeholders.delete_placeholders([assignment])
    boot_failures.record_failure(assignment)
    assignment_store.mark_failed(assignment.ticket)


def redact_host_names(text: str, assignment: Assignment) -> str:
    """Replace the names of the assigned host in ``text`` with its alias."""
    host_domain = assignment.domains[HOST]
    alias = domain_aliases.get_domain_alias(
        assignment.project_id, HOST, host_domain
    )
    names = {assignment.host, host_domain, assignment.host.partition('@')[0]}
    if (
        assignment.kind is Kind.SERVER
        and assignment.requires_ticket
        and assignment.is_bare_metal
    ):
        # Nova's errors also name the node's compute service.
        service_host = None
        with contextlib.suppress(exception.HeatSchedError):
            service_host = nova_api.find_service_host(assignment.host)
        if not service_host:
            return f'Nova failed to create the server on {alias}.'
        names.add(service_host)
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, alias)
    return text


def get_orphaned_physical_id(resource_uuid: str) -> str | None:
    """Return the ID that a scheduler bound, in case Heat did not store it."""
    with contextlib.suppress(exception.HeatSchedError):
        for assignment in assignment_store.list_by_resource(resource_uuid):
            if assignment.state is not AssignmentState.FAILED:
                return assignment.physical_id
    return None


def abort_assignment(root_stack_id: str, resource_uuid: str) -> None:
    """Discard the unused assignments of a failed create and its traversal."""
    with contextlib.suppress(exception.HeatSchedError):
        assignments = assignment_store.list_by_resource(resource_uuid)
        placeholders.discard_unchanged(
            [
                assignment
                for assignment in assignments
                if assignment.state is AssignmentState.ACQUIRED
                and not assignment.physical_id
            ]
        )
        for traversal_id in {a.traversal_id for a in assignments}:
            placeholders.discard_unacquired(root_stack_id, traversal_id)


def delete_assignment(
    context: RequestContext, root_stack_id: str, resource_uuid: str
) -> None:
    """Delete the rows of a member that was deleted, retained or abandoned."""
    try:
        placeholders.discard_assignments(
            assignment_store.list_by_resource(resource_uuid)
        )
        assignment_store.delete_shelved_by_resource(resource_uuid)
        if not assignment_store.has_active_assignments(root_stack_id):
            _purge_if_ungrouped(context, root_stack_id)
        drivers.get_driver(context).clean_up_stack(root_stack_id)
    except exception.HeatSchedError as error:
        # The row is harmless, and the stack's next plan deletes it.
        LOG.warning(
            'Failed to delete the assignment of resource %s: %s',
            resource_uuid,
            error,
        )


def clean_up_stack(context: RequestContext, root_stack_id: str) -> None:
    """Delete the rows and Nova server groups that a deleted group leaves."""
    _purge_if_ungrouped(context, root_stack_id)
    drivers.get_driver(context).clean_up_stack(root_stack_id)


def _list_placed(resource_uuid: str) -> list[Assignment]:
    return assignment_store.list_by_resource(
        resource_uuid, AssignmentState.PLACED
    )


def _store_flavor(
    context: RequestContext, resource_uuid: str, flavor_name: str
) -> None:
    for assignment in _list_placed(resource_uuid):
        resolver = drivers.get_driver(context).get_name_resolver()
        flavor = resolver.get_flavor(str(flavor_name))
        member = assignment.member.copy()
        member['flavor'] = serialization.dump_flavor(flavor)
        assignment_store.set_member(assignment.ticket, member)


def _purge_if_ungrouped(context: RequestContext, root_stack_id: str) -> None:
    """Delete all rows of a stack if its templates no longer have a group."""

    def is_purged() -> bool:
        return not plan_store.get_plan(root_stack_id)

    with locks.lock_stack(root_stack_id, stop_waiting=is_purged):
        if is_purged():
            return
        # The next plan reports an invalid template.
        with contextlib.suppress(exception.InvalidInput):
            tree = StackTree.from_live_stack(context, root_stack_id)
            if not tree.has_groups:
                placeholders.purge_stack(root_stack_id)
                location_metadata.MetadataSynchronizer(
                    context, root_stack_id, context.project_id
                ).synchronize_records(tree.record_set)
                conversion.release_groups(context, context.project_id)
