"""The handlers that create an OS::Heat::Stack in the region of its plan."""

import contextlib
from collections.abc import Mapping, Set
from typing import Any

from heat.common import exception
from heat.engine import resource

from heat_sched_plugins.conductor import api, region_planner
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.stacks import heat_engine, region_groups
from heat_sched_plugins.stacks.region_groups import REGION_KEY
from heat_sched_plugins.stacks.resource_category import GROUPS, get_category
from heat_sched_plugins.stacks.resource_locator import ResourceLocator
from heat_sched_plugins.stacks.tree import StackTree


class RegionMemberMixin(resource.Resource):
    """Selects the region of a member, and sends all its requests there.

    It must precede Heat's class among the bases. The region is resource data
    and not a property, so selecting it never causes an update.
    """

    def handle_create(self) -> Any:
        locator = ResourceLocator(self)
        if self._is_region_member(locator):
            self._select_region(locator)
        return super().handle_create()

    def needs_replace_with_prop_diff(
        self,
        changed_properties_set: Set[str],
        after_props: Mapping[str, Any],
        before_props: Mapping[str, Any],
    ) -> Any:
        if region := self.data().get(REGION_KEY):
            named_region = region_groups.get_named_region(after_props)
            return named_region not in (None, region)
        return super().needs_replace_with_prop_diff(
            changed_properties_set, after_props, before_props
        )

    def _needs_update(self, *args: Any, **kwargs: Any) -> Any:
        # After a rejection there is no stack, which Heat would try to update.
        if (
            self.status == self.FAILED
            and not self.resource_id
            and ResourceLocator(self).may_have_groups()
        ):
            raise exception.UpdateReplace(self.name)
        return super()._needs_update(*args, **kwargs)

    def _prepare_region_context(self) -> Any:
        if region := self.data().get(REGION_KEY):
            self._region_name = region
        return super()._prepare_region_context()

    def _is_region_member(self, locator: ResourceLocator) -> bool:
        if locator.may_have_groups():
            # The tree omits the unsupported kinds of nested stack.
            with contextlib.suppress(InvalidInput):
                tree = StackTree.from_live_stack(
                    self.context, locator.root_stack_id
                )
                node = tree.get_node(locator.path)
                return region_groups.is_region_member(node)
        return False

    def _select_region(self, locator: ResourceLocator) -> None:
        # Before a retry, Heat has deleted the stack of the failed attempt.
        self.resource_id_set(None)
        self.data_delete(REGION_KEY)
        region = region_planner.select_region(
            self.context,
            locator.root_stack_id,
            api.get_running_traversal(locator),
            locator.path,
            dict(self.properties),
        )
        # This clears Heat's caches of the data and of the region's client.
        self.data_set(REGION_KEY, region)
        self._local_context = None
        # Heat read the groups' attributes before this plan.
        groups = [
            source
            for source in heat_engine.iter_attribute_sources(self)
            if get_category(type(source)) in GROUPS
        ]
        if groups:
            heat_engine.refresh_properties(self, groups)
