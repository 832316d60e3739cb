"""Keep non-member servers out of exclusive domains."""

import collections
from collections.abc import Iterable, Sequence, Set

from heat_sched_plugins.db.move_store import ExclusiveDomainInfo
from heat_sched_plugins.filters.move_check.topology import (
    ZONE_KEY,
    get_metadata_key,
)
from heat_sched_plugins.filters.protocols import Aggregate, HostState
from heat_sched_plugins.model.cloud import HOST


def filter_exclusive_domains(
    hosts: Sequence[HostState],
    exclusive_domains: Iterable[ExclusiveDomainInfo],
    default_zone: str,
) -> Sequence[HostState]:
    """Return the hosts that are in none of the exclusive domains.

    This runs for every scheduling request, so it reads each aggregate once and
    not once for each of its hosts.
    """
    domains_by_key = collections.defaultdict(set)
    for row in exclusive_domains:
        domains_by_key[get_metadata_key(row.level)].add(row.domain)
    if not domains_by_key:
        return hosts
    excluded_hosts = domains_by_key.pop(HOST, set())
    aggregates: set[Aggregate] = set()
    if domains_by_key:
        aggregates.update(*[host.aggregates for host in hosts])
    for key, domains in domains_by_key.items():
        level_aggregates = [
            aggregate for aggregate in aggregates if key in aggregate.metadata
        ]
        for aggregate in level_aggregates:
            if _names_any_domain(aggregate.metadata[key], domains):
                excluded_hosts.update(aggregate.hosts)
        if key == ZONE_KEY and default_zone in domains:
            zoned_hosts = {
                host
                for aggregate in level_aggregates
                for host in aggregate.hosts
            }
            excluded_hosts.update({host.host for host in hosts} - zoned_hosts)
    # A bare-metal node is in no aggregate, and has an exclusive domain of its
    # own at the level ``host``.
    return [
        host
        for host in hosts
        if host.host not in excluded_hosts
        and host.nodename not in excluded_hosts
    ]


def _names_any_domain(metadata_value: str, domains: Set[str]) -> bool:
    return not domains.isdisjoint(map(str.strip, metadata_value.split(',')))
