"""The predicates of Nova's JsonFilter and SimpleCIDRAffinityFilter."""

import contextlib
import ipaddress
import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from heat_sched_plugins.model.cloud import Host
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning.matching.host_filter import (
    HostPredicate,
    build_predicate,
)

#: In characters. Only Nova evaluates a longer query, at boot.
MAX_QUERY_LENGTH = 1024

_COMPARISONS: Mapping[str, Callable[[Any, Any], bool]] = {
    '=': operator.eq,
    '<': operator.lt,
    '>': operator.gt,
    '<=': operator.le,
    '>=': operator.ge,
}


def list_variables(member: Member) -> list[str]:
    """Return the names of the host capabilities that the hints read."""
    query = member.host_hints.get('query', '')[:MAX_QUERY_LENGTH]
    names = set(re.findall(r'"\$([^"]*)"', query))
    if member.host_hints.get('build_near_host_ip'):
        names.add('host_ip')
    return sorted(names)


def iter_predicates(
    member: Member, rules: SchedulerRules
) -> Iterator[HostPredicate]:
    """Apply the hints whose filters Nova has enabled.

    A host passes if it does not report a value that a hint reads.
    """
    hints = member.host_hints
    address = hints.get('build_near_host_ip')
    if address and rules.has_filter('SimpleCIDRAffinityFilter'):
        network = address + hints.get('cidr', '/24')
        yield build_predicate(
            'are outside the network of the hint build_near_host_ip',
            (_get_values, 'host_ip'),
            lambda values: not values or _is_in_network(values[0], network),
        )
    query = hints.get('query', '')
    if 0 < len(query) <= MAX_QUERY_LENGTH and rules.has_filter('JsonFilter'):
        names = list_variables(member)
        yield build_predicate(
            'do not match the hint query',
            (_get_values, *names),
            lambda values: (
                values is None
                or _matches_query(query, dict(zip(names, values, strict=True)))
            ),
        )


def _get_values(host: Host, *names: str) -> tuple[object, ...] | None:
    """Return None unless each capability is a number or a string."""
    values = tuple(map(host.capabilities.get, names))
    is_scalar = all(isinstance(value, int | float | str) for value in values)
    return values if is_scalar else None


def _is_in_network(address: str, network: str) -> bool:
    # ipaddress rejects some notations that Nova accepts.
    with contextlib.suppress(ValueError):
        parsed_network = ipaddress.ip_network(network, strict=False)
        return ipaddress.ip_address(address) in parsed_network
    return True


def _matches_query(query: str, variables: Mapping[str, object]) -> bool:
    # A cloud file has numbers as text, so a type error proves nothing.
    with contextlib.suppress(LookupError, TypeError, ValueError):
        result = _evaluate_expression(json.loads(query), variables)
        return any(result) if isinstance(result, list) else bool(result)
    return True


def _evaluate_expression(
    expression: Any, variables: Mapping[str, object]
) -> object:
    if not expression:
        return True
    command, *operands = expression
    values = []
    for operand in operands:
        if isinstance(operand, list):
            values.append(_evaluate_expression(operand, variables))
        elif isinstance(operand, str) and operand.startswith('$'):
            values.append(variables[operand[1:]])
        elif operand not in (None, ''):
            values.append(operand)
    if command == 'not':
        return [not value for value in values]
    if command in ('and', 'or'):
        return all(values) if command == 'and' else any(values)
    if len(values) < 2:
        return False
    if command == 'in':
        return values[0] in values[1:]
    return all(_COMPARISONS[command](values[0], v) for v in values[1:])
