"""The handlers that let a server or volume be a member of a group."""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from heat.common import exception
from heat.engine import properties, resource
from heat.engine.rsrc_defn import ResourceDefinition

from heat_sched_plugins.conductor import (
    api,
    domain_aliases,
    manager,
    placeholders,
)
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.db import TICKET_HINT
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.exception import ServiceUnavailable
from heat_sched_plugins.leases.plan_hooks import LEASE_HOOKS
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.resources import (
    attributes,
    group_joins,
    stack_link,
    validation,
)
from heat_sched_plugins.resources.port_handover import PortShortage
from heat_sched_plugins.stacks import (
    heat_engine,
    member_specs,
    template_values,
)
from heat_sched_plugins.stacks.heat_db import INITIAL_LOCATION_KEY, TRACKED_KEY
from heat_sched_plugins.stacks.resource_category import (
    GROUPS,
    ResourceCategory,
    get_category,
    is_group_id,
)
from heat_sched_plugins.stacks.resource_locator import ResourceLocator

RESOURCE_GROUP = 'resource_group'
SCHEDULER_HINTS = 'scheduler_hints'

PROPERTIES_SCHEMA = {
    RESOURCE_GROUP: properties.Schema(
        properties.Schema.LIST,
        'The OS::Scheduler::ResourceGroup to join, or a list of them. '
        'Changing it never moves or replaces the resource.',
        update_allowed=True,
        allow_conversion=True,
    )
}


def get_group_hint(hints: object) -> object:
    """Return the scheduler hint "group"; None if there is none."""
    return hints.get('group') if isinstance(hints, Mapping) else None


