"""Two baseline schedulers. They use the same planner, and never preempt."""

from benchmarks.leases.simulation import JobRecord, Simulation, to_datetime
from heat_sched_plugins.leases.scheduler.jobs import PendingJob


class FirstCome:
    """One queue, with no backfilling."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation

    def schedule_jobs(self) -> None:
        while self._simulation.waiting and self._try_start(
            self._simulation.waiting[0]
        ):
            pass

    def _try_start(self, record: JobRecord) -> bool:
        simulation, request = self._simulation, record.submission.request
        # A probe is quicker than the planner, which explains each rejection.
        job = PendingJob(
            root_stack_id=record.name,
            request=request,
            enqueued_at=to_datetime(record.submitted),
        )
        if not job.find_placements(simulation.capacity):
            return False
        if placements := simulation.find_placements(
            request, simulation.capacity.cloud
        ):
            simulation.start_job(record, placements)
        return bool(placements)


class Quotas(FirstCome):
    """A queue for each project, which never has more than its share."""

    def schedule_jobs(self) -> None:
        simulation, blocked = self._simulation, set()
        for record in list(simulation.waiting):
            quota = record.user.project.share * simulation.cores
            if record.submission.cores > quota:
                simulation.reject_job(record)
            elif record.project not in blocked:
                usage = sum(
                    item.submission.cores
                    for item in simulation.running
                    if item.project == record.project
                )
                if (
                    usage + record.submission.cores > quota
                    or not self._try_start(record)
                ):
                    blocked.add(record.project)
