"""Typed forms of the JSON in ``QueueEntry.job`` and ``QueueEntry.grant``."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from heat_sched_plugins.db import serialization
from heat_sched_plugins.db.documents import (
    StoredGrant,
    StoredJob,
    StoredJobMember,
)
from heat_sched_plugins.db.models import QueueEntry
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.model.request import Member, Request

#: Host, amounts by resource class, server count and nested provider.
ProviderUsageFields = tuple[str, Mapping[str, int], int, str | None]
#: Root stack id, level and domain.
ExclusiveDomainFields = tuple[str, str, str]


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """What a queued stack requests, and how it may be scheduled."""

    request: Request
    #: The members that are shelved, and so already count against the quota.
    shelved_paths: Sequence[str]
    #: The lease policies that cover a new member.
    lease_paths: Sequence[str]
    lifetime: datetime.timedelta | None
    preemptible: bool
    may_preempt: bool
    is_queued: bool

    @classmethod
    def from_entry(cls, entry: QueueEntry) -> 'JobRecord':
        """Deserialize ``entry.job``, which must not be None."""
        stored = _get_stored_job(entry)
        document = PlanDocument.from_dict(stored)
        members = {
            path: _load_member(path, member)
            for path, member in stored['members'].items()
        }
        seconds = stored['lifetime']
        return cls(
            request=Request(
                members, document.groups, document.policies, entry.project_id
            ),
            shelved_paths=stored['returning'],
            lease_paths=stored['leases'],
            lifetime=datetime.timedelta(seconds=seconds) if seconds else None,
            preemptible=stored['preemptible'],
            may_preempt=stored['may_preempt'],
            is_queued=stored['queued'],
        )

    def to_dict(self) -> StoredJob:
        """Return the stored form."""
        request = self.request
        return {
            **PlanDocument(request.groups, request.policies).to_dict(),
            'members': {
                path: _dump_member(member)
                for path, member in request.members.items()
            },
            'returning': list(self.shelved_paths),
            'leases': list(self.lease_paths),
            'lifetime': self.lifetime.total_seconds()
            if self.lifetime
            else None,
            'preemptible': self.preemptible,
            'may_preempt': self.may_preempt,
            'queued': self.is_queued,
        }


@dataclass(frozen=True)
class GrantRecord:
    """The capacity that a stack was granted, or that preemption will free."""

    #: The host of each member, by member path.
    placements: Mapping[str, str]
    provider_usages: Sequence[ProviderUsageFields]
    exclusive_domains: Sequence[ExclusiveDomainFields]

    @classmethod
    def from_entry(cls, entry: QueueEntry) -> 'GrantRecord':
        """Deserialize ``entry.grant``, which must not be None."""
        stored = entry.grant
        assert stored is not None
        return cls(
            stored['placements'],
            [tuple(usage) for usage in stored['loads']],
            [
                (stack_id, level, name)
                for stack_id, level, name in stored['fences']
            ],
        )

    def to_dict(self) -> StoredGrant:
        """Return the stored form."""
        return {
            'placements': dict(self.placements),
            'loads': [list(usage) for usage in self.provider_usages],
            'fences': [list(item) for item in sorted(self.exclusive_domains)],
        }


def list_quota_members(entry: QueueEntry) -> list[Member]:
    """Return the members of an entry's job that will consume quota."""
    stored = _get_stored_job(entry)
    return [
        _load_member(path, member)
        for path, member in stored['members'].items()
        if not member['host'] and path not in stored['returning']
    ]


def get_lease_paths(entry: QueueEntry) -> Sequence[str]:
    """Return ``JobRecord.lease_paths`` without deserializing the request."""
    return _get_stored_job(entry)['leases']


def disable_preemption(entry: QueueEntry) -> None:
    """Clear ``may_preempt`` in the copy ``entry``, but not in the database."""
    if entry.job:
        entry.job = {**entry.job, 'may_preempt': False}


def _get_stored_job(entry: QueueEntry) -> StoredJob:
    assert entry.job is not None
    return entry.job


def _dump_member(member: Member) -> StoredJobMember:
    only_hosts = member.only_hosts
    stored: StoredJobMember = {
        **serialization.dump_member(member),
        'kind': member.kind.value,
        'host': member.host,
        'only_hosts': None if only_hosts is None else sorted(only_hosts),
        'avoid_hosts': sorted(member.avoid_hosts),
        'new_volumes': serialization.dump_new_volumes(member),
        'pinned_domains': member.pinned_domains,
    }
    if member.previous_host:
        stored['previous_host'] = member.previous_host
    if not member.pinned_domains:
        del stored['pinned_domains']
    if not member.new_volumes:
        del stored['new_volumes']
    return stored


def _load_member(path: str, stored: StoredJobMember) -> Member:
    only_hosts = stored['only_hosts']
    return serialization.build_member(
        stored,
        path=path,
        kind=Kind(stored['kind']),
        only_hosts=None if only_hosts is None else frozenset(only_hosts),
        avoid_hosts=frozenset(stored['avoid_hosts']),
        new_volumes=serialization.load_new_volumes(stored.get('new_volumes')),
    )
