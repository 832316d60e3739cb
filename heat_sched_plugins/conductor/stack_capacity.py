"""The capacity that one stack may use at each batch of an operation."""

import functools
from collections.abc import Collection, Iterable, Sequence

from heat_sched_plugins import planning
from heat_sched_plugins.conductor import provider_allocations
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.conductor.drivers.base import CapacitySource
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    ResourceUsage,
)


class StackCapacity:
    """Predictions from one cloud snapshot.

    With a driver that is not host-aware, the capacity is constant.

    :param reusable: the stack's own assignments that a new plan replaces.
    """

    def __init__(
        self,
        source: CapacitySource,
        root_stack_id: str,
        reusable: Collection[Assignment],
    ) -> None:
        self.source = source
        self._root_stack_id = root_stack_id
        self._reusable = reusable
        self._host_capacity = (
            source if isinstance(source, AvailableCapacity) else None
        )

    @functools.cached_property
    def cloud(self) -> Cloud:
        """The cloud before the operation has changed anything."""
        if self._host_capacity and self._reusable:
            return self._initial_view.get_cloud_for_stack(self._root_stack_id)
        return self.source.cloud

    def predict_cloud(
        self, added: Sequence[ResourceUsage], freed: Iterable[Assignment]
    ) -> Cloud:
        """Return the cloud after some batches.

        :param added: the usage of the members of those batches.
        :param freed: the assignments whose allocations are deleted by then.
        """
        if not self._host_capacity:
            return self.cloud
        # The snapshot already omits these from each host's server count.
        freed_usages = tuple(
            usage._replace(server_count=0)
            for assignment in freed
            for usage in self._host_capacity.allocations_by_consumer.get(
                assignment.physical_id or '', ()
            )
        )
        if not (added or freed_usages):
            return self.cloud
        return (
            self._initial_view.add_usage(*added)
            .remove_usage(ResourceUsage(freed_usages))
            .get_cloud_for_stack(self._root_stack_id)
        )

    def get_resource_usage(self, outcome: planning.Outcome) -> ResourceUsage:
        """Return the usage of the new members that an outcome places."""
        if not self._host_capacity:
            return ResourceUsage()
        request = outcome.problem.request
        placements = {
            path: host
            for path, host in outcome.result.placements.items()
            if not request.members[path].host
        }
        return self._initial_view.compute_usage(
            self._root_stack_id, request, placements
        )

    @functools.cached_property
    def _initial_view(self) -> CapacityView:
        assert self._host_capacity
        view = self._host_capacity.net_of_grants
        usages = view.distribute_demands(
            (assignment.host, provider_allocations.get_demand(assignment))
            for assignment in self._reusable
        )
        if not usages:
            return view
        return view.remove_usage(ResourceUsage(usages), is_claimed=False)
