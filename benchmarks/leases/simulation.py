"""The event loop of the simulation, and its record of each job."""

import datetime
import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.leases import workload
from heat_sched_plugins import checker, planning
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Preference
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    Placements,
    ResourceUsage,
)

_EPOCH = datetime.datetime(2030, 1, 1)


def to_datetime(seconds: int) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(seconds=seconds)


@dataclass(eq=False)
class JobRecord:
    """One request, from when it is sent until its servers are released."""

    name: str
    user: workload.User
    submission: workload.Submission
    submitted: int
    started: int | None = None
    ended: int | None = None
    usage: ResourceUsage = ResourceUsage()
    preempted: bool = False
    rejected: bool = False

    @property
    def project(self) -> str:
        return self.user.project.name


class Simulation:
    def __init__(
        self, seed: int, days: float, hosts: int, prefer: Preference
    ) -> None:
        self.now = 0
        self.end = round(days * workload.DAY)
        self.cores = hosts * workload.CORES
        self.capacity = CapacityView(workload.build_cloud(hosts))
        self.records: list[JobRecord] = []
        self.waiting: list[JobRecord] = []
        self.running: list[JobRecord] = []
        self._prefer = prefer
        self._events = []
        self._order = itertools.count()
        #: The users whose next submission is scheduled.
        self._delayed_users = set()
        for user in workload.build_users(seed, hosts):
            self._schedule_submission(user)

    def run_events(self, schedule_jobs: Callable[[], None]) -> None:
        """Call ``schedule_jobs`` after the events of each point in time."""
        while self._events and self._events[0][0] < self.end:
            self.now = self._events[0][0]
            while self._events and self._events[0][0] == self.now:
                heapq.heappop(self._events)[2]()
            schedule_jobs()

    def schedule_event(
        self, time: int, action: Callable[[], None] = lambda: None
    ) -> None:
        heapq.heappush(self._events, (time, next(self._order), action))

    def find_placements(
        self, request: Request, cloud: Cloud
    ) -> Placements | None:
        outcome = planning.plan(request, cloud, prefer=self._prefer)
        return outcome.result.placements or None

    def start_job(self, record: JobRecord, placements: Placements) -> None:
        request = record.submission.request
        checker.validate_plan(
            matching.build_problem(request, self.capacity.cloud), placements
        )
        record.started = self.now
        record.usage = self.capacity.compute_usage(
            record.name, request, placements
        )
        self.capacity = CapacityView(
            self.capacity.add_usage(record.usage).cloud
        )
        self.running.append(record)
        self.schedule_event(
            self.now + record.submission.run_seconds,
            lambda: self._release_job(record),
        )
        self._dequeue_job(record)

    def reject_job(self, record: JobRecord) -> None:
        record.rejected = True
        self._dequeue_job(record)

    def preempt_job(self, record: JobRecord) -> None:
        """Release a job, and submit it again for its remaining work."""
        self._release_job(record)
        record.preempted = True
        remaining = record.started + record.submission.run_seconds - self.now
        self._submit_job(
            record.user, record.submission._replace(run_seconds=remaining)
        )

    def _release_job(self, record: JobRecord) -> None:
        if record.ended is None:
            record.ended = self.now
            self.capacity = CapacityView(
                self.capacity.remove_usage(record.usage).cloud
            )
            self.running.remove(record)

    def _submit_job(
        self, user: workload.User, submission: workload.Submission
    ) -> None:
        self.records.append(
            JobRecord(f'j{len(self.records)}', user, submission, self.now)
        )
        self.waiting.append(self.records[-1])

    def _dequeue_job(self, record: JobRecord) -> None:
        self.waiting.remove(record)
        if all(item.user is not record.user for item in self.waiting):
            self._schedule_submission(record.user)

    def _schedule_submission(self, user: workload.User) -> None:
        def submit_job() -> None:
            self._delayed_users.remove(user)
            self._submit_job(user, submission)

        if user not in self._delayed_users:
            self._delayed_users.add(user)
            submission = next(user.submissions)
            self.schedule_event(
                user.get_next_active_time(self.now + submission.delay),
                submit_job,
            )
