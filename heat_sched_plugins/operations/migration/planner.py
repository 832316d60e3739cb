"""Plan the fewest moves that restore policies or empty hosts."""

import collections
import contextlib
import time
from collections.abc import Collection

from heat_sched_plugins import exception
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.operations.migration import (
    minimum_moves,
    stack_selection,
)
from heat_sched_plugins.operations.migration.destination_search import Goal
from heat_sched_plugins.operations.migration.greedy import GreedyMover
from heat_sched_plugins.operations.migration.move_search import MoveSearch
from heat_sched_plugins.operations.migration.problem import (
    MigrationPlan,
    MigrationProblem,
    Move,
)
from heat_sched_plugins.planning.solver.components import (
    find_connected_components,
)

#: Up to this many drained servers, the solver also runs if the greedy plan
#: raises a soft or traffic cost, or changes a zone.
_MAX_OPTIMIZED_SERVERS = 64


def plan_repair(
    problem: MigrationProblem, time_limit: float, include_soft: bool = False
) -> MigrationPlan:
    """Plan the migrations that satisfy all hard policies, or none.

    :param time_limit: seconds for each run of the solver.
    :param include_soft: also minimize the shortfall of the soft policies.
    """
    search = MoveSearch(problem.restrict_to_cells(), time_limit)
    simulator = search.simulator
    shortfalls = simulator.assessment.shortfalls
    policies = simulator.problem.request.policies
    native_policies = [
        policy.path
        for policy in policies
        if policy.origin.is_enforced_natively and shortfalls[policy.path]
    ]
    violated_policies = [
        path
        for path in simulator.violated_policies
        if path not in native_policies
    ]
    goal = Goal((), problem.movable, native_policies)
    try:
        moves = _repair_policies(search, violated_policies, goal)
    except exception.SchedulingFailed as error:
        names = format_names(violated_policies)
        return MigrationPlan((), [f'{names} cannot be repaired. {error}'])
    if not include_soft:
        return MigrationPlan(moves)
    soft_policies = [policy.path for policy in policies if policy.soft]
    if soft_cost := search.assess_moves(moves).soft_cost:
        with contextlib.suppress(exception.SchedulingFailed):
            soft_moves = search.find_moves(
                goal._replace(minimized_policies=soft_policies)
            )
            if search.assess_moves(soft_moves).soft_cost < soft_cost:
                moves = soft_moves
    details = search.assess_moves(moves).details
    warnings = [
        f'A shortfall remains. {details[path]}'
        for path in soft_policies
        if path in details
    ]
    return MigrationPlan(moves, warnings=warnings)


def _repair_policies(
    search: MoveSearch, violated_policies: Collection[str], goal: Goal
) -> list[Move]:
    if not violated_policies:
        return []
    simulator = search.simulator
    levels = minimum_moves.select_minimum_moves(
        simulator.problem, simulator.placements, violated_policies
    )
    if moves := search.find_costless_moves(levels):
        return moves
    involved_paths = {
        path
        for policy_path in violated_policies
        for path in simulator.assessment.involved[policy_path]
    }
    return search.find_fewest_moves(
        goal,
        [path for path in goal.optional_paths if path in involved_paths],
        min_count=max(len(levels), 1),
    )


def plan_drain(
    problem: MigrationProblem,
    hosts: Collection[str],
    time_limit: float,
    allow_violation: bool = False,
) -> MigrationPlan:
    """Plan the moves that take the movable servers off the hosts.

    The servers that hard policies connect are drained together or not at
    all, and do not block others.
    Hard policies that are already violated may remain so.

    :param time_limit: seconds for each run of the solver.
    :param allow_violation: if servers cannot leave otherwise, minimize the
        shortfall of their hard policies instead.
    """
    problem = stack_selection.select_stacks(problem, hosts)
    problem = problem.disable_hosts(hosts).restrict_to_cells()
    planner = _DrainPlanner(problem, hosts, time_limit, allow_violation)
    moves = planner.find_moves()
    warnings = [
        f'The evacuation of {move.path} discards its local disk, unless that '
        f'is on shared storage. With --apply, it needs --yes.'
        for move in moves
        if problem.loses_local_disk(move.path)
    ]
    blockers = [*planner.blockers, *problem.describe_blockers(hosts)]
    return MigrationPlan(moves, blockers, warnings)


def _is_waivable(policy: Policy) -> bool:
    """An exclusive domain also binds other projects, so it is never waived."""
    return not (policy.reserves_domains or policy.origin.is_enforced_natively)


