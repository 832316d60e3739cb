"""Several Nova cells in one process.

A real compute service reaches only its cell's database, through the cell's
conductor. Here all services share one configuration, so each request context
carries its cell instead, also across RPC, as in Nova's own functional tests.
"""

import contextlib
import threading
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from nova import context, objects, rpc
from nova.db import migration

from heat_sched_plugins.sandbox.state import Sandbox

_CELL_KEY = 'sandbox_cell_uuid'

#: ``cell`` is the ``CellMapping`` of the thread's new admin contexts.
_thread_state = threading.local()


def create_cells(sandbox: Sandbox, databases: dict[str, str]) -> None:
    """Create cell0 and the cells, with their databases.

    :param databases: the name of each cell's database, by cell name.
    """
    admin_context = context.get_admin_context()
    migration.db_sync(database='api')
    for name, cell_id, transport, database in (
        ('cell0', objects.CellMapping.CELL0_UUID, 'none:///', 'nova_cell0'),
        *(
            (name, str(uuid.uuid4()), 'fake:/', database)
            for name, database in databases.items()
        ),
    ):
        cell = objects.CellMapping(
            admin_context,
            name=name,
            uuid=cell_id,
            transport_url=transport,
            database_connection=sandbox.get_database_url(database),
        )
        cell.create()
        with context.target_cell(admin_context, cell) as cell_context:
            migration.db_sync(database='main', context=cell_context)


def patch_request_contexts(cells: Sequence[Any]) -> None:
    """Propagate a context's cell over RPC, and to new admin contexts."""
    cells_by_uuid = {cell.uuid: cell for cell in cells}
    serializer_class = rpc.RequestContextSerializer
    original_serialize = serializer_class.serialize_context
    original_deserialize = serializer_class.deserialize_context
    original_get_admin_context = context.get_admin_context

    def serialize_context(serializer: Any, request_context: Any) -> Any:
        fields = original_serialize(serializer, request_context)
        return {**fields, _CELL_KEY: request_context.cell_uuid}

    def deserialize_context(serializer: Any, fields: dict[str, Any]) -> Any:
        request_context = original_deserialize(serializer, fields)
        _thread_state.cell = cells_by_uuid.get(fields.get(_CELL_KEY))
        context.set_target_cell(request_context, _thread_state.cell)
        return request_context

    def get_admin_context(*args: Any, **options: Any) -> Any:
        admin_context = original_get_admin_context(*args, **options)
        cell = getattr(_thread_state, 'cell', None)
        context.set_target_cell(admin_context, cell)
        return admin_context

    serializer_class.serialize_context = serialize_context
    serializer_class.deserialize_context = deserialize_context
    context.get_admin_context = get_admin_context


def start_compute_service(compute: Any, cell: Any) -> None:
    """Start a compute service whose records are in ``cell``."""
    run_periodic_tasks = compute.periodic_tasks
    compute.periodic_tasks = use_cell(cell)(run_periodic_tasks)
    with use_cell(cell):
        compute.start()


@contextlib.contextmanager
def use_cell(cell: Any) -> Iterator[None]:
    """Target the thread's new admin contexts at ``cell``."""
    _thread_state.cell = cell
    try:
        yield
    finally:
        _thread_state.cell = None