class GroupMemberMixin(resource.Resource):
    """Acquires, confirms and deletes the assignment of a server or volume.

    It must precede Heat's class among the bases. It has no effect in a stack
    tree without groups.
    """

    placement_category: ClassVar[ResourceCategory]

    resource_id: str | None

    #: Set only while the resource is being created as a member.
    assignment: Assignment | None = None

    def validate(self) -> Any:
        result = super().validate()
        if RESOURCE_GROUP in self.properties.data or (
            group_joins.list_group_ids(self.properties)
        ):
            validation.get_validation_cache(self).validate_tree(self)
        validation.get_validation_cache(self).validate_if_linked(self)
        return result

    def create(self) -> Iterator[Any]:
        try:
            yield from super().create()
        except BaseException:
            if self.assignment:
                api.abort_assignment(self.assignment.root_stack_id, self.uuid)
            raise

    def handle_create(self) -> Any:
        self.assignment = self._acquire_assignment()
        if self.assignment:
            self._record_location(self.assignment)
        with self._handle_create_error():
            return super().handle_create()

    def check_create_complete(self, physical_id: str) -> bool:
        with self._handle_create_error():
            is_complete = bool(super().check_create_complete(physical_id))
            if is_complete and self.assignment:
                api.confirm_assignment(
                    self.context, self.assignment, physical_id
                )
        return is_complete

    def update(
        self, after: ResourceDefinition, *args: Any, **kwargs: Any
    ) -> Iterator[Any]:
        old_flavor = (self._stored_properties_data or {}).get('flavor')
        stack_link.plan_child_update(self)
        group_joins.plan_update(self, after)
        yield from super().update(after, *args, **kwargs)
        if TRACKED_KEY in self.data():
            new_flavor = (self._stored_properties_data or {}).get('flavor')
            api.retain_assignment(
                self.context,
                LEASE_HOOKS,
                ResourceLocator(self),
                self.uuid,
                new_flavor if new_flavor != old_flavor else None,
            )

    def preview_update(self, *args: Any, **kwargs: Any) -> bool:
        # Heat's own dry run treats every reference as a changed value.
        node = self.id and validation.get_validation_cache(self).find_node(
            ResourceLocator(self).path
        )
        if not node:
            return bool(super().preview_update(*args, **kwargs))
        if node.is_replaced:
            raise exception.UpdateReplace(self.name)
        return bool(node.get_properties() != node.stored_properties)

    def handle_adopt(self, resource_data: object = None) -> Any:
        result = super().handle_adopt(resource_data)
        locator = ResourceLocator(self)
        if locator.may_have_groups():
            manager.ensure_plan(
                self.context,
                LEASE_HOOKS,
                locator.root_stack_id,
                api.get_running_traversal(locator),
                # No earlier plan has this resource's physical ID.
                lambda: False,
            )
        return result

    def delete(self) -> Iterator[Any]:
        if TRACKED_KEY not in self.data():
            yield from super().delete()
            return
        root_stack_id = ResourceLocator(self).root_stack_id
        if not self.resource_id:
            self.resource_id = api.get_orphaned_physical_id(self.uuid)
        yield from super().delete()
        api.delete_assignment(self.context, root_stack_id, self.uuid)

    def _scheduler_hints(
        self, scheduler_hints: dict[str, Any] | None
    ) -> dict[str, Any] | None:
        hints: dict[str, Any] | None = super()._scheduler_hints(
            scheduler_hints
        )
        if not self.assignment:
            return hints
        hints = dict(hints or {})
        if self.assignment.requires_ticket:
            hints[TICKET_HINT] = self.assignment.ticket
        if blazar_reservation := self.assignment.member.get('reservation'):
            hints['reservation'] = blazar_reservation
        if is_group_id(get_group_hint(hints)):
            del hints['group']
        if self.assignment.kind is Kind.SERVER and (
            nova_group_id := group_joins.find_retained_nova_group(
                group_joins.list_group_ids(self.properties)
            )
        ):
            hints.setdefault('group', nova_group_id)
        return hints or None

    def _acquire_assignment(self) -> Assignment | None:
        """Return the planned host; None if the resource is not a member."""
        refers_to_group = any(
            template_values.iter_names(self.properties[RESOURCE_GROUP])
        ) or is_group_id(get_group_hint(self.properties[SCHEDULER_HINTS]))
        locator = ResourceLocator(self)
        if not (refers_to_group or api.has_groups(self.context, locator)):
            return None
        values = template_values.resolve_snippet(
            heat_engine.get_raw_properties(self.t)
        )
        self.data_set(TRACKED_KEY, '1')
        trigger = TriggeringResource(
            locator.path, api.get_running_traversal(locator), self.uuid, values
        )
        return api.acquire_assignment(
            self.context,
            LEASE_HOOKS,
            locator.root_stack_id,
            trigger,
            member_specs.compute_spec_hash(
                self.placement_category, values.get
            ),
            refers_to_group,
            functools.partial(attributes.report_shortfalls, self),
        )

    def _record_location(self, assignment: Assignment) -> None:
        """Store the initial location, and update properties that read it."""
        location = domain_aliases.get_aliases_by_level(
            assignment.project_id, assignment.domains
        )
        self.data_set(INITIAL_LOCATION_KEY, json.dumps(location))
        # Heat read the groups' attributes before this member's latest plan.
        groups = [
            source
            for source in heat_engine.iter_attribute_sources(self)
            if get_category(type(source)) in GROUPS
        ]
        if groups:
            heat_engine.refresh_properties(self, groups)

    @contextlib.contextmanager
    def _handle_create_error(self) -> Iterator[None]:
        """Fail the assignment on ResourceInError, and redact the host's name.

        Heat retries such a create, and the next plan avoids the failed host.
        """
        try:
            yield
        except exception.ResourceInError as error:
            if not self.assignment:
                raise
            with contextlib.suppress(ServiceUnavailable):
                if isinstance(error, PortShortage):
                    placeholders.discard_assignments([self.assignment])
                else:
                    api.mark_assignment_failed(self.assignment)
            raise exception.ResourceInError(
                resource_status=error.kwargs['resource_status'],
                status_reason=api.redact_host_names(
                    str(error.kwargs['status_reason']), self.assignment
                ),
            ) from None
