"""Format the parts of a summary as lines of text."""

from collections.abc import Iterator, Sequence

from heat_sched_plugins.model.cloud import HOST
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.policies.violations import (
    format_violation_prefix,
)
from heat_sched_plugins.report.summary import (
    DomainEntry,
    FailureImpact,
    HealthEntry,
    PolicyEntry,
)

_STATE_LABELS = {
    'kept': 'satisfied',
    'short': 'violated (soft)',
    'broken': 'violated',
}


def get_state_label(state: str) -> str:
    """Return the label in tables and SVG for a ``PolicyEntry`` state."""
    return _STATE_LABELS[state]


def format_domain_tree(domains: Sequence[DomainEntry]) -> Iterator[str]:
    """Yield one line per domain, indented by its depth."""
    for domain in domains:
        names = domain.get('names', {})
        members = ', '.join(
            format_member(path, names.get(path)) for path in domain['members']
        )
        if domain['level'] == HOST and domain['name'] is None:
            yield members
            continue
        title = _format_domain(domain['level'], domain['name'])
        yield f'{title}: {members}' if members else title
        for line in format_domain_tree(domain['domains']):
            yield f'  {line}'


def format_member(path: str, server_name: str | None) -> str:
    """Return ``path``, followed by ``server_name`` if that differs."""
    return path if server_name in (None, path) else f'{path} ({server_name})'


def format_health(entries: Sequence[HealthEntry]) -> Iterator[str]:
    """Yield one line per entry, starting with its state."""
    for entry in entries:
        yield f'{entry["state"]}: {entry["detail"]}'


def format_policies(policies: Sequence[PolicyEntry]) -> Iterator[str]:
    """Yield one line per policy, starting with its state."""
    for policy in policies:
        yield f'{get_state_label(policy["state"])}: {describe_policy(policy)}'


def describe_policy(policy: PolicyEntry) -> str:
    """Return the policy's path and type, and its violation or its scope."""
    path, type_name = policy['path'], policy['type']
    title = f'{path} ({type_name}): '
    if detail := policy['detail']:
        # The state is shown beside this text, so do not repeat it.
        prefix = format_violation_prefix(path, type_name)
        return detail.replace(prefix, title, 1)
    level = f', by {policy["level"]}' if policy['level'] else ''
    return f'{title}group {policy["group"]}{level}'


def format_failure_impacts(impacts: Sequence[FailureImpact]) -> Iterator[str]:
    """Yield one line per domain, with the members that would fail with it."""
    for impact in impacts:
        group_counts = format_names(
            f'{failed_count} of {member_count} in {group}'
            for group, (failed_count, member_count) in impact['groups'].items()
        )
        title = _format_domain(impact['level'], impact['name'])
        yield f'{title}: {group_counts or format_names(impact["members"])}'


def _format_domain(level: str, name: str | None) -> str:
    if name is None:
        return f'no {level}'
    # A domain alias already starts with its level.
    return name if name.startswith(f'{level}-') else f'{level} {name}'
