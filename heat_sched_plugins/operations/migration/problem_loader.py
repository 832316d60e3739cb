"""Build a ``MigrationProblem`` from the live cloud."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping

from heat_sched_plugins import checker, exception
from heat_sched_plugins.clients import (
    admin_servers,
    locator,
    nova_api,
    sessions,
)
from heat_sched_plugins.clients.admin_servers import ServerInfo
from heat_sched_plugins.clients.host_details import HostDetails
from heat_sched_plugins.clients.network_segments import SegmentReader
from heat_sched_plugins.clients.nova_api import ServerGroupInfo
from heat_sched_plugins.clients.server_group_reader import (
    ServerGroupReader,
    ServerGroupUnreachable,
)
from heat_sched_plugins.conductor import required_details
from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.conductor.shared_capacity import SharedCapacity
from heat_sched_plugins.db import (
    assignment_store,
    domain_store,
    move_store,
    plan_store,
    published_nodes,
)
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.filters.move_check.context import get_hard_policies
from heat_sched_plugins.model import group_ids, policies
from heat_sched_plugins.model.cloud import HOST, ZONE, Cloud, Host, Kind
from heat_sched_plugins.model.request import (
    Group,
    Member,
    Policy,
    PolicyOrigin,
    Request,
)
from heat_sched_plugins.model.scheduler_rules import ASSUMED_RULES
from heat_sched_plugins.operations import stack_lookup
from heat_sched_plugins.operations.migration.problem import (
    Method,
    MigrationProblem,
    get_move_cloud,
)
from heat_sched_plugins.operations.migration.targets import (
    get_service_host,
    select_hosts,
)
from heat_sched_plugins.planning.matching import (
    nova_isolation,
    resource_requests,
)
from heat_sched_plugins.planning.matching.host_filter import HostFilterIndex

_METHODS_BY_STATUS = {
    'ACTIVE': Method.LIVE,
    'PAUSED': Method.LIVE,
    'SHUTOFF': Method.COLD,
}
_EVACUABLE_STATUSES = ('ACTIVE', 'ERROR', 'HARD_REBOOT', 'REBOOT', 'SHUTOFF')


class MigrationProblemLoader:
    """Loads whole stacks and additional servers into ``problem``.

    The paths of a stack are prefixed with its label, so that they are unique.
    The stacks that are linked to one by shared groups are loaded with it.

    :param extra_servers: added unless they are members of the stacks.
    :param drained_hosts: service hosts and nodes that are treated as disabled.
        If such a service is forced down, its servers can be evacuated.
    :param rejected_hosts: by server id, the destinations that Nova rejected.
    :param capacity: a snapshot to use instead of reading one.
    :raises ServerUnreachable: if a stack has a member in a down cell, unless
        a host is drained.
    """

    def __init__(
        self,
        root_stack_ids: Collection[str],
        extra_servers: Collection[ServerInfo],
        drained_hosts: Collection[str] | None,
        rejected_hosts: Mapping[str, Collection[str]],
        capacity: SharedCapacity | None = None,
    ) -> None:
        self._rejected_hosts = rejected_hosts
        self._exclusive_domains = domain_store.list_exclusive_domains()
        self._by_id = {server.id: server for server in extra_servers}
        self._listed_projects: set[str] = set()
        self._get_isolated_hosts = functools.cache(self._find_isolated_hosts)
        linked_sets = _get_linked_sets(root_stack_ids)
        #: The given root stacks, and those that are linked to them.
        self.loaded_stack_ids = sorted(set[str]().union(*linked_sets.values()))
        self._labels = _get_stack_labels(self.loaded_stack_ids)
        capacity = capacity or SharedCapacity.from_plans(
            filter(None, map(plan_store.get_plan, linked_sets)),
            _get_server_details(extra_servers),
        )
        cloud = _add_cells(capacity.available.cloud)
        service_hosts = {
            host.name: get_service_host(host)
            for host in cloud.hosts
            if host.kind is Kind.SERVER
            and drained_hosts
            and (
                host.name in drained_hosts
                or get_service_host(host) in drained_hosts
            )
        }
        #: The names of the drained nodes, and the hosts of their services.
        self.drained_hosts = set(service_hosts)
        self.drained_service_hosts = set(service_hosts.values())
        #: The compute services, by host.
        self.services = nova_api.list_compute_services()
        self._hosts = cloud.by_name
        self._host_index = HostFilterIndex(cloud.hosts)
        self._rules = cloud.rules or ASSUMED_RULES
        self._members: dict[str, Member] = {}
        self._groups: dict[str, Group] = {}
        self._policies: list[Policy] = []
        self._movable: dict[str, str] = {}
        self._spread_domains: dict[str, frozenset[str]] = {}
        self._methods: dict[str, Method] = {}
        self._blockers: dict[str, str] = {}
        self._statuses: list[PlacementStatus] = []
        # By server id, why the policies of its stack cannot be checked.
        self._unchecked: dict[str, str] = {}
        #: By path.
        self.servers: dict[str, ServerInfo] = {}
        #: By the path of each server that is a member of a stack's groups.
        self.root_stack_ids: dict[str, str] = {}

        for root_stack_id, stack_ids in linked_sets.items():
            label = self._labels[root_stack_id]
            try:
                status = stack_lookup.get_placement_status(
                    root_stack_id, capacity, is_complete=True
                )
            except exception.ServerUnreachable as error:
                if not drained_hosts:
                    raise
                self._unchecked |= dict.fromkeys(
                    _iter_constrained_servers(stack_ids),
                    _describe_unreachable_peer(f'stack {label}', error),
                )
                continue
            if status:
                self._add_stack(label, status, stack_ids)
        member_ids = {server.id for server in self.servers.values()}
        for server in extra_servers:
            if server.id not in member_ids:
                path = f'{server.name} ({server.id[:8]})'
                member = Member(path, host=server.host)
                self._add_server(member, server, path, frozenset())
        self._add_server_groups()
        if self._rules.query_placement_for_routed_network_aggregates:
            self._restrict_to_segments()
        self.problem = MigrationProblem(
            Request(self._members, self._groups, tuple(self._policies)),
            get_move_cloud(cloud),
            self._movable,
            self._spread_domains,
            self._methods,
            self._blockers,
            {path: server.id for path, server in self.servers.items()},
        ).disable_hosts(self.drained_hosts)

    def describe_violations(
        self, destinations: Mapping[str, str]
    ) -> list[str]:
        """Return the hard violations that ``audit`` would find after moves.

        :param destinations: the new hosts, by path in ``problem``.
        """
        details = []
        for status in self._statuses:
            placements = {
                path: destinations.get(self._prefix_path(status, path), host)
                for path, host in status.placements.items()
            }
            assessment = checker.assess(status.problem, placements)
            details += [
                assessment.details[policy.path]
                for policy in status.problem.request.policies
                if not policy.soft and assessment.shortfalls[policy.path]
            ]
        return details

    def _prefix_path(self, status: PlacementStatus, path: str) -> str:
        stack_id, path = group_ids.split_path(path, status.plan.root_stack_id)
        return f'{self._labels.get(stack_id, stack_id)}/{path}'

    def _add_stack(
        self, label: str, status: PlacementStatus, stack_ids: frozenset[str]
    ) -> None:
        self._statuses.append(status)
        prefix_path = functools.partial(self._prefix_path, status)
        request, plan = status.problem.request, status.plan
        if plan.project_id not in self._listed_projects and any(
            row.kind is Kind.SERVER and row.physical_id not in self._by_id
            for row in status.assignments.values()
        ):
            self._listed_projects.add(plan.project_id)
            for info in admin_servers.list_servers(tenant_id=plan.project_id):
                self._by_id[info.id] = info
        for path, member in request.members.items():
            assignment = status.assignments[path]
            member = dataclasses.replace(member, path=prefix_path(path))
            server = self._by_id.get(str(assignment.physical_id))
            if (
                server
                and server.project_id == plan.project_id
                and assignment.state is AssignmentState.PLACED
            ):
                self._add_server(member, server, label, stack_ids)
                self.root_stack_ids[member.path] = assignment.root_stack_id
            else:
                self._members[member.path] = member
        for path, group in request.groups.items():
            self._groups[prefix_path(path)] = Group(
                prefix_path(path), tuple(map(prefix_path, group.members))
            )
        if document := plan_store.load_document(plan):
            self._spread_domains |= {
                prefix_path(path): domains
                for path, domains in document.spread_domains.items()
            }
        self._policies += [
            dataclasses.replace(
                policy,
                path=prefix_path(policy.path),
                group=prefix_path(policy.group),
            )
            for policy in request.policies
        ]

    def _add_server(
        self,
        member: Member,
        server: ServerInfo,
        label: str,
        stack_ids: frozenset[str],
    ) -> None:
        zone = server.pinned_zone or member.zone
        if server.has_volumes and (host := self._hosts.get(str(server.host))):
            zone = host.get_domain(ZONE)
        member = dataclasses.replace(
            member,
            flavor=server.flavor,
            boots_from_volume=server.boots_from_volume,
            zone=zone,
        )
        resources = resource_requests.build_resource_request(member)
        avoid_hosts = self._get_isolated_hosts(
            server.project_id, resources.required_traits, stack_ids
        )
        if rejected_hosts := self._rejected_hosts.get(server.id):
            avoid_hosts = avoid_hosts.union(rejected_hosts)
        self._members[member.path] = dataclasses.replace(
            member, avoid_hosts=avoid_hosts
        )
        self.servers[member.path] = server
        method = self._unchecked.get(server.id) or self._select_method(server)
        if isinstance(method, Method):
            self._movable[member.path] = label
            self._methods[member.path] = method
        else:
            self._blockers[member.path] = method

    def _select_method(self, server: ServerInfo) -> Method | str:
        """Return how the server moves, or the reason why it cannot."""
        host = self._hosts.get(str(server.host)) or Host(str(server.host), {})
        if host.service_host:
            return 'it is a bare-metal server'
        name = get_service_host(host)
        service = self.services.get(name)
        if service and service['state'] != 'up':
            if host.name not in self.drained_hosts:
                return f'{name} is down'
            if not service['forced_down']:
                return (
                    f'{name} is down, but may still run it. Power the host '
                    f'off, then run: openstack compute service set --down '
                    f'{name} nova-compute'
                )
            if (
                server.status in _EVACUABLE_STATUSES
                and server.task_state != 'deleting'
            ):
                return Method.EVACUATE
        elif not server.task_state and server.status in _METHODS_BY_STATUS:
            return _METHODS_BY_STATUS[server.status]
        if server.task_state:
            return f'it is busy ({server.task_state})'
        return f'Nova cannot move it while it is {server.status}'

    def _find_isolated_hosts(
        self,
        project_id: str,
        traits: frozenset[str],
        stack_ids: frozenset[str],
    ) -> frozenset[str]:
        """Return the hosts that are dedicated to other projects or stacks."""
        allowed_hosts, _ = self._host_index.filter_hosts(
            nova_isolation.iter_predicates(
                project_id, traits, self._rules, self._host_index
            )
        )
        foreign_domains = collections.defaultdict(set)
        for row in self._exclusive_domains:
            if row.root_stack_id not in stack_ids:
                foreign_domains[row.level].add(row.domain)
        return frozenset(
            name
            for name, host in self._hosts.items()
            if name not in allowed_hosts
            or any(
                host.get_domain(level) in domains
                for level, domains in foreign_domains.items()
            )
        )

    def _restrict_to_segments(self) -> None:
        """Keep each movable server on the segments of its routed networks."""
        reader = SegmentReader(sessions.get_session(), sessions.get_settings())
        paths = {self.servers[path].id: path for path in self._movable}
        for server_id, hosts in reader.get_server_hosts(paths).items():
            path = paths[server_id]
            self._members[path] = dataclasses.replace(
                self._members[path], only_hosts=hosts
            )

    def _add_server_groups(self) -> None:
        """Add the Nova server groups of the movable servers."""
        reader = ServerGroupReader()
        groups = {}
        for path in list(self._movable):
            server = self.servers[path]
            try:
                for group in reader.list_groups(server.id):
                    groups[group['id']] = group, server.project_id
            except ServerGroupUnreachable as error:
                del self._movable[path]
                self._blockers[path] = _describe_unreachable_peer(
                    'its Nova server group', error
                )
        paths_by_id = {server.id: p for p, server in self.servers.items()}
        for group, project_id in groups.values():
            if group['policy'] not in ('affinity', 'anti-affinity'):
                continue
            locations = locator.get_locations(
                (
                    (Kind.SERVER, server_id)
                    for server_id in group['members']
                    if server_id not in paths_by_id
                ),
                project_id,
            )
            for server_id, location in locations.items():
                if location.host:
                    paths_by_id[server_id] = path = f'server {server_id}'
                    self._members[path] = Member(path, host=location.host)
            self._add_server_group(
                group,
                [paths_by_id[i] for i in group['members'] if i in paths_by_id],
            )

    def _add_server_group(
        self, group: ServerGroupInfo, paths: list[str]
    ) -> None:
        if group['policy'] == 'affinity':
            # Nova allows only the hosts that the group already uses.
            members = [self._members[path] for path in paths]
            other_hosts = self._hosts.keys() - {m.host for m in members}
            for member in members if len(members) > 1 else ():
                self._members[member.path] = dataclasses.replace(
                    member, avoid_hosts=member.avoid_hosts | other_hosts
                )
            return
        path = f'server group {group["id"]}'
        limit = int(group['rules'].get('max_server_per_host', 1))
        self._groups[path] = Group(path, tuple(paths))
        self._policies.append(
            policies.parse_policy(
                f'the policy of {path}',
                path,
                {'type': 'anti-affinity', 'max_per_domain': limit},
                PolicyOrigin.NOVA_SERVER_GROUP,
            )
        )


def resolve_targets(targets: Collection[str]) -> set[str]:
    """Return the service hosts and the bare-metal nodes of the targets.

    :raises InvalidInput: as ``targets.select_hosts`` does.
    """
    names = set()
    for target in targets:
        if '=' not in target:
            if not (target and (host := nova_api.find_service_host(target))):
                raise exception.InvalidInput(
                    f'There is no compute host {target}.'
                )
            names.add(host)
    if domain_targets := [target for target in targets if '=' in target]:
        cloud = SharedCapacity([]).available.cloud
        names.update(
            str(cloud.by_name[name].get_domain(HOST))
            for name in select_hosts(cloud, domain_targets)
        )
    return names


def load_hosts(
    hosts: Collection[str], rejected_hosts: Mapping[str, Collection[str]]
) -> MigrationProblemLoader:
    """Load the servers on drained hosts, and their stacks.

    :param hosts: a result of ``resolve_targets``.
    """
    service_hosts = nova_api.list_compute_services()
    servers = {
        server.id: server
        for host in sorted(hosts)
        for server in admin_servers.list_servers(
            **{'host' if host in service_hosts else 'node': host}
        )
        if server.host and (host in service_hosts or server.host == host)
    }
    assignments = assignment_store.list_by_physical_ids(list(servers))
    return MigrationProblemLoader(
        {assignment.root_stack_id for assignment in assignments},
        servers.values(),
        hosts,
        rejected_hosts,
    )


def _add_cells(cloud: Cloud) -> Cloud:
    """Set each host's cell, which only the scheduler's nodes have."""
    nodes = published_nodes.get_nodes([h.uuid for h in cloud.hosts if h.uuid])
    hosts = tuple(
        dataclasses.replace(host, cell=nodes[host.uuid].cell)
        if host.uuid in nodes
        else host
        for host in cloud.hosts
    )
    return dataclasses.replace(cloud, hosts=hosts)


def _describe_unreachable_peer(
    owner: str, error: exception.ServiceUnavailable
) -> str:
    reason = f'the policies of {owner} cannot be checked. {error}'
    return reason.removesuffix('.')


def _get_linked_sets(
    root_stack_ids: Collection[str],
) -> dict[str, frozenset[str]]:
    """Return each set of linked stacks, by its first given ID."""
    linked_sets, visited_ids = {}, set[str]()
    for stack_id in sorted(root_stack_ids):
        if stack_id not in visited_ids:
            view = move_store.read_stack_view(stack_id)
            linked_ids = view.linked_stack_ids if view else ()
            linked_sets[stack_id] = frozenset([stack_id, *linked_ids])
            visited_ids.update(linked_ids)
    return linked_sets


def _iter_constrained_servers(stack_ids: Collection[str]) -> Iterator[str]:
    """Yield the id of each member of the stacks that has a hard policy."""
    for view in filter(None, map(move_store.read_stack_view, stack_ids)):
        for assignment in view.list_assignments():
            if assignment.physical_id and get_hard_policies(
                view.document, assignment.path
            ):
                yield assignment.physical_id


def _get_server_details(servers: Collection[ServerInfo]) -> HostDetails:
    """Return the snapshot details needed to migrate the servers."""
    members = (
        Member(
            server.id,
            flavor=server.flavor,
            boots_from_volume=server.boots_from_volume,
        )
        for server in servers
    )
    return required_details.get_request_details(members, ()) | HostDetails(
        host_names=frozenset(server.host for server in servers if server.host)
    )


def _get_stack_labels(root_stack_ids: Collection[str]) -> dict[str, str]:
    """Return each stack's name, or its id if the name is not unique."""
    names = stack_lookup.get_stack_names() if root_stack_ids else {}
    name_counts = collections.Counter(map(names.get, root_stack_ids))
    return {
        stack_id: names[stack_id]
        if stack_id in names and name_counts[names[stack_id]] == 1
        else stack_id
        for stack_id in sorted(root_stack_ids)
    }
