"""Predict which moves Placement and Nova's filter accept, one at a time."""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins import checker
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.db.serialization import PlanDocument, dump_member
from heat_sched_plugins.filters.move_check import policy_filters, soft_policies
from heat_sched_plugins.filters.move_check.context import MoveContext
from heat_sched_plugins.filters.move_check.topology import (
    DomainMap,
    Topology,
    get_metadata_key,
)
from heat_sched_plugins.model.cloud import HOST, Cloud, Kind
from heat_sched_plugins.model.request import Member, Policy
from heat_sched_plugins.operations.migration.guest_claims import GuestClaims
from heat_sched_plugins.operations.migration.problem import (
    MigrationProblem,
    collect_groups,
)
from heat_sched_plugins.planning import matching


class _Candidate(NamedTuple):
    host: str
    nodename: str


class _CloudTopology(Topology):
    """The topology of a snapshot, which lists each distinct location once."""

    def __init__(self, cloud: Cloud) -> None:
        locations = [h.location for h in cloud.hosts if h.kind is Kind.SERVER]
        metadata = (
            (location[HOST], get_metadata_key(level), domain)
            for location in locations
            for level, domain in location.items()
            if level != HOST
        )
        super().__init__(cloud.all_levels, metadata, '')
        self._distinct_locations = {
            tuple(map(location.get, cloud.levels)): location
            for location in locations
        }.values()

    def iter_locations(self, level: str) -> Iterator[DomainMap]:
        return iter(self._distinct_locations)


