"""The names of the sandbox's Nova cells and of their databases."""

from heat_sched_plugins import exception
from heat_sched_plugins.model.cloud import Cloud, Host, Kind

#: The cell of a host for which the cloud file names none.
DEFAULT_CELL = 'cell1'
#: The ready marker that Nova sets after it has handled a SIGHUP.
RELOAD_MARKER = 'nova-cells-reloaded'

_MAX_CELLS = 16


def get_cell_name(host: Host) -> str:
    """Return the cell in which the sandbox registers a compute host."""
    return host.cell or DEFAULT_CELL


def get_cell_databases(cloud: Cloud) -> dict[str, str]:
    """Return the name of each cell's database, by cell name.

    :raises InvalidInput: for a cell named cell0, or more than _MAX_CELLS.
    """
    names = dict.fromkeys(
        get_cell_name(host) for host in cloud.hosts if host.kind is Kind.SERVER
    )
    if 'cell0' in names:
        raise exception.InvalidInput('A host cannot be in the cell cell0.')
    if len(names) > _MAX_CELLS:
        raise exception.InvalidInput(
            f'The sandbox runs at most {_MAX_CELLS} cells, not {len(names)}.'
        )
    return {
        name: f'nova_cell{index + 1}' if index else 'nova'
        for index, name in enumerate(names or [DEFAULT_CELL])
    }
