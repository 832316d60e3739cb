"""Compute the shortfall that remains after a subset of removals."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence, Set

from heat_sched_plugins.planning.scaling.policy_tracker import (
    PolicyTracker,
    Scope,
    Scopes,
)

#: A shortfall of a hard policy outweighs any weighted soft shortfall.
_HARD_WEIGHT = 1 << 80
#: After this many searches with a subset of the policies, all are included.
_MAX_PARTIAL_SEARCHES = 3


def _get_weight(tracker: PolicyTracker) -> int:
    return tracker.policy.weight if tracker.policy.soft else _HARD_WEIGHT


class RemovalModel:
    """Evaluates removals, each given as a mask with one bit per candidate.

    Candidate 0 has the highest bit. Of two masks with equally many bits, the
    greater therefore removes the earlier candidates.
    """

    def __init__(self, candidates: Sequence[Scopes]) -> None:
        self.candidates = candidates
        self.bits = [1 << i for i in reversed(range(len(candidates)))]
        #: By tracker, the scope of each candidate that affects it.
        self.scopes = defaultdict[PolicyTracker, dict[int, Scope]](dict)
        for index, scopes in enumerate(candidates):
            for tracker, scope in scopes.items():
                self.scopes[tracker][index] = scope
        #: The work so far, in the unit of ``PolicyTracker.work``.
        self.work = 0
        #: The trackers that had a shortfall in any evaluation.
        self.violated: set[PolicyTracker] = set()
        self._mask = 0
        self._cost = 0
        self._costs = dict.fromkeys(self.scopes, 0)
        self._stale = set(self.scopes)

    def apply_mask(self, mask: int) -> None:
        """Bring the trackers to the state in which ``mask`` is removed."""
        changed, self._mask = self._mask ^ mask, mask
        while changed:
            index = len(self.bits) - changed.bit_length()
            changed ^= self.bits[index]
            for tracker, scope in self.candidates[index].items():
                if mask & self.bits[index]:
                    tracker.remove_scope(scope)
                else:
                    tracker.restore_scope(scope)
                self._stale.add(tracker)
                self.work += 2 + 2 * len(scope.leaves)

    def get_cost(self, mask: int) -> int:
        """Return the weighted shortfall that remains without ``mask``."""
        self.apply_mask(mask)
        self.work += 2
        while self._stale:
            tracker = self._stale.pop()
            cost = _get_weight(tracker) * tracker.get_shortfall()
            self._cost += cost - self._costs[tracker]
            self._costs[tracker] = cost
            self.work += tracker.work
            if cost:
                self.violated.add(tracker)
        return self._cost

    def get_marginal_cost(self, tracker: PolicyTracker, index: int) -> int:
        """Return how removing one more candidate changes a tracker's cost."""
        scope = self.scopes[tracker][index]
        tracker.remove_scope(scope)
        cost = _get_weight(tracker) * tracker.get_shortfall()
        tracker.restore_scope(scope)
        self.work += tracker.work + 4 * len(scope.leaves)
        return cost - self._costs[tracker]

    @property
    def evaluation_work(self) -> int:
        """The approximate work of one call of ``get_cost``."""
        return 10 + sum(t.work for t, s in self.scopes.items() if len(s) > 1)

    @functools.cached_property
    def local_costs(self) -> list[int]:
        """Each candidate's marginal cost in policies that only it affects."""
        self.get_cost(0)
        return [
            sum(
                self.get_marginal_cost(tracker, index)
                for tracker in scopes
                if len(self.scopes[tracker]) == 1
            )
            for index, scopes in enumerate(self.candidates)
        ]

    def partition_candidates(self, indexes: Iterable[int]) -> list[list[int]]:
        """Split ``indexes`` into classes whose removal has the same effect."""
        classes = defaultdict[Hashable, list[int]](list)
        for index in indexes:
            keys = frozenset(
                (tracker, tracker.get_equivalence_key(scope))
                for tracker, scope in self.candidates[index].items()
                if len(self.scopes[tracker]) > 1
            )
            classes[self.local_costs[index], keys].append(index)
        return list(classes.values())

    def accumulate_masks(self, indexes: Iterable[int]) -> list[int]:
        """Return the mask after each removal in the sequence ``indexes``."""
        return list(itertools.accumulate(self.bits[i] for i in indexes))


def minimize_cost(
    candidates: Sequence[Scopes],
    masks: list[int],
    search: Callable[[RemovalModel], list[int]],
) -> list[int]:
    """Return ``masks``, or masks from ``search`` with a lower total cost.

    This is lazy constraint generation: ``search`` gets only the policies that
    an earlier solution violated, so that more candidates are equivalent.
    Greater masks win ties.
    """
    active: set[PolicyTracker] = set()
    solutions = []
    for attempt in itertools.count():
        model = RemovalModel(candidates)
        solutions.append((-sum(map(model.get_cost, masks)), masks))
        model.apply_mask(0)
        if model.violated <= active:
            break
        is_partial = attempt < _MAX_PARTIAL_SEARCHES
        active.update(model.violated if is_partial else model.scopes)
        model = RemovalModel([_filter_scopes(s, active) for s in candidates])
        masks = search(model)
        model.apply_mask(0)
    return max(solutions)[1]


def _filter_scopes(scopes: Scopes, trackers: Set[PolicyTracker]) -> Scopes:
    return {t: scope for t, scope in scopes.items() if t in trackers}
