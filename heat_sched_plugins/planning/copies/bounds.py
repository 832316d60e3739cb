"""Upper bounds on the number of copies of a request that fit together.

The solver's own proofs count each group alone, so they miss that the copies
compete for the same domains.
"""

import bisect
import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from heat_sched_plugins.model.cloud import MAX_AMOUNT
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver.descriptions import (
    describe_members,
    describe_policy,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    IndexedProblem,
    Mask,
    Vector,
)
from heat_sched_plugins.planning.solver.subproblem import Subproblem


class CopyBound(NamedTuple):
    """A proof that at most ``copy_count`` copies fit."""

    copy_count: int
    #: The resource classes or policy paths that the proof depends on.
    limited_by: tuple[str, ...]
    reason: str


def compute_copy_bound(problem: Problem) -> CopyBound:
    """Return the lowest bound.

    :param problem: one copy, which must be feasible. It has only new members
        and hard policies.
    """
    bounds = _BoundBuilder(problem).iter_bounds()
    default = CopyBound(
        MAX_AMOUNT, (), 'Counting gives no bound for these resource classes.'
    )
    return min(bounds, key=lambda bound: bound.copy_count, default=default)


class _Supply(NamedTuple):
    """The supply of one resource class for some members of a copy."""

    resource: str
    members: Sequence[int]
    #: By host. It and ``amount`` count either members or units of the class.
    host_amounts: Vector
    amount: int
    counts_members: bool


