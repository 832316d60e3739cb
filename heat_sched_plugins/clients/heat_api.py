"""The requests of the operator commands to Heat's REST API.

All functions translate client errors as ``translate_api_errors`` does.
"""

from typing import Any

from heat_sched_plugins.clients import api_errors, factory, sessions


def list_stack_names() -> dict[str, str]:
    """Return the name of each root stack, by its ID."""
    # Heat paginates only if the request has a limit.
    stacks = _get_json('/stacks', show_hidden=True)['stacks']
    return {stack['id']: stack['stack_name'] for stack in stacks}


def list_resource_types() -> list[str]:
    """Return the names of the resource types that Heat has registered."""
    return list(_get_json('/resource_types')['resource_types'])


def get_property_names(resource_type: str) -> set[str]:
    """Return the names of a resource type's properties."""
    return set(_get_json(f'/resource_types/{resource_type}')['properties'])


def _get_json(path: str, **query: object) -> Any:
    heat = factory.create_heat_adapter(
        sessions.get_session(), sessions.get_settings()
    )
    with api_errors.translate_api_errors('Heat'):
        return heat.get(path, params=query).json()
