"""The domains of compute hosts, from the metadata of Nova's aggregates."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from heat_sched_plugins.filters.protocols import CandidateHost
from heat_sched_plugins.model.cloud import HOST, ZONE

#: A location: the domain at each level.
DomainMap: TypeAlias = Mapping[str, str]

ZONE_KEY = 'availability_zone'


def get_metadata_key(level: str) -> str:
    """Return the key in aggregate metadata that defines a level."""
    return ZONE_KEY if level == ZONE else level


class Topology:
    """Maps compute hosts to their domains.

    A host is identified by its domain at the level ``host``: the name of a
    bare-metal node, or else the host of the compute service.

    :param metadata: the host, key and value of each aggregate entry.
    :param default_zone: the zone of a host that no aggregate gives one.
    :param node_locations: the location of each bare-metal node, by name.
    """

    def __init__(
        self,
        levels: Iterable[str],
        metadata: Iterable[Sequence[str]],
        default_zone: str,
        node_locations: Mapping[str, DomainMap] | None = None,
    ) -> None:
        self._node_locations = node_locations or {}
        self._levels = {HOST, *levels}
        self._default_zone = default_zone
        self._domains_by_key: dict[str, dict[str, str | None]]
        self._domains_by_key = collections.defaultdict(dict)
        for host, key, value in metadata:
            domains = self._domains_by_key[key]
            names = {name.strip() for name in value.split(',')}
            # As in planning, a host with several domains at a level has none.
            domain = names.pop() if len(names) == 1 else None
            if domains.setdefault(host, domain) != domain:
                domains[host] = None
        self._aggregate_levels = [
            (level, *self._get_level_domains(level))
            for level in self._levels - {HOST}
        ]

    def _get_level_domains(
        self, level: str
    ) -> tuple[Mapping[str, str | None], str | None]:
        """Return the domains by host, and the domain of any other host."""
        default = self._default_zone if level == ZONE else None
        return self._domains_by_key[get_metadata_key(level)], default

    def get_domains(
        self, hosts: Iterable[str], level: str
    ) -> list[str | None]:
        """Return the domain of each named host, or None if it has none."""
        if level == HOST:
            return list(hosts)
        domains, default = self._get_level_domains(level)
        nodes = self._node_locations
        return [
            nodes[host].get(level)
            if host in nodes
            else domains.get(host, default)
            for host in hosts
        ]

    def get_host_name(self, candidate: CandidateHost) -> str:
        """Return the candidate's domain at the level ``host``."""
        is_node = candidate.nodename in self._node_locations
        return candidate.nodename if is_node else candidate.host

    def get_candidate_location(
        self, candidate: CandidateHost
    ) -> dict[str, str]:
        """Return the candidate's domain at each level at which it has one."""
        return self.get_location(self.get_host_name(candidate))

    def get_candidate_domains(
        self, hosts: Iterable[CandidateHost], level: str
    ) -> list[str | None]:
        """Return the domain of each candidate, or None if it has none."""
        return self.get_domains(map(self.get_host_name, hosts), level)

    def iter_locations(self, level: str) -> Iterator[DomainMap]:
        """Yield the location of each node, and each host in the level."""
        hosts = [
            *self._domains_by_key[get_metadata_key(level)],
            *self._node_locations,
        ]
        yield from map(self.get_location, hosts)

    def get_location(self, host: str) -> dict[str, str]:
        """Return the host's domain at each level at which it has one."""
        if (node_location := self._node_locations.get(host)) is not None:
            return {HOST: host} | {
                level: domain
                for level, domain in node_location.items()
                if level in self._levels and level != HOST
            }
        location = {HOST: host}
        for level, domains, default in self._aggregate_levels:
            if (domain := domains.get(host, default)) is not None:
                location[level] = domain
        return location
