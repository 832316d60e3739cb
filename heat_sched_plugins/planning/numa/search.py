"""Run a backend until each host's guests have an order of creates.

The first solve has only the capacity limits of the nodes. If some host of its
plan has no order, two searches follow. The heuristic one moves the guests that
do not fit. The exhaustive one branches, and can prove that no plan exists.
"""

import contextlib
import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from heat_sched_plugins import checker
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.numa import Hardware
from heat_sched_plugins.model.numa_order import (
    GuestClass,
    find_create_order,
    get_size_key,
)
from heat_sched_plugins.model.problem import Problem, Result, Status
from heat_sched_plugins.planning.numa.cuts import CutBuilder
from heat_sched_plugins.planning.numa.limits import (
    Limit,
    apply_limits,
    get_new_guests,
)
from heat_sched_plugins.planning.numa.node_capacity import (
    build_capacity_limits,
)
from heat_sched_plugins.planning.numa.partial_plan import (
    fix_members,
    select_evicted,
)
from heat_sched_plugins.planning.solver.deadline import (
    Deadline,
    DeadlineExceeded,
)

#: The heuristic search's solves of the whole problem, and after each of them,
#: its solves for the evicted guests only.
_MAX_RESTARTS = 4
_MAX_REPAIRS = 8
#: The exhaustive search's solves.
_MAX_BRANCHES = 48
#: Multiples of the time limit: for each later solve, and for starting one.
_SOLVE_TIME_FACTOR = 0.25
_TOTAL_TIME_FACTOR = 2

Solve = Callable[[Problem], Result]
Placements = Mapping[str, str]


def solve_with_hardware(problem: Problem, solve: Solve) -> Result:
    """Return a result whose plan has an order of creates on each host.

    :param solve: a backend, which need not know of NUMA nodes or PCI devices.
    :raises BackendFailed: if one of its plans is invalid.
    """
    if not _depends_on_hardware(problem):
        return solve(problem)
    return _HardwareSearch(problem, solve).find_plan()


def add_capacity_limits(problem: Problem) -> Problem:
    """Return the problem with its nodes' capacity as resource classes."""
    if not _depends_on_hardware(problem):
        return problem
    return apply_limits(problem, build_capacity_limits(problem))


def _depends_on_hardware(problem: Problem) -> bool:
    return bool(get_new_guests(problem)) and any(
        host.hardware for host in problem.cloud.hosts
    )


