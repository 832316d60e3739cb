"""Read and write a cloud file's servers, volumes, groups and policies."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from heat_sched_plugins.cloudfile import reader, writer
from heat_sched_plugins.cloudfile.section import Section
from heat_sched_plugins.cloudfile.yaml_parser import Map
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Catalog, Cloud, Flavor, Host, Kind
from heat_sched_plugins.model.formatting import escape_unprintable
from heat_sched_plugins.model.request import (
    Group,
    Member,
    Policy,
    PolicyOrigin,
    Request,
)

#: The most items in each of the lists.
MAX_ITEMS = 500_000

_MOVE_METHODS = ('live', 'cold', 'evacuate', 'none')
_ORIGINS = {origin.name.lower(): origin for origin in PolicyOrigin}
_MEMBER_KEYS = ('name', 'host', 'zone', 'avoid_hosts', 'pinned_domains')
_VOLUME_KEYS = (*_MEMBER_KEYS, 'size', 'specs')
_SERVER_KEYS = (
    *(*_MEMBER_KEYS, 'flavor', 'stack', 'id', 'move', 'blocker'),
    *('boots_from_volume', 'image_properties', 'reservation'),
)


class ServerState(NamedTuple):
    """What a migration needs to know of a server besides its ``Member``."""

    #: The label of its stack. A server in no stack has its own path.
    stack: str
    id: str = ''
    #: One of ``_MOVE_METHODS``.
    move: str = 'live'
    #: Why it cannot move.
    blocker: str = ''


@dataclass(frozen=True)
class Workload:
    """What runs on a cloud. The hosts' usage includes it."""

    #: Each member has its host.
    request: Request
    #: By the path of each server.
    servers: Mapping[str, ServerState]
    #: By the path of each spread policy, the domains it was planned over.
    spread_domains: Mapping[str, frozenset[str]] = field(default_factory=dict)


def load_workload(path: str) -> tuple[Cloud, Catalog, Workload | None]:
    """Read a cloud file. The workload is None if it has no ``servers`` key.

    :raises InvalidInput: with the path, the line and the reason.
    """
    with reader.open_document(path) as root:
        cloud, catalog = reader.read_cloud(root), reader.read_catalog(root)
        workload = _WorkloadReader(root, cloud, catalog).read_workload()
        has_servers = 'servers' in root.entries
    cloud = _count_servers(cloud, workload)
    return cloud, catalog, workload if has_servers else None


def dump_workload(cloud: Cloud, catalog: Catalog, workload: Workload) -> str:
    """Return YAML that ``load_workload`` reads back.

    Unprintable characters in names are escaped. ``Member.only_hosts`` becomes
    a part of ``avoid_hosts``.
    """
    members = workload.request.members.values()
    missing_hosts = {
        member.host: Host(member.host, {}, unavailable_reason='down')
        for member in members
        if member.host and member.host not in cloud.by_name
    }
    hosts = (*cloud.hosts, *missing_hosts.values())
    cloud = _count_servers(dataclasses.replace(cloud, hosts=hosts), workload)
    sections = _WorkloadWriter(cloud, catalog, workload).serialize_workload()
    return writer.dump(cloud, catalog, sections)


def _count_servers(cloud: Cloud, workload: Workload) -> Cloud:
    """Raise each host's ``server_count`` to the number of listed servers."""
    members = workload.request.members
    counts = collections.Counter(members[p].host for p in workload.servers)
    hosts = tuple(
        dataclasses.replace(host, server_count=counts[host.name])
        if host.server_count < counts[host.name]
        else host
        for host in cloud.hosts
    )
    return dataclasses.replace(cloud, hosts=hosts)


