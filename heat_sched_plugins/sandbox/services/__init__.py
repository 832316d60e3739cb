"""The code that runs inside the sandbox's processes.

Each project has a module with ``start_service(sandbox)``, which starts the
project's workers as threads and returns its WSGI application. It also works
on existing data. These modules defer their imports, because the projects
read their configuration at import time.
"""

from collections.abc import Callable, Iterable

Application = Callable[..., Iterable[bytes]]
