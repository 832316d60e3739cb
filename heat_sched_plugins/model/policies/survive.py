"""The ``survive`` policy type."""

from collections.abc import Iterator, Set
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

#: The search for the worst failure can take time exponential in ``failures``.
MAX_FAILURES = 16


@dataclass(frozen=True, kw_only=True)
class Survive(Policy):
    """Requires ``keep`` members to survive ``failures`` failed domains."""

    type = 'survive'
    depends_on_unused_hosts = False

    keep: int = field(
        metadata=define_integer_property(
            'Required for survive: the minimum number of members that must '
            'be unaffected by the failures.'
        )
    )
    failures: int = field(
        default=1,
        metadata=define_integer_property(
            'For survive: the number of domains that may fail at the same '
            'time. Default 1.',
            maximum=MAX_FAILURES,
        ),
    )

    @property
    def improves_with_more_members(self) -> bool:
        return True

    def compute_shortfall(self, view: GroupView) -> int:
        if not view.direct_members:
            return 0
        failed_members = self._find_worst_failure(view)
        survivor_count = len(view.direct_members) - len(failed_members)
        without_domain_count = len(view.members_without_domain)
        return triangular_penalty(
            self.keep - survivor_count
        ) + triangular_penalty(without_domain_count)

    def iter_violations(self, view: GroupView) -> Iterator[Violation]:
        failed_members = self._find_worst_failure(view)
        member_count = len(view.direct_members)
        survivor_count = member_count - len(failed_members)
        if survivor_count < self.keep:
            failed_leaves = view.get_leaves_in(
                domain
                for domain, members in view.members_by_domain.items()
                if members <= failed_members
            )
            yield Violation(
                f'only {survivor_count} of '
                f'{format_count(member_count, "member")} would survive the '
                f'failure of {format_count(self.failures, self.level)}',
                list(failed_leaves or view.domains),
                f'keep is {self.keep}',
            )
        yield from iter_missing_domain_violations(
            view.members_without_domain, self.level
        )

    def find_failure_risk(
        self, view: GroupView, failed_leaves: Set[str]
    ) -> Violation | None:
        running_members = [
            leaves
            for leaves in view.direct_members
            if not any(leaf in failed_leaves for leaf in leaves)
        ]
        by_domain = GroupView(running_members, view.domains).members_by_domain
        largest_loss = max(map(len, by_domain.values()), default=0)
        survivor_count = len(running_members) - largest_loss
        leaves = [leaf for leaf in view.domains if leaf in failed_leaves]
        if not leaves or survivor_count >= self.keep:
            return None
        return Violation(
            f'only {format_count(survivor_count, "member")} would survive the '
            f'failure of one more {self.level}',
            leaves,
            f'keep is {self.keep}',
        )

    def iter_relaxations(
        self, request: Request
    ) -> Iterator[tuple[str, range]]:
        yield 'keep', range(self.keep - 1, 0, -1)
        yield 'failures', range(self.failures - 1, 0, -1)

    def _find_worst_failure(self, view: GroupView) -> Set[int]:
        """Return the largest set of members that ``failures`` domains affect.

        The result is empty if every failure leaves ``keep`` members. A nested
        group can span several domains, so the worst domains need not be those
        with the most members. The search is a branch and bound.
        """
        worst_failure: frozenset[int] = frozenset()
        tolerated_count = len(view.direct_members) - self.keep

        def search_failures(
            failed: frozenset[int],
            domains: list[frozenset[int]],
            failures_left: int,
        ) -> None:
            nonlocal worst_failure
            if len(failed) > max(len(worst_failure), tolerated_count):
                worst_failure = failed
            if not failures_left:
                return
            gains = list(
                dict.fromkeys(members - failed for members in domains)
            )
            gains.sort(key=len, reverse=True)
            union_bound = len(failed.union(*gains))
            for index, gain in enumerate(gains):
                largest_gains = gains[index : index + failures_left]
                sum_bound = len(failed) + sum(map(len, largest_gains))
                threshold = max(len(worst_failure), tolerated_count)
                if min(sum_bound, union_bound) <= threshold:
                    break
                search_failures(
                    failed | gain, gains[index + 1 :], failures_left - 1
                )

        domains = list(map(frozenset, view.members_by_domain.values()))
        search_failures(worst_failure, domains, self.failures)
        return worst_failure
