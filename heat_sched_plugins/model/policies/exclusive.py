"""The ``exclusive`` policy type."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.group_view import GroupView, Violation
from heat_sched_plugins.model.policies.violations import (
    iter_missing_domain_violations,
    triangular_penalty,
)
from heat_sched_plugins.model.request import Policy


@dataclass(frozen=True, kw_only=True)
class Exclusive(Policy):
    """Excludes all other servers from the domains of a group's servers."""

    type = 'exclusive'
    requires_admin = True
    excludes_other_servers = True

    def compute_shortfall(self, view: GroupView) -> int:
        shared_count = len(_get_shared_domains(view))
        without_domain = _filter_servers(view, view.members_without_domain)
        return triangular_penalty(shared_count) + triangular_penalty(
            len(without_domain)
        )

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        if shared_domains := _get_shared_domains(view):
            servers = _filter_servers(view, view.get_leaves_in(shared_domains))
            yield Violation(
                f'non-member servers share '
                f'{format_count(len(shared_domains), self.level)} with '
                f'{format_count(len(servers), "member")}',
                servers,
            )
        yield from iter_missing_domain_violations(
            _filter_servers(view, view.members_without_domain), self.level
        )


def _filter_servers(view: GroupView, leaves: Iterable[str]) -> list[str]:
    return [leaf for leaf in leaves if leaf not in view.volumes]


def _get_shared_domains(view: GroupView) -> set[str]:
    """Return the domains with both a member and a non-member server."""
    servers = _filter_servers(view, view.domains)
    return {
        domain
        for server in servers
        if (domain := view.domains[server]) is not None
        and domain in view.shared_domains
    }
