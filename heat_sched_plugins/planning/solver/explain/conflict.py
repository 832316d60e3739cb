"""Reduce an infeasible set of policies to a minimal conflict."""

from collections.abc import Callable, Sequence

from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.explain.oracle import FeasibilityOracle


def minimize_conflict(
    oracle: FeasibilityOracle, policies: Sequence[Policy]
) -> tuple[list[Policy], bool]:
    """Return an infeasible subset, and whether it is proved minimal.

    :param policies: hard policies that are proved infeasible together.
    """
    # A spread can be infeasible only because the affinity that restricts its
    # domains was removed, and reporting that would mislead the author. So
    # such policies are the first candidates for removal.
    conflict = sorted(policies, key=lambda p: not p.balances_domains)
    if oracle.find_counting_proof(conflict):
        conflict = _remove_redundant(
            conflict, lambda subset: bool(oracle.find_counting_proof(subset))
        )
    conflict = _remove_redundant(
        conflict, lambda subset: oracle.get_status(subset) is Status.INFEASIBLE
    )
    is_minimal = all(
        oracle.get_status([p for p in conflict if p is not policy])
        is Status.PLACED
        for policy in conflict
    )
    return sorted(conflict, key=policies.index), is_minimal


def _remove_redundant(
    conflict: list[Policy], is_infeasible: Callable[[list[Policy]], bool]
) -> list[Policy]:
    """Remove chunks of halving size, until no single policy is removable."""
    chunk_size = len(conflict)
    while conflict:
        previous_size = len(conflict)
        start = 0
        while start < len(conflict):
            subset = conflict[:start] + conflict[start + chunk_size :]
            if is_infeasible(subset):
                conflict = subset
            else:
                start += chunk_size
        if chunk_size == 1 and len(conflict) == previous_size:
            break
        chunk_size = (chunk_size + 1) // 2
    return conflict
