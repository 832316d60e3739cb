"""The input and the output of a backend."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.numa import Guest
from heat_sched_plugins.model.request import Request

DEFAULT_TIME_LIMIT = 10.0


class Preference(enum.Enum):
    """The lowest-priority objective of a plan, which the operator sets."""

    PACK = 'pack'
    SPREAD = 'spread'


@dataclass(frozen=True, eq=False)
class Shape:
    """The host requirements of a member. Equivalent members share a shape."""

    #: For messages: "flavor m1.large", "a 20 GiB volume".
    label: str
    #: Amount by resource class, with the keys of ``Host.inventory``.
    demand: Mapping[str, int]
    #: The available hosts that would fit the member if they were empty.
    hosts: frozenset[str]
    #: The number of other hosts, by rejection reason: {"lack trait X": 31}.
    ruled_out: Mapping[str, int] = field(default_factory=dict)
    #: Its needs of NUMA nodes and PCI devices. A backend gets resource classes
    #: in ``demand`` instead.
    guest: Guest | None = None
    #: For warnings, the flavor's requirements that the plan ignores.
    unmodeled_specs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Problem:
    """A request matched against a cloud: only capacity and policies remain."""

    #: Nested providers are flattened into each host's own inventory.
    cloud: Cloud
    request: Request
    #: By member path, existing members included.
    shapes: Mapping[str, Shape]
    #: By the path of each ``require`` policy, the hosts that match its specs.
    matches: Mapping[str, frozenset[str]] = field(default_factory=dict)
    prefer: Preference = Preference.SPREAD
    time_limit: float = DEFAULT_TIME_LIMIT
    #: The resource classes that only limit which guests share a host. They
    #: must be respected, but do not measure how full a host is.
    limit_classes: frozenset[str] = frozenset()


class Status(enum.Enum):
    """The outcome of a solve."""

    PLACED = 'placed'
    #: It is proved that no plan exists.
    INFEASIBLE = 'infeasible'
    #: Neither a plan nor a proof was found within the time limit.
    UNKNOWN = 'unknown'


@dataclass(frozen=True)
class Result:
    """A backend's plan, or the reason that it has none."""

    status: Status
    #: Host name by member path, existing members included.
    placements: Mapping[str, str] = field(default_factory=dict)
    #: The paths of a minimal set of policies that cannot all be satisfied.
    conflict: tuple[str, ...] = ()
    #: Why nothing was placed. It names no host, and no domain except zones.
    reason: str = ''
    #: Whether the soft shortfall and traffic cost are proved minimal.
    optimal: bool = False
