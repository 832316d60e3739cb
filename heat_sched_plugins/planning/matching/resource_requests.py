"""Derive Nova's request to Placement from a flavor and an image.

This reimplements ``nova.scheduler.utils.ResourceRequest``, which Heat's
environment cannot import. ``test_upstream_parity.py`` compares the two.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import os_resource_classes

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import (
    MAX_AMOUNT,
    VOLUME_GB,
    Flavor,
    Host,
    Kind,
)
from heat_sched_plugins.model.image_properties import TRUE_STRINGS
from heat_sched_plugins.model.numa_guest import parse_cpu_mask
from heat_sched_plugins.model.request import Member

#: The suffix of the one request group that may span several providers.
UNNUMBERED = ''

_GROUP_SPEC_PATTERN = re.compile(
    r'(resources|trait)([a-zA-Z0-9_-]{1,64})?:(.*)'
)

#: The trait that a key and value of a flavor or image implies.
_IMPLIED_TRAITS = {
    ('os:secure_boot', 'required'): 'COMPUTE_SECURITY_UEFI_SECURE_BOOT',
    ('hw:maxphysaddr_mode', 'emulate'): 'COMPUTE_ADDRESS_SPACE_EMULATED',
    ('hw:maxphysaddr_mode', 'passthrough'): (
        'COMPUTE_ADDRESS_SPACE_PASSTHROUGH'
    ),
    ('hw:pci_numa_affinity_policy', 'socket'): (
        'COMPUTE_SOCKET_PCI_NUMA_AFFINITY'
    ),
    ('hw:tpm_version', '1.2'): 'COMPUTE_SECURITY_TPM_1_2',
    ('hw:tpm_version', '2.0'): 'COMPUTE_SECURITY_TPM_2_0',
}


@dataclass
class RequestGroup:
    """One of Placement's request groups."""

    resources: dict[str, int] = field(default_factory=dict)
    required_traits: set[str] = field(default_factory=set)
    forbidden_traits: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class ResourceRequest:
    """One member's request to Placement."""

    #: By suffix.
    groups: Mapping[str, RequestGroup]
    #: Whether the numbered groups need distinct providers.
    isolate: bool = False

    @property
    def demand(self) -> dict[str, int]:
        """The total of each resource class over all groups."""
        total: dict[str, int] = {}
        for group in self.groups.values():
            for name, amount in group.resources.items():
                total[name] = total.get(name, 0) + amount
        return total

    @property
    def required_traits(self) -> frozenset[str]:
        return frozenset().union(
            *(group.required_traits for group in self.groups.values())
        )


def get_demand(member: Member, host: Host | None = None) -> dict[str, int]:
    """Return the amount of each resource class that the member uses."""
    return build_resource_request(member, host).demand


def has_dedicated_cpus(member: Member) -> bool:
    """Return whether the member has the CPU policy ``dedicated``."""
    if not member.flavor:
        return False
    hardware = HardwareSpecs(member.flavor, member.image_properties)
    return hardware.get_value('hw:cpu_policy') == 'dedicated'


def build_resource_request(
    member: Member, host: Host | None = None
) -> ResourceRequest:
    """Return the member's request, which is empty if it has no flavor.

    :param host: the member's host, if it is known. Where that has no PCPU,
        Nova allocates dedicated CPUs as VCPU.
    :raises InvalidInput: if the flavor has an invalid CPU mask or an amount
        above ``MAX_AMOUNT``.
    """
    if member.kind is Kind.VOLUME:
        group = RequestGroup({VOLUME_GB: member.size})
        return ResourceRequest({UNNUMBERED: group})
    if member.flavor is None:
        return ResourceRequest({UNNUMBERED: RequestGroup()})
    flavor = member.flavor
    hardware = HardwareSpecs(flavor, member.image_properties)
    groups = _parse_request_groups(flavor.extra_specs)
    unnumbered = groups[UNNUMBERED]
    if not (
        host and 'PCPU' not in host.inventory and has_dedicated_cpus(member)
    ):
        unnumbered.resources.update(hardware.get_cpu_resources())
        thread_policy = hardware.get_value('hw:cpu_thread_policy')
        if thread_policy == 'require':
            unnumbered.required_traits.add('HW_CPU_HYPERTHREADING')
        elif thread_policy == 'isolate':
            unnumbered.forbidden_traits.add('HW_CPU_HYPERTHREADING')
    specified = {name for group in groups.values() for name in group.resources}
    if not specified & {'VCPU', 'PCPU'}:
        unnumbered.resources['VCPU'] = flavor.vcpus
    if 'MEMORY_MB' not in specified:
        unnumbered.resources['MEMORY_MB'] = flavor.ram
    if 'DISK_GB' not in specified:
        root_gb = 0 if member.boots_from_volume else flavor.disk
        swap_gb = math.ceil(flavor.swap / 1024)
        unnumbered.resources['DISK_GB'] = root_gb + flavor.ephemeral + swap_gb
    unnumbered.resources.update(hardware.get_device_resources())
    unnumbered.required_traits.update(hardware.iter_required_traits())
    for group in groups.values():
        group.resources = {
            name: amount for name, amount in group.resources.items() if amount
        }
    isolate = flavor.extra_specs.get('group_policy') == 'isolate'
    return ResourceRequest(dict(groups), isolate)


