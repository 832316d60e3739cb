"""Reject a request that is malformed or too large to plan."""

import dataclasses
import graphlib
from collections.abc import Mapping, Sequence

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.request import Group, Policy, Request

MAX_MEMBERS = 20_000
MAX_GROUPS = 10_000
MAX_POLICIES = 10_000
MAX_NESTING = 32
#: Each server or volume counts once for each group and policy that covers it.
MAX_MEMBERSHIPS = 1_000_000


def validate_groups(groups: Mapping[str, Group]) -> None:
    """Validate the nesting of groups.

    :raises InvalidInput: if it has a cycle or exceeds ``MAX_NESTING``.
    """
    subgroups = {
        path: [member for member in group.members if member in groups]
        for path, group in groups.items()
        if not groups.keys().isdisjoint(group.members)
    }
    try:
        order = list(graphlib.TopologicalSorter(subgroups).static_order())
    except graphlib.CycleError as error:
        cycle = ' contains '.join(reversed(error.args[1]))
        raise InvalidInput(f'The groups form a cycle: {cycle}.') from None
    depths: dict[str, int] = {}
    for path in order:
        subgroup_depths = [depths[g] for g in subgroups.get(path, ())]
        depths[path] = 1 + max(subgroup_depths, default=0)
        if depths[path] > MAX_NESTING:
            raise InvalidInput(
                f'Group {path} nests groups more than {MAX_NESTING} deep.'
            )


def normalize_level(policy: Policy, levels: Sequence[str]) -> Policy:
    """Return the policy with its level in the letter case of ``levels``.

    :raises InvalidInput: if ``levels`` does not contain it in any case.
    """
    if policy.level in levels:
        return policy
    for level in levels:
        if level.lower() == policy.level.lower():
            return dataclasses.replace(policy, level=level)
    raise InvalidInput(
        f'Policy {policy.path}: this cloud has no level {policy.level!r}; '
        f'the allowed levels are {", ".join(levels)}.'
    )


def validate_request(request: Request, levels: Sequence[str]) -> Request:
    """Return the request with its policies' levels normalized.

    :raises InvalidInput: if it exceeds a limit, has a cycle of groups, or
        refers to an unknown member, group or level.
    """
    _validate_count(len(request.members), MAX_MEMBERS, 'servers and volumes')
    _validate_count(len(request.groups), MAX_GROUPS, 'groups')
    _validate_count(len(request.policies), MAX_POLICIES, 'policies')
    validate_groups(request.groups)
    for group in request.groups.values():
        for member in group.members:
            if member not in request.members and member not in request.groups:
                raise InvalidInput(
                    f'Group {group.path}: {member} is not a server, volume or '
                    f'group.'
                )
    for policy in request.policies:
        if policy.group not in request.groups:
            raise InvalidInput(
                f'Policy {policy.path}: {policy.group} is not a group.'
            )
    membership_count = 0
    for path in (*request.groups, *(p.group for p in request.policies)):
        membership_count += len(request.get_leaves(path))
        if membership_count > MAX_MEMBERSHIPS:
            raise InvalidInput(
                f'The groups and policies of this stack cover more than '
                f'{MAX_MEMBERSHIPS} members in total, which is the limit.'
            )
    policies = tuple(normalize_level(p, levels) for p in request.policies)
    if policies == request.policies:
        return request
    return dataclasses.replace(request, policies=policies)


def _validate_count(count: int, limit: int, plural_noun: str) -> None:
    if count > limit:
        raise InvalidInput(
            f'The stack has {count} {plural_noun}; the limit is {limit}.'
        )
