"""Build the problem that a backend solves from a request and a cloud."""

import dataclasses
import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping

from heat_sched_plugins.model.cloud import Cloud, Host, Kind
from heat_sched_plugins.model.image_properties import IMAGE_ID
from heat_sched_plugins.model.numa_guest import build_guest
from heat_sched_plugins.model.plan_warnings import iter_unmodeled_specs
from heat_sched_plugins.model.policies import require
from heat_sched_plugins.model.problem import (
    DEFAULT_TIME_LIMIT,
    Preference,
    Problem,
    Shape,
)
from heat_sched_plugins.model.request import Member, Request
from heat_sched_plugins.model.scheduler_rules import (
    ASSUMED_RULES,
    SchedulerRules,
)
from heat_sched_plugins.planning.matching import (
    blazar_filter,
    cinder_filters,
    common_filters,
    hardware_filters,
    instance_limits,
    nova_flavor_filters,
    nova_hint_filters,
    nova_image_filters,
    nova_isolation,
    nova_prefilters,
)
from heat_sched_plugins.planning.matching.host_filter import (
    HostDenylist,
    HostFilterIndex,
    HostPredicate,
    build_predicate,
)
from heat_sched_plugins.planning.matching.nested_providers import (
    DeviceRequest,
    InventoryFlattener,
    split_request,
)
from heat_sched_plugins.planning.matching.resource_requests import (
    ResourceRequest,
    build_resource_request,
    has_dedicated_cpus,
)
from heat_sched_plugins.planning.matching.validation import validate_request

_HOST_WITHOUT_PCPU = Host('', {})
_PCPU_FALLBACK_PREDICATE = build_predicate(
    'have PCPU', (common_filters.has_resource_class, 'PCPU'), operator.not_
)


