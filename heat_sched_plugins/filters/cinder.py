"""The filter for Cinder's scheduler."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypedDict

from cinder.scheduler import filters
from oslo_context.context import RequestContext
from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.db import TICKET_HINT, assignment_store
from heat_sched_plugins.model.cloud import Kind

LOG = log.getLogger(__name__)


class BackendState(Protocol):
    """``cinder.scheduler.host_manager.BackendState``."""

    #: The pool, as ``HOST@BACKEND#POOL``, or ``CLUSTER@BACKEND#POOL`` if its
    #: service is in an active/active cluster.
    backend_id: str


class VolumeRequestSpec(TypedDict):
    """The keys of Cinder's request spec that the filter reads."""

    volume_id: str


class FilterProperties(TypedDict, total=False):
    """The keys of Cinder's filter properties that the filter reads."""

    context: RequestContext
    request_spec: VolumeRequestSpec
    scheduler_hints: Mapping[str, object] | None


class PlacementTicketFilter(filters.BaseBackendFilter):
    """Restrict a volume that has a ticket to its assigned pool."""

    def filter_all(
        self,
        backends: Iterable[BackendState],
        filter_properties: FilterProperties,
    ) -> Iterable[BackendState]:
        """Return the assigned pool, or all pools if there is no ticket."""
        hints = filter_properties.get('scheduler_hints') or {}
        ticket = hints.get(TICKET_HINT)
        if ticket is None:
            return backends
        volume_id = filter_properties['request_spec']['volume_id']
        project_id = filter_properties['context'].project_id
        try:
            assignment = assignment_store.bind_ticket(
                str(ticket), Kind.VOLUME, str(project_id), volume_id
            )
        except exception.HeatSchedError as error:
            LOG.warning('Volume %s cannot be scheduled: %s', volume_id, error)
            return []
        if assignment is None:
            LOG.warning('Volume %s has no valid placement ticket.', volume_id)
            return []
        return [
            pool for pool in backends if pool.backend_id == assignment.host
        ]
