"""Limit the expanded size of a YAML document, before it is loaded."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

MAX_DEPTH = 100
#: The limits on the total expansion of all the aliases of one file.
MAX_ALIASED_VALUES = 250_000
MAX_ALIASED_CHARACTERS = 16 * 2**20


@dataclass
class _Size:
    value_count: int = 0
    character_count: int = 0

    def add_size(self, other: '_Size') -> None:
        self.value_count += other.value_count
        self.character_count += other.character_count


def iter_events(document: str | bytes) -> Iterator[yaml.Event]:
    """Yield the events before any syntax error, which the loader reports."""
    with contextlib.suppress(yaml.YAMLError):
        yield from yaml.parse(document, yaml.CSafeLoader)


def check_expansion(document: str | bytes) -> None:
    """Raise ValueError if the aliases or the nesting exceed a limit."""
    aliased = _Size()
    #: None while the anchor's collection is still open.
    anchors: dict[str | None, _Size | None] = {}
    open_collections: list[tuple[str | None, _Size]] = [(None, _Size())]
    for event in iter_events(document):
        if isinstance(event, yaml.CollectionStartEvent):
            if len(open_collections) > MAX_DEPTH:
                raise make_error(
                    event, f'values nest more than {MAX_DEPTH} deep'
                )
            anchors[event.anchor] = None
            open_collections.append((event.anchor, _Size(1)))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, size = open_collections.pop()
            anchors[anchor] = size
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = size = _Size(1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if not (target_size := anchors.get(event.anchor, _Size())):
                raise make_error(
                    event, f'the alias *{event.anchor} is recursive'
                )
            size = target_size
            aliased.add_size(size)
            _check_aliased_size(event, aliased)
        else:
            continue
        open_collections[-1][1].add_size(size)


def make_error(event: yaml.Event, cause: str) -> ValueError:
    """Return an error that names the line of ``event``."""
    line = event.start_mark.line + 1 if event.start_mark else 1
    return ValueError(f'line {line}: {cause}.')


def _check_aliased_size(event: yaml.Event, aliased: _Size) -> None:
    for count, limit, unit in (
        (aliased.value_count, MAX_ALIASED_VALUES, 'values'),
        (aliased.character_count, MAX_ALIASED_CHARACTERS, 'characters'),
    ):
        if count > limit:
            raise make_error(
                event, f'YAML aliases expand to more than {limit} {unit}'
            )
