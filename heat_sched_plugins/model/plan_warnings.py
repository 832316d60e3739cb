"""Name the requirements of members that a plan cannot check."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.numa import Guest, Hardware, PciPolicy
from heat_sched_plugins.model.numa_descriptions import describe_devices
from heat_sched_plugins.model.numa_guest import (
    is_known_device,
    list_pci_requests,
)
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Member

#: The ``hw:`` extra specs that a plan models.
_MODELED_SPECS = frozenset(
    """
    cpu_dedicated_mask cpu_policy cpu_realtime cpu_realtime_mask
    cpu_thread_policy emulator_threads_policy ephemeral_encryption
    ephemeral_encryption_format firmware_stateless maxphysaddr_bits
    maxphysaddr_mode mem_encryption mem_encryption_model mem_page_size
    numa_cpus numa_mem numa_nodes pci_numa_affinity_policy pmem sound_model
    tpm_model tpm_secret_security tpm_version virtio_packed_ring
    """.split()  # noqa: SIM905
)
#: The ``hw:`` extra specs that have no effect on the choice of a host.
_GUEST_ONLY_SPECS = frozenset(
    """
    boot_menu cpu_cores cpu_max_cores cpu_max_sockets cpu_max_threads
    cpu_sockets cpu_threads hide_hypervisor_id locked_memory pmu
    serial_port_count vif_multiqueue_enabled watchdog_action
    """.split()  # noqa: SIM905
)
_HARDWARE_SPEC_PATTERN = re.compile(r'hw:(.*?)(?:\.[0-9]+)?', re.DOTALL)


def iter_unmodeled_specs(
    member: Member, pci_aliases: Mapping[str, PciPolicy]
) -> Iterator[str]:
    """Yield a noun phrase for each requirement of the flavor that is ignored.

    :param pci_aliases: ``Cloud.pci_aliases``.
    """
    for key in sorted(member.flavor.extra_specs if member.flavor else ()):
        match = _HARDWARE_SPEC_PATTERN.fullmatch(key)
        if key == 'accel:device_profile' or (
            match and match[1] not in _MODELED_SPECS | _GUEST_ONLY_SPECS
        ):
            yield f'the extra spec {key}'
    for request in list_pci_requests(member):
        if not is_known_device(request.name, pci_aliases):
            yield (
                f'the {describe_devices(request.name)}, because that alias '
                f'is unknown'
            )


def build_warnings(
    problem: Problem, placements: Mapping[str, str]
) -> tuple[str, ...]:
    """Return a sentence for each unchecked requirement of the new members.

    The sentences name no host, so project members may see them.
    """
    paths_by_requirement = defaultdict(list)
    for path, member in problem.request.members.items():
        if member.host is not None:
            continue
        shape = problem.shapes[path]
        requirements = shape.unmodeled_specs + member.unmodeled_requirements
        if shape.guest:
            requirements += tuple(
                _iter_unknown_parts(
                    problem.cloud, placements[path], shape.guest
                )
            )
        for requirement in requirements:
            paths_by_requirement[requirement].append(path)
    return tuple(
        f'Nova may reject {format_names(dict.fromkeys(paths))}: the plan '
        f'cannot check {requirement}.'
        for requirement, paths in paths_by_requirement.items()
    )


def _iter_unknown_parts(
    cloud: Cloud, host_name: str, guest: Guest
) -> Iterator[str]:
    hardware = cloud.by_name[host_name].hardware or Hardware()
    if not hardware.has_exact_usage:
        yield (
            'the usage of the NUMA nodes and PCI devices, because servers '
            'will leave the host'
        )
    if guest.nodes and hardware.nodes is None:
        yield 'the NUMA topology, because it has no NUMA data for the host'
    if guest.nodes and hardware.has_network_affinity:
        yield 'which NUMA nodes of the host serve its networks'
    if (
        guest.nodes
        and cloud.rules
        and cloud.rules.pci_in_placement
        and any(r.name in cloud.pci_aliases for r in guest.pci_requests)
    ):
        yield 'the NUMA nodes of the PCI devices that Placement selects'
    if hardware.pci_pools is None:
        for request in guest.pci_requests:
            yield (
                f'the {describe_devices(request.name)}, because it has no PCI '
                f'data for the host'
            )
