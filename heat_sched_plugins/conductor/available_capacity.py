"""The cloud's capacity, less pending assignments and the queue's grants."""

import collections
import functools
from collections.abc import Collection, Mapping

from heat_sched_plugins.clients import sessions
from heat_sched_plugins.clients.host_details import NO_DETAILS, HostDetails
from heat_sched_plugins.conductor import (
    host_hardware,
    provider_allocations,
    published_state,
    required_details,
)
from heat_sched_plugins.conductor.pending_usage import PendingUsage
from heat_sched_plugins.db import (
    domain_store,
    published_documents,
    published_nodes,
    queue_entries,
)
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    ExclusiveDomainRecord,
    QueueEntry,
)
from heat_sched_plugins.db.queue_records import GrantRecord
from heat_sched_plugins.model import group_ids
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.planning.capacity_view import (
    CapacityView,
    ExclusiveDomain,
    ProviderUsage,
    ResourceUsage,
)


class AvailableCapacity:
    """A snapshot of the capacity that is available to one stack.

    :param root_stack_id: '' for the capacity that is available to a new stack.
    :param superseded: the stack's servers that are being replaced or removed.
        They do not count toward the number of servers on a host.
    :param details: what the caller depends on, beyond the bulk data.
    :param policy_paths: the policies that bind the stack's members. It may use
        the domains that other stacks' members make exclusive under them.
    """

    def __init__(
        self,
        root_stack_id: str,
        include_volumes: bool,
        superseded: Collection[Assignment] = (),
        details: HostDetails = NO_DETAILS,
        policy_paths: Collection[str] = (),
    ) -> None:
        self._policy_paths = policy_paths
        self._root_stack_id = root_stack_id
        self._superseded = superseded
        self._includes_hardware = details.hardware
        self._pending = PendingUsage()
        # Read before the final rows, because a grant becomes assignments.
        self._entries = queue_entries.list_other_granted_entries(root_stack_id)
        details |= required_details.get_rule_details(
            published_documents.get_scheduler_rules()
        )
        reader = sessions.get_snapshot_reader(published_nodes.get_nodes)
        self._snapshot = reader.open_snapshot(details)
        self._pending.synchronize(self._snapshot)
        self._excluded_consumers = self._pending.consumer_uuids
        self._base_cloud = published_state.add_published_state(
            self._snapshot.build_cloud(
                include_volumes, self._excluded_consumers
            )
        )
        #: Includes the usage of pending assignments, but not that of grants.
        self.view = self._build_view()

    def refresh_assignments(self) -> None:
        """Add the plans that were committed since, from the database alone.

        Capacity that has been freed since the snapshot stays in use.
        """
        self._entries = queue_entries.list_other_granted_entries(
            self._root_stack_id
        )
        self._pending.add_new_rows()
        self.view = self._build_view()
        for name in ('granted_entries', 'net_of_grants', 'cloud'):
            vars(self).pop(name, None)

    @functools.cached_property
    def granted_entries(self) -> list[QueueEntry]:
        """The entries of other stacks that have a grant and no assignments."""
        planned_ids = {row.traversal_id for row in self._pending.rows}
        return [e for e in self._entries if e.traversal_id not in planned_ids]

    @functools.cached_property
    def net_of_grants(self) -> CapacityView:
        """``view``, with the usage of ``granted_entries`` added."""
        return self.view.add_usage(
            *map(get_granted_usage, self.granted_entries)
        )

    @functools.cached_property
    def cloud(self) -> Cloud:
        return self.net_of_grants.get_cloud_for_stack(self._root_stack_id)

    @functools.cached_property
    def allocations_by_consumer(self) -> Mapping[str, list[ProviderUsage]]:
        """The usage of each Placement consumer in ``view``, by its UUID.

        It is complete for the hosts and consumers of the constructor's
        ``details``.
        """
        usages = collections.defaultdict(list)
        for host_name, host in self._snapshot.hosts.items():
            for state in host.providers:
                nested_name = None if state is host.root else state.name
                server_count = int(not nested_name)
                for uuid, amounts in (state.allocations or {}).items():
                    if uuid not in self._excluded_consumers:
                        usages[uuid].append(
                            ProviderUsage(
                                host_name, amounts, server_count, nested_name
                            )
                        )
        return dict(usages)

    def get_view_for_stack(self, root_stack_id: str) -> CapacityView:
        """Return ``net_of_grants`` without the grant of that stack."""
        return self.view.add_usage(
            *(
                get_granted_usage(entry)
                for entry in self.granted_entries
                if entry.root_stack_id != root_stack_id
            )
        )

    def is_stale(self, hosts: Collection[str] | None) -> bool:
        """Return whether another stack has committed a conflicting plan.

        A new exclusive domain always conflicts.

        :param hosts: those on which a new assignment conflicts; None for all.
        """
        if self._read_other_exclusive_domains() - self.view.exclusive_domains:
            return True
        return any(
            row.root_stack_id != self._root_stack_id
            and (hosts is None or row.host in hosts)
            for row in self._pending.list_new_rows()
        )

    def _build_view(self) -> CapacityView:
        cloud = self._base_cloud
        if self._includes_hardware:
            hardware = host_hardware.read_hardware(self._root_stack_id)
            cloud = hardware.apply_to_cloud(cloud)
        base_view = CapacityView(cloud, self._read_other_exclusive_domains())
        pending_usages = base_view.distribute_demands(
            (
                row.host,
                {}
                if self._pending.is_included(row)
                else provider_allocations.get_demand(row),
            )
            for row in self._pending.rows
            if not self._is_reusable(row)
        )
        superseded_usages = tuple(
            ProviderUsage(row.host, {}, server_count=-1)
            for row in self._superseded
        )
        return base_view.add_usage(
            ResourceUsage(pending_usages + superseded_usages)
        )

    def _is_reusable(self, assignment: Assignment) -> bool:
        return (
            assignment.root_stack_id == self._root_stack_id
            and assignment.state is AssignmentState.INVALIDATED
        )

    def _read_other_exclusive_domains(self) -> frozenset[ExclusiveDomain]:
        return frozenset(
            ExclusiveDomain(row.root_stack_id, row.level, row.domain)
            for row in domain_store.list_exclusive_domains()
            if self._is_foreign(row)
        )

    def _is_foreign(self, row: ExclusiveDomainRecord) -> bool:
        path = group_ids.translate_path(
            row.policy, row.root_stack_id, self._root_stack_id
        )
        return (
            row.root_stack_id != self._root_stack_id
            and group_ids.is_foreign_path(path)
            and path not in self._policy_paths
        )


def get_granted_usage(entry: QueueEntry) -> ResourceUsage:
    """Return the capacity that the grant of a queue entry sets aside."""
    grant = GrantRecord.from_entry(entry)
    return ResourceUsage(
        tuple(ProviderUsage(*fields) for fields in grant.provider_usages),
        frozenset(
            ExclusiveDomain(*fields) for fields in grant.exclusive_domains
        ),
    )
