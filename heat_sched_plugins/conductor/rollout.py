"""The result of planning one operation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from heat_sched_plugins import planning
from heat_sched_plugins.model.request import Request


@dataclass(frozen=True)
class Rollout:
    """The solved first batch of an operation, and a forecast of the rest."""

    #: The request of the first batch, before the driver has adapted it.
    request: Request
    outcome: planning.Outcome
    #: The paths of the members to create that get no assignment yet.
    deferred: frozenset[str] = frozenset()
    #: By path, the expected host of deferred members and resized servers.
    forecast: Mapping[str, str] = field(default_factory=dict)
