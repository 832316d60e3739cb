"""The predicates of the Nova filters that read a server's flavor.

A reason contains an extra spec's key but not its value, which may be a host
name.
"""

from collections.abc import Iterator

from heat_sched_plugins.model.cloud import UNKNOWN_FLAVOR_NAME, Flavor, Host
from heat_sched_plugins.model.policies import extra_specs_ops
from heat_sched_plugins.model.scheduler_rules import (
    ASSUMED_RULES,
    SchedulerRules,
)
from heat_sched_plugins.planning.matching.host_filter import (
    HostFilterIndex,
    HostPredicate,
    build_predicate,
)

#: The attributes of Nova's HostState, of which its API exposes only some. If
#: no host reports one, Nova evaluates the extra spec at boot.
_HOST_STATE_ATTRIBUTES = frozenset(
    """
    cpu_allocation_ratio cpu_info disk_allocation_ratio disk_mb_used
    failed_builds free_disk_mb free_ram_mb host host_ip hypervisor_hostname
    hypervisor_type hypervisor_version nodename num_instances num_io_ops
    ram_allocation_ratio supported_instances total_usable_disk_gb
    total_usable_ram_mb vcpus_total vcpus_used
    """.split()  # noqa: SIM905
)


def iter_predicates(
    flavor: Flavor, rules: SchedulerRules, index: HostFilterIndex
) -> Iterator[HostPredicate]:
    """Apply the flavor filters that Nova has enabled."""
    for key, spec in flavor.extra_specs.items():
        if rules.has_filter('AggregateInstanceExtraSpecsFilter'):
            yield from _iter_aggregate_predicates(key, spec, rules, index)
        if rules.has_filter('ComputeCapabilitiesFilter'):
            yield from _iter_capability_predicates(key, spec, index)
    if (
        rules.has_filter('AggregateTypeAffinityFilter')
        and flavor.name != UNKNOWN_FLAVOR_NAME
    ):
        yield build_predicate(
            'are restricted to other flavors',
            (get_metadata_values, 'instance_type'),
            lambda names: not names or flavor.name in names,
        )


def get_metadata_values(host: Host, key: str) -> frozenset[str]:
    """Return the values of ``key`` in all of the host's aggregates."""
    return host.metadata.get(key, frozenset())


def get_capability(host: Host, *path: str) -> str | None:
    """Return a nested capability as text, or None if the host lacks it."""
    value = extra_specs_ops.get_capability(host.capabilities, path)
    return None if value is None else str(value)


def _iter_aggregate_predicates(
    key: str, spec: str, rules: SchedulerRules, index: HostFilterIndex
) -> Iterator[HostPredicate]:
    scope, separator, metadata_key = key.partition(':')
    if not separator:
        metadata_key = key
        # A key that no aggregate has, such as group_policy, rejects all hosts,
        # so it is evidence against the assumption that the filter is enabled.
        hosts = index.get_representatives((get_metadata_values, key))
        if rules is ASSUMED_RULES and not any(
            key in host.metadata for host in hosts
        ):
            return
    elif scope != 'aggregate_instance_extra_specs':
        return
    yield build_predicate(
        f"do not match the flavor's {key}",
        (get_metadata_values, metadata_key),
        lambda values: any(
            extra_specs_ops.matches_spec(value, spec) for value in values
        ),
    )


def _iter_capability_predicates(
    key: str, spec: str, index: HostFilterIndex
) -> Iterator[HostPredicate]:
    def is_reported(name: str) -> bool:
        hosts = index.get_representatives((get_capability, name))
        return any(name in host.capabilities for host in hosts)

    scope, *path = key.split(':')
    is_optional = not path
    if is_optional:
        path = [key]
    elif key == 'hw:maxphysaddr_bits':
        path, spec = ['cpu_info', 'maxphysaddr', 'bits'], f'>= {spec}'
    elif scope != 'capabilities':
        return
    if path[0] in _HOST_STATE_ATTRIBUTES and not is_reported(path[0]):
        return

    def host_passes(host: Host) -> bool:
        if (value := get_capability(host, *path)) is not None:
            return extra_specs_ops.matches_spec(value, spec)
        return is_optional or _may_have_capability(host, path[0])

    yield HostPredicate(
        f"do not match the flavor's {key}",
        (_get_capability_key, *path),
        host_passes,
    )


def _may_have_capability(host: Host, name: str) -> bool:
    return not host.has_all_capabilities and name not in host.capabilities


def _get_capability_key(host: Host, *path: str) -> tuple[str | None, bool]:
    return get_capability(host, *path), _may_have_capability(host, path[0])
