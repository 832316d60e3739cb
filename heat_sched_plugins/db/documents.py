"""Typed records for the JSON documents in the database.

The keys are a stored format. A key may be added as ``NotRequired``, but must
never be renamed or removed.
"""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from heat_sched_plugins.model.topology import PinnedDomains


class StoredFlavor(TypedDict):
    """The fields of a ``model.cloud.Flavor``."""

    name: str
    vcpus: int
    ram: int
    disk: int
    ephemeral: int
    swap: int
    extra_specs: dict[str, str]


class StoredMember(TypedDict):
    """What a member requires of a host."""

    flavor: StoredFlavor | None
    image_properties: dict[str, str]
    boots_from_volume: bool
    size: int
    volume_specs: dict[str, str]
    zone: str | None
    #: The ID of a Blazar reservation.
    reservation: NotRequired[str]
    #: For a shelved server, its last host.
    previous_host: NotRequired[str]


class StoredNewVolume(TypedDict):
    """The fields of a ``model.request.NewVolume`` that quotas count."""

    size: int
    type_name: str | None


class StoredForecast(TypedDict):
    """The fields of a ``serialization.Forecast``."""

    host: str
    domains: dict[str, str]
    new_flavor: str | None


class StoredSolution(TypedDict):
    """A solution that admission has cached for the operation."""

    #: The host of each new member, by path.
    hosts: dict[str, str]
    #: The maximum shortfall of each relaxed hard policy, by path.
    tolerances: Mapping[str, int]


class StoredPlanDocument(TypedDict):
    """A serialized ``serialization.PlanDocument``."""

    format: int
    groups: dict[str, list[str]]
    #: The template properties and the ``group`` of each policy, by path.
    policies: dict[str, dict[str, Any]]
    ungrouped: list[str]
    unresolved: dict[str, str]
    partial: bool
    ranges: dict[str, list[str]]
    matches: dict[str, list[str]]
    #: Each item is [level, domain, Mbit/s].
    links: NotRequired[list[list[Any]]]
    nova_groups: NotRequired[dict[str, str]]
    nested_levels: NotRequired[list[str]]
    forecast: NotRequired[dict[str, StoredForecast]]
    solutions: NotRequired[dict[str, StoredSolution]]
    node_locations: NotRequired[dict[str, dict[str, str]]]
    metadata_groups: NotRequired[list[str]]
    pinned_domains: NotRequired[dict[str, PinnedDomains]]
    #: If absent, the groups of OS::Scheduler::ServerGroup resources.
    shared_groups: NotRequired[list[str]]
    removed_members: NotRequired[dict[str, list[str]]]


class StoredLeaseSpec(TypedDict):
    """The specification of a lease."""

    #: The template properties of the policy.
    properties: dict[str, Any]
    #: The lifetime.
    seconds: int | None
    #: The paths of the servers that a release may shelve, and may delete.
    servers: list[str]
    deletable: list[str]


class StoredJobMember(StoredMember):
    """A member of a queued request."""

    kind: str
    host: str | None
    only_hosts: list[str] | None
    avoid_hosts: list[str]
    new_volumes: NotRequired[list[StoredNewVolume]]
    pinned_domains: NotRequired[PinnedDomains]


class StoredJob(StoredPlanDocument):
    """The request and the scheduling parameters of a queue entry."""

    members: dict[str, StoredJobMember]
    #: The paths of the members to unshelve, which already have quota.
    returning: list[str]
    leases: list[str]
    #: Seconds.
    lifetime: float | None
    preemptible: bool
    may_preempt: bool
    queued: bool


class StoredGrant(TypedDict):
    """The capacity that is granted to a queue entry."""

    placements: dict[str, str]
    #: Each item is [host, amounts, server count, nested provider name].
    loads: list[list[Any]]
    #: Each item is [root stack ID, level, domain].
    fences: list[list[str]]
