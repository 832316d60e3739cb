"""Let one move violate hard policies, and tell the stack's owner."""

import contextlib
import getpass
import os
from collections.abc import Iterator
from typing import cast

from keystoneauth1.identity.base import BaseIdentityPlugin

from heat_sched_plugins import exception
from heat_sched_plugins.clients import sessions
from heat_sched_plugins.db import assignment_store, move_waivers
from heat_sched_plugins.model.formatting import escape_unprintable
from heat_sched_plugins.operations.migration.problem import Move
from heat_sched_plugins.stacks import heat_service


def validate_configuration() -> None:
    """:raises ConfigurationError: if stack events cannot be written."""
    heat_service.get_admin_context()


@contextlib.contextmanager
def allow_violation(server_id: str, move: Move) -> Iterator[None]:
    """Add the stack event, then grant the waiver for the ``with`` block.

    :raises SchedulingFailed: if the server's Heat resource no longer exists.
    """
    resource = None
    for row in assignment_store.list_by_physical_ids([server_id]):
        stack = heat_service.load_stack(row.root_stack_id)
        resource = heat_service.find_resource(stack, row.path)
    if resource is None:
        raise exception.SchedulingFailed(
            f'{move.path} has left its stack. Run the command again.'
        )
    heat_service.add_event(
        resource,
        escape_unprintable(
            f'Operator {_get_operator_name()} allowed a move of this server '
            f'to violate {", ".join(move.waived_policies)}, because no host '
            f'that satisfies it is available.'
        ),
    )
    with move_waivers.grant_waiver(server_id, move.destination):
        yield


def _get_operator_name() -> str:
    """Return the login name, and the Keystone user, which may be Heat's."""
    session = sessions.get_session()
    access = cast(BaseIdentityPlugin, session.auth).get_access(session)
    try:
        login = os.environ.get('SUDO_USER') or getpass.getuser()
    except (KeyError, OSError):
        login = f'uid {os.getuid()}'
    return f'{login} (Keystone user {access.username})'
