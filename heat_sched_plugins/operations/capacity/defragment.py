"""Plan the fewest migrations after which a new stack fits.

The exact solver places the new stack together with the servers of some hosts.
On a large cloud those are the hosts that are cheapest to clear.
"""

import collections
import contextlib
import dataclasses
import itertools
import random
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from heat_sched_plugins import checker, exception, planning
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.problem import Problem, Shape, Status
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.operations.capacity.cloud_state import CloudState
from heat_sched_plugins.operations.capacity.evictions import EvictionIndex
from heat_sched_plugins.operations.migration.ordering import (
    MigrationOrderer,
    NoSafeOrder,
)
from heat_sched_plugins.operations.migration.problem import (
    MigrationPlan,
    MigrationProblem,
    Move,
)
from heat_sched_plugins.operations.migration.simulation import MoveSimulator
from heat_sched_plugins.operations.migration.stack_selection import (
    select_stacks,
)
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.copies.search import (
    merge_requests,
    prefix_request,
)
from heat_sched_plugins.planning.numa.search import add_capacity_limits
from heat_sched_plugins.planning.solver.deadline import (
    Deadline,
    DeadlineExceeded,
)
from heat_sched_plugins.planning.solver.exact.fewest_moves import (
    FewestMovesSearch,
)
from heat_sched_plugins.planning.solver.exact.highs import SolverStatus
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: No label of a stack starts with a space.
_NEW_PREFIX = ' new/'
#: In each round, the hosts to add for each shape beyond the necessary ones.
_EXTRA_HOST_COUNTS = (0, 2, 8, 32)
#: In the first round, the destinations of each server that has a policy.
_MIN_DESTINATIONS = 4
#: A cloud with at most this many hosts is searched whole in the last round.
_MAX_WHOLE_HOSTS = 64
#: A larger model is solved only while there is no plan.
_MAX_VARIABLES = 10_000
#: The solutions without a safe order that one model may reject are this many
#: divided by its variables.
_ATTEMPT_BUDGET = 2_000
#: The deterministic seconds of one solve, as a fraction of the time limit.
_WORK_FRACTION = 0.3


class Defragmentation(NamedTuple):
    """The result of ``plan_defragmentation``."""

    #: It has a blocker, and no move, if the stack does not fit after any.
    plan: MigrationPlan
    #: No fewer moves suffice.
    lower_bound: int


def plan_defragmentation(
    state: CloudState,
    request: Request,
    time_limit: float,
    report_progress: Callable[[str], None] = lambda _message: None,
) -> Defragmentation:
    """Plan moves after which ``request`` fits and no policy is worse.

    :param request: has only new members. Its soft policies are ignored.
    :param time_limit: seconds for each run of the solver.
    """
    hard_policies = tuple(p for p in request.policies if not p.soft)
    request = dataclasses.replace(request, policies=hard_policies)
    outcome = planning.plan(request, state.cloud, time_limit=time_limit)
    if outcome.assessment:
        return Defragmentation(MigrationPlan(), 0)
    if outcome.result.status is Status.UNKNOWN:
        return Defragmentation(MigrationPlan((), [outcome.result.reason]), 0)
    report_progress(f'The stack does not fit now. {outcome.result.reason}')
    search = _DefragmentationSearch(state, outcome.problem, report_progress)
    try:
        moves = search.find_moves()
    except exception.SchedulingFailed as error:
        return Defragmentation(MigrationPlan((), [str(error)]), 0)
    message = f'The stack fits after {format_count(len(moves), "migration")}'
    if len(moves) > search.lower_bound:
        message += f'; it needs at least {search.lower_bound}.'
    else:
        message += ', which is the minimum.'
    plan = MigrationPlan(moves, warnings=[message])
    return Defragmentation(plan, search.lower_bound)


