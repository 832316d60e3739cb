"""Declare and parse the template properties of a policy type."""

import enum
import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

#: The default maximum of an integer property.
MAX_PROPERTY_VALUE = 1_000_000

#: The key of the ``PropertySchema`` in the metadata of a dataclass field.
SCHEMA_KEY = 'schema'

_BOOLEANS = {'true': True, 'false': False}

#: Converts a property's name and template value to the value of its field.
#: It raises ValueError, with a clause for the user, if the value is invalid.
PropertyParser = Callable[[str, object], object]


class PropertyType(enum.StrEnum):
    """The data types of ``heat.engine.properties.Schema``."""

    INTEGER = 'Integer'
    STRING = 'String'
    BOOLEAN = 'Boolean'
    MAP = 'Map'


class PropertySchema(NamedTuple):
    """One template property of a policy type."""

    data_type: PropertyType
    #: The help text in the schema of OS::Scheduler::Policy.
    description: str
    parser: PropertyParser


def define_property(
    data_type: PropertyType, description: str, parser: PropertyParser
) -> Mapping[str, PropertySchema]:
    """Return the ``metadata`` of a field that is a template property."""
    return {SCHEMA_KEY: PropertySchema(data_type, description, parser)}


def define_integer_property(
    description: str,
    minimum: int = 1,
    maximum: int = MAX_PROPERTY_VALUE,
    unit: str = '',
) -> Mapping[str, PropertySchema]:
    """Return the ``metadata`` of a field that is an integer property."""
    parser = functools.partial(
        parse_integer, minimum=minimum, maximum=maximum, unit=unit
    )
    return define_property(PropertyType.INTEGER, description, parser)


def normalize_value(value: object) -> str:
    """Return a template value as stripped, lower-case text."""
    return str(value).strip().lower()


def parse_boolean(name: str, value: object) -> bool:
    """Parse "true" or "false", in any case."""
    text = normalize_value(value)
    if text not in _BOOLEANS:
        raise ValueError(f'{name} must be true or false, not {value!r}')
    return _BOOLEANS[text]


def parse_integer(
    name: str,
    value: object,
    minimum: int = 1,
    maximum: int = MAX_PROPERTY_VALUE,
    unit: str = '',
) -> int:
    """Parse an integer, which may be written as "2" or 2.0.

    :param unit: follows the range in the error message.
    """
    match = re.fullmatch(r'([0-9]{1,18})(\.0*)?', normalize_value(value))
    if not match or not minimum <= int(match[1]) <= maximum:
        valid_range = f'from {minimum} to {maximum} {unit}'.rstrip()
        raise ValueError(
            f'{name} must be an integer {valid_range}, not {value!r}'
        )
    return int(match[1])


def parse_level(name: str, value: object) -> str:
    """Parse the name of a topology level."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError(
            f'{name} must be a name such as host or zone, not {value!r}'
        )
    return normalize_value(value)
