"""What Nova's scheduler reads for every request, and writes for a move."""

import contextlib
import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from oslo_utils import timeutils
from sqlalchemy import orm

from heat_sched_plugins.db import (
    assignment_info,
    assignment_store,
    domain_store,
    linked_stacks,
    plan_store,
)
from heat_sched_plugins.db.documents import StoredPlanDocument
from heat_sched_plugins.db.engine import begin_transaction, read_rows
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    ExclusiveDomainRecord,
    GroupJoin,
    MoveWaiver,
    Plan,
    ShelvedServer,
)
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import group_ids
from heat_sched_plugins.model.cloud import HOST, Kind

#: The maximum time for a move to appear in Nova's database.
MOVE_TTL = datetime.timedelta(minutes=5)
#: After this time, a request that Nova has not finished counts as stuck.
REQUEST_TTL = datetime.timedelta(minutes=5)
#: The statuses of a Nova migration that may have no destination yet.
SCHEDULING_STATUSES = ('accepted', 'pre-migrating')

# These run for every scheduling request, so they are built only once.
_IS_SERVER = Assignment.kind == Kind.SERVER
_IS_ACTIVE = Assignment.state.in_(assignment_store.ACTIVE_STATES)
_EXCLUSIVE_DOMAINS_QUERY = sa.select(
    ExclusiveDomainRecord.root_stack_id,
    ExclusiveDomainRecord.policy,
    ExclusiveDomainRecord.level,
    ExclusiveDomainRecord.domain,
)
_SHELVED_UUIDS_QUERY = sa.select(ShelvedServer.physical_id)
# One statement reads one snapshot. A row with no policy is about the server:
# it has the stack of a member, and no stack for a shelved server.
_SERVER_STATE_QUERY: sa.Executable = sa.union_all(
    _EXCLUSIVE_DOMAINS_QUERY,
    sa.select(Assignment.root_stack_id, sa.null(), sa.null(), sa.null()).where(
        Assignment.physical_id == sa.bindparam('server'),
        _IS_SERVER,
        _IS_ACTIVE,
    ),
    sa.select(sa.null(), sa.null(), sa.null(), sa.null()).where(
        ShelvedServer.physical_id == sa.bindparam('server')
    ),
)


class ExclusiveDomainInfo(NamedTuple):
    """An ``ExclusiveDomainRecord`` as a tuple: ten times faster to load."""

    root_stack_id: str
    policy: str
    level: str
    domain: str


class FilterState(NamedTuple):
    """What the filter needs to classify one scheduling request."""

    exclusive_domains: Sequence[ExclusiveDomainInfo]
    #: The stack of which the server is a member.
    root_stack_id: str | None = None
    #: Whether the server's lease has ended, and it has no new assignment.
    is_released: bool = False


def get_filter_state(server_uuid: str | None = None) -> FilterState:
    """Read the exclusive domains, and the membership of a server if given."""
    rows = (
        read_rows(_SERVER_STATE_QUERY, {'server': server_uuid})
        if server_uuid
        else read_rows(_EXCLUSIVE_DOMAINS_QUERY)
    )
    stack_ids = [row[0] for row in rows if row[1] is None]
    root_stack_id = next(filter(None, stack_ids), None)
    return FilterState(
        [ExclusiveDomainInfo._make(row) for row in rows if row[1] is not None],
        root_stack_id,
        is_released=bool(stack_ids) and not root_stack_id,
    )


def list_member_server_uuids() -> frozenset[str]:
    """Return the UUID of every server in a group, including shelved ones."""
    query = (
        sa.select(Assignment.physical_id)
        .where(_IS_SERVER, _IS_ACTIVE)
        .union(_SHELVED_UUIDS_QUERY)
    )
    with begin_transaction() as session:
        return frozenset(filter(None, session.scalars(query)))


def has_earlier_servers(assignment: Assignment) -> bool:
    """Return whether the assignment may have peers outside its own plan.

    Those are the stack's earlier servers, and the servers of linked stacks.
    """
    is_linked = sa.exists().where(
        (GroupJoin.root_stack_id == assignment.root_stack_id)
        | (GroupJoin.owner_id == assignment.root_stack_id)
    )
    exists_clause = sa.exists().where(
        Assignment.root_stack_id == assignment.root_stack_id,
        Assignment.state == AssignmentState.PLACED,
        Assignment.traversal_id.is_distinct_from(assignment.traversal_id),
        _IS_SERVER,
    )
    with begin_transaction() as session:
        return bool(session.scalar(sa.select(exists_clause | is_linked)))


def list_servers_with_destination() -> set[str]:
    """Return the members whose boot or move has a host in the database."""
    query = sa.select(Assignment.physical_id).where(
        sa.or_(
            Assignment.state == AssignmentState.ACQUIRED,
            Assignment.move_expires_at > timeutils.utcnow(),
        )
    )
    with begin_transaction() as session:
        return set(filter(None, session.scalars(query)))


