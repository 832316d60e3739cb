"""Select the providers of placeholder allocations, and keep them valid.

Nova selects a server's nested providers itself, from those that are free. It
finds at least those of the server's own placeholder, and cannot take those of
another. That holds only while one placeholder of the host is deleted at a
time, which ``serialize_claim`` ensures.
"""

import collections
import contextlib
import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence

import tenacity
from novaclient import exceptions as nova_errors
from oslo_log import log

from heat_sched_plugins import clients, exception
from heat_sched_plugins.clients import api_errors, sessions
from heat_sched_plugins.clients.placement import Resources
from heat_sched_plugins.db import assignment_store, locks, serialization
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model.cloud import Host, Provider
from heat_sched_plugins.planning import device_allocation
from heat_sched_plugins.planning.matching import (
    nested_providers,
    resource_requests,
)
from heat_sched_plugins.planning.matching.nested_providers import DeviceRequest
from heat_sched_plugins.planning.matching.resource_requests import (
    ResourceRequest,
)

LOG = log.getLogger(__name__)

#: Nova reports these only on a host's root provider.
_ROOT_CLASSES = frozenset({'VCPU', 'PCPU', 'MEMORY_MB', 'DISK_GB'})
#: Hosts share this many locks, so that a lock's name identifies no host.
_LOCK_COUNT = 1024
#: Seconds to wait for Nova's scheduler to allocate a server.
_CLAIM_TIMEOUT = 60


def build_allocations(
    host: Host, assignments: Sequence[Assignment]
) -> dict[str, Mapping[str, Resources]]:
    """Return the resources by placeholder consumer UUID and provider UUID.

    :param assignments: server assignments on ``host``.
    :raises AllocationConflict: if the nested providers have too little free.
    """
    devices = _allocate_devices(host, assignments)
    provider_uuids = [str(host.uuid), *(str(c.uuid) for c in host.children)]
    allocations: dict[str, Mapping[str, Resources]] = {}
    for assignment in assignments:
        by_index = devices.get(assignment.ticket, {})
        root_demand = collections.Counter(assignment.demand)
        for index, resources in by_index.items():
            if index:
                root_demand.subtract(resources)
        by_index[0] = {
            name: amount
            for name, amount in root_demand.items()
            if amount > 0 and name in host.inventory
        }
        if any(by_index.values()):
            allocations[str(assignment.placeholder_consumer_uuid)] = {
                provider_uuids[index]: resources
                for index, resources in by_index.items()
                if resources
            }
    return allocations


def get_demand(assignment: Assignment) -> Resources | ResourceRequest:
    """Return the demand, with its request groups if it includes devices."""
    if not _ROOT_CLASSES.issuperset(assignment.demand):
        request = resource_requests.build_resource_request(
            serialization.load_member(assignment)
        )
        if request.demand == assignment.demand:
            return request
    return assignment.demand


@contextlib.contextmanager
def serialize_claim(assignment: Assignment) -> Iterator[bool]:
    """Lock the host if the assignment's placeholder spans several providers.

    Yields whether it is locked. If so, the caller deletes the placeholder,
    creates the server and calls ``wait_for_claim`` within the context.
    """
    consumer_uuid = assignment.placeholder_consumer_uuid
    if (
        not consumer_uuid
        or _ROOT_CLASSES.issuperset(assignment.demand)
        or _count_providers(consumer_uuid) < 2
    ):
        yield False
        return
    lock_index = zlib.crc32(assignment.host.encode()) % _LOCK_COUNT
    with locks.request_lock(f'providers:{lock_index}') as lock:
        lock.acquire()
        yield True


def wait_for_claim(server_id: str) -> None:
    """Wait until a new server has allocations or has failed.

    It raises nothing, because the caller has yet to store ``server_id``.
    """

    def is_scheduled() -> bool:
        if _count_providers(server_id):
            return True
        with api_errors.translate_api_errors('Nova'):
            try:
                server = sessions.get_nova_client().servers.get(server_id)
            except nova_errors.NotFound:
                return True
        return bool(server.status != 'BUILD')

    try:
        tenacity.Retrying(
            retry=tenacity.retry_if_not_result(bool),
            wait=tenacity.wait_exponential(0.1, max=1),
            stop=tenacity.stop_after_delay(_CLAIM_TIMEOUT),
        )(is_scheduled)
    except (exception.HeatSchedError, tenacity.RetryError) as error:
        LOG.warning('Stopped waiting for server %s: %r', server_id, error)


def _count_providers(consumer_uuid: str) -> int:
    placement = sessions.get_placement_client()
    consumer = placement.get_json(f'/allocations/{consumer_uuid}')
    return len(consumer['allocations'])


def _allocate_devices(
    host: Host, assignments: Sequence[Assignment]
) -> dict[str, device_allocation.DeviceAllocation]:
    """Return the allocations by ticket, or none if only their total fits."""
    requests = _get_device_requests(host, assignments)
    if not requests:
        return {}
    providers, consumer_uuids = _read_providers(host)
    # These members have no allocation, but their capacity must stay free.
    unallocated = [
        row
        for row in assignment_store.list_pending_assignments()
        if row.host == host.name
        and row.state is not AssignmentState.INVALIDATED
        and row.ticket not in requests
        and row.physical_id not in consumer_uuids
        and row.placeholder_consumer_uuid not in consumer_uuids
    ]
    other_requests = list(_get_device_requests(host, unallocated).values())
    for others in (other_requests, []) if other_requests else ([],):
        if allocations := device_allocation.allocate_devices(
            providers, [*requests.values(), *others]
        ):
            return dict(zip(requests, allocations, strict=False))
    free: collections.Counter[str] = collections.Counter()
    for provider in providers:
        free.update({name: i.free for name, i in provider.inventory.items()})
    for request in requests.values():
        for part in request.provider_requests:
            free.subtract(dict(part.resources))
    if min(free.values()) < 0:
        raise clients.AllocationConflict(
            'The planned capacity is no longer free.'
        )
    # A new plan could repeat this one. If Nova cannot allocate a member's
    # devices either, the member is planned again without this host.
    LOG.warning('Found no allocation of the devices of host %s.', host.name)
    return {}


def _get_device_requests(
    host: Host, assignments: Sequence[Assignment]
) -> dict[str, DeviceRequest]:
    """Return by ticket what the assignments request from nested providers."""
    classes = {name for child in host.children for name in child.inventory}
    requests = {}
    for assignment in assignments:
        if not classes.isdisjoint(assignment.demand):
            request = resource_requests.build_resource_request(
                serialization.load_member(assignment)
            )
            if devices := nested_providers.split_request(request, classes)[1]:
                requests[assignment.ticket] = devices
    return requests


def _read_providers(host: Host) -> tuple[list[Provider], set[str]]:
    """Return the host's providers with their usage, and their consumers.

    A snapshot's usage is not suitable, since it has only one possible
    distribution of the pending assignments.
    """
    placement = sessions.get_placement_client()
    root = Provider('', host.inventory, host.traits, host.uuid)
    providers, consumer_uuids = [], set[str]()
    for provider in (root, *host.children):
        allocations = placement.get_provider_allocations(str(provider.uuid))
        consumer_uuids.update(allocations)
        inventories = {
            name: dataclasses.replace(
                inventory,
                used=sum(used.get(name, 0) for used in allocations.values()),
            )
            for name, inventory in provider.inventory.items()
        }
        providers.append(dataclasses.replace(provider, inventory=inventories))
    return providers, consumer_uuids
