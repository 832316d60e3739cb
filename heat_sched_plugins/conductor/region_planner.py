"""Choose, admit and store the regions of a stack tree's region groups."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import authorization, region_dry_runs
from heat_sched_plugins.conductor.region_plans import PLAN_KEY, RegionPlan
from heat_sched_plugins.db import locks
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning import regions as region_search
from heat_sched_plugins.stacks import heat_db, region_groups, template_values
from heat_sched_plugins.stacks.heat_db import ResourceRecord, Traversal
from heat_sched_plugins.stacks.heat_regions import RegionCatalog
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.region_groups import (
    REGION_KEY,
    RegionDefinitions,
)
from heat_sched_plugins.stacks.request_builder import (
    RELAXED_HARD_POLICY_WEIGHT,
)
from heat_sched_plugins.stacks.resource_category import (
    NEVER_REPLACED,
    get_category,
)
from heat_sched_plugins.stacks.tree import StackTree


def admit_regions(
    context: RequestContext, tree: StackTree
) -> RegionPlan | None:
    """Plan the regions of an operation that has not started.

    :returns: None if the tree has no region policy.
    :raises HeatSchedError: if the operation is rejected.
    """
    definitions = RegionDefinitions(tree)
    # Dry runs do not recurse, since a template may include itself.
    is_dry_run = (
        not tree.root_stack_id
        and tree.root.heat_stack.name.startswith(
            region_dry_runs.STACK_NAME_PREFIX
        )
    )
    if is_dry_run or not definitions.groups:
        return None
    planner = RegionPlanner(context, tree, definitions)
    plan = planner.solve_plan(heat_db.PREVIEW_TRAVERSAL)
    if tree.root_update:
        planner.preview_updates()
    return plan


def commit_regions(
    context: RequestContext, tree: StackTree, traversal: Traversal
) -> None:
    """Plan and store the regions of a tree, whose stack lock must be held.

    :raises HeatSchedError: if no assignment of regions fits.
    """
    definitions = RegionDefinitions(tree)
    if definitions.groups:
        planner = RegionPlanner(context, tree, definitions)
        planner.store_plan(planner.solve_plan(traversal))
    region_paths = {*definitions.groups, *definitions.policy_paths}
    for category in NEVER_REPLACED:
        for node in tree.nodes_by_category[category]:
            if node.path not in region_paths:
                _set_resource_data(node, PLAN_KEY, '')


def select_region(
    context: RequestContext,
    root_stack_id: str,
    traversal: Traversal,
    path: str,
    properties: Mapping[str, Any],
) -> str:
    """Verify or replan the region of a member that is about to be created.

    :param properties: the member's resolved properties.
    :returns: the region, which is now in the member's resource data.
    :raises HeatSchedError: if no assignment of regions fits.
    """
    with locks.lock_stack(root_stack_id):
        tree = StackTree.from_live_stack(context, root_stack_id)
        node = tree.get_node(path)
        node.resolved_properties.update(properties)
        definitions = RegionDefinitions(tree)
        for policy_path, group in definitions.unresolved.items():
            if path in PlanDocument(definitions.groups).get_leaves(group):
                raise exception.InvalidInput(
                    f'{path} is ready to be created, but the properties of '
                    f'its policy {policy_path} come from a resource that is '
                    f'not. Add that resource to its depends_on.'
                )
        planner = RegionPlanner(context, tree, definitions, path)
        plan = planner.solve_plan(traversal)
        planner.store_plan(plan)
        _set_resource_data(node, REGION_KEY, plan.regions[path])
        return plan.regions[path]


class RegionPlanner:
    """Plans the regions of one tree that has region groups.

    :param trigger_path: the member that is about to be created, if any.
    """

    def __init__(
        self,
        context: RequestContext,
        tree: StackTree,
        definitions: RegionDefinitions,
        trigger_path: str | None = None,
    ) -> None:
        self._context = context
        self._tree = tree
        self._definitions = definitions
        self._trigger_path = trigger_path
        self._catalog = RegionCatalog(context)
        self._owners = [
            tree.nodes[path]
            for path in (*definitions.groups, *definitions.policy_paths)
        ]
        self._stored_plan = next(
            (
                RegionPlan.from_json(node.record.data[PLAN_KEY])
                for node in self._owners
                if node.record and node.record.data.get(PLAN_KEY)
            ),
            RegionPlan(PlanDocument({}), {}, ()),
        )
        #: By path, the region of each member that exists or is being created.
        self._existing: dict[str, str] = {}
        #: By path, the fixed region, if any, of each member to create.
        self._new: dict[str, str | None] = {}
        self._is_partial = tree.is_partial
        for node in definitions.members.values():
            self._classify_member(node)

    def solve_plan(self, traversal: Traversal) -> RegionPlan:
        """Return a plan whose new members have passed their dry runs."""
        definitions, stored = self._definitions, self._stored_plan
        changed_policies = [
            policy
            for policy in definitions.policies
            if policy not in stored.document.policies
        ]
        authorization.authorize_policies(self._context, changed_policies)
        document = PlanDocument(
            definitions.groups, tuple(definitions.policies)
        )
        has_added_members = any(
            path not in stored.document.groups
            or not set(group.members)
            <= set(stored.document.groups[path].members)
            for path, group in definitions.groups.items()
        )
        if not (self._new or changed_policies or has_added_members):
            # At most, members were removed. A violation is only reported.
            return dataclasses.replace(
                stored, document=document, regions=self._existing
            )
        is_continued = stored.traversal_id == traversal.traversal_id
        planned_regions = stored.regions if is_continued else {}
        request = region_search.build_request(
            definitions.groups,
            [self._relax_policy(policy) for policy in definitions.policies],
            self._existing | self._new,
            planned_regions,
        )
        # A region that a spread has omitted stays omitted in its traversal.
        search = region_search.RegionSearch(
            request,
            stored.available_regions
            if is_continued
            else self._catalog.region_names,
        )
        members = definitions.members
        regions = search.assign_regions(
            {
                path: repr(
                    [members[path][k] for k in ('template', 'parameters')]
                )
                for path in self._new
            },
            functools.partial(self._preview_creates, planned_regions),
        )
        return RegionPlan(
            document,
            dict(regions),
            search.available_regions,
            traversal.traversal_id,
        )

    def preview_updates(self) -> None:
        """Raise HeatSchedError if a region rejects its member's update."""
        for path, region in self._existing.items():
            node = self._definitions.members[path]
            # The parent's own plan admits a linked child.
            if (
                not node.physical_id
                or node.nested_stack
                or node.definition.external_id()
            ):
                continue
            if reason := region_dry_runs.preview_update(
                self._catalog, region, node
            ):
                raise exception.SchedulingFailed(
                    f'{region} rejects the update of {path}: {reason}'
                )

    def store_plan(self, plan: RegionPlan) -> None:
        """Write the plan, and the regions of members that have just joined."""
        for node in self._owners:
            _set_resource_data(node, PLAN_KEY, plan.to_json())
        for path, region in self._existing.items():
            _set_resource_data(self._tree.nodes[path], REGION_KEY, region)

    def _classify_member(self, node: ResourceNode) -> None:
        named_region = region_groups.get_named_region(
            {'context': node['context']}
        )
        # A replacement inherits the region of the version that it replaces.
        record, region = next(
            (
                (record, region)
                for record in node.records
                if (region := self._get_stored_region(node, record))
            ),
            (None, None),
        )
        if template_values.is_unknown(named_region):
            named_region = None
            if not region:
                self._is_partial = True
                return
        if node.definition.external_id():
            region = named_region or self._catalog.local_region
            self._existing[node.path] = region
            return
        is_kept = (
            record
            and record is node.record
            and record.state != ('CHECK', 'FAILED')
            and named_region in (None, region)
        )
        if node.path == self._trigger_path or (
            node.stack_node.traversal
            and not (is_kept or self._tree.is_adopting)
        ):
            self._new[node.path] = named_region or region
        elif region:
            self._existing[node.path] = region

    def _get_stored_region(
        self, node: ResourceNode, record: ResourceRecord
    ) -> str | None:
        """Return None unless this version has, or is creating, a stack."""
        record_set = self._tree.record_set
        assert record_set
        if record.action == 'DELETE' and record is not node.record:
            return None
        if REGION_KEY in record.data:
            has_stack = record.physical_id or record.status == 'IN_PROGRESS'
            return record.data[REGION_KEY] if has_stack else None
        stored_class = record_set.get_resource_class(record, node.name)
        category = get_category(stored_class or node.resource_class)
        if not record.physical_id or category is not node.category:
            return None
        return (
            region_groups.get_named_region(record_set.get_properties(record))
            or self._catalog.local_region
        )

    def _relax_policy(self, policy: Policy) -> Policy:
        """Make a policy soft if members that are not known may satisfy it."""
        if policy.soft or not (
            self._is_partial and policy.improves_with_more_members
        ):
            return policy
        return dataclasses.replace(
            policy, soft=True, weight=RELAXED_HARD_POLICY_WEIGHT
        )

    def _preview_creates(
        self,
        planned_regions: Mapping[str, str],
        region: str,
        paths: Sequence[str],
    ) -> str | None:
        if self._trigger_path not in paths and all(
            planned_regions.get(path) == region for path in paths
        ):
            return None
        nodes = [self._definitions.members[path] for path in paths]
        return region_dry_runs.preview_creates(self._catalog, region, nodes)


def _set_resource_data(node: ResourceNode, key: str, value: str) -> None:
    if node.record and node.record.data.get(key, '') != value:
        context = node.stack_node.heat_stack.context
        heat_db.set_resource_data(context, node.record.id, key, value)
