"""Compare the servers of a plan with the project's quota in Nova.

Nova's legacy quotas count instances, and the vCPUs and RAM of their flavors.
Its unified limits count servers and each Placement resource class, and its
limits API shows 0 for a resource that has no limit in Keystone.
"""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence

from heat.common.context import RequestContext
from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.clients import keystone_api, sessions
from heat_sched_plugins.conductor.quota_limit import QuotaLimit
from heat_sched_plugins.db import published_documents
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.planning import matching

LOG = log.getLogger(__name__)

#: An amount by resource name in Keystone.
_Usage = collections.Counter[str]
#: The old and the new flavor of a server.
_Resize = tuple[Flavor, Flavor]

_UNIFIED_LIMITS_DRIVER = 'nova.quota.UnifiedLimitsDriver'
#: The names of the limit and of the usage in Nova's limits API.
_API_NAMES = {
    'servers': ('maxTotalInstances', 'totalInstancesUsed'),
    'class:VCPU': ('maxTotalCores', 'totalCoresUsed'),
    'class:MEMORY_MB': ('maxTotalRAMSize', 'totalRAMUsed'),
}
_UNITS = {
    'servers': 'instances',
    'class:VCPU': 'cores',
    'class:MEMORY_MB': 'MiB of RAM',
}


def list_exceeded_limits(
    context: RequestContext,
    new_members: Iterable[Member],
    pending_members: Iterable[Member],
    resizes: Sequence[_Resize],
) -> list[QuotaLimit]:
    """Return the limits that the new servers and the resizes would exceed."""
    servers = [member for member in new_members if member.flavor]
    if not (servers or resizes):
        return []
    check = _QuotaCheck(context, servers, list(pending_members), resizes)
    rules = published_documents.get_scheduler_rules()
    if rules and rules.driver == _UNIFIED_LIMITS_DRIVER:
        return check.list_unified_limits(rules) or []
    exceeded = check.list_legacy_limits()
    if exceeded and not rules:
        # The driver is unknown, so a rejection must be right for both.
        unified = check.list_unified_limits(None)
        return [] if unified == [] else exceeded
    return exceeded


class _QuotaCheck:
    def __init__(
        self,
        context: RequestContext,
        servers: Sequence[Member],
        pending_members: Sequence[Member],
        resizes: Sequence[_Resize],
    ) -> None:
        self._context = context
        self._servers = servers
        self._pending_members = pending_members
        self._resizes = resizes
        absolute = context.clients.client('nova').limits.get().absolute
        values = {limit.name: limit.value for limit in absolute}
        self._api_limits = {
            name: values.get(limit_name, -1)
            for name, (limit_name, _) in _API_NAMES.items()
        }
        self._api_usage = {
            name: values.get(usage_name, 0)
            for name, (_, usage_name) in _API_NAMES.items()
        }

    def list_legacy_limits(self) -> list[QuotaLimit]:
        """Return the exceeded limits of Nova's limits API."""
        return _list_exceeded(
            self._api_limits,
            _sum_usage(self._pending_members, _get_legacy_usage)
            + _Usage(self._api_usage),
            self._sum_required(_get_legacy_usage),
        )

    def list_unified_limits(
        self, rules: SchedulerRules | None
    ) -> list[QuotaLimit] | None:
        """Return the exceeded limits of Keystone, or None if it has no data.

        :param rules: if None, only the registered limits are applied, to the
            usage that a project member can read.
        """
        project_id = self._context.project_id
        try:
            limits = keystone_api.get_compute_limits(
                self._context.keystone_session, project_id
            )
        except exception.HeatSchedError as error:
            LOG.warning('Failed to read the unified limits: %s', error)
            return None
        if not (limits or rules):
            return None
        required = self._sum_required(_get_unified_usage)
        # Nova checks a resize as one more server with the new flavor.
        new_usages = [
            _get_unified_usage(_build_resized_member(new_flavor))
            for _, new_flavor in self._resizes
        ]
        for name in new_usages[0] if new_usages else ():
            first_resize = min(usage[name] for usage in new_usages)
            required[name] = max(required[name], first_resize)
        used = self._api_usage
        if rules:
            used = {'servers': used['servers'], **_read_usage(project_id)}
            is_required = rules.unified_limits_resource_strategy == 'require'
            for name in required:
                if (name in rules.unified_limits_resource_list) == is_required:
                    limits.setdefault(name, 0)
        pending = _sum_usage(self._pending_members, _get_unified_usage)
        return _list_exceeded(limits, pending + _Usage(used), required)

    def _sum_required(self, get_usage: Callable[[Member], _Usage]) -> _Usage:
        required = _sum_usage(self._servers, get_usage)
        for old_flavor, new_flavor in self._resizes:
            required.update(get_usage(_build_resized_member(new_flavor)))
            required.subtract(get_usage(_build_resized_member(old_flavor)))
        return required


def _list_exceeded(
    limits: Mapping[str, int], used: _Usage, required: _Usage
) -> list[QuotaLimit]:
    compared = (
        QuotaLimit(
            _UNITS.get(name, name.removeprefix('class:')),
            limits.get(name, -1),
            used[name],
            amount,
        )
        for name, amount in required.items()
    )
    return [limit for limit in compared if limit.is_exceeded]


def _build_resized_member(flavor: Flavor) -> Member:
    """Omit the root disk, which the server may not have on its host."""
    return Member('', flavor=flavor, boots_from_volume=True)


def _sum_usage(
    members: Iterable[Member], get_usage: Callable[[Member], _Usage]
) -> _Usage:
    return sum((get_usage(m) for m in members if m.flavor), _Usage())


def _get_legacy_usage(server: Member) -> _Usage:
    assert server.flavor
    amounts = (1, server.flavor.vcpus, server.flavor.ram)
    return _Usage(dict(zip(_API_NAMES, amounts, strict=True)))


def _get_unified_usage(server: Member) -> _Usage:
    # Nova derives a request's amounts from the flavor, without the image.
    demand = matching.get_demand(
        Member(
            server.path,
            flavor=server.flavor,
            boots_from_volume=server.boots_from_volume,
        )
    )
    return _Usage({'servers': 1, **_add_class_prefix(demand)})


def _read_usage(project_id: str) -> dict[str, int]:
    """Return the project's allocations of all consumer types in Placement."""
    usages = sessions.get_placement_client().get_json(
        '/usages', project_id=project_id, consumer_type='all'
    )['usages']
    amounts = dict(usages.get('all', {}))
    amounts.pop('consumer_count', None)
    return _add_class_prefix(amounts)


def _add_class_prefix(amounts: Mapping[str, int]) -> dict[str, int]:
    return {f'class:{name}': amount for name, amount in amounts.items()}
