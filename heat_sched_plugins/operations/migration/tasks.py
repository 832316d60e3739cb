"""Repair a stack or drain hosts on the live cloud."""

import abc
import collections
import contextlib
import datetime
from collections.abc import Callable, Collection, Iterator

from oslo_utils import timeutils

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import admin_servers, nova_api
from heat_sched_plugins.clients.nova_api import MigrationInfo
from heat_sched_plugins.db import move_rejections, plan_store
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.operations import plan_sync, stack_lookup
from heat_sched_plugins.operations.migration import (
    destination_check,
    planner,
    problem_loader,
    server_move,
    waivers,
)
from heat_sched_plugins.operations.migration.execution import MoveExecutor
from heat_sched_plugins.operations.migration.problem import (
    MigrationPlan,
    MigrationStep,
    Move,
)
from heat_sched_plugins.operations.migration.problem_loader import (
    MigrationProblemLoader,
)
from heat_sched_plugins.operations.migration.targets import get_service_host

#: After failing on this many destinations, a server is not migrated.
_MAX_FAILED_DESTINATIONS = 3


class MigrationTask(abc.ABC):
    """Plans in the constructor, and again after each failed move.

    Nova's scheduler checks the destinations of each plan before it is used.
    """

    #: The moves of the current plan, in order.
    steps: list[MigrationStep]
    #: A message for each goal that the current plan does not reach.
    blockers: list[str]

    def __init__(self, report_progress: Callable[[str], None]) -> None:
        self._report_progress = report_progress
        self._rejected_hosts: dict[str, set[str]]
        self._rejected_hosts = collections.defaultdict(set)
        self._failure_counts: collections.Counter[str] = collections.Counter()
        self._reported_warnings: set[str] = set()
        self._can_probe = True
        self._update_plan()

    def run_migrations(
        self, timeout: float, concurrency: int = 1
    ) -> Iterator[MigrationStep]:
        """Run the steps, and yield each that completes.

        ``blockers`` is final when the iterator is exhausted.

        :param timeout: seconds to wait for one move.
        :param concurrency: the maximum number of moves at one time.
        :raises ServiceUnavailable: if a move times out.
        """
        executor = MoveExecutor(timeout, concurrency, self._report_progress)
        migrations = self._list_unfinished_migrations(self._loader)
        if own := list(filter(server_move.is_own_migration, migrations)):
            executor.finish_migrations(own)
            self._update_plan()
        self._prepare_moves()
        if self._moves:
            self._synchronize_plans()
        while self._moves:
            started_at = timeutils.utcnow().replace(microsecond=0)
            for move, error in executor.run_moves(self._loader, self._moves):
                if error:
                    self._record_failure(move, error, started_at)
                else:
                    yield self._loader.problem.build_step(move)
            # After the last move, this verifies that no work remains.
            self._update_plan()

    @abc.abstractmethod
    def _build_plan(self) -> tuple[MigrationProblemLoader, MigrationPlan]:
        """Read the cloud, and plan the remaining moves."""

    def _prepare_moves(self) -> None:  # noqa: B027
        """Run once before the first move."""

    def _synchronize_plans(self) -> None:
        """Store what the moves were planned on, for Nova's filter to read."""
        synchronizer = plan_sync.PlanSynchronizer()
        plans = map(plan_store.get_plan, self._loader.loaded_stack_ids)
        for plan in filter(None, plans):
            # The filter then checks that stack's moves against its old rows.
            with contextlib.suppress(
                exception.ConfigurationError, exception.ServerUnreachable
            ):
                synchronizer.synchronize_plan(plan)

    def _list_unfinished_migrations(
        self, loader: MigrationProblemLoader
    ) -> list[MigrationInfo]:
        """Return the moves in progress of the servers and drained hosts."""
        busy_ids = {s.id for s in loader.servers.values() if not s.is_stable}
        host_migrations = {
            migration['uuid']: migration['instance_uuid']
            for host in loader.drained_service_hosts
            for migration in nova_api.list_host_migrations(host)
            if migration['status'] not in server_move.FINAL_STATUSES
        }
        # Nova leaves some records unfinished, so the server must be busy too.
        return [
            migration
            for server_id in sorted(busy_ids.union(host_migrations.values()))
            if (server := admin_servers.get_server(server_id))
            and not server.is_stable
            for migration in nova_api.list_migrations(server_id)[:1]
            if migration['status'] not in server_move.FINAL_STATUSES
            and (server_id in busy_ids or migration['uuid'] in host_migrations)
        ]

    def _update_plan(self) -> None:
        while True:
            self._report_progress('Reading the cloud, and planning.')
            self._loader, plan = self._build_plan()
            if not self._exclude_rejected_hosts(plan):
                break
        self._moves, self.blockers = plan.moves, plan.blockers
        self.steps = list(map(self._loader.problem.build_step, plan.moves))
        for warning in plan.warnings:
            if warning not in self._reported_warnings:
                self._reported_warnings.add(warning)
                self._report_progress(warning)

    def _exclude_rejected_hosts(self, plan: MigrationPlan) -> bool:
        """Return whether Nova's filters reject one of the plan's moves."""
        if not self._can_probe:
            return False
        problem = self._loader.problem
        try:
            rejections = destination_check.find_rejections(problem, plan.moves)
        except destination_check.ProbeUnavailable:
            self._can_probe = False
            self._report_progress(
                'The destinations are unchecked: no nova-scheduler with this '
                'release of PlacementTicketFilter has replied.'
            )
            return False
        for message in destination_check.describe_rejections(rejections):
            self._report_progress(message)
        has_new_rejection = False
        for path, host, _ in rejections:
            rejected_hosts = self._rejected_hosts[problem.server_ids[path]]
            has_new_rejection |= host not in rejected_hosts
            rejected_hosts.add(host)
        return has_new_rejection

    def _record_failure(
        self, move: Move, error: str, started_at: datetime.datetime
    ) -> None:
        server_id = self._loader.servers[move.path].id
        rejection = move_rejections.get_rejections([server_id]).get(server_id)
        if rejection and rejection.rejected_at >= started_at:
            error += f' PlacementTicketFilter: {rejection.reason}'
        self._report_progress(
            f'Nova did not move {move.path} from {move.source} to '
            f'{move.destination}: {error}'
        )
        rejected_hosts = self._rejected_hosts[server_id]
        rejected_hosts.add(move.destination)
        self._failure_counts[server_id] += 1
        if self._failure_counts[server_id] >= _MAX_FAILED_DESTINATIONS:
            rejected_hosts.update(self._loader.problem.cloud.by_name)


