"""Build volume hosts from the pools that Cinder's scheduler reports."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NotRequired, TypedDict

from oslo_utils import timeutils

from heat_sched_plugins.clients import compute_hosts
from heat_sched_plugins.clients.base import (
    CinderClient,
    CinderVolume,
    CloudSettings,
)
from heat_sched_plugins.clients.placement import NO_LIMIT
from heat_sched_plugins.model.cloud import (
    HOST,
    VOLUME_GB,
    ZONE,
    Host,
    Inventory,
    Kind,
)

#: The capabilities that a volume driver reports periodically for one pool.
PoolReport = Mapping[str, Any]

_UNMEASURED_VALUES = ('infinite', 'unknown')
#: Cinder's default ``max_over_subscription_ratio``, which is also the value of
#: ``auto`` for an empty pool.
_DEFAULT_OVERSUBSCRIPTION_RATIO = 20.0


class _VolumeService(TypedDict):
    host: str
    zone: str
    status: str
    state: str
    cluster: NotRequired[str | None]
    frozen: NotRequired[bool]


def read_pools(
    cinder: CinderClient, settings: CloudSettings
) -> Iterator[Host]:
    """Yield a host for each pool of each volume backend."""
    # pools.list() sets each capability as an attribute, which fails if a
    # driver reports one with the name of a read-only property.
    _, body = cinder.client.get('/scheduler-stats/get_pools?detail=true')
    reports = {pool['name']: pool['capabilities'] for pool in body['pools']}
    unreported_sizes = _get_unreported_sizes(cinder, reports)
    pool_names = collections.defaultdict(list)
    for name in reports:
        pool_names[name.partition('#')[0]].append(name)

    for backend, services in _group_services(cinder).items():
        service = min(services, key=lambda s: bool(_get_unavailable_reason(s)))
        unavailable_reason = _get_unavailable_reason(service)
        if not pool_names[backend]:
            # The scheduler omits this backend, but members may be on it.
            unavailable_reason = unavailable_reason or 'down'
            used_pools = sorted(
                {
                    get_pool_name(volume)
                    for member in services
                    for volume in _list_volumes(cinder, host=member['host'])
                }
                - reports.keys()
            )
            pool_names[backend] = used_pools or [backend]
        for name in pool_names[backend]:
            report = reports.get(name, {})
            inventory = build_inventory(report, unreported_sizes[name])
            yield Host(
                name=name,
                kind=Kind.VOLUME,
                inventory={VOLUME_GB: inventory},
                domains={
                    # The operator may override this with a compute host.
                    HOST: backend,
                    **settings.volume_backend_domains.get(backend, {}),
                    **settings.volume_backend_domains.get(name, {}),
                    ZONE: service['zone'],
                },
                capabilities=report,
                unavailable_reason=unavailable_reason,
                is_down=all(item['state'] != 'up' for item in services),
            )


def build_inventory(report: PoolReport, unreported_size: int = 0) -> Inventory:
    """Return the capacity within which Cinder's CapacityFilter passes.

    Volumes are assumed to be thin if the pool supports thin provisioning.

    :param unreported_size: the GiB of the volumes created since ``report``.
    """
    total = report.get('total_capacity_gb', 0)
    free = report.get('free_capacity_gb', 0)
    reserved = float(report.get('reserved_percentage', 0)) / 100
    if free in _UNMEASURED_VALUES:
        return Inventory(NO_LIMIT)
    if free is None or total in _UNMEASURED_VALUES:
        return Inventory(0 if free is None or reserved else NO_LIMIT)

    total, free = float(total), float(free)
    provisioned = float(
        report.get(
            'provisioned_capacity_gb', report.get('allocated_capacity_gb', 0)
        )
    )
    capacity = total - math.floor(total * reserved)
    if report.get('thin_provisioning_support'):
        ratio = (
            report.get('max_over_subscription_ratio')
            or _DEFAULT_OVERSUBSCRIPTION_RATIO
        )
        if ratio == 'auto':
            ratio = _DEFAULT_OVERSUBSCRIPTION_RATIO
            if provisioned:
                ratio = 1 + provisioned / (total - free + 1)
        capacity *= float(ratio) if float(ratio) >= 1 else 0
        free = capacity - provisioned
    else:
        free = min(free, capacity - provisioned)
    capacity_gb = max(math.floor(capacity), 0)
    used_gb = capacity_gb - math.floor(free) + unreported_size
    return Inventory(capacity_gb, used=used_gb)


def get_pool_name(volume: CinderVolume) -> str:
    """Return the name of a volume's pool, or '' if it is not scheduled."""
    return (
        getattr(volume, 'cluster_name', None)
        or getattr(volume, 'os-vol-host-attr:host')
        or ''
    )


def _get_unavailable_reason(service: _VolumeService) -> str | None:
    if service.get('frozen'):
        return 'disabled'
    return compute_hosts.get_unavailable_reason(
        service['status'], service['state']
    )


def _group_services(cinder: CinderClient) -> dict[str, list[_VolumeService]]:
    """Return the services by backend. An active/active cluster has several."""
    services = collections.defaultdict(list)
    for resource in cinder.services.list(binary='cinder-volume'):
        service: _VolumeService = resource.to_dict()
        services[service.get('cluster') or service['host']].append(service)
    return services


def _get_unreported_sizes(
    cinder: CinderClient, reports: Mapping[str, PoolReport]
) -> collections.Counter[str]:
    """Return the GiB of the volumes created since each pool's report."""
    report_times = {
        name: timeutils.parse_isotime(report['timestamp'])
        for name, report in reports.items()
        if report.get('timestamp')
    }
    sizes: collections.Counter[str] = collections.Counter()
    if report_times:
        oldest = min(report_times.values()).strftime('%Y-%m-%dT%H:%M:%S')
        for volume in _list_volumes(cinder, created_at=f'gte:{oldest}'):
            name = get_pool_name(volume)
            created_at = timeutils.parse_isotime(volume.created_at)
            if name in report_times and created_at >= report_times[name]:
                sizes[name] += volume.size
    return sizes


def _list_volumes(
    cinder: CinderClient, **filters: str
) -> Iterable[CinderVolume]:
    volumes: Iterable[CinderVolume] = cinder.volumes.list(
        search_opts={'all_tenants': '1', **filters}
    )
    return volumes