class _DefragmentationSearch:
    """:param new_problem: the new stack, which does not fit in its cloud."""

    def __init__(
        self,
        state: CloudState,
        new_problem: Problem,
        report_progress: Callable[[str], None],
    ) -> None:
        self._state = state
        self._new_problem = new_problem
        self._time_limit = new_problem.time_limit
        self._report_progress = report_progress
        self._evictions = EvictionIndex(state.problem, new_problem)
        # A move frees NUMA nodes and devices, but it is unknown which ones.
        self._is_exact = self._evictions.is_complete and not any(
            shape.guest for shape in new_problem.shapes.values()
        )
        self.lower_bound = 1
        if self._is_exact:
            self.lower_bound = max(self._evictions.compute_lower_bound(), 1)
        self._moves: list[Move] = []

    def find_moves(self) -> list[Move]:
        """:raises SchedulingFailed: if no moves are found."""
        self._validate_total_capacity()
        seed_hosts, overfull_hosts = self._place_optimistically()
        all_hosts = self._state.cloud.by_name.keys()
        for extra_count in _EXTRA_HOST_COUNTS:
            hosts, sources = seed_hosts, overfull_hosts
            if extra_count:
                free, cheapest = self._evictions.select_hosts(extra_count)
                hosts, sources = hosts | free, sources | cheapest
            is_whole = len(all_hosts) <= 2 * extra_count or (
                len(all_hosts) <= _MAX_WHOLE_HOSTS
                and extra_count == _EXTRA_HOST_COUNTS[-1]
            )
            if is_whole:
                hosts = sources = set(all_hosts)
            sources = sources & self._evictions.demands.keys()
            self._report_progress(
                f'Searching the servers of '
                f'{format_count(len(sources), "host")}.'
            )
            with contextlib.suppress(DeadlineExceeded):
                self._search_hosts(hosts, sources, extra_count, is_whole)
            if is_whole or 0 < len(self._moves) <= self.lower_bound:
                break
        if not self._moves:
            raise exception.SchedulingFailed(
                'No migrations were found after which the stack fits, with '
                'enough capacity at each step and no policy in a worse state.'
            )
        return self._moves

    def _validate_total_capacity(self) -> None:
        """Raise SchedulingFailed if the cloud is full, not fragmented."""
        demand = collections.Counter[str]()
        for member in self._new_problem.request.members.values():
            demand.update(matching.get_demand(member))
        free = collections.Counter[str]()
        for host in self._state.problem.cloud.hosts:
            if not host.unavailable_reason:
                nested = (child.inventory for child in host.children)
                for inventory in (host.inventory, *nested):
                    free.update({n: i.free for n, i in inventory.items()})
        for name, amount in demand.items():
            # A pinned server may use VCPU instead of PCPU.
            if amount > free[name] and name != 'PCPU':
                raise exception.SchedulingFailed(
                    f'No migration can help: the stack needs {amount} {name}, '
                    f'and the available hosts have {free[name]} free in all.'
                )

    def _place_optimistically(self) -> tuple[set[str], set[str]]:
        """Place the stack as if few servers could leave each host for free.

        :returns: its hosts, and those of them that servers must leave.
        :raises SchedulingFailed: if it does not fit even if all leave.
        """
        problem, evictions = self._new_problem, self._evictions
        max_count = max(map(len, evictions.demands.values()), default=0)
        for exponent in itertools.count():
            outcome = planning.plan(
                problem.request,
                evictions.release_largest(self._state.cloud, 2**exponent),
                time_limit=self._time_limit,
            )
            if outcome.assessment:
                break
            if 2**exponent >= max_count:
                raise exception.SchedulingFailed(
                    f'The stack does not fit even without the servers that '
                    f'can migrate. {outcome.result.reason}'
                )
            if self._is_exact and outcome.result.status is Status.INFEASIBLE:
                self.lower_bound = max(self.lower_bound, 2**exponent + 1)
        placements = outcome.result.placements
        demands: dict[str, collections.Counter[str]]
        demands = collections.defaultdict(collections.Counter)
        for path, host in placements.items():
            demands[host].update(problem.shapes[path].demand)
        overfull_hosts = {
            host
            for host, demand in demands.items()
            for name, inventory in problem.cloud.by_name[
                host
            ].inventory.items()
            if demand[name] > inventory.free
        }
        for policy in problem.request.policies:
            domains = policy.compute_reserved_domains(
                problem.cloud.by_name[placements[path]].location
                for path in problem.request.get_leaves(policy.group)
            )
            overfull_hosts.update(
                host.name
                for host in (problem.cloud.hosts if domains else ())
                if host.get_domain(policy.level) in domains
            )
        return set(demands), overfull_hosts

    def _search_hosts(
        self,
        hosts: Collection[str],
        source_hosts: Collection[str],
        extra_count: int,
        is_whole: bool,
    ) -> None:
        """Search with the servers of ``source_hosts`` free to move."""
        existing = select_stacks(self._state.problem, source_hosts)
        existing = existing.restrict_to_cells()
        orderer = MigrationOrderer(existing)
        sources = {
            path: host
            for host in sorted(source_hosts)
            for path in self._evictions.demands[host]
        }
        problem, tolerances = self._build_problem(existing, sources)
        indexed = IndexedProblem(problem)
        source_indexes = {
            indexed.member_index[path]: indexed.host_index[host]
            for path, host in sources.items()
        }
        pool = frozenset().union(
            hosts,
            source_hosts,
            _select_destinations(
                orderer.simulator.problem, sources, 4 + 2 * extra_count
            ),
        )
        deadline = Deadline(self._time_limit)
        # Moves that the filter allows now almost always have a safe order.
        max_counts: list[int | None] = [_MIN_DESTINATIONS + extra_count]
        if is_whole or extra_count == _EXTRA_HOST_COUNTS[-1]:
            max_counts = [None, len(pool)]
        for max_count in max_counts:
            presolved = _presolve_problem(
                indexed, orderer.simulator, sources, pool, max_count
            )
            if self._moves and presolved.variable_count > _MAX_VARIABLES:
                return
            search = FewestMovesSearch(
                presolved, source_indexes, tolerances, deadline
            )
            is_relaxation = is_whole and self._is_exact and not max_count
            attempt_count = _ATTEMPT_BUDGET // max(
                presolved.variable_count, 40
            )
            for attempt in range(1 + attempt_count):
                if self._try_solution(
                    search, orderer, sources, is_relaxation and not attempt
                ):
                    return

    def _try_solution(
        self,
        search: FewestMovesSearch,
        orderer: MigrationOrderer,
        sources: Mapping[str, str],
        is_relaxation: bool,
    ) -> bool:
        """Order the search's next solution; return whether it is the last.

        :param is_relaxation: whether the search covers every possible plan.
        """
        max_moves = len(self._moves) - 1 if self._moves else len(sources)
        status = search.find_solution(
            max_moves, _WORK_FRACTION * self._time_limit
        )
        if is_relaxation and status is SolverStatus.INFEASIBLE:
            self.lower_bound = max_moves + 1
        if status in (SolverStatus.INFEASIBLE, SolverStatus.UNKNOWN):
            return True
        indexed = search.indexed
        placements = indexed.build_placements(search.hosts)
        destinations = {
            path: placements[path]
            for path, source in sources.items()
            if placements[path] != source
        }
        if is_relaxation and status is SolverStatus.OPTIMAL:
            self.lower_bound = len(destinations)
        try:
            checker.validate_plan(indexed.problem, placements)
            moves = orderer.order_moves(destinations)
        except checker.NoCreateOrder:
            search.exclude_solution(indexed.new_members)
            return False
        except NoSafeOrder:
            moves = []
        if moves and not 0 < len(self._moves) <= len(moves):
            self._moves = moves
        search.exclude_solution(indexed.get_member_indexes(sources))
        return len(moves) == len(destinations)

    def _build_problem(
        self, existing: MigrationProblem, sources: Mapping[str, str]
    ) -> tuple[Problem, dict[str, int]]:
        """Return the problem in which ``sources`` and the stack are unplaced.

        :returns: also the current shortfall of each policy. One that is above
            0 is soft in the problem.
        """
        new = self._new_problem
        new_members = {
            path: dataclasses.replace(
                member, only_hosts=new.shapes[path].hosts
            )
            for path, member in new.request.members.items()
        }
        members = dict(existing.request.members)
        for path in sources:
            members[path] = dataclasses.replace(members[path], host=None)
        request = merge_requests(
            [
                dataclasses.replace(existing.request, members=members),
                prefix_request(
                    dataclasses.replace(new.request, members=new_members),
                    _NEW_PREFIX,
                ),
            ]
        )
        cloud = self._evictions.release_hosts(
            existing.cloud, set(sources.values())
        )
        problem = matching.build_problem(request, cloud)
        shapes = dict(problem.shapes)
        for path, source in sources.items():
            if source not in shapes[path].hosts:
                hosts = shapes[path].hosts | {source}
                shapes[path] = dataclasses.replace(shapes[path], hosts=hosts)
        problem = dataclasses.replace(problem, shapes=shapes)
        shortfalls = checker.assess(problem, existing.placements).shortfalls
        policies = tuple(
            dataclasses.replace(policy, soft=True)
            if shortfalls[policy.path]
            and not policy.path.startswith(_NEW_PREFIX)
            else policy
            for policy in problem.request.policies
        )
        request = dataclasses.replace(problem.request, policies=policies)
        problem = dataclasses.replace(problem, request=request)
        shortfalls = checker.assess(problem, existing.placements).shortfalls
        return add_capacity_limits(problem), dict(shortfalls)


