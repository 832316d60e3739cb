"""The ORM models of the heat-sched database.

Table names, column names and enum strings are a stored format: services of
the previous release keep running during ``db sync``. Where an attribute has
another name than its column, ``mapped_column`` names the column.
"""

import datetime
import enum
import hashlib
import json
from typing import Any

import sqlalchemy as sa
from oslo_db.sqlalchemy import types
from oslo_utils import uuidutils
from sqlalchemy import orm
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Mapped, mapped_column

from heat_sched_plugins.db.documents import (
    StoredGrant,
    StoredJob,
    StoredLeaseSpec,
    StoredMember,
    StoredNewVolume,
    StoredPlanDocument,
)
from heat_sched_plugins.model.cloud import Kind

#: The ``spec_hash`` of an assignment for a server that is being unshelved.
UNSHELVE_SPEC_HASH = 'returning'


class _NullableJson(types.JsonEncodedType):
    """JSON that, unlike ``JsonEncodedDict``, stores None as SQL NULL."""

    cache_ok = True

    def process_bind_param(
        self, value: object, dialect: sa.Dialect
    ) -> str | None:
        return None if value is None else json.dumps(value)


_UUID = sa.String(36)
_NAME = sa.String(255)
_JSON = types.JsonEncodedDict(mysql_as_long=True)
_NULLABLE_JSON = _NullableJson(mysql_as_long=True)


def compute_digest(text: str) -> str:
    """Return a 32-character hexadecimal digest of ``text``."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _build_enum_type(enum_class: type[enum.Enum]) -> sa.Enum:
    """Return a column type that stores each member's value in upper case."""
    return sa.Enum(
        enum_class,
        native_enum=False,
        length=16,
        values_callable=lambda members: [m.value.upper() for m in members],
    )


class AssignmentState(enum.Enum):
    """The state of an assignment. The values are stored."""

    #: Capacity is allocated, and Heat has not started to create the member.
    PLANNED = 'planned'
    #: Capacity is still allocated, but a new plan is being made, so the
    #: assignment cannot be acquired.
    INVALIDATED = 'withdrawn'
    #: The member is being created.
    ACQUIRED = 'claimed'
    #: The member exists.
    PLACED = 'placed'
    #: Nova or Cinder failed to create the member. Plans avoid the host.
    FAILED = 'refused'


class LeaseState(enum.Enum):
    """The state of a lease. The values are stored, and are public."""

    RUNNING = 'running'
    #: The owner has been notified of the release time.
    NOTICED = 'noticed'
    RELEASING = 'releasing'
    RELEASED = 'released'


class QueueState(enum.Enum):
    """The state of a queue entry. The values are stored."""

    WAITING = 'waiting'
    #: An engine is to plan the stack now.
    DISPATCHED = 'called'
    #: The stack is planned or rejected, and its deferred resources have yet
    #: to be retriggered.
    COMPLETED = 'answered'


class Base(orm.MappedAsDataclass, orm.DeclarativeBase, eq=False):
    """The base class of the models.

    Rows must be hashable, because neutron-lib adds the rows of every session
    to a set.
    """


class Plan(Base, kw_only=True):
    """The groups and policies of one root stack."""

    __tablename__ = 'plans'

    root_stack_id: Mapped[str] = mapped_column(
        'root_id', _UUID, primary_key=True
    )
    project_id: Mapped[str] = mapped_column(_NAME)
    #: The traversal for which the document was last updated.
    traversal_id: Mapped[str | None] = mapped_column(
        'operation', _UUID, default=None
    )
    #: Empty if no plan of the stack has been committed.
    document: Mapped[StoredPlanDocument | None] = mapped_column(
        _JSON, default=None
    )
    #: A rejection applies to the rest of its traversal.
    rejected_traversal_id: Mapped[str | None] = mapped_column(
        'refused_operation', _UUID, default=None
    )
    rejection_reason: Mapped[str | None] = mapped_column(
        'refusal', sa.Text, default=None
    )


