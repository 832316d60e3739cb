"""Divide a request's policies between the zone plan and Nova server groups."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from heat_sched_plugins import exception
from heat_sched_plugins.model.cloud import HOST, ZONE, Cloud, Kind
from heat_sched_plugins.model.request import (
    Member,
    Policy,
    PolicyOrigin,
    Request,
)
from heat_sched_plugins.planning.matching.cinder_filters import ZONES_SPEC


class UnenforceablePolicy(exception.SchedulingFailed):
    """Neither a zone plan nor a Nova server group can enforce a policy."""

    def __init__(self, policy: Policy, reason: str) -> None:
        super().__init__(
            f'Policy {policy.path} ({policy.type}) cannot be enforced by the '
            f'zones backend: {reason}.'
        )
        self.path = policy.path


@dataclass(frozen=True)
class Delegation:
    """A host-level policy that a Nova server group enforces."""

    policy: Policy
    #: The paths of the group's servers.
    servers: tuple[str, ...]

    @property
    def nova_policy(self) -> str:
        """The server group's ``policy``."""
        return f'{"soft-" * self.policy.soft}{self.policy.nova_policy_name}'

    @property
    def rules(self) -> Mapping[str, int]:
        """The server group's ``rules``."""
        limit = self.policy.members_per_domain_limit
        # A soft group accepts no rules, but spreads evenly, which is best for
        # any limit.
        if self.policy.soft or limit is None or limit <= 1:
            return {}
        return {'max_server_per_host': limit}


def build_delegations(request: Request) -> list[Delegation]:
    """Return the server groups to create for the host-level policies.

    :raises UnenforceablePolicy: if a policy has no equivalent server group,
        or a server would be in two.
    """
    delegations = []
    policy_by_server: dict[str, Policy] = {}
    for policy in filter(is_host_level, request.policies):
        servers = request.get_leaves(policy.group)
        is_native = policy.origin.is_enforced_natively
        if not is_native:
            _validate_delegation(policy, request)
            delegations += [Delegation(policy, servers)] if servers else []
        elif policy.origin is not PolicyOrigin.NOVA_SERVER_GROUP:
            continue
        for server in servers:
            earlier = policy_by_server.setdefault(server, policy)
            if earlier is not policy:
                rejected, other = (
                    (earlier, policy) if is_native else (policy, earlier)
                )
                raise build_group_conflict_error(rejected, server, other.path)
    return delegations


def build_zone_request(request: Request, cloud: Cloud) -> Request:
    """Return the part of the request that is planned on virtual hosts.

    :raises UnenforceablePolicy: if a policy can be neither planned nor
        delegated.
    """
    policies = tuple(_iter_zone_policies(request, cloud))
    build_delegations(request)
    members = {
        path: _remove_host_requirements(member)
        for path, member in request.members.items()
    }
    return dataclasses.replace(request, members=members, policies=policies)


def is_host_level(policy: Policy) -> bool:
    """Return whether the policy has a level, and that level is ``host``."""
    return policy.has_level and policy.level == HOST


def build_group_conflict_error(
    policy: Policy, server_path: str, other_policy_path: str
) -> UnenforceablePolicy:
    """Return the error for a server that would be in two server groups."""
    return UnenforceablePolicy(
        policy,
        f'{server_path} is also under {other_policy_path}, and Nova lets a '
        f'server be in only one server group',
    )


def _iter_zone_policies(request: Request, cloud: Cloud) -> Iterator[Policy]:
    for policy in request.policies:
        if reason := _get_unsupported_reason(policy, cloud):
            raise UnenforceablePolicy(policy, reason)
        if not is_host_level(policy):
            yield policy
        elif policy.colocates_members:
            # Members that share a host also share a zone.
            yield dataclasses.replace(policy, level=ZONE)


def _get_unsupported_reason(policy: Policy, cloud: Cloud) -> str | None:
    """Return why the policy needs data that only an administrator can read."""
    if policy.excludes_other_servers:
        return "it cannot see or exclude other projects' servers"
    if policy.selects_hosts:
        return (
            'it cannot read the properties of hosts; use a flavor with extra '
            'specs'
        )
    if policy.has_traffic:
        if policy.limits_link_load and any(
            level != ZONE for level, _ in cloud.links
        ):
            return (
                'this cloud limits links inside its zones, whose load it '
                'cannot see; set soft: true'
            )
    elif policy.level not in (ZONE, HOST):
        return f'it cannot see the level {policy.level}; use zone or host'
    return None


def _validate_delegation(policy: Policy, request: Request) -> None:
    if policy.nova_policy_name is None:
        raise UnenforceablePolicy(
            policy, 'for hosts, Nova has only affinity and anti-affinity'
        )
    for path in request.get_leaves(policy.group):
        if request.members[path].kind is Kind.VOLUME:
            raise UnenforceablePolicy(
                policy,
                f"{path} is a volume, which Nova's server groups cannot "
                f'contain; use level: zone',
            )
    if policy.domain_limit is not None:
        if policy.domain_limit > 1:
            raise UnenforceablePolicy(
                policy, "Nova's affinity has no max_domains"
            )
        return
    for path in request.groups[policy.group].members:
        if len(request.get_leaves(path)) > 1:
            raise UnenforceablePolicy(
                policy,
                f"{path} is a group, and Nova's anti-affinity applies only to "
                f'single servers',
            )


def _remove_host_requirements(member: Member) -> Member:
    """Remove what virtual hosts cannot match; the schedulers enforce it."""
    return dataclasses.replace(
        member,
        flavor=member.flavor
        and dataclasses.replace(member.flavor, extra_specs={}),
        image_properties={},
        volume_specs={
            key: value
            for key, value in member.volume_specs.items()
            if key == ZONES_SPEC
        },
    )
