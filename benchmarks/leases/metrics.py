"""Run one method from an empty cloud, and compute the run's metrics."""

from collections.abc import Callable, Iterable

from benchmarks.leases import workload
from benchmarks.leases.baselines import FirstCome, Quotas
from benchmarks.leases.fair_share import FairShare
from benchmarks.leases.simulation import JobRecord, Simulation
from heat_sched_plugins.model.problem import Preference

LEASE, QUOTAS, FIRST_COME = 'lease', 'static quotas', 'first come'
METHODS = {LEASE: FairShare, QUOTAS: Quotas, FIRST_COME: FirstCome}

#: A job that waits longer is starved. This is the default ``max_wait``.
STARVATION_SECONDS = 7 * workload.DAY

KINDS: dict[str, Callable[[workload.Submission], bool]] = {
    'ordinary': lambda submission: (
        not (submission.large or submission.preemptible)
    ),
    'large': lambda submission: submission.large,
    'preemptible': lambda submission: submission.preemptible,
}


class RunMetrics:
    def __init__(
        self,
        method: str,
        seed: int,
        days: float,
        hosts: int = workload.HOSTS,
        prefer: Preference = Preference.PACK,
    ) -> None:
        simulation = Simulation(seed, days, hosts, prefer)
        simulation.run_events(METHODS[method](simulation).schedule_jobs)
        self.records, self.end = simulation.records, simulation.end
        self._cores = simulation.cores

    def get_utilization(self, start: int = 0, end: int | None = None) -> float:
        return self._get_core_fraction(self.records, start, end or self.end)

    @property
    def unpreempted_utilization(self) -> float:
        """The utilization without the jobs that were preempted."""
        records = (record for record in self.records if not record.preempted)
        return self._get_core_fraction(records, 0, self.end)

    @property
    def usage(self) -> dict[str, float]:
        """Each project's fraction of all the core-hours that were used."""
        return self._get_project_fractions(self.records)

    @property
    def worst_gap(self) -> float:
        return _get_worst_gap(self.usage)

    @property
    def non_preemptible_gap(self) -> float:
        """The worst gap without the preemptible jobs."""
        return _get_worst_gap(
            self._get_project_fractions(
                [s for s in self.records if not s.submission.preemptible]
            )
        )

    @property
    def starved(self) -> int:
        return sum(
            w > STARVATION_SECONDS
            for kind in KINDS
            for w in self.list_waits(kind)
        )

    def list_waits(self, kind: str) -> list[int]:
        """In seconds. A request that is still waiting counts until the end."""
        return [
            (self.end if record.started is None else record.started)
            - record.submitted
            for record in self.records
            if KINDS[kind](record.submission) and not record.rejected
        ]

    def _get_project_fractions(
        self, records: list[JobRecord]
    ) -> dict[str, float]:
        total = self._get_core_fraction(records, 0, self.end)
        return {
            project.name: self._get_core_fraction(
                (s for s in records if s.project == project.name), 0, self.end
            )
            / total
            for project in workload.PROJECTS
        }

    def _get_core_fraction(
        self, records: Iterable[JobRecord], start: int, end: int
    ) -> float:
        usage = sum(
            record.submission.cores
            * max(
                min(record.ended or end, end) - max(record.started, start), 0
            )
            for record in records
            if record.started is not None
        )
        return usage / (self._cores * (end - start))


def _get_worst_gap(usage: dict[str, float]) -> float:
    return max(abs(usage[p.name] - p.share) for p in workload.PROJECTS)
