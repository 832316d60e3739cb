"""Typed access to one map of a cloud file, with errors that give its line."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator

from heat_sched_plugins.cloudfile.yaml_parser import Map, Value
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import MAX_AMOUNT

# Rejects 1.000 and 010, which other parsers read as 1000 and 8.
_INTEGER_PATTERN = re.compile(r'\+?(0|[1-9][0-9_]{0,15})(\.0{1,2})?')
_DECIMAL_PATTERN = re.compile(r'([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?')
_MAX_RATIO = 10**6
_BOOLEANS = {
    **dict.fromkeys(['true', 'yes', 'on', '1'], True),
    **dict.fromkeys(['false', 'no', 'off', '0'], False),
}


def find_similar_key(key: str, known_keys: Collection[str]) -> str | None:
    """Return the known key of which ``key`` is probably a misspelling."""
    matches = difflib.get_close_matches(key, known_keys, n=1, cutoff=0.74)
    return matches[0] if matches else None


class Section:
    """One map of a cloud file. A null entry is treated as absent.

    The getters raise InvalidInput for a missing or invalid value.

    :param context: names the map in error messages, as in "host h1, used".
    :param line: the line to report if ``value`` has none.
    :param normalize_key: returns the canonical spelling of a key.
    """

    __slots__ = ('context', 'entries', 'line')

    def __init__(
        self,
        value: Value,
        context: str,
        line: int,
        normalize_key: Callable[[str], str] = str.lower,
    ) -> None:
        self.context = context
        self.line = value.line if isinstance(value, Map) else line
        self.entries: dict[str, Value] = {}
        if value is None:
            return
        if not isinstance(value, Map):
            raise self.build_error(
                f'expected a map, not {_describe_value(value)}'
            )
        self.entries = {
            normalize_key(key): item for key, item in value.items()
        }
        if len(self.entries) < len(value):
            keys = [normalize_key(key) for key in value]
            duplicate = next(key for key in keys if keys.count(key) > 1)
            raise self.build_error(f'the key {duplicate} appears twice')

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def has_value(self, key: str) -> bool:
        """Return whether ``key`` is present and not null."""
        return self.entries.get(key) is not None

    def build_error(self, reason: str) -> InvalidInput:
        """Return an error that gives the line and the context of the map."""
        context = f'{self.context}: ' if self.context else ''
        return InvalidInput(f'line {self.line}: {context}{reason}')

    def build_unknown_key_error(
        self, key: str, known_keys: Collection[str]
    ) -> InvalidInput:
        """Return an error that suggests a similar key, or lists them all."""
        if similar_key := find_similar_key(key, known_keys):
            return self.build_error(
                f'unknown key {key}; did you mean {similar_key}?'
            )
        return self.build_error(
            f'unknown key {key}; the keys are {", ".join(known_keys)}'
        )

    def validate_keys(self, *known_keys: str) -> None:
        """Reject any key that is not in ``known_keys``."""
        for key in self.entries:
            if key not in known_keys:
                raise self.build_unknown_key_error(key, known_keys)

    def require_values(self) -> None:
        """Reject null values. YAML reads ``{gpu:a100}`` as a key with one."""
        for key in self.entries:
            if not self.has_value(key):
                raise self.build_error(
                    f'{key} has no value; write "key: value"'
                )

    def get_section(
        self, key: str, normalize_key: Callable[[str], str] = str.lower
    ) -> 'Section':
        """Return a nested map, which is empty if ``key`` is absent."""
        context = self._extend_context(key)
        return Section(
            self.entries.get(key), context, self.line, normalize_key
        )

    def iter_named_sections(
        self, key: str, noun: str
    ) -> Iterator[tuple[str, 'Section']]:
        """Yield the ``name`` and the map of each item of a list.

        :param noun: what error messages call an item.
        """
        values = self.entries.get(key) or []
        if not isinstance(values, list):
            raise self.build_error(
                f'{key} must be a list, each entry starting with "- name:"'
            )
        for position, value in enumerate(values, 1):
            if value is not None:
                context = self._extend_context(f'{noun} #{position}')
                section = Section(value, context, self.line)
                name = section.get_string('name')
                section.context = self._extend_context(f'{noun} {name}')
                yield name, section

    def get_string(self, key: str) -> str:
        """Return a required, non-empty and printable string."""
        value = self.entries.get(key)
        if value is None:
            if similar_key := find_similar_key(key, set(self.entries) - {key}):
                raise self.build_unknown_key_error(similar_key, [key])
            raise self.build_error(f'{key} is missing')
        return self._parse_string(key, value)

    def get_strings(self, key: str) -> list[str]:
        """Return a list of strings, which may also be written as ``a, b``."""
        value = self.entries.get(key)
        items = value if isinstance(value, list) else [value]
        parts = (
            part.strip()
            for item in items
            if item is not None and item != ''
            for part in self._parse_string(key, item).split(',')
        )
        return [part for part in parts if part]

    def get_names(self, key: str) -> list[str]:
        """As ``get_strings``, but an item of a list may contain commas."""
        if not isinstance(value := self.entries.get(key), list):
            return self.get_strings(key)
        return [self._parse_string(key, item) for item in value if item]

    def get_integer(
        self, key: str, default: int | None = None, minimum: int = 0
    ) -> int:
        """Return an integer, which is required if ``default`` is None."""
        if default is not None and not self.has_value(key):
            return default
        text = self.get_string(key)
        if match := _INTEGER_PATTERN.fullmatch(text):
            value = int(match[1].replace('_', ''))
            if minimum <= value <= MAX_AMOUNT:
                return value
        raise self.build_error(
            f'{key} must be an integer from {minimum} to {MAX_AMOUNT}, with '
            f'no unit, separator or leading zero, not {text!r}'
        )

    def get_ratio(self, key: str, default: float) -> float:
        """Return a positive decimal number."""
        if not self.has_value(key):
            return default
        text = self.get_string(key)
        if (
            not _DECIMAL_PATTERN.fullmatch(text)
            or not 0 < float(text) < _MAX_RATIO
        ):
            raise self.build_error(
                f'{key} must be a number above 0 and below {_MAX_RATIO}, '
                f'such as 1.5, not {text!r}'
            )
        return float(text)

    def get_boolean(self, key: str) -> bool:
        """Return a boolean, which is False if ``key`` is absent."""
        text = self.get_string(key) if self.has_value(key) else 'false'
        if text.lower() not in _BOOLEANS:
            raise self.build_error(
                f'{key} must be true or false, not {text!r}'
            )
        return _BOOLEANS[text.lower()]

    def _parse_string(self, key: str, value: Value) -> str:
        if not isinstance(value, str):
            raise self.build_error(
                f'{key} must be one value, not {_describe_value(value)}'
            )
        text = value.strip()
        if not text or not text.isprintable():
            raise self.build_error(
                f'{key} must be printable text, not {value!r}'
            )
        return text

    def _extend_context(self, key: str) -> str:
        return f'{self.context}, {key}' if self.context else key


def _describe_value(value: Value) -> str:
    if isinstance(value, str):
        return repr(value[:40])
    return 'a list' if isinstance(value, list) else 'a map'
