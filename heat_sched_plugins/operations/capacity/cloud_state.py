"""A cloud with all its servers, and its conversion to and from a file."""

from typing import NamedTuple

from heat_sched_plugins import exception
from heat_sched_plugins.cloudfile import workload as workload_file
from heat_sched_plugins.cloudfile.workload import ServerState, Workload
from heat_sched_plugins.model.cloud import Catalog, Cloud, Kind
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.operations.migration.problem import (
    Method,
    MigrationProblem,
    get_move_cloud,
)
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    ExclusiveDomain,
)

_UNMOVABLE = 'none'


class CloudState(NamedTuple):
    """The input of the capacity commands."""

    #: As a new stack sees it: exclusive domains are unavailable.
    cloud: Cloud
    #: It may exceed the size that a solver accepts; see ``select_stacks``.
    problem: MigrationProblem


def load_cloud_state(
    path: str, needs_servers: bool = True
) -> tuple[CloudState, Catalog]:
    """Read a cloud file.

    :raises InvalidInput: if it is invalid, or if ``needs_servers`` is set and
        it has no ``servers`` key.
    """
    cloud, catalog, workload = workload_file.load_workload(path)
    if needs_servers and not workload:
        raise exception.InvalidInput(
            f'Cloud file {path} has no "servers". Write it with: heat-sched '
            f'cloud export --stacks'
        )
    workload = workload or Workload(Request({}), {})
    try:
        matching.validate_groups(workload.request.groups)
    except exception.InvalidInput as error:
        raise exception.InvalidInput(f'Cloud file {path}: {error}') from None
    return build_state(cloud, workload), catalog


def load_problem(path: str) -> MigrationProblem:
    """Return the problem of all servers in a cloud file."""
    return load_cloud_state(path)[0].problem


def build_state(cloud: Cloud, workload: Workload) -> CloudState:
    """Return the state of a cloud on which ``workload`` runs."""
    request, servers = workload.request, workload.servers
    exclusive_domains = frozenset(
        ExclusiveDomain(policy.path, policy.level, domain)
        for policy in request.policies
        for domain in policy.compute_reserved_domains(
            cloud.get_host(str(request.members[path].host)).location
            for path in request.get_leaves(policy.group)
            if path in servers
        )
    )
    problem = MigrationProblem(
        request,
        get_move_cloud(cloud),
        {p: s.stack for p, s in servers.items() if s.move != _UNMOVABLE},
        workload.spread_domains,
        methods={
            path: Method(server.move)
            for path, server in servers.items()
            if server.move != _UNMOVABLE
        },
        blockers={p: s.blocker for p, s in servers.items() if s.blocker},
        server_ids={p: s.id for p, s in servers.items() if s.id},
    )
    view = CapacityView(cloud, exclusive_domains)
    return CloudState(view.get_cloud_for_stack(''), problem)


def build_workload(problem: MigrationProblem) -> Workload:
    """Return what a cloud file stores of a problem."""
    servers = {
        path: ServerState(
            problem.movable.get(path, path),
            problem.server_ids.get(path, ''),
            problem.get_method(path).value
            if path in problem.movable
            else _UNMOVABLE,
            problem.blockers.get(path, ''),
        )
        for path, member in sorted(problem.request.members.items())
        if member.kind is Kind.SERVER
    }
    return Workload(problem.request, servers, problem.spread_domains)
