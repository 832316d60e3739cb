"""The handlers that make a child stack a part of its parent's stack tree."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from heat.common.exception import ResourceFailure, UpdateReplace
from heat.engine import resource
from heat.engine.rsrc_defn import ResourceDefinition
from oslo_config import cfg

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import api, manager
from heat_sched_plugins.db import plan_store
from heat_sched_plugins.leases.plan_hooks import LEASE_HOOKS
from heat_sched_plugins.resources import attributes, validation
from heat_sched_plugins.stacks import heat_db, heat_engine, resource_locator
from heat_sched_plugins.stacks.heat_db import ResourceRecordSet, Traversal
from heat_sched_plugins.stacks.heat_links import LINKED_STACK_KEY
from heat_sched_plugins.stacks.heat_rows import StackRow
from heat_sched_plugins.stacks.resource_locator import ResourceLocator
from heat_sched_plugins.stacks.tree import StackTree


class StackLinkMixin(resource.Resource):
    """Links the stack of an OS::Heat::Stack. It must precede Heat's class.

    It has no effect in a stack tree without OS::Scheduler types.
    """

    def validate(self) -> None:
        super().validate()
        cache, template = validation.get_validation_cache(self), self.stack.t
        # Heat validates none of the child's resources with its parent.
        if cfg.CONF.convergence_engine and (
            resource_locator.mentions_scheduler_types(
                template.t, template.env.env_as_dict(), dict(template.files)
            )
        ):
            cache.validate_tree(self)
        cache.validate_if_linked(self)

    def required_by(self) -> list[str]:
        # A preview formats this resource, but none of the child's groups.
        validation.get_validation_cache(self).run_preview()
        return list(super().required_by())

    def handle_create(self) -> Any:
        if self._has_link_key():
            # Heat retries a failed create, and has deleted the earlier child.
            self.resource_id_set(None)
        locator = ResourceLocator(self)
        self._link_child(locator, self.t)
        # A rejection inside the child would make Heat create it repeatedly.
        if self._has_link_key() and api.has_groups(self.context, locator):
            traversal = api.get_running_traversal(locator)
            _ensure_plan(self, locator.root_stack_id, traversal)
        return super().handle_create()

    def handle_update(
        self,
        json_snippet: ResourceDefinition,
        tmpl_diff: ResourceDefinition.Diff,
        prop_diff: Mapping[str, Any],
    ) -> Any:
        self._link_child(ResourceLocator(self), json_snippet)
        # Heat passes this flag to the child, and then waits until its timeout
        # for a child that has rolled back. The parent's rollback covers it.
        disable_rollback = self.stack.disable_rollback
        self.stack.disable_rollback = disable_rollback or self._has_link_key()
        try:
            return super().handle_update(json_snippet, tmpl_diff, prop_diff)
        finally:
            self.stack.disable_rollback = disable_rollback

    def _needs_update(self, *args: Any, **kwargs: Any) -> bool:
        if self._has_link_key():
            child = heat_db.find_stack_row(
                self.context, self.resource_id or ''
            )
            if not child:
                raise UpdateReplace(self)
            # A violated policy fails a check, and Heat would then replace the
            # whole child. As in a nested stack, its resources decide instead.
            failed_check = (self.CHECK, self.FAILED)
            if self.state == (child.action, child.status) == failed_check:
                return True
        return bool(super()._needs_update(*args, **kwargs))

    def delete(self) -> Iterator[Any]:
        is_retained = (
            self.abandon_in_progress
            or self.t.deletion_policy() == self.t.RETAIN
        )
        child = self._find_linked_child() if is_retained else None
        root_stack_id = ResourceLocator(self).root_stack_id if child else ''
        yield from super().delete()
        if child:
            self._detach_child(root_stack_id, child)

    def _has_link_key(self) -> bool:
        return LINKED_STACK_KEY in self.data()

    def _find_linked_child(self) -> StackRow | None:
        """Verify the link, since adoption data can set the key and the ID."""
        if not self._has_link_key():
            return None
        root_stack_id = ResourceLocator(self).root_stack_id
        record_set = ResourceRecordSet(self.context, root_stack_id)
        own_records = (record for record in record_set if record.id == self.id)
        return next(map(record_set.find_child_row, own_records), None)

    def _link_child(
        self, locator: ResourceLocator, definition: ResourceDefinition
    ) -> None:
        """Store the link if the tree includes the child. It is permanent."""
        if self._has_link_key() or not (
            self.stack.convergence and locator.may_have_groups()
        ):
            return
        tree = StackTree.from_live_stack(self.context, locator.root_stack_id)
        try:
            node = tree.get_node(locator.path)
        except exception.InvalidInput:
            return  # An ancestor is of a type that the tree does not expand.
        properties = definition.properties(
            self.properties_schema, self.context
        )
        for name in (self.CONTEXT, self.TEMPLATE):
            node.resolved_properties[name] = properties[name]
        if not node.exclusion_reason:
            self.data_set(LINKED_STACK_KEY, self.physical_resource_name())

    def _detach_child(self, root_stack_id: str, child: StackRow) -> None:
        """Move the members of a retained child to a plan of its own."""
        for record in ResourceRecordSet(self.context, child.id):
            if heat_db.TRACKED_KEY in record.data:
                api.delete_assignment(self.context, root_stack_id, record.uuid)
        try:
            api.clean_up_stack(self.context, root_stack_id)
            traversal = Traversal(child.id, child.current_traversal)
            _ensure_plan(self, child.id, traversal)
        except exception.HeatSchedError as error:
            reason = f'Stack {child.name} has no plan until its next update.'
            heat_engine.add_event(self, f'{reason} {error}')


def plan_child_update(member: resource.Resource) -> None:
    """Plan the tree, if an update was sent to the member's child stack itself.

    No group of the parent runs in that update, but its members may change.

    :raises ResourceFailure: on a rejection. It fails the stack, and leaves the
        member's status unchanged.
    """
    if not member.stack.convergence:
        return
    locator = ResourceLocator(member)
    traversal = locator.get_outermost_traversal()
    if (
        traversal
        and traversal.stack_id in locator.child_stack_paths
        and api.has_groups(member.context, locator)
    ):
        try:
            _ensure_plan(member, locator.root_stack_id, traversal)
        except exception.HeatSchedError as error:
            raise ResourceFailure(error, member, member.UPDATE) from None


def strip_child_path(locator: ResourceLocator, name: str, value: Any) -> Any:
    """Make the paths in an attribute relative to the resource's child stack.

    A child's template then reads the same keys as when it is a root stack. The
    path of a member outside the child starts with "/".
    """
    child_path = next(iter(locator.child_stack_paths.values()), None)
    if not (child_path and value):
        return value

    def strip_path(path: str) -> str:
        if path.startswith(f'{child_path}/'):
            return path.removeprefix(f'{child_path}/')
        return f'/{path.lstrip("/")}'

    if name == attributes.PLACEMENTS:
        return {strip_path(path): item for path, item in value.items()}
    return (
        list(map(strip_path, value)) if name == attributes.MEMBERS else value
    )


def _ensure_plan(
    requester: resource.Resource, root_stack_id: str, traversal: Traversal
) -> None:
    def is_plan_current() -> bool:
        plan = plan_store.get_plan(root_stack_id)
        return bool(plan and plan.traversal_id == traversal.traversal_id)

    # The groups and members that must wait do so themselves.
    with contextlib.suppress(
        exception.PlanDeferred, exception.CapacityPending
    ):
        assessment = manager.ensure_plan(
            requester.context,
            LEASE_HOOKS,
            root_stack_id,
            traversal,
            is_plan_current,
        )
        attributes.report_shortfalls(requester, assessment)
