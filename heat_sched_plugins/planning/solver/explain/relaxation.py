"""Find a small change to one policy that makes a request feasible."""

import bisect
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.explain.oracle import FeasibilityOracle


class Relaxation(NamedTuple):
    """A new value for one property of one policy."""

    policy: Policy
    property_name: str
    value: int | str

    def __str__(self) -> str:
        value = 'true' if self.value is True else self.value
        return f'{self.property_name}: {value} on {self.policy.path}'

    def apply_to(self, policies: Sequence[Policy]) -> list[Policy]:
        """Return ``policies`` with this relaxation's policy changed."""
        changes: dict[str, Any] = {self.property_name: self.value}
        relaxed = dataclasses.replace(self.policy, **changes)
        return [relaxed if p is self.policy else p for p in policies]


def suggest_relaxation(
    oracle: FeasibilityOracle,
    conflict: Sequence[Policy],
    policies: Sequence[Policy],
) -> Relaxation | None:
    """Return a change to one of ``conflict`` that makes ``policies`` feasible.

    The first choice is the smallest change to a numeric property, the second
    another ``level``, and the last ``soft: true``.
    """

    def is_feasible(relaxation: Relaxation) -> bool:
        hard = [p for p in relaxation.apply_to(policies) if not p.soft]
        return oracle.get_status(hard) is Status.PLACED

    problem = oracle.indexed.problem
    editable = [policy for policy in conflict if policy.is_editable]
    candidates = []
    for policy in sorted(editable, key=lambda p: p.colocates_members):
        for name, values in policy.iter_relaxations(problem.request):
            if not values:
                continue
            if is_feasible(nearest := Relaxation(policy, name, values[0])):
                return nearest
            if is_feasible(Relaxation(policy, name, values[-1])):
                index = bisect.bisect_left(
                    values,
                    True,
                    key=lambda v: is_feasible(Relaxation(policy, name, v)),  # noqa: B023
                )
                candidates.append(
                    (index, Relaxation(policy, name, values[index]))
                )
    if candidates:
        return min(candidates, key=lambda candidate: candidate[0])[1]
    fallbacks = itertools.chain(
        (
            Relaxation(policy, 'level', level)
            for policy in editable
            for level in policy.get_relaxed_levels(problem.cloud.levels)
        ),
        (Relaxation(policy, 'soft', True) for policy in editable),
    )
    return next(filter(is_feasible, fallbacks), None)
