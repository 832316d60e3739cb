"""Validate a stack's lease policies and keep their records up to date."""

import dataclasses
import datetime
from collections.abc import Collection

from oslo_utils import timeutils

from heat_sched_plugins import conf, exception
from heat_sched_plugins.db import leases
from heat_sched_plugins.db.leases import LeaseSpec
from heat_sched_plugins.db.models import LeaseRecord, LeaseState
from heat_sched_plugins.model import policies
from heat_sched_plugins.stacks.lease_scope import LeaseScope
from heat_sched_plugins.stacks.request_builder import RequestBuilder

#: Only a fallback: the end of a release dispatches the stack immediately.
_RELEASE_RETRY_INTERVAL = datetime.timedelta(minutes=10)


class LeaseUpdater:
    """The implementation of ``conductor.hooks.LeaseHooks``."""

    def __init__(
        self,
        request_builder: RequestBuilder,
        root_stack_id: str,
        project_id: str,
    ) -> None:
        self._request_builder = request_builder
        self._root_stack_id = root_stack_id
        self._project_id = project_id
        self._scopes = request_builder.definitions.lease_scopes
        self._records = {
            record.path: record
            for record in leases.list_leases_by_stack(root_stack_id)
        }

    def list_changed_policies(self) -> list[policies.Lease]:
        """Return the lease policies that differ from their stored records."""
        return [
            scope.lease
            for scope in self._scopes
            if self._get_stored_properties(scope)
            != policies.serialize_policy(scope.lease)
        ]

    def validate_leases(self) -> None:
        """Check the new and changed leases against the operator's limits.

        :raises exception.InvalidInput: if a limit is exceeded.
        :raises exception.PlanDeferredUntil: if a release is in progress.
        """
        for policy in self.list_changed_policies():
            _validate_limit(policy, 'wait', policy.wait, conf.CONF.max_wait)
        for scope in self._scopes:
            self.get_lifetime_seconds(scope)
        for record in self._records.values():
            if record.state is LeaseState.RELEASING:
                raise exception.PlanDeferredUntil(
                    f'Waiting until the servers of {record.path} have been '
                    f'released.',
                    timeutils.utcnow() + _RELEASE_RETRY_INTERVAL,
                )

    def validate_not_released(self, new_paths: Collection[str]) -> None:
        """Reject new servers under a released lease: nothing would end them.

        :raises exception.SchedulingFailed: if ``new_paths`` has such a server.
        """
        for scope in self._scopes:
            record = self._records.get(scope.lease.path)
            if self._stays_released(record) and any(
                path in new_paths for path in scope.releasable_paths
            ):
                raise exception.SchedulingFailed(
                    f'The lease {scope.lease.path} has ended. Update the '
                    f'stack to restore its group.'
                )

    def get_lifetime_seconds(self, scope: LeaseScope) -> int | None:
        """Return the lifetime of a lease, or None if it has none.

        An unchanged lifetime keeps its stored value, even if the operator's
        options have changed since.

        :raises exception.InvalidInput: if it is too long or an unknown name.
        """
        policy = scope.lease
        stored = self._get_stored_properties(scope)
        if 'lifetime' in stored and stored['lifetime'] == policy.lifetime:
            return leases.get_lease_spec(self._records[policy.path]).seconds
        if not isinstance(policy.lifetime, str):
            _validate_limit(
                policy,
                'lifetime',
                policy.lifetime or 0,
                conf.CONF.max_lifetime,
            )
            return policy.lifetime
        named_lifetimes = {
            name.lower(): seconds
            for name, seconds in conf.CONF.lifetimes.items()
        }
        if policy.lifetime not in named_lifetimes:
            raise exception.InvalidInput(
                f'Policy {policy.path}: no lifetime is named '
                f'{policy.lifetime!r}; give seconds or one of '
                f'{", ".join(named_lifetimes)}.'
            )
        return int(named_lifetimes[policy.lifetime])

    def update_leases(self) -> None:
        """Store changed leases and delete removed ones.

        The changes apply even if the plan is then rejected.
        """
        unresolved = self._request_builder.definitions.unresolved
        current_paths = {scope.lease.path for scope in self._scopes}
        for path in self._records.keys() - current_paths - unresolved.keys():
            leases.delete_lease(self._root_stack_id, path)
        for scope in self._scopes:
            record = self._records.get(scope.lease.path)
            if record and record.spec != self._build_spec(scope).to_dict():
                self._save_record(self._build_updated_record(record, scope))

    def start_leases(self) -> None:
        """Start the lifetime of each lease that is new or being restored."""
        for scope in self._scopes:
            record = self._records.get(scope.lease.path)
            if not record or (
                record.state is LeaseState.RELEASED
                and not self._stays_released(record)
            ):
                self._save_record(self._build_record(scope))

    def _stays_released(self, record: LeaseRecord | None) -> bool:
        """Return whether it is released and this plan may not restore it."""
        update = self._request_builder.tree.root_update
        return bool(
            record
            and record.state is LeaseState.RELEASED
            and (
                not update
                or update.traversal_id == record.release_traversal_id
            )
        )

    def _get_stored_properties(self, scope: LeaseScope) -> dict[str, object]:
        record = self._records.get(scope.lease.path)
        return leases.get_lease_spec(record).properties if record else {}

    def _build_spec(self, scope: LeaseScope) -> LeaseSpec:
        return LeaseSpec(
            policies.serialize_policy(scope.lease),
            self.get_lifetime_seconds(scope),
            scope.releasable_paths,
            scope.deletable_paths,
        )

    def _build_record(self, scope: LeaseScope) -> LeaseRecord:
        now = timeutils.utcnow().replace(microsecond=0)
        spec = self._build_spec(scope)
        return LeaseRecord(
            root_stack_id=self._root_stack_id,
            path=scope.lease.path,
            project_id=self._project_id,
            spec=spec.to_dict(),
            started_at=now,
            expires_at=_add_seconds(now, spec.seconds)
            if spec.seconds
            else None,
            preemptible=scope.lease.preemptible,
        )

    def _build_updated_record(
        self, old: LeaseRecord, scope: LeaseScope
    ) -> LeaseRecord:
        new = self._build_record(scope)
        old_seconds = leases.get_lease_spec(old).seconds
        new_seconds = self.get_lifetime_seconds(scope)
        if old.state is LeaseState.RELEASED:
            return dataclasses.replace(old, spec=new.spec)
        if new_seconds == old_seconds:
            new.started_at, new.expires_at = old.started_at, old.expires_at
        elif new_seconds and old_seconds and old.expires_at:
            # A shortened lifetime still includes the notice period.
            notice_end = _add_seconds(new.started_at, conf.CONF.notice_seconds)
            new.started_at = old.started_at
            new.expires_at = max(
                _add_seconds(old.started_at, new_seconds),
                min(notice_end, old.expires_at),
            )
        keeps_notice = (
            new.preemptible if old.preempted else new_seconds == old_seconds
        )
        if keeps_notice:
            new.state, new.release_at = old.state, old.release_at
            new.preempted = old.preempted
        return new

    def _save_record(self, record: LeaseRecord) -> None:
        leases.save_lease(record)
        self._records[record.path] = record


def _add_seconds(time: datetime.datetime, seconds: int) -> datetime.datetime:
    return time + datetime.timedelta(seconds=seconds)


def _validate_limit(
    policy: policies.Lease, property_name: str, seconds: int, max_seconds: int
) -> None:
    if seconds > max_seconds:
        raise exception.InvalidInput(
            f'Policy {policy.path}: {property_name} is {seconds} seconds, but '
            f"the operator's maximum is {max_seconds}."
        )