class _DrainPlanner:
    """Tries a greedy plan first, which has the fewest moves if it succeeds.

    A label identifies the servers that hard policies connect.
    """

    def __init__(
        self,
        problem: MigrationProblem,
        hosts: Collection[str],
        time_limit: float,
        allow_violation: bool,
    ) -> None:
        self._problem = problem
        self._time_limit = time_limit
        self._allow_violation = allow_violation
        self._search = MoveSearch(problem, time_limit)
        self._simulator = self._search.simulator
        self._labels = {
            path: paths[0]
            for paths in find_connected_components(
                list(problem.movable),
                lambda path: self._get_hard_policies([path]),
            )
            for path in paths
        }
        self._drained_paths: dict[str, list[str]] = {}
        #: By stack, its movable servers on the other hosts.
        self._peer_paths: dict[str, list[str]] = collections.defaultdict(list)
        for path, stack in problem.movable.items():
            if self._simulator.placements[path] in hosts:
                label = self._labels[path]
                self._drained_paths.setdefault(label, []).append(path)
            else:
                self._peer_paths[stack].append(path)
        self._waived_labels: set[str] = set()
        self.blockers: list[str] = []

    def find_moves(self) -> list[Move]:
        moves = self._append_greedy_moves([], self._drained_paths)
        accepted = {self._labels[move.path] for move in moves}
        failed = [
            label for label in self._drained_paths if label not in accepted
        ]
        server_count = sum(map(len, self._drained_paths.values()))
        if server_count <= _MAX_OPTIMIZED_SERVERS and (
            failed or self._search.has_cost(moves)
        ):
            with contextlib.suppress(exception.SchedulingFailed):
                solved_moves = self._solve_labels(self._drained_paths)
                if failed or len(solved_moves) == len(moves):
                    return solved_moves
        # The servers that cannot leave even alone are omitted first.
        feasible = [
            label for label in failed if self._solve_with_label(set(), label)
        ]
        if feasible:
            with contextlib.suppress(exception.SchedulingFailed):
                first_moves = self._solve_labels(feasible)
                all_moves = self._append_greedy_moves(first_moves, accepted)
                if len(all_moves) == len(first_moves) + len(moves):
                    return all_moves
            with contextlib.suppress(exception.SchedulingFailed):
                return self._solve_labels({*accepted, *feasible})
        deadline = time.monotonic() + self._time_limit
        for label in feasible:
            if time.monotonic() > deadline:
                self._add_blocker(
                    label,
                    f'Beside the other servers of the drained hosts, no '
                    f'capacity was found within {self._time_limit:g} s.',
                )
            elif solved_moves := self._solve_with_label(accepted, label):
                moves = solved_moves
                accepted.add(label)
        return moves

    def _append_greedy_moves(
        self, first_moves: list[Move], labels: Collection[str]
    ) -> list[Move]:
        """Add the moves of those labels that a greedy search can drain."""
        shapes = self._simulator.problem.shapes

        def get_size(path: str) -> int:
            return sum(shapes[path].demand.values())

        path_lists = [
            sorted(paths, key=get_size, reverse=True)
            for label, paths in self._drained_paths.items()
            if label in labels
        ]
        path_lists.sort(key=lambda paths: -get_size(paths[0]))
        mover = GreedyMover(self._simulator)
        waived = {
            path for move in first_moves for path in move.waived_policies
        }
        while True:
            mover.apply_moves(first_moves)
            moves = first_moves + [
                move
                for paths in path_lists
                for move in mover.move_servers(paths) or ()
            ]
            mover.undo_moves(moves)
            # The filter lets a group worsen temporarily while it is drained.
            worsened = self._search.find_worsened_policies(moves) - waived
            if not worsened:
                return moves
            valid_lists = [
                paths
                for paths in path_lists
                if worsened.isdisjoint(self._get_hard_policies(paths))
            ]
            if len(valid_lists) == len(path_lists):
                return first_moves
            path_lists = valid_lists

    def _get_hard_policies(self, paths: Collection[str]) -> dict[str, Policy]:
        return {
            policy.path: policy
            for path in paths
            for policy in self._simulator.policies.get(path, ())
            if not policy.soft
        }

    def _solve_with_label(self, accepted: set[str], label: str) -> list[Move]:
        """Drain one more label, or add its blocker and return no moves."""
        try:
            return self._solve_labels({*accepted, label})
        except exception.SchedulingFailed as error:
            if self._allow_violation and label not in self._waived_labels:
                self._waived_labels.add(label)
                return self._solve_with_label(accepted, label)
            self._add_blocker(label, str(error))
            return []

    def _add_blocker(self, label: str, reason: str) -> None:
        names = format_names(self._drained_paths[label])
        self.blockers.append(f'{names} cannot be migrated. {reason}')

    def _solve_labels(self, labels: Collection[str]) -> list[Move]:
        labels = [label for label in self._drained_paths if label in labels]
        policies = self._get_hard_policies(
            [
                path
                for label in self._waived_labels.intersection(labels)
                for path in self._drained_paths[label]
            ]
        )
        paths = [p for label in labels for p in self._drained_paths[label]]
        stacks = dict.fromkeys(self._problem.movable[path] for path in paths)
        goal = Goal(
            paths,
            [path for stack in stacks for path in self._peer_paths[stack]],
            self._simulator.violated_policies,
            [path for path in policies if _is_waivable(policies[path])],
        )
        return self._search.find_fewest_moves(
            goal, [], min_count=len(goal.required_paths)
        )