class _WorkloadReader:
    def __init__(self, root: Section, cloud: Cloud, catalog: Catalog) -> None:
        self._root = root
        self._cloud = cloud
        self._catalog = catalog
        self._lines_by_name: dict[str, int] = {}
        sets = root.get_section('host_sets', str)
        self._host_sets = {
            name: frozenset(sets.get_names(name)) for name in sets
        }
        for name, hosts in self._host_sets.items():
            if unknown_hosts := hosts - cloud.by_name.keys():
                raise sets.build_error(
                    f'{name} lists the unknown host {min(unknown_hosts)}'
                )

    def read_workload(self) -> Workload:
        members, servers = {}, {}
        for name, entry in self._iter_entries('servers', 'server'):
            members[name], servers[name] = self._read_server(name, entry)
        for name, entry in self._iter_entries('volumes', 'volume'):
            entry.validate_keys(*_VOLUME_KEYS)
            members[name] = dataclasses.replace(
                self._read_member(name, entry, Kind.VOLUME),
                size=entry.get_integer('size'),
                volume_specs=reader.read_specs(entry, 'specs'),
            )
        groups = {}
        for name, entry in list(self._iter_entries('groups', 'group')):
            entry.validate_keys('name', 'members')
            paths = tuple(dict.fromkeys(entry.get_names('members')))
            groups[name] = Group(name, paths)
            for path in paths:
                if path not in self._lines_by_name:
                    raise entry.build_error(
                        f'{path} is not a server, volume or group'
                    )
        # A server group is both a group and a policy, with one name.
        self._lines_by_name = {}
        policy_list, spread_domains = [], {}
        for name, entry in self._iter_entries('policies', 'policy'):
            policy = self._read_policy(name, entry, groups)
            policy_list.append(policy)
            if policy.balances_domains:
                spread_domains[name] = self._read_domains(entry, policy.level)
        request = Request(members, groups, tuple(policy_list))
        return Workload(request, servers, spread_domains)

    def _iter_entries(
        self, key: str, noun: str
    ) -> Iterator[tuple[str, Section]]:
        entries = self._root.iter_named_sections(key, noun)
        for count, (name, entry) in enumerate(entries, 1):
            if count > MAX_ITEMS:
                raise entry.build_error(
                    f'there are more than {MAX_ITEMS} {key}'
                )
            if name in self._lines_by_name:
                raise entry.build_error(
                    f'the name is already used on line '
                    f'{self._lines_by_name[name]}'
                )
            self._lines_by_name[name] = entry.line
            yield name, entry

    def _read_member(self, name: str, entry: Section, kind: Kind) -> Member:
        host = self._cloud.by_name.get(host_name := entry.get_string('host'))
        # An export lists the backend of a volume as a host if it is gone.
        if not host or (host.kind is not kind and host.inventory):
            key = 'hosts' if kind is Kind.SERVER else 'volume_backends'
            raise entry.build_error(f'host {host_name} is not in {key}')
        set_name = _get_optional_string(entry, 'avoid_hosts')
        if set_name and set_name not in self._host_sets:
            raise entry.build_error(f'{set_name} is not in host_sets')
        pins = entry.get_section('pinned_domains')
        pins.validate_keys(*self._cloud.all_levels)
        pinned_domains = {}
        for level in pins:
            location = pins.get_section(level)
            location.validate_keys(*self._cloud.all_levels)
            pinned_domains[level] = {
                k: location.get_string(k) for k in location
            }
        return Member(
            name,
            kind,
            host=host_name,
            zone=_get_optional_string(entry, 'zone') or None,
            avoid_hosts=self._host_sets.get(set_name, frozenset()),
            pinned_domains=pinned_domains,
        )

    def _read_server(
        self, name: str, entry: Section
    ) -> tuple[Member, ServerState]:
        entry.validate_keys(*_SERVER_KEYS)
        member = dataclasses.replace(
            self._read_member(name, entry, Kind.SERVER),
            flavor=self._read_flavor(entry),
            image_properties=_read_image_properties(entry),
            boots_from_volume=entry.get_boolean('boots_from_volume'),
            reservation=_get_optional_string(entry, 'reservation') or None,
        )
        host = self._cloud.by_name[str(member.host)]
        if not host.server_count:
            raise entry.build_error(
                f'host {host.name} has no usage; its "used" must include '
                f'its servers'
            )
        blocker = _get_optional_string(entry, 'blocker')
        move = _get_optional_string(entry, 'move').lower()
        if move and move not in _MOVE_METHODS:
            raise entry.build_error(
                f'move must be one of {", ".join(_MOVE_METHODS)}, not {move!r}'
            )
        return member, ServerState(
            _get_optional_string(entry, 'stack') or name,
            _get_optional_string(entry, 'id'),
            move or _get_default_move(host, blocker),
            blocker,
        )

    def _read_flavor(self, entry: Section) -> Flavor:
        if isinstance(entry.entries.get('flavor'), Map):
            section = entry.get_section('flavor')
            name = section.get_string('name')
            del section.entries['name']
            return reader.read_flavor(name, section)
        if (name := entry.get_string('flavor')) not in self._catalog.flavors:
            raise entry.build_error(f'flavor {name} is not in flavors')
        return self._catalog.flavors[name]

    def _read_policy(
        self, name: str, entry: Section, groups: Mapping[str, Group]
    ) -> Policy:
        if (group := entry.get_string('group')) not in groups:
            raise entry.build_error(f'group {group} is not in groups')
        origin = _get_optional_string(entry, 'origin') or 'policy_resource'
        if origin not in _ORIGINS:
            raise entry.build_error(
                f'origin must be one of {", ".join(_ORIGINS)}, not {origin!r}'
            )
        properties = {
            key: value
            for key, value in entry.entries.items()
            if key not in ('name', 'origin', 'domains')
        }
        try:
            policy = policies.parse_policy(
                name, group, properties, _ORIGINS[origin]
            )
        except InvalidInput as error:
            reason = str(error).removeprefix(f'Policy {name}: ')
            raise entry.build_error(reason.removesuffix('.')) from None
        levels = self._cloud.all_levels
        if policy.level.lower() not in levels:
            raise entry.build_error(
                f'unknown level {policy.level}; the levels are '
                f'{", ".join(levels)}'
            )
        return dataclasses.replace(policy, level=policy.level.lower())

    def _read_domains(self, entry: Section, level: str) -> frozenset[str]:
        if entry.has_value('domains'):
            return frozenset(entry.get_names('domains'))
        return frozenset(
            domain
            for host in self._cloud.hosts
            if host.kind is Kind.SERVER and (domain := host.get_domain(level))
        )


