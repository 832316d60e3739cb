"""Combine Nova's records with a stack's plan, for one scheduling request."""

import functools
from collections.abc import Collection, Iterable, Sequence

from oslo_log import log

from heat_sched_plugins.db.assignment_info import AnyAssignment
from heat_sched_plugins.db.move_store import ExclusiveDomainInfo
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.filters import nova_db
from heat_sched_plugins.filters.move_check import (
    exclusivity,
    peers,
    policy_filters,
    soft_policies,
)
from heat_sched_plugins.filters.move_check.context import (
    MoveContext,
    get_hard_policies,
    get_soft_policies,
)
from heat_sched_plugins.filters.move_check.topology import DomainMap
from heat_sched_plugins.filters.protocols import HostState
from heat_sched_plugins.model import group_ids
from heat_sched_plugins.model.cloud import HOST, Kind
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.request import Policy

LOG = log.getLogger(__name__)


def filter_non_member_hosts(
    hosts: Sequence[HostState],
    exclusive_domains: Iterable[ExclusiveDomainInfo],
) -> Sequence[HostState]:
    """Return the hosts that a server outside the exclusive groups may use."""
    return exclusivity.filter_exclusive_domains(
        hosts, exclusive_domains, nova_db.get_default_zone()
    )


def is_in_exclusive_domain(
    server_uuid: str, exclusive_domains: Sequence[ExclusiveDomainInfo]
) -> bool:
    """Return whether Nova records the server in one of the domains."""
    if not exclusive_domains:
        return False
    instance = nova_db.get_instance_locations({server_uuid}).get(server_uuid)
    if not (instance and instance.host):
        return False
    topology = nova_db.get_topology({row.level for row in exclusive_domains})
    location = topology.get_location(instance.host)
    return any(
        location.get(row.level) == row.domain
        or (row.level, row.domain) == (HOST, instance.node)
        for row in exclusive_domains
    )


def get_required_levels(
    document: PlanDocument, assignment: AnyAssignment
) -> set[str]:
    """Return the levels that checking and recording a move depend on."""
    return {
        *assignment.domains,
        *document.nested_levels,
        *(policy.level for policy in document.policies),
        *(level for level, _domain in document.links),
    }


