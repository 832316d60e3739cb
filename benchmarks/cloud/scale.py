"""Snapshot, plan and commit 50 members on a large cloud, as an engine does.

This process acts as the engine, so its first snapshot is cold. That includes
its login to Keystone.
"""

import argparse
import collections
import contextlib
import functools
import uuid
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from benchmarks.cloud import inputs, live_cloud, timing
from heat_sched_plugins import cloudfile
from heat_sched_plugins.clients import sessions
from heat_sched_plugins.conductor import (
    placeholders,
    plan_records,
    required_details,
    solving,
)
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.db import commits, locks, serialization
from heat_sched_plugins.db.models import Assignment, AssignmentState, Plan
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.planning import Outcome
from heat_sched_plugins.planning.matching import get_demand
from heat_sched_plugins.stacks.request_builder import RequestBuilder

MEMBER_COUNT = 50


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    template = inputs.build_server_template(
        MEMBER_COUNT, inputs.ANTI_AFFINITY, inputs.ZONE_SPREAD
    )
    tree = offline_plan.load_stack_tree(
        str(inputs.write_yaml(output_directory / 'stack.yaml', template))
    )
    with live_cloud.run_sandbox(
        output_directory, '--synthetic-hosts', options.hosts
    ) as sandbox:
        cfg.CONF(
            [], default_config_files=[str(sandbox.get_config_file('heat'))]
        )
        cloud, catalog = cloudfile.load(sandbox.cloud_file)
        resolver = offline_plan.CatalogNameResolver(catalog)
        builder = RequestBuilder(tree, cloud.all_levels, resolver)
        measure = functools.partial(_time_plans, builder, options.hosts)
        measure('first plan', 1)
        # Each run's placeholders remain, and change the next snapshot.
        measure(f'later plan, {MEMBER_COUNT} hosts changed', options.runs)


def _time_plans(
    builder: RequestBuilder, hosts: int, name: str, runs: int
) -> None:
    seconds: dict[str, list[float]] = collections.defaultdict(list)
    details = required_details.get_request_details(
        builder.members.values(), builder.definitions.policies
    )
    for _ in range(runs):
        root_stack_id = str(uuid.uuid4())
        with timing.record_duration(seconds[f'{hosts} hosts, {name}']):
            with timing.record_duration(seconds['  snapshot']):
                with _record_requests() as urls:
                    capacity = AvailableCapacity(
                        root_stack_id, include_volumes=False, details=details
                    )
                cloud = capacity.cloud
            with timing.record_duration(seconds['  plan']):
                request = builder.build_request(builder.members, cloud)
                outcome = solving.solve_request(request, cloud)
            if (
                sum(not host.unavailable_reason for host in cloud.hosts)
                != hosts
            ):
                raise SystemExit('The snapshot lacks some of the hosts.')
            if not outcome.assessment:
                raise SystemExit(outcome.result.reason)
            with timing.record_duration(seconds['  commit']):
                _commit_plan(root_stack_id, capacity, outcome)
    for part, durations in seconds.items():
        timing.print_timing(part, durations)
    print(f'  The last snapshot took {len(urls)} requests.')


@contextlib.contextmanager
def _record_requests() -> Iterator[list[str]]:
    urls: list[str] = []
    hooks = sessions.get_session().session.hooks['response']
    hooks.append(lambda response, **_: urls.append(response.url))
    yield urls
    hooks.pop()


def _commit_plan(
    root_stack_id: str, capacity: AvailableCapacity, outcome: Outcome
) -> None:
    """Do the writes of ``conductor.manager``, without a stack in Heat."""
    request, cloud = outcome.problem.request, outcome.problem.cloud
    assignments = [
        Assignment(
            root_stack_id=root_stack_id,
            project_id='project',
            path=path,
            kind=request.members[path].kind,
            state=AssignmentState.PLANNED,
            host=host,
            domains=plan_records.get_host_domains(cloud, host),
            member=serialization.dump_member(request.members[path]),
            demand=get_demand(request.members[path]),
            placeholder_consumer_uuid=str(uuid.uuid4()),
        )
        for path, host in outcome.result.placements.items()
    ]
    written = serialization.PlanDocument(
        request.groups, request.policies
    ).to_dict()
    plan = Plan(
        root_stack_id=root_stack_id, project_id='project', document=written
    )
    with locks.request_lock('commit') as lock:
        lock.acquire()
        if capacity.is_stale(set(outcome.result.placements.values())):
            raise SystemExit('Another plan has been committed.')
        commits.stage_plan(
            [lock], plan, baseline=[], existing=[], new=assignments
        )
        placeholders.create_placeholders(assignments, cloud)
        commits.publish_plan(lock, plan, assignments)
