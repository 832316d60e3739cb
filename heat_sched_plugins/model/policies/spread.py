"""The ``spread`` policy type."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.group_view import GroupView, Violation
from heat_sched_plugins.model.policies.property_schema import (
    define_integer_property,
)
from heat_sched_plugins.model.policies.violations import (
    describe_member_counts,
    get_overfull_domains,
    iter_missing_domain_violations,
    triangular_penalty,
)
from heat_sched_plugins.model.request import Policy, Request


@dataclass(frozen=True, kw_only=True)
class Spread(Policy):
    """Balances the direct members of a group across domains."""

    type = 'spread'
    balances_domains = True

    max_skew: int = field(
        default=1,
        metadata=define_integer_property(
            'For spread: the maximum difference between the member counts of '
            'two domains. Default 1.'
        ),
    )
    min_domains: int = field(
        default=1,
        metadata=define_integer_property(
            'For spread: the minimum number of domains that the group must '
            'use. Default 1.'
        ),
    )

    @property
    def improves_with_more_members(self) -> bool:
        return self.min_domains > 1

    def compute_shortfall(self, view: GroupView) -> int:
        if not view.direct_members:
            return 0
        members_by_domain = view.members_by_domain
        limit = _get_min_member_count(view) + self.max_skew
        return (
            sum(
                triangular_penalty(len(members) - limit)
                for members in members_by_domain.values()
            )
            + triangular_penalty(self.min_domains - len(members_by_domain))
            + triangular_penalty(len(view.members_without_domain))
        )

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        min_count = _get_min_member_count(view)
        limit = min_count + self.max_skew
        if overfull_domains := get_overfull_domains(view, limit):
            yield Violation(
                describe_member_counts(overfull_domains, self.level),
                view.get_leaves_in(overfull_domains),
                f'max_skew is {self.max_skew} while another {self.level} has '
                f'{min_count}',
            )
        domain_count = len(view.members_by_domain)
        if domain_count < self.min_domains:
            leaf_counts = Counter(view.domains.values())
            shared_domains = (
                domain
                for domain in view.members_by_domain
                if leaf_counts[domain] > 1
            )
            yield Violation(
                f'the group uses {format_count(domain_count, self.level)}',
                view.get_leaves_in(shared_domains) or list(view.domains),
                f'min_domains is {self.min_domains}',
            )
        yield from iter_missing_domain_violations(
            view.members_without_domain, self.level
        )

    def iter_relaxations(
        self, request: Request
    ) -> Iterator[tuple[str, range]]:
        member_count = len(request.get_direct_members(self.group))
        yield 'max_skew', range(self.max_skew + 1, member_count + 1)
        yield 'min_domains', range(self.min_domains - 1, 0, -1)

    def pin_spread_domains(self, domains: frozenset[str]) -> Policy:
        return _PinnedSpread(**asdict(self), pinned_domains=domains)


@dataclass(frozen=True, kw_only=True)
class _PinnedSpread(Spread):
    """A spread that ignores ``GroupView.spread_domains``."""

    pinned_domains: frozenset[str]

    def compute_shortfall(self, view: GroupView) -> int:
        return super().compute_shortfall(self._override_domains(view))

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        return super().iter_violations(self._override_domains(view))

    def pin_spread_domains(self, domains: frozenset[str]) -> Policy:
        """Keep the domains that were pinned first."""
        return self

    def _override_domains(self, view: GroupView) -> GroupView:
        return replace(view, spread_domains=self.pinned_domains)


def _get_min_member_count(view: GroupView) -> int:
    members_by_domain = view.members_by_domain
    if any(domain not in members_by_domain for domain in view.spread_domains):
        return 0
    return min(map(len, members_by_domain.values()), default=0)
