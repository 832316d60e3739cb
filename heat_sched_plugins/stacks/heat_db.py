"""Adapter for Heat's database: stack states, resource rows and their data."""

import collections
import datetime
import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from heat.common import exception
from heat.common.context import RequestContext
from heat.db import api as db_api
from heat.engine.resource import Resource
from heat.engine.stack import Stack
from heat.objects import raw_template, resource_properties_data
from heat.objects import stack as stack_objects

from heat_sched_plugins.stacks import heat_engine, heat_links
from heat_sched_plugins.stacks.heat_rows import ResourceRow, StackRow

# The keys of Heat's resource data. Existing stacks store these values.

#: On a group: the ID of the Nova server group that it replaced.
FORMER_ID_KEY = 'former_id'
#: On a server or volume that may have an assignment, which is deleted with it.
TRACKED_KEY = 'in_placement_ledger'
#: On any resource: the traversal in which it was last deferred.
DEFERRED_TRAVERSAL_KEY = 'parked_in'
#: On a server that its lease shelved: the traversal that must not unshelve it.
SHELVED_TRAVERSAL_KEY = 'shelved_in'
#: On a member: its domain aliases by level when it was first placed, as JSON.
INITIAL_LOCATION_KEY = 'initial_location'
#: On a server: the keys of its location metadata in Nova, comma-separated.
MANAGED_METADATA_KEY = 'managed_metadata'
#: On a replaced server: the ports that its replacement has detached, as JSON.
DETACHED_PORTS_KEY = 'detached_ports'
#: On an AutoScalingGroup: the members that did not count at its last resize.
UNCOUNTED_MEMBERS_KEY = 'uncounted_members'

#: The start of the status reason of a server that its lease deleted.
DELETED_BY_LEASE_PREFIX = 'Deleted when the lease '

#: The stack actions that can create resources.
_BUILDING_ACTIONS = ('CREATE', 'UPDATE', 'ROLLBACK', 'RESTORE', 'ADOPT')


class Traversal(NamedTuple):
    """A create, update or scaling operation of Heat's convergence engine."""

    #: The outermost stack on which the operation runs.
    stack_id: str
    traversal_id: str


#: Represents an operation that has been requested and has not started.
PREVIEW_TRAVERSAL = Traversal('', 'preview')


def get_running_traversal(row: StackRow) -> Traversal | None:
    """Return the traversal that is building a stack, if there is one."""
    if row.status == 'IN_PROGRESS' and row.action in _BUILDING_ACTIONS:
        return Traversal(row.id, row.current_traversal)
    return None


def get_running_update(row: StackRow) -> Traversal | None:
    """Return a stack's running traversal only if its action is UPDATE."""
    return get_running_traversal(row) if row.action == 'UPDATE' else None


def is_stack_building(context: RequestContext, stack_id: str) -> bool:
    """Return whether a stack, of any project, is being created or updated."""
    try:
        action, status, *_ = db_api.stack_get_status(context, stack_id)
    except exception.NotFound:
        return False
    return bool(status == 'IN_PROGRESS' and action in _BUILDING_ACTIONS)


def is_stack_deleted(context: RequestContext, stack_id: str) -> bool:
    """Return whether a stack, of any project, is deleted or purged."""
    try:
        action, status, *_ = db_api.stack_get_status(context, stack_id)
    except exception.NotFound:
        return True
    return (action, status) == ('DELETE', 'COMPLETE')


def find_stack_row(context: RequestContext, stack_id: str) -> StackRow | None:
    """Return a stack without its template; None if it is deleted."""
    row: StackRow | None = db_api.stack_get(
        context, stack_id, eager_load=False
    )
    return row


def iter_ancestor_rows(
    context: RequestContext, stack_id: str | None
) -> Iterator[StackRow]:
    """Yield a stack and then its ancestors, including deleted ones.

    A linked child stack has its parent's ID and name, as a nested one does.
    """
    while stack_id:
        row = stack_objects.Stack.get_by_id(
            context, stack_id, show_deleted=True, eager_load=False
        )
        if not row.owner_id and (
            owner := heat_links.find_owner_row(
                context, row.tenant, row.name, row.id
            )
        ):
            row.owner_id, row.parent_resource_name = owner.stack_id, owner.name
        yield row
        stack_id = row.owner_id


