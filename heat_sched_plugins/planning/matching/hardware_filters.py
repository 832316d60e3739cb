"""The predicates of Nova's NUMATopologyFilter and PciPassthroughFilter."""

import functools
from collections.abc import Iterator

from heat_sched_plugins.model.cloud import Host
from heat_sched_plugins.model.numa import Guest, Hardware
from heat_sched_plugins.model.numa_descriptions import (
    describe_devices,
    describe_guest,
)
from heat_sched_plugins.model.numa_fit import fit_guest
from heat_sched_plugins.planning.matching.host_filter import (
    HostPredicate,
    build_predicate,
)

#: A cloud has few distinct layouts, and every plan tests the same ones.
_MAX_CACHED_FITS = 16_384


def iter_predicates(guest: Guest) -> Iterator[HostPredicate]:
    """Reject the hosts that would not fit the guest even if unused."""
    for request in guest.pci_requests:
        devices = describe_devices(request.name)
        yield _build_fit_predicate(
            f'have no {devices}',
            Guest(pci_requests=(request._replace(device_count=1),)),
        )
        yield _build_fit_predicate(
            f'have fewer than {request.device_count} {devices}',
            Guest(pci_requests=(request,)),
        )
    if guest.nodes:
        yield build_predicate(
            'have no NUMA nodes',
            (_get_unused_hardware,),
            lambda hardware: hardware is None or hardware.nodes != (),
        )
    yield _build_fit_predicate(f'cannot fit {describe_guest(guest)}', guest)


def _build_fit_predicate(reason: str, guest: Guest) -> HostPredicate:
    return build_predicate(
        reason, (_get_unused_hardware,), functools.partial(_can_fit, guest)
    )


@functools.lru_cache(_MAX_CACHED_FITS)
def _can_fit(guest: Guest, hardware: Hardware | None) -> bool:
    return hardware is None or fit_guest(hardware, guest) is not None


def _get_unused_hardware(host: Host) -> Hardware | None:
    return host.hardware and host.hardware.clear_usage()
