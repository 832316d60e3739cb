"""Small full clouds, with capacity arithmetic independent of the product's."""

import copy
import dataclasses
import datetime
import functools
import random

from heat_sched_plugins import checker, planning
from heat_sched_plugins.leases.scheduler.backfill import BackfillScheduler
from heat_sched_plugins.leases.scheduler.fair_share import FairShareConfig
from heat_sched_plugins.leases.scheduler.jobs import PendingJob, RunningJob
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import CapacityView
from tests.fixtures import model_builders

NOW = datetime.datetime(2030, 1, 1)
HOUR = datetime.timedelta(hours=1)
NOTICE_PERIOD = datetime.timedelta(seconds=120)

#: Pairs of policy type and level.
_POLICIES = (
    ('affinity', 'rack'),
    ('affinity', 'host'),
    ('anti-affinity', 'host'),
    ('anti-affinity', 'rack'),
    ('spread', 'rack'),
    ('exclusive', 'host'),
    ('exclusive', 'rack'),
)


def plan_request(request, cloud):
    """Return the planner's placements, or None."""
    return planning.plan(request, cloud).result.placements or None


def build_job(name, *vcpus, policies=(), specs=None, project=None, **fields):
    """Return a job with a server s0, s1... for each count in ``vcpus``."""
    members = [
        model_builders.build_server(f's{index}', count, specs)
        for index, count in enumerate(vcpus)
    ]
    request = model_builders.build_request(members, *policies, project=project)
    return PendingJob(
        root_stack_id=name, request=request, **{'enqueued_at': NOW, **fields}
    )


class Scenario:
    """A cloud and the jobs that run on it."""

    def __init__(self, *hosts):
        self.capacity = CapacityView(Cloud(hosts, ('zone', 'rack')))
        self.running_jobs = []

    def start_job(self, job, placements, ends_in=None, age=HOUR, **fields):
        """Add a job to the running ones, and return its ``RunningJob``."""
        usage = job.get_resource_usage(self.capacity, placements)
        self.capacity = self.capacity.add_usage(usage)
        running = RunningJob(
            key=job.root_stack_id,
            root_stack_id=job.root_stack_id,
            usage=usage,
            started_at=NOW - age,
            ends_at=NOW + ends_in if ends_in else None,
            **fields,
        )
        self.running_jobs.append(running)
        return running

    def start_server(self, name, vcpus, host, **fields):
        """Add a running job of one server."""
        return self.start_job(build_job(name, vcpus), {'s0': host}, **fields)

    def build_scheduler(self, **options):
        """Return a scheduler with the default configuration."""
        options.setdefault('plan_request', plan_request)
        return BackfillScheduler(
            NOW,
            self.capacity,
            self.running_jobs,
            FairShareConfig(),
            NOTICE_PERIOD,
            **options,
        )

    def list_grants(self, *jobs, project_shares=None, **options):
        """Run one pass over ``jobs``."""
        scheduler = self.build_scheduler(**options)
        return list(scheduler.iter_grants(jobs, project_shares))

    def compute_cloud(self, job, removed_jobs=(), added_usages=()):
        """Return the cloud that ``job`` would see after some changes."""
        removed_usages = [running.usage for running in removed_jobs]
        changes = [(-1, usage) for usage in removed_usages]
        changes += [(1, usage) for usage in added_usages]
        domains = self.capacity.exclusive_domains.difference(
            *(usage.exclusive_domains for usage in removed_usages)
        ).union(*(usage.exclusive_domains for usage in added_usages))
        hosts = []
        for host in self.capacity.cloud.hosts:
            for sign, usage in changes:
                for provider_usage in usage.provider_usages:
                    if provider_usage.host == host.name:
                        host = _apply_usage(host, provider_usage, sign)
            if any(
                domain.root_stack_id != job.root_stack_id
                and host.get_domain(domain.level) == domain.domain
                for domain in domains
            ):
                host = dataclasses.replace(host, unavailable_reason='reserved')
            hosts.append(host)
        return dataclasses.replace(self.capacity.cloud, hosts=tuple(hosts))

    def can_place(self, job, removed_jobs=(), added_usages=()):
        """Return whether the planner finds placements after some changes."""
        cloud = self.compute_cloud(job, removed_jobs, added_usages)
        return bool(plan_request(job.request, cloud))

    def validate_grant(self, grant, added_usages=()):
        """Raise unless the grant is valid once its victims are released."""
        cloud = self.compute_cloud(grant.job, grant.victims, added_usages)
        problem = matching.build_problem(grant.job.request, cloud)
        checker.validate_plan(problem, grant.placements)


def build_random_scenario(seed):
    """Return a nearly full scenario, and its random number generator.

    Tests share the scenario of a seed, so they must not start jobs on it.
    """
    scenario, rng = _generate_scenario(seed)
    return scenario, copy.copy(rng)


@functools.cache
def _generate_scenario(seed):
    rng = random.Random(seed)
    hosts = [
        model_builders.build_host(
            f'h{index}',
            rng.choice([4, 4, 6]),
            rack=f'r{index % 2}',
            children=tuple(
                model_builders.build_gpu(f'h{index}g{gpu_index}', 2)
                for gpu_index in range(2 if index < 2 else 0)
            ),
        )
        for index in range(rng.randint(3, 4))
    ]
    scenario = Scenario(*hosts)
    remaining_times = [None, NOTICE_PERIOD / 2, *(n * HOUR for n in range(9))]
    for index in range(14):
        job = build_random_job(rng, f't{index}', max_servers=2)
        if len(scenario.running_jobs) < 7 and (
            placements := plan_request(
                job.request, scenario.compute_cloud(job)
            )
        ):
            scenario.start_job(
                job,
                placements,
                rng.choice(remaining_times),
                age=(index + 1) * HOUR,
                preemptible=rng.random() < 0.6,
            )
    return scenario, rng


def build_random_job(rng, name, max_servers=3, **fields):
    """Return a small job that may have a policy and VGPUs."""
    vgpus = rng.choice([0, 0, 0, 1, 2])
    vcpus = rng.choices([1, 2, 2, 3], k=rng.randint(1, max_servers))
    policies = []
    if rng.random() < 0.6:
        type_name, level = rng.choice(_POLICIES)
        policies.append(model_builders.build_policy(type_name, level=level))
    specs = {'resources:VGPU': str(vgpus)} if vgpus else None
    return build_job(name, *vcpus, policies=policies, specs=specs, **fields)


def _apply_usage(host, usage, sign):
    def update_inventory(provider):
        inventory = dict(provider.inventory)
        for name, amount in usage.resources.items():
            used = inventory[name].used + sign * amount
            inventory[name] = dataclasses.replace(inventory[name], used=used)
        return dataclasses.replace(provider, inventory=inventory)

    if usage.provider is None:
        server_count = host.server_count + sign * usage.server_count
        return dataclasses.replace(
            update_inventory(host), server_count=server_count
        )
    children = tuple(
        update_inventory(child) if child.name == usage.provider else child
        for child in host.children
    )
    return dataclasses.replace(host, children=children)
