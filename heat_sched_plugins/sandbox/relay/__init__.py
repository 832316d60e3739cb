"""Connect other processes to Heat's in-memory bus, through a directory.

Only ``driver`` imports oslo.messaging, because that imports eventlet, after
which Nova fails to start.
"""

from pathlib import Path
from urllib import parse


def build_transport_url(directory: Path) -> str:
    """Return the oslo.messaging URL of the relay in ``directory``."""
    return f'sandbox:///{parse.quote(str(directory), safe="")}'
