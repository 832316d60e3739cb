"""The adapter for Nova's databases and other private APIs.

The scheduler passes a filter only the candidate hosts, and a peer's host is
often not among them. Nova's objects load whole rows with their joins, so the
queries here select only the columns that are needed. The only write is to the
aggregate of ``domain_replica``.

``tests/unit/filters/test_nova_compatibility.py`` lists each API that is used.
"""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import nova.conf
import sqlalchemy as sa
from nova import context, objects, servicegroup
from nova import exception as nova_exception
from nova.compute import task_states, vm_states
from nova.db.api import api as api_db
from nova.db.api.models import (
    Aggregate,
    AggregateHost,
    AggregateMetadata,
    BuildRequest,
    CellMapping,
    HostMapping,
    InstanceMapping,
)
from nova.db.main import api as cell_db
from nova.db.main.models import Instance, Migration, Service
from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.db import move_store
from heat_sched_plugins.filters.move_check.peers import InstanceLocation
from heat_sched_plugins.filters.move_check.topology import (
    DomainMap,
    Topology,
    get_metadata_key,
)

_Rows: TypeAlias = list[sa.Row[Any]]

_MOVING_TASK_STATES = frozenset(
    [
        task_states.MIGRATING,
        task_states.RESIZE_PREP,
        task_states.RESIZE_MIGRATING,
        task_states.RESIZE_MIGRATED,
        task_states.RESIZE_FINISH,
        task_states.RESIZE_REVERTING,
        task_states.REBUILDING,
        task_states.REBUILD_BLOCK_DEVICE_MAPPING,
        task_states.REBUILD_SPAWNING,
        task_states.UNSHELVING,
        task_states.SPAWNING,
    ]
)
_FINAL_MIGRATION_STATUSES = (
    'cancelled',
    'completed',
    'confirmed',
    'done',
    'error',
    'failed',
    'reverted',
)
# A crash can leave a migration unfinished, so the instance's state must also
# show a move.
_IS_MOVING = sa.or_(
    Instance.task_state.in_(_MOVING_TASK_STATES),
    Instance.vm_state == vm_states.RESIZED,
)
# An evacuation clears the task state before Nova records the new host.
_IS_EVACUATING = sa.and_(
    Migration.migration_type == 'evacuation',
    Migration.source_compute == Instance.host,
    Instance.vm_state != vm_states.ERROR,
)
_IS_ACTIVE_MIGRATION = sa.and_(
    Migration.instance_uuid == Instance.uuid,
    Migration.deleted == 0,
    Migration.status.not_in(_FINAL_MIGRATION_STATUSES),
    sa.or_(_IS_MOVING, _IS_EVACUATING),
)
_INSTANCE_EXISTS = sa.and_(Instance.deleted == 0, Instance.hidden.is_not(True))


class AggregateInfo(NamedTuple):
    """The id and the metadata of a host aggregate."""

    id: int
    metadata: dict[str, str]


class _CellResults(NamedTuple):
    #: The rows of the cells that are up.
    rows: _Rows
    down_cell_uuids: list[str]


def get_default_zone() -> str:
    """Return the availability zone of the hosts that are in no other."""
    zone: str = nova.conf.CONF.default_availability_zone
    return zone


def get_instance_locations(
    server_uuids: Collection[str],
) -> dict[str, InstanceLocation]:
    """Return the location of each server that exists, by uuid.

    :raises ServiceUnavailable: if one of the servers is in a down cell.
    """
    query = (
        sa.select(
            Instance.uuid,
            Instance.host,
            Instance.node,
            _IS_MOVING,
            Migration.source_compute,
            Migration.dest_compute,
        )
        .outerjoin(Migration, _IS_ACTIVE_MIGRATION)
        .where(Instance.uuid.in_(server_uuids), _INSTANCE_EXISTS)
    )
    rows, down_cell_uuids = query_cells(query)
    locations: dict[str, InstanceLocation] = {}
    for uuid, host, node, is_moving, source, destination in rows:
        earlier = locations[uuid].migration_hosts if uuid in locations else ()
        migration_hosts = tuple(filter(None, (*earlier, source, destination)))
        locations[uuid] = InstanceLocation(
            host, node, bool(is_moving or migration_hosts), migration_hosts
        )
    missing_uuids = set(server_uuids) - locations.keys()
    if unreachable_uuids := _list_servers_in_cells(
        down_cell_uuids, missing_uuids
    ):
        raise exception.ServiceUnavailable(
            f'The Nova cell of server {min(unreachable_uuids)} is down.'
        )
    return locations


