"""The scheduler's inputs: jobs that need capacity, and jobs that hold it."""

import collections
import datetime
import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    Placements,
    ResourceUsage,
)
from heat_sched_plugins.planning.probe import find_placement

#: A hashable demand: pairs of resource class and amount.
_DemandKey = tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class PendingJob:
    """The members that one root stack is waiting to place."""

    root_stack_id: str
    request: Request
    enqueued_at: datetime.datetime
    #: How long it would hold capacity; None if any server has no lifetime.
    lifetime: datetime.timedelta | None = None
    #: Whether all its new servers are preemptible.
    preemptible: bool = False
    #: Whether none of its new servers is preemptible.
    may_preempt: bool = True
    #: False for a stack without ``wait``, which waits only for a preemption.
    is_queued: bool = True
    #: Whether victims have received a preemption notice for this job.
    has_pending_preemption: bool = False

    @property
    def project_id(self) -> str:
        return str(self.request.project)

    @functools.cached_property
    def demands(self) -> Mapping[str, Mapping[str, int]]:
        """The resources that each new member needs, by member path."""
        return {
            path: matching.get_demand(member)
            for path, member in self.request.members.items()
            if member.host is None
        }

    @functools.cached_property
    def total_demand(self) -> Mapping[str, int]:
        """The sum of ``demands``, by resource class."""
        total: collections.Counter[str] = collections.Counter()
        for demand in self.demands.values():
            total.update(demand)
        return total

    @functools.cached_property
    def has_only_local_policies(self) -> bool:
        """Whether a plan's validity depends only on the hosts that it uses."""
        return all(
            policy.soft or not policy.depends_on_unused_hosts
            for policy in self.request.policies
        )

    def find_placements(self, capacity: CapacityView) -> Placements | None:
        """Return any placements that satisfy the hard policies, or None."""
        if not self.has_capacity(capacity):
            return None
        return find_placement(self.request, self.get_candidate_cloud(capacity))

    def has_capacity(self, capacity: CapacityView) -> bool:
        """Return whether the job may fit, ignoring its policies.

        On a full cloud this check avoids most calls to the solver.
        """
        return capacity.has_total_capacity(self.total_demand) and all(
            capacity.get_max_members_per_host(dict(demand), count).sum()
            >= count
            for demand, count in self._counts_by_demand.items()
        )

    def get_candidate_cloud(self, capacity: CapacityView) -> Cloud:
        """Return the cloud, less the full hosts if no policy needs them."""
        if not self.has_only_local_policies:
            return capacity.get_cloud_for_stack(self.root_stack_id)
        host_mask = capacity.get_max_members_per_host({}, 0)
        for demand in self._counts_by_demand:
            host_mask += capacity.get_max_members_per_host(dict(demand), 1)
        for member in self.request.members.values():
            if member.host:
                index = capacity.get_host_index(member.host)
                if index is not None:
                    host_mask[index] = 1
        return capacity.get_cloud_for_stack(self.root_stack_id, host_mask)

    def get_resource_usage(
        self, capacity: CapacityView, placements: Placements
    ) -> ResourceUsage:
        """Return what the new members use if placed at ``placements``."""
        new_placements = {path: placements[path] for path in self.demands}
        return capacity.compute_usage(
            self.root_stack_id, self.request, new_placements
        )

    @functools.cached_property
    def _counts_by_demand(self) -> Mapping[_DemandKey, int]:
        return collections.Counter(
            tuple(demand.items()) for demand in self.demands.values()
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class RunningJob:
    """The servers of one group under a lease."""

    #: Identifies the lease to the caller; None for a job that has no servers.
    key: Hashable
    root_stack_id: str
    usage: ResourceUsage
    started_at: datetime.datetime
    ends_at: datetime.datetime | None = None
    preemptible: bool = False
    has_preemption_notice: bool = False

    def is_preemptible_by(self, job: PendingJob) -> bool:
        """Return whether ``job`` may preempt this one."""
        job_may_preempt = job.may_preempt and not job.preemptible
        return (
            self.preemptible and job_may_preempt and self._is_other_stack(job)
        )

    def ends_by(self, time: datetime.datetime) -> bool:
        """Return whether the lifetime ends at or before ``time``."""
        return self.ends_at is not None and self.ends_at <= time

    def frees_capacity_for(
        self, job: PendingJob, time: datetime.datetime
    ) -> bool:
        """Return whether ``job`` can use this one's capacity at ``time``.

        A stack's request includes its own servers, so they never count as
        free capacity for it.
        """
        return self.ends_by(time) and self._is_other_stack(job)

    def _is_other_stack(self, job: PendingJob) -> bool:
        return self.root_stack_id != job.root_stack_id
