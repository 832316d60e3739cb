"""The predicates that dedicate aggregates to projects or to traits."""

from collections.abc import Iterator, Set

from heat_sched_plugins.model.aggregates import LISTED_TENANTS_KEY, TENANT_KEY
from heat_sched_plugins.model.cloud import Host
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning.matching.host_filter import (
    HostFilterIndex,
    HostPredicate,
    build_predicate,
)


def iter_predicates(
    project: str | None,
    required_traits: Set[str],
    rules: SchedulerRules,
    index: HostFilterIndex,
) -> Iterator[HostPredicate]:
    """Apply the isolation rules that Nova has enabled.

    :param project: None for a project that no aggregate names.
    """
    if rules.has_filter('AggregateMultiTenancyIsolation'):
        yield build_predicate(
            'are restricted to other projects',
            (_get_tenants,),
            lambda tenants: not tenants or project in tenants,
        )
    if project and rules.limit_tenants_to_placement_aggregate:
        key = (_is_in_tenant_aggregate, project)
        if rules.placement_aggregate_required_for_tenants or any(
            _is_in_tenant_aggregate(host, project)
            for host in index.get_representatives(key)
        ):
            yield build_predicate(
                "are outside the project's aggregates", key, bool
            )
    if rules.enable_isolated_aggregate_filtering:
        yield build_predicate(
            'are restricted to servers that require a certain trait',
            (_get_isolating_traits,),
            lambda traits: traits <= required_traits,
        )


def _get_tenants(host: Host) -> frozenset[str]:
    if not host.metadata:
        return frozenset()
    return frozenset(
        tenant
        for key, tenants in host.metadata.items()
        if key.startswith(TENANT_KEY)
        for tenant in tenants
    )


def _is_in_tenant_aggregate(host: Host, project: str) -> bool:
    listed_tenants = host.metadata.get(LISTED_TENANTS_KEY, ())
    return project in _get_tenants(host) and project not in listed_tenants


def _get_isolating_traits(host: Host) -> frozenset[str]:
    if not host.metadata:
        return frozenset()
    return frozenset(
        key.removeprefix('trait:')
        for key, values in host.metadata.items()
        if key.startswith('trait:') and 'required' in values
    )
