"""The attributes of the groups and policies at the level ``region``."""

from typing import Any

from heat.engine.rsrc_defn import ResourceDefinition

from heat_sched_plugins.conductor.region_plans import PLAN_KEY, RegionPlan
from heat_sched_plugins.planning.regions import REGION
from heat_sched_plugins.resources import (
    attributes,
    base,
    stack_link,
    validation,
)
from heat_sched_plugins.stacks import heat_engine, heat_regions


class RegionAwareResource(base.SchedulerResource):
    """A group or policy that reads its attributes from any region plan."""

    def get_region_plan(self) -> RegionPlan | None:
        """Return the current regions, or in a preview the predicted ones.

        :returns: None if this is not a region group or a region policy.
        """
        locator = self.locator
        validation_cache = validation.get_validation_cache(self)
        if validation_cache.is_previewed:
            plan = validation_cache.get_predicted_regions()
            return plan if plan and plan.has_resource(locator.path) else None
        if not (text := heat_regions.read_resource_data(self, PLAN_KEY)):
            return None
        return RegionPlan.from_json(text).refresh_regions(
            self.context,
            locator.root_stack_id,
            is_building=bool(locator.get_outermost_traversal()),
        )

    def get_stable_attribute(self, name: str) -> Any:
        if name != attributes.LAYOUT and (plan := self.get_region_plan()):
            return self._get_region_attribute(plan, name)
        return super().get_stable_attribute(name)

    def _resolve_attribute(self, name: str) -> Any:
        if name != attributes.LAYOUT and (plan := self.get_region_plan()):
            return self._get_region_attribute(plan, name)
        return super()._resolve_attribute(name)

    def _get_region_attribute(self, plan: RegionPlan, name: str) -> Any:
        value = _resolve_region_attribute(plan, self.locator.path, name)
        return stack_link.strip_child_path(self.locator, name, value)

    def _ensure_plan(self, definition: ResourceDefinition) -> None:
        super()._ensure_plan(definition)
        if (plan := self.get_region_plan()) and (
            detail := plan.assess_policies().details.get(self.locator.path)
        ):
            heat_engine.add_event(self, f'Placed with a shortfall. {detail}')


def _resolve_region_attribute(plan: RegionPlan, path: str, name: str) -> Any:
    if name in attributes.POLICY_SCHEMA:
        shortfall = plan.assess_policies().shortfalls.get(path)
        is_number = name == attributes.SHORTFALL or shortfall is None
        return shortfall if is_number else not shortfall
    request = plan.build_request()
    if name == attributes.MEMBERS:
        return list(request.groups[path].members)
    return {
        leaf: {REGION: plan.regions[leaf]} for leaf in request.get_leaves(path)
    }
