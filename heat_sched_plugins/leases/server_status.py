"""The parts of a Nova server's status that releases and unshelves read."""

from heat_sched_plugins.clients.base import NovaServer

#: The server has a snapshot, but still has its allocation on its host.
SHELVED = 'SHELVED'
SHELVED_OFFLOADED = 'SHELVED_OFFLOADED'


def get_task_state(server: NovaServer) -> str:
    """Return the server's task state, or an empty string if it is idle."""
    return getattr(server, 'OS-EXT-STS:task_state') or ''
