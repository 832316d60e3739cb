"""Present a placed request as JSON-safe data, as text or as SVG."""

from heat_sched_plugins.checker import Assessment, Placements
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.report.plain_text import get_state_label
from heat_sched_plugins.report.summary import (
    Summary,
    build_member_summary,
    build_operator_summary,
)
from heat_sched_plugins.report.svg_renderer import render_svg

__all__ = [
    'Summary',
    'build_member_summary',
    'build_operator_summary',
    'get_state_label',
    'render_operator_svg',
    'render_svg',
]


def render_operator_svg(
    problem: Problem, placements: Placements, assessment: Assessment
) -> str:
    """Return an SVG document with real names and the load of each host."""
    return render_svg(build_operator_summary(problem, placements, assessment))
