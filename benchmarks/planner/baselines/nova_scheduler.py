"""Nova's own default filters and weighers, one server at a time.

A comparison of free capacity replaces Placement. There is no database, RPC
or claim, so a real scheduler is slower than this.
"""

# ruff: noqa: E402
# The objects must be registered before the scheduler is imported.

import itertools
import uuid

from nova import objects

objects.register_all()

from nova import conf
from nova.scheduler import filters, host_manager, manager, weights
from oslo_utils import timeutils

from benchmarks.planner.stack import Case
from heat_sched_plugins.model.cloud import (
    HOST,
    Host,
)
from heat_sched_plugins.model.problem import Preference, Result, Status
from heat_sched_plugins.model.request import Request

CONF = conf.CONF
CONF([], default_config_files=[])
CONF.set_override('service_down_time', 86_400)

# A scheduler loads these when it starts, so they are not timed.
_OPTIONS = CONF.filter_scheduler
_FILTERING = filters.HostFilterHandler()
_WEIGHING = weights.HostWeightHandler()
_FILTERS = [
    item()
    for item in _FILTERING.get_matching_classes(_OPTIONS.available_filters)
    if item.__name__ in _OPTIONS.enabled_filters
]
_WEIGHERS = [
    item() for item in _WEIGHING.get_matching_classes(_OPTIONS.weight_classes)
]


def solve_case(case: Case) -> Result:
    if case.prefer is Preference.PACK:
        for name in ('cpu', 'ram', 'disk'):
            CONF.set_override(
                f'{name}_weight_multiplier', -1, 'filter_scheduler'
            )
    states = [_build_host_state(host) for host in case.cloud.hosts]
    groups = _build_server_groups(case.request)
    placed = {}
    for path, member in case.request.members.items():
        flavor = member.flavor
        spec = objects.RequestSpec(
            instance_uuid=_get_uuid(path),
            flavor=objects.Flavor(
                vcpus=flavor.vcpus,
                memory_mb=flavor.ram,
                root_gb=flavor.disk,
                ephemeral_gb=0,
                extra_specs={},
            ),
            image=objects.ImageMeta.from_dict({}),
            instance_group=groups.get(path),
            numa_topology=None,
            pci_requests=None,
            scheduler_hints={},
        )
        with_capacity = (
            state
            for state in states
            if state.vcpus_total - state.vcpus_used >= flavor.vcpus
            and state.free_ram_mb >= flavor.ram
            and state.free_disk_mb >= 1024 * flavor.disk
        )
        candidates = itertools.islice(
            with_capacity, CONF.scheduler.max_placement_results
        )
        passed = _FILTERING.get_filtered_objects(_FILTERS, candidates, spec)
        if not passed:
            return Result(Status.UNKNOWN)
        best = _WEIGHING.get_weighed_objects(_WEIGHERS, passed, spec)[0].obj
        manager.SchedulerManager._consume_selected_host(
            best, spec, _get_uuid(path)
        )
        placed[path] = best.host
    return Result(Status.PLACED, placed)


def _get_uuid(path: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, path))


def _build_host_state(host: Host) -> host_manager.HostState:
    cpu, ram, disk = map(host.inventory.get, ('VCPU', 'MEMORY_MB', 'DISK_GB'))
    state = host_manager.HostState(host.name, host.name, _get_uuid('cell'))
    state.vcpus_total, state.vcpus_used = cpu.capacity, cpu.used
    state.total_usable_ram_mb, state.free_ram_mb = ram.capacity, ram.free
    state.total_usable_disk_gb = disk.capacity
    state.free_disk_mb = 1024 * disk.free
    state.cpu_allocation_ratio = state.ram_allocation_ratio = 1.0
    state.service = {'disabled': False, 'last_seen_up': timeutils.utcnow()}
    return state


def _build_server_groups(request: Request) -> dict[str, objects.InstanceGroup]:
    """Return, by server, the only policies that Nova can express."""
    groups = {}
    for policy in request.policies:
        if policy.level == HOST and policy.type.endswith('affinity'):
            servers = request.get_leaves(policy.group)
            group = objects.InstanceGroup(
                policy=policy.type,
                policies=[policy.type],
                members=list(map(_get_uuid, servers)),
                hosts=[],
            )
            groups.update(dict.fromkeys(servers, group))
    return groups
