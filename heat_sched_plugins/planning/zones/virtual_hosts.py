"""Model each zone as one virtual host with effectively unlimited capacity."""

from collections.abc import Iterable, Mapping

from heat_sched_plugins.model.cloud import (
    VOLUME_GB,
    ZONE,
    Cloud,
    Host,
    Inventory,
    Kind,
)

_UNLIMITED = Inventory(10**11)
_INVENTORIES = {
    Kind.SERVER: dict.fromkeys(('VCPU', 'MEMORY_MB', 'DISK_GB'), _UNLIMITED),
    Kind.VOLUME: {VOLUME_GB: _UNLIMITED},
}


def get_host_name(kind: Kind, zone: str) -> str:
    """Return the name of a zone's virtual host, which assignments store."""
    return f'{kind.value}s:{zone}'


def build_host(kind: Kind, zone: str, is_available: bool = True) -> Host:
    """Return the virtual host for a zone's servers or volumes."""
    return Host(
        get_host_name(kind, zone),
        _INVENTORIES[kind],
        {ZONE: zone},
        kind,
        unavailable_reason=None if is_available else 'unavailable',
    )


def build_cloud(
    zones: Iterable[tuple[Kind, str, bool]],
    links: Mapping[tuple[str, str], int],
) -> Cloud:
    """Return a cloud of virtual hosts.

    :param zones: tuples of (kind, zone, is_available). A zone that occurs
        several times is available if any occurrence is.
    """
    hosts = {}
    for kind, zone, is_available in zones:
        if is_available or (kind, zone) not in hosts:
            hosts[kind, zone] = build_host(kind, zone, is_available)
    sorted_hosts = sorted(hosts.values(), key=lambda host: host.name)
    return Cloud(tuple(sorted_hosts), links=links)
