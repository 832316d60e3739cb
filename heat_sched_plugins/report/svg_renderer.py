"""Render a summary as SVG: nested domains, members, load and policies."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping

from heat_sched_plugins.model.cloud import HOST, Kind
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.report import svg_boxes
from heat_sched_plugins.report.colors import UNGROUPED_COLOR, GroupColors
from heat_sched_plugins.report.plain_text import (
    describe_policy,
    get_state_label,
)
from heat_sched_plugins.report.summary import (
    DomainEntry,
    ResourceLoad,
    Summary,
)
from heat_sched_plugins.report.svg_boxes import (
    Box,
    build_column,
    build_frame,
    build_row,
    build_text,
    wrap_boxes,
)

_MAX_WIDTH = 1120
_MIN_WIDTH = 640
_PADDING = 8
_MUTED_COLOR = '#616e7c'
_BORDER_COLOR = '#bcc5ce'
_DOMAIN_COLORS = ('#eef2f6', '#dfe6ee')
_LOAD_COLORS = {'others': '#9aa5b1', 'stack': '#2f5d9e', 'free': '#e4e7eb'}
#: By policy state, in descending order of severity.
_STATE_COLORS = {'broken': '#c81e1e', 'short': '#c26a00', 'kept': '#1b7f4b'}

#: With more members, the names of members and hosts are only in tooltips.
_MAX_NAMED_MEMBERS = 80
_MAX_LEGEND_GROUPS = 24
_MAX_LISTED_POLICIES = 12
_MAX_NAME_LENGTH = 28


def render_svg(summary: Summary) -> str:
    """Return an SVG document for an operator's or a member's summary."""
    return _Renderer(summary).render_document()


class _Renderer:
    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._colors = GroupColors(summary)
        self._shows_names = len(summary['members']) <= _MAX_NAMED_MEMBERS
        self._policies = sorted(
            summary['policies'],
            key=lambda policy: list(_STATE_COLORS).index(policy['state']),
        )
        #: By member path, the most severe violated policy that involves it.
        self._violated_policies = {
            member: policy
            for policy in reversed(self._policies)
            for member in policy['involved']
        }
        hosts = list(_iter_hosts(summary['domains']))
        self._has_load = any('load' in host for host in hosts)
        # All hosts have the same width, so that they form a grid.
        if self._shows_names:
            names = [_truncate_name(host['name'] or '') for host in hosts]
            names += [
                f'{_truncate_name(path)} ' for path in summary['members']
            ]
            widths = (build_text(name).width + 2 for name in names)
            self._host_width = max([112, *widths])
        else:
            max_member_count = max(len(host['members']) for host in hosts)
            column_count = math.ceil(math.sqrt(max_member_count))
            self._host_width = column_count * 15 - 3

    def render_document(self) -> str:
        domain_boxes = (
            self._build_domain(domain, _MAX_WIDTH, 0)
            for domain in self._summary['domains']
        )
        cloud_box = wrap_boxes(domain_boxes, _MAX_WIDTH, 10)
        width = max(cloud_box.width, _MIN_WIDTH)
        title = self._format_title()
        sections = [
            build_text(title, font_weight='bold'),
            wrap_boxes(self._iter_legend_entries(), width, 10),
            cloud_box,
            build_column(self._iter_policy_rows(width), 2),
        ]
        page = build_frame(build_column(sections, 12), 16, 'white')
        return svg_boxes.render_document(page, title)

    def _format_title(self) -> str:
        members = self._summary['members'].values()
        kind_counts = Counter(member['kind'] for member in members)
        hosts = {member['domains'].get(HOST) for member in members} - {None}
        title = (
            ' and '.join(
                format_count(kind_counts[kind], kind)
                for kind in sorted(kind_counts)
            )
            or 'No members'
        )
        if hosts:
            title += f' on {format_count(len(hosts), HOST)}'
        state_counts = Counter(policy['state'] for policy in self._policies)
        if state_counts:
            title += '; policies: ' + ', '.join(
                f'{count} {get_state_label(state)}'
                for state, count in state_counts.items()
            )
        return title

    def _iter_legend_entries(self) -> Iterator[Box]:
        groups = list(self._colors.by_group.items())
        for group, color in groups[:_MAX_LEGEND_GROUPS]:
            yield _build_legend_entry(_truncate_name(group), color)
        if len(groups) > _MAX_LEGEND_GROUPS:
            omitted = format_count(
                len(groups) - _MAX_LEGEND_GROUPS, 'more group'
            )
            yield build_text(f'and {omitted}', _MUTED_COLOR)
        members = self._summary['members']
        if UNGROUPED_COLOR in map(self._colors.get_member_color, members):
            yield _build_legend_entry('in no group', UNGROUPED_COLOR)
        if any(
            member['kind'] == Kind.VOLUME.value for member in members.values()
        ):
            yield _build_legend_entry(
                'volume', 'white', rx=6, stroke=_MUTED_COLOR
            )
        if self._has_load:
            yield _build_legend_entry(
                'load: others', _LOAD_COLORS['others'], height=5
            )
            yield _build_legend_entry(
                'this stack', _LOAD_COLORS['stack'], height=5
            )

    def _build_domain(
        self, domain: DomainEntry, width: float, depth: int
    ) -> Box:
        if domain['level'] == HOST:
            return self._build_host(domain)
        inner_width = width - 2 * _PADDING
        children = (
            self._build_domain(child, inner_width, depth + 1)
            for child in domain['domains']
        )
        level, name = domain['level'], domain['name']
        heading = build_text(
            f'no {level}'
            if name is None
            else f'{level} {_truncate_name(name)}',
            font_weight='normal' if depth else 'bold',
        )
        body = wrap_boxes(children, inner_width, 6 if self._shows_names else 4)
        return build_frame(
            build_column([heading, body], 2),
            _PADDING,
            _DOMAIN_COLORS[depth % len(_DOMAIN_COLORS)],
            rx=6,
            stroke=_BORDER_COLOR,
        )

    def _build_host(self, host: DomainEntry) -> Box:
        name, loads = host['name'] or '', host.get('load', {})
        rows = []
        if self._shows_names:
            rows.append(build_text(_truncate_name(name), _MUTED_COLOR))
        if loads:
            rows.append(self._build_load_bar(loads))
        member_boxes = map(self._build_member, host['members'])
        rows.append(wrap_boxes(member_boxes, self._host_width, 3))
        content = build_column(rows, 3)
        content.width = max(content.width, self._host_width)
        padding = 5 if self._shows_names else 3
        box = build_frame(
            content, padding, 'white', rx=4, stroke=_BORDER_COLOR
        )
        usages = (
            f'{resource} {load["others"] + load["stack"]}/{load["capacity"]}'
            for resource, load in loads.items()
        )
        box.set_tooltip(', '.join([f'{HOST} {name}', *usages]))
        return box

    def _build_load_bar(self, loads: Mapping[str, ResourceLoad]) -> Box:
        """Return a bar for the resource class with the highest utilization."""
        load = max(loads.values(), key=_get_utilization)
        utilization = _get_utilization(load)
        bar = Box(self._host_width, 4)
        bar_length = bar.width
        if self._shows_names:
            bar_length -= 28
            label = build_text(
                f'{utilization:.0%}', _MUTED_COLOR, font_size=10
            )
            bar.add_box(label, bar_length + 3, -8)
            bar.height += 2
        for segment, fraction in (
            ('free', 1.0),
            ('stack', utilization),
            ('others', load['others'] / load['capacity']),
        ):
            width = bar_length * min(fraction, 1.0)
            bar.add_element(
                'rect', width=width, height=4, fill=_LOAD_COLORS[segment]
            )
        return bar

    def _build_member(self, path: str) -> Box:
        label = build_text(_truncate_name(path))
        box = Box(label.width + 8, 18) if self._shows_names else Box(12, 12)
        is_volume = self._summary['members'][path]['kind'] == Kind.VOLUME.value
        style: dict[str, object] = {'rx': 9 if is_volume else 2}
        tooltip = path
        if policy := self._violated_policies.get(path):
            state = policy['state']
            style |= {'stroke': _STATE_COLORS[state], 'stroke_width': 2}
            if state == 'short':
                style['stroke_dasharray'] = '4 2'
            tooltip += f': {policy["path"]} is {get_state_label(state)}'
        box.set_tooltip(tooltip)
        box.add_background(self._colors.get_member_color(path), **style)
        if self._shows_names:
            box.add_box(label, 4, 0)
        return box

    def _iter_policy_rows(self, width: float) -> Iterator[Box]:
        policies = self._policies[:_MAX_LISTED_POLICIES]
        labels = [get_state_label(policy['state']) for policy in policies]
        label_length = max(map(len, labels), default=0)
        line_length = int(width / svg_boxes.GLYPH_WIDTH) - label_length - 2
        for policy, label in zip(policies, labels, strict=True):
            color = _STATE_COLORS[policy['state']]
            badge = build_text(label, color, font_weight='bold')
            badge.width = label_length * svg_boxes.GLYPH_WIDTH
            lines = textwrap.wrap(describe_policy(policy), line_length)
            yield build_row(
                [badge, build_column(map(build_text, lines), 0)], 10
            )
        omitted_counts = Counter(
            policy['state'] for policy in self._policies[_MAX_LISTED_POLICIES:]
        )
        if omitted_counts:
            omitted = ', '.join(
                f'{count} more {get_state_label(state)}'
                for state, count in omitted_counts.items()
            )
            yield build_text(f'and {omitted}', _MUTED_COLOR)


def _iter_hosts(domains: list[DomainEntry]) -> Iterator[DomainEntry]:
    for domain in domains:
        if domain['level'] == HOST:
            yield domain
        yield from _iter_hosts(domain['domains'])


def _truncate_name(name: str) -> str:
    return svg_boxes.truncate_middle(name, _MAX_NAME_LENGTH)


def _get_utilization(load: ResourceLoad) -> float:
    return (load['others'] + load['stack']) / load['capacity']


def _build_legend_entry(
    label: str, color: str, height: int = 12, **style: object
) -> Box:
    swatch = Box(12, svg_boxes.LINE_HEIGHT)
    top = (svg_boxes.LINE_HEIGHT - height) / 2
    swatch.add_element(
        'rect', '', y=top, width=12, height=height, fill=color, **style
    )
    return build_row([swatch, build_text(label)], 4)
