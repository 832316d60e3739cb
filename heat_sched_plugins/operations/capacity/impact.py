"""Assess the loss of some hosts."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from heat_sched_plugins import checker
from heat_sched_plugins.model.cloud import HOST, Cloud, Kind
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.policies.violations import format_violations
from heat_sched_plugins.operations.migration import planner, targets
from heat_sched_plugins.operations.migration.problem import (
    Method,
    MigrationProblem,
)
from heat_sched_plugins.operations.migration.stack_selection import (
    select_stacks,
)
from heat_sched_plugins.planning import matching


class ImpactRow(NamedTuple):
    """An affected server, volume or policy. The field names are columns."""

    type: str
    name: str
    id: str
    host: str
    #: For a server ``recoverable`` or ``unrecoverable``, for a volume
    #: ``unavailable``, and for a policy ``violated`` or ``satisfied``.
    outcome: str
    #: The host to which a recoverable server can be evacuated.
    destination: str = ''
    detail: str = ''


class Impact(NamedTuple):
    """The result of ``assess_impact``."""

    rows: list[ImpactRow]
    #: One sentence with the totals, then why servers are unrecoverable.
    messages: list[str]
    #: Whether the other hosts can take all servers, under their policies.
    is_recoverable: bool


def select_lost_hosts(cloud: Cloud, target_list: Sequence[str]) -> set[str]:
    """Return the targets' compute nodes, and the volume backends in them."""
    nodes = targets.select_hosts(cloud, target_list)
    locations = [{HOST: cloud.by_name[n].get_domain(HOST)} for n in nodes] + [
        {level: name for level, _, name in (t.partition('=') for t in terms)}
        for terms in (t.split(',') for t in target_list if '=' in t)
    ]
    return {*nodes} | {
        host.name
        for host in cloud.hosts
        if host.kind is Kind.VOLUME
        and any(loc.items() <= host.location.items() for loc in locations)
    }


def assess_impact(
    problem: MigrationProblem, hosts: Collection[str], time_limit: float
) -> Impact:
    """Return what the loss of ``hosts`` affects, and plan the evacuations.

    :param time_limit: seconds for each run of the solver.
    """
    problem = select_stacks(problem, hosts)
    members = problem.request.members
    lost = {path: m for path, m in members.items() if m.host in hosts}
    servers = [path for path in lost if lost[path].kind is Kind.SERVER]
    # What prevents a migration now does not outlast the server's host.
    failed = dataclasses.replace(
        problem,
        movable={path: path for path in servers} | dict(problem.movable),
        methods={**problem.methods, **dict.fromkeys(servers, Method.EVACUATE)},
        blockers={},
    )
    plan = planner.plan_drain(failed, hosts, time_limit)
    destinations = plan.destinations
    rows = []
    for path, member in lost.items():
        outcome = 'unavailable'
        if member.kind is Kind.SERVER:
            outcome = (
                'recoverable' if path in destinations else 'unrecoverable'
            )
        rows.append(
            ImpactRow(
                member.kind.value,
                path,
                problem.server_ids.get(path, ''),
                str(member.host),
                outcome,
                destinations.get(path, ''),
                'It loses a local disk.' * failed.loses_local_disk(path),
            )
        )
    rows += _iter_policy_rows(problem, lost.keys())
    recovered_count = len(destinations.keys() & servers)
    violated_count = sum(row.outcome == 'violated' for row in rows)
    summary = (
        f'The loss takes down {format_count(len(servers), "server")} and '
        f'{format_count(len(lost) - len(servers), "planned volume")}. '
        f'Violated policies: {violated_count}. The other hosts can take '
        f'{recovered_count} of the servers'
    )
    if other_count := len(destinations) - recovered_count:
        summary += f', if {format_count(other_count, "other server")} move'
    return Impact(
        rows, [f'{summary}.', *plan.blockers], recovered_count == len(servers)
    )


def _iter_policy_rows(
    migration_problem: MigrationProblem, lost_paths: Collection[str]
) -> Iterator[ImpactRow]:
    """Assess the policies of the lost members on the surviving ones."""
    request, placements = (
        migration_problem.request,
        migration_problem.placements,
    )
    problem = matching.build_problem(request, migration_problem.cloud)
    builder = checker.ViewBuilder(problem, placements)
    survivors = {p: h for p, h in placements.items() if p not in lost_paths}
    survivor_builder = checker.ViewBuilder(problem, survivors)
    for policy in problem.request.policies:
        leaves = request.get_leaves(policy.group)
        if not (lost_count := sum(leaf in lost_paths for leaf in leaves)):
            continue
        initial_view = builder.build_view(policy)
        # A spread keeps its domains, and lost servers share no domain.
        view = dataclasses.replace(
            survivor_builder.build_view(policy),
            spread_domains=initial_view.spread_domains,
            shared_domains=initial_view.shared_domains,
        )
        detail = (
            f'{"Soft" if policy.soft else "Hard"} {policy.type}: it loses '
            f'{lost_count} of {format_count(len(leaves), "member")}.'
        )
        if is_violated := policy.compute_shortfall(view) > 0:
            violations = list(policy.iter_violations(view))
            detail += f' {format_violations(policy, violations)}'
            if policy.compute_shortfall(initial_view):
                detail += ' It is violated already.'
        outcome = 'violated' if is_violated else 'satisfied'
        yield ImpactRow('policy', policy.path, '', '', outcome, detail=detail)
