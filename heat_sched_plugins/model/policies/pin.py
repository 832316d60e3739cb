"""The ``pin`` policy type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.group_view import GroupView, Violation
from heat_sched_plugins.model.policies.violations import (
    iter_missing_domain_violations,
    triangular_penalty,
)
from heat_sched_plugins.model.request import Policy


@dataclass(frozen=True, kw_only=True)
class Pin(Policy):
    """Keeps each server and volume of a group in its pinned domain."""

    type = 'pin'
    depends_on_unused_hosts = False
    pins_members = True

    def compute_shortfall(self, view: GroupView) -> int:
        return triangular_penalty(
            len(_list_displaced(view)) + len(view.members_without_domain)
        )

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        if leaves := _list_displaced(view):
            yield Violation(
                f'the {self.level} is not the pinned one for '
                f'{format_count(len(leaves), "member")}',
                leaves,
            )
        yield from iter_missing_domain_violations(
            view.members_without_domain, self.level
        )

    def get_relaxed_levels(self, nested_levels: Sequence[str]) -> list[str]:
        """Return none: no member has a pinned domain at another level."""
        return []


def _list_displaced(view: GroupView) -> list[str]:
    return sorted(
        leaf for leaf in view.displaced_leaves if view.domains.get(leaf)
    )