def build_problem(
    request: Request,
    cloud: Cloud,
    prefer: Preference = Preference.SPREAD,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> Problem:
    """Compute each member's demand and candidate hosts.

    :raises InvalidInput: if the request is malformed or too large.
    """
    request = validate_request(request, cloud.all_levels)
    cloud = _add_missing_hosts(cloud, request)
    matcher = _HostMatcher(cloud, request.project)
    members_by_key = defaultdict(list)
    for member in request.members.values():
        members_by_key[_get_equivalence_key(member, cloud.rules)].append(
            member
        )
    member_classes = [
        (members, *matcher.build_shape(members[0]))
        for members in members_by_key.values()
    ]

    new_server_counts: Counter[DeviceRequest] = Counter()
    for members, _, devices in member_classes:
        if devices:
            new_server_counts[devices] += sum(m.host is None for m in members)
    flattener = InventoryFlattener(+new_server_counts, cloud.hosts)
    shapes = {}
    for members, shape, devices in member_classes:
        if devices:
            demand = {**shape.demand, **flattener.get_demand(devices)}
            shape = dataclasses.replace(shape, demand=demand)
        shapes.update({member.path: shape for member in members})

    matches = {
        policy.path: matcher.get_matching_hosts(policy.host_specs)
        for policy in request.policies
        if policy.selects_hosts
    }
    if new_server_counts or matcher.nested_classes:
        hosts = tuple(map(flattener.flatten_host, cloud.hosts))
        cloud = dataclasses.replace(cloud, hosts=hosts)
    shapes = {path: shapes[path] for path in request.members}
    problem = Problem(cloud, request, shapes, matches, prefer, time_limit)
    return instance_limits.add_instance_limits(problem)


class _HostMatcher:
    def __init__(self, cloud: Cloud, project: str | None) -> None:
        self._project = project
        self._pci_aliases = cloud.pci_aliases
        self._rules = cloud.rules or ASSUMED_RULES
        self._indexes = {
            kind: HostFilterIndex([h for h in cloud.hosts if h.kind is kind])
            for kind in Kind
        }
        self._matching_hosts: dict[Hashable, frozenset[str]] = {}
        #: The resource classes that any nested provider has.
        self.nested_classes = {
            name
            for host in cloud.hosts
            for child in host.children
            for name in child.inventory
        }

    def build_shape(
        self, member: Member
    ) -> tuple[Shape, DeviceRequest | None]:
        """Return the shape without synthetic classes, and the devices."""
        shape, devices = self._match_request(
            member, build_resource_request(member)
        )
        if (
            not shape.hosts
            and not self._rules.disable_fallback_pcpu_query
            and has_dedicated_cpus(member)
        ):
            # Hosts that set vcpu_pin_set pin CPUs, but report them as VCPU.
            fallback = self._match_request(
                member,
                build_resource_request(member, _HOST_WITHOUT_PCPU),
                _PCPU_FALLBACK_PREDICATE,
            )
            if fallback[0].hosts:
                return fallback
        return shape, devices

    def _match_request(
        self,
        member: Member,
        request: ResourceRequest,
        *extra_predicates: HostPredicate,
    ) -> tuple[Shape, DeviceRequest | None]:
        root_request, devices = split_request(request, self.nested_classes)
        predicates = [
            *self._iter_filter_predicates(member, request),
            *common_filters.iter_provider_predicates(root_request),
            *extra_predicates,
        ]
        if devices:
            predicates.append(devices.predicate)
        if guest := build_guest(member, self._pci_aliases):
            predicates += hardware_filters.iter_predicates(guest)
        hosts, ruled_out = self._indexes[member.kind].filter_hosts(predicates)
        shape = Shape(
            _format_label(member),
            request.demand,
            hosts,
            ruled_out,
            guest,
            tuple(iter_unmodeled_specs(member, self._pci_aliases)),
        )
        return shape, devices

    def get_matching_hosts(self, specs: Mapping[str, str]) -> frozenset[str]:
        """Return the compute hosts that match ``specs``, and all pools."""
        key = _freeze_mapping(specs)
        if key not in self._matching_hosts:
            compute_hosts, _ = self._indexes[Kind.SERVER].filter_hosts(
                _build_spec_predicate(*item) for item in specs.items()
            )
            pools = self._indexes[Kind.VOLUME].host_names
            self._matching_hosts[key] = compute_hosts | pools
        return self._matching_hosts[key]

    def _iter_filter_predicates(
        self, member: Member, request: ResourceRequest
    ) -> Iterator[HostPredicate | HostDenylist]:
        index = self._indexes[member.kind]
        yield from common_filters.iter_location_predicates(member, index)
        if member.kind is Kind.VOLUME:
            yield from cinder_filters.iter_predicates(member.volume_specs)
        else:
            yield from blazar_filter.iter_predicates(member, self._project)
            rules = self._rules
            yield from nova_prefilters.iter_predicates(member, rules)
            yield from nova_isolation.iter_predicates(
                self._project, request.required_traits, rules, index
            )
            if member.flavor:
                yield from nova_flavor_filters.iter_predicates(
                    member.flavor, rules, index
                )
            yield from nova_image_filters.iter_predicates(member, rules)
            yield from nova_hint_filters.iter_predicates(member, rules)


def _build_spec_predicate(key: str, spec: str) -> HostPredicate:
    return build_predicate(
        key,
        (require.get_host_values, key),
        lambda values: require.any_value_matches(values, spec),
    )


def _add_missing_hosts(cloud: Cloud, request: Request) -> Cloud:
    """Add the members' hosts that the cloud lacks, as unavailable hosts."""
    missing = {
        member.host: Host(
            member.host, {}, kind=member.kind, unavailable_reason='gone'
        )
        for member in request.members.values()
        if member.host is not None and member.host not in cloud.by_name
    }
    if not missing:
        return cloud
    return dataclasses.replace(cloud, hosts=(*cloud.hosts, *missing.values()))


def _get_equivalence_key(
    member: Member, rules: SchedulerRules | None
) -> Hashable:
    """Return a key that is equal for members with the same shape."""
    flavor = member.flavor
    image_properties = dict(member.image_properties)
    if not (rules and rules.isolated_images):
        image_properties.pop(IMAGE_ID, None)
    return (
        member.kind,
        flavor and (flavor.name, flavor.vcpus, flavor.ram, flavor.disk),
        flavor and (flavor.ephemeral, flavor.swap),
        flavor and _freeze_mapping(flavor.extra_specs),
        _freeze_mapping(image_properties),
        member.boots_from_volume,
        member.size,
        _freeze_mapping(member.volume_specs),
        member.zone,
        member.reservation,
        _freeze_mapping(member.host_hints),
        member.only_hosts,
        member.avoid_hosts,
        member.pci_requests,
    )


def _freeze_mapping(mapping: Mapping[str, str]) -> Hashable:
    return frozenset(mapping.items()) if mapping else None


def _format_label(member: Member) -> str:
    if member.kind is Kind.VOLUME:
        return f'a {member.size} GiB volume'
    return f'flavor {member.flavor.name}' if member.flavor else 'a server'
