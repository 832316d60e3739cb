"""Convert groups, policies and members to and from their stored form."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, cast

from heat_sched_plugins import exception
from heat_sched_plugins.db.documents import (
    StoredFlavor,
    StoredForecast,
    StoredMember,
    StoredNewVolume,
    StoredPlanDocument,
    StoredSolution,
)
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.request import (
    Group,
    Member,
    NewVolume,
    Policy,
    Request,
)
from heat_sched_plugins.model.topology import PinnedDomains

FORMAT_VERSION = 1


class Forecast(NamedTuple):
    """The expected location of a member that has no assignment there yet."""

    host: str
    domains: dict[str, str]
    #: For a resize, the name of the new flavor.
    new_flavor: str | None


@dataclass(frozen=True)
class PlanDocument:
    """A stack's groups and policies, with the context to enforce them."""

    groups: Mapping[str, Group]
    policies: tuple[Policy, ...] = ()
    #: The servers and volumes that Nova and Cinder schedule without a plan.
    ungrouped: frozenset[str] = frozenset()
    #: The group of each policy whose properties were not resolved yet.
    unresolved: Mapping[str, str] = field(default_factory=dict)
    #: Whether the stack may have members that the plan could not predict.
    is_partial: bool = False
    #: For each ``spread``, the domains that it balances.
    spread_domains: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: For each ``require``, the hosts that match it.
    matching_hosts: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: For hard ``traffic``, the Mbit/s of each link, by (level, domain).
    links: Mapping[tuple[str, str], int] = field(default_factory=dict)
    #: For each policy that is delegated to Nova, the ID of its server group.
    nova_groups: Mapping[str, str] = field(default_factory=dict)
    #: For ``affinity``, the cloud's nested levels, outermost first.
    nested_levels: tuple[str, ...] = ()
    #: By path, the resizes and later batches of the plan's traversal.
    forecast: Mapping[str, Forecast] = field(default_factory=dict)
    #: By request digest, what admission has solved for the next operation.
    solutions: Mapping[str, StoredSolution] = field(default_factory=dict)
    #: By name, the domains of each bare-metal node, which Nova's aggregates do
    #: not have. Empty if no policy depends on such a node.
    node_locations: Mapping[str, dict[str, str]] = field(default_factory=dict)
    #: The groups that have the property ``location_metadata``.
    metadata_groups: frozenset[str] = frozenset()
    #: For ``pin``, the domains of each member, by path.
    pinned_domains: Mapping[str, PinnedDomains] = field(default_factory=dict)
    #: The groups that other stacks may join.
    shared_groups: frozenset[str] = frozenset()
    #: By the ID of a shared group, the members that an update has removed from
    #: it. Until Heat deletes them, a rollback can restore them.
    removed_members: Mapping[str, frozenset[str]] = field(default_factory=dict)

    def get_leaves(self, group: str) -> set[str]:
        """Return the servers and volumes in a group and its nested groups."""
        return set(self._request.get_leaves(group))

    def get_metadata_paths(self) -> set[str]:
        """Return the leaves of ``metadata_groups``."""
        return set().union(*map(self.get_leaves, self.metadata_groups))

    def get_direct_members(self, group: str) -> list[tuple[str, ...]]:
        """Return the servers and volumes of each direct member of a group."""
        return self._request.get_direct_members(group)

    @functools.cached_property
    def _request(self) -> Request:
        paths = {m for group in self.groups.values() for m in group.members}
        # Only the keys are read, so the leaves share one value.
        members = dict.fromkeys(paths - self.groups.keys(), Member(''))
        return Request(members, self.groups)

    def to_dict(self) -> StoredPlanDocument:
        """Return the stored form of the document."""
        stored: StoredPlanDocument = {
            'format': FORMAT_VERSION,
            'groups': {p: list(g.members) for p, g in self.groups.items()},
            'policies': {
                policy.path: {
                    'group': policy.group,
                    **policies.serialize_policy(policy),
                }
                for policy in self.policies
            },
            'ungrouped': sorted(self.ungrouped),
            'unresolved': dict(self.unresolved),
            'partial': self.is_partial,
            'ranges': {p: sorted(d) for p, d in self.spread_domains.items()},
            'matches': {p: sorted(h) for p, h in self.matching_hosts.items()},
            'links': [[*link, mbits] for link, mbits in self.links.items()],
            'nova_groups': dict(self.nova_groups),
            'nested_levels': list(self.nested_levels),
            'forecast': {
                path: StoredForecast(
                    host=entry.host,
                    domains=entry.domains,
                    new_flavor=entry.new_flavor,
                )
                for path, entry in self.forecast.items()
            },
            'solutions': dict(self.solutions),
        }
        if self.node_locations:
            stored['node_locations'] = dict(self.node_locations)
        if self.metadata_groups:
            stored['metadata_groups'] = sorted(self.metadata_groups)
        if self.pinned_domains:
            stored['pinned_domains'] = dict(self.pinned_domains)
        if self.shared_groups != _list_server_groups(stored):
            stored['shared_groups'] = sorted(self.shared_groups)
        if self.removed_members:
            stored['removed_members'] = {
                key: sorted(paths)
                for key, paths in self.removed_members.items()
            }
        return stored

    @classmethod
    def from_dict(cls, stored: StoredPlanDocument) -> Self:
        """Build a document from its stored form.

        :raises ConfigurationError: if its format is newer than FORMAT_VERSION.
        """
        if stored['format'] > FORMAT_VERSION:
            raise exception.ConfigurationError(
                f'The plan has format {stored["format"]}, but this version of '
                f'heat-sched-plugins supports {FORMAT_VERSION}: the operator '
                f'must upgrade the package in every service.'
            )
        return cls(
            groups={
                path: Group(path, tuple(members))
                for path, members in stored['groups'].items()
            },
            policies=tuple(
                policies.deserialize_policy(
                    path, properties['group'], properties
                )
                for path, properties in stored['policies'].items()
            ),
            ungrouped=frozenset(stored['ungrouped']),
            unresolved=stored['unresolved'],
            is_partial=stored['partial'],
            spread_domains={
                path: frozenset(domains)
                for path, domains in stored['ranges'].items()
            },
            matching_hosts={
                path: frozenset(hosts)
                for path, hosts in stored['matches'].items()
            },
            links={
                (level, domain): mbits
                for level, domain, mbits in stored.get('links', ())
            },
            nova_groups=stored.get('nova_groups', {}),
            nested_levels=tuple(stored.get('nested_levels', ())),
            forecast={
                path: Forecast(**entry)
                for path, entry in stored.get('forecast', {}).items()
            },
            solutions=stored.get('solutions', {}),
            node_locations=stored.get('node_locations', {}),
            metadata_groups=frozenset(stored.get('metadata_groups', ())),
            pinned_domains=stored.get('pinned_domains', {}),
            shared_groups=frozenset(
                stored.get('shared_groups', _list_server_groups(stored))
            ),
            removed_members={
                key: frozenset(paths)
                for key, paths in stored.get('removed_members', {}).items()
            },
        )


