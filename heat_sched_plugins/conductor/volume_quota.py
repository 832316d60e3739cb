"""Compare the volumes of a plan with the project's quota in Cinder."""

import collections
from collections.abc import Iterable, Iterator, Sequence

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.conductor.quota_limit import QuotaLimit
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.model.request import Member, NewVolume

#: By the name of Cinder's resource. "NAME_TYPE" is that of one volume type.
_UNITS = {'volumes': 'volumes', 'gigabytes': 'GiB of volumes'}


def list_exceeded_limits(
    context: RequestContext,
    new_members: Sequence[Member],
    pending_members: Iterable[Member],
) -> list[QuotaLimit]:
    """Return the limits that the volumes of ``new_members`` would exceed.

    :raises SchedulingFailed: if one volume exceeds ``per_volume_gigabytes``.
    """
    required = _sum_usage(new_members)
    if not required:
        return []
    pending = _sum_usage(pending_members)
    cinder = context.clients.client('cinder')
    quotas = cinder.quotas.get(context.project_id, usage=True).to_dict()
    max_size = quotas.get('per_volume_gigabytes', {}).get('limit', -1)
    for member in new_members:
        for volume in _iter_volumes(member):
            if 0 <= max_size < volume.size:
                raise exception.SchedulingFailed(
                    f'{member.path} needs a volume of {volume.size} GiB, but '
                    f"the project's quota allows {max_size} GiB per volume."
                )
    limits = []
    for name, amount in required.items():
        if quota := quotas.get(name):
            resource, _, type_name = name.partition('_')
            suffix = f' of type {type_name}' if type_name else ''
            # Cinder's reservations may be those of the pending members.
            used = quota['in_use'] + pending[name]
            unit = _UNITS[resource] + suffix
            limits.append(QuotaLimit(unit, quota['limit'], used, amount))
    return [limit for limit in limits if limit.is_exceeded]


def _iter_volumes(member: Member) -> Iterator[NewVolume]:
    yield from member.new_volumes
    # An earlier release stored its members without ``new_volumes``.
    if member.kind is Kind.VOLUME and not member.new_volumes:
        yield NewVolume(member.size)


def _sum_usage(members: Iterable[Member]) -> collections.Counter[str]:
    usage: collections.Counter[str] = collections.Counter()
    for member in members:
        for volume in _iter_volumes(member):
            usage.update(volumes=1, gigabytes=volume.size)
            if volume.type_name:
                usage[f'volumes_{volume.type_name}'] += 1
                usage[f'gigabytes_{volume.type_name}'] += volume.size
    return usage
