"""Format counts, names and timestamps for messages."""

import datetime
from collections.abc import Iterable

_MAX_LISTED_NAMES = 8
_IRREGULAR_SINGULAR_VERBS = {
    'are': 'is',
    'cannot': 'cannot',
    'do': 'does',
    'have': 'has',
    'were': 'was',
    'would': 'would',
}


def format_count(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 rack" or "3 racks"."""
    if count == 1:
        return f'1 {noun}'
    return f'{count} {_add_suffix_s(noun)}'


def format_clause(count: int, predicate: str) -> str:
    """Return "3 are disabled" or "1 is disabled".

    :param predicate: starts with a verb in the plural.
    """
    if count == 1:
        verb, separator, rest = predicate.partition(' ')
        singular = _IRREGULAR_SINGULAR_VERBS.get(verb) or _add_suffix_s(verb)
        predicate = singular + separator + rest
    return f'{count} {predicate}'


def format_names(names: Iterable[str]) -> str:
    """Return "a, b, c". A long list is truncated with "and N more"."""
    all_names = list(names)
    text = ', '.join(all_names[:_MAX_LISTED_NAMES])
    omitted_count = len(all_names) - _MAX_LISTED_NAMES
    return f'{text} and {omitted_count} more' if omitted_count > 0 else text


def escape_unprintable(text: str) -> str:
    r"""Escape the unprintable characters: ESC becomes ``\x1b``."""
    return ''.join(
        character
        if character.isprintable()
        else character.encode('unicode_escape').decode()
        for character in text
    )


def escape_lines(text: str) -> str:
    """Escape the unprintable characters, except the line breaks."""
    return '\n'.join(map(escape_unprintable, text.split('\n')))


def format_timestamp(timestamp: datetime.datetime) -> str:
    """Return a UTC time in the format of Heat's timestamps."""
    return f'{timestamp:%Y-%m-%dT%H:%M:%SZ}'


def _add_suffix_s(word: str) -> str:
    return word + ('es' if word.endswith(('s', 'x', 'ch', 'sh')) else 's')
