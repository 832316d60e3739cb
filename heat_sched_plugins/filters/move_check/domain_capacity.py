"""Find domains with capacity for an affinity group that is being drained.

The first server that leaves determines the domain of the others.
"""

import collections
from collections.abc import Sequence

from heat_sched_plugins.db.assignment_info import AnyAssignment
from heat_sched_plugins.db.serialization import build_member
from heat_sched_plugins.filters.move_check.context import MoveContext
from heat_sched_plugins.filters.protocols import HostState
from heat_sched_plugins.model.request import Policy

_MIB_PER_GIB = 1024


def filter_domains_with_capacity(
    context: MoveContext, policy: Policy, hosts: Sequence[HostState]
) -> list[HostState]:
    """Return the hosts whose domain fits all members on unavailable hosts."""
    demand: collections.Counter[str] = collections.Counter()
    paths = context.document.get_leaves(policy.group)
    for path in paths & context.locations.keys():
        if all(
            context.is_on_unavailable_host(path, location)
            for location in context.locations[path]
        ):
            demand.update(_get_demand(context.assignments[path]))
    domains = context.get_candidate_domains(policy, hosts)

    def filter_hosts(overcommit: bool) -> list[HostState]:
        free: dict[tuple[str | None, str], float]
        free = collections.defaultdict(float)
        for host, domain in zip(hosts, domains, strict=True):
            for name, amount in _get_free_capacity(host, overcommit).items():
                free[domain, name] += max(amount, 0)
        return [
            host
            for host, domain in zip(hosts, domains, strict=True)
            if all(free[domain, name] >= demand[name] for name in demand)
        ]

    # Placement's allocation ratios are authoritative and may differ from the
    # host state's, so capacity that needs no overcommit is preferred.
    return filter_hosts(overcommit=False) or filter_hosts(overcommit=True)


def _get_demand(assignment: AnyAssignment) -> dict[str, int]:
    """Return the vCPUs, and the MiB of RAM and disk, of a server's flavor."""
    member = build_member(assignment.member, path=assignment.path)
    if not (flavor := member.flavor):
        return {}
    root_gib = 0 if member.boots_from_volume else flavor.disk
    return {
        'vcpus': flavor.vcpus,
        'ram': flavor.ram,
        'disk': (root_gib + flavor.ephemeral) * _MIB_PER_GIB + flavor.swap,
    }


def _get_free_capacity(host: HostState, overcommit: bool) -> dict[str, float]:
    def get_overcommit(total: int, ratio: float | None) -> float:
        return total * (ratio - 1) if overcommit and ratio else 0

    free_vcpus = host.vcpus_total - host.vcpus_used
    disk_mib = host.total_usable_disk_gb * _MIB_PER_GIB
    return {
        'vcpus': free_vcpus
        + get_overcommit(host.vcpus_total, host.cpu_allocation_ratio),
        'ram': host.free_ram_mb
        + get_overcommit(host.total_usable_ram_mb, host.ram_allocation_ratio),
        'disk': host.free_disk_mb
        + get_overcommit(disk_mib, host.disk_allocation_ratio),
    }
