"""Explain, by counts of hosts, why members cannot use the other hosts."""

from collections.abc import Iterator, Sequence

import numpy as np

from heat_sched_plugins.model.formatting import format_clause
from heat_sched_plugins.planning.solver.descriptions import describe_policy
from heat_sched_plugins.planning.solver.indexed_problem import Mask
from heat_sched_plugins.planning.solver.search_state import SearchState


def list_host_causes(state: SearchState, member: int) -> list[str]:
    """Return a clause, such as "8 lack trait X", for each cause.

    A host is counted under the first cause that applies to it.
    """
    shape = state.indexed.shapes[member]
    causes = [format_clause(n, c) for c, n in shape.ruled_out.items() if n]
    remaining = state.indexed.get_host_mask(shape.hosts)
    for cause, passed in _iter_conditions(state, member):
        if failed_count := int(np.count_nonzero(remaining & ~passed)):
            causes.append(format_clause(failed_count, cause))
        remaining = remaining & passed
    return causes


def find_fragmented_resource(
    state: SearchState, members: Sequence[int]
) -> tuple[str, int] | None:
    """Return a resource class that suffices only in total, and that total.

    :param members: new members that have the same shape.
    """
    indexed, count = state.indexed, len(members)
    eligible = indexed.get_host_mask(indexed.shapes[members[0]].hosts)
    fragmented = None
    for name, free, amount in zip(
        indexed.resources,
        indexed.free[:, eligible],
        indexed.demand[:, members[0]],
        strict=True,
    ):
        if free.sum() < amount * count:
            return None
        if amount and (free // amount).sum() < count:
            fragmented = fragmented or (name, int(free.sum()))
    return fragmented


def _iter_conditions(
    state: SearchState, member: int
) -> Iterator[tuple[str, Mask]]:
    """Yield each cause, with the hosts to which it does not apply."""
    indexed = state.indexed
    for name, free, amount in zip(
        indexed.resources, indexed.free, indexed.demand[:, member], strict=True
    ):
        cause = f'have insufficient free {name} ({amount} requested)'
        yield cause, free >= amount
    for constraint in state.constraints_by_member[member]:
        policy = constraint.policy
        for members, allowed in constraint.iter_host_restrictions():
            if not (constraint.is_hard and member in members):
                continue
            description = describe_policy(policy)
            if policy.has_level:
                cause = f'have no {policy.level}, which {description} requires'
                yield cause, allowed | constraint.level.has_domain
            yield f'are excluded by {description}', allowed
