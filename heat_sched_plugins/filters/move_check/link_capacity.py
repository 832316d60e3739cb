"""Filter candidate hosts by the link loads of hard traffic policies."""

import collections
import operator
from collections.abc import Sequence

from heat_sched_plugins.filters.move_check.context import (
    MemberLocations,
    MoveContext,
)
from heat_sched_plugins.filters.protocols import CandidateT

#: Represents every domain without a member. No real domain has this name.
_UNUSED_DOMAIN = '\0'


def filter_by_link_capacity(
    context: MoveContext, hosts: Sequence[CandidateT]
) -> Sequence[CandidateT]:
    """Return the hosts that neither overload a link nor add to an overload."""
    for level in {level for level, _domain in context.document.links}:
        get_domain = operator.methodcaller('get', level)
        for outcome in context.iter_move_outcomes(
            context.locations, get_domain
        ):
            loads = _LinkLoads(context, level, outcome)
            domains = context.topology.get_candidate_domains(hosts, level)
            excluded_domains = set(filter(loads.causes_overload, set(domains)))
            hosts = [
                host
                for host, domain in zip(hosts, domains, strict=True)
                if domain not in excluded_domains
            ]
    return hosts


class _LinkLoads:
    """The load of the stack's hard policies on the links of one level."""

    def __init__(
        self, context: MoveContext, level: str, outcome: MemberLocations
    ) -> None:
        self._context = context
        self._level = level
        get_domain = operator.methodcaller('get', level)
        self._views = [
            (policy, context.build_view(policy.group, get_domain, outcome))
            for policy in context.document.policies
            if policy.limits_link_load
        ]
        self._used_domains = {
            domain
            for _policy, view in self._views
            for domain in view.members_by_domain
        }
        self._loads_before = (
            collections.Counter()
            if context.is_first_boot
            else self._compute_loads(context.source.get(level))
        )
        self._loads_in_unused_domain = self._compute_loads(_UNUSED_DOMAIN)

    def causes_overload(self, destination: str | None) -> bool:
        """Check the source's and the destination's links: no other changes."""
        if destination in self._used_domains:
            loads = self._compute_loads(destination)
            destination_load = loads[destination]
        else:
            loads = self._loads_in_unused_domain
            destination_load = loads[_UNUSED_DOMAIN]
        if self._exceeds_limit(destination, destination_load):
            return True
        source = self._context.source.get(self._level)
        return self._exceeds_limit(source, loads[source])

    def _exceeds_limit(self, domain: str | None, load: int) -> bool:
        links = self._context.document.links
        capacity = links.get((self._level, domain or ''))
        return capacity is not None and load > max(
            capacity, self._loads_before[domain]
        )

    def _compute_loads(
        self, server_domain: str | None
    ) -> collections.Counter[str | None]:
        """Return each link's Mbit/s with the server in ``server_domain``."""
        loads: collections.Counter[str | None] = collections.Counter()
        for policy, view in self._views:
            domains = {**view.domains, self._context.path: server_domain}
            for domain, load in policy.compute_link_loads(
                view.direct_members, domains
            ).items():
                loads[domain] += load
        return loads