def is_parent_resource_in_progress(
    context: RequestContext, row: StackRow
) -> bool:
    """Return whether the resource that owns a nested stack is IN_PROGRESS."""
    filters = {'name': row.parent_resource_name, 'status': 'IN_PROGRESS'}
    return bool(
        row.owner_id
        and db_api.resource_get_all_by_stack(context, row.owner_id, filters)
    )


def load_template_sources(
    context: RequestContext, template_id: int
) -> tuple[Any, Any, Any]:
    """Return a stored template, its environment and its files, unparsed."""
    row = raw_template.RawTemplate.get_by_id(context, template_id)
    files = row.files or {}
    if row.files_id:
        files = db_api.raw_template_files_get(context, row.files_id).files
    return row.template, row.environment, files


def list_resource_rows_by_physical_id(
    context: RequestContext, physical_id: str
) -> list[ResourceRow]:
    """Return the resources, in any stack of the project, with that ID."""
    return list(
        db_api.resource_get_all_by_physical_resource_id(context, physical_id)
    )


def get_resource_data(
    context: RequestContext, resource_id: int, key: str
) -> str | None:
    """Read one resource data entry; None if the resource does not have it."""
    try:
        value: str = db_api.resource_data_get(context, resource_id, key)
    except exception.NotFound:
        return None
    return value


def set_resource_data(
    context: RequestContext, resource_id: int, key: str, value: str
) -> None:
    """Set one resource data entry, without loading or locking the resource.

    :param resource_id: the ``id`` column of the resource's row.
    """
    db_api.resource_data_set(context, resource_id, key, value)


@dataclass(frozen=True)
class ResourceRecord:
    """A copy of one resource row. A name has several during a replacement."""

    id: int
    uuid: str
    physical_id: str | None
    action: str
    status: str
    template_id: int | None
    is_replaced: bool
    #: The resource data, without the encrypted entries.
    data: Mapping[str, str]
    status_reason: str
    created_at: datetime.datetime | None
    properties_id: int | None
    #: Whether it is an OS::Heat::Stack whose linked child stack exists.
    is_linked: bool = False

    @property
    def state(self) -> tuple[str, str]:
        return self.action, self.status

    @property
    def initial_location(self) -> dict[str, str] | None:
        """The member's domain aliases by level, when it was first placed."""
        serialized = self.data.get(INITIAL_LOCATION_KEY)
        return dict(json.loads(serialized)) if serialized else None


