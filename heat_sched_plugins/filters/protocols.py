"""The attributes of Nova's objects that the filter reads."""

from collections.abc import Container, Mapping, Sequence
from typing import Protocol, TypeVar


class CandidateHost(Protocol):
    """A possible destination of a server."""

    @property
    def host(self) -> str:
        """The compute service's host: the domain at the level ``host``."""

    @property
    def nodename(self) -> str:
        """The hypervisor's name, which assignments store as their host."""


CandidateT = TypeVar('CandidateT', bound=CandidateHost)


class Aggregate(Protocol):
    """``nova.objects.Aggregate``, which is hashed by its identity."""

    hosts: Sequence[str]
    metadata: Mapping[str, str]


class HostState(CandidateHost, Protocol):
    """``nova.scheduler.host_manager.HostState``."""

    aggregates: Sequence[Aggregate]
    #: The number of consecutive builds that have failed.
    failed_builds: int
    vcpus_total: int
    vcpus_used: int
    cpu_allocation_ratio: float | None
    total_usable_ram_mb: int
    free_ram_mb: int
    ram_allocation_ratio: float | None
    total_usable_disk_gb: int
    free_disk_mb: int
    disk_allocation_ratio: float | None


class RequestSpec(Protocol):
    """``nova.objects.RequestSpec``. ``in`` tests whether a field is set."""

    instance_uuid: str
    project_id: str
    availability_zone: str | None
    force_hosts: Sequence[str] | None
    #: A ``nova.objects.Destination``, which contains its set fields' names.
    requested_destination: Container[str] | None

    def __contains__(self, field_name: str) -> bool: ...

    def get_scheduler_hint(self, hint_name: str) -> object:
        """Return the value of a scheduler hint, or None."""
