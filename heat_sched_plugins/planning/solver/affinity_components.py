"""Sets of members that hard domain limits confine to the same domains."""

import collections
from collections.abc import Sequence

from heat_sched_plugins.planning.solver.components import (
    find_connected_components,
)
from heat_sched_plugins.planning.solver.constraints.base import Constraint


class AffinityComponent:
    """The members of constraints that share ``max_domains`` domains."""

    def __init__(
        self, constraints: Sequence[Constraint], max_domains: int
    ) -> None:
        self.constraints = constraints
        self.level = constraints[0].level
        #: The name of the level in the policies.
        self.level_name = constraints[0].policy.level
        self.max_domains = max_domains
        self.members = list(
            dict.fromkeys(m for c in constraints for m in c.members)
        )
        #: The number of assigned members in each domain that has any.
        self.used_domains: dict[int, int] = {}


def find_affinity_components(
    constraints: Sequence[Constraint],
) -> list[AffinityComponent]:
    """Return the components of the hard domain limits, largest first.

    Single-domain limits at one level are merged if their members overlap.
    """
    components = []
    single_domain_by_level = collections.defaultdict(list)
    for constraint in constraints:
        if constraint.is_hard and (limit := constraint.domain_limit):
            if limit.max_domains == 1:
                single_domain_by_level[constraint.level].append(constraint)
            else:
                components.append(
                    AffinityComponent([constraint], limit.max_domains)
                )
    for same_level in single_domain_by_level.values():
        components += (
            AffinityComponent(overlapping, 1)
            for overlapping in find_connected_components(
                same_level, lambda constraint: constraint.members
            )
        )
    return sorted(
        components, key=lambda c: (-len(c.members), c.level.no_domain)
    )
