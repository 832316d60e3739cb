"""Evaluate one policy incrementally while its members are removed."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins import checker
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.scaling.removal import index_by_prefix


class Scope(NamedTuple):
    """The effect of the removal of one path prefix on one policy."""

    #: The servers and volumes that leave the policy's group.
    leaves: Sequence[str]
    #: Whether the policy or its group is at or below the prefix.
    includes_policy: bool


class PolicyTracker:
    """Updates a policy's view in time proportional to the removed leaves.

    The view's spread domains, shared domains and overloaded links are
    constant.
    """

    def __init__(self, policy: Policy, view: GroupView) -> None:
        self.policy = policy
        #: The view before any removal.
        self.view = view
        #: By domain, the indexes of the remaining direct members.
        self.members_by_domain = {
            d: set(indexes) for d, indexes in view.members_by_domain.items()
        }
        #: The approximate time of ``get_shortfall``, in microseconds.
        self.work = (
            15 + len(self.members_by_domain) // 5 + len(view.domains) // 20
        )
        self._spread_domains = {*view.spread_domains, *self.members_by_domain}
        self._direct_members = dict(enumerate(map(list, view.direct_members)))
        self._domains = dict(view.domains)
        self._members_without_domain = list(view.members_without_domain)
        self._unmatched_servers = set(view.unmatched_servers)
        self._is_removed = False
        self._member_indexes = defaultdict(list)
        self._leaf_counts: Counter[tuple[int, str | None]] = Counter()
        for index, leaves in enumerate(view.direct_members):
            for leaf in leaves:
                self._member_indexes[leaf].append(index)
                self._leaf_counts[index, view.domains[leaf]] += 1

    def get_shortfall(self) -> int:
        """Return the policy's shortfall over the remaining leaves."""
        if self._is_removed or not self._direct_members:
            return 0
        view = dataclasses.replace(
            self.view,
            direct_members=list(self._direct_members.values()),
            domains=self._domains,
            spread_domains=self._spread_domains,
            unmatched_servers=self._unmatched_servers,
        )
        # Fill the cached properties, whose computation visits every leaf.
        vars(view).update(
            members_by_domain=self.members_by_domain,
            members_without_domain=self._members_without_domain,
        )
        return self.policy.compute_shortfall(view)

    def remove_scope(self, scope: Scope) -> None:
        """Remove the scope's leaves, and the policy if it includes that."""
        self._is_removed |= scope.includes_policy
        for leaf in scope.leaves:
            domain = self._domains.pop(leaf)
            self._unmatched_servers.discard(leaf)
            if domain is None:
                self._members_without_domain.remove(leaf)
            for index in self._member_indexes[leaf]:
                self._direct_members[index].remove(leaf)
                if not self._direct_members[index]:
                    del self._direct_members[index]
                self._leaf_counts[index, domain] -= 1
                if domain is not None and not self._leaf_counts[index, domain]:
                    self.members_by_domain[domain].remove(index)
                    if not self.members_by_domain[domain]:
                        del self.members_by_domain[domain]

    def restore_scope(self, scope: Scope) -> None:
        """Undo ``remove_scope``."""
        self._is_removed &= not scope.includes_policy
        for leaf in scope.leaves:
            domain = self._domains[leaf] = self.view.domains[leaf]
            if leaf in self.view.unmatched_servers:
                self._unmatched_servers.add(leaf)
            if domain is None:
                self._members_without_domain.append(leaf)
            for index in self._member_indexes[leaf]:
                self._direct_members.setdefault(index, []).append(leaf)
                self._leaf_counts[index, domain] += 1
                if domain is not None:
                    self.members_by_domain.setdefault(domain, set()).add(index)

    def get_equivalence_key(self, scope: Scope) -> Hashable:
        """Return a key that is equal for scopes with equal effects.

        A direct member or domain with no leaf outside ``scope`` is identified
        only by its position in the scope.
        """
        view = self.view
        indexes = [
            i for leaf in scope.leaves for i in self._member_indexes[leaf]
        ]
        domains = [view.domains[leaf] for leaf in scope.leaves]
        member_keys = {
            index: -1 - position
            if count == len(view.direct_members[index])
            else index
            for position, (index, count) in enumerate(Counter(indexes).items())
        }
        domain_keys = {
            domain: (position, domain in view.shared_domains)
            if domain is not None and count == self._domain_sizes[domain]
            else domain
            for position, (domain, count) in enumerate(
                Counter(domains).items()
            )
        }
        return scope.includes_policy, *(
            (
                tuple(member_keys[i] for i in self._member_indexes[leaf]),
                domain_keys[view.domains[leaf]],
                leaf in view.volumes,
                leaf in view.unmatched_servers,
                leaf in view.displaced_leaves,
            )
            for leaf in scope.leaves
        )

    @functools.cached_property
    def prefers_few_domains(self) -> bool:
        """Whether colocating all leaves costs less than separating all."""
        leaves = list(self.view.domains)
        colocated_cost, separated_cost = (
            self.policy.compute_shortfall(
                dataclasses.replace(self.view, domains=d)
            )
            for d in (
                dict.fromkeys(leaves, ''),
                {leaf: leaf for leaf in leaves},
            )
        )
        return colocated_cost < separated_cost

    @functools.cached_property
    def _domain_sizes(self) -> Counter[str | None]:
        return Counter(self.view.domains.values())


#: The policies that the removal of one path prefix affects.
Scopes = Mapping[PolicyTracker, Scope]


def build_scopes(
    problem: Problem, placements: Mapping[str, str], prefixes: Iterable[str]
) -> dict[str, Scopes]:
    """Return the scopes of each prefix. They share one tracker per policy."""
    view_builder = checker.ViewBuilder(problem, placements)
    by_leaf, by_owner = defaultdict(list), defaultdict(list)
    for policy in problem.request.policies:
        tracker = PolicyTracker(policy, view_builder.build_view(policy))
        for leaf in tracker.view.domains:
            by_leaf[leaf].append(tracker)
        for path in (policy.path, policy.group):
            by_owner[path].append(tracker)
    scopes: dict[str, Scopes] = {}
    index = index_by_prefix({**by_leaf, **by_owner}, prefixes)
    for prefix, paths in index.items():
        owned = {t: None for path in paths for t in by_owner.get(path, ())}
        leaves: dict[PolicyTracker, list[str]] = {t: [] for t in owned}
        for path in paths:
            for tracker in by_leaf.get(path, ()):
                leaves.setdefault(tracker, []).append(path)
        scopes[prefix] = {t: Scope(leaves[t], t in owned) for t in leaves}
    return scopes
