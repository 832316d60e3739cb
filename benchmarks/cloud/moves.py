"""Select and order the moves of repair and drain, on a cloud in memory."""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.cloud import inputs, timing
from heat_sched_plugins import cloudfile
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import ZONE, Cloud, Flavor
from heat_sched_plugins.model.problem import DEFAULT_TIME_LIMIT
from heat_sched_plugins.model.request import Group, Member, Request
from heat_sched_plugins.operations.migration import planner
from heat_sched_plugins.operations.migration.problem import MigrationProblem

_FLAVOR = Flavor('tiny', 1, 1)


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    path = inputs.write_yaml(
        output_directory / 'cloud.yaml', inputs.build_cloud(options.hosts)
    )
    cloud, _catalog = cloudfile.load(path)
    busy = [host for host in cloud.hosts if host.server_count > 1]
    names = [host.name for host in busy[: options.hosts // 2]]
    violated = _build_problem(cloud, [names[:-20] + names[:20]])
    _time_planning(
        f'repair {len(names)} anti-affine servers',
        functools.partial(planner.plan_repair, violated, DEFAULT_TIME_LIMIT),
        options.runs,
    )

    zone = cloud.by_name[names[0]].get_domain(ZONE)
    zone_names = [host.name for host in busy if host.get_domain(ZONE) == zone]
    skewed = _build_problem(
        cloud, [names[:-20] + zone_names[-20:]], inputs.ZONE_SPREAD
    )
    _time_planning(
        f'repair a zone spread of {len(names)} servers',
        functools.partial(planner.plan_repair, skewed, DEFAULT_TIME_LIMIT),
        options.runs,
    )

    full = max(cloud.hosts, key=lambda host: host.server_count)
    hosts = tuple(
        dataclasses.replace(host, unavailable_reason='disabled')
        if host is full
        else host
        for host in cloud.hosts
    )
    others = [name for name in names if name != full.name]
    stacks = [
        [full.name, *others[index::20][:9]]
        for index in range(full.server_count)
    ]
    shared = _build_problem(dataclasses.replace(cloud, hosts=hosts), stacks)
    _time_planning(
        f'drain a host that {len(stacks)} stacks share',
        lambda: planner.plan_drain(shared, [full.name], DEFAULT_TIME_LIMIT),
        options.runs,
    )


def _build_problem(
    cloud: Cloud,
    stacks: list[list[str]],
    definition: dict[str, Any] = inputs.ANTI_AFFINITY,
) -> MigrationProblem:
    """:param stacks: for each stack, the hosts of its servers."""
    members, groups, labels = {}, {}, {}
    for index, hosts in enumerate(stacks):
        label = f'stack{index}'
        own = {f'{label}/{index}': host for index, host in enumerate(hosts)}
        members |= {p: Member(p, flavor=_FLAVOR, host=own[p]) for p in own}
        groups[label] = Group(label, tuple(own))
        labels |= dict.fromkeys(own, label)
    parsed = tuple(
        policies.parse_policy(f'{group}/policy', group, definition)
        for group in groups
    )
    spread_domains = {
        policy.path: frozenset(
            str(host.get_domain(policy.level)) for host in cloud.hosts
        )
        for policy in parsed
        if policy.balances_domains
    }
    return MigrationProblem(
        Request(members, groups, parsed), cloud, labels, spread_domains
    )


def _time_planning(
    name: str, plan: Callable[[], planner.MigrationPlan], runs: int
) -> None:
    seconds: list[float] = []
    for _ in range(runs):
        with timing.record_duration(seconds):
            found = plan()
        if found.blockers:
            raise SystemExit(found.blockers[0])
    timing.print_timing(f'{name}, {len(found.destinations)} moves', seconds)
