"""Plan the drain of one host in fifty, each with 20 servers, in memory."""

import argparse
import collections
import dataclasses
import itertools
import random
from pathlib import Path

from benchmarks.cloud import inputs, timing
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.problem import DEFAULT_TIME_LIMIT
from heat_sched_plugins.model.request import Group, Member, Policy, Request
from heat_sched_plugins.operations.migration import planner
from heat_sched_plugins.operations.migration.problem import MigrationProblem

_SERVERS_PER_HOST = 20
_VCPUS = 128
_FLAVORS = [Flavor(f'c{n}', n, 2048 * n) for n in (1, 2, 4, 8)]
#: Each stack's policy, its number of drained servers, and of other servers.
#: A server that has no policy is in no stack.
_STACK_TYPES = (
    ({'type': 'anti-affinity'}, 2, 4),
    ({'type': 'anti-affinity', 'level': 'rack'}, 1, 4),
    ({'type': 'anti-affinity', 'soft': True}, 2, 4),
    ({'type': 'spread', 'level': 'zone', 'max_skew': 6}, 1, 5),
    ({'type': 'survive', 'level': 'rack', 'keep': 3}, 1, 4),
    ({'type': 'affinity', 'level': 'rack'}, 3, 0),
    *[(None, 1, 0)] * 3,
)


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    problem, hosts = _build_problem(options.hosts)
    # This anti-affine stack may use only the hosts that it is on.
    members = dict(problem.request.members)
    paths = problem.request.groups['stack0'].members
    own_hosts = frozenset(str(members[path].host) for path in paths)
    for path in paths:
        members[path] = dataclasses.replace(
            members[path], only_hosts=own_hosts
        )
    blocked = dataclasses.replace(
        problem, request=dataclasses.replace(problem.request, members=members)
    )
    for name, case, allow_violation in (
        (f'drain {len(hosts)} of {options.hosts} hosts', problem, False),
        ('with one stack that cannot leave', blocked, False),
        ('with that stack, and --allow-violation', blocked, True),
    ):
        seconds: list[float] = []
        for _ in range(options.runs):
            with timing.record_duration(seconds):
                plan = planner.plan_drain(
                    case, hosts, DEFAULT_TIME_LIMIT, allow_violation
                )
        if len(plan.blockers) != (case is blocked and not allow_violation):
            raise SystemExit(f'{name} has the blockers {plan.blockers}.')
        timing.print_timing(f'{name}, {len(plan.moves)} moves', seconds)


def _build_problem(host_count: int) -> tuple[MigrationProblem, set[str]]:
    rng = random.Random(host_count)
    names = [f'host-{index}' for index in range(host_count)]
    drained_hosts = names[: host_count // 50]
    racks = [
        names[start : start + inputs.HOSTS_PER_RACK]
        for start in range(0, host_count, inputs.HOSTS_PER_RACK)
    ]
    other_racks = [rack for rack in racks if rack[0] not in drained_hosts]
    sources = collections.deque(drained_hosts * _SERVERS_PER_HOST)
    members: dict[str, Member] = {}
    groups, labels = {}, {}
    stack_policies: list[Policy] = []
    for index, (definition, drained_count, other_count) in enumerate(
        itertools.cycle(_STACK_TYPES)
    ):
        if not sources:
            break
        label = f'stack{index}'
        hosts = [
            sources.popleft() for _ in range(min(drained_count, len(sources)))
        ]
        hosts += map(rng.choice, rng.sample(other_racks, other_count))
        flavor = rng.choice(_FLAVORS)
        paths = tuple(f'{label}/{number}' for number in range(len(hosts)))
        for path, host in zip(paths, hosts, strict=True):
            members[path] = Member(path, flavor=flavor, host=host)
            labels[path] = label
        if definition:
            groups[label] = Group(label, paths)
            stack_policies.append(
                policies.parse_policy(f'{label}/policy', label, definition)
            )
    cloud = _build_cloud(rng, names, drained_hosts, members)
    zones = frozenset(host.domains['zone'] for host in cloud.hosts)
    return MigrationProblem(
        Request(members, groups, tuple(stack_policies)),
        cloud,
        labels,
        {p.path: zones for p in stack_policies if p.balances_domains},
    ), set(drained_hosts)


def _build_cloud(
    rng: random.Random,
    names: list[str],
    drained_hosts: list[str],
    members: dict[str, Member],
) -> Cloud:
    """Return hosts whose other servers fill 50% to 95% of their vCPUs."""
    member_vcpus = collections.defaultdict(list)
    for member in members.values():
        assert member.flavor
        member_vcpus[member.host].append(member.flavor.vcpus)
    hosts = []
    for index, name in enumerate(names):
        used = sum(member_vcpus[name])
        if index >= len(drained_hosts):
            used = max(used, round(_VCPUS * rng.uniform(0.5, 0.95)))
        rack = index // inputs.HOSTS_PER_RACK
        hosts.append(
            Host(
                name,
                {
                    'VCPU': Inventory(_VCPUS, used),
                    'MEMORY_MB': Inventory(4096 * _VCPUS, 2048 * used),
                },
                {'zone': f'az{rack % inputs.ZONES + 1}', 'rack': f'r{rack}'},
                server_count=_SERVERS_PER_HOST,
            )
        )
    return Cloud(tuple(hosts), ('zone', 'rack'))
