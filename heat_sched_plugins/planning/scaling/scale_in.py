"""Select the members that an AutoScalingGroup removes."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from heat_sched_plugins import checker
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.planning.scaling.policy_tracker import (
    Scopes,
    build_scopes,
)
from heat_sched_plugins.planning.scaling.removal import (
    index_by_prefix,
    remove_members,
)
from heat_sched_plugins.planning.scaling.removal_greedy import remove_greedily
from heat_sched_plugins.planning.scaling.removal_model import (
    RemovalModel,
    minimize_cost,
)

__all__ = ['remove_members', 'select_removals']

#: The limit of each search, in the unit of ``PolicyTracker.work``.
_MAX_WORK = 400_000
#: The work of ``checker.assess`` for each member, policy and host.
_CHECKER_WORK = 3


def select_removals(
    problem: Problem,
    placements: Mapping[str, str],
    candidates: Sequence[str],
    count: int,
) -> list[str]:
    """Return the ``count`` candidates whose removal minimizes the cost.

    The cost is the shortfall of the hard policies, then the weighted shortfall
    of the soft ones. Earlier candidates win ties. The result is optimal if the
    distinct choices can be enumerated, and a local optimum otherwise.

    :param candidates: disjoint path prefixes, in Heat's order of removal.
    """
    if not 0 < count < len(candidates):
        return list(candidates[: max(count, 0)])
    scopes = list(build_scopes(problem, placements, candidates).values())
    if _requires_checker(problem, candidates, scopes):
        request = problem.request
        size = len(request.members) * len(request.policies)
        work = _CHECKER_WORK * (size + len(problem.cloud.hosts))
        if math.comb(len(candidates), count) * work <= _MAX_WORK:
            choices = map(list, itertools.combinations(candidates, count))
            assess = functools.partial(_assess_removal, problem, placements)
            return min(choices, key=assess)
    bits = RemovalModel(scopes).bits
    [mask] = minimize_cost(
        scopes,
        [sum(bits[:count])],
        lambda model: [_search_mask(model, count)],
    )
    return list(itertools.compress(candidates, (mask & bit for bit in bits)))


def _requires_checker(
    problem: Problem, candidates: Sequence[str], scopes: Iterable[Scopes]
) -> bool:
    """Return whether a removal has effects that trackers do not model."""
    request = problem.request
    return any(
        tracker.view.shared_domains or tracker.view.overloaded_link_count
        for tracker in set().union(*scopes)
    ) or any(
        not leaf.startswith(f'{prefix}/')
        for prefix, paths in index_by_prefix(
            request.groups, candidates
        ).items()
        for path in paths
        for leaf in request.get_leaves(path)
    )


def _assess_removal(
    problem: Problem, placements: Mapping[str, str], prefixes: Iterable[str]
) -> tuple[int, int]:
    remaining = remove_members(problem, prefixes, placements)
    assessment = checker.assess(remaining, placements)
    hard_shortfall = sum(
        assessment.shortfalls[policy.path]
        for policy in remaining.request.policies
        if not policy.soft
    )
    return hard_shortfall, assessment.soft_cost


def _search_mask(model: RemovalModel, count: int) -> int:
    indexes = range(len(model.bits))
    classes = model.partition_candidates(indexes)
    limit = _MAX_WORK // model.evaluation_work
    if masks := _enumerate_masks(model, classes, count, limit):
        return min(masks, key=lambda mask: (model.get_cost(mask), -mask))
    steps = itertools.repeat(np.array(indexes), count)
    removed = set(remove_greedily(model, steps))
    mask = sum(
        model.bits[index]
        for members in classes
        for index in members[: len(removed.intersection(members))]
    )
    return _improve_mask(model, classes, mask)


def _enumerate_masks(
    model: RemovalModel, classes: list[list[int]], count: int, limit: int
) -> list[int]:
    """Return one mask per distinct choice, or none if they exceed ``limit``.

    Each mask removes the earliest candidates of each class.
    """
    masks = [0]
    unvisited = len(model.bits)
    for members in classes:
        unvisited -= len(members)
        prefixes = [0, *model.accumulate_masks(members)]
        extended = (
            mask | prefix
            for mask in masks
            for missing in [count - mask.bit_count()]
            for prefix in prefixes[max(missing - unvisited, 0) : missing + 1]
        )
        masks = list(itertools.islice(extended, limit + 1))
        if len(masks) > limit:
            return []
    return masks


def _improve_mask(
    model: RemovalModel, classes: list[list[int]], mask: int
) -> int:
    """Swap removed and retained candidates to improve the cost or order."""
    max_work = model.work + _MAX_WORK
    class_masks = [model.accumulate_masks(members)[-1] for members in classes]
    cost = model.get_cost(mask)
    unchanged = 0
    for class_mask in itertools.cycle(class_masks):
        unchanged += 1
        if unchanged > len(classes) or model.work > max_work:
            break
        while retained := class_mask & ~mask:
            earliest = 1 << retained.bit_length() - 1
            # The lowest bit is the latest removed candidate of a class.
            removed = [mask & other for other in class_masks]
            latest = sorted(bits & -bits for bits in removed if bits)
            model.work += len(classes) // 3
            swaps = (
                mask ^ bit ^ earliest
                for bit in latest
                if (cost or bit < earliest) and model.work <= max_work
            )
            for swap in swaps:
                if (model.get_cost(swap), -swap) < (cost, -mask):
                    mask, cost, unchanged = swap, model.get_cost(swap), 0
                    break
            else:
                break
    return mask
