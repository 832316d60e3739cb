"""Remove candidates one at a time, each at the minimum marginal cost."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from heat_sched_plugins.planning.scaling.policy_tracker import PolicyTracker
from heat_sched_plugins.planning.scaling.removal_model import RemovalModel

#: The work of ranking the candidates for one policy, apart from evaluations.
_RANKING_WORK = 40
#: Beyond this work, the remaining candidates are removed in their own order.
_MAX_WORK = 2_000_000


def remove_greedily(
    model: RemovalModel, steps: Iterable[NDArray[np.int_]]
) -> list[int]:
    """Return the index of the candidate to remove at each step.

    Ties are broken by the most populated domains, which keeps the remaining
    members balanced for later steps, and then by the lowest index.

    :param steps: for each step, the ascending indexes to choose from.
    """
    estimators = [
        _CostEstimator(model, tracker)
        for tracker, scopes in model.scopes.items()
        if len(scopes) > 1
    ]
    local_costs = np.array(model.local_costs, float)
    is_present = np.ones(len(model.bits), bool)
    max_work = model.work + _MAX_WORK
    order = []
    mask = 0
    for step in steps:
        indexes = step[is_present[step]]
        if len(indexes) > 1 and model.work < max_work:
            model.get_cost(mask)
            costs, loads = local_costs[indexes], np.zeros(len(indexes), int)
            for estimator in estimators:
                estimator.add_estimates(indexes, costs, loads)
            is_cheapest = costs == costs.min()
            indexes, loads = indexes[is_cheapest], loads[is_cheapest]
            indexes = indexes[loads == loads.max()]
        order.append(int(indexes[0]))
        is_present[order[-1]] = False
        mask |= model.bits[order[-1]]
    return order


class _CostEstimator:
    """Evaluates a policy once for all candidates with equal domain loads."""

    def __init__(self, model: RemovalModel, tracker: PolicyTracker) -> None:
        self._model = model
        self._tracker = tracker
        view = tracker.view
        self._domains = {d: i for i, d in enumerate(view.members_by_domain)}
        #: By candidate, the ID of its effects other than on domain loads; 0 if
        #: the candidate does not affect the policy.
        self._types = np.zeros(len(model.bits), int)
        type_ids: dict[Hashable, int] = {}
        pairs: list[tuple[int, int]] = []
        for index, scope in model.scopes[tracker].items():
            domains = {view.domains[leaf] for leaf in scope.leaves}
            pairs += ((index, self._domains[d]) for d in domains if d)
            key = (
                scope.includes_policy,
                len(scope.leaves),
                len(domains),
                None in domains,
                sum(leaf in view.unmatched_servers for leaf in scope.leaves),
                sum(leaf in view.displaced_leaves for leaf in scope.leaves),
                sum(domain in view.shared_domains for domain in domains),
            )
            self._types[index] = type_ids.setdefault(key, len(type_ids) + 1)
        self._type_count = len(type_ids) + 1
        self._pairs = np.array(pairs, int).reshape(-1, 2).T.copy()

    def add_estimates(
        self,
        indexes: NDArray[np.int_],
        costs: NDArray[np.float64],
        loads: NDArray[np.int_],
    ) -> None:
        """Add each candidate's marginal cost and load to the given arrays.

        A candidate's load is the number of direct members in its domains.
        """
        members_by_domain = self._tracker.members_by_domain
        counts = np.array(
            [len(members_by_domain.get(d, ())) for d in self._domains]
        )
        candidates, domains = self._pairs
        totals = np.bincount(candidates, counts[domains], len(self._types))
        policy_loads = totals[indexes].astype(int)
        keys = policy_loads * self._type_count + self._types[indexes]
        # Any candidate with a key represents all that have it.
        representatives = np.full(keys.max() + 1, -1)
        representatives[keys] = indexes
        cost_by_key = np.zeros(len(representatives))
        for key in np.flatnonzero(representatives[1:] >= 0) + 1:
            cost_by_key[key] = self._model.get_marginal_cost(
                self._tracker, int(representatives[key])
            )
        # Subtract the common cost, or a hard cost would round away the soft
        # costs in floating point.
        costs += cost_by_key[keys] - cost_by_key[keys].min()
        loads += (
            -policy_loads
            if self._tracker.prefers_few_domains
            else policy_loads
        )
        self._model.work += _RANKING_WORK + len(counts) // 10
