"""Derive a server's NUMA topology and PCI requests from its flavor and image.

This reimplements ``nova.virt.hardware.numa_get_constraints``, which Heat's
environment cannot import. ``test_nova_parity.py`` compares the two.
"""

import itertools
import re
from collections.abc import Iterator, Mapping

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.image_properties import TRUE_STRINGS
from heat_sched_plugins.model.numa import (
    PHYSNET_PF_PREFIX,
    PHYSNET_PREFIX,
    Guest,
    GuestNode,
    PciPolicy,
    PciRequest,
)
from heat_sched_plugins.model.request import Member

#: Nova's limit on the NUMA nodes of a guest with ``hw:numa_cpus``.
MAX_GUEST_NODES = 128
MAX_GUEST_CPUS = 8192

_CPU_RANGE_PATTERN = re.compile(r'(\^?)([0-9]{1,9})(?:-([0-9]{1,9}))?')
_CPU_RESOURCE_PATTERN = re.compile(r'resources[\w-]{0,64}:([VP]CPU)')
_THREADING_TRAIT_PATTERN = re.compile(
    r'trait[\w-]{0,64}:HW_CPU_HYPERTHREADING'
)
_PAGE_SIZE_PATTERN = re.compile(r'([0-9]{1,12})(?:([kKMGT])i?B)?')
_PCI_REQUEST_PATTERN = re.compile(r'\s*([^:]*?)\s*:\s*([0-9]{1,9})\s*')
_PAGE_SIZE_NAMES = ('small', 'large', 'any')


def build_guest(
    member: Member, pci_aliases: Mapping[str, PciPolicy]
) -> Guest | None:
    """Return what the member needs, or None if it needs no NUMA or PCI.

    :param pci_aliases: ``Cloud.pci_aliases``. A request for another alias is
        omitted, because the devices that satisfy it are unknown.
    :raises InvalidInput: if Nova would reject the flavor's settings.
    """
    flavor = member.flavor
    if flavor is None or not (
        flavor.extra_specs or member.image_properties or member.pci_requests
    ):
        return None
    specs = _GuestSpecs(flavor, member.image_properties)
    default_policy = specs.get_pci_policy()
    pci_requests = tuple(
        request._replace(
            policy=request.policy
            or default_policy
            or pci_aliases.get(request.name, PciPolicy.LEGACY)
        )
        for request in list_pci_requests(member)
        if is_known_device(request.name, pci_aliases)
    )
    guest = specs.build_topology()._replace(pci_requests=pci_requests)
    return guest if guest.nodes or pci_requests else None


def needs_hardware(member: Member) -> bool:
    """Return whether the member has a NUMA topology or requests a device."""
    try:
        return bool(build_guest(member, {}) or list_pci_requests(member))
    except InvalidInput:
        # The matcher reports an invalid flavor.
        return False


def list_pci_requests(member: Member) -> list[PciRequest]:
    """Return the requests of the flavor's aliases, then those of the ports.

    :raises InvalidInput: if ``pci_passthrough:alias`` is malformed.
    """
    requests: list[PciRequest] = []
    if member.flavor:
        requests += _GuestSpecs(member.flavor, {}).iter_alias_requests()
    return [r for r in (*requests, *member.pci_requests) if r.device_count]


def is_known_device(name: str, pci_aliases: Mapping[str, PciPolicy]) -> bool:
    """Return whether ``PciPool.names`` has ``name`` wherever it applies."""
    return name in pci_aliases or name.startswith(
        (PHYSNET_PREFIX, PHYSNET_PF_PREFIX)
    )


def parse_page_size(text: str) -> int | None:
    """Return the KiB of a size such as 2048 or 1GB, or None if invalid."""
    if not (match := _PAGE_SIZE_PATTERN.fullmatch(text)):
        return None
    exponent = 'KMGT'.index((match[2] or 'K').upper())
    return int(match[1]) << 10 * exponent or None


def parse_cpu_mask(mask: str, flavor: Flavor) -> set[int]:
    """Return the flavor's vCPUs that a mask such as ``0-3,^2`` selects.

    :raises InvalidInput: if the mask is malformed.
    """
    cpus = range(min(flavor.vcpus, MAX_GUEST_CPUS))
    ranges = mask.replace(' ', '')
    included = set(cpus if ranges.startswith('^') else ())
    excluded: set[int] = set()
    for cpu_range in filter(None, ranges.split(',')):
        if not (match := _CPU_RANGE_PATTERN.fullmatch(cpu_range)):
            raise InvalidInput(
                f'Flavor {flavor.name}: {mask!r} is not a valid CPU mask; '
                f'expected a value such as 0-3,^2.'
            )
        is_negated, first, last = match.groups()
        selected = cpus[int(first) : int(last or first) + 1]
        (excluded if is_negated else included).update(selected)
    return included - excluded


