"""Order a ResourceGroup's new indexes so that smaller counts are balanced."""

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.planning.scaling.index_structure import IndexStructure
from heat_sched_plugins.planning.scaling.policy_tracker import (
    Scopes,
    build_scopes,
)
from heat_sched_plugins.planning.scaling.removal import index_by_prefix
from heat_sched_plugins.planning.scaling.removal_greedy import remove_greedily
from heat_sched_plugins.planning.scaling.removal_model import (
    RemovalModel,
    minimize_cost,
)

#: The limit of the beam searches, in the unit of ``PolicyTracker.work``.
_MAX_WORK = 300_000


def order_indexes(
    problem: Problem, placements: Mapping[str, str]
) -> dict[str, str]:
    """Permute the hosts of interchangeable new indexes, at equal cost.

    Heat removes the highest indexes first. The permutation minimizes the hard,
    then the soft, shortfall summed over all smaller counts.
    """
    request = problem.request
    permuted = dict(placements)
    if not (request.indexed_groups and request.policies):
        return permuted
    orderer = _IndexOrderer(problem, placements)
    # Each order is computed on the original hosts. An outer permutation also
    # moves the inner indexes, so the inner groups are permuted first.
    for indexes in sorted(
        filter(None, request.indexed_groups), key=lambda g: -g[0].count('/')
    ):
        permuted |= {
            target + path.removeprefix(source): permuted[path]
            for target, source in orderer.iter_permutation(indexes)
            for path in orderer.members[source]
        }
    return permuted


class _IndexOrderer:
    def __init__(
        self, problem: Problem, placements: Mapping[str, str]
    ) -> None:
        self._problem = problem
        self._placements = placements
        request = problem.request
        self._indexes = [*itertools.chain(*request.indexed_groups)]
        #: By index, the paths of its servers and volumes.
        self.members = index_by_prefix(request.members, self._indexes)

    @functools.cached_property
    def _scopes(self) -> Mapping[str, Scopes]:
        return build_scopes(self._problem, self._placements, self._indexes)

    @functools.cached_property
    def _structure(self) -> IndexStructure:
        request = self._problem.request
        paths = (*request.members, *request.groups)
        return IndexStructure(
            self._problem, index_by_prefix(paths, self._indexes)
        )

    def iter_permutation(
        self, group: Sequence[str]
    ) -> Iterator[tuple[str, str]]:
        """Yield (target, source) indexes: target gets the hosts of source."""
        indexes = [index for index in reversed(group) if self.members[index]]
        new_positions = [
            i for i, index in enumerate(indexes) if self._is_new(index)
        ]
        if len(new_positions) < 2:
            return
        scopes = [self._scopes[index] for index in indexes]
        model = RemovalModel(scopes)
        if len(model.partition_candidates(new_positions)) == 1:
            return
        keys = self._structure.compute_keys(indexes)
        types = defaultdict[Hashable, list[int]](list)
        for position in range(new_positions[-1] + 1):
            is_new = self._is_new(indexes[position])
            types[keys[position] if is_new else position].append(position)
        masks = minimize_cost(
            scopes,
            model.accumulate_masks(range(new_positions[-1] + 1)),
            functools.partial(
                _search_order,
                types=list(types.values()),
                max_work=_MAX_WORK * len(group) // len(self._indexes),
            ),
        )
        steps = itertools.pairwise([0, *masks])
        for target, (before, after) in zip(indexes, steps, strict=False):
            yield target, indexes[-(before ^ after).bit_length()]

    def _is_new(self, index: str) -> bool:
        members = self._problem.request.members
        return not any(
            members[path].host
            or members[path].previous_host
            or members[path].pinned_domains
            for path in self.members[index]
        )


def _search_order(
    model: RemovalModel, types: list[list[int]], max_work: int
) -> list[int]:
    """Return the mask after each removal, for the minimum total cost.

    :param types: the lists of interchangeable candidates. Step N removes one
        from the list that contains candidate N.
    """
    steps = sorted(
        (p, i) for i, positions in enumerate(types) for p in positions
    )
    arrays = list(map(np.array, types))
    order = remove_greedily(model, (arrays[i] for _, i in steps))
    masks = model.accumulate_masks(order)
    class_masks = [
        [model.accumulate_masks(c)[-1] for c in model.partition_candidates(t)]
        for t in types
    ]
    choices = [class_masks[i] for _, i in steps]
    width = max_work // (sum(map(len, choices)) * model.evaluation_work)
    if width and (cost := sum(map(model.get_cost, masks))):
        return min((cost, masks), _search_beam(model, choices, width))[1]
    return masks


def _search_beam(
    model: RemovalModel, choices: list[list[int]], width: int
) -> tuple[int, list[int]]:
    """Return the total cost and the masks of the best sequence of removals.

    This is exact dynamic programming while no step exceeds ``width`` states.

    :param choices: for each step, the masks of the classes to remove from.
    """
    states: list[tuple[int, list[int]]] = [(0, [0])]
    for class_masks in choices:
        successors: dict[int, tuple[int, list[int]]] = {}
        # The states are sorted, so the first path to a mask is the cheapest.
        for cost, masks in states:
            for class_mask in class_masks:
                if retained := class_mask & ~masks[-1]:
                    mask = masks[-1] | 1 << retained.bit_length() - 1
                    if mask not in successors:
                        total = cost + model.get_cost(mask)
                        successors[mask] = total, [*masks, mask]
        states = heapq.nsmallest(width, successors.values())
    cost, masks = states[0]
    return cost, masks[1:]
