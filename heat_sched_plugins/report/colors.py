"""Assign a color to each member by its group."""

import colorsys
from collections.abc import Mapping

from heat_sched_plugins.report.summary import Summary, get_natural_sort_key

#: Light enough for dark text, and without the red of a violated policy.
PALETTE = (
    '#8ecae6',
    '#f6d365',
    '#95d5b2',
    '#cdb4db',
    '#f7b2c4',
    '#6f9ceb',
    '#c9df6f',
    '#d9b38c',
    '#5fc9c0',
    '#a48fe0',
)
UNGROUPED_COLOR = '#d9dee3'


class GroupColors:
    """Colors each member by its smallest group.

    Outer groups are used instead if the smallest ones outnumber the palette.
    """

    def __init__(self, summary: Summary) -> None:
        groups = summary['groups']
        largest_first = sorted(groups, key=lambda path: -len(groups[path]))
        parents = {
            member: group
            for group in largest_first
            for member in groups[group]
        }
        self._member_groups = {
            member: parents[member]
            for member in summary['members']
            if member in parents
        }
        while len(set(self._member_groups.values())) > len(PALETTE):
            outer_groups = {
                member: parents.get(group, group)
                for member, group in self._member_groups.items()
            }
            if (
                outer_groups == self._member_groups
                or len(set(outer_groups.values())) == 1
            ):
                break
            self._member_groups = outer_groups
        colored_groups = sorted(
            set(self._member_groups.values()), key=get_natural_sort_key
        )
        self.by_group: Mapping[str, str] = {
            group: _get_color(index)
            for index, group in enumerate(colored_groups)
        }

    def get_member_color(self, member: str) -> str:
        """Return the color of the member with the path ``member``."""
        group = self._member_groups.get(member)
        return UNGROUPED_COLOR if group is None else self.by_group[group]


def _get_color(index: int) -> str:
    if index < len(PALETTE):
        return PALETTE[index]
    # Golden-ratio steps separate consecutive hues, from orange to purple.
    hue = 0.1 + 0.75 * (index * 0.618 % 1)
    channels = colorsys.hls_to_rgb(hue, (0.55, 0.82)[index % 2], 0.5)
    return '#' + bytes(round(255 * channel) for channel in channels).hex()