class Assignment(Base, kw_only=True):
    """The current or planned host of one server or volume."""

    __tablename__ = 'slots'
    __table_args__ = (sa.Index('ix_slots_path', 'root_id', 'path_digest'),)

    ticket: Mapped[str] = mapped_column(
        _UUID, primary_key=True, default_factory=uuidutils.generate_uuid
    )
    root_stack_id: Mapped[str] = mapped_column('root_id', _UUID)
    project_id: Mapped[str] = mapped_column(_NAME)
    path: Mapped[str] = mapped_column(sa.Text)
    #: Paths are too long to index, and MySQL would ignore their case.
    path_digest: Mapped[str] = mapped_column(sa.String(32), init=False)
    kind: Mapped[Kind] = mapped_column(_build_enum_type(Kind))
    state: Mapped[AssignmentState] = mapped_column(
        _build_enum_type(AssignmentState), index=True
    )
    #: The hypervisor or the Cinder pool, and its domain at each level.
    host: Mapped[str] = mapped_column(_NAME)
    domains: Mapped[dict[str, str]] = mapped_column(_JSON)
    member: Mapped[StoredMember] = mapped_column(_JSON)
    #: The hash of the scheduling properties that the plan assumed. A member
    #: with another hash is planned again.
    spec_hash: Mapped[str] = mapped_column(
        'fingerprint', sa.String(32), default=''
    )
    #: For a server to create, the key of its ``HostObservationRecord``.
    request_digest: Mapped[str | None] = mapped_column(
        sa.String(32), default=None
    )
    #: False for a volume that only has to be in the zone of its server.
    requires_ticket: Mapped[bool] = mapped_column('ticketed', default=True)
    #: The member is being replaced or removed. It uses capacity, but no
    #: policy applies to it.
    superseded: Mapped[bool] = mapped_column(default=False)
    #: The Heat resource that has acquired the assignment.
    resource_uuid: Mapped[str | None] = mapped_column(
        'owner', _UUID, index=True, default=None
    )
    #: The server or volume. The scheduler sets it when it binds the ticket.
    physical_id: Mapped[str | None] = mapped_column(
        _UUID, index=True, default=None
    )
    #: The traversal that creates the member, and the stack that runs it.
    traversal_id: Mapped[str | None] = mapped_column(
        'operation', _UUID, default=None
    )
    traversal_stack_id: Mapped[str | None] = mapped_column(
        'operation_stack', _UUID, default=None
    )
    #: The amount of each resource class.
    demand: Mapped[dict[str, int]] = mapped_column(_JSON, default_factory=dict)
    #: The volumes that the member's create adds to its project's quota usage.
    new_volumes: Mapped[list[StoredNewVolume] | None] = mapped_column(
        _NULLABLE_JSON, default=None
    )
    #: The Placement consumer of the placeholder allocation.
    placeholder_consumer_uuid: Mapped[str | None] = mapped_column(
        'hold', _UUID, default=None
    )
    expires_at: Mapped[datetime.datetime | None] = mapped_column(default=None)
    #: The domains that Nova's scheduler has selected for a move, and the time
    #: until which they count without a migration record in Nova.
    move_destination: Mapped[dict[str, str] | None] = mapped_column(
        'intent', _JSON, default=None
    )
    move_expires_at: Mapped[datetime.datetime | None] = mapped_column(
        'intent_until', default=None
    )
    #: Set if the server claims NUMA nodes or PCI devices; see
    #: ``db.pending_guests``.
    guest_spec: Mapped[dict[str, Any] | None] = mapped_column(
        _NULLABLE_JSON, default=None
    )

    def __post_init__(self) -> None:
        self.path_digest = compute_digest(self.path)

    @property
    def is_bare_metal(self) -> bool:
        """Whether a new server takes a whole node, and so uses no memory.

        Its domain at the level ``host`` is the node, not the compute service.
        """
        return 'MEMORY_MB' not in self.demand

    @property
    def is_unshelve(self) -> bool:
        """Whether the member is a shelved server, rather than a new one."""
        return self.spec_hash == UNSHELVE_SPEC_HASH


class ExclusiveDomainRecord(Base, kw_only=True):
    """A domain that only the group of a hard ``exclusive`` policy may use."""

    __tablename__ = 'fences'

    id: Mapped[int] = mapped_column(primary_key=True, init=False)
    root_stack_id: Mapped[str] = mapped_column('root_id', _UUID, index=True)
    #: The path of the policy.
    policy: Mapped[str] = mapped_column(sa.Text)
    level: Mapped[str] = mapped_column(_NAME)
    domain: Mapped[str] = mapped_column(_NAME)


class GroupJoin(Base, kw_only=True):
    """A shared group of another stack in which a stack has members.

    It indexes the plan documents; see ``db.linked_stacks``.
    """

    __tablename__ = 'group_joins'

    root_stack_id: Mapped[str] = mapped_column(
        'root_id', _UUID, primary_key=True
    )
    group_id: Mapped[str] = mapped_column(sa.String(128), primary_key=True)
    #: The root stack that defines the group.
    owner_id: Mapped[str] = mapped_column(_UUID, index=True)


