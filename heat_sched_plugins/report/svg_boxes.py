"""SVG elements of known size, and functions that lay them out."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from xml.etree import ElementTree

from heat_sched_plugins.model.formatting import escape_unprintable

TEXT_COLOR = '#1f2933'
FONT_SIZE = 12
LINE_HEIGHT = 18
#: The font is monospaced, so the width of a text needs no font metrics.
GLYPH_WIDTH = 7.3


@dataclass
class Box:
    """An SVG group with its size."""

    width: float
    height: float
    element: ElementTree.Element = field(
        default_factory=lambda: ElementTree.Element('g')
    )

    def add_element(
        self, tag: str, content: str = '', **attributes: object
    ) -> None:
        """Append an element. ``content`` is escaped, never parsed as XML."""
        child = ElementTree.SubElement(
            self.element, tag, _format_attributes(attributes)
        )
        child.text = escape_unprintable(content)

    def set_tooltip(self, tooltip: str) -> None:
        """Set the text that is shown on hover."""
        title = ElementTree.Element('title')
        title.text = escape_unprintable(tooltip)
        self.element.insert(0, title)

    def add_background(self, color: str, **attributes: object) -> None:
        """Append a rectangle of the size of the box."""
        size = {'width': self.width, 'height': self.height}
        self.add_element('rect', '', fill=color, **size, **attributes)

    def add_box(self, child: 'Box', x: float, y: float) -> None:
        """Append ``child`` at the offset ``x``, ``y``."""
        if x or y:
            child.element.set('transform', f'translate({x:g} {y:g})')
        self.element.append(child.element)


def build_text(
    content: str, color: str = TEXT_COLOR, **attributes: object
) -> Box:
    """Return a box with one line of text."""
    content = escape_unprintable(content)
    wide_count = sum(
        unicodedata.east_asian_width(character) in 'WF'
        for character in content
    )
    box = Box((len(content) + wide_count) * GLYPH_WIDTH, LINE_HEIGHT)
    box.add_element('text', content, y=13, fill=color, **attributes)
    return box


def truncate_middle(text: str, max_length: int) -> str:
    """Shorten text in the middle, since names differ at either end."""
    if len(text) <= max_length:
        return text
    head_length = (max_length - 1) // 2
    return f'{text[:head_length]}…{text[head_length + 1 - max_length :]}'


def wrap_boxes(boxes: Iterable[Box], max_width: float, gap: float) -> Box:
    """Lay boxes out from left to right, in rows of at most ``max_width``."""
    container = Box(0, 0)
    x = y = 0.0
    for box in boxes:
        if x and x + box.width > max_width:
            x, y = 0, container.height + gap
        container.add_box(box, x, y)
        container.width = max(container.width, x + box.width)
        container.height = max(container.height, y + box.height)
        x += box.width + gap
    return container


def build_row(boxes: Iterable[Box], gap: float) -> Box:
    """Lay boxes out from left to right."""
    return wrap_boxes(boxes, float('inf'), gap)


def build_column(boxes: Iterable[Box], gap: float) -> Box:
    """Lay boxes out from top to bottom, skipping those with no height."""
    return wrap_boxes((box for box in boxes if box.height), 0, gap)


def build_frame(
    content: Box, padding: float, color: str, **style: object
) -> Box:
    """Return ``content`` on a padded background."""
    box = Box(content.width + 2 * padding, content.height + 2 * padding)
    box.add_background(color, **style)
    box.add_box(content, padding, padding)
    return box


def render_document(page: Box, title: str) -> str:
    """Return ``page`` as a standalone SVG document."""
    width, height = f'{page.width:.0f}', f'{page.height:.0f}'
    root = ElementTree.Element(
        'svg',
        {
            'xmlns': 'http://www.w3.org/2000/svg',
            'width': width,
            'height': height,
            'viewBox': f'0 0 {width} {height}',
            'font-family': "'DejaVu Sans Mono', Menlo, Consolas, monospace",
            'font-size': str(FONT_SIZE),
            'role': 'img',
        },
    )
    ElementTree.SubElement(root, 'title').text = title
    root.append(page.element)
    # ASCII with character references is valid in any output encoding.
    return ElementTree.tostring(root).decode('ascii') + '\n'


def _format_attributes(attributes: dict[str, object]) -> dict[str, str]:
    return {
        name.replace('_', '-'): (
            f'{value:.1f}' if isinstance(value, float) else str(value)
        )
        for name, value in attributes.items()
    }