class MoveSimulator:
    """The state of a problem after a sequence of moves."""

    def __init__(self, migration_problem: MigrationProblem) -> None:
        #: The problem in which every member is on its initial host.
        self.problem = problem = matching.build_problem(
            migration_problem.request, migration_problem.cloud
        )
        #: The host of each member after the moves so far, by path.
        self.placements = migration_problem.placements
        #: The state of the policies before any move.
        self.assessment = checker.assess(problem, self.placements)
        #: The paths of the hard policies that are violated then.
        self.violated_policies = [
            policy.path
            for policy in problem.request.policies
            if not policy.soft and self.assessment.shortfalls[policy.path]
        ]
        #: By member path, the policies of all groups that contain it.
        self.policies = migration_problem.policies_by_member
        self.guest_claims = GuestClaims(problem)
        self._spread_domains = migration_problem.spread_domains
        self._locations = {h.name: h.location for h in problem.cloud.hosts}
        self._nodes = [h for h in problem.cloud.hosts if h.kind is Kind.SERVER]
        self._topology = _CloudTopology(problem.cloud)
        self._added_usage: dict[str, collections.Counter[str]]
        self._added_usage = collections.defaultdict(collections.Counter)
        self._get_inputs = functools.cache(self._build_inputs)
        self._get_availability = functools.cache(self._sample_availability)
        # By level and domain, the number of all servers (key None) and of the
        # servers of each policy that ``excludes_other_servers``.
        self._occupancy: dict[
            str, dict[str | None, collections.Counter[str | None]]
        ] = {
            policy.level: collections.defaultdict(collections.Counter)
            for policy in problem.request.policies
            if policy.excludes_other_servers
        }
        self._reserving_policies = {
            p.path for p in problem.request.policies if p.reserves_domains
        }
        self._count_initial_occupancy()

    def move_server(self, path: str, host: str) -> None:
        """Apply a move without checking it. The reverse move undoes it."""
        demand = self.problem.shapes[path].demand
        self._added_usage[self.placements[path]].subtract(demand)
        self._added_usage[host].update(demand)
        self.guest_claims.move_server(path, self.placements[path], host)
        self._add_occupancy(path, -1)
        self.placements[path] = host
        self._add_occupancy(path, 1)

    def has_capacity(self, path: str, host: str) -> bool:
        """Return whether the server's demand and claim fit on ``host``."""
        inventory = self.problem.cloud.by_name[host].inventory
        added = self._added_usage[host]
        return all(
            inventory[name].used + added[name] + amount
            <= inventory[name].capacity
            for name, amount in self.problem.shapes[path].demand.items()
        ) and self.guest_claims.accepts_server(path, host)

    def filter_hosts(
        self,
        path: str,
        hosts: Iterable[str],
        ignored_policies: Collection[str] = (),
    ) -> list[str]:
        """Return the hosts to which the filter would let the server move."""
        context = self._build_context(path)
        candidates = self._get_candidates(
            host for host in hosts if self._keeps_exclusivity(path, host)
        )
        for policy in context.policies:
            if policy.path not in ignored_policies:
                candidates = policy_filters.filter_by_policy(
                    context, policy, candidates
                )
        return [candidate.nodename for candidate in candidates]

    def filter_improving_hosts(
        self, path: str, hosts: Iterable[str]
    ) -> list[str]:
        """Return the hosts that reduce each violation of a hard ``spread``."""
        context = self._build_context(path)
        candidates = self._get_candidates(hosts)
        for policy in context.policies:
            if policy.balances_domains:
                candidates = policy_filters.filter_improving_hosts(
                    context, policy, candidates
                )
        return [candidate.nodename for candidate in candidates]

    def select_cheapest_host(self, path: str, hosts: Sequence[str]) -> str:
        """Return the first host with the least cost of soft policies."""
        policies = [p for p in self.policies.get(path, ()) if p.soft]
        if not policies:
            return hosts[0]
        shared_domains = {
            policy.path: {
                domain
                for domain, counts in self._occupancy[policy.level].items()
                if domain and counts[None] > counts[policy.path]
            }
            for policy in policies
            if policy.excludes_other_servers
        }
        return soft_policies.sort_by_soft_cost(
            self._build_context(path),
            self._get_candidates(hosts),
            shared_domains,
        )[0].nodename

    def _get_candidates(self, hosts: Iterable[str]) -> Sequence[_Candidate]:
        return [_Candidate(self._locations[h][HOST], h) for h in hosts]

    def _build_context(self, path: str) -> MoveContext:
        """Return a context that has only the server's policies and peers."""
        request = self.problem.request
        policies = self.policies.get(path, [])
        if any(policy.limits_link_load for policy in policies):
            policies = [
                policy
                for policy in request.policies
                if policy.limits_link_load or policy in policies
            ]
        document, assignments = self._get_inputs(
            tuple(policy.path for policy in policies)
        )
        hosts = {peer: self.placements[peer] for peer in (path, *assignments)}
        availability = self._get_availability(
            frozenset(p.level for p in policies if p.balances_domains)
        ) | {
            self._locations[host][HOST]: not (
                self.problem.cloud.by_name[host].unavailable_reason
            )
            for peer, host in hosts.items()
            if request.members[peer].kind is Kind.SERVER
        }
        return MoveContext(
            document=document,
            topology=self._topology,
            assignments=assignments,
            locations={
                peer: [self._locations[host]] for peer, host in hosts.items()
            },
            path=path,
            node=hosts[path],
            is_first_boot=False,
            host_availability=availability,
            nested_levels=self.problem.cloud.levels,
        )

    def _sample_availability(self, levels: frozenset[str]) -> dict[str, bool]:
        """Return one available host of each domain at ``levels``."""
        hosts = {
            (level, host.get_domain(level)): self._locations[host.name][HOST]
            for level in levels
            for host in self._nodes
            if not host.unavailable_reason
        }
        return dict.fromkeys(hosts.values(), True)

    @functools.cached_property
    def _policies_by_path(self) -> Mapping[str, Policy]:
        return {p.path: p for p in self.problem.request.policies}

    def _build_inputs(
        self, policy_paths: tuple[str, ...]
    ) -> tuple[PlanDocument, dict[str, Assignment]]:
        request = self.problem.request
        policies = tuple(self._policies_by_path[p] for p in policy_paths)
        groups = collect_groups(request, policies)
        members = {
            path: request.members[path]
            for group in groups.values()
            for path in group.members
            if path in self.placements
        }
        document = PlanDocument(
            groups,
            policies,
            spread_domains=self._spread_domains,
            matching_hosts=self.problem.matches,
            links=self.problem.cloud.links,
            pinned_domains={p: m.pinned_domains for p, m in members.items()},
        )
        # The policy filters do not read what a member requests of its host.
        empty_member = dump_member(Member(''))
        return document, {
            path: Assignment(
                root_stack_id='',
                project_id='',
                path=path,
                kind=member.kind,
                state=AssignmentState.PLACED,
                host=str(member.host),
                domains={},
                member=empty_member,
            )
            for path, member in members.items()
        }

    def _count_initial_occupancy(self) -> None:
        members = self.problem.request.members
        member_counts = collections.Counter(self.placements.values())
        for level, domains in self._occupancy.items():
            for host in self._nodes:
                domains[host.get_domain(level)][None] += max(
                    host.server_count - member_counts[host.name], 0
                )
        for path in self.placements if self._occupancy else ():
            if members[path].kind is Kind.SERVER:
                self._add_occupancy(path, 1)

    def _add_occupancy(self, path: str, count: int) -> None:
        location = self._locations[self.placements[path]]
        for level, domains in self._occupancy.items():
            counts = domains[location.get(level)]
            counts[None] += count
            for policy in self.policies.get(path, ()):
                if policy.excludes_other_servers and policy.level == level:
                    counts[policy.path] += count

    def _keeps_exclusivity(self, path: str, host: str) -> bool:
        """Use ``_occupancy``: the real filter queries databases for this."""
        for level, domains in self._occupancy.items():
            if (domain := self._locations[host].get(level)) is None:
                continue
            counts = domains[domain]
            own_policies = {
                policy.path
                for policy in self.policies.get(path, ())
                if policy.reserves_domains and policy.level == level
            }
            if any(counts[None] > counts[own] for own in own_policies) or any(
                count and policy_path in self._reserving_policies
                for policy_path, count in counts.items()
                if policy_path not in own_policies
            ):
                return False
        return True
