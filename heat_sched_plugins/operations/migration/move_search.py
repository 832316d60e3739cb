"""Alternate between selecting destinations and ordering the moves."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence

from heat_sched_plugins import checker, exception
from heat_sched_plugins.model.cloud import ZONE, Cloud
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.operations.migration import destination_search
from heat_sched_plugins.operations.migration.destination_search import Goal
from heat_sched_plugins.operations.migration.ordering import (
    MigrationOrderer,
    NoSafeOrder,
)
from heat_sched_plugins.operations.migration.problem import (
    MigrationProblem,
    Move,
    collect_groups,
)

#: How many sets of destinations are tried to find one with a safe order.
_MAX_ATTEMPTS = 6


class MoveSearch:
    """Finds ordered moves for the goals of one problem.

    :param time_limit: seconds for each run of the solver.
    """

    def __init__(self, problem: MigrationProblem, time_limit: float) -> None:
        self._problem = problem
        self._time_limit = time_limit
        self._orderer = MigrationOrderer(problem)
        self.simulator = self._orderer.simulator

    def assess_moves(self, moves: Sequence[Move]) -> checker.Assessment:
        """Return the state of the policies after the moves."""
        return self._assess_destinations(
            {move.path: move.destination for move in moves}
        )

    def find_worsened_policies(self, moves: Sequence[Move]) -> set[str]:
        """Return the hard policies whose shortfall the moves increase."""
        return self._select_worsened_policies(self.assess_moves(moves))

    def has_cost(self, moves: Sequence[Move]) -> bool:
        """Return whether the moves change a zone or increase a cost."""
        before, after = self.simulator.assessment, self.assess_moves(moves)
        return (
            after.soft_cost > before.soft_cost
            or after.traffic_cost > before.traffic_cost
            or any(map(self._changes_zone, moves))
        )

    def find_costless_moves(
        self, levels: Mapping[str, str]
    ) -> list[Move] | None:
        """Return moves of the given servers that satisfy all policies.

        :param levels: by path, the level at which to leave the current domain.
        :returns: None if there are none, or if a cost remains that moving
            other servers might avoid: a soft or traffic cost, an intermediate
            host, or a change of zone.
        """
        problem = self._problem
        if not (levels and problem.movable.keys() >= levels.keys()):
            return None
        sources = problem.placements
        excluded_hosts = {
            path: _get_domain_hosts(problem.cloud, sources[path], level)
            for path, level in levels.items()
        }
        try:
            moves = self.find_moves(Goal(levels, ()), excluded_hosts)
        except exception.SchedulingFailed:
            return None
        assessment = self.assess_moves(moves)
        if (
            len(moves) > len(levels)
            or assessment.traffic_cost
            or any(assessment.shortfalls.values())
            or any(
                self._changes_zone(move) and levels[move.path] != ZONE
                for move in moves
            )
        ):
            return None
        return moves

    def find_fewest_moves(
        self, goal: Goal, likely_paths: Collection[str], min_count: int
    ) -> list[Move]:
        """Return the better result of two searches.

        The first may move only ``likely_paths`` of the optional servers, so
        within the time limit its result can be better. The second is skipped
        if the first is minimal.

        :param min_count: a lower bound on the number of moves.
        :raises SchedulingFailed: if both fail.
        """

        def get_rank(moves: list[Move]) -> tuple[int, int]:
            if not goal.minimized_policies:
                return 0, len(moves)
            shortfalls = self.assess_moves(moves).shortfalls
            return sum(
                map(shortfalls.__getitem__, goal.minimized_policies)
            ), len(moves)

        results = []
        if len(likely_paths) < len(goal.optional_paths):
            with contextlib.suppress(exception.SchedulingFailed):
                results.append(
                    self.find_moves(goal._replace(optional_paths=likely_paths))
                )
        if not (results and get_rank(results[0]) <= (0, min_count)):
            try:
                results.append(self.find_moves(goal))
            except exception.SchedulingFailed:
                if not results:
                    raise
        return min(results, key=get_rank)

    def find_moves(
        self, goal: Goal, excluded_hosts: Mapping[str, set[str]] | None = None
    ) -> list[Move]:
        """Return the shortest safe sequence that a few attempts find.

        :param excluded_hosts: by path, hosts that must not be its destination.
        :raises SchedulingFailed: if there is none.
        """
        problems = [
            _exclude_hosts(self._select_scope(goal), excluded_hosts or {})
        ]
        best_moves: list[Move] = []
        blocked_paths: list[str] = []
        for _ in range(_MAX_ATTEMPTS):
            if not problems:
                break
            problem = problems.pop()
            try:
                destinations = destination_search.select_destinations(
                    problem,
                    goal.required_paths,
                    goal.optional_paths,
                    goal.relaxed_policies,
                    self._time_limit,
                    goal.minimized_policies,
                )
            except exception.SchedulingFailed:
                if not blocked_paths:
                    raise
                continue
            if best_moves and len(destinations) >= len(best_moves):
                continue
            waivable_policies = self._select_worsened_policies(
                self._assess_destinations(destinations)
            ).intersection(goal.minimized_policies)
            try:
                moves = self._orderer.order_moves(
                    destinations, waivable_policies
                )
            except NoSafeOrder as error:
                blocked_paths = error.paths
            else:
                # Another attempt could trade shortfall for fewer moves.
                if len(moves) == len(destinations) or goal.minimized_policies:
                    return moves
                best_moves = min(best_moves or moves, moves, key=len)
                blocked_paths = [
                    move.path
                    for move in moves
                    if move.destination != destinations[move.path]
                ]
            problems += [
                _exclude_hosts(problem, {path: {destinations[path]}})
                for path in reversed(blocked_paths[:_MAX_ATTEMPTS])
            ]
        if best_moves:
            return best_moves
        raise exception.SchedulingFailed(
            f'No order was found in which {format_names(blocked_paths)} can '
            f'migrate with enough capacity at each step, and without '
            f'increasing the shortfall of a hard policy.'
        )

    def _select_scope(self, goal: Goal) -> MigrationProblem:
        """Return the problem without the stacks that cannot affect a goal."""
        problem, request = self._problem, self._problem.request
        paths = {*goal.required_paths, *goal.optional_paths}
        paths.update(request.members.keys() - self.simulator.placements.keys())
        policy_paths = {
            policy.path
            for path in paths
            for policy in problem.policies_by_member.get(path, ())
        } | set(self.simulator.violated_policies).difference(
            goal.relaxed_policies
        )
        policies = tuple(
            policy
            for policy in request.policies
            if policy.path in policy_paths
            or policy.excludes_other_servers
            or policy.limits_link_load
        )
        groups = collect_groups(request, policies)
        paths.update(*(group.members for group in groups.values()))
        members = {p: m for p, m in request.members.items() if p in paths}
        return dataclasses.replace(
            problem,
            request=dataclasses.replace(
                request, members=members, groups=groups, policies=policies
            ),
        )

    def _assess_destinations(
        self, destinations: Mapping[str, str]
    ) -> checker.Assessment:
        placements = {**self.simulator.placements, **destinations}
        return checker.assess(self.simulator.problem, placements)

    def _select_worsened_policies(
        self, assessment: checker.Assessment
    ) -> set[str]:
        before = self.simulator.assessment.shortfalls
        return {
            policy.path
            for policy in self._problem.request.policies
            if not policy.soft
            and assessment.shortfalls[policy.path] > before[policy.path]
        }

    def _changes_zone(self, move: Move) -> bool:
        source, destination = (
            self._problem.cloud.get_host(name).get_domain(ZONE)
            for name in (move.source, move.destination)
        )
        return source != destination


def _get_domain_hosts(cloud: Cloud, host_name: str, level: str) -> set[str]:
    """Return the names of the hosts in one host's domain at ``level``."""
    domain = cloud.get_host(host_name).get_domain(level)
    return {
        host.name for host in cloud.hosts if host.get_domain(level) == domain
    }


def _exclude_hosts(
    problem: MigrationProblem, hosts_by_path: Mapping[str, set[str]]
) -> MigrationProblem:
    """Return the problem in which each server avoids its listed hosts."""
    members = dict(problem.request.members)
    for path, hosts in hosts_by_path.items():
        members[path] = dataclasses.replace(
            members[path], avoid_hosts=members[path].avoid_hosts | hosts
        )
    request = dataclasses.replace(problem.request, members=members)
    return dataclasses.replace(problem, request=request)
