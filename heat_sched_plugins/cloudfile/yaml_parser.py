"""Parse YAML or JSON into strings, lists, and maps with line numbers.

Scalars are not converted, since only the reader knows that ``010`` and ``no``
are names. Building the tree from libyaml's events instead of ``yaml.load``
also detects duplicate keys, and limits the nesting depth before it can exhaust
the C stack.
"""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import yaml

from heat_sched_plugins.exception import InvalidInput

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 20
#: An alias counts as all the values that it expands to.
MAX_VALUES = 10_000_000

_NULL_SCALARS = frozenset(['', '~', 'null', 'Null', 'NULL'])
_MERGE_KEY = '<<'


class Map(dict[str, 'Value']):
    """A YAML mapping with the number of its first line."""

    __slots__ = ('line',)
    line: int


Value: TypeAlias = Map | list['Value'] | str | None


def parse_file(path: str | os.PathLike[str]) -> Value:
    """Return the only document in the file.

    :raises InvalidInput: with a message that does not include ``path``.
    """
    try:
        with open(path, 'rb') as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f'cannot be read: {error.strerror}') from None
    if len(data) > MAX_BYTES:
        raise InvalidInput(f'it is larger than {MAX_BYTES >> 20} MiB')
    try:
        text = yaml.reader.Reader(data).buffer.rstrip('\0')
        return _TreeBuilder(text).build_document()
    except yaml.reader.ReaderError as error:
        raise InvalidInput(
            f'position {error.position}: {error.reason}; save the file as '
            f'plain text in UTF-8'
        ) from None
    except yaml.MarkedYAMLError as error:
        raise _build_syntax_error(error, text.splitlines()) from None


def _build_syntax_error(
    error: yaml.MarkedYAMLError, lines: list[str]
) -> InvalidInput:
    """Quote the line, so that a tab or a no-break space is visible."""
    mark = error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    if line and ':\xa0' in ''.join(lines[line - 1 : line]):
        # libyaml reads it as text, and fails only on the next line.
        return InvalidInput(f'line {line}: a no-break space follows a colon')
    line_text = ''.join(lines[line : line + 1])
    excerpt = line_text[max(column - 40, 0) : column + 40]
    position = f'in {excerpt!r}' if excerpt else 'at the end'
    return InvalidInput(
        f'line {line + 1}: not YAML or JSON {position}: {error.problem}'
    )


class _TreeBuilder:
    def __init__(self, text: str) -> None:
        self._get_event: Callable[[], Any] = yaml.CSafeLoader(text).get_event
        #: By anchor: the value, its number of values, and its height.
        self._anchors: dict[str, tuple[Value, int, int]] = {}
        self._value_count = 0
        self._max_depth = 0

    def build_document(self) -> Value:
        document: Value = None
        while not isinstance(event := self._get_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                value = self._build_value(event, 0)
                if document is not None and value is not None:
                    raise _build_error(
                        event, 'a second document starts; only one is allowed'
                    )
                document = value if document is None else document
        return document

    def _build_value(self, event: yaml.NodeEvent, depth: int) -> Value:
        initial_count, outer_max_depth = self._value_count, self._max_depth
        self._value_count += 1
        value: Value
        if type(event) is yaml.ScalarEvent:
            is_null = not event.style and event.value in _NULL_SCALARS
            value = None if is_null else event.value
            if event.anchor:
                self._anchors[event.anchor] = value, 1, 0
            return value
        self._max_depth = depth
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _build_error(
                    event, f'*{event.anchor} is not defined above'
                )
            value, count, height = self._anchors[event.anchor]
            self._value_count += count
            self._max_depth += height
            self._validate_size(event)
        else:
            self._validate_size(event)
            if isinstance(event, yaml.MappingStartEvent):
                value = self._build_map(event, depth)
            else:
                value = self._build_list(depth)
            if event.anchor:
                count = self._value_count - initial_count
                height = self._max_depth - depth
                self._anchors[event.anchor] = value, count, height
        self._max_depth = max(self._max_depth, outer_max_depth)
        return value

    def _validate_size(self, event: yaml.Event) -> None:
        if self._max_depth >= MAX_DEPTH:
            raise _build_error(
                event, f'values nest more than {MAX_DEPTH} deep'
            )
        if self._value_count > MAX_VALUES:
            raise _build_error(
                event, f'there are more than {MAX_VALUES} values'
            )

    def _build_list(self, depth: int) -> list[Value]:
        values = []
        while type(event := self._get_event()) is not yaml.SequenceEndEvent:
            values.append(self._build_value(event, depth + 1))
        return values

    def _build_map(self, start_event: yaml.Event, depth: int) -> Map:
        entries = Map()
        entries.line = _get_line_number(start_event)
        while type(event := self._get_event()) is not yaml.MappingEndEvent:
            key = self._build_value(event, depth + 1)
            if not isinstance(key, str) or not (key := key.strip()):
                raise _build_error(event, 'a key must be a name')
            if key in entries:
                raise _build_error(event, f'the key {key} appears twice')
            entries[key] = self._build_value(self._get_event(), depth + 1)
        if _MERGE_KEY in entries:
            merged = entries.pop(_MERGE_KEY)
            for defaults in merged if isinstance(merged, list) else [merged]:
                if not isinstance(defaults, Map):
                    raise _build_error(
                        start_event, f'{_MERGE_KEY} needs a map'
                    )
                for name, value in defaults.items():
                    entries.setdefault(name, value)
        return entries


def _get_line_number(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _build_error(event: yaml.Event, reason: str) -> InvalidInput:
    return InvalidInput(f'line {_get_line_number(event)}: {reason}')
