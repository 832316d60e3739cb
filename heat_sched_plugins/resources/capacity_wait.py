"""Let a resource wait for capacity that its stack's update will free."""

from collections.abc import Iterator
from typing import Any

from heat.engine import resource
from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.db import assignment_store
from heat_sched_plugins.stacks.resource_locator import ResourceLocator

#: The maximum seconds to wait for one member to be deleted or resized.
CAPACITY_TIMEOUT = 600


class CapacityWaitMixin(resource.Resource):
    """Retries a handler that raises CapacityPending.

    It retries each time Heat has deleted or resized a member of the stack.
    """

    def action_handler_task(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        while True:
            try:
                yield from super().action_handler_task(*args, **kwargs)
                return
            except exception.CapacityPending as pending:
                yield from self._wait_for_capacity(pending)

    def _wait_for_capacity(
        self, pending: exception.CapacityPending
    ) -> Iterator[None]:
        root_stack_id = ResourceLocator(self).root_stack_id
        timer = timeutils.StopWatch(CAPACITY_TIMEOUT).start()
        while pending.placed_flavors <= assignment_store.list_placed_flavors(
            assignment_store.list_by_stack(root_stack_id)
        ):
            if timer.expired():
                raise exception.SchedulingFailed(str(pending))
            yield
