"""Time the filter of Nova's scheduler.

It gets Nova's own HostState, Aggregate and RequestSpec objects, and reads the
heat-sched database and Nova's API and cell databases from SQLite files.
"""

# ruff: noqa: E402
# Nova must choose between threads and eventlet before the rest is imported.

import argparse
import collections
import contextlib
import datetime
import functools
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from nova import monkey_patch

monkey_patch.patch(backend='threading')

import sqlalchemy as sa
from nova import config, context, objects
from nova.db.api import models as api_models
from nova.db.main import models as cell_models
from nova.scheduler import host_manager

objects.register_all()

from heat_sched_plugins import conf
from heat_sched_plugins.db import (
    TICKET_HINT,
    commits,
    migrations,
)
from heat_sched_plugins.db.models import Assignment, AssignmentState, Plan
from heat_sched_plugins.db.serialization import PlanDocument, dump_member
from heat_sched_plugins.filters import nova_db, publish_tasks
from heat_sched_plugins.filters.nova import PlacementTicketFilter
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Flavor, Kind
from heat_sched_plugins.model.request import Group, Member

HOSTS_PER_RACK = 20
ZONES = 3
NON_MEMBERS_PER_HOST = 10
#: These racks are empty, but for exclusive groups.
EMPTY_RACKS = 12
#: A new exclusive domain starts a background refresh, which would otherwise
#: overlap most runs of a fast case.
MIN_SECONDS_PER_CASE = 1
FLAVOR = Flavor('small', 1, 512, 1)
NOVA_QUERIES = (
    'get_instance_locations',
    'get_occupied_hosts',
    'get_host_availability',
    'get_topology',
)


