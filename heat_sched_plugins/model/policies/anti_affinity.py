"""The ``anti-affinity`` policy type."""

from collections.abc import Iterator
from dataclasses import dataclass, field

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
class AntiAffinity(Policy):
    """Allows at most ``max_per_domain`` direct members in each domain."""

    type = 'anti-affinity'
    depends_on_unused_hosts = False
    nova_policy_name = 'anti-affinity'

    max_per_domain: int = field(
        default=1,
        metadata=define_integer_property(
            'For anti-affinity: the maximum number of members in one domain. '
            'Default 1.'
        ),
    )

    @property
    def members_per_domain_limit(self) -> int:
        return self.max_per_domain

    def compute_shortfall(self, view: GroupView) -> int:
        return triangular_penalty(len(view.members_without_domain)) + sum(
            triangular_penalty(count - self.max_per_domain)
            for count in get_overfull_domains(
                view, self.max_per_domain
            ).values()
        )

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        if overfull_domains := get_overfull_domains(view, self.max_per_domain):
            yield Violation(
                describe_member_counts(overfull_domains, self.level),
                view.get_leaves_in(overfull_domains),
                f'max_per_domain is {self.max_per_domain}',
            )
        yield from iter_missing_domain_violations(
            view.members_without_domain, self.level
        )

    def iter_relaxations(
        self, request: Request
    ) -> Iterator[tuple[str, range]]:
        member_count = len(request.get_direct_members(self.group))
        yield (
            'max_per_domain',
            range(self.max_per_domain + 1, member_count + 1),
        )
