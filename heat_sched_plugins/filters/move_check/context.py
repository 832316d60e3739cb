"""The input of the move check for one server, as plain values."""

import functools
import itertools
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, field
from typing import TypeAlias

from heat_sched_plugins.db.assignment_info import AnyAssignment
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.filters.move_check.topology import DomainMap, Topology
from heat_sched_plugins.filters.protocols import CandidateHost
from heat_sched_plugins.model.cloud import HOST, Kind, get_configured_location
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.model.topology import DomainQualifier

#: Up to this many moving peers, every combination of their hosts is checked.
_MAX_ENUMERATED_MOVES = 3

#: Returns the domain of a location.
DomainGetter: TypeAlias = Callable[[DomainMap], str | None]
#: By path, the locations at which each member counts.
MemberLocations: TypeAlias = Mapping[str, Sequence[DomainMap]]


def get_hard_policies(document: PlanDocument, path: str) -> list[Policy]:
    """Return the hard policies of every group that contains a member."""
    return [
        policy
        for policy in document.policies
        if not policy.soft and path in document.get_leaves(policy.group)
    ]


def get_soft_policies(document: PlanDocument, path: str) -> list[Policy]:
    """Return the soft policies of every group that contains a member."""
    return [
        policy
        for policy in document.policies
        if policy.soft and path in document.get_leaves(policy.group)
    ]


@dataclass(frozen=True)
class MoveContext:
    """The server that is being scheduled, its peers and their policies."""

    document: PlanDocument
    topology: Topology
    #: By path, the assignment that counts.
    assignments: Mapping[str, AnyAssignment]
    #: Where each member may end. A moving peer has several locations.
    locations: MemberLocations
    #: The path and the hypervisor of the server that is being scheduled.
    path: str
    node: str
    #: If true, the server's location is only planned.
    is_first_boot: bool
    #: Whether each host is enabled and up. Empty if no policy needs it.
    host_availability: Mapping[str, bool]
    #: The cloud's nested levels, outermost first.
    nested_levels: Sequence[str] = ()
    #: The views that ``policy_filters`` has built from this context.
    view_cache: dict[Hashable, GroupView] = field(
        default_factory=dict, init=False, compare=False
    )

    @functools.cached_property
    def policies(self) -> list[Policy]:
        """The server's hard policies."""
        return get_hard_policies(self.document, self.path)

    @functools.cached_property
    def soft_policies(self) -> list[Policy]:
        """The server's soft policies."""
        return get_soft_policies(self.document, self.path)

    @property
    def source(self) -> DomainMap:
        """The server's location before the move."""
        return self.locations[self.path][0]

    def is_on_unavailable_host(self, path: str, location: DomainMap) -> bool:
        """Return whether a server's host at a location is disabled or down."""
        is_server = self.assignments[path].kind is Kind.SERVER
        return is_server and not self.host_availability.get(location[HOST])

    def get_domain(self, policy: Policy, location: DomainMap) -> str | None:
        """Return the location's domain as the policy identifies it."""
        name = location.get(policy.level)
        if qualifier := self._qualifiers.get(policy.path):
            return qualifier.qualify_name(name, location)
        return name

    def get_candidate_domains(
        self, policy: Policy, hosts: Sequence[CandidateHost]
    ) -> list[str | None]:
        """Return each candidate's domain as the policy identifies it."""
        if policy.path not in self._qualifiers:
            return self.topology.get_candidate_domains(hosts, policy.level)
        locations = map(self.topology.get_candidate_location, hosts)
        return [self.get_domain(policy, location) for location in locations]

    @functools.cached_property
    def _qualifiers(self) -> dict[str, DomainQualifier]:
        """By the path of each policy that must qualify ambiguous names."""
        member_locations = [
            get_configured_location(self.assignments[path].kind, location)
            for path, locations in self.locations.items()
            for location in locations
        ]
        qualifiers = {
            policy.path: DomainQualifier(
                policy.level,
                self.nested_levels,
                itertools.chain(
                    self.topology.iter_locations(policy.level),
                    member_locations,
                ),
            )
            for policy in (*self.policies, *self.soft_policies)
            if policy.colocates_members
        }
        return {
            path: qualifier
            for path, qualifier in qualifiers.items()
            if qualifier.ambiguous_names
        }

    def iter_move_outcomes(
        self, paths: Iterable[str], get_domain: DomainGetter
    ) -> Iterator[MemberLocations]:
        """Yield the members' locations for each outcome of the peers' moves.

        Only counting a moving peer at both its hosts would not be safe: that
        raises the shortfall before the move, which can hide an increase. With
        more than _MAX_ENUMERATED_MOVES moving peers, three outcomes are
        yielded: all at their last host, all at their first, and all at both.
        """
        locations = {
            path: self.locations[path]
            for path in paths
            if path in self.locations
        }
        moving_paths = [
            path
            for path, possible in locations.items()
            if len(possible) > 1 and len(set(map(get_domain, possible))) > 1
        ]
        choices = [locations[path][::-1] for path in moving_paths]
        outcomes: Iterable[Sequence[DomainMap]] = itertools.product(*choices)
        is_approximate = len(moving_paths) > _MAX_ENUMERATED_MOVES
        if is_approximate:
            outcomes = (
                [possible[index] for possible in choices] for index in (0, -1)
            )
        for outcome in outcomes:
            yield locations | {
                path: [location]
                for path, location in zip(moving_paths, outcome, strict=True)
            }
        if is_approximate:
            yield locations

    def build_view(
        self, group: str, get_domain: DomainGetter, outcome: MemberLocations
    ) -> GroupView:
        """Return the group's view, with a leaf for each domain of a member."""
        leaves_by_path: dict[str, list[str]] = {}
        domains: dict[str, str | None] = {}
        for path, locations in outcome.items():
            if len(locations) == 1:
                leaves_by_path[path] = [path]
                domains[path] = get_domain(locations[0])
                continue
            distinct_domains = dict.fromkeys(map(get_domain, locations))
            for index, domain in enumerate(distinct_domains):
                leaf = f'{path}\0{index}' if index else path
                leaves_by_path.setdefault(path, []).append(leaf)
                domains[leaf] = domain
        direct_members = [
            [leaf for path in paths for leaf in leaves_by_path.get(path, ())]
            for paths in self.document.get_direct_members(group)
        ]
        direct_members = [leaves for leaves in direct_members if leaves]
        return GroupView(
            direct_members,
            {
                leaf: domains[leaf]
                for leaves in direct_members
                for leaf in leaves
            },
        )
