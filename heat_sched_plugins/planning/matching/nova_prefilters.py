"""The predicates of the prefilters with which Nova narrows its query."""

import operator
from collections.abc import Iterator, Mapping

import os_traits

from heat_sched_plugins.model import image_properties
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.model.scheduler_rules import (
    DISABLED_TRAIT,
    SchedulerRules,
)
from heat_sched_plugins.planning.matching import common_filters
from heat_sched_plugins.planning.matching.host_filter import (
    HostPredicate,
    build_predicate,
)
from heat_sched_plugins.planning.matching.resource_requests import (
    HardwareSpecs,
)

_TRAIT_PREFIXES_BY_PROPERTY = {
    'hw_cdrom_bus': 'COMPUTE_STORAGE_BUS',
    'hw_disk_bus': 'COMPUTE_STORAGE_BUS',
    'hw_video_model': 'COMPUTE_GRAPHICS_MODEL',
    'hw_vif_model': 'COMPUTE_NET_VIF_MODEL',
    'hw_architecture': 'HW_ARCH',
    'hw_emulation_architecture': 'COMPUTE_ARCH',
    'hw_viommu_model': 'COMPUTE_VIOMMU',
}


def iter_predicates(
    member: Member, rules: SchedulerRules
) -> Iterator[HostPredicate]:
    """Filter by cell, and by the traits of the host's root provider."""
    if rules.disabled_cell_hosts:
        yield build_predicate(
            'are in a disabled cell',
            (
                common_filters.is_service_host_in,
                frozenset(rules.disabled_cell_hosts),
            ),
            operator.not_,
        )
    yield common_filters.build_trait_predicate(
        DISABLED_TRAIT, is_required=False
    )
    for trait in sorted(set(iter_root_traits(member, rules))):
        yield common_filters.build_trait_predicate(trait, is_required=True)


def iter_root_traits(member: Member, rules: SchedulerRules) -> Iterator[str]:
    """Yield the traits that the prefilters require of the root provider."""
    properties = member.image_properties
    if (
        rules.query_placement_for_image_type_support
        and not member.boots_from_volume
    ):
        disk_format = properties.get(image_properties.DISK_FORMAT, '')
        trait = f'COMPUTE_IMAGE_TYPE_{disk_format.upper()}'
        if hasattr(os_traits, trait):
            yield trait
    if rules.image_metadata_prefilter:
        yield from _list_device_model_traits(properties)
    if member.flavor:
        yield from _iter_hardware_traits(
            HardwareSpecs(member.flavor, properties), rules
        )


def _list_device_model_traits(properties: Mapping[str, str]) -> list[str]:
    values = image_properties.normalize_properties(properties)
    traits = [
        f'{prefix}_{values[name].replace("-", "_").upper()}'
        for name, prefix in _TRAIT_PREFIXES_BY_PROPERTY.items()
        if name in values
    ]
    # One name that is not a standard trait disables the whole prefilter.
    return traits if all(hasattr(os_traits, name) for name in traits) else []


def _iter_hardware_traits(
    hardware: HardwareSpecs, rules: SchedulerRules
) -> Iterator[str]:
    extra_specs = hardware.flavor.extra_specs
    if extra_specs.get('accel:device_profile'):
        yield 'COMPUTE_ACCELERATORS'
    if hardware.is_enabled('hw:virtio_packed_ring'):
        yield 'COMPUTE_NET_VIRTIO_PACKED'
    if hardware.is_enabled('hw:ephemeral_encryption'):
        yield 'COMPUTE_EPHEMERAL_ENCRYPTION'
        if name := hardware.get_value('hw:ephemeral_encryption_format'):
            yield f'COMPUTE_EPHEMERAL_ENCRYPTION_{name.upper()}'
    if (
        'virtio_sound_filter' in rules.prefilters
        and hardware.get_value('hw:sound_model') == 'virtio'
    ):
        yield 'COMPUTE_SOUND_MODEL_VIRTIO'
    if 'tpm_secret_security_filter' in rules.prefilters and (
        hardware.get_value('hw:tpm_version')
    ):
        policy = extra_specs.get('hw:tpm_secret_security') or 'user'
        yield f'COMPUTE_SECURITY_TPM_SECRET_SECURITY_{policy.upper()}'
