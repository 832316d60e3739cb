"""Let a resource stay IN_PROGRESS without holding a thread or a lock.

Heat's worker stops silently on ``CancelOperation``, and processes the resource
again when it receives the same message a second time. The lease manager sends
that message; see ``leases.retrigger``.
"""

from collections.abc import Iterator
from typing import Any

from heat.common import exception as heat_exception
from heat.engine import check_resource, resource

from heat_sched_plugins import exception
from heat_sched_plugins.db import queue_entries
from heat_sched_plugins.db.models import QueueState
from heat_sched_plugins.stacks import heat_engine
from heat_sched_plugins.stacks.heat_db import DEFERRED_TRAVERSAL_KEY
from heat_sched_plugins.stacks.resource_locator import ResourceLocator


class DeferrableMixin(resource.Resource):
    """Defers an action that raises PlanDeferred, and otherwise does nothing.

    It must be the first base class.
    """

    action: str
    status: str
    status_reason: str
    current_template_id: int | None

    #: Whether an action can be repeated after an engine died during it.
    is_idempotent = False

    _deferral: exception.PlanDeferred | None = None
    _is_retriggered = False
    _lost_lock_race = False

    def action_handler_task(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        while True:
            try:
                yield from super().action_handler_task(*args, **kwargs)
                return
            except exception.PlanDeferred as deferral:
                self.data_set(
                    DEFERRED_TRAVERSAL_KEY, self.stack.current_traversal
                )
                # If the entry was dispatched before that write, the lease
                # manager has missed this resource, so retry immediately.
                entry = queue_entries.get_queue_entry(
                    ResourceLocator(self).root_stack_id
                )
                if entry and entry.state is QueueState.WAITING:
                    self._deferral = deferral
                    raise check_resource.CancelOperation from None

    def state_set(self, action: str, *args: Any, **kwargs: Any) -> None:
        if self._deferral:
            self._store_deferred(action, str(self._deferral), kwargs['lock'])
            return
        # Heat retries after a lost lock, and would then repeat the action.
        if self._lost_lock_race:
            raise heat_exception.UpdateInProgress(self.name)
        try:
            super().state_set(action, *args, **kwargs)
        except heat_exception.UpdateInProgress:
            self._lost_lock_race = self._is_retriggered
            raise

    def update_convergence(self, *args: Any, **kwargs: Any) -> None:
        deferred_traversal_id = self.data().get(DEFERRED_TRAVERSAL_KEY)
        self._is_retriggered = (
            deferred_traversal_id == self.stack.current_traversal
        )
        can_repeat = self.status == self.FAILED and self.is_idempotent
        if (
            self._is_retriggered
            and self.status != self.IN_PROGRESS
            and not can_repeat
        ):
            raise check_resource.CancelOperation  # The message is a duplicate.
        is_creating = self.state == (self.CREATE, self.IN_PROGRESS)
        if deferred_traversal_id and is_creating:
            # The write fails if an engine holds the resource's lock. In both
            # cases UpdateInProgress makes Heat reload the resource.
            self.action, self.status = self.INIT, self.COMPLETE
            try:
                self.store(lock=self.LOCK_RESPECT)
            finally:
                self.action, self.status = self.CREATE, self.IN_PROGRESS
            raise heat_exception.UpdateInProgress(self.name)
        super().update_convergence(*args, **kwargs)

    def _needs_update(self, *args: Any, **kwargs: Any) -> bool:
        is_deferred = (
            self.status == self.IN_PROGRESS
            and DEFERRED_TRAVERSAL_KEY in self.data()
        )
        return super()._needs_update(*args, **kwargs) or is_deferred

    def _store_deferred(
        self, action: str, reason: str, lock_action: int | None
    ) -> None:
        """Keep the status IN_PROGRESS where Heat would record an abort."""
        if action == self.UPDATE:
            self.current_template_id = self.old_template_id
        self.status_reason = reason
        self.store(lock=lock_action)
        heat_engine.add_event(self, reason)