class RetainedNovaGroup(Base, kw_only=True):
    """A converted Nova server group that has servers outside our group."""

    __tablename__ = 'retained_nova_groups'

    #: The group that has replaced it.
    group_id: Mapped[str] = mapped_column(sa.String(128), primary_key=True)
    nova_group_id: Mapped[str] = mapped_column(_UUID)
    project_id: Mapped[str] = mapped_column(_NAME)


class MoveWaiver(Base, kw_only=True):
    """The permission for one move; see ``db.move_waivers``."""

    __tablename__ = 'move_waivers'

    physical_id: Mapped[str] = mapped_column(_UUID, primary_key=True)
    node: Mapped[str] = mapped_column(_NAME)
    expires_at: Mapped[datetime.datetime] = mapped_column()


class MoveRejection(Base, kw_only=True):
    """The last rejected move of a server; see ``db.move_rejections``."""

    __tablename__ = 'move_rejections'

    physical_id: Mapped[str] = mapped_column(_UUID, primary_key=True)
    root_stack_id: Mapped[str] = mapped_column('root_id', _UUID, index=True)
    reason: Mapped[str] = mapped_column(sa.Text)
    rejected_at: Mapped[datetime.datetime] = mapped_column()


class ReportedViolation(Base, kw_only=True):
    """A violated policy; see ``db.reported_violations``."""

    __tablename__ = 'reported_violations'

    root_stack_id: Mapped[str] = mapped_column(
        'root_id', _UUID, primary_key=True
    )
    path_digest: Mapped[str] = mapped_column(sa.String(32), primary_key=True)
    path: Mapped[str] = mapped_column(sa.Text)


class PlanCounter(Base, kw_only=True):
    """A number of plans or rejections; see ``db.plan_counters``."""

    __tablename__ = 'plan_counters'

    name: Mapped[str] = mapped_column(sa.String(32), primary_key=True)
    label: Mapped[str] = mapped_column(sa.String(32), primary_key=True)
    event_count: Mapped[int] = mapped_column(sa.BigInteger, default=0)
    total_seconds: Mapped[float] = mapped_column(
        sa.Double(asdecimal=False), default=0.0
    )


class LockRequest(Base, kw_only=True):
    """A request for a FIFO lock; see ``db.locks``."""

    __tablename__ = 'turns'
    __table_args__ = {'sqlite_autoincrement': True}

    id: Mapped[int] = mapped_column(
        sa.BigInteger().with_variant(sa.Integer, 'sqlite'),
        primary_key=True,
        init=False,
    )
    lock_name: Mapped[str] = mapped_column('queue', sa.String(64), index=True)
    #: Equal to ``lock_name`` while this request holds the lock.
    held_name: Mapped[str | None] = mapped_column(
        'holding', sa.String(64), unique=True, default=None
    )
    project_id: Mapped[str | None] = mapped_column(_NAME, default=None)
    expires_at: Mapped[datetime.datetime] = mapped_column()


class LeaseRecord(Base, kw_only=True):
    """One ``lease`` policy of a stack that has been placed."""

    __tablename__ = 'tenures'

    root_stack_id: Mapped[str] = mapped_column(
        'root_id', _UUID, primary_key=True
    )
    path_digest: Mapped[str] = mapped_column(
        sa.String(32), primary_key=True, init=False
    )
    path: Mapped[str] = mapped_column(sa.Text)
    project_id: Mapped[str] = mapped_column(_NAME)
    spec: Mapped[StoredLeaseSpec] = mapped_column('terms', _JSON)
    state: Mapped[LeaseState] = mapped_column(
        'stage',
        _build_enum_type(LeaseState),
        index=True,
        default=LeaseState.RUNNING,
    )
    started_at: Mapped[datetime.datetime] = mapped_column()
    expires_at: Mapped[datetime.datetime | None] = mapped_column(default=None)
    preemptible: Mapped[bool] = mapped_column(default=False)
    #: Set by the notice: the release time, and whether it is a preemption.
    release_at: Mapped[datetime.datetime | None] = mapped_column(default=None)
    preempted: Mapped[bool] = mapped_column(default=False)
    #: The last traversal that planned before the release. It cannot restart
    #: the lease.
    release_traversal_id: Mapped[str | None] = mapped_column(
        'ended_in', _UUID, default=None
    )

    def __post_init__(self) -> None:
        self.path_digest = compute_digest(self.path)


class ShelvedServer(Base, kw_only=True):
    """A server whose assignment was deleted by the release of its lease."""

    __tablename__ = 'shelved'

    physical_id: Mapped[str] = mapped_column(_UUID, primary_key=True)
    root_stack_id: Mapped[str] = mapped_column('root_id', _UUID, index=True)
    resource_uuid: Mapped[str | None] = mapped_column(
        'owner', _UUID, index=True
    )
    #: Copied from the assignment, with ``previous_host`` added.
    member: Mapped[StoredMember] = mapped_column(_JSON)


