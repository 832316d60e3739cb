"""The predicates of the Nova filters that read a server's image."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping

from oslo_utils import versionutils

from heat_sched_plugins.model import image_properties
from heat_sched_plugins.model.cloud import Host
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning.matching import common_filters
from heat_sched_plugins.planning.matching.host_filter import (
    HostPredicate,
    build_predicate,
)
from heat_sched_plugins.planning.matching.nova_flavor_filters import (
    get_capability,
    get_metadata_values,
)


def iter_predicates(
    member: Member, rules: SchedulerRules
) -> Iterator[HostPredicate]:
    """Apply the image filters that Nova has enabled."""
    properties = image_properties.normalize_properties(member.image_properties)
    if rules.has_filter('ImagePropertiesFilter'):
        architecture = rules.image_properties_default_architecture
        defaults = {'hw_architecture': architecture} if architecture else {}
        yield from _iter_hypervisor_predicates(defaults | properties)
    if rules.has_filter('AggregateImagePropertiesIsolation'):
        yield from _iter_aggregate_predicates(properties, rules)
    if rules.has_filter('IsolatedHostsFilter'):
        image_id = member.image_properties.get(image_properties.IMAGE_ID)
        key = (
            common_filters.is_service_host_in,
            frozenset(rules.isolated_hosts),
        )
        if image_id in rules.isolated_images:
            yield build_predicate('are not isolated for the image', key, bool)
        elif rules.restrict_isolated_hosts_to_isolated_images:
            yield build_predicate(
                'are isolated for other images',
                key,
                lambda is_isolated: not is_isolated,
            )


def _iter_aggregate_predicates(
    properties: Mapping[str, str], rules: SchedulerRules
) -> Iterator[HostPredicate]:
    prefix = ''
    if namespace := rules.aggregate_image_properties_isolation_namespace:
        separator = rules.aggregate_image_properties_isolation_separator
        prefix = namespace + separator

    def allows_value(value: str, allowed_values: frozenset[str]) -> bool:
        return not allowed_values or value in allowed_values

    for name, value in sorted(properties.items()):
        if name.startswith(prefix):
            yield build_predicate(
                f'are restricted to images with another {name}',
                (get_metadata_values, name),
                functools.partial(allows_value, value),
            )


def _iter_hypervisor_predicates(
    properties: Mapping[str, str],
) -> Iterator[HostPredicate]:
    architecture = properties.get('hw_architecture')
    required = {
        properties[name]
        for name in ('hw_architecture', 'img_hv_type', 'hw_vm_mode')
        if name in properties
    }
    # Without one of those, Nova ignores the properties below too.
    if not required:
        return
    if architecture:
        yield build_predicate(
            f"cannot run the image's architecture {architecture}",
            (_get_architectures,),
            lambda supported: not supported or architecture in supported,
        )
    yield build_predicate(
        "lack the image's hypervisor type or VM mode",
        (_get_supported_instances,),
        lambda supported: (
            not supported or any(required <= entry for entry in supported)
        ),
    )
    if constraint := properties.get('img_hv_requested_version'):
        yield build_predicate(
            "do not match the image's img_hv_requested_version",
            (get_capability, 'hypervisor_version'),
            functools.partial(_satisfies_version, constraint),
        )
    if (bits := properties.get('hw_maxphysaddr_bits', '')).isdecimal():
        yield build_predicate(
            "do not match the image's hw_maxphysaddr_bits",
            (get_capability, 'cpu_info', 'maxphysaddr', 'bits'),
            lambda value: (
                not (value and value.isdecimal() and int(value))
                or int(value) >= int(bits)
            ),
        )


def _satisfies_version(constraint: str, version: str | None) -> bool:
    if version in (None, '0'):
        return True
    # Nova fails the request if it cannot parse the constraint.
    with contextlib.suppress(ValueError):
        return bool(
            versionutils.VersionPredicate(constraint).satisfied_by(
                versionutils.convert_version_to_str(int(str(version)))
            )
        )
    return False


def _get_supported_instances(host: Host) -> tuple[frozenset[str], ...]:
    """Return each reported {architecture, hypervisor type, VM mode}."""
    text = get_capability(host, 'supported_instances') or ''
    return tuple(
        frozenset(re.findall(r'[\w-]+', entry))
        for entry in re.findall(r'[\[(]([^][()]+)[])]', text)
    )


def _get_architectures(host: Host) -> frozenset[str]:
    """Return the architectures that the host reports, possibly none."""
    if supported := _get_supported_instances(host):
        # Nova matches the name anywhere in an entry.
        return frozenset().union(*supported)
    architectures = {
        trait.partition('_ARCH_')[2].lower()
        for trait in host.traits
        if trait.startswith(('HW_ARCH_', 'COMPUTE_ARCH_'))
    }
    if native := get_capability(host, 'cpu_info', 'arch'):
        architectures.add(native)
    if 'x86_64' in architectures:
        architectures.add('i686')
    return frozenset(architectures)
