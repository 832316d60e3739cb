"""Queries and state transitions of lease records.

A lease moves from RUNNING through NOTICED and RELEASING to RELEASED. A notice
of preemption can be cancelled. Writers hold the lock of the root stack.
"""

import dataclasses
import datetime
from collections.abc import Iterable
from typing import Any, cast

import sqlalchemy as sa

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.documents import StoredLeaseSpec
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    LeaseRecord,
    LeaseState,
    ShelvedServer,
    compute_digest,
)
from heat_sched_plugins.model.cloud import Kind

#: Selects the leases whose capacity will or may become free.
_IS_RECLAIMABLE = sa.and_(
    LeaseRecord.state != LeaseState.RELEASED,
    sa.or_(
        LeaseRecord.preemptible,
        LeaseRecord.expires_at.is_not(None),
        LeaseRecord.state == LeaseState.RELEASING,
    ),
)


@dataclasses.dataclass(frozen=True)
class LeaseSpec:
    """The JSON in ``LeaseRecord.spec``. The field names are its keys."""

    #: The policy's properties, as ``policies.serialize_policy`` returns them.
    properties: dict[str, Any]
    #: The lifetime. A named one is resolved once, when it is requested.
    seconds: int | None
    #: The paths of the servers that may be released.
    servers: list[str]
    #: The subset of ``servers`` that may be deleted.
    deletable: list[str]

    def to_dict(self) -> StoredLeaseSpec:
        """Return the stored form."""
        return cast(StoredLeaseSpec, dataclasses.asdict(self))


def get_lease_spec(lease: LeaseRecord) -> LeaseSpec:
    """Deserialize ``lease.spec``."""
    return LeaseSpec(**lease.spec)


def get_lease(root_stack_id: str, path: str) -> LeaseRecord | None:
    """Return the lease of the policy at ``path``, or None."""
    return engine.select_first_row(
        LeaseRecord, *_match_key(root_stack_id, path)
    )


def list_leases_by_stack(root_stack_id: str) -> list[LeaseRecord]:
    """Return the leases of a root stack, in any state."""
    return engine.select_rows(
        LeaseRecord, LeaseRecord.root_stack_id == root_stack_id
    )


def list_expiring_leases(time: datetime.datetime) -> list[LeaseRecord]:
    """Return the RUNNING leases that expire at or before ``time``."""
    return engine.select_rows(
        LeaseRecord,
        LeaseRecord.state == LeaseState.RUNNING,
        LeaseRecord.expires_at <= time,
    )


def list_noticed_leases(*, preempted: bool) -> list[LeaseRecord]:
    """Return the leases with a notice of preemption, or else of expiry."""
    return engine.select_rows(
        LeaseRecord,
        LeaseRecord.state == LeaseState.NOTICED,
        LeaseRecord.preempted.is_(preempted),
    )


def list_releasing_leases() -> list[LeaseRecord]:
    """Return the leases whose release is in progress."""
    return engine.select_rows(
        LeaseRecord, LeaseRecord.state == LeaseState.RELEASING
    )


def list_reclaimable_leases() -> list[LeaseRecord]:
    """Return the unreleased leases that expire, are preemptible or ending."""
    return engine.select_rows(LeaseRecord, _IS_RECLAIMABLE)


def list_assignments_of_reclaimable_stacks() -> list[Assignment]:
    """Return all assignments of the stacks that have a reclaimable lease."""
    stack_ids = sa.select(LeaseRecord.root_stack_id).where(_IS_RECLAIMABLE)
    return engine.select_rows(
        Assignment, Assignment.root_stack_id.in_(stack_ids)
    )


def has_leases() -> bool:
    """Return whether any stack has a lease, in any state."""
    return engine.select_first_row(LeaseRecord) is not None


def has_preemptible_leases() -> bool:
    """Return whether any unreleased lease is preemptible."""
    lease = engine.select_first_row(
        LeaseRecord,
        LeaseRecord.preemptible.is_(True),
        LeaseRecord.state != LeaseState.RELEASED,
    )
    return lease is not None


def is_lease_unchanged(lease: LeaseRecord) -> bool:
    """Return whether the stored lease still matches the copy ``lease``."""
    stored = get_lease(lease.root_stack_id, lease.path)
    return (
        stored is not None
        and stored.state == lease.state
        and stored.spec == lease.spec
        and stored.started_at == lease.started_at
        and stored.release_at == lease.release_at
    )


def filter_releasable_assignments(
    lease: LeaseRecord, assignments: Iterable[Assignment]
) -> list[Assignment]:
    """Return the assignments of the servers that ``lease`` may release."""
    paths = set(get_lease_spec(lease).servers)
    return [
        assignment
        for assignment in assignments
        if assignment.root_stack_id == lease.root_stack_id
        and assignment.path in paths
        and assignment.kind is Kind.SERVER
        and assignment.state is not AssignmentState.FAILED
        and not assignment.superseded
    ]


def save_lease(lease: LeaseRecord) -> None:
    """Insert ``lease``, replacing any lease with the same stack and path."""
    engine.replace_rows(lease)


def delete_lease(root_stack_id: str, path: str) -> None:
    """Delete the lease of the policy at ``path``, if it exists."""
    engine.delete_rows(LeaseRecord, *_match_key(root_stack_id, path))


def mark_noticed(
    lease: LeaseRecord, release_at: datetime.datetime, preempted: bool
) -> None:
    """Move a RUNNING lease to NOTICED."""
    _update_lease(
        lease,
        state=LeaseState.NOTICED,
        release_at=release_at,
        preempted=preempted,
    )


def mark_running(lease: LeaseRecord) -> None:
    """Move a NOTICED lease back to RUNNING."""
    _update_lease(
        lease, state=LeaseState.RUNNING, release_at=None, preempted=False
    )


def mark_releasing(
    lease: LeaseRecord, release_at: datetime.datetime, traversal_id: str | None
) -> None:
    """Move a NOTICED lease to RELEASING.

    :param traversal_id: the traversal of the stack's last plan, which may not
        undo this release.
    """
    _update_lease(
        lease,
        state=LeaseState.RELEASING,
        release_at=release_at,
        release_traversal_id=traversal_id,
    )


def mark_released(lease: LeaseRecord) -> None:
    """Move a RELEASING lease to RELEASED."""
    _update_lease(lease, state=LeaseState.RELEASED)


def delete_shelved_server(server_id: str) -> None:
    """Delete the record of a server that a release shelved, if it exists."""
    engine.delete_rows(ShelvedServer, ShelvedServer.physical_id == server_id)


def _update_lease(lease: LeaseRecord, **values: object) -> None:
    """Set ``values`` in the database and in the copy ``lease``."""
    engine.update_rows(
        LeaseRecord, *_match_key(lease.root_stack_id, lease.path), **values
    )
    for name, value in values.items():
        setattr(lease, name, value)


def _match_key(root_stack_id: str, path: str) -> tuple[engine.Condition, ...]:
    return (
        LeaseRecord.root_stack_id == root_stack_id,
        LeaseRecord.path_digest == compute_digest(path),
    )
