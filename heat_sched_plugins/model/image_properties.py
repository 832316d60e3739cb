"""The Glance image properties that Nova's scheduler reads.

This reimplements ``nova.objects.ImageMetaProps``. ``test_upstream_parity.py``
compares the two.
"""

from collections.abc import Mapping

#: Attributes of an image that ``Member.image_properties`` also contains.
IMAGE_ID = 'id'
DISK_FORMAT = 'disk_format'

TRUE_STRINGS = ('1', 't', 'true', 'on', 'y', 'yes')

_BOOLEAN_NAMES = frozenset(
    """
    hw_boot_menu hw_ephemeral_encryption hw_firmware_stateless hw_ipxe_boot
    hw_locked_memory hw_mem_encryption hw_pmu hw_qemu_guest_agent hw_time_hpet
    hw_vif_multiqueue_enabled hw_virtio_packed_ring img_bdm_v2 img_bittorrent
    img_cache_in_nova img_hide_hypervisor_id img_linked_clone img_use_agent
    os_require_quiesce os_skip_agent_inject_files_at_boot
    os_skip_agent_inject_ssh
    """.split()  # noqa: SIM905
)
_INTEGER_NAMES = frozenset(
    """
    hw_cpu_cores hw_cpu_max_cores hw_cpu_max_sockets hw_cpu_max_threads
    hw_cpu_sockets hw_cpu_threads hw_device_id hw_maxphysaddr_bits
    hw_numa_nodes hw_redirected_usb_ports hw_serial_port_count hw_video_ram
    img_compression_level img_version
    """.split()  # noqa: SIM905
)
_STRING_NAMES = frozenset(
    """
    hw_architecture hw_cdrom_bus hw_cpu_policy hw_cpu_realtime_mask
    hw_cpu_thread_policy hw_disk_bus hw_disk_type hw_emulation_architecture
    hw_ephemeral_encryption_format hw_firmware_type hw_floppy_bus hw_input_bus
    hw_machine_type hw_maxphysaddr_mode hw_mem_encryption_model
    hw_mem_page_size hw_pci_numa_affinity_policy hw_pointer_model hw_rescue_bus
    hw_rescue_device hw_rng_model hw_scsi_model hw_sound_model hw_tpm_model
    hw_tpm_version hw_usb_model hw_video_model hw_vif_model hw_viommu_model
    hw_vm_mode hw_watchdog_action img_config_drive img_hv_requested_version
    img_hv_type img_owner_id img_root_device_name os_admin_user os_command_line
    os_distro os_secure_boot os_type
    """.split()  # noqa: SIM905
)
_NAMES = _BOOLEAN_NAMES | _INTEGER_NAMES | _STRING_NAMES

_NAMES_BY_LEGACY_NAME = {
    'architecture': 'hw_architecture',
    'hypervisor_type': 'img_hv_type',
    'hypervisor_version_requires': 'img_hv_requested_version',
    'owner_id': 'img_owner_id',
    'vm_mode': 'hw_vm_mode',
    'vmware_disktype': 'hw_disk_type',
    'vmware_ostype': 'os_distro',
}

_ARCHITECTURE_ALIASES = {
    'amd64': 'x86_64',
    **dict.fromkeys(('i386', 'i486', 'i586', 'x86_32', 'x86_32p'), 'i686'),
}
#: The aliases of the values of each property that is not case-sensitive.
_VALUE_ALIASES: Mapping[str, Mapping[str, str]] = {
    'hw_architecture': _ARCHITECTURE_ALIASES,
    'hw_emulation_architecture': _ARCHITECTURE_ALIASES,
    'hw_scsi_model': {'lsilogicsas': 'lsisas1068', 'paravirtual': 'vmpvscsi'},
    'hw_vif_model': {
        'virtuale1000': 'e1000',
        'virtuale1000e': 'e1000e',
        'virtualpcnet32': 'pcnet',
        'virtualsriovethernetcard': 'sriov',
        'virtualvmxnet': 'vmxnet',
        'virtualvmxnet3': 'vmxnet3',
    },
    'hw_vm_mode': {'pv': 'xen', 'hv': 'hvm', 'baremetal': 'hvm'},
    'img_hv_type': {'xapi': 'xen'},
    'os_type': {},
}


def select_properties(image: Mapping[str, object]) -> dict[str, str]:
    """Return the properties of a Glance image that affect scheduling."""
    return {
        key: str(value)
        for key, value in image.items()
        if key in _NAMES
        or key in _NAMES_BY_LEGACY_NAME
        or key.startswith(('hw_', 'trait:'))
    }


def normalize_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Return Nova's fields that are set and true, as Nova prints them."""
    values = {
        name: properties[legacy_name]
        for legacy_name, name in _NAMES_BY_LEGACY_NAME.items()
        if legacy_name in properties
    }
    values.update((n, properties[n]) for n in properties.keys() & _NAMES)
    return {
        name: normalized
        for name, value in values.items()
        if (normalized := _normalize_value(name, value))
    }


def _normalize_value(name: str, value: str) -> str:
    if name in _BOOLEAN_NAMES:
        return 'True' if value.strip().lower() in TRUE_STRINGS else ''
    if name in _INTEGER_NAMES:
        return value.strip().lstrip('0')
    if name in _VALUE_ALIASES:
        return _VALUE_ALIASES[name].get(value.lower(), value.lower())
    return value
