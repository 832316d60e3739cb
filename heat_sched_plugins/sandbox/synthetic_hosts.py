"""Add hosts to a sandbox by copying one host's rows in its databases.

Placement and Nova's API serve them like any other. No nova-compute runs for
them, so they take plans and placeholders, but no server.
"""

import collections
import contextlib
import random
import sqlite3
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from oslo_utils import timeutils

from heat_sched_plugins import exception
from heat_sched_plugins.model.cloud import (
    DEFAULT_ZONE,
    HOST,
    ZONE,
    Cloud,
    Host,
    Kind,
)
from heat_sched_plugins.sandbox.state import Sandbox

MAX_HOST_COUNT = 100_000

_HOSTS_PER_DOMAIN = 20
_MAX_SERVERS_PER_HOST = 20
#: Each existing server uses one part in this many of each resource class.
_CAPACITY_DIVISOR = 32


class _SyntheticHost(NamedTuple):
    name: str
    uuid: str
    #: The metadata key and value of each of its aggregates.
    aggregates: list[tuple[str, str]]
    server_count: int


class _Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def list_rows(self, table: str, **where: object) -> list[dict[str, Any]]:
        conditions = ''.join(
            f' AND "{column}" = :{column}' for column in where
        )
        query = f'SELECT * FROM {table} WHERE 1{conditions}'
        return list(map(dict, self._connection.execute(query, where)))

    def insert_row(
        self, table: str, source: Any = (), /, **values: object
    ) -> int:
        row = {k: v for k, v in dict(source).items() if k != 'id'} | values
        columns = ', '.join(f'"{column}"' for column in row)
        parameters = ', '.join(f':{column}' for column in row)
        statement = f'INSERT INTO {table} ({columns}) VALUES ({parameters})'
        return self._connection.execute(statement, row).lastrowid or 0


def validate_host_count(cloud: Cloud, total_count: int) -> None:
    """Check that ``add_hosts`` can extend ``cloud`` to ``total_count`` hosts.

    :raises InvalidInput: if it cannot.
    """
    host_count = len(_list_compute_hosts(cloud))
    if not host_count:
        raise exception.InvalidInput(
            '--synthetic-hosts needs a compute host to copy.'
        )
    if not host_count <= total_count <= MAX_HOST_COUNT:
        raise exception.InvalidInput(
            f'--synthetic-hosts counts all compute hosts, so it must be from '
            f'{host_count} to {MAX_HOST_COUNT}, not {total_count}.'
        )


