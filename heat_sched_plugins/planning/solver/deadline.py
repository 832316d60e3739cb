"""The wall-clock limit of a solve.

Searches limit themselves by counting work, so that results are reproducible.
The deadline stops them only on a slow or busy machine.
"""

import time


class DeadlineExceeded(Exception):
    """The time limit has expired."""


class Deadline:
    """The time ``time_limit`` seconds after the object's creation."""

    def __init__(self, time_limit: float) -> None:
        self.time_limit = time_limit
        self._end = time.monotonic() + time_limit

    @property
    def remaining_seconds(self) -> float:
        return max(self._end - time.monotonic(), 0.0)

    def raise_if_expired(self) -> None:
        """Raise ``DeadlineExceeded`` if the time limit has expired."""
        if time.monotonic() >= self._end:
            raise DeadlineExceeded
