"""Replay Huawei Cloud's request sequences, a stack at a time.

Each host has its two NUMA nodes, and each VM its one or two. Nova's own fit
judges every create, and keeps the state of the hosts.

The data leaves these open, so they are assumed: the hosts are the first of
the rack table; CPUs are pinned, without SMT; affinity means one rack,
anti-affinity different hosts, and fault domains different racks.
"""

import csv
import dataclasses
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.planner import trial
from benchmarks.planner.baselines import filter_loop
from benchmarks.planner.nova_claims import (
    HostState,
    NodeState,
    NovaClaims,
    build_hardware,
)
from benchmarks.planner.stack import Case, StackBuilder
from benchmarks.planner.topology import RACK
from heat_sched_plugins import checker, planning
from heat_sched_plugins.model.cloud import ZONE, Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.problem import (
    Preference,
    Problem,
    Result,
    Status,
)

SEQUENCES = ('c1', 'c2', 'c3')
#: This many consecutive requests form a stack, which is all or nothing.
BATCH = 50

Row = dict[str, str]


class Replay(NamedTuple):
    requested: int
    admitted: int
    proved_infeasible: int
    unanswered: int
    violating_count: int
    #: The planned VMs that Nova's fit rejected, in the plan's order.
    rejected_by_nova: int
    cpu_seconds: float


def replay_sequence(
    solver_name: str, data_directory: Path, sequence: str, prefer: Preference
) -> Replay:
    """Replay with ``trial.PLANNER``, or else with the filter loop."""
    rows = _read_csv(data_directory / f'vms_{sequence}.csv')
    states, racks = _read_hosts(data_directory)
    hosts = {name: _build_host(name, states[name], racks) for name in states}
    admitted: list[tuple[Row, str]] = []
    statuses, violating_count, rejected_count, seconds = [], 0, 0, 0.0
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        request = _build_stack(batch, admitted).build_request()
        cloud = Cloud(tuple(hosts.values()), (ZONE, RACK))
        start_time = time.process_time()
        result, order = _solve_case(
            solver_name, Case(request, cloud, prefer), states
        )
        seconds += time.process_time() - start_time
        statuses.append(result.status)
        if result.status is not Status.PLACED:
            continue
        placements = result.placements
        assessment = checker.assess(Problem(cloud, request, {}), placements)
        violating_count += any(assessment.shortfalls.values())
        claims = NovaClaims(states)
        rejected_paths = [
            path
            for path in order
            if not claims.try_claim(
                placements[path], request.members[path].flavor
            )
        ]
        rejected_count += len(rejected_paths)
        if rejected_paths:
            continue
        assert len(order) == len(batch)
        states = claims.states
        for row, path in zip(batch, request.members, strict=False):
            name = placements[path]
            hosts[name] = _build_host(name, states[name], racks)
            admitted.append((row, name))
    return Replay(
        len(rows),
        len(admitted),
        statuses.count(Status.INFEASIBLE),
        statuses.count(Status.UNKNOWN),
        violating_count,
        rejected_count,
        seconds,
    )


def _solve_case(
    solver_name: str, case: Case, states: dict[str, HostState]
) -> tuple[Result, list[str]]:
    """Return the result, and the new members in the order of creates."""
    if solver_name != trial.PLANNER:
        result = filter_loop.solve_case(case, NovaClaims(states).try_claim)
        members = case.request.members
        return result, [path for path in members if not members[path].host]
    outcome = planning.plan(case.request, case.cloud, prefer=case.prefer)
    orders = outcome.assessment.create_order if outcome.assessment else {}
    return outcome.result, [path for host in orders for path in orders[host]]


def _read_csv(path: Path) -> list[Row]:
    with path.open() as file:
        return list(csv.DictReader(file))


def _read_hosts(
    data_directory: Path,
) -> tuple[dict[str, HostState], dict[str, str]]:
    """Return the state and the rack of each host."""
    racks = {
        row['host_id']: row['rack_id']
        for row in _read_csv(data_directory / 'racks.csv')
    }
    sizes = _read_csv(data_directory / 'hosts.csv')
    states = {
        name: tuple(
            NodeState(int(size[f'CPU{n}']), 1024 * int(size[f'RAM{n}']))
            for n in (1, 2)
        )
        for name, size in zip(racks, sizes, strict=False)
    }
    return states, racks


def _build_host(name: str, state: HostState, racks: dict[str, str]) -> Host:
    total = NodeState(*map(sum, zip(*state, strict=True)))
    return Host(
        name,
        {
            'PCPU': Inventory(total.cpus, total.used_cpus),
            'MEMORY_MB': Inventory(total.memory_mb, total.used_memory_mb),
        },
        {ZONE: 'az', RACK: racks[name]},
        hardware=build_hardware(state),
    )


def _build_flavor(row: Row) -> Flavor:
    vcpus, memory_gb = int(row['flavor_vcpus']), int(row['flavor_ram'])
    specs = {'hw:cpu_policy': 'dedicated', 'hw:numa_nodes': row['numa']}
    return Flavor(
        f'c{vcpus}m{memory_gb}', vcpus, 1024 * memory_gb, extra_specs=specs
    )


def _build_stack(
    batch: list[Row], admitted: list[tuple[Row, str]]
) -> StackBuilder:
    """Return the batch, followed by the earlier members of its groups."""

    def get_group_key(row: Row) -> tuple[str, str]:
        return row['strategy'], row['group']

    stack = StackBuilder()
    groups = {
        get_group_key(row): defaultdict(list)
        for row in batch
        if row['strategy']
    }
    earlier = [
        (row, location)
        for row, location in admitted
        if get_group_key(row) in groups
    ]
    for row, host in [*((row, None) for row in batch), *earlier]:
        path = stack.add_server(_build_flavor(row))
        stack.members[path] = dataclasses.replace(
            stack.members[path], host=host
        )
        if row['strategy']:
            groups[get_group_key(row)][row['domain']].append(path)
    for (strategy, _), domains in groups.items():
        if strategy == 'fault_domain':
            group = stack.add_group(
                [stack.add_group(d) for d in domains.values()]
            )
            stack.add_policy(group, 'anti-affinity', level=RACK)
        else:
            level = RACK if strategy == 'affinity' else 'host'
            stack.add_policy(
                stack.add_group(domains['']), strategy, level=level
            )
    return stack
