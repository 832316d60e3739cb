"""Read the live cloud for the capacity commands."""

from collections.abc import Callable, Collection, Mapping, Sequence

from heat_sched_plugins.clients import admin_servers, sessions
from heat_sched_plugins.clients.host_details import ALL_DETAILS, HostDetails
from heat_sched_plugins.cloudfile.workload import Workload
from heat_sched_plugins.conductor import required_details
from heat_sched_plugins.conductor.available_capacity import AvailableCapacity
from heat_sched_plugins.conductor.shared_capacity import SharedCapacity
from heat_sched_plugins.db import (
    assignment_store,
    plan_store,
    published_documents,
)
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.operations import export
from heat_sched_plugins.operations.capacity import (
    cloud_state,
    defragment,
    impact,
)
from heat_sched_plugins.operations.capacity.stack_request import (
    NewStack,
    StackFiles,
)
from heat_sched_plugins.operations.migration import problem_loader
from heat_sched_plugins.operations.migration.problem import (
    MigrationPlan,
    MigrationProblem,
)
from heat_sched_plugins.operations.migration.problem_loader import (
    MigrationProblemLoader,
)
from heat_sched_plugins.operations.migration.tasks import MigrationTask

#: ``defragment --apply`` stops if this many plans leave too little capacity.
_MAX_PLANS = 20


def read_new_stack(files: StackFiles) -> NewStack:
    """Read a template with the cloud's flavors, images and volume types."""
    settings = sessions.get_settings()
    levels = Cloud((), settings.levels, settings.cross_levels).all_levels
    catalog = export.read_catalog(
        published_documents.get_scheduler_rules(),
        sessions.is_in_catalog('Neutron'),
    )
    return NewStack(files, levels, catalog, is_live=True)


def read_available_cloud(stack: NewStack) -> Cloud:
    """Return the capacity that is available to a new stack."""
    return AvailableCapacity(
        '', _needs_volumes(stack), details=_get_details(stack)
    ).cloud


def read_workload() -> Workload:
    """Return the servers, groups and policies of all projects."""
    capacity = SharedCapacity.from_plans(plan_store.list_plans())
    # The loader selects the method of evacuation only for a drained host.
    unavailable_hosts = [
        host.name
        for host in capacity.available.cloud.hosts
        if host.unavailable_reason not in (None, 'reserved')
    ]
    loader = _load_all_servers(capacity, unavailable_hosts, {})
    return cloud_state.build_workload(loader.problem)


def read_lost_hosts(
    targets: Sequence[str],
) -> tuple[MigrationProblem, set[str]]:
    """Return the stacks and servers on the targets, and the targets' hosts."""
    cloud = AvailableCapacity('', sessions.is_in_catalog('Cinder')).cloud
    hosts = impact.select_lost_hosts(cloud, targets)
    service_hosts = problem_loader.resolve_targets(targets)
    loader = problem_loader.load_hosts(service_hosts, {})
    pools = {name for name in hosts if cloud.by_name[name].kind is Kind.VOLUME}
    if volume_stack_ids := {
        plan.root_stack_id
        for plan in (plan_store.list_plans() if pools else ())
        for assignment in assignment_store.list_by_stack(plan.root_stack_id)
        if assignment.host in pools
    }:
        loader = MigrationProblemLoader(
            volume_stack_ids.union(loader.root_stack_ids.values()),
            loader.servers.values(),
            service_hosts,
            {},
        )
    return loader.problem, hosts


class DefragmentTask(MigrationTask):
    """Migrates servers until a new stack fits."""

    def __init__(
        self,
        stack: NewStack,
        time_limit: float,
        report_progress: Callable[[str], None],
    ) -> None:
        self._stack = stack
        self._time_limit = time_limit
        self._plan_count = 0
        super().__init__(report_progress)

    def _build_plan(self) -> tuple[MigrationProblemLoader, MigrationPlan]:
        capacity = SharedCapacity.from_plans(
            plan_store.list_plans(),
            ALL_DETAILS | _get_details(self._stack),
            _needs_volumes(self._stack),
        )
        loader = _load_all_servers(capacity, None, self._rejected_hosts)
        cloud = capacity.available.cloud
        plan = defragment.plan_defragmentation(
            cloud_state.CloudState(cloud, loader.problem),
            self._stack.build_request(cloud),
            self._time_limit,
            self._report_progress,
        ).plan
        self._plan_count += 1
        if plan.moves and self._plan_count > _MAX_PLANS:
            blocker = (
                f'The stack does not fit after {_MAX_PLANS} plans: Nova '
                f'rejects their moves, or other servers take the capacity.'
            )
            return loader, MigrationPlan((), [blocker])
        return loader, plan


def _load_all_servers(
    capacity: SharedCapacity,
    drained_hosts: Collection[str] | None,
    rejected_hosts: Mapping[str, Collection[str]],
) -> MigrationProblemLoader:
    return MigrationProblemLoader(
        [plan.root_stack_id for plan in plan_store.list_plans()],
        [server for server in admin_servers.list_servers() if server.host],
        drained_hosts,
        rejected_hosts,
        capacity,
    )


def _needs_volumes(stack: NewStack) -> bool:
    members = stack.builder.members.values()
    return sessions.is_in_catalog('Cinder') and (
        stack.builder.has_volumes or any(m.new_volumes for m in members)
    )


def _get_details(stack: NewStack) -> HostDetails:
    return required_details.get_request_details(
        stack.builder.members.values(), stack.builder.definitions.policies
    )
