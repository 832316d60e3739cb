"""Count each pending assignment exactly once in a snapshot.

In Placement, a pending assignment is first a placeholder, then briefly
nothing, then a server. So its usage is taken from the database, which is read
both before and after Placement, and its consumers are excluded from the
allocations of its host.

The allocations take a request for each host. They are not needed for an
assignment that is PLANNED throughout: Placement's usage has its placeholder.
"""

from collections.abc import Iterator

from heat_sched_plugins.clients import sessions
from heat_sched_plugins.clients.snapshot import Snapshot
from heat_sched_plugins.conductor import placeholders
from heat_sched_plugins.db import assignment_store
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model.cloud import Kind


class PendingUsage:
    """The assignments to count. Create it before the snapshot is read."""

    def __init__(self) -> None:
        self._known_tickets = assignment_store.list_tickets()
        #: By ticket: each row that has been read, as it was last read.
        self._seen_rows = {
            row.ticket: row
            for row in assignment_store.list_pending_assignments()
        }
        #: The assignments that have been PLANNED in every read.
        self._planned_tickets = {
            row.ticket for row in self._seen_rows.values() if _is_planned(row)
        }
        #: The assignments whose usage the snapshot's allocations include.
        self._included_tickets: set[str] = set()
        #: The assignments that were pending at any time during the read.
        self.rows: list[Assignment] = []

    @property
    def consumer_uuids(self) -> set[str]:
        """The Placement consumers that would duplicate ``rows``."""
        return {
            uuid
            for row in self._seen_rows.values()
            for uuid in (row.placeholder_consumer_uuid, row.physical_id)
            if uuid
        }

    def synchronize(self, snapshot: Snapshot) -> None:
        """Set ``rows``, and read the allocations that they require."""
        self._read_rows()
        self._load_allocations(snapshot)
        if self._list_included_tickets(snapshot) and not (
            self._are_placeholders_complete(snapshot)
        ):
            self._planned_tickets.clear()
            self._load_allocations(snapshot)
        self._included_tickets = self._list_included_tickets(snapshot)

    def list_new_rows(self) -> list[Assignment]:
        """Return the assignments that were created after the snapshot."""
        tickets = assignment_store.list_tickets() - self._known_tickets
        if not tickets:
            return []
        return [
            row
            for row in assignment_store.list_pending_or_placed(tickets)
            if row.ticket in tickets
        ]

    def add_new_rows(self) -> None:
        """Add ``list_new_rows`` to ``rows``."""
        new_rows = self.list_new_rows()
        self._known_tickets.update(row.ticket for row in new_rows)
        self.rows = [*self.rows, *new_rows]

    def is_included(self, row: Assignment) -> bool:
        """Return whether the snapshot's usage has that of one of ``rows``."""
        # Cinder counts a volume itself once its scheduler has bound it.
        is_bound_volume = row.kind is Kind.VOLUME and bool(row.physical_id)
        return is_bound_volume or row.ticket in self._included_tickets

    def _read_rows(self) -> None:
        new_tickets = assignment_store.list_tickets() - self._known_tickets
        self.rows = assignment_store.list_pending_or_placed(
            new_tickets.union(self._seen_rows)
        )
        self._seen_rows |= {row.ticket: row for row in self.rows}
        self._known_tickets.update(new_tickets, self._seen_rows)
        self._planned_tickets &= {
            row.ticket for row in self.rows if _is_planned(row)
        }

    def _load_allocations(self, snapshot: Snapshot) -> None:
        """Alternate between Placement and the database, which is read last."""
        while host_names := set(self._iter_unread_hosts(snapshot)):
            snapshot.load_allocations(host_names)
            self._read_rows()

    def _iter_unread_hosts(self, snapshot: Snapshot) -> Iterator[str]:
        for row in self._seen_rows.values():
            host = snapshot.hosts.get(row.host)
            if not host or host.has_allocations:
                continue
            # The allocations of a tree are read together, or not at all.
            root = host.root
            if (
                row.ticket not in self._planned_tickets
                or root.allocations is not None
                or not row.demand.keys() <= (root.summary or {}).keys()
            ):
                yield row.host

    def _list_included_tickets(self, snapshot: Snapshot) -> set[str]:
        return {
            row.ticket
            for row in self.rows
            if (host := snapshot.hosts.get(row.host))
            and not host.has_allocations
        }

    def _are_placeholders_complete(self, snapshot: Snapshot) -> bool:
        """Compare Placement's number of placeholders with the expected one.

        ``nova-manage placement audit`` is one thing that deletes them.
        """
        read_count = sum(
            any(
                row.placeholder_consumer_uuid in (state.allocations or ())
                for state in host.providers
            )
            for row in self._seen_rows.values()
            if (host := snapshot.hosts.get(row.host))
        )
        expected_count = read_count + len(
            self._list_included_tickets(snapshot)
        )
        session = sessions.get_session()
        usages = sessions.get_placement_client().get_json(
            '/usages',
            project_id=str(session.get_project_id()),
            consumer_type=placeholders.CONSUMER_TYPE,
        )['usages']
        usage = usages.get(placeholders.CONSUMER_TYPE, {})
        return bool(usage.get('consumer_count', 0) == expected_count)


def _is_planned(row: Assignment) -> bool:
    return row.state is AssignmentState.PLANNED and bool(
        row.placeholder_consumer_uuid
    )
