"""Store notifications in a JSON Lines file."""

import json
from pathlib import Path
from typing import Any

from oslo_serialization import jsonutils

_FILE_NAME = 'notifications.jsonl'


def append_notification(directory: Path, notification: object) -> None:
    """Append a notification to the log in ``directory``."""
    # One unbuffered write, so that lines of two processes never interleave.
    with (directory / _FILE_NAME).open('ab', buffering=0) as file:
        file.write(f'{jsonutils.dumps(notification)}\n'.encode())


def read_notifications(directory: Path) -> list[dict[str, Any]]:
    """Return the notifications in the log in ``directory``."""
    path = directory / _FILE_NAME
    text = path.read_text() if path.exists() else ''
    # Text after the last newline is still being written.
    return [json.loads(line) for line in text.split('\n')[:-1]]
