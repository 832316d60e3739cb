"""Select the moves of an ordered plan that may run at the same time."""

from collections.abc import Iterator, Sequence

from heat_sched_plugins.operations.migration.problem import (
    MigrationProblem,
    Move,
)


def iter_independent_moves(
    problem: MigrationProblem, moves: Sequence[Move]
) -> Iterator[int]:
    """Yield the index of each move that depends on no earlier one.

    A move depends on another that has the same server or a common policy, or
    that enters or leaves its destination. A server whose policy affects other
    groups, through an exclusive domain or a link, moves alone.

    :param moves: the running and the pending moves, in the plan's order.
    """
    busy_paths: set[str] = set()
    busy_policies: set[str] = set()
    busy_hosts: set[str] = set()
    for index, move in enumerate(moves):
        policies = problem.policies_by_member.get(move.path, ())
        if any(p.reserves_domains or p.limits_link_load for p in policies):
            if not index:
                yield index
            return
        policy_paths = [policy.path for policy in policies]
        if (
            move.path not in busy_paths
            and move.destination not in busy_hosts
            and busy_policies.isdisjoint(policy_paths)
        ):
            yield index
        busy_paths.add(move.path)
        busy_policies.update(policy_paths)
        busy_hosts.update((move.source, move.destination))
