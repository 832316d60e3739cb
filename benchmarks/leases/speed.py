"""Time one pass, and one choice of victims, on large clouds that are full."""

import dataclasses
import datetime
import itertools
import random
import time
from collections.abc import Iterator

import prettytable

from benchmarks.leases import workload
from benchmarks.leases.fair_share import NOTICE_SECONDS
from benchmarks.leases.simulation import to_datetime
from heat_sched_plugins import planning
from heat_sched_plugins.leases.scheduler.backfill import (
    MAX_JOBS_PER_PASS,
    BackfillScheduler,
)
from heat_sched_plugins.leases.scheduler.fair_share import FairShareConfig
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.model.cloud import Cloud, Flavor
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    ProviderUsage,
    ResourceUsage,
)

_PER_RACK = 40


def format_timings(seed: int) -> str:
    result = prettytable.PrettyTable(
        [
            *('', 'hosts', 'leases', 'preemptible'),
            *('grants', 'victims', 'CPU s'),
        ],
        align='l',
        float_format='.2',
    )
    for case, hosts, preemptible, jobs in _iter_cases(seed):
        cloud, running_jobs = _fill_cloud(
            random.Random(seed), hosts, preemptible
        )
        started = time.process_time()
        scheduler = BackfillScheduler(
            to_datetime(0),
            CapacityView(cloud),
            running_jobs,
            FairShareConfig(),
            datetime.timedelta(seconds=NOTICE_SECONDS),
            lambda *arguments: planning.plan(*arguments).result.placements,
        )
        grants = list(scheduler.iter_grants(jobs))
        seconds = time.process_time() - started
        victims = {item for grant in grants for item in grant.victims}
        counts = len(running_jobs), preemptible, len(grants), len(victims)
        result.add_row([case, hosts, *counts, seconds])
    return result.get_string()


def _iter_cases(seed: int) -> Iterator[tuple[str, int, int, list[PendingJob]]]:
    user = workload.User(seed, workload.PROJECTS[0], 0, workload.HOSTS)
    submissions = list(itertools.islice(user.submissions, MAX_JOBS_PER_PASS))
    for hosts, preemptible in itertools.product((1000, 10_000), (0, 20)):
        jobs = [
            _build_pending_job(n, a.request, a.lifetime)
            for n, a in enumerate(submissions)
        ]
        yield f'{MAX_JOBS_PER_PASS} jobs', hosts, preemptible, jobs
    flavor = Flavor('xlarge', 16, 65536)
    for count, kind in ((1, ''), (20, ''), (20, 'anti-affinity')):
        policy = {'type': kind} if kind else None
        job = _build_pending_job(
            0, workload.build_request('A', flavor, count, policy), workload.DAY
        )
        yield f'1 job of {count} {kind}', 1000, 1000, [job]


def _build_pending_job(index: int, request, lifetime: int) -> PendingJob:
    return PendingJob(
        root_stack_id=f'j{index}',
        # A pass considers a limited number of jobs of one project.
        request=dataclasses.replace(request, project=f'p{index % 5}'),
        enqueued_at=to_datetime(0),
        lifetime=datetime.timedelta(seconds=lifetime),
    )


def _fill_cloud(
    rng: random.Random, hosts: int, preemptible: int
) -> tuple[Cloud, list[RunningJob]]:
    """Fill every core with groups of 1 to 8 servers on scattered hosts."""
    cloud = workload.build_cloud(hosts, hosts // _PER_RACK)
    servers = [
        ProviderUsage(host.name, {'VCPU': cores, 'MEMORY_MB': 4096 * cores}, 1)
        for host in cloud.hosts
        for cores in (32, 16, 8, 8)
    ]
    rng.shuffle(servers)
    running_jobs = []
    while servers:
        size = min(rng.randint(1, 8), len(servers))
        if len(running_jobs) < preemptible:
            size = rng.randint(1, 4)
        running_jobs.append(
            RunningJob(
                key=len(running_jobs),
                root_stack_id=f't{len(running_jobs)}',
                usage=ResourceUsage(tuple(servers.pop() for _ in range(size))),
                started_at=to_datetime(-rng.randrange(workload.DAY)),
                ends_at=to_datetime(
                    rng.randrange(workload.HOUR, 2 * workload.DAY)
                ),
                preemptible=len(running_jobs) < preemptible,
            )
        )
    full = CapacityView(cloud).add_usage(
        *(item.usage for item in running_jobs)
    )
    return full.cloud, running_jobs
