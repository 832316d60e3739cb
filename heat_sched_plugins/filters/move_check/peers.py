"""The hosts on which a stack's members are, or may be after their moves."""

import datetime
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from oslo_utils import timeutils

from heat_sched_plugins.db.assignment_info import AnyAssignment
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.model.cloud import HOST


class InstanceLocation(NamedTuple):
    """The location of a server in Nova's database."""

    #: None for a server that is shelved or not yet built.
    host: str | None
    node: str | None = None
    #: Also true for an unconfirmed resize, which can be reverted.
    is_moving: bool = False
    #: The source and the destination of its running migration.
    migration_hosts: tuple[str, ...] = ()


class PeerLocator:
    """Combines assignments with the locations in Nova's database.

    :param assignments: as read immediately before ``instance_locations``.
    :param instance_locations: by server uuid.
    :param node_names: the bare-metal nodes, each of which counts as a host.
    """

    def __init__(
        self,
        assignments: Iterable[AnyAssignment],
        instance_locations: Mapping[str, InstanceLocation],
        node_names: Container[str | None] = (),
    ) -> None:
        self._versions_by_ticket = {
            assignment.ticket: _get_version(assignment)
            for assignment in assignments
        }
        self._instance_locations = {
            # Nova's migration records name only the node's compute service.
            uuid: location._replace(host=location.node, migration_hosts=())
            if location.node in node_names
            else location
            for uuid, location in instance_locations.items()
        }

    def get_location(
        self, assignment: AnyAssignment
    ) -> InstanceLocation | None:
        """Return the server's location, or None if Nova has no such server."""
        return self._instance_locations.get(assignment.physical_id or '')

    def get_current_host(self, assignment: AnyAssignment) -> str:
        """Return the server's host, or its assigned host if it has none."""
        instance = self.get_location(assignment)
        return (instance and instance.host) or assignment.domains[HOST]

    def get_possible_hosts(self, assignment: AnyAssignment) -> tuple[str, ...]:
        """Return the hosts that the server may end on; none if it is deleted.

        The most recent destination is last.
        """
        instance = self.get_location(assignment)
        # An assignment that changed after Nova was queried takes precedence.
        earlier_version = self._versions_by_ticket.get(assignment.ticket)
        has_changed = earlier_version != _get_version(assignment)
        if assignment.state is AssignmentState.PLACED and not (
            instance or has_changed
        ):
            return ()
        if (
            instance
            and instance.host
            and not (
                instance.is_moving or instance.migration_hosts or has_changed
            )
        ):
            return (instance.host,)
        hosts = [
            *(instance.migration_hosts if instance else ()),
            self.get_current_host(assignment),
        ]
        if (
            has_active_move(assignment)
            and assignment.move_destination
            and (has_changed or (instance and instance.is_moving))
        ):
            hosts.append(assignment.move_destination[HOST])
        return tuple(dict.fromkeys(hosts))


def has_active_move(assignment: AnyAssignment) -> bool:
    """Return whether the assignment has an unexpired move destination."""
    expires_at = assignment.move_expires_at
    return bool(expires_at and expires_at > timeutils.utcnow())


def select_effective_assignments(
    assignments: Iterable[AnyAssignment],
) -> dict[str, AnyAssignment]:
    """Return, by path, the assignment that counts for the path's policies.

    A current assignment takes precedence over a superseded one, and then one
    that a Heat resource has acquired over one that none has.
    """
    by_precedence = sorted(
        (
            assignment
            for assignment in assignments
            if assignment.state is not AssignmentState.FAILED
        ),
        key=lambda row: (not row.superseded, bool(row.resource_uuid)),
    )
    return {assignment.path: assignment for assignment in by_precedence}


def _get_version(
    assignment: AnyAssignment,
) -> tuple[str | None, Mapping[str, str] | None, datetime.datetime | None]:
    return (
        assignment.physical_id,
        assignment.move_destination,
        assignment.move_expires_at,
    )
