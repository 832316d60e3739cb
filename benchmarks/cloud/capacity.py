"""Time ``impact``, ``capacity`` and ``defragment`` after the snapshot."""

import argparse
import collections
import random
from collections.abc import Callable
from pathlib import Path

from benchmarks.cloud import inputs, timing
from heat_sched_plugins.cloudfile.workload import ServerState, Workload
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.request import Group, Member, Request
from heat_sched_plugins.operations.capacity import (
    cloud_state,
    defragment,
    impact,
)
from heat_sched_plugins.planning.copies import search

_HOST_VCPUS = 64
_FLAVORS = {n: Flavor(f'c{n}', n, 2048 * n) for n in (1, 2, 3, 4, 5, 7, 8, 16)}
_RACK_ANTI_AFFINITY = {'type': 'anti-affinity', 'level': 'rack'}
#: The policy of each existing stack is one of these.
_POLICIES = (inputs.ANTI_AFFINITY, _RACK_ANTI_AFFINITY, inputs.ZONE_SPREAD)


def run_benchmark(
    _output_directory: Path, options: argparse.Namespace
) -> None:
    """Scale the lost hosts, the copies and the time limit with the cloud."""
    host_count = options.hosts
    time_limit = max(10, host_count / 100)
    state = _build_state(host_count)

    def time_answer(name: str, answer: Callable[[], str]) -> None:
        seconds: list[float] = []
        for _ in range(options.runs):
            with timing.record_duration(seconds):
                summary = answer()
        timing.print_timing(name, seconds)
        print(f'    {summary}', flush=True)

    lost_hosts = {host.name for host in state.cloud.hosts[: host_count // 50]}
    time_answer(
        f'impact, {len(lost_hosts)} of {host_count} hosts',
        lambda: impact.assess_impact(
            state.problem, lost_hosts, time_limit
        ).messages[0],
    )
    for name, request in {
        '3 tiers, 18 servers': _build_request(
            ([2] * 9, inputs.ZONE_SPREAD),
            ([4] * 6, inputs.ANTI_AFFINITY),
            ([8] * 3, _RACK_ANTI_AFFINITY),
        ),
        '12 servers in one rack': _build_request(
            ([8] * 3 + [4] * 9, {'type': 'affinity', 'level': 'rack'})
        ),
        '15 servers of odd sizes': _build_request(
            ([7, 5, 5, 3, 3] * 3, inputs.ANTI_AFFINITY)
        ),
    }.items():
        time_answer(
            f'capacity, {name}',
            lambda request=request: '{} copies; proved: {}; at most {}'.format(
                *search.count_copies(request, state.cloud, time_limit)
            ),
        )

    def describe_moves(request: Request) -> str:
        plan, _ = defragment.plan_defragmentation(state, request, time_limit)
        return ' '.join([*plan.warnings, *plan.blockers])

    for count in (4, max(host_count // 250, 12)):
        request = _build_request(([16] * count, _RACK_ANTI_AFFINITY))
        time_answer(
            f'defragment, {count} servers of 16 vCPUs',
            lambda request=request: describe_moves(request),
        )


def _build_request(*tiers: tuple[list[int], inputs.Document]) -> Request:
    """Return a group with one policy for each list of vCPU counts."""
    members, groups, policy_list = {}, {}, []
    for number, (sizes, properties) in enumerate(tiers):
        group = f'tier{number}'
        paths = [f'{group}/{index}' for index in range(len(sizes))]
        for path, size in zip(paths, sizes, strict=True):
            members[path] = Member(path, flavor=_FLAVORS[size])
        groups[group] = Group(group, tuple(paths))
        policy_list.append(
            policies.parse_policy(f'{group} policy', group, properties)
        )
    return Request(members, groups, tuple(policy_list))


def _build_state(host_count: int) -> cloud_state.CloudState:
    """Return hosts with about 20 servers each, and 1 to 14 free vCPUs.

    About half of the servers are in stacks of three, one in each zone.
    """
    rng = random.Random(host_count)
    hosts, members = [], {}
    paths_by_zone = collections.defaultdict(list)
    for index in range(host_count):
        rack = index // inputs.HOSTS_PER_RACK
        zone = f'az{rack % inputs.ZONES + 1}'
        name, sizes = f'host-{index}', []
        max_used = _HOST_VCPUS - rng.randint(1, 14)
        while sum(sizes) < max_used:
            size = rng.choice([1, 1, 2, 2, 2, 4, 4, 8])
            sizes.append(size if sum(sizes) + size <= max_used else 1)
            path = f'server-{len(members)}'
            members[path] = Member(path, flavor=_FLAVORS[sizes[-1]], host=name)
            paths_by_zone[zone].append(path)
        inventory = {
            'VCPU': Inventory(_HOST_VCPUS, max_used),
            'MEMORY_MB': Inventory(4096 * _HOST_VCPUS, 2048 * max_used),
        }
        domains = {'zone': zone, 'rack': f'rack-{rack}'}
        hosts.append(Host(name, inventory, domains, server_count=len(sizes)))
    servers = {path: ServerState(path) for path in members}
    groups, policy_list, spread_domains = {}, [], {}
    samples = [rng.sample(p, len(p) // 2) for p in paths_by_zone.values()]
    for number, paths in enumerate(zip(*samples, strict=False)):
        stack = f'stack-{number}'
        servers |= dict.fromkeys(paths, ServerState(stack))
        groups[stack] = Group(stack, paths)
        policy = policies.parse_policy(
            f'{stack} policy', stack, rng.choice(_POLICIES)
        )
        policy_list.append(policy)
        if policy.balances_domains:
            spread_domains[policy.path] = frozenset(paths_by_zone)
    request = Request(members, groups, tuple(policy_list))
    return cloud_state.build_state(
        Cloud(tuple(hosts), ('zone', 'rack')),
        Workload(request, servers, spread_domains),
    )