class _GuestSpecs:
    def __init__(self, flavor: Flavor, image: Mapping[str, str]) -> None:
        self._flavor = flavor
        self._specs = flavor.extra_specs
        self._image = image

    def build_topology(self) -> Guest:
        cpu_policy = self._get_cpu_policy()
        page_size = self._get_page_size()
        node_count = self._get_value('numa_nodes')
        if cpu_policy == 'shared' and not (
            node_count or page_size or self._specs.get('hw:pmem', '').strip()
        ):
            return Guest()
        if self._flavor.vcpus > MAX_GUEST_CPUS:
            raise self._build_error(
                f'a guest with a NUMA topology can have at most '
                f'{MAX_GUEST_CPUS} vCPUs, not {self._flavor.vcpus}'
            )
        dedicated = self._get_dedicated_cpus(cpu_policy)
        nodes = tuple(
            GuestNode(memory_mb, len(cpus - dedicated), len(cpus & dedicated))
            for cpus, memory_mb in self._split_nodes(node_count or '1')
        )
        emulator_policy = self._specs.get('hw:emulator_threads_policy')
        return Guest(
            nodes,
            cpu_policy,
            self._get_thread_policy(),
            page_size,
            emulator_policy == 'isolate',
        )

    def get_pci_policy(self) -> PciPolicy | None:
        policy = self._get_choice('pci_numa_affinity_policy', *PciPolicy)
        return PciPolicy(policy) if policy else None

    def iter_alias_requests(self) -> Iterator[PciRequest]:
        if not (value := self._specs.get('pci_passthrough:alias')):
            return
        for item in value.split(','):
            if not (match := _PCI_REQUEST_PATTERN.fullmatch(item)):
                raise self._build_error(
                    f'pci_passthrough:alias must be a list of ALIAS:COUNT, '
                    f'such as a100:2, not {value[:80]!r}'
                )
            yield PciRequest(match[1], int(match[2]))

    def _get_value(self, name: str) -> str:
        """Return the flavor's value, otherwise the image's, otherwise ''."""
        return self._specs.get(f'hw:{name}') or self._image.get(
            f'hw_{name}', ''
        )

    def _get_choice(self, name: str, *choices: str) -> str:
        value = self._get_value(name)
        if value and value not in choices:
            raise self._build_error(
                f'hw:{name} must be one of {", ".join(choices)}, not '
                f'{value[:40]!r}'
            )
        return value

    def _get_cpu_policy(self) -> str:
        requests_pcpus = any(
            (match := _CPU_RESOURCE_PATTERN.fullmatch(key))
            and match[1] == 'PCPU'
            and value.strip().strip('0')
            for key, value in self._specs.items()
        )
        policy = self._get_choice('cpu_policy', 'shared', 'dedicated', 'mixed')
        return policy or ('dedicated' if requests_pcpus else 'shared')

    def _get_thread_policy(self) -> str:
        for key, value in (*self._specs.items(), *self._image.items()):
            if _THREADING_TRAIT_PATTERN.fullmatch(key):
                return 'isolate' if value == 'forbidden' else 'require'
        choices = ('prefer', 'require', 'isolate')
        return self._get_choice('cpu_thread_policy', *choices) or 'prefer'

    def _get_page_size(self) -> int | str | None:
        text = self._specs.get('hw:mem_page_size')
        if not text or text == '0':
            return None
        if text in ('large', 'any'):
            text = self._image.get('hw_mem_page_size') or text
        if text in _PAGE_SIZE_NAMES:
            return text
        if size_kb := parse_page_size(text):
            return size_kb
        raise self._build_error(
            f'hw:mem_page_size must be small, large, any or a size such as '
            f'2MB, not {text[:40]!r}'
        )

    def _get_dedicated_cpus(self, cpu_policy: str) -> set[int]:
        if cpu_policy == 'shared':
            return set()
        mask = self._specs.get('hw:cpu_dedicated_mask')
        realtime = self._specs.get('hw:cpu_realtime', '').strip().lower()
        if not mask and realtime in TRUE_STRINGS:
            mask = self._image.get('hw_cpu_realtime_mask') or self._specs.get(
                'hw:cpu_realtime_mask'
            )
        if cpu_policy == 'mixed' and mask:
            return parse_cpu_mask(mask, self._flavor)
        return set(range(self._flavor.vcpus))

    def _split_nodes(self, count_text: str) -> list[tuple[set[int], int]]:
        """Return the vCPUs and the MiB of each guest node."""
        flavor = self._flavor
        count = self._parse_integer('hw:numa_nodes', count_text)
        if count > MAX_GUEST_NODES:
            raise self._build_error(
                f'hw:numa_nodes must be at most {MAX_GUEST_NODES}, not {count}'
            )
        masks = self._list_node_values('numa_cpus')
        sizes = self._list_node_values('numa_mem')
        if not masks and not sizes:
            if flavor.vcpus % count or flavor.ram % count:
                raise self._build_error(
                    f'{flavor.vcpus} vCPUs and {flavor.ram} MiB cannot be '
                    f'divided equally among {count} NUMA nodes; set '
                    f'hw:numa_cpus.N and hw:numa_mem.N'
                )
            step = flavor.vcpus // count
            return [
                (set(range(first, first + step)), flavor.ram // count)
                for first in range(0, flavor.vcpus, step)
            ]
        cpu_sets = [parse_cpu_mask(mask, flavor) for mask in masks]
        memory = [self._parse_integer('hw:numa_mem', size) for size in sizes]
        if (
            not len(masks) == len(sizes) == count
            or sorted(itertools.chain(*cpu_sets)) != list(range(flavor.vcpus))
            or sum(memory) != flavor.ram
        ):
            raise self._build_error(
                f'hw:numa_cpus.N and hw:numa_mem.N must divide {flavor.vcpus} '
                f'vCPUs and {flavor.ram} MiB among {count} NUMA nodes'
            )
        return list(zip(cpu_sets, memory, strict=True))

    def _list_node_values(self, name: str) -> list[str]:
        values = (
            self._get_value(f'{name}.{index}')
            for index in range(MAX_GUEST_NODES)
        )
        return list(itertools.takewhile(bool, values))

    def _parse_integer(self, key: str, text: str) -> int:
        if not re.fullmatch('0*[1-9][0-9]{0,9}', text.strip()):
            raise self._build_error(
                f'{key} must be a positive integer, not {text[:40]!r}'
            )
        return int(text)

    def _build_error(self, reason: str) -> InvalidInput:
        return InvalidInput(f'Flavor {self._flavor.name}: {reason}.')