def _parse_request_groups(
    extra_specs: Mapping[str, str],
) -> dict[str, RequestGroup]:
    """Parse ``resources:`` and ``trait:``, ignoring what Nova ignores."""
    groups: dict[str, RequestGroup] = defaultdict(RequestGroup)
    for key, value in extra_specs.items():
        if not (match := _GROUP_SPEC_PATTERN.fullmatch(key)):
            continue
        prefix, suffix, name = match.groups(UNNUMBERED)
        if prefix == 'resources':
            is_standard = name in os_resource_classes.STANDARDS
            if (is_standard or name.startswith('CUSTOM_')) and re.fullmatch(
                r'\s*\+?[0-9]+\s*', value
            ):
                if float(value) > MAX_AMOUNT:
                    raise InvalidInput(
                        f'The extra spec {key} must be at most {MAX_AMOUNT}, '
                        f'not {value[:40]}.'
                    )
                groups[suffix].resources[name] = int(value)
        elif value == 'required':
            groups[suffix].required_traits.add(name)
        elif value == 'forbidden':
            groups[suffix].forbidden_traits.add(name)
    return groups


@dataclass(frozen=True)
class HardwareSpecs:
    """The ``hw:`` settings that Nova converts to resources and traits."""

    flavor: Flavor
    image_properties: Mapping[str, str]

    def get_value(self, key: str) -> str:
        """Return the flavor's value, otherwise the image's, otherwise ''."""
        return self.flavor.extra_specs.get(key) or self._get_image_value(key)

    def get_cpu_resources(self) -> dict[str, int]:
        """Return the CPU amounts, or nothing if no CPU is pinned."""
        specs, vcpus = self.flavor.extra_specs, self.flavor.vcpus
        emulator_cpus = specs.get('hw:emulator_threads_policy') == 'isolate'
        cpu_policy = self.get_value('hw:cpu_policy')
        if cpu_policy == 'dedicated':
            return {'PCPU': vcpus + emulator_cpus}
        if cpu_policy == 'mixed':
            mask = (
                specs.get('hw:cpu_dedicated_mask')
                or self._get_image_value('hw:cpu_realtime_mask')
                or specs.get('hw:cpu_realtime_mask', f'0-{vcpus - 1}')
            )
            pinned = len(parse_cpu_mask(mask, self.flavor))
            return {'VCPU': vcpus - pinned, 'PCPU': pinned + emulator_cpus}
        return {}

    def get_device_resources(self) -> dict[str, int]:
        """Return the persistent memory and memory encryption resources."""
        labels = self.flavor.extra_specs.get('hw:pmem', '').split(',')
        resources = Counter(
            os_resource_classes.normalize_name(f'PMEM_NAMESPACE_{label}')
            for label in map(str.strip, labels)
            if label
        )
        if self.is_enabled('hw:mem_encryption'):
            resources['MEM_ENCRYPTION_CONTEXT'] = 1
        return dict(resources)

    def iter_required_traits(self) -> Iterator[str]:
        """Yield the image's traits, and those that the settings imply."""
        for key, value in self.image_properties.items():
            if key.startswith('trait:') and value == 'required':
                yield key.removeprefix('trait:')
        for (key, value), trait in _IMPLIED_TRAITS.items():
            if self.get_value(key) == value:
                yield trait
        if self.get_value('hw:tpm_version'):
            is_crb = self.get_value('hw:tpm_model') == 'tpm-crb'
            yield f'COMPUTE_SECURITY_TPM_{"CRB" if is_crb else "TIS"}'
        if self.is_enabled('hw:mem_encryption'):
            model = self.get_value('hw:mem_encryption_model') or 'amd-sev'
            yield 'HW_CPU_X86_' + model.replace('-', '_').upper()
        if self.is_enabled('hw:firmware_stateless'):
            yield 'COMPUTE_SECURITY_STATELESS_FIRMWARE'

    def _get_image_value(self, key: str) -> str:
        return self.image_properties.get(key.replace(':', '_'), '')

    def is_enabled(self, key: str) -> bool:
        """Return whether the value of a boolean setting is true."""
        return self.get_value(key).strip().lower() in TRUE_STRINGS
