"""Find the largest number of copies that the solver can place jointly."""

import collections
import dataclasses
from collections.abc import Callable, Collection
from typing import NamedTuple

from heat_sched_plugins import checker, planning
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.problem import (
    Preference,
    Problem,
    Result,
    Status,
)
from heat_sched_plugins.model.request import Group, Policy, Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.copies.bounds import (
    CopyBound,
    compute_copy_bound,
)
from heat_sched_plugins.planning.matching import validation
from heat_sched_plugins.planning.numa.search import solve_with_hardware
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.descriptions import describe_policies
from heat_sched_plugins.planning.solver.feasibility import find_feasible
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.search_state import SearchState
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: The fraction of the time limit for placing as many copies as the bound.
_FIRST_PROBE_FRACTION = 0.4
#: Limits a greedy probe, so that a timeout leaves a useful lower bound.
_MAX_GROWTH_FACTOR = 8
#: For each second of the time limit, the members of all copies up to which
#: the search runs until the deadline. On more, it seldom gains a copy.
_MAX_MEMBERS_PER_SECOND = 30
#: A stack that is confined to one of more domains is not counted by domain.
_MAX_SEPARATE_DOMAINS = 500

_UNDECIDED = 'were neither placed nor proved infeasible'


class CopyCount(NamedTuple):
    """The answer of ``count_copies``."""

    #: This many copies were placed together, and validated.
    copy_count: int
    #: Whether ``copy_count`` is the maximum. If not, it is a lower bound.
    proved: bool
    #: No more copies than this fit.
    upper_bound: int
    #: The resource classes or policy paths that cause ``upper_bound``.
    limited_by: list[str]
    reason: str


def count_copies(
    request: Request,
    cloud: Cloud,
    time_limit: float,
    report_progress: Callable[[str], None] = lambda _message: None,
) -> CopyCount:
    """Return how many copies of a request fit together.

    :param request: has only new members. Its soft policies are ignored.
    :param time_limit: in seconds, for the whole search.
    :raises InvalidInput: if no member of ``request`` needs any resource.
    """
    members = request.members.values()
    if not any(any(matching.get_demand(m).values()) for m in members):
        raise InvalidInput('The stack has no server or volume to place.')
    hard_policies = tuple(p for p in request.policies if not p.soft)
    request = dataclasses.replace(request, policies=hard_policies)
    search = _CopySearch(request, cloud, time_limit, report_progress)
    return search.count_copies()


def prefix_request(request: Request, prefix: str) -> Request:
    """Return the request with ``prefix`` before each of its paths."""
    return Request(
        {
            prefix + path: dataclasses.replace(member, path=prefix + path)
            for path, member in request.members.items()
        },
        {
            prefix + path: Group(
                prefix + path, tuple(prefix + m for m in group.members)
            )
            for path, group in request.groups.items()
        },
        tuple(
            dataclasses.replace(
                p, path=prefix + p.path, group=prefix + p.group
            )
            for p in request.policies
        ),
        request.project,
    )


def merge_requests(requests: Collection[Request]) -> Request:
    """Return one request with the project of the first. Paths must differ."""
    return Request(
        {p: m for request in requests for p, m in request.members.items()},
        {p: g for request in requests for p, g in request.groups.items()},
        tuple(policy for request in requests for policy in request.policies),
        next(iter(requests)).project,
    )


