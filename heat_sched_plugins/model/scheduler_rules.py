"""The configuration of Nova's scheduler, as its filter publishes it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

_Value = TypeVar('_Value')

#: Nova sets it on a disabled host, and never selects a host that has it.
DISABLED_TRAIT = 'COMPUTE_STATUS_DISABLED'

#: The filters whose result a plan predicts.
_MODELED_FILTERS = frozenset(
    [
        'AggregateImagePropertiesIsolation',
        'AggregateInstanceExtraSpecsFilter',
        'AggregateMultiTenancyIsolation',
        'AggregateNumInstancesFilter',
        'AggregateTypeAffinityFilter',
        'AllHostsFilter',
        'BlazarFilter',
        'ComputeCapabilitiesFilter',
        'ComputeFilter',
        'DifferentHostFilter',
        'ImagePropertiesFilter',
        'IsolatedHostsFilter',
        'NUMATopologyFilter',
        'NumInstancesFilter',
        'PciPassthroughFilter',
        'PlacementTicketFilter',
        'SameHostFilter',
        'ServerGroupAffinityFilter',
        'ServerGroupAntiAffinityFilter',
        'SimpleCIDRAffinityFilter',
    ]
)


def _declare_option(group: str, default: _Value) -> _Value:
    """Declare a field that has the value of the Nova option of its name."""
    return field(default=default, metadata={'group': group})


@dataclass(frozen=True, kw_only=True)
class SchedulerRules:
    """The options of nova.conf that decide which hosts a server may use.

    A field's name is both Nova's name for the option and a stored JSON key.
    Its default applies if the scheduler's release does not have the option.
    """

    enabled_filters: tuple[str, ...] = _declare_option('filter_scheduler', ())
    max_instances_per_host: int = _declare_option('filter_scheduler', 50)
    max_io_ops_per_host: int = _declare_option('filter_scheduler', 8)
    isolated_hosts: tuple[str, ...] = _declare_option('filter_scheduler', ())
    isolated_images: tuple[str, ...] = _declare_option('filter_scheduler', ())
    restrict_isolated_hosts_to_isolated_images: bool = _declare_option(
        'filter_scheduler', True
    )
    aggregate_image_properties_isolation_namespace: str | None = (
        _declare_option('filter_scheduler', None)
    )
    aggregate_image_properties_isolation_separator: str = _declare_option(
        'filter_scheduler', '.'
    )
    image_properties_default_architecture: str | None = _declare_option(
        'filter_scheduler', None
    )
    pci_in_placement: bool = _declare_option('filter_scheduler', False)

    limit_tenants_to_placement_aggregate: bool = _declare_option(
        'scheduler', False
    )
    placement_aggregate_required_for_tenants: bool = _declare_option(
        'scheduler', False
    )
    enable_isolated_aggregate_filtering: bool = _declare_option(
        'scheduler', False
    )
    query_placement_for_image_type_support: bool = _declare_option(
        'scheduler', False
    )
    query_placement_for_routed_network_aggregates: bool = _declare_option(
        'scheduler', False
    )
    image_metadata_prefilter: bool = _declare_option('scheduler', False)
    disable_fallback_pcpu_query: bool = _declare_option('workarounds', False)

    default_schedule_zone: str | None = _declare_option('DEFAULT', None)
    cross_az_attach: bool = _declare_option('cinder', True)

    #: The quota driver.
    driver: str = _declare_option('quota', 'nova.quota.DbQuotaDriver')
    unified_limits_resource_strategy: str = _declare_option('quota', 'require')
    unified_limits_resource_list: tuple[str, ...] = _declare_option(
        'quota', ('servers',)
    )

    #: The function names of the prefilters of the scheduler's release. Some
    #: have an effect only if one of the options above enables them.
    prefilters: tuple[str, ...] = ()
    #: The compute services in disabled cells, which accept no new server.
    disabled_cell_hosts: tuple[str, ...] = ()

    @classmethod
    def list_options(cls) -> list[tuple[str, str]]:
        """Return the group and the name of each option of nova.conf."""
        return [
            (option.metadata['group'], option.name)
            for option in dataclasses.fields(cls)
            if 'group' in option.metadata
        ]

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        """Build an instance, ignoring the keys that a later release adds."""
        names = {option.name for option in dataclasses.fields(cls)}
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in document.items()
            if name in names
        }
        return cls(**values)

    @property
    def unmodeled_filters(self) -> list[str]:
        """The enabled filters whose result a plan cannot predict."""
        return [
            name
            for name in self.enabled_filters
            if name not in _MODELED_FILTERS
        ]

    @property
    def has_instance_limit(self) -> bool:
        """Whether a filter limits the number of servers on a host."""
        return self.has_filter('NumInstancesFilter') or self.has_filter(
            'AggregateNumInstancesFilter'
        )

    @property
    def has_build_limit(self) -> bool:
        """Whether a filter limits the concurrent builds on a host."""
        return self.has_filter('IoOpsFilter') or self.has_filter(
            'AggregateIoOpsFilter'
        )

    def has_filter(self, class_name: str) -> bool:
        """Return whether ``enabled_filters`` includes ``class_name``."""
        return class_name in self.enabled_filters


#: What host matching assumes if the rules are unknown: that a site which has
#: set aggregate metadata has enabled the filter that reads it.
ASSUMED_RULES = SchedulerRules(
    enabled_filters=(
        'AggregateInstanceExtraSpecsFilter',
        'AggregateMultiTenancyIsolation',
        'ComputeCapabilitiesFilter',
        'ImagePropertiesFilter',
    ),
    enable_isolated_aggregate_filtering=True,
    disable_fallback_pcpu_query=True,
)
