"""Read the Nova server groups of servers, even while a cell is down."""

import contextlib
import http
from collections.abc import Iterator

from novaclient import exceptions as nova_errors

from heat_sched_plugins import exception
from heat_sched_plugins.clients import api_errors, nova_api, sessions
from heat_sched_plugins.clients.base import NOVA_ADMIN_MICROVERSION
from heat_sched_plugins.clients.nova_api import ServerGroupInfo


class ServerGroupUnreachable(exception.ServiceUnavailable):
    """Nova cannot read one server group."""


class ServerGroupReader:
    """Reads all groups in one list, or each server's groups if that fails.

    Nova fails the list if any group has a member in a down cell.
    """

    def __init__(self) -> None:
        self._all_groups: list[ServerGroupInfo] | None = None
        with contextlib.suppress(exception.ServiceUnavailable):
            self._all_groups = nova_api.list_server_groups()

    def list_groups(self, server_id: str) -> list[ServerGroupInfo]:
        """Return the groups of which the server is a member.

        :raises ServerGroupUnreachable: if one has a member in a down cell.
        """
        if self._all_groups is None:
            with api_errors.translate_api_errors('Nova'):
                return list(_fetch_groups(server_id))
        return [
            group
            for group in self._all_groups
            if server_id in group['members']
        ]


def _fetch_groups(server_id: str) -> Iterator[ServerGroupInfo]:
    nova = sessions.get_nova_client(NOVA_ADMIN_MICROVERSION)
    for group_id in nova.servers.get(server_id).server_groups:
        try:
            yield nova.server_groups.get(group_id).to_dict()
        except nova_errors.ClientException as error:
            if error.code != http.HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            raise ServerGroupUnreachable(
                f'Nova cannot read server group {group_id}: the cell of a '
                f'member may be down. Try again later.'
            ) from None