def _presolve_problem(
    indexed: IndexedProblem,
    simulator: MoveSimulator,
    sources: Mapping[str, str],
    pool: frozenset[str],
    max_count: int | None,
) -> PresolvedProblem:
    """Restrict the new members to ``pool``, and apply Nova's filter.

    :param max_count: a server with policies gets this many of the hosts that
        the filter allows now. None applies only the policies by which peers
        keep a server in its domain at every step.
    """
    subproblem = Subproblem(indexed, indexed.problem.request.policies)
    subproblem.restrict_hosts(indexed.new_members, indexed.get_host_mask(pool))
    for position, (path, source) in enumerate(sources.items()):
        policies = [p for p in simulator.policies.get(path, ()) if not p.soft]
        ignored = [
            p.path for p in policies if not max_count and p.domain_limit != 1
        ]
        if len(ignored) < len(policies):
            allowed = simulator.filter_hosts(path, sorted(pool), ignored)
            if max_count and len(allowed) > max_count:
                # Each server gets other hosts, with capacity if possible.
                random.Random(position).shuffle(allowed)
                allowed.sort(key=lambda h: not simulator.has_capacity(path, h))
                del allowed[max_count:]
            subproblem.restrict_hosts(
                [indexed.member_index[path]],
                indexed.get_host_mask(frozenset([source, *allowed])),
            )
    return PresolvedProblem(subproblem)


