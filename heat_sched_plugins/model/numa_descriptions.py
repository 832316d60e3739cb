"""Describe guests and PCI devices in messages."""

from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.numa import (
    PHYSNET_PF_PREFIX,
    PHYSNET_PREFIX,
    Guest,
)


def format_page_size(size_kb: int) -> str:
    """Return a size as flavors write it, such as 2MB."""
    for unit, unit_kb in (('GB', 1 << 20), ('MB', 1 << 10)):
        if not size_kb % unit_kb:
            return f'{size_kb // unit_kb}{unit}'
    return f'{size_kb}KB'


def describe_pages(page_size: int | str) -> str:
    """Return "1GB pages" for a ``Guest.page_size``."""
    if isinstance(page_size, int):
        return f'{format_page_size(page_size)} pages'
    return 'pages of any size' if page_size == 'any' else f'{page_size} pages'


def describe_devices(name: str) -> str:
    """Return "PCI devices of alias a100" for a ``PciRequest.name``."""
    for prefix, kind in (
        (PHYSNET_PREFIX, 'virtual'),
        (PHYSNET_PF_PREFIX, 'physical'),
    ):
        if name.startswith(prefix):
            network = name.removeprefix(prefix)
            return f'SR-IOV {kind} functions on physical network {network}'
    return f'PCI devices of alias {name}'


def describe_guest(guest: Guest) -> str:
    """Return "5 dedicated CPUs and 4096 MiB on 1 NUMA node"."""
    devices = ' and '.join(
        f'{describe_devices(request.name)} ({request.device_count})'
        for request in guest.pci_requests
    )
    if not guest.nodes:
        return devices
    cpu_counts = {
        'dedicated CPU': sum(node.dedicated_cpus for node in guest.nodes)
        + guest.isolates_emulator,
        'shared CPU': sum(node.shared_cpus for node in guest.nodes),
    }
    text = ', '.join(
        format_count(count, noun)
        for noun, count in cpu_counts.items()
        if count
    )
    if guest.thread_policy != 'prefer':
        text += f' (thread policy {guest.thread_policy})'
    text += f' and {sum(node.memory_mb for node in guest.nodes)} MiB'
    if guest.page_size:
        text += f' in {describe_pages(guest.page_size)}'
    text += f' on {format_count(len(guest.nodes), "NUMA node")}'
    return f'{text} with {devices}' if devices else text