def get_occupied_hosts(
    hosts: Collection[str], ignored_uuids: Collection[str], has_nodes: bool
) -> set[str]:
    """Return the hosts that have a server, or one that is migrating there.

    Each host in a down cell counts as occupied.

    :param ignored_uuids: the servers that do not count.
    :param has_nodes: whether ``hosts`` may name bare-metal nodes.
    """
    is_counted = sa.and_(Instance.uuid.not_in(ignored_uuids), _INSTANCE_EXISTS)
    migrating = sa.join(Instance, Migration, _IS_ACTIVE_MIGRATION)
    columns = [Instance.host, Instance.node] if has_nodes else [Instance.host]
    query = sa.union(
        *(
            sa.select(column).where(column.in_(hosts), is_counted)
            for column in columns
        ),
        *(
            sa.select(column).select_from(migrating).where(is_counted)
            for column in (Migration.source_compute, Migration.dest_compute)
        ),
    )
    rows, down_cell_uuids = query_cells(query)
    occupied_hosts = {host for (host,) in rows}
    occupied_hosts.update(_list_hosts_in_cells(down_cell_uuids))
    return occupied_hosts & set(hosts)


def list_servers_without_destination() -> set[str]:
    """Return the servers whose boot or move has no recorded host yet."""
    cutoff = timeutils.utcnow() - move_store.REQUEST_TTL
    # Read first: Nova deletes a build request after it creates the instance.
    build_requests = _query_api_database(
        sa.select(BuildRequest.instance_uuid).where(
            BuildRequest.created_at > cutoff
        )
    )
    query = sa.union(
        sa.select(Instance.uuid).where(
            _INSTANCE_EXISTS,
            Instance.host.is_(None),
            sa.or_(
                Instance.vm_state == vm_states.BUILDING,
                Instance.task_state.in_(_MOVING_TASK_STATES),
            ),
            sa.func.coalesce(Instance.updated_at, Instance.created_at)
            > cutoff,
        ),
        sa.select(Migration.instance_uuid).where(
            Migration.deleted == 0,
            Migration.status.in_(move_store.SCHEDULING_STATUSES),
            Migration.dest_compute.is_(None),
            Migration.created_at > cutoff,
        ),
    )
    # A server in a down cell cannot be built or moved.
    return {uuid for (uuid,) in (*build_requests, *query_cells(query).rows)}


def get_host_availability() -> dict[str, bool]:
    """Return whether each compute host is enabled and up."""
    query = sa.select(
        Service.host,
        Service.topic,
        Service.disabled,
        Service.forced_down,
        Service.last_seen_up,
        Service.created_at,
    ).where(Service.binary == 'nova-compute', Service.deleted == 0)
    is_up = servicegroup.API().service_is_up
    rows, down_cell_uuids = query_cells(query)
    return dict.fromkeys(_list_hosts_in_cells(down_cell_uuids), False) | {
        row.host: not row.disabled and is_up(row._mapping) for row in rows
    }


def get_topology(
    levels: Collection[str],
    node_locations: Mapping[str, DomainMap] | None = None,
) -> Topology:
    """Return the hosts' domains at the levels, from aggregate metadata.

    :param node_locations: as for ``Topology``.
    """
    query = (
        sa.select(
            AggregateHost.host, AggregateMetadata.key, AggregateMetadata.value
        )
        .join(
            AggregateMetadata,
            AggregateMetadata.aggregate_id == AggregateHost.aggregate_id,
        )
        .where(AggregateMetadata.key.in_(map(get_metadata_key, levels)))
    )
    return Topology(
        levels, _query_api_database(query), get_default_zone(), node_locations
    )


