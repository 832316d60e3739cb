"""The base classes of the OS::Scheduler resource types."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from heat.engine import support
from heat.engine.rsrc_defn import ResourceDefinition

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import (
    api,
    drivers,
    manager,
    placement_status,
    stable_locations,
)
from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.db import plan_store
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.leases.deferral import DeferrableMixin
from heat_sched_plugins.leases.plan_hooks import LEASE_HOOKS
from heat_sched_plugins.resources import attributes, stack_link, validation
from heat_sched_plugins.resources.capacity_wait import CapacityWaitMixin
from heat_sched_plugins.stacks import heat_engine, resource_category
from heat_sched_plugins.stacks.heat_db import FORMER_ID_KEY
from heat_sched_plugins.stacks.resource_locator import ResourceLocator


class _PlacementStatusCache(dict[str, PlacementStatus | None]):
    """By root stack ID, the status that one API request has already read."""


class SchedulerResource(DeferrableMixin, CapacityWaitMixin):
    """A group or policy, whose create or update plans the whole stack tree.

    It is never replaced, since that would replace the servers that refer to
    it.
    """

    support_status = support.SupportStatus()
    always_replace_on_check_failed = False
    is_idempotent = True

    @functools.cached_property
    def locator(self) -> ResourceLocator:
        return ResourceLocator(self)

    def is_in_plan(
        self, document: PlanDocument, definition: ResourceDefinition
    ) -> bool:
        """Return whether a plan includes this resource with ``definition``."""
        raise NotImplementedError

    def validate(self) -> None:
        super().validate()
        validation.get_validation_cache(self).validate_tree(self)

    def required_by(self) -> list[str]:
        # Heat has no hook for previews. It calls this for each resource in a
        # preview's result and, unlike for attributes, propagates exceptions.
        validation.get_validation_cache(self).run_preview()
        return list(super().required_by())

    def needs_replace_failed(self) -> bool:
        return False

    def _needs_update(self, *args: Any, **kwargs: Any) -> bool:
        # Members are added and removed without any change to this resource.
        super()._needs_update(*args, **kwargs)
        return True

    def handle_create(self) -> None:
        self._store_former_id()
        self._ensure_plan(self.t)

    def handle_update(
        self,
        json_snippet: ResourceDefinition,
        template_diff: ResourceDefinition.Diff,
        property_diff: Mapping[str, Any],
    ) -> None:
        # Unlike Heat's own resources, this one adds events in every update.
        heat_engine.discard_finished_threads(self.stack)
        try:
            self._ensure_plan(json_snippet)
        except exception.HeatSchedError:
            # A signal updates every member of its AutoScalingGroup. Only the
            # new members must fail, which they do on requesting the same plan.
            traversal = self.locator.get_outermost_traversal()
            is_scaling = (
                traversal and traversal.stack_id != self.locator.root_stack_id
            )
            if property_diff or not is_scaling:
                raise

    def handle_adopt(self, resource_data: object = None) -> None:
        self._ensure_plan(self.t)

    def get_placement_status(self) -> PlacementStatus | None:
        """Return the members' current hosts, or in a preview the predicted."""
        validation_cache = validation.get_validation_cache(self)
        if validation_cache.is_previewed:
            return validation_cache.predicted_status
        root_stack_id = self.locator.root_stack_id
        cache: _PlacementStatusCache = self.context.cache(
            _PlacementStatusCache
        )
        if root_stack_id and (
            root_stack_id not in cache or self.stack.status == self.IN_PROGRESS
        ):
            cache[root_stack_id] = placement_status.get_placement_status(
                root_stack_id, drivers.get_driver(self.context)
            )
        return cache.get(root_stack_id)

    def get_stable_attribute(self, name: str) -> Any:
        """Return an attribute as other resources read it.

        It is computed from the members' initial locations, so that a migration
        does not change the properties of the resources that use it.
        """
        # Heat calls this once for each path into the attribute.
        if name not in self._stable_attributes:
            self._stable_attributes[name] = stack_link.strip_child_path(
                self.locator, name, self._read_stable_attribute(name)
            )
        return self._stable_attributes[name]

    @functools.cached_property
    def _stable_attributes(self) -> dict[str, Any]:
        return {}

    def _read_stable_attribute(self, name: str) -> Any:
        root_stack_id, path = self.locator.root_stack_id, self.locator.path
        result = stable_locations.get_stable_locations(
            self.context, root_stack_id, self.locator.get_outermost_traversal()
        )
        if not result:
            return None
        document, locations = result
        if name == attributes.PLACEMENTS and path in document.groups:
            leaves = sorted(document.get_leaves(path) & locations.keys())
            return {leaf: locations[leaf] for leaf in leaves}
        status = placement_status.get_placement_status(
            root_stack_id, drivers.get_driver(self.context), locations
        )
        return attributes.resolve_attribute(status, path, name)

    def _resolve_attribute(self, name: str) -> Any:
        if self._is_read_by_resources():
            return self.get_stable_attribute(name)
        value = attributes.resolve_attribute(
            self.get_placement_status(), self.locator.path, name
        )
        return stack_link.strip_child_path(self.locator, name, value)

    def _is_read_by_resources(self) -> bool:
        """Return whether the attribute may become a resource's property."""
        locator = self.locator
        return self.stack.in_convergence_check or bool(
            self.stack.id
            and locator.path != self.name
            and locator.get_outermost_traversal()
            and stable_locations.may_reach_resources(
                self.context, locator.root_stack_id, locator.path
            )
        )

    def _build_physical_id(self) -> str:
        return resource_category.build_group_id(
            self.locator.root_stack_id, self.locator.path
        )

    def _ensure_plan(self, definition: ResourceDefinition) -> None:
        """Plan the tree, unless this traversal's plan has ``definition``."""
        self.resource_id_set(self._build_physical_id())
        root_stack_id = self.locator.root_stack_id
        traversal = api.get_running_traversal(self.locator)

        def is_plan_current() -> bool:
            plan = plan_store.get_plan(root_stack_id)
            document = plan_store.load_document(plan)
            return bool(
                plan
                and document
                and plan.traversal_id == traversal.traversal_id
                and self.is_in_plan(document, definition)
            )

        assessment = manager.ensure_plan(
            self.context,
            LEASE_HOOKS,
            root_stack_id,
            traversal,
            is_plan_current,
        )
        attributes.report_shortfalls(self, assessment)

    def _store_former_id(self) -> None:
        """Store the ID of the Nova server group that this resource replaces.

        The existing members of an AutoScalingGroup continue to refer to it.
        """
        if self.replaces:
            former = self.stack.db_active_resources_get().get(self.replaces)
            if former and former.physical_resource_id:
                self.data_set(FORMER_ID_KEY, former.physical_resource_id)


class BaseGroup(SchedulerResource):
    """The base class of OS::Scheduler::ResourceGroup and ::ServerGroup."""

    def get_reference_id(self) -> str:
        return self._build_physical_id()

    def is_in_plan(
        self, document: PlanDocument, definition: ResourceDefinition
    ) -> bool:
        return self.locator.path in document.groups and not document.is_partial

    def handle_delete(self) -> None:
        with contextlib.suppress(exception.ConfigurationError):
            api.clean_up_stack(self.context, self.locator.root_stack_id)

    def delete(self) -> Iterator[Any]:
        # Heat does not call handle_delete for an abandoned or retained group.
        if (
            self.abandon_in_progress
            or self.t.deletion_policy() == self.t.RETAIN
        ):
            with contextlib.suppress(exception.ServiceUnavailable):
                self.handle_delete()
        yield from super().delete()
