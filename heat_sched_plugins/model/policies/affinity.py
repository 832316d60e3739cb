"""The ``affinity`` policy type."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.group_view import GroupView, Violation
from heat_sched_plugins.model.policies.property_schema import (
    define_integer_property,
)
from heat_sched_plugins.model.policies.violations import (
    iter_missing_domain_violations,
    triangular_penalty,
)
from heat_sched_plugins.model.request import Policy, Request


@dataclass(frozen=True, kw_only=True)
class Affinity(Policy):
    """Confines a group to at most ``max_domains`` domains."""

    type = 'affinity'
    depends_on_unused_hosts = False
    colocates_members = True
    nova_policy_name = 'affinity'

    max_domains: int = field(
        default=1,
        metadata=define_integer_property(
            'For affinity: the maximum number of domains that the group may '
            'use. Default 1.'
        ),
    )

    @property
    def domain_limit(self) -> int:
        return self.max_domains

    def compute_shortfall(self, view: GroupView) -> int:
        excess = len(view.members_by_domain) - self.max_domains
        without_domain_count = len(view.members_without_domain)
        return triangular_penalty(excess) + triangular_penalty(
            without_domain_count
        )

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        members = view.members_by_domain
        domains = sorted(members, key=lambda domain: -len(members[domain]))
        if outliers := view.get_leaves_in(domains[self.max_domains :]):
            yield Violation(
                f'the group uses {format_count(len(domains), self.level)} '
                f'because of {format_count(len(outliers), "member")}',
                outliers,
                f'max_domains is {self.max_domains}',
            )
        yield from iter_missing_domain_violations(
            view.members_without_domain, self.level
        )

    def iter_relaxations(
        self, request: Request
    ) -> Iterator[tuple[str, range]]:
        leaf_count = len(request.get_leaves(self.group))
        yield 'max_domains', range(self.max_domains + 1, leaf_count + 1)
