"""What Nova's scheduling and builds have shown about one class of request."""

import dataclasses
import datetime
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field

from heat_sched_plugins.model.cloud import ZONE, Host

#: How long an observation is used after the last request that confirmed it.
OBSERVATION_TTL = datetime.timedelta(hours=1)
#: How long plans avoid a host on which a build has failed.
FAILED_BUILD_TTL = datetime.timedelta(minutes=15)


@dataclass(frozen=True)
class HostObservation:
    """The hosts that Nova offered to equivalent requests.

    A host that was not offered is either barred or was full, and the rules may
    have changed since. An observation is therefore only a preference.
    """

    #: The hosts that passed all prefilters and filters.
    allowed_hosts: frozenset[str] = frozenset()
    #: The zones that the requests covered. None means all zones.
    zones: frozenset[str] | None = frozenset()
    #: Whether Nova has rejected a planned host.
    has_rejection: bool = False
    #: By host, the time until which a failed build on it counts.
    failed_builds: Mapping[str, datetime.datetime] = field(
        default_factory=dict
    )

    def allows_host(self, host: Host) -> bool:
        """Return whether the host was offered, or is in no covered zone."""
        return host.name in self.allowed_hosts or (
            self.zones is not None and host.get_domain(ZONE) not in self.zones
        )

    def add_candidates(
        self, candidates: Set[str], planned_host: str, zone: str | None
    ) -> 'HostObservation':
        """Return the observation after a request that named no host.

        :param candidates: the hosts that Nova offered to the request.
        :param zone: the zone to which the request was restricted, if any.
        """
        is_rejected = planned_host not in candidates
        is_stale = is_rejected and planned_host in self.allowed_hosts
        # Earlier hosts are kept, because Placement omits the full ones.
        earlier = HostObservation() if is_stale else self
        covers_all_zones = zone is None or earlier.zones is None
        return dataclasses.replace(
            self,
            allowed_hosts=earlier.allowed_hosts | candidates,
            zones=None
            if covers_all_zones
            else frozenset([*(earlier.zones or ()), str(zone)]),
            has_rejection=self.has_rejection or is_rejected,
        )

    def add_failed_builds(
        self, hosts: Iterable[str], now: datetime.datetime
    ) -> 'HostObservation':
        """Return the observation with more failing hosts.

        A host that is already listed keeps its expiry time.
        """
        failed_builds = dict.fromkeys(hosts, now + FAILED_BUILD_TTL)
        return dataclasses.replace(
            self, failed_builds={**failed_builds, **self.failed_builds}
        )
