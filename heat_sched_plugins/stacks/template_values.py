"""Resolve template values, some of which are unknown before a create."""

from collections.abc import Iterator, Mapping
from typing import Any

from heat.engine import function


class _UnknownValue(str):
    """A string whose every item is itself.

    The ``get_attr`` of 2013-05-23 templates, for example, indexes into the
    attribute.
    """

    def __getitem__(self, key: object) -> str:
        return self


#: Represents an attribute of a resource that does not exist yet. It is a
#: string, so that it is preserved by parameters, joins and substitutions.
UNKNOWN: str = _UnknownValue('<not known yet>')


def resolve_snippet(snippet: Any) -> Any:
    """Evaluate a template snippet, with UNKNOWN for each function that fails.

    If the template itself is invalid, Heat's own validation reports it.
    """
    if isinstance(snippet, function.Function):
        try:
            return function.resolve(snippet, nullable=True)
        except Exception:
            return UNKNOWN
    # An "if" without an else branch returns Ellipsis, which omits the entry.
    if isinstance(snippet, Mapping):
        items = ((key, resolve_snippet(item)) for key, item in snippet.items())
        return {key: value for key, value in items if value is not ...}
    if isinstance(snippet, list | tuple):
        values = map(resolve_snippet, snippet)
        return [value for value in values if value is not ...]
    return snippet


def is_unknown(value: object) -> bool:
    """Return whether a value is UNKNOWN, or contains it at any depth."""
    return UNKNOWN in str(value)


def iter_names(value: object) -> Iterator[str]:
    """Yield the entries of nested lists and comma-separated strings."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from iter_names(item)
    elif value is not None:
        yield from filter(None, map(str.strip, str(value).split(',')))
