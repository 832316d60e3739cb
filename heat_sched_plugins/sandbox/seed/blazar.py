"""Blazar's prerequisites, and its objects in Nova and Placement."""

from collections.abc import Mapping
from typing import Any

import yaml

from heat_sched_plugins.sandbox.seed.api import ApiClient

_FREE_POOL = 'freepool'


def configure_blazar(api: ApiClient) -> None:
    """Create Blazar's free pool aggregate and write its policy file."""
    api.nova('POST', '/os-aggregates', {'aggregate': {'name': _FREE_POOL}})
    # OS::Blazar::Lease lists hosts as the user. By default only admins may.
    rules = {'blazar:oshosts:get': 'role:reader'}
    api.sandbox.get_policy_file('blazar').write_text(yaml.safe_dump(rules))


def owns_aggregate(aggregate: Mapping[str, Any]) -> bool:
    """Return whether Blazar manages a Nova aggregate."""
    return (
        aggregate['name'] == _FREE_POOL
        or 'blazar:owner' in aggregate['metadata']
    )


def owns_provider(provider: Mapping[str, Any]) -> bool:
    """Return whether Blazar manages a resource provider."""
    return bool(provider['name'].startswith('blazar_'))