def add_hosts(sandbox: Sandbox, cloud: Cloud, total_count: int) -> None:
    """Copy the first compute host until there are ``total_count``.

    Call it at most once for a sandbox.

    :param cloud: the content of the sandbox's cloud file.
    """
    source = _list_compute_hosts(cloud)[0]
    hosts = list(_iter_synthetic_hosts(cloud, total_count))
    # The first host's cell has the database named nova.
    with _open_database(sandbox, 'nova') as cell:
        (node,) = cell.list_rows(
            'compute_nodes', hypervisor_hostname=source.name
        )
        _add_nodes(cell, node, hosts)
    with _open_database(sandbox, 'nova_api') as api:
        _add_topology(api, node['host'], hosts)
    demand = {
        resource_class: amount
        for resource_class, inventory in source.inventory.items()
        if (amount := inventory.capacity // _CAPACITY_DIVISOR)
    }
    with _open_database(sandbox, 'placement') as placement:
        _add_providers(placement, node['uuid'], hosts, demand)


def _list_compute_hosts(cloud: Cloud) -> list[Host]:
    return [host for host in cloud.hosts if host.kind is Kind.SERVER]


def _iter_synthetic_hosts(
    cloud: Cloud, total_count: int
) -> Iterator[_SyntheticHost]:
    """Yield hosts in new domains, which alternate between the zones."""
    real_hosts = _list_compute_hosts(cloud)
    zones = sorted({h.get_domain(ZONE) or DEFAULT_ZONE for h in real_hosts})
    levels = [level for level in cloud.all_levels if level not in (ZONE, HOST)]
    rng = random.Random(total_count)
    for index in range(total_count - len(real_hosts)):
        domain_index = index // _HOSTS_PER_DOMAIN
        aggregates = [
            (level, f'synthetic-{level}-{domain_index}') for level in levels
        ]
        if (zone := zones[domain_index % len(zones)]) != DEFAULT_ZONE:
            aggregates.append(('availability_zone', zone))
        yield _SyntheticHost(
            f'synthetic-host-{index}',
            _generate_uuid(),
            aggregates,
            rng.randint(1, _MAX_SERVERS_PER_HOST),
        )


@contextlib.contextmanager
def _open_database(sandbox: Sandbox, name: str) -> Iterator[_Database]:
    path = sandbox.get_sqlite_file(name)
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as connection:
        connection.row_factory = sqlite3.Row
        with connection:
            yield _Database(connection)


def _add_nodes(
    cell: _Database, node: dict[str, Any], hosts: Sequence[_SyntheticHost]
) -> None:
    (service,) = cell.list_rows('services', id=node['service_id'])
    service |= {
        'last_seen_up': str(timeutils.utcnow()),
        'disabled': False,
        'forced_down': False,
    }
    for host in hosts:
        name = host.name
        cell.insert_row(
            'compute_nodes',
            node,
            uuid=host.uuid,
            host=name,
            hypervisor_hostname=name,
            service_id=cell.insert_row(
                'services', service, host=name, uuid=_generate_uuid()
            ),
        )


def _add_topology(
    api: _Database, source_host: str, hosts: Sequence[_SyntheticHost]
) -> None:
    (mapping,) = api.list_rows('host_mappings', host=source_host)
    members = collections.defaultdict(list)
    for host in hosts:
        api.insert_row('host_mappings', mapping, host=host.name)
        for pair in host.aggregates:
            members[pair].append(host.name)
    for (key, value), names in members.items():
        foreign_key = {
            'aggregate_id': api.insert_row(
                'aggregates',
                created_at=mapping['created_at'],
                name=f'synthetic {key}={value}',
                uuid=_generate_uuid(),
            )
        }
        api.insert_row('aggregate_metadata', foreign_key, key=key, value=value)
        for name in names:
            api.insert_row('aggregate_hosts', foreign_key, host=name)


def _add_providers(
    placement: _Database,
    source_uuid: str,
    hosts: Sequence[_SyntheticHost],
    demand: Mapping[str, int],
) -> None:
    (source,) = placement.list_rows('resource_providers', uuid=source_uuid)
    parts = {
        table: placement.list_rows(table, resource_provider_id=source['id'])
        for table in ('inventories', 'resource_provider_traits')
    }
    classes = {
        r['name']: r['id'] for r in placement.list_rows('resource_classes')
    }
    created = {'created_at': source['created_at']}
    owner = created | {
        f'{kind}_id': placement.insert_row(
            f'{kind}s', created, external_id=_generate_uuid()
        )
        for kind in ('project', 'user')
    }
    last = max(row['id'] for row in placement.list_rows('resource_providers'))
    for index, host in enumerate(hosts, last + 1):
        placement.insert_row(
            'resource_providers',
            source,
            id=index,
            root_provider_id=index,
            uuid=host.uuid,
            name=host.name,
        )
        for table, rows in parts.items():
            for row in rows:
                placement.insert_row(table, row, resource_provider_id=index)
        for _ in range(host.server_count if demand else 0):
            consumer = _generate_uuid()
            placement.insert_row('consumers', owner, uuid=consumer)
            for name, amount in demand.items():
                placement.insert_row(
                    'allocations',
                    created,
                    resource_provider_id=index,
                    consumer_id=consumer,
                    resource_class_id=classes[name],
                    used=amount,
                )


def _generate_uuid() -> str:
    return str(uuid.uuid4())