class FilterRequest:
    """The scheduling request of one member.

    The constructor runs the queries on Nova's databases, so that no lock on
    the heat-sched database is held during them.

    :param assignments: all assignments of the stack.
    :param assignment: that of the server that is being scheduled.
    :param hosts: the candidates.
    """

    def __init__(
        self,
        document: PlanDocument,
        assignments: Sequence[AnyAssignment],
        assignment: AnyAssignment,
        hosts: Sequence[HostState],
    ) -> None:
        #: Why a filter method has removed the last candidates, if one has.
        self.rejection_reason = ''
        self._document = document
        self._get_leaves = functools.cache(document.get_leaves)
        self._assignments = assignments
        self._assignment = assignment
        self._policies = get_hard_policies(document, assignment.path)
        self._exclusive_policies = [
            policy for policy in self._policies if policy.reserves_domains
        ]
        server_uuids = {
            peer.physical_id
            for peer in assignments
            if peer.kind is Kind.SERVER and peer.physical_id
        }
        self._peer_locator = peers.PeerLocator(
            assignments,
            nova_db.get_instance_locations(server_uuids),
            document.node_locations,
        )
        self.topology = nova_db.get_topology(
            get_required_levels(document, assignment), document.node_locations
        )
        self._host_availability: dict[str, bool] = {}
        self._load_host_availability(self._policies)
        self._shared_domains: dict[str, set[str]] = {}
        self._occupied_hosts = self._read_occupied_hosts(hosts)

    @property
    def is_exclusive(self) -> bool:
        """Whether a hard policy of the server reserves its domains."""
        return bool(self._exclusive_policies)

    def load_soft_policy_inputs(self) -> None:
        """Run the further queries that ``sort_by_soft_policies`` needs."""
        policies = get_soft_policies(self._document, self._assignment.path)
        self._load_host_availability(policies)
        for policy in policies:
            if policy.excludes_other_servers:
                hosts = self._get_occupied_hosts(
                    policy, self._host_availability
                )
                domains = self.topology.get_domains(hosts, policy.level)
                self._shared_domains[policy.path] = set(filter(None, domains))

    def sort_by_soft_policies(
        self, context: MoveContext, hosts: Sequence[HostState]
    ) -> Sequence[HostState]:
        """Return the hosts in the order of their cost, least first."""
        return soft_policies.sort_by_soft_cost(
            context, hosts, self._shared_domains
        )

    def build_context(
        self, assignments: Sequence[AnyAssignment], is_first_boot: bool = False
    ) -> MoveContext:
        """Build the input of the policy filters.

        :param assignments: the stack's, possibly newer than the constructor's.
        """
        assignment = self._assignment
        effective = peers.select_effective_assignments(assignments)
        # Even a server that is being replaced may outlive a rollback.
        effective[assignment.path] = assignment
        locations = {
            path: self._get_possible_locations(peer)
            for path, peer in effective.items()
        }
        # Another stack's replacement may be rolled back, as a move may fail.
        for peer in assignments:
            if (
                peer.superseded
                and peer.root_stack_id != assignment.root_stack_id
                and peer is not effective.get(peer.path, peer)
            ):
                locations[peer.path][:0] = self._get_possible_locations(peer)
        current_host = self._peer_locator.get_current_host(assignment)
        locations[assignment.path] = [self.topology.get_location(current_host)]
        instance = self._peer_locator.get_location(assignment)
        return MoveContext(
            document=self._document,
            topology=self.topology,
            assignments=effective,
            locations={
                path: possible
                for path, possible in locations.items()
                if possible
            },
            path=assignment.path,
            node=(instance and instance.node) or assignment.host,
            is_first_boot=is_first_boot,
            host_availability=self._host_availability,
            nested_levels=self._document.nested_levels,
        )

    def filter_by_policies(
        self, context: MoveContext, hosts: Sequence[HostState]
    ) -> Sequence[HostState]:
        """Return the hosts on which no hard policy's shortfall would grow."""
        for policy in self._policies:
            remaining = policy_filters.filter_by_policy(context, policy, hosts)
            self._log_if_exhausted(hosts, remaining, f'policy {policy.path}')
            hosts = remaining
        return hosts

    def filter_by_exclusivity(
        self,
        hosts: Sequence[HostState],
        exclusive_domains: Iterable[ExclusiveDomainInfo],
        incoming_servers: Collection[tuple[AnyAssignment, str]] = (),
        current_host: str | None = None,
    ) -> Sequence[HostState]:
        """Return the hosts that no exclusive policy of any group excludes.

        :param incoming_servers: the assignment and the destination of each
            server that is booting or moving.
        :param current_host: the server's host. Staying on it shares no domain
            that is not shared already.
        """
        root_stack_id = self._assignment.root_stack_id
        # Each stack of a shared group stores the domains of its own members.
        own_policies = {
            (peer_id, group_ids.translate_path(p.path, root_stack_id, peer_id))
            for p in self._exclusive_policies
            for peer_id in {peer.root_stack_id for peer in self._assignments}
        }
        foreign_domains = (
            domain
            for domain in exclusive_domains
            if (domain.root_stack_id, domain.policy) not in own_policies
        )
        remaining = filter_non_member_hosts(hosts, foreign_domains)
        self._log_if_exhausted(
            hosts, remaining, "another group's exclusive policy"
        )
        hosts = remaining
        for policy in self._exclusive_policies:
            occupied_hosts = self._occupied_hosts[policy.path] | {
                destination
                for incoming, destination in incoming_servers
                if not self._is_group_member(policy, incoming)
            }
            occupied_domains = set(
                self.topology.get_domains(occupied_hosts, policy.level)
            )
            domains = self.topology.get_candidate_domains(hosts, policy.level)
            remaining = [
                host
                for host, domain in zip(hosts, domains, strict=True)
                if domain not in occupied_domains
                or self.topology.get_host_name(host) == current_host
            ]
            self._log_if_exhausted(hosts, remaining, f'policy {policy.path}')
            hosts = remaining
        return hosts

    def has_new_neighbors(self, host: HostState) -> bool:
        """Query Nova again for non-members that entered the host's domains."""
        return any(
            occupied - self._occupied_hosts[path]
            for path, occupied in self._read_occupied_hosts([host]).items()
        )

    def _read_occupied_hosts(
        self, hosts: Sequence[HostState]
    ) -> dict[str, set[str]]:
        """Return the hosts with non-members, by exclusive policy path."""
        return {
            policy.path: self._get_occupied_hosts(
                policy, self._get_hosts_in_same_domains(hosts, policy.level)
            )
            for policy in self._exclusive_policies
        }

    def _get_occupied_hosts(
        self, policy: Policy, hosts: Collection[str]
    ) -> set[str]:
        """Return those of ``hosts`` with a server outside the group."""
        member_uuids = [
            peer.physical_id
            for peer in self._assignments
            if peer.physical_id and self._is_group_member(policy, peer)
        ]
        return nova_db.get_occupied_hosts(
            hosts, member_uuids, has_nodes=bool(self._document.node_locations)
        )

    def _load_host_availability(self, policies: Iterable[Policy]) -> None:
        if not self._host_availability and any(
            policy.needs_service_states for policy in policies
        ):
            # Nova has no state for a node, and cannot drain one.
            self._host_availability = {
                **nova_db.get_host_availability(),
                **dict.fromkeys(self._document.node_locations, True),
            }

    def _get_possible_locations(
        self, assignment: AnyAssignment
    ) -> list[DomainMap]:
        if assignment.kind is Kind.VOLUME:
            return [assignment.domains]
        hosts = self._peer_locator.get_possible_hosts(assignment)
        return list(map(self.topology.get_location, hosts))

    def _is_group_member(
        self, policy: Policy, assignment: AnyAssignment
    ) -> bool:
        """As in planning, the stack's superseded servers count as members."""
        root_stack_id = self._assignment.root_stack_id
        if assignment.superseded and assignment.root_stack_id == root_stack_id:
            return True
        path = group_ids.translate_path(
            assignment.path, assignment.root_stack_id, root_stack_id
        )
        return path in self._get_leaves(policy.group)

    def _get_hosts_in_same_domains(
        self, hosts: Sequence[HostState], level: str
    ) -> set[str]:
        """Return every compute host in the candidates' domains."""
        candidate_domains = set(
            self.topology.get_candidate_domains(hosts, level)
        ) - {None}
        all_hosts = self._host_availability
        domains = self.topology.get_domains(all_hosts, level)
        return {
            host
            for host, domain in zip(all_hosts, domains, strict=True)
            if domain in candidate_domains
        }

    def _log_if_exhausted(
        self,
        hosts: Sequence[HostState],
        remaining: Sequence[HostState],
        cause: str,
    ) -> None:
        if hosts and not remaining:
            host_count = format_count(len(hosts), HOST)
            self.rejection_reason = f'{cause} excludes the last {host_count}.'
            LOG.warning(
                'No host for server %s, which is %s of stack %s: %s',
                self._assignment.physical_id,
                self._assignment.path,
                self._assignment.root_stack_id,
                self.rejection_reason,
            )
