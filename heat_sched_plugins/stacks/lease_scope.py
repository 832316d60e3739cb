"""Find the members to which each ``lease`` policy applies."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.policies import Lease, ReleaseAction
from heat_sched_plugins.model.request import Group, Member, Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.resource_category import (
    PLACEABLE,
    ResourceCategory,
)
from heat_sched_plugins.stacks.tree import StackTree


@dataclass(frozen=True)
class LeaseScope:
    """A lease and the members to which it applies."""

    lease: Lease
    #: The servers and volumes in the lease's group and its nested groups.
    leaf_paths: frozenset[str]
    #: The servers among them that have no ``external_id``, by path.
    servers: Mapping[str, ResourceNode]

    @property
    def releasable_paths(self) -> list[str]:
        """The servers that are shelved or deleted when the lease ends."""
        return list(self.servers) if self.lease.is_releasable else []

    @property
    def deletable_paths(self) -> list[str]:
        """The releasable servers that are deleted instead of shelved."""
        if self.lease.on_release is not ReleaseAction.DELETE:
            return []
        return [
            path
            for path in self.releasable_paths
            if self.servers[path].definition.deletion_policy() == 'Delete'
        ]


def build_lease_scopes(
    tree: StackTree, groups: Mapping[str, Group], leases: Sequence[Lease]
) -> list[LeaseScope]:
    """Return the scope of each lease.

    :raises InvalidInput: if two leases can release the same server, or name a
        Blazar reservation for it.
    """
    if not leases:
        return []
    members = {
        node.path: Member(node.path)
        for category in PLACEABLE
        for node in tree.nodes_by_category[category]
    }
    request = Request(members, groups)
    scopes = []
    for lease in leases:
        leaf_paths = request.get_leaves(lease.group)
        servers = {
            path: node
            for path in leaf_paths
            if (node := tree.nodes[path]).category is ResourceCategory.SERVER
            and not node.definition.external_id()
        }
        scopes.append(LeaseScope(lease, frozenset(leaf_paths), servers))
    _validate_disjoint(
        (scope for scope in scopes if scope.lease.is_releasable),
        'lifetime or preemptible',
    )
    _validate_disjoint(
        (scope for scope in scopes if scope.lease.reservation), 'reservation'
    )
    return scopes


def apply_blazar_reservation(member: Member, lease: Lease) -> Member:
    """Return a server's member, restricted to the lease's reservation.

    :raises InvalidInput: if its flavor or hint names another reservation.
    """
    flavor_reservation = matching.get_flavor_reservation(member)
    own_reservation = member.reservation or flavor_reservation
    if own_reservation and own_reservation != lease.reservation:
        raise InvalidInput(
            f'{member.path}: its flavor or hints name another reservation '
            f'({own_reservation}) than its policy {lease.path} does '
            f'({lease.reservation}).'
        )
    # An instance reservation is selected by flavor, and fails with the hint.
    hint = None if flavor_reservation else lease.reservation
    return dataclasses.replace(member, reservation=hint)


def _validate_disjoint(
    scopes: Iterable[LeaseScope], property_names: str
) -> None:
    leases_by_server: dict[str, Lease] = {}
    for scope in scopes:
        for path in scope.servers:
            first_lease = leases_by_server.setdefault(path, scope.lease)
            if first_lease is not scope.lease:
                raise InvalidInput(
                    f'{path} is under two leases with {property_names}, '
                    f'{first_lease.path} and {scope.lease.path}. Remove one.'
                )