class _CopySearch:
    def __init__(
        self,
        request: Request,
        cloud: Cloud,
        time_limit: float,
        report_progress: Callable[[str], None],
    ) -> None:
        self._request = request
        self._cloud = cloud
        self._deadline = Deadline(time_limit)
        self._report_progress = report_progress
        self._copies: list[Request] = []

    def count_copies(self) -> CopyCount:
        outcome = planning.plan(
            self._request, self._cloud, time_limit=self._deadline.time_limit
        )
        first = outcome.result
        if first.status is Status.INFEASIBLE:
            return CopyCount(0, True, 0, list(first.conflict), first.reason)
        bound = compute_copy_bound(self._build_problem(self._request))
        if answer := self._count_by_domain(bound):
            return answer
        if first.status is Status.UNKNOWN:
            count, upper_bound = 0, bound.copy_count
        else:
            count, upper_bound = self._search_counts(bound.copy_count)
        if upper_bound < bound.copy_count:
            bound = self._explain_rejection(upper_bound + 1)
        cause = _UNDECIDED
        if count == self._get_max_count():
            cause = 'exceed the limits on the size of one plan'
        return _build_answer(count, bound, cause)

    def _count_by_domain(self, bound: CopyBound) -> CopyCount | None:
        """Count each domain alone, if each copy must be within one.

        :returns: None if the copies in two domains are not independent.
        """
        request, cloud = self._request, self._cloud
        if not (policy := _find_confining_policy(request, cloud)):
            return None
        shapes = self._build_problem(request).shapes
        hosts_by_domain = collections.defaultdict(list)
        for host in cloud.hosts:
            if domain := cloud.get_qualified_domain(host, policy.level):
                hosts_by_domain[domain].append(host)
        if not 1 < len(hosts_by_domain) <= _MAX_SEPARATE_DOMAINS:
            return None
        # Some of Nova's rules depend on the hosts of other domains.
        members = {
            path: dataclasses.replace(member, only_hosts=shapes[path].hosts)
            for path, member in request.members.items()
        }
        count = upper_bound = 0
        for index, hosts in enumerate(hosts_by_domain.values()):
            # Most domains need a small part of an equal share of the time.
            share = min(4 / (len(hosts_by_domain) - index + 3), 1)
            answer = _CopySearch(
                dataclasses.replace(request, members=members),
                dataclasses.replace(cloud, hosts=tuple(hosts)),
                max(self._deadline.remaining_seconds * share, 0.1),
                lambda _message: None,
            ).count_copies()
            count += answer.copy_count
            upper_bound += answer.upper_bound
            self._report_progress(
                f'{count} copies in {index + 1} of '
                f'{format_count(len(hosts_by_domain), policy.level)}'
            )
        if upper_bound < bound.copy_count:
            bound = CopyBound(
                upper_bound,
                (policy.path,),
                f'{describe_policies([policy])} keeps each copy in one '
                f'{policy.level}, and those fit at most {upper_bound} in all.',
            )
        return _build_answer(count, bound, _UNDECIDED)

    def _search_counts(self, upper_bound: int) -> tuple[int, int]:
        """Return the most copies that were placed, and an upper bound."""
        placed_count = 1

        def probe_count(
            count: int, deadline: Deadline, max_rounds: int | None
        ) -> bool:
            nonlocal placed_count, upper_bound
            status = self._solve_copies(count, deadline, max_rounds)
            self._report_progress(f'{count} copies: {status.value}')
            if status is Status.PLACED:
                placed_count = count
            elif status is Status.INFEASIBLE:
                upper_bound = count - 1
            return status is Status.PLACED

        # The counting bound is often exact, so it is probed first.
        max_count = self._get_max_count()
        if (count := min(upper_bound, max_count)) > placed_count:
            seconds = self._deadline.time_limit * _FIRST_PROBE_FRACTION
            probe_count(count, Deadline(seconds), max_rounds=1)
        # Greedy probes bisect. Longer ones ascend, as they fail slowly.
        max_members = _MAX_MEMBERS_PER_SECOND * self._deadline.time_limit
        is_small = upper_bound * len(self._request.members) <= max_members
        for max_rounds in (0, 1, None) if is_small else (0, 1):
            highest, step = min(upper_bound, max_count), 1
            while placed_count < highest and self._deadline.remaining_seconds:
                count = (placed_count + highest + 1) // 2
                if max_rounds == 0:
                    count = min(count, placed_count * _MAX_GROWTH_FACTOR)
                else:
                    count = min(count, placed_count + step)
                if probe_count(count, self._deadline, max_rounds):
                    step *= 2
                else:
                    highest = count - 1
        return placed_count, upper_bound

    def _get_max_count(self) -> int:
        """Return the most copies that ``validate_request`` accepts."""
        request = self._request
        group_paths = (*request.groups, *(p.group for p in request.policies))
        membership_count = sum(map(len, map(request.get_leaves, group_paths)))
        return min(
            limit // size
            for limit, size in (
                (validation.MAX_MEMBERS, len(request.members)),
                (validation.MAX_GROUPS, len(request.groups)),
                (validation.MAX_POLICIES, len(request.policies)),
                (validation.MAX_MEMBERSHIPS, membership_count),
            )
            if size
        )

    def _build_problem(self, request: Request) -> Problem:
        problem = matching.build_problem(
            request, self._cloud, Preference.PACK, self._deadline.time_limit
        )
        return matching.add_pcpu_fallback(problem, self._cloud) or problem

    def _solve_copies(
        self,
        count: int,
        deadline: Deadline,
        max_rounds: int | None,
        omitted_paths: Collection[str] = (),
    ) -> Status:
        """Search for a joint placement of ``count`` copies.

        :param max_rounds: see ``find_feasible``.
        :param omitted_paths: the policies to omit from each copy.
        """
        while len(self._copies) < count:
            prefix = f'copy {len(self._copies) + 1}/'
            self._copies.append(prefix_request(self._request, prefix))
        request = merge_requests(self._copies[:count])
        policies = tuple(
            policy
            for policy in request.policies
            if policy.path.partition('/')[2] not in omitted_paths
        )

        def solve_problem(problem: Problem) -> Result:
            indexed = IndexedProblem(problem)
            state = SearchState(Subproblem(indexed, problem.request.policies))
            status = find_feasible(state, deadline, max_rounds).status
            if status is not Status.PLACED:
                return Result(status)
            return Result(status, indexed.build_placements(state.hosts))

        problem = self._build_problem(
            dataclasses.replace(request, policies=policies)
        )
        result = solve_with_hardware(problem, solve_problem)
        if result.status is Status.PLACED:
            checker.validate_plan(problem, result.placements)
        return result.status

    def _explain_rejection(self, count: int) -> CopyBound:
        """Name the policies without which ``count`` copies may fit."""
        omitted_paths: list[str] = []
        conflict = []
        for policy in self._request.policies:
            candidates = [*omitted_paths, policy.path]
            if (
                self._deadline.remaining_seconds
                and self._solve_copies(count, self._deadline, 1, candidates)
                is Status.INFEASIBLE
            ):
                omitted_paths = candidates
            else:
                conflict.append(policy)
        if conflict:
            return CopyBound(
                count - 1,
                tuple(policy.path for policy in conflict),
                f'No placement of {count} copies satisfies '
                f'{describe_policies(conflict)} within the free capacity.',
            )
        problem = self._build_problem(merge_requests(self._copies[:count]))
        resources = _list_scarce_resources(IndexedProblem(problem))
        return CopyBound(
            count - 1,
            resources,
            f'The members of {count} copies do not fit in the free '
            f'{" and ".join(resources)} of the individual hosts.',
        )


def _build_answer(count: int, bound: CopyBound, cause: str) -> CopyCount:
    """:param cause: why ``count + 1`` copies were not placed."""
    is_proved = count == bound.copy_count
    reason = '' if is_proved else f'{count + 1} copies {cause}. '
    return CopyCount(
        count,
        is_proved,
        bound.copy_count,
        list(bound.limited_by),
        reason + bound.reason,
    )


def _find_confining_policy(request: Request, cloud: Cloud) -> Policy | None:
    """Return a policy that keeps a copy, and its effects, in one domain."""
    if any(
        policy.reserves_domains or (policy.limits_link_load and cloud.links)
        for policy in request.policies
    ):
        return None
    for policy in request.policies:
        leaves = request.get_leaves(policy.group)
        if policy.domain_limit == 1 and len(leaves) == len(request.members):
            return policy
    return None


def _list_scarce_resources(indexed: IndexedProblem) -> tuple[str, ...]:
    """Return the classes of which the new members need the largest share."""
    shares = indexed.demand.sum(axis=1) / indexed.free.sum(axis=1).clip(1)
    return tuple(
        resource
        for resource, share in zip(indexed.resources, shares, strict=True)
        if share >= shares.max() / 2
    )