class ResourceRecordSet:
    """The undeleted resources of a stack tree."""

    def __init__(self, context: RequestContext, root_stack_id: str) -> None:
        self._context = context
        self.root_stack_id = root_stack_id
        #: By stack ID, and then by resource name.
        self._records: dict[str, dict[str, list[ResourceRecord]]] = (
            collections.defaultdict(dict)
        )
        self._rows: dict[int, ResourceRow] = {}
        self._add_records(root_stack_id)
        #: By resource ID, the name of each included child that has no link.
        self._unlinked_names: dict[int, str] = {}
        self._load_stack = functools.cache(
            functools.partial(Stack.load, context)
        )
        self._types_by_template: dict[int, heat_engine.ResourceTypes] = {}

    def __iter__(self) -> Iterator[ResourceRecord]:
        for by_name in list(self._records.values()):
            for records in by_name.values():
                yield from records

    def get_stack_row(self, stack_id: str) -> StackRow | None:
        """Return a stack with its template; None if it is deleted."""
        row: StackRow | None = stack_objects.Stack.get_by_id(
            self._context, stack_id
        )
        return row

    def find_child_row(self, record: ResourceRecord) -> StackRow | None:
        """Return the stack that an OS::Heat::Stack has created, if any."""
        return heat_links.find_child_row(self._context, self._rows[record.id])

    def include_child(self, owner: ResourceRecord, child: StackRow) -> None:
        """Add the records of a child stack; ``set_tracked_flags`` links it."""
        if owner.id not in self._unlinked_names:
            self._unlinked_names[owner.id] = child.name
            self._add_records(child.id)

    def list_records(
        self, stack_id: str, name: str, template_id: int | None
    ) -> list[ResourceRecord]:
        """Return the versions of a resource, first the one that Heat keeps.

        :param template_id: the stack's current template, whose version Heat
            prefers.
        """
        return sorted(
            self._records[stack_id].get(name, ()),
            key=lambda record: (
                record.action == 'DELETE',
                record.template_id != template_id,
                record.status == 'FAILED',
                record.is_replaced,
                -record.id,
            ),
        )

    def get_names_by_physical_id(self, stack_id: str) -> dict[str | None, str]:
        """Return the resource names of one stack, by physical ID."""
        return {
            record.physical_id: name
            for name, records in self._records[stack_id].items()
            for record in records
        }

    def list_names(self, stack_id: str) -> list[str]:
        """Return the resource names of one stack."""
        return list(self._records[stack_id])

    def find_record(self, path: str) -> ResourceRecord | None:
        """Return the current record of a path, without reading a template."""
        stack_id: str | None = self.root_stack_id
        for name in path.split('/'):
            if not (records := self.list_records(stack_id or '', name, None)):
                return None
            stack_id = records[0].physical_id
        return records[0]

    def list_versions(self, path: str) -> list[ResourceRecord]:
        """Return the records of a path, also in replaced nested stacks."""
        stack_ids = {self.root_stack_id}
        for name in path.split('/'):
            records = [
                record
                for stack_id in stack_ids
                for record in self._records[stack_id].get(name, ())
            ]
            stack_ids = {r.physical_id for r in records if r.physical_id}
        return records

    def get_properties(self, record: ResourceRecord) -> dict[str, Any]:
        """Return the properties of the last successful create or update."""
        if record.properties_id is None:
            return {}
        stored = resource_properties_data.ResourcePropertiesData.get_by_id(
            self._context, record.properties_id
        )
        return dict(stored.data or {})

    def get_resource_class(
        self, record: ResourceRecord, name: str
    ) -> type[Resource] | None:
        """Return the class that ``name`` has in the record's own template."""
        if (template_id := record.template_id) is None:
            return None
        if template_id not in self._types_by_template:
            self._types_by_template[template_id] = heat_engine.ResourceTypes(
                self._context, template_id
            )
        return self._types_by_template[template_id].get_class(name)

    def is_marked_unhealthy(self, record: ResourceRecord) -> bool:
        """Return whether a nested stack's CHECK_FAILED is not from a check.

        Heat uses the same test to decide to replace the whole nested stack.
        """
        if record.state != ('CHECK', 'FAILED') or not record.physical_id:
            return False
        row = self.get_stack_row(record.physical_id)
        return not row or (row.action, row.status) != record.state

    def set_tracked_flags(
        self, locations: Mapping[str | None, Mapping[str, str]]
    ) -> None:
        """Set the tracked flag and initial location of members that lack them.

        A resource can join a group without any of its handlers running.

        :param locations: the domain aliases of each member, by resource UUID.
        """
        for resource_id, name in self._unlinked_names.items():
            set_resource_data(
                self._context, resource_id, heat_links.LINKED_STACK_KEY, name
            )
        for record in self:
            if record.uuid not in locations:
                continue
            for key, value in (
                (TRACKED_KEY, '1'),
                (INITIAL_LOCATION_KEY, json.dumps(locations[record.uuid])),
            ):
                if key not in record.data:
                    set_resource_data(self._context, record.id, key, value)

    def load_resource(self, stack_id: str, name: str) -> Resource:
        """Return the stored resource, which can resolve its attributes."""
        return self._load_stack(stack_id)[name]

    def _add_records(self, root_stack_id: str) -> None:
        pairs = heat_links.list_tree_rows(self._context, root_stack_id)
        for row, child_id in pairs:
            if not heat_links.is_deleted(row):
                self._rows[row.id] = row
                records = self._records[row.stack_id].setdefault(row.name, [])
                records.append(_build_record(row, child_id))


def _build_record(row: ResourceRow, child_id: str | None) -> ResourceRecord:
    return ResourceRecord(
        row.id,
        row.uuid,
        child_id or row.physical_resource_id,
        row.action,
        row.status,
        row.current_template_id,
        bool(row.replaced_by),
        {entry.key: entry.value for entry in row.data if not entry.redact},
        row.status_reason or '',
        row.created_at,
        row.rsrc_prop_data_id,
        is_linked=bool(child_id),
    )
