"""Exceptions whose messages are shown to users."""

import datetime


class HeatSchedError(Exception):
    """Base class of the package's errors.

    The message names no host, so any project member may see it.
    """


class InvalidInput(HeatSchedError):
    """A template, cloud file or argument is invalid."""


class SchedulingFailed(HeatSchedError):
    """The request is valid, but no plan was found for it."""


class InsufficientCapacity(SchedulingFailed):
    """The request cannot be placed in the cloud's current free capacity."""


class PolicyConflict(InsufficientCapacity):
    """The request would fit the free capacity without some hard policies."""


class OverQuota(InsufficientCapacity):
    """The request exceeds the project's remaining quota."""


class CapacityPending(HeatSchedError):
    """A member needs capacity that its own traversal has not freed yet.

    :param placed_flavors: the result of ``list_placed_flavors`` for the stack.
        The caller polls that function to detect a deletion or a resize.
    """

    def __init__(self, placed_flavors: frozenset[tuple[str, str]]) -> None:
        super().__init__(
            'It needs the capacity of servers that this update deletes or '
            'resizes, and Heat has not done so.'
        )
        self.placed_flavors = placed_flavors


class ConfigurationError(HeatSchedError):
    """An installation or configuration step is missing."""


class ServiceUnavailable(HeatSchedError):
    """A service that planning needs is unreachable. A retry may succeed."""


class ServerUnreachable(ServiceUnavailable):
    """Nova cannot read one server, as when its cell is down.

    The server may still exist, and other servers may be readable.
    """

    def __init__(self, server_id: str) -> None:
        super().__init__(
            f'Nova cannot read server {server_id}: its cell may be down. Try '
            f'again later.'
        )


class BackendFailed(HeatSchedError):
    """The backend raised, timed out or returned an invalid plan."""


class PlanDeferred(Exception):
    """Not an error: the stack is queued until the lease manager runs it."""


class PlanDeferredUntil(PlanDeferred):
    """Planning cannot succeed before the time ``until``."""

    def __init__(self, message: str, until: datetime.datetime) -> None:
        super().__init__(message)
        self.until = until