class _BoundBuilder:
    def __init__(self, problem: Problem) -> None:
        self._request = problem.request
        self._indexed = indexed = IndexedProblem(problem)
        self._allowed_hosts = Subproblem(
            indexed, problem.request.policies
        ).allowed_hosts
        # The inventory of a synthetic class is sized for one copy.
        real_classes = {
            name
            for member in problem.request.members.values()
            for name in matching.get_demand(member)
        }
        is_real = np.array([r in real_classes for r in indexed.resources], int)
        self._demand = indexed.demand * is_real[:, None]

    def iter_bounds(self) -> Iterator[CopyBound]:
        for supply in self._iter_supplies(self._indexed.new_members):
            total = int(supply.host_amounts.sum())
            names = describe_members(self._indexed, supply.members)
            yield CopyBound(
                total // supply.amount,
                (supply.resource,),
                f'The free {supply.resource} of the eligible hosts fits '
                f'{format_count(total, "member")} like {names}, and each copy '
                f'has {supply.amount}.'
                if supply.counts_members
                else f'Each copy needs {supply.amount} {supply.resource}, and '
                f'the eligible hosts have {total} free that it can use.',
            )
        for policy in self._request.policies:
            leaves = self._request.get_leaves(policy.group)
            members = self._indexed.get_member_indexes(leaves)
            for count in self._iter_policy_bounds(policy, members):
                yield CopyBound(
                    count,
                    (policy.path,),
                    f'Under {describe_policy(policy)}, the free capacity by '
                    f'{policy.level} suffices for '
                    f'{format_count(count, "group")} like {policy.group}.',
                )

    def _iter_supplies(self, members: Sequence[int]) -> Iterator[_Supply]:
        demand = self._demand
        classes = collections.defaultdict(list)
        for member in members:
            classes[id(self._allowed_hosts[member])].append(member)
        subsets = [members, *classes.values()]
        for subset in dict.fromkeys(map(tuple, subsets)):
            for row, resource in enumerate(self._indexed.resources):
                if users := [m for m in subset if demand[row, m]]:
                    step = np.gcd.reduce(demand[row, users])
                    free = self._indexed.free[row] // step * step
                    yield _Supply(
                        resource,
                        users,
                        free * self._get_hosts(users),
                        int(demand[row, users].sum()),
                        counts_members=False,
                    )
        for size in np.unique(demand[:, members], axis=1).T:
            is_larger = (demand[:, members] >= size[:, None]).all(axis=0)
            larger = list(itertools.compress(members, is_larger))
            if supply := self._count_fitting_members(larger):
                yield supply

    def _count_fitting_members(self, members: Sequence[int]) -> _Supply | None:
        """Count by host the members that fit if all have the least demand."""
        size = self._demand[:, members].min(axis=1)
        if not (rows := np.flatnonzero(size)).size:
            return None
        fit_counts = self._indexed.free[rows] // size[rows, None]
        fit_counts *= self._get_hosts(members)
        resource = self._indexed.resources[
            rows[fit_counts.sum(axis=1).argmin()]
        ]
        return _Supply(
            resource,
            members,
            fit_counts.min(axis=0),
            len(members),
            counts_members=True,
        )

    def _get_hosts(self, members: Sequence[int]) -> Mask:
        masks = map(self._allowed_hosts.__getitem__, members)
        return functools.reduce(
            np.logical_or, {id(mask): mask for mask in masks}.values()
        )

    def _iter_policy_bounds(
        self, policy: Policy, members: Sequence[int]
    ) -> Iterator[int]:
        if not (members and policy.has_level):
            return
        if policy.domain_limit == 1:
            level = self._indexed.get_qualified_level(policy.level)
            counts = [
                level.sum_by_domain(supply.host_amounts) // supply.amount
                for supply in self._iter_supplies(members)
            ]
            if counts:
                yield int(np.min(counts, axis=0).sum())
        level = self._indexed.get_level(policy.level)
        is_server = self._indexed.is_server
        if policy.reserves_domains and all(is_server[m] for m in members):
            domains = level.sum_by_domain(self._get_hosts(members))
            domain_count = int(np.count_nonzero(domains))
            yield domain_count // self._count_min_domains(policy)
        if (
            (policy.members_per_domain_limit or policy.balances_domains)
            and (count := self._count_disjoint_members(policy))
            and (supply := self._count_fitting_members(members))
        ):
            fit_counts = level.sum_by_domain(supply.host_amounts)
            if limit := policy.members_per_domain_limit:
                yield _count_groups(fit_counts, count, limit)
            elif count == len(members) and not self._is_confined(policy):
                yield from self._iter_balance_bounds(
                    policy, members, fit_counts
                )

    def _iter_balance_bounds(
        self, policy: Policy, members: Sequence[int], fit_counts: Vector
    ) -> Iterator[int]:
        """Bound the copies by the members that one domain must or may have."""
        indexed = self._indexed
        eligible_hosts = [
            indexed.get_host_mask(shape.hosts)
            for shape in {indexed.shapes[m] for m in members}
        ]
        fit_counts = fit_counts[
            indexed.get_level(policy.level).sum_by_domain(
                np.any(eligible_hosts, axis=0)
            )
            > 0
        ]
        if len(fit_counts) > 1:
            minimum, maximum = _get_share_range(
                policy, len(members), len(fit_counts)
            )
            yield _count_groups(fit_counts, len(members), maximum)
            if minimum:
                yield int(fit_counts.min()) // minimum

    def _is_confined(self, policy: Policy) -> bool:
        """Return whether another policy narrows the policy's domains."""
        leaves = set(self._request.get_leaves(policy.group))
        return any(
            leaves.issubset(self._request.get_leaves(other.group))
            for other in self._request.policies
            if other.colocates_members or other.selects_hosts
        )

    def _count_disjoint_members(self, policy: Policy) -> int:
        """Return the number of direct members, or 0 if two share a leaf."""
        members = self._request.get_direct_members(policy.group)
        leaf_count = len(self._request.get_leaves(policy.group))
        return len(members) if sum(map(len, members)) == leaf_count else 0

    def _count_min_domains(self, policy: Policy) -> int:
        """Return the fewest domains that one copy of the group can use."""
        leaves = set(self._request.get_leaves(policy.group))
        counts = [
            -(-self._count_disjoint_members(other) // limit)
            for other in self._request.policies
            if other.level == policy.level
            and (limit := other.members_per_domain_limit)
            and leaves.issuperset(self._request.get_leaves(other.group))
        ]
        return max([1, *counts])


def _count_groups(fit_counts: Vector, member_count: int, limit: int) -> int:
    """Count the groups that fit with ``limit`` members in each domain."""
    return bisect.bisect_left(
        range(1, int(fit_counts.sum()) // member_count + 1),
        True,
        key=lambda n: (
            np.minimum(fit_counts, n * limit).sum() < n * member_count
        ),
    )


def _get_share_range(
    policy: Policy, member_count: int, domain_count: int
) -> tuple[int, int]:
    """Return the fewest and the most members that one domain can have."""
    leaves = list(map(str, range(member_count)))
    all_domains = frozenset(map(str, range(domain_count)))

    def is_satisfied(share: int) -> bool:
        other_domains = itertools.cycle(range(1, domain_count))
        domains = {
            leaf: str(0 if index < share else next(other_domains))
            for index, leaf in enumerate(leaves)
        }
        view = GroupView(
            [[leaf] for leaf in leaves], domains, spread_domains=all_domains
        )
        return not policy.compute_shortfall(view)

    # The satisfied shares form an interval that includes the even share.
    even_share = -(-member_count // domain_count)
    minimum = bisect.bisect_left(range(even_share), True, key=is_satisfied)
    surplus = bisect.bisect_left(
        range(even_share + 1, member_count + 1),
        True,
        key=lambda share: not is_satisfied(share),
    )
    return minimum, even_share + surplus
