"""The input and the output of the migration planner."""

import collections
import enum
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from heat_sched_plugins.model.aggregates import TENANT_KEY
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.request import Group, Policy, Request


class Method(enum.Enum):
    """How Nova moves a server."""

    LIVE = 'live'
    COLD = 'cold'
    EVACUATE = 'evacuate'


class MigrationStep(NamedTuple):
    """A move as the commands print it. The field names are their columns."""

    #: The server's path.
    server: str
    id: str
    source: str
    destination: str
    method: str
    #: The hard policies that the move may violate, separated by commas.
    violates: str


@dataclass(frozen=True)
class MigrationProblem:
    """Several stacks and ungrouped servers, merged into one request."""

    #: Each member has its current host, and the hosts that it must avoid.
    request: Request
    cloud: Cloud
    #: By the path of each server that can be moved, its stack's label.
    #: A server that is in no group has a label of its own.
    movable: Mapping[str, str]
    #: By the path of each spread policy, the domains it was planned over.
    spread_domains: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: By path. The default is ``Method.LIVE``.
    methods: Mapping[str, Method] = field(default_factory=dict)
    #: By the path of a server that is not movable, the reason: "it is busy".
    blockers: Mapping[str, str] = field(default_factory=dict)
    #: The Nova id of each server, by path.
    server_ids: Mapping[str, str] = field(default_factory=dict)

    def get_method(self, path: str) -> Method:
        """Return the method by which a movable server moves."""
        return self.methods.get(path, Method.LIVE)

    def disable_hosts(self, names: Collection[str]) -> Self:
        """Return the problem in which the named hosts accept no server."""
        hosts = tuple(
            replace(host, unavailable_reason='disabled')
            if host.name in names and not host.unavailable_reason
            else host
            for host in self.cloud.hosts
        )
        return replace(self, cloud=replace(self.cloud, hosts=hosts))

    def block_servers(self, paths: Iterable[str], reason: str) -> Self:
        """Return the problem in which the servers are not movable."""
        blockers = {**self.blockers, **dict.fromkeys(paths, reason)}
        movable = {p: v for p, v in self.movable.items() if p not in blockers}
        return replace(self, movable=movable, blockers=blockers)

    def build_step(self, move: 'Move') -> MigrationStep:
        """Return the row that describes a move."""
        return MigrationStep(
            move.path,
            self.server_ids.get(move.path, ''),
            move.source,
            move.destination,
            self.get_method(move.path).value,
            ', '.join(move.waived_policies),
        )

    def restrict_to_cells(self) -> Self:
        """Return the problem in which each server stays in its cell."""
        hosts_by_cell = collections.defaultdict(list)
        for host in self.cloud.hosts:
            if host.kind is Kind.SERVER and host.cell:
                hosts_by_cell[host.cell].append(host.name)
        if len(hosts_by_cell) < 2:
            return self

        @functools.cache
        def get_allowed_hosts(
            cell: str, only_hosts: frozenset[str] | None
        ) -> frozenset[str]:
            hosts = frozenset(hosts_by_cell[cell])
            return hosts if only_hosts is None else hosts & only_hosts

        members = dict(self.request.members)
        for path in self.movable:
            member = members[path]
            if cell := self.cloud.get_host(str(member.host)).cell:
                hosts = get_allowed_hosts(cell, member.only_hosts)
                members[path] = replace(member, only_hosts=hosts)
        return replace(self, request=replace(self.request, members=members))

    def loses_local_disk(self, path: str) -> bool:
        """Return whether the server's move discards a disk on its host."""
        member = self.request.members[path]
        return self.get_method(path) is Method.EVACUATE and bool(
            not member.boots_from_volume
            or (member.flavor and member.flavor.ephemeral)
        )

    def describe_blockers(
        self, hosts: Collection[str] | None = None
    ) -> list[str]:
        """Return why servers cannot move, on ``hosts`` or on any host."""
        return [
            f'{path} is not migrated: {reason}.'
            for path, reason in self.blockers.items()
            if hosts is None or self.request.members[path].host in hosts
        ]

    @functools.cached_property
    def policies_by_member(self) -> Mapping[str, list[Policy]]:
        """By the path of each member that has any, its policies."""
        policies: dict[str, list[Policy]] = {}
        for policy in self.request.policies:
            for path in self.request.get_leaves(policy.group):
                policies.setdefault(path, []).append(policy)
        return policies

    @property
    def placements(self) -> dict[str, str]:
        """The current host of each member, by path."""
        return {
            path: member.host
            for path, member in self.request.members.items()
            if member.host
        }


class Move(NamedTuple):
    """One migration or evacuation of a server, between two nodes."""

    path: str
    source: str
    destination: str
    #: The paths of the hard policies whose shortfall it may increase.
    waived_policies: tuple[str, ...] = ()


@dataclass(frozen=True)
class MigrationPlan:
    """Moves in a safe order. A server moves twice if two hosts must swap."""

    moves: Sequence[Move] = ()
    #: A message for each goal that the moves do not reach.
    blockers: list[str] = field(default_factory=list)
    #: Messages that do not affect the exit code.
    warnings: list[str] = field(default_factory=list)

    @property
    def destinations(self) -> dict[str, str]:
        """The final host of each server that moves, by path."""
        return {move.path: move.destination for move in self.moves}


def collect_groups(
    request: Request, policies: Iterable[Policy]
) -> dict[str, Group]:
    """Return the groups of the policies, and those nested in them."""
    groups: dict[str, Group] = {}
    paths = [policy.group for policy in policies]
    for path in paths:
        if path in request.groups and path not in groups:
            groups[path] = request.groups[path]
            paths.extend(groups[path].members)
    return groups


def get_move_cloud(cloud: Cloud) -> Cloud:
    """Return the cloud with only the rules that apply to every server's move.

    The hosts of other projects and stacks are in each ``Member.avoid_hosts``.
    Nova moves servers within a disabled cell. The image of a server is not
    always known, so only Nova applies IsolatedHostsFilter.
    """
    hosts = tuple(
        replace(
            host,
            unavailable_reason=None
            if host.unavailable_reason == 'reserved'
            else host.unavailable_reason,
            metadata={
                key: values
                for key, values in host.metadata.items()
                if not key.startswith(TENANT_KEY)
            },
        )
        for host in cloud.hosts
    )
    rules = cloud.rules and replace(
        cloud.rules,
        disabled_cell_hosts=(),
        isolated_hosts=(),
        isolated_images=(),
    )
    return replace(cloud, hosts=hosts, rules=rules)