def get_aggregate(name: str) -> AggregateInfo | None:
    """Return the aggregate with the name, or None."""
    rows = _query_api_database(
        sa.select(Aggregate.id, AggregateMetadata.key, AggregateMetadata.value)
        .outerjoin(
            AggregateMetadata, AggregateMetadata.aggregate_id == Aggregate.id
        )
        .where(Aggregate.name == name)
    )
    if not rows:
        return None
    metadata = {key: value for _id, key, value in rows if key}
    return AggregateInfo(rows[0].id, metadata)


def create_aggregate(name: str, metadata: Mapping[str, str]) -> None:
    """Create an aggregate with no hosts, unless the name exists."""
    with _ignore_aggregate_races():
        objects.Aggregate(
            context.get_admin_context(), name=name, metadata=metadata
        ).create()


def replace_aggregate_metadata(
    aggregate: AggregateInfo, metadata: Mapping[str, str]
) -> None:
    """Replace the metadata of an aggregate, unless it has been deleted."""
    # Nova deletes the keys whose value is None.
    updates = {**dict.fromkeys(aggregate.metadata), **metadata}
    with _ignore_aggregate_races():
        _load_aggregate(aggregate).update_metadata(updates)


def delete_aggregate(aggregate: AggregateInfo) -> None:
    """Delete an aggregate, unless it has been deleted."""
    with _ignore_aggregate_races():
        _load_aggregate(aggregate).destroy()


def _load_aggregate(aggregate: AggregateInfo) -> 'objects.Aggregate':
    return objects.Aggregate.get_by_id(
        context.get_admin_context(), aggregate.id
    )


def _ignore_aggregate_races() -> contextlib.AbstractContextManager[None]:
    return contextlib.suppress(
        nova_exception.AggregateNameExists, nova_exception.AggregateNotFound
    )


def _execute_query(
    request_context: context.RequestContext, query: sa.Executable
) -> _Rows:
    return list(request_context.session.connection().execute(query).all())


def _query_api_database(query: sa.Executable) -> _Rows:
    execute = api_db.context_manager.reader(_execute_query)
    rows: _Rows = execute(context.get_admin_context(), query)
    return rows


def _list_hosts_in_cells(cell_uuids: Collection[str]) -> list[str]:
    if not cell_uuids:
        return []
    query = (
        sa.select(HostMapping.host)
        .join(CellMapping, CellMapping.id == HostMapping.cell_id)
        .where(CellMapping.uuid.in_(cell_uuids))
    )
    return [host for (host,) in _query_api_database(query)]


def _list_servers_in_cells(
    cell_uuids: Collection[str], server_uuids: Collection[str]
) -> list[str]:
    """Return those of ``server_uuids`` that exist in one of the cells."""
    if not (cell_uuids and server_uuids):
        return []
    query = (
        sa.select(InstanceMapping.instance_uuid)
        .join(CellMapping, CellMapping.id == InstanceMapping.cell_id)
        .where(
            CellMapping.uuid.in_(cell_uuids),
            InstanceMapping.instance_uuid.in_(server_uuids),
            InstanceMapping.queued_for_delete.is_not(True),
        )
    )
    return [uuid for (uuid,) in _query_api_database(query)]


def query_cells(query: sa.Executable) -> _CellResults:
    """Run the query in all cells except cell0."""
    results = context.scatter_gather_skip_cell0(
        context.get_admin_context(),
        cell_db.pick_context_manager_reader(_execute_query),
        query,
    )
    rows, down_cell_uuids = [], []
    for cell_uuid, result in results.items():
        if context.is_cell_failure_sentinel(result):
            down_cell_uuids.append(cell_uuid)
        else:
            rows.extend(result)
    return _CellResults(rows, down_cell_uuids)
