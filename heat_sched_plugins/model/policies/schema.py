"""The registry of policy types, and their conversion from properties."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import HOST
from heat_sched_plugins.model.policies import property_schema
from heat_sched_plugins.model.policies.affinity import Affinity
from heat_sched_plugins.model.policies.anti_affinity import AntiAffinity
from heat_sched_plugins.model.policies.exclusive import Exclusive
from heat_sched_plugins.model.policies.lease import Lease
from heat_sched_plugins.model.policies.pin import Pin
from heat_sched_plugins.model.policies.require import Require
from heat_sched_plugins.model.policies.spread import Spread
from heat_sched_plugins.model.policies.survive import Survive
from heat_sched_plugins.model.policies.traffic import Traffic
from heat_sched_plugins.model.request import Policy, PolicyOrigin

#: The policy classes, by the value of the ``type`` property.
POLICY_TYPES: dict[str, type[Policy]] = {
    policy_class.type: policy_class
    for policy_class in (
        Affinity,
        AntiAffinity,
        Spread,
        Survive,
        Exclusive,
        Require,
        Traffic,
        Pin,
        Lease,
    )
}

_NON_PROPERTY_FIELDS = ('path', 'group', 'origin')

#: The parsers of the properties that ``Policy`` itself declares.
_COMMON_PARSERS: Mapping[str, property_schema.PropertyParser] = {
    'level': property_schema.parse_level,
    'soft': property_schema.parse_boolean,
    'weight': property_schema.parse_integer,
}

#: The paths of implicit policies, which are part of the stored format.
_IMPLICIT_PATH_PATTERNS = {
    PolicyOrigin.NOVA_SERVER_GROUP: r'Nova server group .+',
    PolicyOrigin.SCHEDULER_HINT: r'the \w+_host hint of .+ to .+',
    PolicyOrigin.VOLUME_ATTACHMENT: r'the zone of .+ and .+',
    PolicyOrigin.VOLUME_SOURCE: r'the source of .+',
}


def parse_policy(
    path: str,
    group: str,
    properties: Mapping[str, object],
    origin: PolicyOrigin = PolicyOrigin.POLICY_RESOURCE,
) -> Policy:
    """Build a policy from template properties. None values are ignored.

    :raises InvalidInput: if a property is missing, unknown or invalid.
    """
    values = {
        name: value
        for name, value in properties.items()
        if value is not None and name != 'group'
    }
    try:
        policy_class = _get_policy_class(values.pop('type', None))
        arguments = _parse_properties(policy_class, values)
        return policy_class(path=path, group=group, origin=origin, **arguments)
    except ValueError as error:
        raise InvalidInput(f'Policy {path}: {error}.') from None


def serialize_policy(policy: Policy) -> dict[str, Any]:
    """Return the type and the properties of a policy as JSON-safe values."""
    properties: dict[str, Any] = {'type': policy.type}
    for name in _get_property_fields(type(policy)):
        value = getattr(policy, name)
        properties[name] = dict(value) if isinstance(value, Mapping) else value
    return properties


def deserialize_policy(
    path: str, group: str, properties: Mapping[str, object]
) -> Policy:
    """Build a policy from the result of ``serialize_policy``.

    The stored format has no origin, so it is derived from ``path``.
    """
    return parse_policy(path, group, properties, _infer_origin(path, group))


def get_property_schemas() -> dict[str, property_schema.PropertySchema]:
    """Return the type-specific properties of all policy types, by name."""
    return {
        name: field.metadata[property_schema.SCHEMA_KEY]
        for policy_class in POLICY_TYPES.values()
        for name, field in _get_property_fields(policy_class).items()
        if name not in _COMMON_PARSERS
    }


def _infer_origin(path: str, group: str) -> PolicyOrigin:
    # Only OS::Scheduler::Policy is separate from its group.
    if path != group:
        return PolicyOrigin.POLICY_RESOURCE
    for origin, pattern in _IMPLICIT_PATH_PATTERNS.items():
        if re.match(pattern, path):
            return origin
    return PolicyOrigin.SERVER_GROUP_RESOURCE


def _get_property_fields(
    policy_class: type[Policy],
) -> dict[str, dataclasses.Field[Any]]:
    return {
        field.name: field
        for field in dataclasses.fields(policy_class)
        if field.name not in _NON_PROPERTY_FIELDS
        and (policy_class.may_be_soft or field.name not in ('soft', 'weight'))
    }


def _get_policy_class(type_name: object) -> type[Policy]:
    normalized_name = property_schema.normalize_value(type_name)
    if policy_class := POLICY_TYPES.get(normalized_name):
        return policy_class
    reason = (
        'type is missing'
        if type_name is None
        else f'unknown type {type_name!r}'
    )
    raise ValueError(
        f'{reason}; the allowed types are {", ".join(POLICY_TYPES)}'
    )


def _parse_properties(
    policy_class: type[Policy], properties: Mapping[str, object]
) -> dict[str, Any]:
    fields = _get_property_fields(policy_class)
    values = dict(properties)
    # Heat fills in the defaults of level and soft for every type.
    if not policy_class.has_level:
        del fields['level']
        level = property_schema.parse_level('level', values.get('level', HOST))
        if level == HOST:
            values.pop('level', None)
    if (
        not policy_class.may_be_soft
        and str(values.get('soft')).lower() == 'false'
    ):
        del values['soft']
    for name in values:
        if name not in fields:
            raise ValueError(
                f'{name} is not a property of type {policy_class.type}, which '
                f'takes {", ".join(fields)}'
            )
    for name, field in fields.items():
        if field.default is dataclasses.MISSING and name not in values:
            raise ValueError(
                f'type {policy_class.type} needs the property {name}'
            )
    return {
        name: _get_parser(fields[name])(name, value)
        for name, value in values.items()
    }


def _get_parser(
    field: dataclasses.Field[Any],
) -> property_schema.PropertyParser:
    return (
        _COMMON_PARSERS.get(field.name)
        or field.metadata[property_schema.SCHEMA_KEY].parser
    )
