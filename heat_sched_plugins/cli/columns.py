"""A cell type that ``heat-sched`` and the OpenStackClient plugin share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from cliff import columns

from heat_sched_plugins.model.formatting import escape_unprintable

#: Converts the value of a cell to lines of text.
LineFormatter: TypeAlias = Callable[[Any], Iterable[str]]


class LinesColumn(columns.FormattableColumn[object]):
    """Escaped lines in a table, and data in JSON or YAML."""

    def __init__(self, value: object, format_lines: LineFormatter) -> None:
        super().__init__(value)
        self._format_lines = format_lines

    def human_readable(self) -> str:
        lines = self._format_lines(self._value)
        return '\n'.join(map(escape_unprintable, lines))
