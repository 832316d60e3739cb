"""Fast infeasibility proofs that compare demand with supply.

Each proof is a sentence for the user. It names no host, and no domain other
than a zone.
"""

from collections.abc import Iterator

import numpy as np

from heat_sched_plugins import checker
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.planning.solver.affinity_components import (
    AffinityComponent,
)
from heat_sched_plugins.planning.solver.capacity_bounds import (
    DemandBound,
    find_viable_hosts,
    iter_demand_bounds,
)
from heat_sched_plugins.planning.solver.constraints.base import Constraint
from heat_sched_plugins.planning.solver.descriptions import (
    describe_members,
    describe_policies,
    describe_policy,
)
from heat_sched_plugins.planning.solver.host_causes import list_host_causes
from heat_sched_plugins.planning.solver.search_state import SearchState


def prove_infeasible(state: SearchState) -> str | None:
    """Return why the subproblem is infeasible, if counting proves it.

    As a side effect, restrict each single-domain affinity component to the
    domains that may fit it.

    :param state: must have no new member assigned.
    """
    return next(_iter_proofs(state), None)


def _iter_proofs(state: SearchState) -> Iterator[str]:
    hard_constraints = [c for c in state.subproblem.constraints if c.is_hard]
    for constraint in hard_constraints:
        yield from _check_group(state, constraint)
    yield from _check_allowed_hosts(state)
    yield from _check_cloud_capacity(state)
    for component in state.components:
        yield from _check_domain_capacity(state, component)
    if state.components:
        # The components' restrictions can have reduced the supply.
        yield from _check_cloud_capacity(state)
    for constraint in hard_constraints:
        if constraint.get_lower_bound(state):
            unassigned = state.list_unassigned(constraint.members)
            yield (
                f'{describe_policy(constraint.policy)} leaves too little '
                f'usable capacity for '
                f'{describe_members(state.indexed, unassigned)}.'
            )


def _check_group(state: SearchState, constraint: Constraint) -> Iterator[str]:
    """Yield why no amount of capacity would satisfy ``constraint``."""
    if deficit := constraint.find_member_deficit():
        required, actual = deficit
        yield (
            f'{describe_policy(constraint.policy)} needs {required} members, '
            f'but its group has {actual}.'
        )
    if constraint.get_shortfall():
        paths = format_names(_list_conflicting_paths(state, constraint))
        yield (
            f'The existing members already violate '
            f'{describe_policy(constraint.policy)}, and planning does not '
            f'move them: {paths}.'
        )


def _list_conflicting_paths(
    state: SearchState, constraint: Constraint
) -> list[str]:
    """Return the existing members that take part in a policy's violation."""
    problem, policy = state.indexed.problem, constraint.policy
    placements = {
        path: member.host
        for path, member in problem.request.members.items()
        if member.host
    }
    view = checker.ViewBuilder(problem, placements).build_view(policy)
    paths = dict.fromkeys(
        leaf
        for violation in policy.iter_violations(view)
        for leaf in violation.leaves
    )
    return list(paths or view.domains)


def _check_allowed_hosts(state: SearchState) -> Iterator[str]:
    """For each member with no allowed host, count the hosts by cause."""
    indexed = state.indexed
    for member in state.subproblem.members:
        if state.subproblem.allowed_hosts[member].any():
            continue
        causes = list_host_causes(state, member)
        detail = (
            ', '.join(causes) or 'the cloud has none for this kind of member'
        )
        yield (
            f'No host is available for {describe_members(indexed, [member])}: '
            f'{detail}.'
        )


def _check_cloud_capacity(state: SearchState) -> Iterator[str]:
    members = dict.fromkeys(state.subproblem.members)
    for constraint in state.subproblem.constraints:
        members.update(dict.fromkeys(constraint.members))
    for bound in iter_demand_bounds(state, list(members)):
        supply = int(bound.supply[0])
        if supply < bound.amount:
            if bound.constraint:
                verb = 'is' if supply == 1 else 'are'
                detail = f'only {supply} {verb} available to them'
            elif bound.resource:
                detail = f'the eligible hosts have only {supply} free'
            else:
                detail = (
                    f'the eligible hosts have capacity for only {supply}'
                    f'{_describe_limiting_resource(state, bound)}'
                )
            yield f'{_describe_demand(state, bound)}, but {detail}.'


def _check_domain_capacity(
    state: SearchState, component: AffinityComponent
) -> Iterator[str]:
    used = list(component.used_domains)
    additional_count = component.max_domains - len(used)
    if additional_count < 0:
        yield (
            f'{_describe_limit(component)}, but the existing members use '
            f'{len(used)}.'
        )
    bounds = list(iter_demand_bounds(state, component.members, component))
    for bound in bounds:
        unused_supply = np.sort(np.delete(bound.supply, used))[::-1]
        supply = int(
            bound.supply[used].sum() + unused_supply[:additional_count].sum()
        )
        if supply < bound.amount:
            if bound.constraint:
                level = bound.constraint.policy.level
                detail = f'{format_count(supply, level)} available'
            elif bound.resource:
                detail = f'{supply} free'
            else:
                detail = f'capacity for {supply}'
            yield (
                f'{_describe_demand(state, bound)}, but '
                f'{_describe_limit(component)}, and '
                f'{_describe_best_domains(component)} {detail}.'
            )
    if component.max_domains == 1:
        viable_hosts = find_viable_hosts(state, component, bounds)
        if not viable_hosts.any():
            unassigned = state.list_unassigned(component.members)
            yield (
                f'{_describe_limit(component)}, but no single '
                f'{component.level_name} can fit all of '
                f'{describe_members(state.indexed, unassigned)}.'
            )
        state.subproblem.restrict_hosts(component.members, viable_hosts)


def _describe_limit(component: AffinityComponent) -> str:
    policies = describe_policies(c.policy for c in component.constraints)
    verb = 'allows' if len(component.constraints) == 1 else 'allow'
    domains = format_count(component.max_domains, component.level_name)
    return f'{policies} {verb} {domains}'


def _describe_best_domains(component: AffinityComponent) -> str:
    level = component.level_name
    if component.max_domains > 1:
        return f'the best {format_count(component.max_domains, level)} have'
    if component.used_domains:
        return f'the {level} of the existing members has'
    return f'the largest {level} has'


def _describe_demand(state: SearchState, bound: DemandBound) -> str:
    if constraint := bound.constraint:
        units = {
            u for m in bound.members for u in constraint.units_by_member[m]
        }
        return (
            f'{describe_policy(constraint.policy)} needs '
            f'{format_count(bound.amount, constraint.policy.level)} for '
            f'{format_count(len(units), "member")}'
        )
    verb = 'needs' if len(bound.members) == 1 else 'need'
    if bound.resource:
        demand = f'{bound.amount} {bound.resource}'
    else:
        demand = f'capacity for {format_count(bound.amount, "member")}'
    return f'{describe_members(state.indexed, bound.members)} {verb} {demand}'


def _describe_limiting_resource(state: SearchState, bound: DemandBound) -> str:
    """Name the resource class that fits the fewest of identical members."""
    indexed, member = state.indexed, bound.members[0]
    eligible = indexed.get_host_mask(indexed.shapes[member].hosts)
    capacities = {
        f' (each needs {amount} {name})': int((free[eligible] // amount).sum())
        for name, free, amount in zip(
            indexed.resources,
            indexed.free,
            indexed.demand[:, member],
            strict=True,
        )
        if amount
    }
    return min(capacities, key=capacities.__getitem__, default='')
