"""Add and remove hypothetical resource usage on a cloud snapshot."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from heat_sched_plugins.model.cloud import Cloud, Host, Kind
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning.matching.resource_requests import (
    UNNUMBERED,
    RequestGroup,
    ResourceRequest,
    build_resource_request,
)
from heat_sched_plugins.planning.provider_usage import (
    ProviderUsage,
    distribute_to_providers,
)
from heat_sched_plugins.planning.usage_matrix import IntArray, UsageMatrix

__all__ = [
    'CapacityView',
    'ExclusiveDomain',
    'Placements',
    'ProviderUsage',
    'ResourceUsage',
]

#: The host name of each member, by its path.
Placements = Mapping[str, str]


class ExclusiveDomain(NamedTuple):
    """A domain that only one stack may use. The field order is stored."""

    root_stack_id: str
    level: str
    domain: str


class ResourceUsage(NamedTuple):
    """The resources and exclusive domains that a set of members uses."""

    provider_usages: tuple[ProviderUsage, ...] = ()
    exclusive_domains: frozenset[ExclusiveDomain] = frozenset()

    @property
    def hosts(self) -> set[str]:
        return {usage.host for usage in self.provider_usages}


class CapacityView:
    """An immutable view of a cloud's usage and exclusive domains.

    Derived views share the base cloud, and build ``Host`` objects on demand.
    """

    def __init__(
        self,
        cloud: Cloud,
        exclusive_domains: frozenset[ExclusiveDomain] = frozenset(),
    ) -> None:
        self.exclusive_domains = exclusive_domains
        self._base_cloud = cloud
        self._free_by_class: dict[str, IntArray] = {}
        #: The hosts that servers have left. Which NUMA nodes and PCI devices
        #: they free is unknown, so all of those count as free.
        self._vacated_hosts: frozenset[str] = frozenset()

    @functools.cached_property
    def cloud(self) -> Cloud:
        """The cloud with this view's usage, ignoring exclusive domains."""
        return self._build_cloud(range(len(self._base_cloud.hosts)))

    def get_cloud_for_stack(
        self, root_stack_id: str, host_mask: IntArray | None = None
    ) -> Cloud:
        """Return the cloud with other stacks' exclusive domains unavailable.

        :param host_mask: by host index, 0 to omit the host.
        """
        if host_mask is None:
            cloud = self.cloud
        else:
            cloud = self._build_cloud(np.flatnonzero(host_mask).tolist())
        excluded = collections.defaultdict(set)
        for owner_id, level, domain in self.exclusive_domains:
            if owner_id != root_stack_id:
                excluded[level].add(domain)
        if not excluded:
            return cloud
        hosts = tuple(
            dataclasses.replace(
                host, unavailable_reason=host.unavailable_reason or 'reserved'
            )
            if host.kind is Kind.SERVER
            and any(
                host.get_domain(level) in excluded[level] for level in excluded
            )
            else host
            for host in cloud.hosts
        )
        return dataclasses.replace(cloud, hosts=hosts)

    def add_usage(self, *usages: ResourceUsage) -> 'CapacityView':
        """Return a view that includes ``usages``."""
        domains = self.exclusive_domains.union(
            *(usage.exclusive_domains for usage in usages)
        )
        return self._derive_view(
            self._used + self._sum_usages(usages), domains
        )

    def remove_usage(
        self, *usages: ResourceUsage, is_claimed: bool = True
    ) -> 'CapacityView':
        """Return a view without ``usages``. No usage falls below 0.

        :param is_claimed: whether ``Host.hardware`` may include them.
        """
        domains = self.exclusive_domains.difference(
            *(usage.exclusive_domains for usage in usages)
        )
        used = np.maximum(self._used - self._sum_usages(usages), 0)
        vacated_hosts = [usage.hosts for usage in usages if is_claimed]
        return self._derive_view(used, domains, *vacated_hosts)

    def remove_other_usage(
        self, root_stack_id: str, request: Request
    ) -> 'CapacityView':
        """Return a view with only the usage of existing request members."""
        empty = self._derive_view(
            np.zeros_like(self._used), frozenset(), self._matrix.host_indexes
        )
        placements = {
            path: member.host
            for path, member in request.members.items()
            if member.host
        }
        return empty.add_usage(
            empty.compute_usage(root_stack_id, request, placements)
        )

    def fill_hosts(self, host_names: Collection[str]) -> 'CapacityView':
        """Return a view in which the named hosts have no free capacity.

        Unlike an unavailable host, a full one still counts for a ``spread``.
        """
        used = self._matrix.fill_hosts(self._used, host_names)
        return self._derive_view(used, self.exclusive_domains)

    def get_free_capacity(self, resource_class: str) -> IntArray:
        """Return the free amount of a resource class, by host index."""
        if resource_class not in self._free_by_class:
            self._free_by_class[resource_class] = (
                self._matrix.get_free_capacity(self._used, resource_class)
            )
        return self._free_by_class[resource_class]

    def has_total_capacity(self, demand: Mapping[str, int]) -> bool:
        """Return whether all hosts together have ``demand`` free."""
        return all(
            amount <= self.get_free_capacity(resource_class).sum()
            for resource_class, amount in demand.items()
        )

    def get_max_members_per_host(
        self, demand: Mapping[str, int], limit: int
    ) -> IntArray:
        """Return an upper bound on the members that fit, by host index.

        :param demand: the resources of one member.
        :param limit: the largest count to return.
        """
        counts: IntArray = np.full(len(self._base_cloud.hosts), limit)
        for resource_class, amount in demand.items():
            if amount:
                free = self.get_free_capacity(resource_class)
                counts = np.minimum(counts, free // amount)
        return counts

    def get_host_index(self, host_name: str) -> int | None:
        """Return the host's index in ``cloud.hosts``, or None if unknown."""
        return self._matrix.host_indexes.get(host_name)

    def compute_usage(
        self, root_stack_id: str, request: Request, placements: Placements
    ) -> ResourceUsage:
        """Return the usage of the request's members in ``placements``."""
        exclusive_domains: set[ExclusiveDomain] = set()
        for policy in request.policies:
            if not policy.reserves_domains:
                continue
            paths = placements.keys() & request.get_leaves(policy.group)
            hosts = (self._base_cloud.get_host(placements[p]) for p in paths)
            exclusive_domains.update(
                ExclusiveDomain(root_stack_id, policy.level, domain)
                for domain in policy.compute_reserved_domains(
                    host.location for host in hosts if host.kind is Kind.SERVER
                )
            )
        get_host = self._base_cloud.get_host
        provider_usages = self._distribute_requests(
            (
                name,
                build_resource_request(request.members[path], get_host(name)),
            )
            for path, name in placements.items()
        )
        return ResourceUsage(provider_usages, frozenset(exclusive_domains))

    def distribute_demands(
        self,
        demands: Iterable[tuple[str, Mapping[str, int] | ResourceRequest]],
    ) -> tuple[ProviderUsage, ...]:
        """Distribute demands among the providers of their hosts.

        :param demands: each member's host name, and its resources or its
            request, whose groups and traits select the nested providers.
        """
        return self._distribute_requests(
            (host_name, d)
            if isinstance(d, ResourceRequest)
            else (
                host_name,
                ResourceRequest({UNNUMBERED: RequestGroup(dict(d))}),
            )
            for host_name, d in demands
        )

    def _distribute_requests(
        self, requests: Iterable[tuple[str, ResourceRequest]]
    ) -> tuple[ProviderUsage, ...]:
        requests_by_host = collections.defaultdict(list)
        for host_name, request in requests:
            requests_by_host[host_name].append(request)
        return tuple(
            usage
            for host_name, host_requests in requests_by_host.items()
            for usage in distribute_to_providers(
                self._build_host(host_name), host_requests
            )
        )

    @functools.cached_property
    def _matrix(self) -> UsageMatrix:
        return UsageMatrix(self._base_cloud)

    @functools.cached_property
    def _used(self) -> IntArray:
        return self._matrix.used

    def _sum_usages(self, usages: Iterable[ResourceUsage]) -> IntArray:
        return self._matrix.sum_usages(u.provider_usages for u in usages)

    def _derive_view(
        self,
        used: IntArray,
        exclusive_domains: frozenset[ExclusiveDomain],
        *vacated_hosts: Iterable[str],
    ) -> 'CapacityView':
        view = CapacityView(self._base_cloud, exclusive_domains)
        vars(view).update(_matrix=self._matrix, _used=used)
        view._vacated_hosts = self._vacated_hosts.union(*vacated_hosts)
        return view

    def _build_host(self, host_name: str) -> Host:
        if (index := self.get_host_index(host_name)) is None:
            return self._base_cloud.get_host(host_name)
        return self._matrix.build_host(self._used, index)

    def _build_cloud(self, host_indexes: Iterable[int]) -> Cloud:
        hosts = tuple(self._matrix.build_hosts(self._used, host_indexes))
        if self._vacated_hosts:
            hosts = tuple(map(self._release_hardware, hosts))
        return dataclasses.replace(self._base_cloud, hosts=hosts)

    def _release_hardware(self, host: Host) -> Host:
        if not (host.hardware and host.name in self._vacated_hosts):
            return host
        hardware = host.hardware.clear_usage()
        if hardware != host.hardware:
            hardware = dataclasses.replace(hardware, has_exact_usage=False)
        return dataclasses.replace(host, hardware=hardware)
