"""The input and the output of the evaluation of one policy."""

import functools
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

#: The leaves (servers and volumes) of each direct member of a group.
DirectMembers = Sequence[Sequence[str]]

#: Domain by leaf; None if the leaf's host has no domain at the level.
LeafDomains = Mapping[str, str | None]


class Violation(NamedTuple):
    """One cause of a policy's shortfall. Its texts name no domain."""

    #: A clause with the actual value: "1 rack has 2 members".
    description: str
    #: The servers and volumes involved.
    leaves: Sequence[str]
    #: A clause with the property that is violated: "max_per_domain is 1".
    requirement: str = ''


@dataclass(frozen=True)
class GroupView:
    """The placement of one group at one level.

    Each field with a default is set only for a policy that has the trait
    named in the field's comment.
    """

    #: The placed leaves of each direct member that has any.
    direct_members: DirectMembers
    #: The domain of exactly the leaves in ``direct_members``.
    domains: LeafDomains
    #: ``excludes_other_servers``: the leaves that are volumes.
    volumes: Set[str] = frozenset()
    #: ``excludes_other_servers``: the domains with a non-member server.
    shared_domains: Set[str] = frozenset()
    #: ``balances_domains``: the domains to balance over. A domain in use
    #: counts even if it is not listed.
    spread_domains: Set[str] = frozenset()
    #: ``selects_hosts``: the servers whose host does not match.
    unmatched_servers: Set[str] = frozenset()
    #: ``has_traffic``: the number of overloaded links that the group uses.
    overloaded_link_count: int = 0
    #: ``pins_members``: the leaves that are outside their pinned domain. Those
    #: that are not in ``domains`` must be ignored.
    displaced_leaves: Set[str] = frozenset()

    @functools.cached_property
    def members_by_domain(self) -> Mapping[str, Set[int]]:
        """By domain in use, the indexes of the direct members in it."""
        members_by_domain: dict[str, set[int]] = {}
        for index, leaves in enumerate(self.direct_members):
            for leaf in leaves:
                if (domain := self.domains[leaf]) is not None:
                    members_by_domain.setdefault(domain, set()).add(index)
        return members_by_domain

    @functools.cached_property
    def members_without_domain(self) -> Sequence[str]:
        """The leaves whose host has no domain at the level."""
        return [
            leaf for leaf, domain in self.domains.items() if domain is None
        ]

    def get_leaves_in(self, domains: Iterable[str]) -> list[str]:
        """Return the leaves that are in any of ``domains``."""
        selected_domains = set(domains)
        return [
            leaf
            for leaf, domain in self.domains.items()
            if domain in selected_domains
        ]