class SchedulerEnvironment:
    def __init__(self, directory: str, size: int) -> None:
        self.locations = [
            {
                'host': f'host-{n}',
                'rack': f'rack-{n // HOSTS_PER_RACK}',
                'zone': f'zone-{n // HOSTS_PER_RACK % ZONES}',
            }
            for n in range(size)
        ]
        self._api = self._create_database(directory, 'api', api_models)
        self._cell = self._create_database(directory, 'cell', cell_models)
        settings = Path(directory, 'nova.conf')
        settings.write_text(
            f'[DEFAULT]\ntransport_url = fake:/\nservice_down_time = 86400\n'
            f'[api_database]\nconnection = {self._api.url}\n'
            f'[{conf.DATABASE_GROUP}]\nconnection = sqlite:///{directory}/heat_sched\n'
        )
        config.parse_args(['benchmark'], [str(settings)])
        migrations.upgrade_schema()
        self.cell = objects.CellMapping(
            context.get_admin_context(),
            uuid=str(uuid.uuid4()),
            transport_url='none:///',
            database_connection=str(self._cell.url),
        )
        self.cell.create()
        self.hosts = [self._build_host_state(n) for n in range(size)]
        self._add_aggregates('rack', 'rack')
        self._add_aggregates('zone', 'availability_zone')
        service = {'binary': 'nova-compute', 'disabled': False}
        self._insert_rows(
            cell_models.Service,
            [service | {'host': host.host} for host in self.hosts],
        )
        self.first_shared = EMPTY_RACKS * HOSTS_PER_RACK
        self.add_instances(
            [*range(self.first_shared, size)] * NON_MEMBERS_PER_HOST
        )

    def add_instances(self, indexes: list[int], **fields: Any) -> list[str]:
        rows = [
            {'uuid': str(uuid.uuid4()), 'host': name, 'node': name} | fields
            for name in (self.hosts[n].host for n in indexes)
        ]
        self._insert_rows(cell_models.Instance, rows)
        return [row['uuid'] for row in rows]

    def add_stack(
        self,
        indexes: list[int],
        *definitions: dict[str, Any],
        state: AssignmentState = AssignmentState.PLACED,
        **fields: Any,
    ) -> list[Assignment]:
        """Add a stack with a server on each of the hosts."""
        root_stack_id = str(uuid.uuid4())
        assignments = [
            Assignment(
                root_stack_id=root_stack_id,
                project_id='project',
                path=f's{number}',
                kind=Kind.SERVER,
                state=state,
                host=self.hosts[index].nodename,
                domains=self.locations[index],
                member=dump_member(Member('', flavor=FLAVOR)),
                physical_id=server,
            )
            for number, (index, server) in enumerate(
                zip(
                    indexes, self.add_instances(indexes, **fields), strict=True
                )
            )
        ]
        parsed = [
            policies.parse_policy(f'p{n}', 'g', definition)
            for n, definition in enumerate(definitions)
        ]
        document = PlanDocument(
            {
                'g': Group(
                    'g', tuple(assignment.path for assignment in assignments)
                )
            },
            tuple(parsed),
            spread_domains={
                policy.path: frozenset(
                    location[policy.level] for location in self.locations
                )
                for policy in parsed
                if policy.type == 'spread'
            },
        )
        plan = Plan(
            root_stack_id=root_stack_id,
            project_id='project',
            document=document.to_dict(),
        )
        commits.stage_plan([], plan, baseline=[], existing=assignments, new=[])
        return assignments

    def build_request_spec(
        self, assignment: Assignment | None = None, is_move: bool = False
    ) -> Any:
        return objects.RequestSpec(
            instance_uuid=assignment.physical_id
            if assignment
            else str(uuid.uuid4()),
            project_id='project',
            scheduler_hints={TICKET_HINT: [assignment.ticket]}
            if assignment
            else {},
            requested_destination=(
                objects.Destination(cell=self.cell) if is_move else None
            ),
            instance_group=None,
            pci_requests=None,
            image=objects.ImageMeta(properties=objects.ImageMetaProps()),
        )

    def _build_host_state(self, number: int) -> Any:
        name = self.locations[number]['host']
        host = host_manager.HostState(name, name, self.cell.uuid)
        host.total_usable_ram_mb, host.free_ram_mb = 2**19, 2**18 + number
        host.total_usable_disk_gb, host.free_disk_mb = 2000, 2**20
        host.vcpus_total, host.cpu_allocation_ratio = 64, 4.0
        host.hypervisor_version = 1
        return host

    def _add_aggregates(self, level: str, key: str) -> None:
        by_domain = collections.defaultdict(list)
        for host, location in zip(self.hosts, self.locations, strict=True):
            by_domain[location[level]].append(host)
        for domain, hosts in by_domain.items():
            with self._api.begin() as connection:
                insert = sa.insert(api_models.Aggregate).values(name=domain)
                number = connection.execute(insert).lastrowid
                foreign_key = {'aggregate_id': number}
                connection.execute(
                    sa.insert(api_models.AggregateMetadata),
                    foreign_key | {'key': key, 'value': domain},
                )
                connection.execute(
                    sa.insert(api_models.AggregateHost),
                    [foreign_key | {'host': host.host} for host in hosts],
                )
            aggregate = objects.Aggregate(
                id=number,
                metadata={key: domain},
                hosts=[host.host for host in hosts],
            )
            for host in hosts:
                host.aggregates.append(aggregate)

    def _insert_rows(self, table: Any, rows: list[dict[str, Any]]) -> None:
        now = datetime.datetime.now(datetime.UTC)
        with self._cell.begin() as connection:
            connection.execute(sa.insert(table).values(created_at=now), rows)

    @staticmethod
    def _create_database(directory: str, name: str, models: Any) -> sa.Engine:
        engine = sa.create_engine(f'sqlite:///{directory}/{name}')
        models.BASE.metadata.create_all(engine)
        return engine


