"""Shortfall terms and violation messages that the policy types share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.model.group_view import GroupView, Violation
from heat_sched_plugins.model.request import Policy


def triangular_penalty(excess: int) -> int:
    """Return 1 + 2 + ... + ``excess``, or 0 if ``excess`` is not positive.

    Several small excesses thus cost less than one large excess.
    """
    return excess * (excess + 1) // 2 if excess > 0 else 0


def get_overfull_domains(view: GroupView, limit: int) -> dict[str, int]:
    """Return the member count of each domain in which it exceeds ``limit``."""
    return {
        domain: len(members)
        for domain, members in view.members_by_domain.items()
        if len(members) > limit
    }


def describe_member_counts(counts: Mapping[str, int], level: str) -> str:
    """Return "1 rack has 2 members" or "2 racks have up to 3 members"."""
    verb = 'has' if len(counts) == 1 else 'have up to'
    members = format_count(max(counts.values()), 'member')
    return f'{format_count(len(counts), level)} {verb} {members}'


def iter_missing_domain_violations(
    leaves: Sequence[str], level: str
) -> Iterator[Violation]:
    """Yield one violation if any ``leaves`` have no domain at ``level``."""
    if leaves:
        members = format_count(len(leaves), 'member')
        yield Violation(f'no {level} is defined for {members}', leaves)


def format_violation_prefix(path: str, type_name: str) -> str:
    """Return the text with which ``format_violations`` starts."""
    return f'Policy {path} ({type_name}) is violated: '


def format_violations(policy: Policy, violations: Iterable[Violation]) -> str:
    """Return one sentence that explains why ``policy`` is violated."""
    clauses = '; '.join(map(_format_violation, violations))
    return f'{format_violation_prefix(policy.path, policy.type)}{clauses}.'


def _format_violation(violation: Violation) -> str:
    clause = f'{violation.description} ({format_names(violation.leaves)})'
    if violation.requirement:
        return f'{clause}, and {violation.requirement}'
    return clause
