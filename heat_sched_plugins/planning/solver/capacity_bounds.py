"""The demand of a set of members, and an upper bound on its supply."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from heat_sched_plugins.planning.solver.affinity_components import (
    AffinityComponent,
)
from heat_sched_plugins.planning.solver.constraints.base import Constraint
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IntArray,
    Mask,
    Vector,
)
from heat_sched_plugins.planning.solver.search_state import SearchState


class DemandBound(NamedTuple):
    """A necessary condition: the supply must reach ``amount``.

    The unit is a domain of ``constraint`` or a unit of ``resource``. If
    neither is set, it is the capacity for one of the identical ``members``.
    """

    members: Sequence[int]
    amount: int
    #: An upper bound for each domain.
    supply: Vector
    constraint: Constraint | None = None
    resource: str | None = None


def iter_demand_bounds(
    state: SearchState,
    members: Sequence[int],
    component: AffinityComponent | None = None,
) -> Iterator[DemandBound]:
    """Yield the necessary conditions for placing ``members``.

    :param component: its level defines the domains of each ``supply``. By
        default the whole cloud is one domain.
    """
    indexed = state.indexed
    domains: IntArray = np.zeros(len(indexed.hosts), np.intp)
    domain_count = 1
    if component:
        domains = component.level.domains
        domain_count = component.level.no_domain + 1

    members_by_constraint = collections.defaultdict(list)
    for member in members:
        for constraint in state.constraints_by_member[member]:
            if constraint.is_hard and member in constraint.units_by_member:
                members_by_constraint[constraint].append(member)
    for constraint, constrained in members_by_constraint.items():
        if (amount := constraint.get_min_domains(set(constrained))) > 1:
            unassigned = state.list_unassigned(constrained)
            usable = state.get_max_members_per_host(unassigned) > 0
            occupied = map(state.hosts.__getitem__, constrained)
            usable[[host for host in occupied if host != UNASSIGNED]] = True
            pairs = constraint.level.domains * domain_count + domains
            # Sorting is several times as fast as np.unique.
            pairs = np.sort(pairs[usable])
            domain_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            supply = np.bincount(
                domain_pairs % domain_count, minlength=domain_count
            )
            yield DemandBound(constrained, amount, supply, constraint)

    unassigned = state.list_unassigned(members)
    for resource, free, demand in zip(
        indexed.resources, state.free, indexed.demand, strict=True
    ):
        if requesters := [member for member in unassigned if demand[member]]:
            allowed = state.get_allowed_hosts(requesters)
            yield DemandBound(
                requesters,
                int(demand[requesters].sum()),
                np.bincount(
                    domains, np.maximum(free, 0) * allowed, domain_count
                ),
                resource=resource,
            )

    identical_members = collections.defaultdict(list)
    allowed_hosts = state.subproblem.allowed_hosts
    for member in unassigned:
        key = indexed.shapes[member], id(allowed_hosts[member])
        identical_members[key].append(member)
    for identical in identical_members.values():
        max_counts = state.get_max_members_per_host(identical)
        yield DemandBound(
            identical,
            len(identical),
            np.bincount(domains, max_counts, domain_count),
        )


def find_viable_hosts(
    state: SearchState,
    component: AffinityComponent,
    bounds: Sequence[DemandBound] = (),
) -> Mask:
    """Return the hosts whose domain may fit a single-domain component.

    :param bounds: the component's demand bounds, if the caller has them.
    """
    is_viable = np.ones(component.level.no_domain + 1, bool)
    for domain in component.used_domains:
        is_viable &= np.arange(len(is_viable)) == domain
    for bound in bounds or iter_demand_bounds(
        state, component.members, component
    ):
        is_viable &= bound.supply >= bound.amount
    return is_viable[component.level.domains]