class QueueEntry(Base, kw_only=True):
    """A root stack whose resources are deferred until it is dispatched."""

    __tablename__ = 'waiters'

    id: Mapped[int] = mapped_column(primary_key=True, init=False)
    root_stack_id: Mapped[str] = mapped_column('root_id', _UUID, unique=True)
    project_id: Mapped[str] = mapped_column(_NAME)
    #: The traversal that waits, and the stack that runs it.
    traversal_id: Mapped[str] = mapped_column('operation', _UUID)
    traversal_stack_id: Mapped[str] = mapped_column('operation_stack', _UUID)
    state: Mapped[QueueState] = mapped_column(
        'status', _build_enum_type(QueueState), default=QueueState.WAITING
    )
    enqueued_at: Mapped[datetime.datetime] = mapped_column('since')
    #: When the entry is dispatched even without a grant.
    deadline: Mapped[datetime.datetime] = mapped_column()
    reason: Mapped[str] = mapped_column(sa.Text)
    #: See ``db.queue_records``. None if it waits only for its deadline.
    job: Mapped[StoredJob | None] = mapped_column(_NULLABLE_JSON, default=None)
    #: The capacity that is granted, or that a preemption is freeing.
    grant: Mapped[StoredGrant | None] = mapped_column(
        'room', _NULLABLE_JSON, default=None
    )
    #: The queue position that was last reported to the owner.
    position: Mapped[int | None] = mapped_column('place', default=None)
    retriggered_at: Mapped[datetime.datetime | None] = mapped_column(
        'woken_at', default=None
    )


class ProjectUsage(Base, kw_only=True):
    """The past usage of a project, in weighted seconds that decay."""

    __tablename__ = 'usages'

    project_id: Mapped[str] = mapped_column(_NAME, primary_key=True)
    amount: Mapped[float] = mapped_column(sa.Double(asdecimal=False))


class PeriodicTaskRun(Base, kw_only=True):
    """The last run of one periodic task of the lease manager."""

    __tablename__ = 'ticks'

    task_name: Mapped[str] = mapped_column(
        'chore', sa.String(16), primary_key=True
    )
    finished_at: Mapped[datetime.datetime] = mapped_column('done_at')


class PublishedDocument(Base, kw_only=True):
    """State that Nova's scheduler publishes because no API shows it."""

    __tablename__ = 'published_documents'

    topic: Mapped[str] = mapped_column(sa.String(32), primary_key=True)
    name: Mapped[str] = mapped_column(_NAME, primary_key=True)
    document: Mapped[dict[str, Any]] = mapped_column(_JSON)
    digest: Mapped[str] = mapped_column(sa.String(32))
    changed_at: Mapped[datetime.datetime] = mapped_column()
    #: Equal to ``changed_at``, except for rules, where it is a heartbeat.
    published_at: Mapped[datetime.datetime] = mapped_column()


class HostObservationRecord(Base, kw_only=True):
    """A serialized ``model.host_observation.HostObservation``."""

    __tablename__ = 'host_observations'

    request_digest: Mapped[str] = mapped_column(
        sa.String(32), primary_key=True
    )
    document: Mapped[dict[str, Any]] = mapped_column(_JSON)
    expires_at: Mapped[datetime.datetime] = mapped_column(index=True)


class LayoutRequest(Base, kw_only=True):
    """A request to nova-scheduler; see ``db.layout_requests``."""

    __tablename__ = 'layout_requests'

    id: Mapped[str] = mapped_column(
        _UUID, primary_key=True, default_factory=uuidutils.generate_uuid
    )
    #: None for all compute nodes.
    node_names: Mapped[list[str] | None] = mapped_column(_NULLABLE_JSON)
    tickets: Mapped[list[str] | None] = mapped_column(_NULLABLE_JSON)
    expires_at: Mapped[datetime.datetime] = mapped_column()
    #: The moves to probe: by server UUID, the UUIDs of compute nodes.
    destinations: Mapped[dict[str, list[str]] | None] = mapped_column(
        _NULLABLE_JSON, default=None
    )
    is_accepted: Mapped[bool] = mapped_column(default=False)
    #: Compressed JSON.
    reply: Mapped[bytes | None] = mapped_column(
        sa.LargeBinary().with_variant(mysql.LONGBLOB, 'mysql', 'mariadb'),
        default=None,
    )
