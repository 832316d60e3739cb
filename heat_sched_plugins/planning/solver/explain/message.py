"""Build a rejection: the conflict, its cause and a suggested relaxation."""

import collections
from collections.abc import Iterator, Sequence

from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.model.problem import Result, Status
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.descriptions import (
    describe_members,
    describe_policies,
    describe_policy,
)
from heat_sched_plugins.planning.solver.explain.conflict import (
    minimize_conflict,
)
from heat_sched_plugins.planning.solver.explain.oracle import FeasibilityOracle
from heat_sched_plugins.planning.solver.explain.relaxation import (
    suggest_relaxation,
)
from heat_sched_plugins.planning.solver.host_causes import (
    find_fragmented_resource,
    list_host_causes,
)
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.search_state import SearchState
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: The number of shapes whose unusable hosts a rejection describes.
_MAX_DESCRIBED_SHAPES = 3


def build_rejection(
    oracle: FeasibilityOracle, policies: Sequence[Policy]
) -> Result:
    """Return the result of an infeasible problem.

    :param policies: hard policies that are proved infeasible together.
    """
    conflict, is_minimal = minimize_conflict(oracle, policies)
    sentences = list(_describe_cause(oracle, conflict))
    sentences.extend(_describe_hosts(oracle.indexed, conflict))
    if not is_minimal and len(conflict) > 1:
        sentences.append(
            'The conflict is not proved minimal: a subset of these policies '
            'may also be infeasible.'
        )
    sentences.extend(_describe_relaxation(oracle, conflict))
    return Result(
        Status.INFEASIBLE,
        conflict=tuple(policy.path for policy in conflict),
        reason=' '.join(sentences),
    )


def _describe_cause(
    oracle: FeasibilityOracle, conflict: Sequence[Policy]
) -> Iterator[str]:
    if proof := oracle.find_counting_proof(conflict):
        yield proof
        if unnamed := [p for p in conflict if describe_policy(p) not in proof]:
            yield f'This is caused by {describe_policies(unnamed)}.'
    elif conflict:
        together = ' together' if len(conflict) > 1 else ''
        groups = format_names(_describe_groups(oracle.indexed, conflict))
        yield (
            f'No placement satisfies {describe_policies(conflict)}{together} '
            f'within the free capacity: {groups}.'
        )
    else:
        yield _describe_fragmentation(oracle.indexed)


def _describe_hosts(
    indexed: IndexedProblem, conflict: Sequence[Policy]
) -> Iterator[str]:
    """Yield why the conflict's members cannot use more hosts or capacity."""
    state = SearchState(Subproblem(indexed, conflict))
    allowed_hosts = state.subproblem.allowed_hosts
    constrained = {m for c in state.subproblem.constraints for m in c.members}
    # The proof has already listed the causes for a member with no host.
    without_host = [m for m, hosts in allowed_hosts.items() if not hosts.any()]
    members_by_shape = collections.defaultdict(list)
    for member in without_host[:1] or indexed.new_members:
        if without_host or not conflict or member in constrained:
            key = indexed.shapes[member], id(allowed_hosts[member])
            members_by_shape[key].append(member)
    # The members with the fewest hosts are the most likely cause.
    for members in sorted(
        members_by_shape.values(), key=lambda m: allowed_hosts[m[0]].sum()
    )[:_MAX_DESCRIBED_SHAPES]:
        names = describe_members(indexed, members)
        causes = [] if without_host else list_host_causes(state, members[0])
        if causes:
            yield f'Of the hosts for {names}, {", ".join(causes)}.'
        if fragmented := find_fragmented_resource(state, members):
            resource, total = fragmented
            yield (
                f'The {total} free {resource} would suffice for {names}, but '
                f'are fragmented across hosts.'
            )


def _describe_groups(
    indexed: IndexedProblem, conflict: Sequence[Policy]
) -> Iterator[str]:
    """Yield each policy's numbers of members and of available domains."""
    state = SearchState(Subproblem(indexed, conflict))
    for constraint in state.subproblem.constraints:
        policy = constraint.policy
        new_members = state.list_unassigned(constraint.members)
        text = (
            f'{policy.path} has {format_count(len(new_members), "new member")}'
        )
        if existing_count := len(constraint.members) - len(new_members):
            text += f' and {existing_count} existing'
        if policy.has_level:
            hosts = state.get_allowed_hosts(new_members)
            domain_count = len(set(constraint.level.domains[hosts].tolist()))
            domains = format_count(domain_count, policy.level)
            text += f' for {domains} with free capacity'
        yield text


def _describe_fragmentation(indexed: IndexedProblem) -> str:
    totals = indexed.demand[:, indexed.new_members].sum(axis=1)
    demand = format_names(
        f'{amount} {resource}'
        for amount, resource in zip(totals, indexed.resources, strict=True)
    )
    return (
        f'{describe_members(indexed, indexed.new_members)} need {demand}. The '
        f'total free capacity is sufficient, but too fragmented to fit all of '
        f'them.'
    )


def _describe_relaxation(
    oracle: FeasibilityOracle, conflict: Sequence[Policy]
) -> Iterator[str]:
    all_policies = oracle.indexed.problem.request.policies
    if relaxation := suggest_relaxation(oracle, conflict, all_policies):
        yield f'The request is feasible with {relaxation}.'
    elif relaxation := suggest_relaxation(oracle, conflict, conflict):
        yield (
            f'Setting {relaxation} resolves this conflict, but other policies '
            f'may also need a change.'
        )
