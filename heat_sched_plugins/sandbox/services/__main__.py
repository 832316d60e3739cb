"""Run one project, or one Heat engine, in the foreground."""

import gc
import importlib
import os
import sys
import threading
import traceback
from pathlib import Path

from cheroot import wsgi

from heat_sched_plugins.sandbox import processes
from heat_sched_plugins.sandbox.services import (
    heat,
    optimizations,
    response_cache,
    sqlite,
)
from heat_sched_plugins.sandbox.state import LOOPBACK, Sandbox


def run_service(sandbox: Sandbox, name: str) -> None:
    """Start a project or a Heat engine, mark it ready, and never return."""
    # Frequent garbage collections are expensive on heaps of this size.
    gc.set_threshold(100_000)
    sqlite.patch_create_engine()
    if name in sandbox.engine_names:
        heat.start_standalone_engine(sandbox)
        _finish_startup(sandbox, name)
        threading.Event().wait()

    module = importlib.import_module(f'{__package__}.{name}')
    application = module.start_service(sandbox)
    if sandbox.quick:
        application = response_cache.wrap_application(name, application)
    server = wsgi.Server(
        (LOOPBACK, sandbox.ports[name]),
        application,
        numthreads=64,
        request_queue_size=512,
        timeout=300,
    )
    # After a chunked upload, cheroot misparses the connection's next request.
    server.keep_alive_conn_limit = 0 if name == 'glance' else 1000
    server.prepare()
    _finish_startup(sandbox, name)
    server.serve()


def _finish_startup(sandbox: Sandbox, name: str) -> None:
    if sandbox.quick:
        optimizations.patch_libraries(name)
    gc.freeze()
    processes.mark_ready(sandbox, name)


if __name__ == '__main__':
    directory, process_name = sys.argv[1:]
    del sys.argv[1:]  # The projects parse the command line themselves.
    try:
        run_service(Sandbox.from_directory(Path(directory)), process_name)
    except BaseException:
        traceback.print_exc()
    os._exit(1)  # Worker threads would keep a failed process alive.