class _HardwareSearch:
    def __init__(self, problem: Problem, solve: Solve) -> None:
        self._problem = problem
        self._run_backend = solve
        self._deadline = Deadline(problem.time_limit * _TOTAL_TIME_FACTOR)
        self._guests = get_new_guests(problem)
        self._capacity_limits = build_capacity_limits(problem)
        self._cuts = CutBuilder(problem)
        self._find_order = functools.cache(find_create_order)

    def find_plan(self) -> Result:
        first = self._solve(self._problem, self._capacity_limits)
        if first.status is Status.INFEASIBLE:
            return self._add_cause(first)
        if first.status is Status.UNKNOWN or not self._find_failed_hosts(
            first.placements
        ):
            return first
        if result := self._search_heuristically(first):
            return result
        with contextlib.suppress(DeadlineExceeded):
            if result := self._search_exhaustively(first):
                return result
        return Result(
            Status.UNKNOWN,
            reason=(
                f'No placement was found in which the {self._hardware_name} '
                f'fit {self._describe_guests()}, and the request was not '
                f'proved infeasible.'
            ),
        )

    def _solve(self, problem: Problem, limits: Sequence[Limit]) -> Result:
        problem = apply_limits(problem, limits)
        result = self._run_backend(problem)
        if result.status is Status.PLACED:
            checker.validate_plan(problem, result.placements)
        return result

    def _solve_again(
        self, problem: Problem, limits: Sequence[Limit]
    ) -> Result:
        self._deadline.raise_if_expired()
        time_limit = problem.time_limit * _SOLVE_TIME_FACTOR
        problem = dataclasses.replace(problem, time_limit=time_limit)
        return self._solve(problem, limits)

    def _find_failed_hosts(
        self, placements: Placements
    ) -> dict[str, tuple[Hardware, dict[str, GuestClass]]]:
        """Return the hardware and the guests of each host with no order."""
        guests_by_host = defaultdict[str, dict[str, GuestClass]](dict)
        for path, guest_class in self._guests.items():
            guests_by_host[placements[path]][path] = guest_class
        return {
            name: (hardware, guests)
            for name, guests in guests_by_host.items()
            if (hardware := self._problem.cloud.by_name[name].hardware)
            and not self._find_order(hardware, tuple(guests.values()))
        }

    def _search_heuristically(self, first: Result) -> Result | None:
        """Return the cheapest plan found; stop at the first's soft cost."""
        first_costs = self._compute_costs(first.placements)
        candidates = []
        with contextlib.suppress(DeadlineExceeded):
            for placements in self._iter_fitting_plans(first.placements):
                costs = self._compute_costs(placements)
                candidates.append((costs, placements))
                if costs[0] <= first_costs[0]:
                    break
        if not candidates:
            return None
        costs, placements = min(candidates, key=lambda pair: pair[0])
        is_optimal = first.optimal and costs == first_costs
        return Result(Status.PLACED, placements, optimal=is_optimal)

    def _iter_fitting_plans(
        self, placements: Placements
    ) -> Iterator[Placements]:
        """Repair the plan, then solve with fewer guests where it failed."""
        max_counts = defaultdict[GuestClass, dict[str, int]](dict)
        for _ in range(_MAX_RESTARTS):
            evicted = self._select_evicted(placements, ())
            if repaired := self._repair_plan(placements, evicted):
                yield repaired
            kept_counts = Counter(
                (guest_class, placements[path])
                for path, guest_class in self._guests.items()
                if path not in evicted
            )
            for path in evicted:
                guest_class, host = self._guests[path], placements[path]
                max_counts[guest_class][host] = kept_counts[guest_class, host]
            result = self._solve_again(
                self._problem,
                self._capacity_limits + self._build_count_limits(max_counts),
            )
            if result.status is not Status.PLACED:
                return
            placements = result.placements
            if not self._find_failed_hosts(placements):
                yield placements
                return

    def _repair_plan(
        self, placements: Placements, evicted: Collection[str]
    ) -> Placements | None:
        """Place the evicted guests elsewhere, and move no other member."""
        max_counts = defaultdict[GuestClass, dict[str, int]](dict)
        for _ in range(_MAX_REPAIRS):
            for path in evicted:
                max_counts[self._guests[path]][placements[path]] = 0
            fixed = {p: h for p, h in placements.items() if p not in evicted}
            problem = fix_members(self._problem, fixed)
            result = self._solve_again(
                problem,
                build_capacity_limits(problem)
                + self._build_count_limits(max_counts),
            )
            if result.status is not Status.PLACED:
                break
            placements = result.placements
            if not (evicted := self._select_evicted(placements, fixed)):
                return placements
        return None

    def _select_evicted(
        self, placements: Placements, fixed: Collection[str]
    ) -> list[str]:
        """Return guests that are not ``fixed`` and are easy to move."""
        evicted = []
        for hardware, guests in self._find_failed_hosts(placements).values():
            ranked_paths = sorted(
                guests,
                key=lambda path: (
                    path not in fixed,
                    path not in self._colocated_paths,
                    get_size_key(self._guests[path].guest),
                ),
            )
            evicted += select_evicted(
                hardware,
                {path: guests[path] for path in ranked_paths},
                sum(path in fixed for path in guests),
            )
        return evicted

    def _search_exhaustively(self, first: Result) -> Result | None:
        """Return a plan or a proof, or None if ``_MAX_BRANCHES`` has none."""
        is_proof = True
        conflict: dict[str, None] = {}
        pending: list[list[Limit]] = []
        limits, result = self._capacity_limits, first
        for _ in range(_MAX_BRANCHES):
            if result.status is not Status.PLACED:
                is_proof &= result.status is Status.INFEASIBLE
                conflict.update(dict.fromkeys(result.conflict))
            elif failed := self._find_failed_hosts(result.placements):
                branches, is_exhaustive = self._build_branches(failed)
                pending += [limits + branch for branch in branches]
                is_proof &= is_exhaustive
            else:
                return dataclasses.replace(result, optimal=False)
            if not pending:
                return self._build_proof(tuple(conflict)) if is_proof else None
            limits = pending.pop()
            result = self._solve_again(self._problem, limits)
        return None

    def _build_branches(
        self, failed: Mapping[str, tuple[Hardware, dict[str, GuestClass]]]
    ) -> tuple[list[list[Limit]], bool]:
        """Return each branch's limits, and whether they cover every plan."""
        cuts = []
        for hardware, guests in failed.values():
            self._deadline.raise_if_expired()
            if cut := self._cuts.build_cut(hardware, guests.values()):
                cuts.append(cut)
        if cuts:
            return [cuts], True
        host_name, (hardware, guests) = next(iter(failed.items()))
        limits, is_exhaustive = self._cuts.build_branching(
            host_name, hardware, guests.values()
        )
        return [[limit] for limit in limits], is_exhaustive

    def _build_count_limits(
        self, max_counts: Mapping[GuestClass, Mapping[str, int]]
    ) -> list[Limit]:
        return [self._cuts.build_count_limit(*i) for i in max_counts.items()]

    def _compute_costs(self, placements: Placements) -> tuple[int, int]:
        assessment = checker.assess(self._problem, placements)
        return assessment.soft_cost, assessment.traffic_cost

    def _add_cause(self, rejection: Result) -> Result:
        """Name the hardware if it is the cause, and the reason omits it."""
        if any(word in rejection.reason for word in ('NUMA', 'PCI', 'SR-IOV')):
            return rejection
        with contextlib.suppress(DeadlineExceeded):
            if self._solve_again(self._problem, ()).status is Status.PLACED:
                reason = (
                    f'{rejection.reason} The total capacity of the hosts is '
                    f'sufficient, but their {self._hardware_name} cannot fit '
                    f'{self._describe_guests()}.'
                )
                return dataclasses.replace(rejection, reason=reason)
        return rejection

    def _build_proof(self, conflict: tuple[str, ...]) -> Result:
        reason = (
            f'The {self._hardware_name} of the eligible hosts cannot fit '
            f'{self._describe_guests()} in any order of creates'
        )
        if conflict:
            reason += f' that satisfies {format_names(conflict)}'
        return Result(Status.INFEASIBLE, {}, conflict, f'{reason}.')

    def _describe_guests(self) -> str:
        shapes = self._problem.shapes
        labels = dict.fromkeys(shapes[path].label for path in self._guests)
        return f'{format_names(self._guests)} ({format_names(labels)})'

    @functools.cached_property
    def _hardware_name(self) -> str:
        guests = [guest for _, guest in self._guests.values()]
        is_used = {
            'NUMA nodes': any(guest.nodes for guest in guests),
            'PCI devices': any(guest.pci_requests for guest in guests),
        }
        return ' and '.join(name for name in is_used if is_used[name])

    @functools.cached_property
    def _colocated_paths(self) -> set[str]:
        request = self._problem.request
        return {
            path
            for policy in request.policies
            if policy.colocates_members
            for path in request.get_leaves(policy.group)
        }
