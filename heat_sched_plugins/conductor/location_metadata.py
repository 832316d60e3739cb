"""Keep the Nova metadata ``placement:LEVEL`` of members at their location.

A server's resource data lists its *managed keys*. A key is listed before it is
written and until it has been deleted, so no other key is ever deleted.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from heat.common.context import RequestContext
from novaclient import exceptions as nova_errors

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import api_errors, locator, sessions
from heat_sched_plugins.clients.base import NovaClient, NovaServer
from heat_sched_plugins.conductor import domain_aliases, drivers
from heat_sched_plugins.db import (
    assignment_store,
    linked_stacks,
    locks,
    plan_store,
)
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import group_ids
from heat_sched_plugins.model.cloud import HOST, ZONE, Kind
from heat_sched_plugins.stacks import heat_db
from heat_sched_plugins.stacks.heat_db import MANAGED_METADATA_KEY
from heat_sched_plugins.stacks.request_builder import RequestBuilder

KEY_PREFIX = 'placement:'

#: The values of ``vm_state`` in which Nova accepts a change of metadata.
_WRITABLE_STATES = ('active', 'paused', 'suspended', 'stopped')


class ServerResource(NamedTuple):
    """The Heat resource of a server that has, or must get, managed keys."""

    #: The ``id`` column of the resource's row.
    id: int
    server_id: str
    managed_keys: Collection[str]
    #: Returns the resource's stored properties.
    get_properties: Callable[[], Mapping[str, Any]]
    #: None if the server must have no location metadata.
    assignment: Assignment | None


@dataclass
class SyncResult:
    """One sentence for each server whose metadata was out of date."""

    updated: list[str] = field(default_factory=list)
    #: The server's state or lock prevents the change for now.
    deferred: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


class _Change(NamedTuple):
    resource: ServerResource
    server: NovaServer
    #: The new value of each changed key; None deletes the key.
    values: dict[str, str | None]
    #: The managed keys after the change.
    managed_keys: set[str]


def get_enabled_paths(root_stack_id: str) -> set[str]:
    """Return the paths of a stack's members that get location metadata."""
    document = plan_store.load_document(plan_store.get_plan(root_stack_id))
    if not document:
        return set()
    merged = linked_stacks.read_merged_document(root_stack_id, document)
    return set(
        itertools.filterfalse(
            group_ids.is_foreign_path, merged.get_metadata_paths()
        )
    )


def get_managed_keys(context: RequestContext, resource_id: int) -> set[str]:
    """Read the managed keys of a server resource from Heat's database."""
    return _parse_keys(
        heat_db.get_resource_data(context, resource_id, MANAGED_METADATA_KEY)
    )


def validate_servers(
    context: RequestContext, request_builder: RequestBuilder
) -> None:
    """Check that the location keys fit beside each server's own metadata.

    :raises InvalidInput: if a server sets one of the keys itself.
    :raises SchedulingFailed: if they exceed Nova's ``metadata_items`` quota.
    """
    definitions = request_builder.definitions
    paths = PlanDocument(
        definitions.groups, metadata_groups=definitions.metadata_groups
    ).get_metadata_paths()
    if not paths:
        return
    levels = conf.get_visible_levels()
    if not drivers.get_driver(context).is_host_aware:
        levels = [level for level in levels if level in (ZONE, HOST)]
    keys = {KEY_PREFIX + level for level in levels}
    limits = context.clients.client_plugin('nova').absolute_limits()
    limit = limits.get('maxServerMeta', -1)
    for path, member in request_builder.members.items():
        if path not in paths or member.kind is not Kind.SERVER:
            continue
        node = request_builder.tree.nodes[path]
        metadata = node['metadata']
        own_keys = set(metadata) if isinstance(metadata, Mapping) else set()
        if conflicts := own_keys & keys:
            raise exception.InvalidInput(
                f'{path}: its metadata has the key {min(conflicts)}, which '
                f'location_metadata sets.'
            )
        # Under unified limits, Nova reports 0 for an unregistered limit.
        if not 0 < limit < len(own_keys) + len(keys):
            continue
        # A quota that has been lowered does not affect an unchanged server.
        if not (
            node.record
            and _parse_keys(node.record.data.get(MANAGED_METADATA_KEY))
            and not node.is_replaced
            and metadata == node.stored_properties.get('metadata')
        ):
            raise exception.SchedulingFailed(
                f'{path}: its {len(own_keys)} metadata items and the '
                f'{len(keys)} of location_metadata exceed the '
                f"project's metadata_items quota of {limit}."
            )