def _list_server_groups(stored: StoredPlanDocument) -> set[str]:
    """Only an OS::Scheduler::ServerGroup is both a group and a policy."""
    return stored['policies'].keys() & stored['groups'].keys()


def dump_flavor(flavor: Flavor) -> StoredFlavor:
    """Return the stored form of a flavor."""
    return cast(StoredFlavor, dataclasses.asdict(flavor))


def dump_member(member: Member) -> StoredMember:
    """Return the stored form of a member, without its path, kind and host."""
    stored: StoredMember = {
        'flavor': dump_flavor(member.flavor) if member.flavor else None,
        'image_properties': dict(member.image_properties),
        'boots_from_volume': member.boots_from_volume,
        'size': member.size,
        'volume_specs': dict(member.volume_specs),
        'zone': member.zone,
    }
    if member.reservation:
        stored['reservation'] = member.reservation
    return stored


def dump_new_volumes(member: Member) -> list[StoredNewVolume]:
    """Return the stored form of ``member.new_volumes``.

    It is not a part of ``dump_member``'s result, in which the scheduler filter
    of release 0.2 accepts no other key.
    """
    return [
        {'size': volume.size, 'type_name': volume.type_name}
        for volume in member.new_volumes
    ]


def load_new_volumes(
    stored: Iterable[StoredNewVolume] | None,
) -> tuple[NewVolume, ...]:
    """Invert ``dump_new_volumes``."""
    return tuple(NewVolume(v['size'], v['type_name']) for v in stored or ())


def load_member(assignment: Assignment) -> Member:
    """Return the member of an assignment, on the assigned host."""
    return build_member(
        assignment.member,
        path=assignment.path,
        kind=assignment.kind,
        host=assignment.host,
        new_volumes=load_new_volumes(assignment.new_volumes),
    )


def build_member(stored: StoredMember, **overrides: object) -> Member:
    """Build a member from its stored form.

    :param overrides: other fields of ``Member``; ``path`` is required.
    """
    flavor = Flavor(**stored['flavor']) if stored['flavor'] else None
    fields: dict[str, Any] = {**stored, 'flavor': flavor, **overrides}
    return Member(**fields)