def _get_optional_string(entry: Section, key: str) -> str:
    return entry.get_string(key) if entry.entries.get(key) else ''


def _read_image_properties(entry: Section) -> dict[str, str]:
    """Accept any text: a project's own image must not invalidate an export."""
    section = entry.get_section('image_properties', str)
    return {
        key: value if isinstance(value, str) else section.get_string(key)
        for key, value in section.entries.items()
    }


def _get_default_move(host: Host, blocker: str) -> str:
    if blocker:
        return 'none'
    return 'evacuate' if host.unavailable_reason == 'down' else 'live'


class _WorkloadWriter:
    def __init__(
        self, cloud: Cloud, catalog: Catalog, workload: Workload
    ) -> None:
        self._cloud = cloud
        self._catalog = catalog
        self._workload = workload
        self._set_names: dict[frozenset[str], str] = {}
        self._set_names_by_member: dict[object, str | None] = {}

    def serialize_workload(self) -> dict[str, object]:
        request = self._workload.request
        servers = [
            self._serialize_server(request.members[path], state)
            for path, state in self._workload.servers.items()
        ]
        volumes = [
            self._serialize_member(member, specs=dict(member.volume_specs))
            | {'size': member.size}
            for member in request.members.values()
            if member.kind is Kind.VOLUME
        ]
        groups = [
            {
                'name': _escape_name(path),
                'members': list(map(_escape_name, group.members)),
            }
            for path, group in request.groups.items()
        ]
        return {'servers': servers} | writer.omit_empty(
            volumes=volumes,
            groups=groups,
            policies=list(map(self._serialize_policy, request.policies)),
            host_sets={n: sorted(h) for h, n in self._set_names.items()},
        )

    def _serialize_member(
        self, member: Member, **fields: object
    ) -> dict[str, object]:
        return writer.omit_empty(
            name=_escape_name(member.path),
            host=member.host,
            **fields,
            zone=member.zone,
            avoid_hosts=self._get_set_name(member),
            pinned_domains={
                level: dict(location)
                for level, location in member.pinned_domains.items()
            },
        )

    def _serialize_server(
        self, member: Member, state: ServerState
    ) -> dict[str, object]:
        flavor = member.flavor or Flavor('unknown', 1, 1)
        host = self._cloud.by_name[str(member.host)]
        return self._serialize_member(
            member,
            flavor=flavor.name
            if self._catalog.flavors.get(flavor.name) == flavor
            else {'name': flavor.name, **writer.serialize_flavor(flavor)},
            stack=state.stack != member.path and _escape_name(state.stack),
            id=state.id,
            move=state.move != _get_default_move(host, state.blocker)
            and state.move,
            blocker=_escape_name(state.blocker),
            boots_from_volume=member.boots_from_volume,
            image_properties={
                _escape_name(key): value
                for key, value in member.image_properties.items()
            },
            reservation=member.reservation,
        )

    def _serialize_policy(self, policy: Policy) -> dict[str, object]:
        entry: dict[str, object] = {
            'name': _escape_name(policy.path),
            'group': _escape_name(policy.group),
            **policies.serialize_policy(policy),
        }
        if not policy.is_editable:
            entry['origin'] = policy.origin.name.lower()
        if policy.path in self._workload.spread_domains:
            domains = self._workload.spread_domains[policy.path]
            entry['domains'] = sorted(domains)
        return entry

    def _get_set_name(self, member: Member) -> str | None:
        """Return the name of the set of hosts that the member must avoid."""
        key = member.avoid_hosts, member.only_hosts
        if key not in self._set_names_by_member:
            all_hosts = frozenset(self._cloud.by_name)
            hosts = member.avoid_hosts & all_hosts
            if member.only_hosts is not None:
                hosts |= all_hosts - member.only_hosts
            name = f'set{len(self._set_names) + 1}'
            self._set_names_by_member[key] = (
                self._set_names.setdefault(hosts, name) if hosts else None
            )
        return self._set_names_by_member[key]


def _escape_name(name: str) -> str:
    """Return a name that the reader accepts, and does not strip."""
    name = escape_unprintable(name)
    return name if name == name.strip() else name.replace(' ', r'\x20')