def build_create_metadata(
    context: RequestContext, assignment: Assignment
) -> dict[str, str]:
    """Return the location metadata for the create call of a server."""
    if assignment.path not in get_enabled_paths(assignment.root_stack_id):
        return {}
    domains = dict(assignment.domains)
    if not drivers.get_driver(context).is_host_aware:
        # Nova selects the host, so its key is written after the boot.
        del domains[HOST]
    return _build_metadata(assignment.project_id, domains)


class MetadataSynchronizer:
    """Compares the metadata of one stack's servers with its plan.

    No method raises for an error of a service: ``SyncResult.failed`` has it.

    :param is_operator: use the service credentials, even with the zone driver.
    """

    def __init__(
        self,
        context: RequestContext,
        root_stack_id: str,
        project_id: str,
        is_operator: bool = False,
    ) -> None:
        self._context = context
        self._root_stack_id = root_stack_id
        self._project_id = project_id
        self._is_host_aware = drivers.get_driver(context).is_host_aware
        self._uses_service_user = is_operator or self._is_host_aware

    def synchronize_records(
        self, record_set: heat_db.ResourceRecordSet | None
    ) -> SyncResult:
        """Update all servers. The caller must hold the stack's lock.

        :param record_set: must have been read with that lock held.
        """
        with _capture_errors() as result:
            resources = self._list_resources(record_set) if record_set else []
            self._apply_changes(resources, result)
        return result

    def synchronize_stack(self) -> SyncResult:
        """Update all servers, and lock the stack only if one has changed."""
        return self._synchronize_with_lock(
            lambda: self._list_resources(
                heat_db.ResourceRecordSet(self._context, self._root_stack_id)
            )
        )

    def synchronize_server(
        self,
        resource_id: int,
        resource_uuid: str,
        server_id: str,
        properties: Mapping[str, Any],
    ) -> SyncResult:
        """Do as ``synchronize_stack``, for the server of one Heat resource."""

        def list_resources() -> list[ServerResource]:
            paths = get_enabled_paths(self._root_stack_id)
            rows = assignment_store.list_by_resource(
                resource_uuid, AssignmentState.PLACED
            )
            if any(row.superseded for row in rows):
                return []
            assignment = next((row for row in rows if row.path in paths), None)
            keys = get_managed_keys(self._context, resource_id)
            return [
                ServerResource(
                    resource_id,
                    server_id,
                    keys,
                    lambda: properties,
                    assignment,
                )
            ]

        return self._synchronize_with_lock(list_resources)

    @functools.cached_property
    def _nova(self) -> NovaClient:
        # Unlike a project member, the service user may update a locked server.
        if self._uses_service_user:
            return sessions.get_nova_client()
        return self._context.clients.client('nova')

    def _synchronize_with_lock(
        self, list_resources: Callable[[], Sequence[ServerResource]]
    ) -> SyncResult:
        with _capture_errors() as result:
            changes = self._iter_changes(list_resources())
            if any(_is_writable(change.server) for change in changes):
                with locks.lock_stack(self._root_stack_id):
                    self._apply_changes(list_resources(), result)
        return result

    def _list_resources(
        self, record_set: heat_db.ResourceRecordSet
    ) -> list[ServerResource]:
        paths = get_enabled_paths(self._root_stack_id)
        records = [
            (record, _parse_keys(record.data.get(MANAGED_METADATA_KEY)))
            for record in record_set
            if record.physical_id
        ]
        if not (paths or any(keys for _, keys in records)):
            return []
        # They are read after the records, so each new server has its row.
        rows = {
            row.resource_uuid: row
            for row in assignment_store.list_by_stack(self._root_stack_id)
            if row.kind is Kind.SERVER
            and row.state in assignment_store.ACTIVE_STATES
        }
        resources = []
        for record, keys in records:
            row = rows.get(record.uuid)
            # A server that is booting, or that Heat will delete, is unchanged.
            if row and (
                row.superseded or row.state is AssignmentState.ACQUIRED
            ):
                continue
            assignment = row if row and row.path in paths else None
            if assignment or keys:
                resources.append(
                    ServerResource(
                        record.id,
                        str(record.physical_id),
                        keys,
                        functools.partial(record_set.get_properties, record),
                        assignment,
                    )
                )
        return resources

    def _iter_changes(
        self, resources: Sequence[ServerResource]
    ) -> Iterator[_Change]:
        if not resources:
            return
        by_server_id = {resource.server_id: resource for resource in resources}
        filters = {'all_tenants': True, 'tenant_id': self._project_id}
        for server in locator.fetch_all_servers(
            self._nova.servers,
            by_server_id,
            filters if self._uses_service_user else {},
        ):
            # An adopted or external ID may name another project's server.
            if server.tenant_id != self._project_id:
                continue
            resource = by_server_id[server.id]
            expected = self._get_expected_metadata(resource, server)
            values = {
                key: expected.get(key)
                for key in sorted({*expected, *resource.managed_keys})
                if server.metadata.get(key) != expected.get(key)
            }
            if values or expected.keys() != resource.managed_keys:
                own_keys = set(resource.get_properties().get('metadata') or ())
                values = {k: v for k, v in values.items() if k not in own_keys}
                keys = expected.keys() - own_keys
                if values or keys != resource.managed_keys:
                    yield _Change(resource, server, values, keys)

    def _get_expected_metadata(
        self, resource: ServerResource, server: NovaServer
    ) -> dict[str, str]:
        if not resource.assignment:
            return {}
        domains = resource.assignment.domains
        if not self._is_host_aware:
            zone = getattr(server, 'OS-EXT-AZ:availability_zone', None)
            domains = {ZONE: zone or domains[ZONE], HOST: server.hostId}
        return _build_metadata(self._project_id, domains)

    def _apply_changes(
        self, resources: Sequence[ServerResource], result: SyncResult
    ) -> None:
        for change in self._iter_changes(resources):
            assignment, server = change.resource.assignment, change.server
            name = assignment.path if assignment else f'server {server.id}'
            subject = f'The location metadata of {name}'
            if not _is_writable(server):
                if assignment:
                    result.deferred.append(
                        f'{subject} is not set while it is {server.status}.'
                    )
                continue
            try:
                self._write_change(change)
            except nova_errors.NotFound:
                continue
            except nova_errors.Conflict as error:
                result.deferred.append(f'{subject} is stale: {error.message}')
            except nova_errors.Forbidden as error:
                result.failed.append(f'{subject} is stale: {error.message}')
            else:
                outcome = 'updated' if assignment else 'removed'
                result.updated.append(f'{subject} is {outcome}.')

    def _write_change(self, change: _Change) -> None:
        resource, server, values, managed_keys = change
        all_keys = {*managed_keys, *resource.managed_keys}
        if all_keys != resource.managed_keys:
            self._store_keys(resource, all_keys)
        # Deleting first frees quota for the new keys.
        for key in (key for key, value in values.items() if value is None):
            self._nova.servers.delete_meta(server, [key])
        if items := {key: value for key, value in values.items() if value}:
            self._nova.servers.set_meta(server, items)
        if all_keys != managed_keys:
            self._store_keys(resource, managed_keys)

    def _store_keys(self, resource: ServerResource, keys: set[str]) -> None:
        heat_db.set_resource_data(
            self._context, resource.id, MANAGED_METADATA_KEY, dump_keys(keys)
        )


def dump_keys(keys: Collection[str]) -> str:
    """Return the stored form of managed keys, which is empty for no key."""
    return ','.join(sorted(keys))


def _parse_keys(stored: str | None) -> set[str]:
    # The resource data of an adopted stack is the user's input.
    keys = (stored or '').split(',')
    return {key for key in keys if key.startswith(KEY_PREFIX)}


def _build_metadata(
    project_id: str, domains: Mapping[str, str]
) -> dict[str, str]:
    aliases = domain_aliases.get_aliases_by_level(project_id, domains)
    return {KEY_PREFIX + level: alias for level, alias in aliases.items()}


def _is_writable(server: NovaServer) -> bool:
    return getattr(server, 'OS-EXT-STS:vm_state') in _WRITABLE_STATES


@contextlib.contextmanager
def _capture_errors() -> Iterator[SyncResult]:
    result = SyncResult()
    try:
        with api_errors.translate_api_errors('Nova'):
            yield result
    except exception.HeatSchedError as error:
        result.failed.append(f'The location metadata may be stale: {error}')