class RepairTask(MigrationTask):
    """Migrates servers until a stack's hard policies are satisfied.

    :param stack: the name or id of a root stack.
    :param include_soft: also minimize the shortfall of its soft policies.
    :raises InvalidInput: if there is no such stack, or it has no plan.
    """

    def __init__(
        self,
        stack: str,
        report_progress: Callable[[str], None],
        include_soft: bool = False,
    ) -> None:
        self._root_stack_id = stack_lookup.resolve_root_stack_id(stack)
        self._include_soft = include_soft
        plan = plan_store.get_plan(self._root_stack_id)
        if not plan_store.load_document(plan):
            raise exception.InvalidInput(f'Stack {stack} has no placed group.')
        super().__init__(report_progress)

    def _build_plan(self) -> tuple[MigrationProblemLoader, MigrationPlan]:
        loader = MigrationProblemLoader(
            [self._root_stack_id], [], None, self._rejected_hosts
        )
        plan = planner.plan_repair(
            loader.problem, conf.CONF.time_limit, self._include_soft
        )
        # The planner's spreads omit the domains that no server can move to.
        if not plan.blockers and (
            details := loader.describe_violations(plan.destinations)
        ):
            plan = MigrationPlan(
                (), [f'No allowed moves repair this: {d}' for d in details]
            )
        if plan.blockers:
            plan.blockers.extend(loader.problem.describe_blockers())
        return loader, plan


class DrainTask(MigrationTask):
    """Disables compute services, and moves all their servers.

    :param targets: see ``targets.select_hosts``.
    :param allow_violation: see ``planner.plan_drain``.
    :param keeps_local_disks: if True, a server whose evacuation would discard
        a local disk stays where it is.
    :raises InvalidInput: if a target is invalid.
    """

    def __init__(
        self,
        targets: Collection[str],
        report_progress: Callable[[str], None],
        allow_violation: bool = False,
        keeps_local_disks: bool = True,
    ) -> None:
        self._hosts = problem_loader.resolve_targets(targets)
        self._allow_violation = allow_violation
        self._keeps_local_disks = keeps_local_disks
        super().__init__(report_progress)

    def _prepare_moves(self) -> None:
        """Disable the services, unless no server can be moved."""
        if self.blockers and not self.steps:
            return
        if any(move.waived_policies for move in self._moves):
            waivers.validate_configuration()
        loader = self._loader
        # A bare-metal service may also have nodes that are not drained.
        hosts = loader.drained_service_hosts - {
            get_service_host(host)
            for host in loader.problem.cloud.hosts
            if host.service_host and host.name not in loader.drained_hosts
        }
        enabled_hosts = [
            host
            for host in sorted(hosts & loader.services.keys())
            if loader.services[host]['status'] == 'enabled'
        ]
        for host in enabled_hosts:
            nova_api.disable_compute_service(
                loader.services[host]['id'], 'heat-sched drain'
            )
            self._report_progress(
                f'Disabled {host}. To undo that: openstack compute service '
                f'set --enable {host} nova-compute'
            )
        if enabled_hosts and not self.steps:
            # A server may have been scheduled to a host since planning.
            self._update_plan()
        self._report_progress(
            f'Running {format_count(len(self.steps), "move")}.'
        )

    def _build_plan(self) -> tuple[MigrationProblemLoader, MigrationPlan]:
        loader = problem_loader.load_hosts(self._hosts, self._rejected_hosts)
        problem = loader.problem
        if self._keeps_local_disks:
            problem = problem.block_servers(
                filter(problem.loses_local_disk, problem.movable),
                'an evacuation, which discards its local disk, needs --yes',
            )
        plan = planner.plan_drain(
            problem,
            loader.drained_hosts,
            conf.CONF.time_limit,
            self._allow_violation,
        )
        known_hosts = loader.drained_hosts | loader.drained_service_hosts
        plan.blockers.extend(
            f'The servers of {host} cannot be listed: its cell may be down, '
            f'or it has no resource provider.'
            for host in sorted(
                (self._hosts - known_hosts)
                | (loader.drained_service_hosts - loader.services.keys())
            )
        )
        reported_ids = {
            server.id
            for server in loader.servers.values()
            if server.host in loader.drained_hosts
        }
        plan.blockers.extend(
            _describe_migration(migration)
            for migration in self._list_unfinished_migrations(loader)
            if migration['instance_uuid'] not in reported_ids
            and not loader.drained_service_hosts.isdisjoint(
                [migration['source_compute'], migration['dest_compute']]
            )
        )
        return loader, plan


def _describe_migration(migration: MigrationInfo) -> str:
    remedy = (
        '--apply finishes it'
        if server_move.is_own_migration(migration)
        else 'Its requester must confirm it, or it must end'
    )
    return (
        f'Server {migration["instance_uuid"]} has an unfinished '
        f'{migration["migration_type"]} from {migration["source_compute"]} to '
        f'{migration["dest_compute"]}. {remedy}.'
    )