def iter_cases(environment: SchedulerEnvironment) -> Iterator[tuple[str, Any]]:
    """Yield each request, after adding what it needs to the databases."""
    shared = range(environment.first_shared, len(environment.hosts))
    anti_affinity = {'type': 'anti-affinity'}
    layered = (
        anti_affinity,
        {'type': 'spread', 'level': 'zone'},
        {'type': 'survive', 'level': 'rack', 'keep': 40},
    )

    def choose_hosts(count: int) -> list[int]:
        return [shared[n * len(shared) // count] for n in range(count)]

    for _ in range(100):
        environment.add_stack(choose_hosts(10), anti_affinity)
    yield (
        'non-member boot, no exclusive domain',
        environment.build_request_spec(),
    )
    yield (
        'non-member move, no exclusive domain',
        environment.build_request_spec(is_move=True),
    )
    exclusive_rack = {'type': 'exclusive', 'level': 'rack'}
    for rack in range(10):
        exclusive = environment.add_stack(
            [rack * HOSTS_PER_RACK] * 5, exclusive_rack
        )
    yield (
        'non-member boot, 10 exclusive racks',
        environment.build_request_spec(),
    )
    yield (
        'non-member move, 10 exclusive racks',
        environment.build_request_spec(is_move=True),
    )
    new = environment.add_stack(
        choose_hosts(50), anti_affinity, state=AssignmentState.ACQUIRED
    )
    yield 'member boot', environment.build_request_spec(new[0])
    for name, assignments in {
        '50 anti-affine': environment.add_stack(
            choose_hosts(50), anti_affinity
        ),
        '50 under 3 policies': environment.add_stack(
            choose_hosts(50), *layered
        ),
        '5 exclusive': exclusive,
        '500 anti-affine': environment.add_stack(
            choose_hosts(500), anti_affinity
        ),
    }.items():
        yield (
            f'member move, {name}',
            environment.build_request_spec(assignments[0], is_move=True),
        )


def time_request(
    ticket_filter: PlacementTicketFilter, hosts: list[Any], spec: Any
) -> dict[str, float]:
    """Return the milliseconds of one request, by part."""
    milliseconds = dict.fromkeys(('filter', 'queries', 'weighing'), 0.0)

    def call_timed(
        part: str, function: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        start = time.perf_counter()
        result = function(*args, **kwargs)
        milliseconds[part] += (time.perf_counter() - start) * 1000
        return result

    parts = [(nova_db, name, 'queries') for name in NOVA_QUERIES]
    with contextlib.ExitStack() as patches:
        for owner, name, part in (
            *parts,
            (ticket_filter, '_rank_hosts', 'weighing'),
        ):
            wrapper = functools.partial(call_timed, part, getattr(owner, name))
            patches.enter_context(mock.patch.object(owner, name, wrapper))
        remaining = list(
            call_timed('filter', ticket_filter.filter_all, hosts, spec)
        )
    if not remaining:
        raise SystemExit('The filter left no host, so its time means nothing.')
    milliseconds['filter'] -= (
        milliseconds['queries'] + milliseconds['weighing']
    )
    return milliseconds | {'left': len(remaining)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--hosts', type=int, default=1000)
    parser.add_argument('--runs', type=int, default=30)
    options = parser.parse_args()
    row = '{:40}{:>8}{:>8}{:>10}{:>10}{:>12}'.format
    print(row('ms', 'median', 'p90', 'queries', 'weighing', 'hosts left'))
    with tempfile.TemporaryDirectory() as directory:
        environment = SchedulerEnvironment(directory, options.hosts)
        ticket_filter = PlacementTicketFilter()
        for name, spec in iter_cases(environment):
            runs: list[dict[str, float]] = []
            end_time = time.monotonic() + MIN_SECONDS_PER_CASE
            while len(runs) < options.runs or time.monotonic() < end_time:
                runs.append(
                    time_request(ticket_filter, environment.hosts, spec)
                )
            filter_times = [run['filter'] for run in runs]
            figures = (
                statistics.median(filter_times),
                statistics.quantiles(filter_times, n=10)[-1],
                statistics.median(run['queries'] for run in runs),
                statistics.median(run['weighing'] for run in runs),
            )
            print(row(name, *(f'{ms:.2f}' for ms in figures), runs[0]['left']))
        publish_tasks.PUBLISHER.stop()


if __name__ == '__main__':
    main()
