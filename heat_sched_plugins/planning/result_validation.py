"""Validate the structure of a backend's result, and redact its reason."""

import dataclasses
import re
from collections.abc import Mapping

from heat_sched_plugins.exception import BackendFailed
from heat_sched_plugins.model.cloud import ZONE, Cloud
from heat_sched_plugins.model.problem import Problem, Result, Status

_MAX_REASON_LENGTH = 2000

_DEFAULT_REASONS = {
    Status.INFEASIBLE: 'The placement backend found that no plan exists.',
    Status.UNKNOWN: 'The placement backend found no plan in time.',
}


def validate_result(
    result: object, problem: Problem, is_trusted: bool
) -> Result:
    """Return the result without the fields that do not apply to its status.

    The checker validates the placements separately.

    :param is_trusted: whether the backend omits host and domain names from
        its reasons, so that they need no redaction.
    :raises BackendFailed: if the result is malformed, or its conflict has an
        unknown policy.
    """
    if not (isinstance(result, Result) and _is_well_formed(result)):
        raise BackendFailed(
            'The placement backend returned a malformed result.'
        )
    if result.status is Status.PLACED:
        return dataclasses.replace(result, conflict=(), reason='')
    policy_paths = {policy.path for policy in problem.request.policies}
    if not policy_paths.issuperset(result.conflict):
        raise BackendFailed(
            'The placement backend returned a conflict with a policy that '
            'does not exist.'
        )
    reason = result.reason or _DEFAULT_REASONS[result.status]
    if not is_trusted:
        reason = _redact_names(reason, problem.cloud)[:_MAX_REASON_LENGTH]
    return Result(result.status, {}, tuple(result.conflict), reason)


def _is_well_formed(result: Result) -> bool:
    return (
        isinstance(result.status, Status)
        and isinstance(result.placements, Mapping)
        and isinstance(result.conflict, tuple | list)
        and all(
            isinstance(value, str)
            for value in (
                result.reason,
                *result.conflict,
                *result.placements,
                *result.placements.values(),
            )
        )
    )


def _redact_names(text: str, cloud: Cloud) -> str:
    """Replace the names of hosts, providers and domains other than zones."""
    names: set[str] = set()
    zones: set[str] = set()
    for host in cloud.hosts:
        names.update([host.name, host.uuid or ''])
        for child in host.children:
            names.update([child.name, child.uuid or ''])
        # The short form of node1.example.org or of node1@ceph#pool.
        names.add(re.split(r'[.@#]', host.name)[0])
        for level, domain in host.domains.items():
            (zones if level == ZONE else names).add(domain)
    lowercase_text = text.lower()
    names_in_text = [
        name
        for name in names - zones
        if name and name.lower() in lowercase_text
    ]
    if not names_in_text:
        return text
    names_in_text.sort(key=len, reverse=True)
    pattern = '|'.join(map(re.escape, names_in_text))
    return re.sub(
        rf'(?<![^\W_])({pattern})(?![^\W_])', '***', text, flags=re.IGNORECASE
    )