class StackView:
    """A stack's plan, merged with those of its linked stacks."""

    def __init__(
        self, root_stack_id: str, stored_document: StoredPlanDocument
    ) -> None:
        self.root_stack_id = root_stack_id
        self._stored_document = stored_document
        self._own_document = own = PlanDocument.from_dict(stored_document)
        linked = linked_stacks.read_linked_stacks(root_stack_id, own)
        self._linked_documents = linked.stored_documents
        self.linked_stack_ids = list(linked.stored_documents)
        self.document = linked.merge_document(own, own.groups)

    def list_assignments(
        self, connection: sa.Connection | None = None
    ) -> list[assignment_info.AssignmentInfo]:
        """Read the stack's assignments, and those of its groups' members."""
        viewer_id = self.root_stack_id
        rows = assignment_info.list_by_stack(viewer_id, connection)
        if self.linked_stack_ids:
            groups = self.document.groups.values()
            paths = {path for group in groups for path in group.members}
            for row in assignment_info.list_by_stacks(
                self.linked_stack_ids, connection
            ):
                path = group_ids.translate_path(
                    row.path, row.root_stack_id, viewer_id
                )
                if path in paths:
                    rows.append(row._replace(path=path))
        return rows

    def is_current(self, session: orm.Session) -> bool:
        """Return whether the merged document is still as it was read."""
        plan = session.get(Plan, self.root_stack_id)
        if not plan or plan.document != self._stored_document:
            return False
        own = self._own_document
        linked = linked_stacks.read_linked_stacks(
            self.root_stack_id, own, session=session
        )
        return linked.stored_documents == self._linked_documents or (
            linked.merge_document(own, own.groups) == self.document
        )


def read_stack_view(root_stack_id: str) -> StackView | None:
    """Return the view of a stack, or None if it has no plan."""
    stored_document = plan_store.read_stored_document(root_stack_id)
    return (
        StackView(root_stack_id, stored_document) if stored_document else None
    )


class MoveTransaction:
    """The rows of a stack while the destination of one move is selected."""

    def __init__(self, session: orm.Session, view: StackView) -> None:
        self._session = session
        connection = session.connection()
        self.exclusive_domains = list(
            map(
                ExclusiveDomainInfo._make,
                connection.execute(_EXCLUSIVE_DOMAINS_QUERY).all(),
            )
        )
        self.assignments = view.list_assignments(connection)
        #: False if a plan of the view has changed since the view was read.
        self.is_current = view.is_current(session)

    def iter_incoming_servers(self) -> Iterator[tuple[Assignment, str]]:
        """Yield the pending and moving servers of all stacks.

        Each item is the assignment and the name of its destination host.
        """
        is_pending = Assignment.state.in_(assignment_store.PENDING_STATES)
        is_moving = Assignment.move_expires_at > timeutils.utcnow()
        query = sa.select(Assignment).where(
            _IS_SERVER, sa.or_(is_pending, is_moving)
        )
        for assignment in self._session.scalars(query):
            domains = assignment.move_destination or assignment.domains
            yield assignment, domains[HOST]

    def consume_waiver(self, server_id: str, node: str) -> bool:
        """Delete the waiver of a move to ``node``; return if it was valid."""
        waiver = self._session.get(MoveWaiver, server_id)
        if not waiver or waiver.node != node:
            return False
        self._session.delete(waiver)
        return bool(waiver.expires_at > timeutils.utcnow())

    def record_move(
        self,
        info: assignment_info.AssignmentInfo,
        document: PlanDocument,
        domains: Mapping[str, str],
    ) -> None:
        """Store a move destination, and the exclusive domains it requires.

        :param info: an item of ``self.assignments``.
        :param domains: the domain of the destination host at each level.
        """
        assignment = self._session.get(Assignment, info.ticket)
        if assignment is None:
            return
        assignment.move_destination = dict(domains)
        assignment.move_expires_at = timeutils.utcnow() + MOVE_TTL
        self._session.add_all(
            row
            for row in domain_store.compute_exclusive_domains(
                assignment.root_stack_id, document, [assignment]
            )
            if ExclusiveDomainInfo(
                row.root_stack_id, row.policy, row.level, row.domain
            )
            not in self.exclusive_domains
        )


@contextlib.contextmanager
def begin_move_transaction(
    view: StackView, competing_stack_ids: Iterable[str]
) -> Iterator[MoveTransaction]:
    """Lock the plans of the view and of the other stacks for one transaction.

    No other move of those stacks can be decided until it ends.
    """
    with begin_transaction() as session:
        plan_store.lock_plans(
            session,
            {view.root_stack_id, *view.linked_stack_ids, *competing_stack_ids},
        )
        yield MoveTransaction(session, view)
