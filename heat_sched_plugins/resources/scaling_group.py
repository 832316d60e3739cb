"""OS::Heat::AutoScalingGroup, extended to enforce policies as it scales."""

import functools
from collections.abc import Collection, Mapping
from typing import Any

from heat.common import exception, grouputils
from heat.engine.resources.openstack.heat import autoscaling_group
from heat.engine.rsrc_defn import ResourceDefinition
from heat.engine.template import Template
from heat.scaling import template as scaling_template

from heat_sched_plugins.conductor import operation_admission, scale_in
from heat_sched_plugins.exception import HeatSchedError
from heat_sched_plugins.leases.plan_hooks import LEASE_HOOKS
from heat_sched_plugins.resources import validation
from heat_sched_plugins.resources.member_status import MemberStatusMixin
from heat_sched_plugins.stacks import (
    heat_engine,
    resource_locator,
    scaling_members,
)
from heat_sched_plugins.stacks.heat_db import (
    UNCOUNTED_MEMBERS_KEY,
    ResourceRecordSet,
)
from heat_sched_plugins.stacks.tree import StackTree

_TEMPLATE_VERSION = ('heat_template_version', '2015-04-30')


class AutoScalingGroup(
    MemberStatusMixin, autoscaling_group.AutoScalingResourceGroup
):
    __doc__ = autoscaling_group.AutoScalingResourceGroup.__doc__

    #: Whether a scaling signal, rather than an update, is being handled.
    _is_signalled = False
    #: The members to remove, if the admission of a signal has selected them.
    _admitted_removals: Collection[str] | None = None
    #: The group's size after the running rolling update.
    _final_size: int | None = None

    def validate(self) -> None:
        super().validate()
        # Heat validates only the initial members, and there may be none.
        *_, root_stack = heat_engine.iter_parent_stacks(self.stack)
        template = root_stack.t
        if (
            root_stack.convergence
            and not (self.get_size() or self.properties[self.MIN_SIZE])
            and heat_engine.get_updated_stack_id(root_stack)
            and resource_locator.mentions_scheduler_types(
                template.t, template.env.env_as_dict(), dict(template.files)
            )
        ):
            validation.get_validation_cache(self).validate_tree(self)
        validation.get_validation_cache(self).validate_if_linked(self)

    def handle_update(
        self,
        json_snippet: ResourceDefinition,
        tmpl_diff: ResourceDefinition.Diff,
        prop_diff: Mapping[str, Any],
    ) -> Any:
        if self._has_groups and self._has_outdated_members():
            # An earlier update failed partway. Without this entry, Heat would
            # not revert the members that it had updated.
            prop_diff = {self.RESOURCE: None, **prop_diff}
        return super().handle_update(json_snippet, tmpl_diff, prop_diff)

    def adjust(self, *args: Any, **kwargs: Any) -> None:
        self._is_signalled = True
        try:
            super().adjust(*args, **kwargs)
        finally:
            self._is_signalled, self._admitted_removals = False, None

    def resize(self, new_capacity: int) -> None:
        if not (self._is_signalled and self._locator.may_have_groups()):
            super().resize(new_capacity)
            return
        outcome = 'is rejected'
        try:
            self._admit_signal(new_capacity)
            outcome = 'failed'
            super().resize(new_capacity)
        except (HeatSchedError, exception.ResourceFailure) as error:
            # Heat only logs the error of a signal, where users cannot see it.
            if isinstance(error, HeatSchedError) or self._has_groups:
                reason = f'Scaling to size {new_capacity} {outcome}. {error}'
                heat_engine.add_event(self, reason, ('SIGNAL', self.FAILED))
            raise

    def _replace(self, *args: Any) -> None:
        current_size = self._group_data().size(include_failed=True)
        self._final_size = min(self.get_size() or current_size, current_size)
        try:
            super()._replace(*args)
        finally:
            self._final_size = None

    def _create_template(
        self,
        num_instances: int,
        num_replace: int = 0,
        template_version: tuple[str, str] = _TEMPLATE_VERSION,
    ) -> Template:
        if not self._has_groups:
            return super()._create_template(
                num_instances, num_replace, template_version
            )
        existing = dict(grouputils.get_member_definitions(self, True))
        removed = self._select_removals(num_instances, len(existing))
        kept = [name for name in existing if name not in removed]
        uncounted = set(kept) - self.list_counted_names()
        if uncounted or UNCOUNTED_MEMBERS_KEY in self.data():
            self.data_set(UNCOUNTED_MEMBERS_KEY, ','.join(sorted(uncounted)))
        if num_replace and self._final_size is not None:
            # The rolling update ends by removing these members. Sorting them
            # last makes it skip them.
            surplus = self._select_removals(self._final_size, len(kept))
            kept.sort(key=surplus.__contains__)
        root_stack_id = self._locator.root_stack_id
        row = None
        if self.resource_id:
            record_set = ResourceRecordSet(self.context, root_stack_id)
            row = record_set.get_stack_row(self.resource_id)
        names = scaling_members.generate_names(
            root_stack_id, self._locator.path, row, existing
        )
        definitions = scaling_template.member_definitions(
            [(name, existing[name]) for name in kept],
            self._get_resource_definition(),
            num_instances,
            num_replace,
            functools.partial(next, names),
        )
        return heat_engine.make_scaling_template(
            self, list(definitions), template_version
        )

    def _has_outdated_members(self) -> bool:
        with self.frozen_properties():
            definition = self._get_resource_definition()
        members = grouputils.get_member_definitions(self, include_failed=True)
        return any(stored != definition for _, stored in members)

    def _build_tree(self, size: int) -> StackTree:
        sizes = {self._locator.path: size}
        return StackTree.from_live_stack(
            self.context, self._locator.root_stack_id, sizes
        )

    def _admit_signal(self, size: int) -> None:
        """Raise HeatSchedError if the group cannot scale to ``size``."""
        tree = self._build_tree(size)
        admitted = None
        with operation_admission.skip_admission_at_limit(self.stack.name):
            admitted = operation_admission.admit_operation(
                self.context, LEASE_HOOKS, tree
            )
        # The first member may contain the tree's first group.
        self._has_groups = tree.has_groups
        if admitted:
            removals = admitted.tree.removals
            self._admitted_removals = removals.get(self._locator.path)

    def _select_removals(
        self, size: int, member_count: int
    ) -> Collection[str]:
        """Return the members to remove in order to shrink to ``size``."""
        if size >= member_count:
            return ()
        if self._admitted_removals is not None:
            return self._admitted_removals
        removals = scale_in.select_removals(
            self.context, LEASE_HOOKS, self._build_tree(size)
        )
        return removals.get(self._locator.path, ())