def _select_destinations(
    problem: Problem, sources: Mapping[str, str], count: int
) -> set[str]:
    """Return the emptiest hosts for the servers, overall and near each."""
    cloud = problem.cloud
    locations_by_shape: dict[Shape, set[tuple[str, str | None]]]
    locations_by_shape = collections.defaultdict(set)
    for path, source in sources.items():
        domains = cloud.by_name[source].domains
        locations_by_shape[problem.shapes[path]].update(
            (level, domains.get(level)) for level in cloud.levels
        )
    source_hosts = set(sources.values())
    selected: set[str] = set()
    for shape, locations in locations_by_shape.items():
        fit_counts = {
            name: _count_fitting_members(cloud, name, shape)
            for name in shape.hosts - source_hosts
        }
        ranked = sorted(
            filter(fit_counts.get, fit_counts),
            key=lambda h: (-fit_counts[h], h),
        )
        selected.update(ranked[: count + len(source_hosts)])
        for level, domain in locations:
            nearby = (
                name
                for name in ranked
                if cloud.by_name[name].domains.get(level) == domain
            )
            selected.update(itertools.islice(nearby, count // 2))
    return selected


def _count_fitting_members(cloud: Cloud, host_name: str, shape: Shape) -> int:
    inventory = cloud.by_name[host_name].inventory
    return min(
        inventory[name].free // amount if name in inventory else 0
        for name, amount in shape.demand.items()
        if amount
    )
