"""Evaluate one policy for many destinations of one server."""

import dataclasses
from collections.abc import Hashable

from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import Policy


class MoveEvaluator:
    """Computes a policy's shortfall after a move.

    Destinations that are equivalent for the policy share one evaluation, so a
    thousand of them cost little more than a few. This relies on the contract
    that ``Policy.compute_shortfall`` does not depend on the names of domains.

    :param view: the group before the move.
    :param path: the server that moves.
    """

    def __init__(self, policy: Policy, view: GroupView, path: str) -> None:
        self._policy = policy
        self._view = view
        self._path = path
        self._results: dict[Hashable, int] = {}
        # Direct members that are in one domain and stay there are
        # interchangeable. These are the indexes of the others.
        self._distinct_members = frozenset(
            index
            for index, leaves in enumerate(view.direct_members)
            if path in leaves
            or (
                len(leaves) > 1
                and len({view.domains[leaf] for leaf in leaves} - {None}) > 1
            )
        )

    def compute_shortfall(self, domain: str | None) -> int:
        """Return the shortfall with the server in ``domain``."""
        key = self._get_equivalence_key(domain)
        if key not in self._results:
            view = self._view
            if domain != view.domains[self._path]:
                view = dataclasses.replace(
                    view, domains={**view.domains, self._path: domain}
                )
            self._results[key] = self._policy.compute_shortfall(view)
        return self._results[key]

    def _get_equivalence_key(self, domain: str | None) -> Hashable:
        view = self._view
        if domain is None or domain == view.domains[self._path]:
            return domain
        indexes = view.members_by_domain.get(domain, frozenset())
        return (
            len(indexes),
            self._distinct_members.intersection(indexes),
            domain in view.spread_domains,
            domain in view.shared_domains,
        )
