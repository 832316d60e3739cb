"""The behavior of a server resource whose lease has been released."""

from collections.abc import Iterator
from typing import Any

from heat.engine import resource
from oslo_config import cfg

from heat_sched_plugins import exception
from heat_sched_plugins.conductor import api
from heat_sched_plugins.conductor.member_states import TriggeringResource
from heat_sched_plugins.leases import unshelve
from heat_sched_plugins.leases.server_status import SHELVED, SHELVED_OFFLOADED
from heat_sched_plugins.stacks import heat_engine
from heat_sched_plugins.stacks.heat_db import (
    DELETED_BY_LEASE_PREFIX,
    SHELVED_TRAVERSAL_KEY,
)
from heat_sched_plugins.stacks.resource_locator import ResourceLocator

_UNSHELVE_FAILED = 'Nova could not unshelve the server on its planned host.'


class UnshelveMixin(resource.Resource):
    """Unshelves a released server in the next update of its root stack.

    Until then, check, suspend and resume skip the server.
    """

    def action_handler_task(
        self, action: str, *args: Any, **kwargs: Any
    ) -> Iterator[Any]:
        if action in (self.SUSPEND, self.RESUME) and self._is_shelved():
            return
        if action == self.UPDATE and (trigger := self._get_unshelve_trigger()):
            yield from self._unshelve_with_retries(trigger)
            self.data_delete(SHELVED_TRAVERSAL_KEY)
        yield from super().action_handler_task(action, *args, **kwargs)

    def check(self) -> Iterator[Any]:
        # A server that its lease deleted must keep its state, which makes the
        # next update recreate it, and its status reason, which keeps it in
        # the size of an AutoScalingGroup.
        if not (self.status_reason or '').startswith(DELETED_BY_LEASE_PREFIX):
            yield from super().check()

    def handle_check(self) -> None:
        # It is expected to be shelved. After a failed check, the next update
        # would replace it.
        if SHELVED_TRAVERSAL_KEY not in self.data():
            super().handle_check()

    def _needs_update(self, *args: Any, **kwargs: Any) -> bool:
        return super()._needs_update(*args, **kwargs) or bool(
            self._get_unshelve_trigger()
        )

    def _is_shelved(self) -> bool:
        if SHELVED_TRAVERSAL_KEY not in self.data():
            return False
        server = self.client_plugin().get_server(self.resource_id)
        return server.status in (SHELVED, SHELVED_OFFLOADED)

    def _unshelve_with_retries(
        self, trigger: TriggeringResource
    ) -> Iterator[None]:
        """Retry on other hosts, as often as Heat retries a create."""
        root_stack_id = ResourceLocator(self).root_stack_id
        for _ in range(max(cfg.CONF.action_retry_limit, 0) + 1):
            try:
                yield from unshelve.unshelve_server(
                    self.context, root_stack_id, trigger, self.resource_id
                )
                return
            except unshelve.UnshelveFailed:
                heat_engine.add_event(self, _UNSHELVE_FAILED)
        api.abort_assignment(root_stack_id, self.uuid)
        raise exception.SchedulingFailed(
            f'{_UNSHELVE_FAILED} Update the stack to try again.'
        )

    def _get_unshelve_trigger(self) -> TriggeringResource | None:
        """Return None unless the running traversal unshelves this server."""
        if SHELVED_TRAVERSAL_KEY not in self.data():
            return None
        locator = ResourceLocator(self)
        update = locator.get_root_update()
        if (
            not update
            or update.traversal_id == self.data()[SHELVED_TRAVERSAL_KEY]
        ):
            return None
        return TriggeringResource(locator.path, update, self.uuid, {})
