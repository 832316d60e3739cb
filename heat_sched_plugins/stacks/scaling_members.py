"""The order, count and names of an AutoScalingGroup's members."""

import base64
import datetime
import hashlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from heat_sched_plugins.stacks import template_values
from heat_sched_plugins.stacks.heat_db import (
    DELETED_BY_LEASE_PREFIX,
    UNCOUNTED_MEMBERS_KEY,
    ResourceRecord,
    ResourceRecordSet,
)
from heat_sched_plugins.stacks.heat_rows import StackRow

#: The length of the names that Heat generates.
_NAME_LENGTH = 12


class ScalingMember(NamedTuple):
    """One resource of an AutoScalingGroup's nested stack."""

    name: str
    #: Whether it adds to the group's size. The others are removed first.
    is_counted: bool
    is_failed: bool


class Surplus(NamedTuple):
    """An AutoScalingGroup that has more members than its new size."""

    members: Sequence[ScalingMember]
    removal_count: int
    #: The members that a rolling update has not updated yet.
    outdated: Set[str]


def list_members(
    record_set: ResourceRecordSet,
    stack_id: str,
    names: Collection[str],
    group_data: Mapping[str, str],
) -> list[ScalingMember]:
    """Return the members in Heat's order: uncounted first, then by age.

    :param stack_id: the group's nested stack.
    :param group_data: the resource data of the AutoScalingGroup.
    """
    retried_names = set(
        template_values.iter_names(group_data.get(UNCOUNTED_MEMBERS_KEY))
    )
    sortable = []
    for name in names:
        records = record_set.list_records(stack_id, name, None)
        is_counted = not records or any(
            _is_counted(record_set, record, name in retried_names)
            for record in records
        )
        is_failed = bool(records) and records[0].status == 'FAILED'
        created_at = records[0].created_at if records else None
        # Heat compares whole seconds.
        second = (created_at or datetime.datetime.max).replace(microsecond=0)
        sortable.append(
            (is_counted, second, ScalingMember(name, is_counted, is_failed))
        )
    return [member for *_, member in sorted(sortable)]


def generate_names(
    root_stack_id: str,
    path: str,
    row: StackRow | None,
    used_names: Collection[str],
) -> Iterator[str]:
    """Yield the names of a group's next members, in Heat's format.

    Unlike Heat's random names they are deterministic, so a member is created
    under the path for which it was planned.

    :param row: the group's nested stack. Each update of it changes the names.
    """
    traversal_id = row.current_traversal if row else ''
    for index in itertools.count():
        seed = f'{root_stack_id}\0{path}\0{traversal_id}\0{index}'
        digest = hashlib.sha256(seed.encode()).digest()
        name = base64.b32encode(digest).decode().lower()[:_NAME_LENGTH]
        if name not in used_names:
            yield name


def _is_counted(
    record_set: ResourceRecordSet, record: ResourceRecord, is_retried: bool
) -> bool:
    """Return whether a member adds to the group's size.

    Heat counts no FAILED member. However, a rejected update, a violated policy
    or an outage also fails a member whose servers and volumes are intact. So
    only a member that was never created, or is unhealthy, is not counted.

    :param is_retried: the group's last update was to repair the member.
    """
    if record.action == 'DELETE':
        return False
    if record.status != 'FAILED':
        return True
    if record.action == 'CHECK':
        if record.status_reason.startswith(DELETED_BY_LEASE_PREFIX):
            return True
        return bool(record.physical_id) and not record_set.is_marked_unhealthy(
            record
        )
    return record.action != 'CREATE' and not (
        record.action == 'UPDATE' and is_retried
    )
