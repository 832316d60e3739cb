"""Queries on the host observations, by request digest."""

import datetime
from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa
import tenacity
from oslo_db import exception as db_exception
from oslo_utils import timeutils

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import HostObservationRecord
from heat_sched_plugins.model.host_observation import (
    OBSERVATION_TTL,
    HostObservation,
)

ObservationUpdate = Callable[[HostObservation], HostObservation]


def get_observations(
    request_digests: Iterable[str],
) -> dict[str, HostObservation]:
    """Return the observations that have not expired, by request digest."""
    if not (digests := set(request_digests)):
        return {}
    rows = engine.select_rows(
        HostObservationRecord,
        HostObservationRecord.request_digest.in_(digests),
        HostObservationRecord.expires_at > timeutils.utcnow(),
    )
    return {row.request_digest: _load_observation(row) for row in rows}


def update_observation(request_digest: str, update: ObservationUpdate) -> None:
    """Apply ``update`` atomically, and postpone the observation's expiry.

    :param update: is called more than once, so it must have no side effect.
    """
    row = engine.select_first_row(
        HostObservationRecord,
        HostObservationRecord.request_digest == request_digest,
    )
    now = timeutils.utcnow()
    if row and row.expires_at > now + OBSERVATION_TTL / 2:
        observation = _load_observation(row)
        if update(observation) == observation:
            return
    engine.delete_rows(
        HostObservationRecord, HostObservationRecord.expires_at <= now
    )
    _write_observation(request_digest, update)


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(db_exception.DBDuplicateEntry),
    stop=tenacity.stop_after_attempt(2),
    reraise=True,
)
@engine.retry_on_deadlock
def _write_observation(request_digest: str, update: ObservationUpdate) -> None:
    expires_at = timeutils.utcnow() + OBSERVATION_TTL
    lock_statement = (
        sa.update(HostObservationRecord)
        .where(HostObservationRecord.request_digest == request_digest)
        .values(expires_at=expires_at)
    )
    with engine.begin_transaction() as session:
        session.connection().execute(lock_statement)
        row = session.get(HostObservationRecord, request_digest)
        observation = _load_observation(row) if row else HostObservation()
        session.merge(
            HostObservationRecord(
                request_digest=request_digest,
                document=_dump_observation(update(observation)),
                expires_at=expires_at,
            )
        )


def _dump_observation(observation: HostObservation) -> dict[str, Any]:
    zones = observation.zones
    return {
        'allowed_hosts': sorted(observation.allowed_hosts),
        'zones': None if zones is None else sorted(zones),
        'has_rejection': observation.has_rejection,
        'failed_builds': {
            host: expires_at.isoformat()
            for host, expires_at in observation.failed_builds.items()
        },
    }


def _load_observation(row: HostObservationRecord) -> HostObservation:
    """Return the row's observation, without the expired failed builds."""
    stored, now = row.document, timeutils.utcnow()
    return HostObservation(
        frozenset(stored['allowed_hosts']),
        None if stored['zones'] is None else frozenset(stored['zones']),
        stored['has_rejection'],
        {
            host: expires_at
            for host, text in stored['failed_builds'].items()
            if (expires_at := datetime.datetime.fromisoformat(text)) > now
        },
    )
