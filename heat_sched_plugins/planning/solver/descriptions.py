"""Format policies and members for messages, in a template's terms."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem

_COMMON_FIELDS = {field.name for field in dataclasses.fields(Policy)}


def describe_policy(policy: Policy) -> str:
    """Return "apart (anti-affinity, level: rack, max_per_domain: 1)"."""
    names = [
        field.name
        for field in dataclasses.fields(policy)
        if field.name not in _COMMON_FIELDS
    ]
    if policy.has_level:
        names.insert(0, 'level')
    properties = (
        f'{name}: {_format_value(getattr(policy, name))}' for name in names
    )
    return f'{policy.path} ({", ".join([policy.type, *properties])})'


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        return '{' + format_names(f'{k}: {v}' for k, v in value.items()) + '}'
    return str(value)


def describe_policies(policies: Iterable[Policy]) -> str:
    """Describe one or more policies, joined by commas and "and"."""
    *others, last = map(describe_policy, policies)
    return f'{format_names(others)} and {last}' if others else last


def describe_members(indexed: IndexedProblem, members: Sequence[int]) -> str:
    """Return "db1, db2 (flavor m1.large)"."""
    paths = format_names(indexed.paths[member] for member in members)
    labels = dict.fromkeys(indexed.shapes[member].label for member in members)
    return f'{paths} ({format_names(labels)})'
