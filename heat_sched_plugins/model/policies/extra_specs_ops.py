"""The operators of Nova's and Cinder's extra specs.

They follow each service's ``extra_specs_ops``. oslo.utils' ``specs_matcher``
parses ``>``, ``>=5`` and ``<all-in>`` differently, so it would disagree with
the schedulers, which make the final decision.
"""

import json
import operator
from collections.abc import Callable, Iterable, Mapping

NUMERIC_OPERATORS: Mapping[str, Callable[[float, float], bool]] = {
    '=': operator.ge,
    '==': operator.eq,
    '!=': operator.ne,
    '>=': operator.ge,
    '<=': operator.le,
}
_STRING_OPERATORS: Mapping[str, Callable[[str, str], bool]] = {
    's==': operator.eq,
    's!=': operator.ne,
    's<': operator.lt,
    's<=': operator.le,
    's>': operator.gt,
    's>=': operator.ge,
    '<in>': operator.contains,
}
OPERATORS = (*NUMERIC_OPERATORS, *_STRING_OPERATORS, '<all-in>', '<or>')


def matches_spec(value: str, spec: str) -> bool:
    """Return whether ``value`` matches ``spec`` by Nova's rules."""
    symbol, *operands = spec.split() or ['']
    if symbol not in OPERATORS:
        return value == spec
    if not operands:
        return False
    if symbol == '<or>':
        return value in operands[::2]
    if symbol == '<all-in>':
        return all(operand in value for operand in operands)
    if symbol in _STRING_OPERATORS:
        return _STRING_OPERATORS[symbol](value, operands[0])
    try:
        return NUMERIC_OPERATORS[symbol](float(value), float(operands[0]))
    except ValueError:
        return False


def get_capability(capabilities: object, path: Iterable[str]) -> object:
    """Return the nested value at ``path``, or None if there is none."""
    value = capabilities
    for key in path:
        if isinstance(value, str):
            # Nova stores cpu_info as a JSON string.
            try:
                value = json.loads(value)
            except ValueError:
                return None
        if not isinstance(value, Mapping):
            return None
        value = value.get(key)
    return value
